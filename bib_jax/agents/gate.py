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


class Pending(eqx.Module):
    """Under a delay: a ring that says whether the inner agent was `free` in each of the latest rounds, and
    the `round` on that agent's clock of the next row that it will get."""

    free: Array
    round: Array


class GateState(eqx.Module):
    """The inner agent's state and its own next `round`; whether it was `free` to play the latest round; and
    the `ledger`, which holds what the gate needs in order to decide."""

    inner: State
    round: Array
    free: Array
    ledger: State
    pending: Pending | None = None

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
        traits, refuses = super().traits, {"delay": "it would see each round's feedback before that arrives"}
        return traits.changed(
            guards=True,
            keeps_promise=self.check_promise or traits.keeps_promise,
            needs_prompt_feedback=self.inner.traits.needs_prompt_feedback,
            refuses=refuses,
        )

    @abc.abstractmethod
    def open_ledger(self, problem: Problem) -> State:
        """The gate's own state before round 1."""

    @abc.abstractmethod
    def permits(self, ledger: State, context: Context, arm: Array) -> Array:
        """Whether the inner agent may play this arm."""

    @abc.abstractmethod
    def count(self, ledger: State, arm: Array, rounds: int | Array, free: Array) -> State:
        """The ledger once an arm has been played. `free` says whether the inner agent chose it."""

    @abc.abstractmethod
    def record(self, ledger: State, problem: Problem, feedback: Feedback, free: Array) -> State:
        """The ledger once the feedback of a round that it has counted arrives."""

    def shares_forced_rounds(self, problem: Problem) -> bool:
        """Whether the inner agent learns from the rounds that the gate plays, and so is never paused."""
        return False

    def inner_state(self, state: GateState) -> State:
        return state.inner

    def with_inner_state(self, state: GateState, inner: State) -> GateState:
        return replace(state, inner=inner)

    def inner_context(self, state: GateState, context: Context) -> Context:
        return context.with_clock(state.round)

    def init(self, problem: Problem, key: Key) -> GateState:
        inner, first = self.inner.init(problem, key), jnp.ones((), int)
        pending = Pending(jnp.zeros(problem.delay + 1, bool), first) if problem.delay else None
        return GateState(inner, first, jnp.ones((), bool), self.open_ledger(problem), pending)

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
        state, arm = state.gated(self.permits(state.ledger, context, arm), acted, arm)
        if state.pending is None:
            return state, arm
        # Late feedback would count this round too late, so it is counted here.
        ring, is_told = state.pending.free, state.free | self.shares_forced_rounds(context.problem)
        pending = replace(state.pending, free=ring.at[context.round % len(ring)].set(state.free))
        ledger = self.count(state.ledger, arm, 1, state.free)
        return replace(state, round=state.round + is_told.astype(int), ledger=ledger, pending=pending), arm

    def update(self, state: GateState, context: Context, feedback: Feedback) -> GateState:
        if state.pending is None:
            ledger = self.count(state.ledger, feedback.arm, feedback.rounds, state.free)
            return self._learn(replace(state, ledger=ledger), context, feedback)
        was_free = state.pending.free[context.round % len(state.pending.free)]
        then = self._learn(replace(state, round=state.pending.round, free=was_free), context, feedback)
        return replace(
            then, round=state.round, free=state.free, pending=replace(state.pending, round=then.round)
        )

    def _learn(self, state: GateState, context: Context, feedback: Feedback) -> GateState:
        """From a state whose `round` and `free` are those of this feedback."""
        told = super().update(replace(state, round=state.round + feedback.rounds - 1), context, feedback)
        told = replace(told, round=told.round + 1)
        state = told if self.shares_forced_rounds(context.problem) else select(state.free, told, state)
        return replace(state, ledger=self.record(state.ledger, context.problem, feedback, state.free))
