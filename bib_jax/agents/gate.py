"""What `SafePlay` and `ConservativeGuard` share: pausing an agent whenever its choice is not safe."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import checked_wish
from bib_jax.model.traits import Traits
from bib_jax.model.wrapper import Wrapper
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import Key, State


class GateState(eqx.Module):
    """The inner agent's state and its own next `round`; whether it was `free` to play the latest round; and
    the `ledger`, which holds what the gate needs in order to decide."""

    inner: State
    round: Array
    free: Array
    ledger: State

    def gated(self, free: Array, acted: "GateState", arm: Array) -> tuple["GateState", Array]:
        """The state and the arm, if the inner agent is `free` to have `acted` so; else a pause on arm 0."""
        return replace(select(free, acted, self), free=free), jnp.where(free, arm, 0)


class Gate(Wrapper):
    """Lets the inner agent play when that is safe, and otherwise plays arm 0.

    While the gate plays, the inner agent is paused: it sees no feedback, and its clock stands still.
    Retraining does not pause. If the inner agent follows the plan, the gate retrains when the plan says so.
    If it picks its own times, the gate asks it in every round, and shows it the true round for that.
    """

    check_promise: eqx.AbstractVar[bool]  # type: ignore[misc]

    @property
    def traits(self) -> Traits:
        traits = super().traits.prompt_because(
            f"{type(self).__name__} must see each round at once to keep its promise"
        )
        refuses = {"delay": "it would see each round's feedback before that arrives"}
        return traits.changed(keeps_promise=self.check_promise or traits.keeps_promise, refuses=refuses)

    @abc.abstractmethod
    def open_ledger(self, problem: Problem) -> State:
        """The gate's own state before round 1."""

    @abc.abstractmethod
    def permits(self, ledger: State, context: Context, arm: Array) -> Array:
        """Whether the inner agent may play this arm."""

    @abc.abstractmethod
    def record(self, ledger: State, feedback: Feedback) -> State:
        """The ledger after a round, whoever chose the arm."""

    def inner_state(self, state: GateState) -> State:
        return state.inner

    def with_inner_state(self, state: GateState, inner: State) -> GateState:
        return replace(state, inner=inner)

    def inner_context(self, state: GateState, context: Context) -> Context:
        return context.with_clock(state.round)

    def init(self, problem: Problem, key: Key) -> GateState:
        inner = self.inner.init(problem, key)
        return GateState(inner, jnp.ones((), int), jnp.ones((), bool), self.open_ledger(problem))

    def wants_retraining(self, state: GateState, context: Context) -> Array:
        traits = self.inner.traits
        if traits.waits_for_plan:
            return context.due
        wanted = checked_wish(self.inner, self.inner.wants_retraining(state.inner, context))
        # A paused agent's state stands still, so a wish that comes from that state would recur in every
        # round of the pause, and spend the whole budget. Count it once.
        wanted_before = self.inner.wants_retraining(state.inner, context.at(context.round - 1))
        own = wanted & (state.free | context.due | jnp.logical_not(wanted_before))
        return own | (context.due & traits.retrains_when_due)

    @property
    def waits_for_plan(self) -> bool:
        return self.inner.traits.waits_for_plan

    def in_hold(self, state: GateState) -> Array:
        return state.free & super().in_hold(state)

    def is_done(self, state: GateState, context: Context) -> Array:
        return state.free & super().is_done(replace(state, round=state.round - 1), context)

    def act(self, state: GateState, context: Context, key: Key) -> tuple[GateState, Array]:
        acted, arm = super().act(state, context, key)
        arm = jnp.asarray(arm, jnp.int32)
        return state.gated(self.permits(state.ledger, context, arm), acted, arm)

    def update(self, state: GateState, context: Context, feedback: Feedback) -> GateState:
        at_last_round = replace(state, round=state.round + feedback.rounds - 1)
        told = super().update(at_last_round, context, feedback)
        state = select(state.free, replace(told, round=told.round + 1), state)
        return replace(state, ledger=self.record(state.ledger, feedback))
