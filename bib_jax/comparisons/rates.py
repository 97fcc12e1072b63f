"""Measuring how worst-case regret grows with the horizon."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from bib_jax import theory
from bib_jax.analysis.cases import REGRETS, default_times, objective_for
from bib_jax.analysis.peaks import initial_gaps
from bib_jax.analysis.scoring import Scorer
from bib_jax.analysis.worst_case import worst_case_scorer
from bib_jax.backends.retracing import Retraced
from bib_jax.comparisons.wide_gaps import scales_past_the_peak, widened
from bib_jax.inputs import checks, limits
from bib_jax.model.capabilities.declarations import why_undeclared
from bib_jax.model.capabilities.guaranteed import Guaranteed
from bib_jax.model.combinations import layers
from bib_jax.model.protocols import Agent, Environment
from bib_jax.optimization.optimize import Optimization
from bib_jax.optimization.settings import SearchSettings
from bib_jax.schedules import STANDARD, ClosedFormSchedule, MinimaxSchedule
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.progress import each_part, progress
from bib_jax.simulation.streams import derived_seed
from bib_jax.theory.models import has_closed_form, theorems_for

_WIDENINGS = 3
_NAMED = STANDARD | {"minimax": MinimaxSchedule}


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Rate:
    """Slopes of log regret against log T, each with a 95% interval from the scatter around its line.

    Attributes:
        theory: the paper's exponent for its own schedule, at the longest horizon; or the batched bandit's.
            It is NaN on an instance.
        exponent, interval: the raw slope.
        adjusted_exponent, adjusted_interval: the slope once `log_factor` is divided out.
        table: a row per horizon: `horizon`, `times`, `runs`; `regret`, `stderr`, `gap_scale`, `largest_gap`
            and `peak_at_end` as in `worst_case_regret`; `log_factor`; and the theorems' `lower_bound`
            and `upper_bound`, or NaN where none applies.
    """

    theory: float
    exponent: float
    interval: tuple[float, float]
    adjusted_exponent: float
    adjusted_interval: tuple[float, float]
    table: pd.DataFrame

    def __repr__(self) -> str:
        if np.isnan(self.theory):
            return "exponent {:.3f} on this instance, from {:.3f} to {:.3f}".format(
                self.exponent, *self.interval
            )
        return (
            f"exponent {self.exponent:.3f}, or {self.adjusted_exponent:.3f} without the logarithm; "
            f"theory {self.theory:.3f}"
        )


def measure_rate(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int | None = None,
    horizons: Sequence[int] = (10**8, 10**9, 10**10, 10**11, 10**12),
    runs: int | None = None,
    seed: int = 0,
    schedule: Any = None,
    objective: str | None = None,
) -> Rate:
    """Measure the power of T at which regret grows: by default the worst case, under the closed form.

    The theory allows any gap, so the worst case is the highest peak wherever it lies, however large the means
    are. If an agent explores for longer as T grows, whatever the gaps, its regret has no highest peak. Then
    the gaps go up to the noise's deviation.

    It fits a line to log regret against log T. A factor that grows like log T makes that slope a little too
    steep, so it also fits one with that factor divided out. Where delay sets the rate (c̄ > c*), the factor is
    A^(2/(2+α)). Otherwise it is the agent's own (see `Guaranteed`): ρ for elimination, and by default 1.

    Args:
        environment: the bandit.
        agent: any agent. One that can neither leap nor be scored exactly needs short horizons.
        retrainings: M. A `schedule` that knows its own needs none. With neither, there is no retraining.
        horizons: at least three, in increasing order.
        runs, seed: as in `worst_case_regret`.
        schedule: a `Schedule` or a rule; the name of one of `compare`'s rows, such as `"geometric"`; or
            `"optimized"`, for the best times at each horizon, over a range of gaps that holds their peak.
            For a batched agent on stationary arms, the default is `"minimax"`.
        objective: `"worst_case"`, or `"instance"` for the regret on the environment as it is given, which has
            no `theory` and no bounds. By default it is the worst case wherever there are gaps to scale.

    Returns:
        A record with the paper's exponent, `theory`; the measured `exponent` and `adjusted_exponent`, with
        95% intervals; and a `table` with a row for each horizon.

    Examples:
        >>> environment = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full")
        >>> rate = bib.measure_rate(environment, bib.FollowTheLeader(), retrainings=3)
        >>> print(f"{rate.exponent:.2f} {rate.theory:.2f}")
        0.27 0.27
    """
    checks.on_host("measure_rate", "expected_worst_case", environment, agent, schedule, horizons, seed)
    horizons = [
        checks.horizon(one) for one in checks.array("horizons", horizons, (1,), 2, limits.MAX_HORIZON)
    ]
    if len(horizons) < 3 or sorted(set(horizons)) != horizons:
        checks.refuse("horizons", horizons, "at least three, in increasing order")
    name = _checked_name(schedule)
    is_worst_case = checks.choice("objective", objective_for(objective, environment), REGRETS) == "worst_case"
    has_defaults = schedule is None or name == "optimized"
    planned = schedule if name is None else _NAMED["earliest" if has_defaults else name](retrainings or 0)
    experiments = [Experiment.of(environment, agent, planned, one) for one in horizons]
    count = len(experiments[0].times)
    if retrainings not in (None, count):
        checks.refuse("retrainings", retrainings, f"the schedule's own {count}, or left out")
    if has_defaults:
        experiments = [dataclasses.replace(one, times=default_times(one, count)) for one in experiments]
    is_closed_form = schedule is None or planned == ClosedFormSchedule(count)
    runs, seed = None if runs is None else checks.runs(runs), checks.seed(seed)
    search_seed, widths = derived_seed(seed, len(horizons)), [1.0] * len(horizons)
    if is_worst_case:
        widths = scales_past_the_peak([worst_case_scorer(one, runs) for one in experiments], search_seed)
        if name == "optimized":
            experiments, widths = _optimized(experiments, widths, search_seed)
        experiments = list(map(widened, experiments, widths))
    elif name == "optimized":
        experiments = each_part(
            "Optimising", lambda one: _under_best_times(one, "instance", search_seed), experiments
        )
    scorers = [Scorer(one if is_worst_case else one.reviewed()) for one in experiments]
    rows: list[dict[str, Any]] = []
    with progress("Measuring", sum(scorer.run_cost for scorer in scorers)) as work:
        for experiment, scorer, width in zip(experiments, scorers, widths, strict=True):
            own_seed = derived_seed(seed, len(rows))  # The fit needs independent errors.
            with work.part(scorer.run_cost):
                worst = scorer.score(np.array([experiment.times]), is_worst_case, runs, own_seed)[0]
            rows.append(
                {
                    "horizon": experiment.horizon,
                    "times": [] if experiment.rule else experiment.setup.plan.due[:count].tolist(),
                    "regret": worst.regret,
                    "stderr": worst.stderr,
                    "gap_scale": worst.gap_scale * width,
                    "largest_gap": worst.largest_gap,
                    "peak_at_end": worst.peak_at_end,
                    "runs": worst.runs,
                    "log_factor": _log_factor(experiment) if is_worst_case else 1.0,
                    "lower_bound": theory.lower_bound(experiment.problem, count) if is_worst_case else np.nan,
                    "upper_bound": _upper_bound(experiment) if is_worst_case and is_closed_form else np.nan,
                }
            )
    table = pd.DataFrame(rows)
    exponent, interval = _slope(table["horizon"], table["regret"])
    adjusted, adjusted_interval = _slope(table["horizon"], table["regret"] / table["log_factor"])
    return Rate(
        theory=_exponent(experiments[-1]) if is_worst_case else np.nan,
        exponent=exponent,
        interval=interval,
        adjusted_exponent=adjusted,
        adjusted_interval=adjusted_interval,
        table=table,
    )


def _checked_name(schedule: Any) -> str | None:
    """The schedule's name, or None if it was not given by one."""
    is_named = isinstance(schedule, str | None)
    return checks.choice("schedule", schedule or "closed_form", [*_NAMED, "optimized"]) if is_named else None


def _under_best_times(case: Experiment, objective: str, seed: int) -> Experiment:
    best, _ = Optimization(case, SearchSettings(objective=objective, runs=0)).solved(seed)
    return dataclasses.replace(case, times=best.times.astype(float))


def _optimized(
    cases: list[Experiment], widths: list[float], seed: int
) -> tuple[list[Experiment], list[float]]:
    """Each case under its best times, and the gap scales that hold their peaks.

    Times that are optimised for one range of gaps may push a peak beyond it. Then the range grows.
    """

    def under_best_times(index: int) -> Experiment:
        best = _under_best_times(widened(cases[index], widths[index]), "worst_case", seed)
        return dataclasses.replace(cases[index], times=best.times)

    found, pending = list(cases), list(range(len(cases)))
    for _ in range(_WIDENINGS):
        optimized = each_part("Optimising", under_best_times, pending)
        for index, experiment in zip(pending, optimized, strict=True):
            found[index] = experiment
        needed = scales_past_the_peak(list(map(Scorer, found)), seed)
        pending = [index for index, width in enumerate(widths) if needed[index] > 1.01 * width]
        widths = np.maximum(widths, needed).tolist()
        if not pending:
            break
    return found, widths


def _exponent(experiment: Experiment) -> float:
    """The paper's. If retraining does not improve the environment, an agent's own theory comes first."""
    problem, count = experiment.problem, len(experiment.times)
    theories = (one for one in layers(experiment.agent) if not why_undeclared(one, Guaranteed))
    own = (cast(Guaranteed, one).regret_exponent(problem, count) for one in theories)
    paper = theory.regret_exponent(problem, count)
    return paper if has_closed_form(problem) else next(filter(np.isfinite, own), paper)


def _log_factor(experiment: Experiment) -> float:
    problem, agent = experiment.problem, experiment.agent
    of_delay = theorems_for(problem).log_factor_of_delay(len(experiment.times))
    if of_delay is not None:
        return of_delay
    return 1.0 if why_undeclared(agent, Guaranteed) else cast(Guaranteed, agent).log_factor(problem)


_initial_gaps = Retraced(initial_gaps)


def _upper_bound(experiment: Experiment) -> float:
    """At full scale, where the bounds are largest."""
    if why_undeclared(experiment.agent, Guaranteed):
        return np.nan
    with jax.enable_x64(True):
        gaps = np.asarray(_initial_gaps(experiment.setup.environment))
    return cast(Guaranteed, experiment.agent).regret_bound(
        experiment.problem, np.asarray(experiment.times), gaps
    )


def _slope(horizons: pd.Series, regrets: pd.Series) -> tuple[float, tuple[float, float]]:
    from scipy import stats

    line = stats.linregress(np.log(horizons), np.log(regrets))
    margin = stats.t.ppf(0.975, len(horizons) - 2) * line.stderr
    return float(line.slope), (float(line.slope - margin), float(line.slope + margin))
