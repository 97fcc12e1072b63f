"""A ring of the latest rows of feedback, for a delay, a sliding window or a model's data."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import State

_LONGEST_WINDOW = 10**7


def window_field(**options: Any) -> Any:
    """A part's `window`. The part also has a `capacity`, and keeps the `room_for_window` as its `room`."""
    return field(_checked_window, sets_room=True, bounds=lambda part: (1, part.room), **options)


def capacity_field() -> Any:
    """A part's optional `capacity`."""
    return field(checks.integer, 1, _LONGEST_WINDOW, default=None, static=True)


def _checked_window(name: str, value: Any) -> Any:
    return value if is_traced(value) else checks.integer(name, value, 1, _LONGEST_WINDOW)


def room_for_window(window: Any, capacity: int | None, room_so_far: int) -> int:
    """The capacity; or without one, the longest window that the part has had."""
    known = 0 if window is None or is_traced(window) else int(window)
    if capacity and known > capacity:
        checks.refuse("window", known, f"at most the capacity of {capacity:,}")
    if not (room := capacity or max(room_so_far, known)) and window is not None:
        raise ValueError("a traced window needs a `capacity`, the longest that it may be")
    return room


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

    @staticmethod
    def row_bytes(problem: Problem) -> int:
        """About the size of one row."""
        features = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(problem.features))
        return features + 8 * (2 + problem.arms)

    def including(self, context: Context, feedback: Feedback, place: Array | None = None) -> Self:
        """The ring with this row in the place of the oldest; or at a given `place`, if there is one."""
        feedback, is_full = feedback.in_round(context), context.problem.feedback == "full"
        seen = feedback.seen if is_full else feedback.is_seen
        observed = jnp.where(seen, real(feedback.observations if is_full else feedback.observation), 0)
        round = jnp.asarray(feedback.round).astype(int)
        row = type(self)(feedback.arm, observed, seen, round, feedback.features)
        place = context.round % len(self.arm) if place is None else place
        return jax.tree.map(lambda ring, value: ring.at[place].set(value), self, row)

    def as_feedback(self, problem: Problem) -> Feedback:
        """For a single row."""
        if problem.feedback == "full":
            feedback = Feedback.full(self.arm, self.observed)
        else:
            feedback = Feedback.bandit(self.arm, problem.arms, self.observed)
        return replace(feedback, seen=feedback.seen & self.seen, features=self.features, round=self.round)

    def recalled(self, context: Context, rounds_ago: int | Array) -> tuple[Context, Feedback]:
        """An earlier round's context and row. If that round's number is under 1, the row means nothing."""
        then = context.round - rounds_ago
        old = jax.tree.map(lambda ring: ring[then % len(ring)], self)
        return replace(context, round=then, features=old.features), old.as_feedback(context.problem)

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
