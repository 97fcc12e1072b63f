"""What an optimisation returns."""

import dataclasses
from typing import Any

import numpy as np

from bib_jax.analysis.score import range_of_gaps
from bib_jax.model.capabilities.baselines import beside_baseline
from bib_jax.model.rules import ScheduleRule
from bib_jax.numerics.statistics import with_error
from bib_jax.simulation.result import against_budget

_MEASURES = {"worst_case": "worst-case regret", "instance": "regret on the given instance"}


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class OptimizedSchedule:
    """What `optimize_schedule` found. It can be passed wherever a schedule can.

    Attributes:
        times: whole rounds, shape (retrainings,); T + 1 means that the retraining is best left unspent.
            With a `cost` there may be fewer, and under a rule there are none.
        agent, environment: with any tuned numbers.
        metric, value, value_stderr: the name of what was minimised, and its mean as measured.
        schedule: the `schedule` that was given, with any tuned numbers; or None.
        tuned: the value that was chosen for each path of `tune`.
        objective: its name, or `"function"`.
        method: where the gradient came from: `"clock"` is the agent's relaxation, `"smoothing"` is
            simulation, `"score_function"` is a policy gradient, and `"direct"` is the bound or a function.
            `"pathwise"` is an allocator's relaxation. `"surface"` uses
            no gradient, and fits a smooth function to all the runs so far.
        relaxed_regret: the objective of the result, as the search saw it. It includes any cost, and under
            `robust_to` it is the worst ratio.
        regret, stderr, gap_scale: as measured by simulation, on runs that the descent never saw. NaN if
            not measured.
        largest_gap, peak_at_end: for a worst case, as in `worst_case_regret`. The times guard against no
            wider gap.
        budget: the retrainings that the benchmark makes. A simulation of this result has that budget too.
        has_increments: whether a retraining raises the means, so that regret depends on that budget.
        commonest_class_mistakes: on a labelled table, those of always guessing that class; otherwise NaN.
        cost: what the retrainings cost, which `regret` leaves out.
        environments: under `robust_to`, the values of its paths in each environment.
        least: the best regret plus cost that was found for each of those alone, shape (environments,).
        ratios: the result's regret plus cost in each, over `least`. `regret` is in the environment as given.
        heavy_tail: whether a few runs carry much of the mean regret.
        measure: what `regret` is, `"worst_case"` or `"instance"`. For the bound or a function that is not
            the objective: it is the worst case for the bound, where there is one, and else the instance.
        times_matter: false if all the schedules that were tried tied. `times` are then the closed form's.
        converged: whether nothing clearly better was found around `times`, by moving one time to anywhere in
            the horizon, or among the plain schedules. For tuned numbers that are simulated, also whether a
            further descent, on more samples, surely gained under 2%. For a surface, whether that expects no
            schedule to be better by 5%.
        trace: the objective along the descent from each start, the best first; shape (starts, steps).
        trace_times: the times along it, shape (starts, steps, retrainings).

    Examples:
        >>> environment = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full")
        >>> best = bib.optimize_schedule(environment, bib.FollowTheLeader(), retrainings=3, horizon=10**6)
        >>> best.method, best.trace_times.shape
        ('clock', (6, 120, 3))
    """

    times: np.ndarray
    objective: str
    method: str
    relaxed_regret: float
    regret: float
    stderr: float
    gap_scale: float
    converged: bool
    trace: np.ndarray
    trace_times: np.ndarray
    measure: str = "instance"
    times_matter: bool = True
    agent: Any = None
    schedule: Any = None
    tuned: dict[str, float] = dataclasses.field(default_factory=dict)
    cost: float = 0.0
    environments: tuple[dict[str, Any], ...] = ()
    least: np.ndarray | None = None
    ratios: np.ndarray | None = None
    heavy_tail: bool = False
    largest_gap: float = np.nan
    peak_at_end: bool = False
    budget: int = 0
    environment: Any = None
    metric: str = "regret"
    value: float = np.nan
    value_stderr: float = np.nan
    has_increments: bool = False
    commonest_class_mistakes: float = np.nan

    def __repr__(self) -> str:
        regret = with_error(self.regret, self.stderr) + against_budget(self.budget, self.has_increments)
        if self.measure == self.objective:
            measured = f"measured regret {regret}"
        else:
            measured = f"{_MEASURES[self.measure]}, which is not the objective, {regret}"
        if self.metric != "regret":
            measured = (
                f"measured {self.metric} {with_error(self.value, self.value_stderr)}, and regret {regret}"
            )
        chosen = [] if isinstance(self.schedule, ScheduleRule) else [f"times {self.times.tolist()}"]
        chosen += [f"{path} = {value:.4g}" for path, value in self.tuned.items()]
        if self.ratios is None:
            objective = f"{self.objective} objective {self.relaxed_regret:,.5g}"
        else:
            objective = f"worst ratio {self.ratios.max():.3g} in {len(self.ratios)} environments"
        return (
            f"{', '.join(chosen)}: {objective}, {measured}"
            + range_of_gaps(self.largest_gap, self.peak_at_end)
            + (f" plus a cost of {self.cost:,.5g}" if self.cost else "")
            + ("" if self.converged else "; not converged")
            + ("" if self.times_matter else "; the times make no difference")
            + ("; a few runs carry much of the mean" if self.heavy_tail else "")
            + beside_baseline(self.commonest_class_mistakes)
        )
