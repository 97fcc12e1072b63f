"""Choosing a gradient estimator for each goal, and searching those of one structure together."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from bib_jax.analysis.cases import REGRETS
from bib_jax.model import checks
from bib_jax.model.policies import why_no_policy
from bib_jax.model.relaxations import Relaxing, why_no_relaxation
from bib_jax.numerics.precision import standard_promotion
from bib_jax.optimization.estimators import GradientEstimator
from bib_jax.optimization.objectives import check_function
from bib_jax.optimization.pathwise import PathwiseGradient
from bib_jax.optimization.robust import WorstRatio
from bib_jax.optimization.score_function import ScoreGradient
from bib_jax.optimization.search import Found, search
from bib_jax.optimization.smoothing import SmoothedGradient
from bib_jax.optimization.tasks import Goal, Task
from bib_jax.optimization.trials import compile_trials
from bib_jax.simulation.costs import check_memory
from bib_jax.simulation.tiles import batch_key

_BLOCK = 32
"""Goals that descend in step. Their relaxations are all in memory at once."""
_ESTIMATORS: dict[str, Any] = {
    "direct": PathwiseGradient,
    "clock": PathwiseGradient,
    "score_function": ScoreGradient,
    "smoothing": SmoothedGradient,
}


def method_for(goal: Goal) -> str:
    """The best estimator that the parts declare in all of the goal's environments."""
    methods = {_method(task) for task in goal.tasks}
    return methods.pop() if len(methods) == 1 else "smoothing"


def _method(task: Task) -> str:
    settings, agent = task.settings, task.variants[0].setup.agent
    if settings.objective not in REGRETS:
        return "direct"
    if settings.metric or any(knob.path.startswith("environment.") for knob in settings.knobs):
        return "smoothing"
    if settings.schedule is None and all(_relaxes(one, bool(settings.knobs)) for one in task.variants):
        return "clock"
    only_the_agent = not task.count and all(knob.path.startswith("agent.") for knob in settings.knobs)
    if settings.knobs and only_the_agent and settings.objective == "instance" and not settings.cost:
        return "smoothing" if why_no_policy(agent) else "score_function"
    return "smoothing"


def _relaxes(experiment: Any, tuned: bool) -> bool:
    agent = cast(Relaxing, experiment.agent)
    return (
        not why_no_relaxation(experiment.environment, experiment.agent, experiment.problem)
        and not agent.why_relaxation_is_rough(experiment.problem)
        and (agent.relaxation_is_tunable or not tuned)
    )


class Block(NamedTuple):
    """Goals that are searched together."""

    goals: list[Goal]
    method: str

    @property
    def size(self) -> int:
        """The length of a candidate."""
        return max(len(goal.given.start) for goal in self.goals)

    def estimator(self, seed: int) -> GradientEstimator:
        columns = zip(*(goal.tasks for goal in self.goals), strict=True)
        estimators = [_ESTIMATORS[self.method](list(tasks), seed) for tasks in columns]
        if self.goals[0].least is None:
            return estimators[0]
        return WorstRatio(estimators, np.array([goal.least for goal in self.goals]).T)

    def compile_with_trials(self, aside: Executor) -> None:
        """Compile a relaxation, and meanwhile the simulator that will judge what it finds."""
        if self.size and self.method == "clock":
            tasks = [goal.tasks[0] for goal in self.goals]
            PathwiseGradient(tasks, seed=0).compile(aside, lambda: compile_trials(tasks[0]))

    def searched(self, seed: int) -> list[Found]:
        """What the search finds for each goal."""
        tasks = [goal.given for goal in self.goals]
        with jax.enable_x64(True), standard_promotion():
            if self.size == 0:
                return [_nothing(value) for value in self._values_without_a_choice(seed)]
            found = search(self.estimator(seed), tasks[0].settings.optimizer, tasks, seed)
        if not all(np.isfinite(one.value) for one in found):
            checks.refuse("the objective", min(one.value for one in found), "finite for some schedule")
        return found

    def _values_without_a_choice(self, seed: int) -> np.ndarray:
        settings = self.goals[0].given.settings
        if settings.cost or settings.robust_to:
            return self.estimator(seed).values(np.zeros((len(self.goals), 1, 0)))[:, 0]
        return np.full(len(self.goals), np.nan)  # No comparison needs these values.


def _nothing(value: float) -> Found:
    return Found(np.zeros(0), float(value), float(value), True, np.nan, np.zeros((1, 0, 0)), np.zeros((1, 0)))


def values_in_each(goal: Goal, candidate: np.ndarray, seed: int) -> np.ndarray:
    """A candidate's objective in each of the goal's tasks, as a search with this seed sees it."""
    with jax.enable_x64(True), standard_promotion():
        estimators = [_ESTIMATORS[method_for(goal)]([task], seed) for task in goal.tasks]
        return np.array([estimator.values(candidate[None, None]).item() for estimator in estimators])


def checked_blocks(goals: Sequence[Goal]) -> list[Block]:
    """The goals in blocks, which have been checked to fit in memory."""
    blocks, objective = list(_blocks(goals)), goals[0].given.settings.objective
    traces = largest = 0
    for size in {block.size for block in blocks if block.size and callable(objective)}:
        check_function(objective, size)
    for block in blocks:
        with jax.enable_x64(True):
            estimator = block.estimator(seed=0)
        traces += 8 * len(block.goals) * estimator.effort.starts * estimator.effort.steps * (block.size + 1)
        largest = max(largest, estimator.bytes_needed() if block.size else 0)
    advice = "ask for fewer samples, starts, steps, retrainings or grid points"
    check_memory("the search", traces + largest, advice)
    return blocks


def _blocks(goals: Sequence[Goal]) -> Iterator[Block]:
    groups: dict[Any, list[Goal]] = {}
    for index, goal in enumerate(goals):
        method = method_for(goal)
        apart = {"clock": None, "direct": goal.given.count}.get(method, index)
        structure = tuple(batch_key(task.variants[0].setup) for task in goal.tasks)
        groups.setdefault((method, apart, structure), []).append(goal)
    for (method, *_), members in groups.items():
        for first in range(0, len(members), _BLOCK):
            yield Block(members[first : first + _BLOCK], method)
