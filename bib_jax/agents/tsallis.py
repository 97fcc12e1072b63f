"""A learner for rewards that may be stochastic or adversarial."""

import jax.numpy as jnp
from jax import Array, lax

from bib_jax.agents.exp3 import Exp3State
from bib_jax.agents.safety import check_rewards_are_in_unit_range
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.traits import Traits
from bib_jax.numerics import random
from bib_jax.numerics.arms import add_at, draw_arm, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Key, PerArm


class TsallisINF(Agent):
    """A learner for rewards in [0, 1], with log T regret on random arms and √T against an adversary.

    It keeps an estimate L̂ of each arm's total loss, and draws an arm from p_i = 4/(η_t (L̂_i − x))², with the
    x that makes them sum to 1. On a reward X it adds (1 − X − B_i)/p_i to that arm's L̂, and B_j to every L̂_j.

    Args:
        reduced_variance: if true, η_t = 4/√t, and B_j is ½ where p_j ≥ η_t² and otherwise 0. If false,
            η_t = 2/√t and B = 0, which is plain importance weighting.

    Examples:
        >>> environment = bib.Stationary([0.1, 0.9], noise="bernoulli")
        >>> int(bib.rollout(environment, bib.TsallisINF(), None, 200, jax.random.key(0)).pulls.argmax())
        1

    References:
        Zimmert and Seldin, *Tsallis-INF: an optimal algorithm for stochastic and adversarial bandits*, 2021.
    """

    reduced_variance: bool = field(checks.flag, default=True, static=True)

    @property
    def traits(self) -> Traits:
        reason = f"{type(self).__name__} weighs each reward by the chance with which it last acted"
        return super().traits.prompt_because(reason)

    def check(self, environment: Environment, problem: Problem) -> None:
        if problem.payoff is None:
            check_rewards_are_in_unit_range(self, environment)

    def init(self, problem: Problem, key: Key) -> Exp3State:
        return Exp3State(jnp.zeros(problem.arms), jnp.ones(()))

    def act(self, state: Exp3State, context: Context, key: Key) -> tuple[Exp3State, Array]:
        losses = state.losses - state.losses.min()
        weights = _weights(self._rate(context) / 2 * losses)
        arm, total = draw_arm(weights, lambda total: random.uniform(key) * total)
        arm = jnp.where(total > 0, arm, len(weights))  # No arm, after a NaN.
        chances = weights / total
        return Exp3State(losses + self._baseline(chances, context), value_at(chances, arm)), arm

    def update(self, state: Exp3State, context: Context, feedback: Feedback) -> Exp3State:
        reward = context.problem.as_share(feedback.observation)
        loss = (1 - reward - self._baseline(state.probability, context)) / state.probability
        return Exp3State(
            add_at(state.losses, feedback.arm, jnp.where(feedback.is_seen, loss, 0)), state.probability
        )

    def _rate(self, context: Context) -> Array:
        return (4 if self.reduced_variance else 2) * lax.rsqrt(real(context.round))

    def _baseline(self, chances: Array, context: Context) -> Array:
        return real(self.reduced_variance & (chances >= self._rate(context) ** 2)) / 2


def _weights(scaled_losses: PerArm) -> PerArm:
    """(loss + z)⁻², for the z that makes them sum to 1. The least loss is 0.

    Newton's method on (Σ weights)^(−½), which is nearly linear in z, climbs to it from z = 1 in a few steps.
    """

    def improved(state: tuple[Array, PerArm]) -> tuple[Array, PerArm]:
        z, roots = state
        total = jnp.sum(roots**2)
        z += total * (jnp.sqrt(total) - 1) / jnp.sum(roots**3)
        return z, 1 / (scaled_losses + z)

    start = jnp.ones(()), 1 / (scaled_losses + 1)
    return lax.while_loop(lambda state: jnp.sum(state[1] ** 2) > 1 + 1e-4, improved, start)[1] ** 2
