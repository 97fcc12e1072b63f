"""Expected regret as a differentiable function of real-valued retraining times."""

import warnings
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.elimination import SuccessiveElimination
from bib_jax.agents.leader import FollowTheLeader
from bib_jax.core import checks, random
from bib_jax.core.gradients import without_gradient
from bib_jax.core.parts import replace
from bib_jax.core.protocols import Agent, Environment, planned_times
from bib_jax.core.records import Tally
from bib_jax.core.types import Key, Numbers, State, is_traced
from bib_jax.engines import clock
from bib_jax.engines.setup import checked_budget, checked_pair
from bib_jax.optimization.elimination import RELIABLE_RHO, EliminationClock
from bib_jax.optimization.leader import LeaderClock


class Relaxation(eqx.Module):
    """Expected regret for any times and gap scale, once the part that needs neither is worked out."""

    environment: Environment
    state: State
    clock: LeaderClock | EliminationClock
    horizon: Numbers
    budget: int = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        environment: Environment,
        agent: Agent,
        budget: int,
        horizon: Numbers,
        key: Key,
        samples: int,
        gap_scale: Numbers = 1.0,
    ) -> Self:
        """For a pair that has a clock. `gap_scale` only says where to start watching a small radius."""
        problem = environment.problem(horizon)
        keys = jax.vmap(random.fold, (None, 0))(key, jnp.arange(samples))
        gaps = jax.vmap(lambda key: environment.gaps(environment.init(key)))(keys)
        relaxed: LeaderClock | EliminationClock
        if isinstance(agent, SuccessiveElimination):
            first_loop = problem.variances(0).information(1.0) * gap_scale**2
            relaxed = EliminationClock.of(gaps, agent.rho_and_cap(problem, None)[0], first_loop, keys)
        else:
            relaxed = LeaderClock.of(gaps[:1] if environment.scalable else gaps)
        return cls(environment, environment.init(key), relaxed, horizon, budget)

    def thinned(self) -> Self:
        """A cheaper, rougher version."""
        return replace(self, clock=self.clock.thinned())

    def __call__(self, times: Array, gap_scale: Numbers = 1.0) -> Array:
        problem = self.environment.problem(self.horizon)
        choice, retrain_times = self.clock(problem, times, gap_scale)
        unspent = jnp.full(self.budget - len(times), self.horizon + 1.0)
        mean_times = jnp.concatenate([retrain_times.mean(axis=0), unspent])
        tally = Tally(self.horizon, jnp.zeros(problem.arms), mean_times)
        _, delay = self.environment.regret(self.state, tally)
        return choice + delay


def why_no_relaxation(environment: Environment, agent: Agent, horizon: int) -> str | None:
    """None if `expected_regret` is defined for this pair, else what is missing."""
    if isinstance(agent, SuccessiveElimination) and agent.is_capped(environment.problem(horizon)):
        return "under decreasing biases radius='paper' depends on the schedule"
    return clock.why_no_clock(environment, agent, horizon, (FollowTheLeader, SuccessiveElimination))


def is_rough(environment: Environment, agent: Agent, horizon: int) -> bool:
    """Whether the pair's clock is a poor guide, because the radius is small."""
    if not isinstance(agent, SuccessiveElimination):
        return False
    rho = agent.rho_and_cap(environment.problem(horizon), None)[0]
    return not is_traced(rho) and bool(rho < RELIABLE_RHO)


def default_samples(arms: int, draws: int) -> int:
    """Enough samples for about this many draws over all arms."""
    return max(4, min(draws // 4, draws // arms))


def expected_regret(
    environment: Environment,
    agent: Agent,
    times: Any,
    horizon: int,
    *,
    gap_scale: Numbers = 1.0,
    key: Key | None = None,
    samples: int | None = None,
) -> Array:
    """Expected regret, a scalar, through the information clock. Pure, at a cost independent of `horizon`.

    For `FollowTheLeader` it is exact at whole times. For `SuccessiveElimination` it is sampled, and
    approximates whole loops by real numbers. Both need Gaussian noise and true beliefs.

    It is differentiable in the times, `gap_scale`, and the environment's `alpha`, `sigma`, `phi`,
    `increments` and `profile`; for `FollowTheLeader` also in each mean. Any other gradient raises an error.

    Args:
        environment: the bandit. With a prior, the mean over `samples` of its instances.
        agent: the algorithm.
        times: real-valued retraining times of shape (retrainings,), or a schedule.
        horizon: the number of rounds, a static integer.
        gap_scale: multiplies every gap.
        key: for the samples; by default a fixed one, so that the function is deterministic.
        samples: by default about 4096 divided by the number of arms.
    """
    horizon = checks.horizon(horizon)
    environment, agent = checked_pair(environment, agent, horizon)
    if reason := why_no_relaxation(environment, agent, horizon):
        raise ValueError(f"expected_regret has no information clock here: {reason}; use smoothed_regret")
    if is_rough(environment, agent, horizon):
        warnings.warn(
            f"expected_regret is rough for a radius under {RELIABLE_RHO:g}; try smoothed_regret", stacklevel=2
        )
    times = planned_times(times, environment, horizon)
    budget = checked_budget(environment, len(times), horizon)
    gap_scale = checks.number("gap_scale", gap_scale, 0, above=True)
    arms = environment.problem(horizon).arms
    samples = default_samples(arms, 4096) if samples is None else checks.integer("samples", samples, 1, 10**6)
    key = random.run_key(0, 0) if key is None else key

    regret = _evaluate(environment.centered(), agent, times, float(horizon), gap_scale, key, budget, samples)
    if isinstance(agent, FollowTheLeader):
        return regret
    reason = "expected_regret has no gradient in the means or the radius for elimination; gap_scale has one"
    return without_gradient(regret, (getattr(environment, "means", None), agent), reason)


@jax.jit(static_argnames=("budget", "samples"))
def _evaluate(
    environment: Environment,
    agent: Agent,
    times: Array,
    horizon: Array,
    gap_scale: Array,
    key: Key,
    budget: int,
    samples: int,
) -> Array:
    return Relaxation.of(environment, agent, budget, horizon, key, samples, gap_scale)(times, gap_scale)
