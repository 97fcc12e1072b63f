"""What is to be chosen, and where it is judged.

A candidate is one vector: first the retraining times, then a position for each tuned number.
"""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from bib_jax.analysis.cases import checked_case, padded
from bib_jax.analysis.scoring import Scorer
from bib_jax.model import checks, grid
from bib_jax.optimization.settings import Settings
from bib_jax.optimization.tuning import check_knobs_fit, values_at
from bib_jax.simulation.experiment import Experiment
from bib_jax.theory.schedules import closed_form_times

_MOST_ENVIRONMENTS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """In the environment of `case`, choose `count` times and the numbers that the settings tune."""

    case: Experiment
    count: int
    settings: Settings

    @functools.cached_property
    def start(self) -> np.ndarray:
        """The candidate that a caller would otherwise use: the closed form, and the numbers as given."""
        positions = [knob.position(knob.read(self._given)) for knob in self.settings.knobs]
        return np.append(closed_form_times(self.case.problem, self.count), positions)

    def parts(self, candidate: np.ndarray) -> dict[str, Any]:
        """A candidate's `"environment"`, `"agent"` and `"schedule"`."""
        parts = grid.changed(self._given, values_at(self.settings.knobs, candidate[self.count :]))
        return parts | ({"schedule": candidate[: self.count]} if self.settings.schedule is None else {})

    def experiment(self, candidate: np.ndarray) -> Experiment:
        """A candidate, ready to run under the whole budget."""
        case, parts = self.case, self.parts(candidate)
        if self.settings.schedule is None:
            parts["schedule"] = padded(parts["schedule"], case.budget, case.horizon)
        experiment = Experiment.of(parts["environment"], parts["agent"], parts["schedule"], case.horizon)
        flags = {"reward": self.settings.metric == "reward", "safety": self.settings.metric == "worst_loss"}
        return experiment.under(case.budget).measuring(self.settings.metrics, **flags)

    @functools.cached_property
    def variants(self) -> list[Experiment]:
        """The experiment at the start, and with all tuned numbers at their lower and their upper bounds."""
        times, knobs = self.start[: self.count], len(self.settings.knobs)
        ends = [np.append(times, np.full(knobs, end)) for end in (0.0, 1.0) if knobs]
        return [self.experiment(candidate) for candidate in (self.start, *ends)]

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(
            self.variants[0],
            variants=self.variants[1:],
            price=self.settings.cost,
            metric=self.settings.metric,
        )

    def scoring(self, candidates: np.ndarray) -> tuple[Scorer, np.ndarray]:
        """A scorer for these candidates, of shape (candidates, size), and the times to give it."""
        if self.settings.schedule is None and not self.settings.knobs:
            return self.scorer, candidates
        experiments, case = [self.experiment(candidate) for candidate in candidates], self.case
        times = np.array([padded(one.times, one.budget, case.horizon) for one in experiments])
        return self.scorer.among([one.setup for one in experiments]), times

    @property
    def _given(self) -> dict[str, Any]:
        return given_parts(self.case, self.settings)


@dataclasses.dataclass(frozen=True, eq=False)
class Goal:
    """One search. A candidate's objective is the largest, over `tasks`, of its value there over `least`.

    Without `robust_to`, the only task is `given`, and `least` is None.
    """

    given: Task
    tasks: tuple[Task, ...]
    least: np.ndarray | None = None

    def alone(self, index: int) -> Self:
        """The search for the best candidate in one of the environments."""
        return type(self)(self.tasks[index], (self.tasks[index],))


def given_parts(case: Experiment, settings: Settings) -> dict[str, Any]:
    """The parts that `tune` can reach, by the first words of its paths."""
    return {"environment": case.environment, "agent": case.agent, "schedule": settings.schedule}


def case_for(environment: Any, agent: Any, retrainings: Any, horizon: Any, settings: Settings) -> Experiment:
    """From a caller's arguments. A given schedule sets the number of retrainings."""
    if settings.schedule is not None:
        planned = len(Experiment.of(environment, agent, settings.schedule, horizon).times)
        if checks.retrainings(retrainings) not in (0, planned):
            allowed = f"0 or the schedule's own {planned}, since that sets the times"
            checks.refuse("retrainings", retrainings, allowed)
        retrainings = planned
    return checked_case(environment, agent, retrainings, horizon, settings.objective)


def goals_for(case: Experiment, settings: Settings) -> list[Goal]:
    """A goal for each number of retrainings that may be the best. All of them have the case's budget."""
    check_knobs_fit(settings.knobs, given_parts(case, settings))
    most = len(case.times) if settings.schedule is None else 0
    cases = [_case_at(point, case, settings) for point in environments_of(case, settings)]
    goals = []
    for count in range(0 if settings.cost else most, most + 1):
        given = Task(case, count, settings)
        goals.append(Goal(given, tuple(Task(one, count, settings) for one in cases) or (given,)))
    return goals


def environments_of(case: Experiment, settings: Settings) -> list[grid.GridPoint]:
    """The points that `robust_to` names."""
    if settings.robust_to is None:
        return []
    base = {"environment": case.environment}
    try:
        if (size := grid.sample(base, settings.robust_to)[0]) > _MOST_ENVIRONMENTS:
            checks.refuse("the number of environments", size, f"at most {_MOST_ENVIRONMENTS}")
        return grid.expand(base, settings.robust_to)
    except ValueError as error:
        raise ValueError(f"in robust_to, {error}") from None


def _case_at(point: grid.GridPoint, case: Experiment, settings: Settings) -> Experiment:
    try:
        environment = point.values["environment"]
        return checked_case(environment, case.agent, len(case.times), case.horizon, settings.objective).under(
            case.budget
        )
    except ValueError as error:
        raise ValueError(f"in robust_to, {grid.at_point(point, error)}") from None
