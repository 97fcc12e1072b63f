"""A ring of the latest rounds' feedback."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.numerics.precision import real


class RecentRounds(eqx.Module):
    """For each round: its `arm`, what was `observed` (of every arm, under full feedback), and its `features`.

    Round t has place t mod the capacity, so keeping one costs the same however many are kept.
    """

    arm: Array
    observed: Array
    features: Any

    @classmethod
    def empty(cls, problem: Problem, capacity: int) -> Self:
        one = cls(
            jnp.int32(0), jnp.zeros(problem.arms if problem.feedback == "full" else ()), problem.features
        )
        return jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), one)

    def including(self, context: Context, feedback: Feedback) -> Self:
        """With this round in the place of the oldest."""
        observed = feedback.observations if context.problem.feedback == "full" else feedback.observation
        new, place = type(self)(feedback.arm, real(observed), context.features), context.round % len(self.arm)
        return jax.tree.map(lambda ring, one: ring.at[place].set(one), self, new)

    def recalled(self, context: Context, rounds_ago: int | Array) -> tuple[Context, Feedback]:
        """An earlier round, as `update` saw it. If its number is under 1, the feedback means nothing."""
        then, problem = context.round - rounds_ago, context.problem
        old = jax.tree.map(lambda ring: ring[then % len(ring)], self)
        if problem.feedback == "full":
            feedback = Feedback.full(old.arm, old.observed)
        else:
            feedback = Feedback.bandit(old.arm, problem.arms, old.observed)
        return context.with_clock(then).with_features(old.features), feedback
