"""A ring of the latest rows of feedback, for a delay or a sliding window."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import State


class RecentRounds(eqx.Module):
    """For each row: the `arm`, what was `observed`, whether that was `seen`, the `round` and the `features`.

    Under full feedback, `observed` and `seen` have an entry for each arm. The row of round t has place t mod
    the capacity, so storing a row costs the same however many are kept.
    """

    arm: Array
    observed: Array
    seen: Array
    round: Array
    features: Any

    @classmethod
    def empty(cls, problem: Problem, capacity: int) -> Self:
        observed = jnp.zeros(problem.arms if problem.feedback == "full" else ())
        row = cls(jnp.int32(0), observed, observed.astype(bool), jnp.zeros((), int), problem.features)
        return jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), row)

    def including(self, context: Context, feedback: Feedback) -> Self:
        """The ring with this row in the place of the oldest."""
        feedback, is_full = feedback.in_round(context), context.problem.feedback == "full"
        seen = feedback.seen if is_full else feedback.is_seen
        observed = jnp.where(seen, real(feedback.observations if is_full else feedback.observation), 0)
        round = jnp.asarray(feedback.round).astype(int)
        row, place = (
            type(self)(feedback.arm, observed, seen, round, feedback.features),
            context.round % len(self.arm),
        )
        return jax.tree.map(lambda ring, value: ring.at[place].set(value), self, row)

    def recalled(self, context: Context, rounds_ago: int | Array) -> tuple[Context, Feedback]:
        """An earlier round's context and row. If that round's number is under 1, the row means nothing."""
        then, problem = context.round - rounds_ago, context.problem
        old = jax.tree.map(lambda ring: ring[then % len(ring)], self)
        if problem.feedback == "full":
            feedback = Feedback.full(old.arm, old.observed)
        else:
            feedback = Feedback.bandit(old.arm, problem.arms, old.observed)
        feedback = replace(feedback, seen=feedback.seen & old.seen, features=old.features, round=old.round)
        return replace(context, round=then, features=old.features), feedback

    def delaying(
        self,
        learn: Callable[[State, Context, Feedback], State],
        state: State,
        context: Context,
        feedback: Feedback,
    ) -> tuple[State, Self]:
        """Use the ring as a delay: this row takes the oldest one's place, and `learn` gets the oldest."""
        if not len(self.arm):
            return learn(state, context, feedback), self
        then, late = self.recalled(context, len(self.arm))
        late = replace(late, outdated=context.problem.improves and then.round < context.last_retraining)
        return select(then.round >= 1, learn(state, then, late), state), self.including(context, feedback)
