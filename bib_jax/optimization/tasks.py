"""What one search has to choose."""

import dataclasses
import functools
from typing import Any

import numpy as np

from bib_jax.analysis.cases import checked_case, default_times, padded, plain_times
from bib_jax.analysis.scoring import Scorer
from bib_jax.inputs import checks
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerRetraining
from bib_jax.optimization.candidates import Candidate, ScheduleCoordinates, on_period
from bib_jax.optimization.settings import SearchSettings
from bib_jax.optimization.tuning import TunedParameter, tuned_parameters, values_at
from bib_jax.simulation import grid
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.waiting import work_if_retraining_is_costly
from bib_jax.theory.schedules import closed_form_times

_SEARCH_WORK = 2.8e12
"""The operations that a search with costly retrainings may take. That is a few minutes of one core."""
_FEWEST_RUNS, _USUAL_RUNS, _AFFORDABLE_OVER_FINAL = 2000, 40_000, 32


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """For the experiment `case`, choose `count` times and the numbers that the settings tune.

    Under `robust_to`, `robust` has the same task in each of those environments, and `least` has the best
    value in each. A candidate's objective is then the largest ratio of its value to that. A task no longer
    `trusts_relaxation` once a descent has ended where that does not hold.
    """

    case: Experiment
    count: int
    settings: SearchSettings
    robust: tuple["Task", ...] = ()
    least: np.ndarray | None = None
    trusts_relaxation: bool = True

    @property
    def scored_in(self) -> tuple["Task", ...]:
        """The tasks whose environments a candidate is run in."""
        return self.robust or (self,)

    @property
    def is_worst_case(self) -> bool:
        """Whether a candidate is measured by its worst case, and not on the instance."""
        return self.settings.is_worst_case(self.case.environment)

    @functools.cached_property
    def given(self) -> dict[str, Any]:
        """The parts that `tune` can reach, by the first words of its paths."""
        parts = {
            "environment": self.case.environment,
            "agent": self.case.agent,
            "schedule": self.settings.schedule,
        }
        for path, (_, highest) in self.settings.tune.items():
            parts = grid.with_room(parts, path, int(highest))
        return parts

    @functools.cached_property
    def parameters(self) -> tuple[TunedParameter, ...]:
        return tuned_parameters(self.settings.tune, self.given)

    @property
    def size(self) -> int:
        """How many numbers there are to choose."""
        return self.count + len(self.parameters)

    @functools.cached_property
    def start(self) -> Candidate:
        """What a caller would otherwise use: the default times, and the numbers as given."""
        positions = [
            parameter.position(grid.read(self.given, parameter.path)) for parameter in self.parameters
        ]
        return Candidate(self.allowed(default_times(self.case, self.count)), np.array(positions))

    @property
    def coordinates(self) -> ScheduleCoordinates:
        return ScheduleCoordinates(
            *map(np.array, (self.count, float(self.case.horizon), self.settings.period or 1))
        )

    def allowed(self, times: PerRetraining) -> PerRetraining:
        """The times; or under a `period`, the nearest starts of a period."""
        return on_period(times, self.settings.period, self.case.horizon) if self.settings.period else times

    def screened(self, size: int, slots: int, generator: np.random.Generator) -> Candidate:
        """`size` candidates to try first: the start, the other named schedules, and then random ones."""
        case, count, start = self.case, self.count, self.start
        named = [start.times, closed_form_times(replace(case.problem, increment_bound=0.0), count)]
        named += plain_times(case, count).values()
        # A third are even in log time, a third crowd late and a third early.
        shares = np.sort(generator.random((size, count)) ** np.resize([1, 0.3, 2], size)[:, None])
        times = [padded(one, slots, case.horizon) for one in [*named, *case.horizon**shares]]
        positions = np.array([(generator.permutation(size) + 0.5) / size for _ in start.positions])
        positions = np.vstack([start.positions, positions.reshape(-1, size).T[1:]])
        return Candidate(np.array(times[:size]), positions)

    @functools.cached_property
    def affordable_runs(self) -> int | None:
        """If retrainings are so costly that the usual search is out of reach, the runs that it may make."""
        if self.settings.objective != "instance" or self.scorer.method != "step":
            return None
        work = max(
            work_if_retraining_is_costly(one.setup_for_any_times, one.horizon) for one in self.variants
        )
        return max(int(_SEARCH_WORK / work), _FEWEST_RUNS) if work * _USUAL_RUNS > _SEARCH_WORK else None

    @property
    def final_runs(self) -> int:
        """The caller's `runs`, or their default."""
        if self.settings.runs or self.affordable_runs is None:
            return self.settings.runs or self.scorer.default_runs
        return min(self.affordable_runs // _AFFORDABLE_OVER_FINAL, self.scorer.default_runs)

    def parts(self, candidate: Candidate) -> dict[str, Any]:
        """A candidate's `"environment"`, `"agent"` and `"schedule"`."""
        parts = grid.changed(self.given, values_at(self.parameters, candidate.positions))
        return parts | ({"schedule": candidate.times} if self.settings.schedule is None else {})

    def experiment(self, candidate: Candidate) -> Experiment:
        """A candidate, ready to run under the whole budget."""
        case, parts, metric = self.case, self.parts(candidate), self.settings.metric
        if self.settings.schedule is None:
            parts["schedule"] = padded(parts["schedule"], case.budget, case.horizon)
        experiment = Experiment.of(parts["environment"], parts["agent"], parts["schedule"], case.horizon)
        flags = {"reward": metric == "reward", "safety": metric == "worst_loss"}
        return experiment.under(case.budget).measuring(self.settings.metrics, **flags)

    @functools.cached_property
    def variants(self) -> list[Experiment]:
        """The experiment at the start, and with all tuned numbers at their lower and their upper bounds."""
        ends = [
            self.start._replace(positions=np.full(len(self.parameters), end))
            for end in (0, 1)
            if self.parameters
        ]
        return list(map(self.experiment, (self.start, *ends)))

    @functools.cached_property
    def scorer(self) -> Scorer:
        first, *others = self.variants
        return Scorer(first, variants=others, price=self.settings.cost, metric=self.settings.metric)

    def scoring(self, candidates: Candidate) -> tuple[Scorer, np.ndarray]:
        """A scorer for a row of candidates, and the times to give it."""
        if self.settings.schedule is None and not self.parameters:
            return self.scorer, candidates.times
        experiments = [self.experiment(candidates.at(index)) for index in range(len(candidates.times))]
        times = np.array([padded(one.times, one.budget, self.case.horizon) for one in experiments])
        return self.scorer.among(experiments), times


def case_for(
    environment: Any, agent: Any, retrainings: Any, horizon: Any, settings: SearchSettings
) -> Experiment:
    """From a caller's arguments. A given schedule sets the number of retrainings."""
    if settings.schedule is not None:
        planned = len(Experiment.of(environment, agent, settings.schedule, horizon).times)
        if checks.retrainings(retrainings) not in (0, planned):
            allowed = f"0 or the schedule's own {planned}, since that sets the times"
            checks.refuse("retrainings", retrainings, allowed)
        retrainings = planned
    case = checked_case(environment, agent, retrainings, horizon, settings.objective)
    if settings.period and not case.agent.traits.waits_for_plan:
        raise ValueError(
            f"{type(agent).__name__} picks its own retraining times, so it cannot keep to a `period`"
        )
    if settings.period and len(case.times) and settings.period >= case.horizon:
        checks.refuse("period", settings.period, f"shorter than the horizon of {case.horizon:,} rounds")
    return case
