"""Agents round an `inner` agent."""

import abc
import warnings

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents import safety
from bib_jax.core import checks, random
from bib_jax.core.compiling import computed_once
from bib_jax.core.estimators import Total
from bib_jax.core.parts import field, replace
from bib_jax.core.protocols import Agent, Environment, select
from bib_jax.core.records import Context, Feedback, Problem
from bib_jax.core.types import Key, Numbers, State, is_traced


class Wrapper(Agent):
    inner: Agent = field(checks.instance, Agent)

    def check(self, environment: Environment, problem: Problem) -> None:
        self.inner.check(environment, problem)


class RestartState(eqx.Module):
    inner: State
    rounds_before: Array

    def seen_from_inside(self, context: Context) -> Context:
        return context.with_clock(context.round - self.rounds_before)


class Restart(Wrapper):
    """Runs `inner` afresh after each retraining, with its clock back at round 1.

    That suits agents with plain sample means, which increments would mislead.
    """

    def init(self, problem: Problem, key: Key) -> RestartState:
        return RestartState(self.inner.init(problem, key), jnp.zeros((), int))

    def wants_retraining(self, state: RestartState, context: Context) -> Array:
        return self.inner.wants_retraining(state.inner, state.seen_from_inside(context))

    @property
    def waits_for_plan(self) -> bool:
        return self.inner.waits_for_plan and type(self).wants_retraining is Restart.wants_retraining

    def retrain(self, state: RestartState, context: Context, key: Key) -> RestartState:
        state = RestartState(self.inner.init(context.problem, random.fold(key, 0)), context.round - 1)
        # The fresh agent still learns which epoch it is in.
        return replace(state, inner=self.inner.retrain(state.inner, state.seen_from_inside(context), key))

    def act(self, state: RestartState, context: Context, key: Key) -> tuple[RestartState, Array]:
        inner, arm = self.inner.act(state.inner, state.seen_from_inside(context), key)
        return replace(state, inner=inner), arm

    def update(self, state: RestartState, context: Context, feedback: Feedback) -> RestartState:
        return replace(state, inner=self.inner.update(state.inner, state.seen_from_inside(context), feedback))


class GateState(eqx.Module):
    """The inner agent's state and its own next `round`; whether it was `free` to play this round; and the
    `ledger` that the gate decides by."""

    inner: State
    round: Array
    free: Array
    ledger: State


class Gate(Wrapper):
    """Lets the inner agent play when that is safe. Otherwise it plays arm 0 and pauses the inner agent,
    which then sees no feedback, and whose clock stands still. It retrains on schedule either way."""

    @abc.abstractmethod
    def open_ledger(self, problem: Problem) -> State:
        """The gate's own state before round 1."""

    @abc.abstractmethod
    def permits(self, ledger: State, context: Context, arm: Array) -> Array:
        """Whether the inner agent may play this arm."""

    @abc.abstractmethod
    def record(self, ledger: State, feedback: Feedback) -> State:
        """The ledger after a round, whoever chose the arm."""

    def init(self, problem: Problem, key: Key) -> GateState:
        return GateState(
            self.inner.init(problem, key), jnp.ones((), int), jnp.ones((), bool), self.open_ledger(problem)
        )

    def retrain(self, state: GateState, context: Context, key: Key) -> GateState:
        return replace(state, inner=self.inner.retrain(state.inner, context.with_clock(state.round), key))

    def act(self, state: GateState, context: Context, key: Key) -> tuple[GateState, Array]:
        inner, arm = self.inner.act(state.inner, context.with_clock(state.round), key)
        arm = computed_once(jnp.asarray(arm, jnp.int32))
        free = computed_once(self.permits(state.ledger, context, arm))
        return replace(state, inner=select(free, inner, state.inner), free=free), jnp.where(free, arm, 0)

    def update(self, state: GateState, context: Context, feedback: Feedback) -> GateState:
        inner = select(
            state.free, self.inner.update(state.inner, context.with_clock(state.round), feedback), state.inner
        )
        return GateState(inner, state.round + state.free, state.free, self.record(state.ledger, feedback))


class SafePlay(Gate):
    """Safe play (Theorem 7): let `inner` play only if the rewards so far sum to at least (1 − a) μ₀ t.

    For rewards in [0, 1], with arm 0 paying exactly μ₀, the realised constraint then always holds.

    Args:
        inner: any learner, such as `Exp3IX()`.
        allowed_loss: a, in (0, 1].
        default_mean: μ₀, in (0, 1].
    """

    allowed_loss: Numbers = safety.share_field()
    default_mean: Numbers = safety.share_field()

    def check(self, environment: Environment, problem: Problem) -> None:
        safety.check_rewards_are_in_unit_range(self, environment)
        super().check(environment, problem)
        default = environment.default_range()
        if default and not is_traced(self.default_mean, problem.noise_scale):
            noisy = problem.model != "reward_table" and (
                problem.noise_scale > 0 or problem.noise == "bernoulli"
            )
            if noisy or max(abs(end - self.default_mean) for end in default) > 1e-6:
                warnings.warn("SafePlay's promise holds only if arm 0 always pays default_mean", stacklevel=2)

    def open_ledger(self, problem: Problem) -> Total:
        return Total.zero()

    def permits(self, ledger: Total, context: Context, arm: Array) -> Array:
        return ledger.value <= (safety.allowance(self.allowed_loss, context.round) - 1) * self.default_mean

    def record(self, ledger: Total, feedback: Feedback) -> Total:
        return ledger.plus(self.default_mean - feedback.observation)
