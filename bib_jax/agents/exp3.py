"""A learner for adversarial rewards."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.agents.safety import check_rewards_are_in_unit_range
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.traits import Traits
from bib_jax.numerics import random
from bib_jax.numerics.arms import add_at, draw_arm, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Key, PerArm


class Exp3State(eqx.Module):
    """Estimated `losses`, less the smallest, and the `probability` that the last arm was played with."""

    losses: PerArm
    probability: Array


class Exp3IX(Agent):
    """A learner for rewards in [0, 1] that an adversary may have chosen.

    It keeps an estimate L̂ of each arm's total loss, and draws an arm from p = softmax(−η_t L̂). On a reward X
    it adds (1 − X)/(p_i + η_t/2) to that arm's L̂. With k arms, η_t = √(log k/(kt)).

    Examples:
        >>> environment = bib.Stationary([0.1, 0.9], noise="bernoulli")
        >>> int(bib.rollout(environment, bib.Exp3IX(), None, 200, jax.random.key(0)).pulls.argmax())
        1

    References:
        Neu, *Explore no more: improved high-probability regret bounds for non-stochastic bandits*, 2015.
    """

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
        weights = jnp.exp(-_rate(context) * losses)
        arm, total = draw_arm(weights, lambda total: random.uniform(key) * total)
        arm = jnp.where(total > 0, arm, len(weights))  # No arm, after a NaN.
        return Exp3State(losses, value_at(weights, arm) / total), arm

    def update(self, state: Exp3State, context: Context, feedback: Feedback) -> Exp3State:
        reward = context.problem.as_share(feedback.observation)
        loss = (1 - reward) / (state.probability + _rate(context) / 2)
        return Exp3State(
            add_at(state.losses, feedback.arm, jnp.where(feedback.is_seen, loss, 0)), state.probability
        )


def _rate(context: Context) -> Array:
    return jnp.sqrt(float(np.log(context.problem.arms)) / context.problem.arms / real(context.round))
