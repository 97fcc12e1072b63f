"""Measuring how worst-case regret grows with the horizon."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from bib_jax import theory
from bib_jax.agents.elimination import SuccessiveElimination
from bib_jax.agents.leader import FollowTheLeader
from bib_jax.core import checks, limits, random
from bib_jax.core.progress import progress
from bib_jax.core.protocols import Agent, Environment
from bib_jax.core.records import Problem
from bib_jax.engines.setup import checked_pair
from bib_jax.optimization.peaks import initial_gaps
from bib_jax.optimization.scoring import worst_case_regret
from bib_jax.schedules import ClosedFormSchedule

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Rate:
    """Slopes of log regret against log T, each with a 95% interval from the scatter round its line.

    Attributes:
        theory: the paper's exponent, at the longest horizon.
        exponent, interval: the raw slope.
        adjusted_exponent, adjusted_interval: the slope once `log_factor` is divided out.
        table: a row per horizon: `horizon`, `regret`, `stderr`, `gap_scale`, `log_factor`, and the
            theorems' `lower_bound` and `upper_bound`, or NaN where none applies.
    """

    theory: float
    exponent: float
    interval: tuple[float, float]
    adjusted_exponent: float
    adjusted_interval: tuple[float, float]
    table: "pd.DataFrame"

    def __repr__(self) -> str:
        return (
            f"exponent {self.exponent:.3f}, or {self.adjusted_exponent:.3f} without the logarithm; "
            f"theory {self.theory:.3f}"
        )


def measure_rate(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizons: Sequence[int] = (10**8, 10**9, 10**10, 10**11, 10**12),
    runs: int | None = None,
    seed: int = 0,
) -> Rate:
    """Fit the exponent of worst-case regret under the closed-form schedule, over at least three horizons.

    The logarithmic factor is A^(2/(2+α)) where delay sets the rate (c̄ > c*), since the closed form's
    times carry it. Otherwise it is the radius ρ for elimination, and 1 for any other agent.
    `runs` and `seed` are as in `worst_case_regret`.
    """
    import pandas as pd

    horizons = [
        checks.horizon(one) for one in checks.array("horizons", horizons, (1,), 2, limits.MAX_HORIZON)
    ]
    if len(horizons) < 3 or sorted(set(horizons)) != horizons:
        checks.refuse("horizons", horizons, "at least three, in increasing order")
    environment, agent = checked_pair(environment, agent, horizons[0])
    schedule = ClosedFormSchedule(retrainings)
    rows: list[dict[str, float]] = []
    with progress("Measuring") as report:
        for horizon in horizons:
            own_seed = random.derived_seed(checks.seed(seed), len(rows))  # The fit needs independent errors.
            regret, stderr, scale = worst_case_regret(
                environment, agent, schedule, horizon=horizon, runs=runs, seed=own_seed
            )
            problem, times = environment.problem(horizon), schedule.times(environment, horizon)
            rows.append(
                {
                    "horizon": horizon,
                    "regret": regret,
                    "stderr": stderr,
                    "gap_scale": scale,
                    "log_factor": _log_factor(problem, agent, times),
                    "lower_bound": theory.lower_bound(problem, len(times)),
                    "upper_bound": _upper_bound(problem, agent, times, environment),
                }
            )
            report(len(rows) / len(horizons))
    table = pd.DataFrame(rows)
    exponent, interval = _slope(table["horizon"], table["regret"])
    adjusted, adjusted_interval = _slope(table["horizon"], table["regret"] / table["log_factor"])
    return Rate(
        theory=theory.regret_exponent(environment.problem(horizons[-1]), retrainings),
        exponent=exponent,
        interval=interval,
        adjusted_exponent=adjusted,
        adjusted_interval=adjusted_interval,
        table=table,
    )


def _log_factor(problem: Problem, agent: Agent, times: np.ndarray) -> float:
    if not problem.biased and problem.increment_bound > theory.critical_increment(problem, len(times)):
        return float(theory.noise_constant(problem) ** (2 / (2 + problem.alpha)))
    if isinstance(agent, SuccessiveElimination):
        return float(agent.rho_and_cap(problem, np.float64(problem.horizon))[0])
    return 1.0


def _upper_bound(problem: Problem, agent: Agent, times: np.ndarray, environment: Environment) -> float:
    """At full scale, where the bounds are largest."""
    gaps = np.asarray(jax.jit(initial_gaps)(environment))
    if isinstance(agent, FollowTheLeader):
        return theory.leader_upper_bound(problem, times, gaps)
    if isinstance(agent, SuccessiveElimination) and (
        problem.biased or 1 <= len(times) ** 2 <= problem.horizon
    ):
        return theory.elimination_upper_bound(problem, len(times), gaps)
    return np.nan


def _slope(horizons: "pd.Series", regrets: "pd.Series") -> tuple[float, tuple[float, float]]:
    from scipy import stats

    line = stats.linregress(np.log(horizons), np.log(regrets))
    margin = stats.t.ppf(0.975, len(horizons) - 2) * line.stderr
    return float(line.slope), (float(line.slope - margin), float(line.slope + margin))
