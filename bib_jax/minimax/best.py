"""`best_possible`: what it covers, and what it returns."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from bib_jax.agents.batched import Batched
from bib_jax.agents.leader.agent import FollowTheLeader
from bib_jax.inputs import checks
from bib_jax.minimax import recursions
from bib_jax.minimax.agents import BestBatches, BestBoundary
from bib_jax.minimax.game import Game
from bib_jax.model.capabilities.declarations import shows_features
from bib_jax.model.capabilities.information_clock import why_no_clock
from bib_jax.model.plans import budget_for, snapped
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.rules import ScheduleRule, unwrap_schedule
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.statistics import with_error
from bib_jax.optimization.candidates import on_period
from bib_jax.schedules import GeometricSchedule, MinimaxSchedule, UniformSchedule
from bib_jax.simulation.experiment import planned_times
from bib_jax.theory.schedules import closed_form_times

_MOST_RETRAININGS = 200
_MOST_INFORMATION = 1e28
"""As a multiple of the first pull's. Time and memory grow with the square of its logarithm."""
_RECURSIONS = {
    ("bandit", False): recursions.every_round,
    ("bandit", True): recursions.in_batches,
    ("full", False): recursions.seeing_every_round,
    ("full", True): recursions.seeing_in_batches,
}


@dataclasses.dataclass(frozen=True, repr=False)
class BestPossible:
    """The result of `best_possible`.

    Attributes:
        regret: the least worst-case regret of any agent that retrains at `times`.
        error: an estimate of the numerical error in `regret`. It does not cover the search for the times.
        times: the rounds of the retrainings.
        agent: the agent that earns it. Run it with `times`, on the same environment and horizon.
        gaps, prior: the least favourable prior, which gives each of these gaps a weight. Under it, no agent
            has a lower mean regret.
        gap_scale: a gap at which that agent's regret is `regret`, as a share of the largest gap.
    """

    regret: float
    error: float
    times: np.ndarray
    agent: Agent
    gaps: np.ndarray
    prior: np.ndarray
    gap_scale: float

    def __repr__(self) -> str:
        return (
            f"BestPossible(worst-case regret {with_error(self.regret, self.error)} over gaps up to "
            f"{self.gaps[-1]:.3g}, times={self.times.tolist()})"
        )


def best_possible(
    environment: Environment,
    *,
    horizon: int,
    retrainings: int | None = None,
    times: Any = None,
    batched: bool = False,
) -> BestPossible:
    """The least worst-case regret that any agent can have on two Gaussian arms, and the agent that has it.

    The agent knows the horizon, the noise, its profile and the largest gap. It does not know the gap, which
    arm is the better, or the level of the two means. Its times are fixed in advance. The result is a
    computation on a grid, by backward induction, and its times come from a local search.

    Args:
        environment: two arms with Gaussian noise, and with no increments or bias. The gap between its means
            is the largest gap, as in `worst_case_regret`.
        horizon: rounds per run.
        retrainings: how many times to find.
        times: the times to keep to, in place of `retrainings`. With neither, there is no retraining.
        batched: whether the agent learns only when it retrains, as under `Batched`.

    Examples:
        >>> arms = bib.Stationary([1, 0])
        >>> best = bib.best_possible(arms, horizon=10_000, times=[171, 1470, 3520], batched=True)
        >>> print(f"{best.regret:.0f}")
        85
        >>> hardest = arms.scaled(best.gap_scale)
        >>> print(f"{bib.simulate(hardest, best.agent, best.times, horizon=10_000, runs=10**6).mean:.0f}")
        85

    References:
        Kolnogorov's work on the minimax risk of the Gaussian two-armed bandit gives the value for a
        stationary bandit, 0.637 σ √T.
    """
    checks.on_host("best_possible", "its result as a constant", environment, horizon, times)
    checks.instance("environment", environment, Environment)
    horizon, batched = checks.horizon(horizon), checks.flag("batched", batched)
    if retrainings is not None and times is not None:
        raise ValueError("give either `retrainings`, to find the times, or the `times` themselves")
    if reason := why_not_covered(environment, horizon):
        raise ValueError(f"best_possible does not cover this environment: {reason}")
    problem = environment.problem(horizon)
    sigma = float(problem.sigma)
    # An agent learns nothing from one arm alone, so a first batch needs a round for each.
    earliest = 3 if batched and problem.feedback == "bandit" else 1
    with jax.enable_x64(True), standard_promotion():
        game = Game(_RECURSIONS[problem.feedback, batched], problem, _gap(environment) / sigma)
        if times is None:
            count = checks.integer("retrainings", retrainings or 0, 0, _most_times(problem, earliest))
            budget_for(problem, count)
            times = _found_times(game, environment, count, earliest, batched)
        else:
            times = _given_times(times, environment, horizon, earliest)
        regret, error, grid, found = game.value(times)
    return BestPossible(
        regret=sigma * regret,
        error=sigma * error,
        times=times.astype(np.int64),
        agent=_agent(found.rule, batched),
        gaps=sigma * np.asarray(grid.gaps),
        prior=found.prior,
        gap_scale=float(grid.gaps[found.prior.argmax()] / grid.gaps[-1]),
    )


def why_not_covered(environment: Environment, horizon: int) -> str | None:
    """None if `best_possible` can be computed there, else the cause."""
    problem = environment.problem(horizon)
    if problem.arms != 2:
        return f"it has {problem.arms} arms, and the computation is for two"
    if problem.biased:
        return "its observations have a bias"
    if problem.increment_bound > 0:
        return "its retrainings bring increments"
    if problem.noise != "gaussian":
        return f"its noise is {problem.noise!r}, and the computation is for 'gaussian'"
    if not problem.fixed_gaps:
        return f"the gap between the arms of {type(environment).__name__} need not stay the same"
    if shows_features(environment):
        return "its arms have features, from which an agent may learn of both at once"
    if reason := why_no_clock(environment):
        return reason
    if not environment.scalable:
        return "it has no fixed means, whose difference would be the largest gap"
    with jax.enable_x64(True):
        if not _gap(environment) > 0:
            return "its means are equal, but their difference must be the largest gap"
        scales = problem.sigma * np.asarray(problem.profile(np.geomspace(1, horizon)))
    if not horizon * scales.max() ** 2 < _MOST_INFORMATION * scales.min() ** 2:
        return f"its noise falls to {scales.min():.3g}, which is too small to compute with"
    return None


def _gap(environment: Environment) -> float:
    return float(environment.gaps(environment.init(jax.random.key(0))).max())


def _most_times(problem: Problem, earliest: int) -> int:
    return int(np.clip(problem.horizon + 1 - earliest, 0, _MOST_RETRAININGS))


def _given_times(schedule: Any, environment: Environment, horizon: int, earliest: int) -> np.ndarray:
    """The rounds in which a run would retrain."""
    if isinstance(schedule := unwrap_schedule(schedule), ScheduleRule):
        raise ValueError("best_possible covers times that are fixed in advance, and a rule reacts to data")
    times = on_period(np.ceil(snapped(planned_times(schedule, environment, horizon))), 1, horizon)
    budget_for(environment.problem(horizon), len(times))
    times = times[times <= horizon]
    checks.integer("the number of times", len(times), 0, _MOST_RETRAININGS)
    if len(times) and times[0] < earliest:
        checks.refuse("the first time", int(times[0]), "at least 3, so that the first batch plays each arm")
    return times


def _found_times(
    game: Game, environment: Environment, count: int, earliest: int, batched: bool
) -> np.ndarray:
    problem, kinds = game.problem, (UniformSchedule, GeometricSchedule, MinimaxSchedule)
    starts = [kind(count).times(environment, int(problem.horizon)) for kind in kinds]
    if count and problem.improves:
        return game.best_times([*starts, closed_form_times(problem, count)], earliest)
    if count and batched:
        return game.best_times(starts, earliest)
    if count:
        warnings.warn(
            "the times make no difference, since a retraining does not improve these arms; for an agent that "
            "learns only when it retrains, pass batched=True",
            stacklevel=3,
        )
    return on_period(starts[0], 1, int(problem.horizon))


def _agent(rule: dict[str, Any] | None, batched: bool) -> Agent:
    if rule is None:
        return Batched(FollowTheLeader()) if batched else FollowTheLeader()
    return BestBatches(**rule) if batched else BestBoundary(**rule)
