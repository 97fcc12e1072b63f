"""Playing an arm for many rounds at a time, which makes the cost of a run grow only with log T."""

from typing import ClassVar, Self, cast

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.declarations import why_features_forbid
from bib_jax.model.capabilities.leaping import Leaping, Lookahead, Stretch
from bib_jax.model.capabilities.stopping import Stopping
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.model.traits import Traits
from bib_jax.model.wrapper import Wrapper
from bib_jax.numerics.arms import one_hot, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import as_arrays, replace
from bib_jax.numerics.types import Key, PerArm, Scalar, State

_HOLDS_TO_PAY = 20
"""Leaping is the faster once T is this many times K/growth."""


class Withheld(eqx.Module):
    """The `rounds` pulls of `arm` that the inner agent has not been told of.

    Observations are summed, and squared, as distances from the `first` one in the standard unit, so that
    float32 keeps their digits. Under full feedback those three have shape (arms,).
    """

    arm: Array
    rounds: Array
    first: Array
    sums: Total
    squares: Total

    @classmethod
    def nothing(cls, problem: Problem) -> Self:
        shape = (problem.arms,) if problem.feedback == "full" else ()
        return cls(jnp.int32(0), jnp.zeros((), int), jnp.zeros(shape), Total.zero(shape), Total.zero(shape))

    def including(self, feedback: Feedback, problem: Problem) -> Self:
        observed = real(feedback.observations if problem.feedback == "full" else feedback.observation)
        first = jnp.where(self.rounds == 0, observed, self.first)
        distance, arm = (observed - first) / problem.unit, jnp.asarray(feedback.arm, jnp.int32)
        return type(self)(
            arm, self.rounds + 1, first, self.sums.plus(distance), self.squares.plus(distance**2)
        )

    def averaged(self, problem: Problem) -> Feedback:
        offset = self.sums.value / real(self.rounds)
        spread = jnp.sqrt(jnp.maximum(self.squares.value / real(self.rounds) - offset**2, 0))
        mean, full = self.first + problem.unit * offset, problem.feedback == "full"
        feedback = Feedback.full(self.arm, mean) if full else Feedback.bandit(self.arm, problem.arms, mean)
        return replace(feedback, rounds=self.rounds, spread=problem.unit * spread)


class HoldState(eqx.Module):
    """The inner agent's state, and the `counts` of each arm's observations that it has had in this epoch.

    A hold of `arm` has `left` rounds to go. A leap is a whole hold, so there the last three are None.
    """

    inner: State
    counts: PerArm
    arm: Array = None  # type: ignore[assignment]
    left: Array = None  # type: ignore[assignment]
    withheld: Withheld = None  # type: ignore[assignment]


class Hold(Wrapper, Leaping):
    """Plays each arm that an agent picks for many rounds, so that horizons of 10¹² take moments.

    If arm i has had N_i observations in this epoch, it is played for

        n_i = max(1, ⌊growth · N_i⌋) rounds,

    or until the next retraining. The inner agent then gets one update, with their mean. This is a policy of
    its own, like UCB2, whose regret is close to the inner agent's. The leap engine simulates it exactly, with
    one draw for each hold. That needs Gaussian or Bernoulli noise, and `Hold` outside any other wrapper.
    Otherwise it is played round by round.

    A randomised agent starts a hold of arm i with probability ∝ p_i/n_i. A conservative agent makes its test
    for the first and the last round of the hold, so it keeps its promise.

    Args:
        inner: an agent that declares `AveragedFeedback`.
        growth: in [0, 1]. A run has about K(M+1)(1 + log(growth · T))/growth holds. With 0 it is the inner
            agent, run for run.

    Examples:
        >>> result = bib.simulate(bib.Stationary([0.5, 0.4]), bib.Hold(bib.UCB()), horizon=10**12, runs=64)
        >>> result.engine, bool(400 < result.mean < 700)
        ('leap', True)

    References:
        Auer, Cesa-Bianchi and Fischer, *Finite-time analysis of the multiarmed bandit problem*, 2002: UCB2.
    """

    leaps_show_feedback: ClassVar[bool] = True

    growth: Scalar = field(checks.number, 0, 1, default=0.01)

    @property
    def traits(self) -> Traits:
        refuses = {"needs_single_rounds": "it gives its agent the mean of many rounds at once"}
        inner = self.inner.traits
        guarded = (
            "a guard that is held cannot count its rounds while they are pending" if inner.guards else ""
        )
        late = inner.needs_prompt_feedback or guarded
        return super().traits.changed(holds=True, needs_prompt_feedback=late, refuses=refuses)

    def inner_state(self, state: HoldState) -> State:
        return state.inner

    def with_inner_state(self, state: HoldState, inner: State) -> HoldState:
        return replace(state, inner=inner)

    def init(self, problem: Problem, key: Key) -> HoldState:
        inner, counts = as_arrays(self.inner.init(problem, key)), jnp.zeros(problem.arms)
        return HoldState(inner, counts, jnp.int32(0), jnp.zeros((), int), Withheld.nothing(problem))

    def in_hold(self, state: HoldState) -> Array:
        return state.left > 0

    def is_done(self, state: HoldState, context: Context) -> Array:
        """The inner agent is asked after each of its own updates, and so between two holds."""
        done = super().is_done(state, context)
        return done if state.left is None else done & ~self.in_hold(state)

    @property
    def leaps_end_when_done(self) -> bool:
        return not isinstance(self, Stopping)

    def check(self, environment: Environment, problem: Problem) -> None:
        if reason := why_features_forbid(environment):
            raise ValueError(f"Hold plays one arm for many rounds, but {reason}")
        super().check(environment, problem)

    def act(self, state: HoldState, context: Context, key: Key) -> tuple[HoldState, Array]:
        def start() -> HoldState:
            started, arm, rounds = self._start(state, context, key)
            return replace(started, arm=arm, left=rounds.astype(int))

        state = lax.cond(self.in_hold(state), lambda: state, start)
        # Late feedback cannot count the rounds of a hold, so then they are counted here.
        return (replace(state, left=state.left - 1) if context.problem.delay else state), state.arm

    def update(self, state: HoldState, context: Context, feedback: Feedback) -> HoldState:
        if context.problem.delay:  # A late row belongs to an earlier hold, so there is nothing to wait for.
            return self._learn(state, context, feedback)
        # A wrapper around this one may have played another arm, which must not be averaged with ours.
        state = self._deliver(feedback.arm != state.withheld.arm, state, context.at(context.round - 1))
        # Only rows that show the same arms can be averaged. Any other row goes straight to the inner agent.
        state = lax.cond(
            feedback.seen.all() if context.problem.feedback == "full" else feedback.is_seen,
            lambda: replace(state, withheld=state.withheld.including(feedback, context.problem)),
            lambda: self._learn(state, context, feedback),
        )
        return self._deliver(state.left <= 1, replace(state, left=state.left - 1), context)

    def retrain(self, state: HoldState, context: Context, key: Key) -> HoldState:
        state = self._deliver(True, state, _before_retraining(context))
        return replace(self.leap_retrain(state, context, key), left=jnp.zeros_like(state.left))

    def why_no_leaps(self, environment: Environment, problem: Problem) -> str | None:
        if not self.inner.traits.waits_for_plan:
            return f"{type(self.inner).__name__} picks its own retraining times, perhaps within a hold"
        return super().why_no_leaps(environment, problem)

    def leaps_pay_from(self, problem: Problem) -> float:
        return _HOLDS_TO_PAY * problem.arms / float(self.growth) if self.growth else float("inf")

    def leap_init(self, context: Context, key: Key) -> HoldState:
        return HoldState(self.inner.init(context.problem, key), jnp.zeros(context.problem.arms))

    def leap_retrain(self, state: HoldState, context: Context, key: Key) -> HoldState:
        return replace(super().retrain(state, context, key), counts=jnp.zeros_like(state.counts))

    def leap(
        self, state: HoldState, context: Context, lookahead: Lookahead, key: Key
    ) -> tuple[HoldState, Stretch]:
        # With the keys of single rounds, a leaping run is the stepped one for as long as holds last a round.
        agent_key, noise_key = lookahead.round_keys(key)
        state, arm, rounds = self._start(state, context, agent_key)
        feedback = lookahead.mean_of_rounds(arm, rounds, noise_key)
        state = self._learn(state, context.at(context.round + feedback.rounds - 1), feedback.as_observed())
        return state, Stretch.of_arm(arm, context.problem.arms, rounds, feedback)

    def _start(self, state: HoldState, context: Context, key: Key) -> tuple[HoldState, Array, Array]:
        """The inner agent picks an arm. Also returns for how many rounds."""
        growth = self.growth * (1 + 4 * jnp.finfo(state.counts.dtype).eps)  # 0.29 · 100 must not round to 28.
        lengths = jnp.minimum(jnp.floor(growth * state.counts), real(context.next_due - context.round))
        lengths = jnp.maximum(lengths, 1)
        inner, arm = cast(AveragedFeedback, self.inner).start_hold(state.inner, context, lengths, key)
        arm = jnp.asarray(arm, jnp.int32)
        return replace(state, inner=as_arrays(inner)), arm, value_at(lengths, arm)

    def _learn(self, state: HoldState, context: Context, feedback: Feedback) -> HoldState:
        counts = state.counts + jnp.where(feedback.seen, real(feedback.rounds), 0)
        inner = self.inner.update(state.inner, context, feedback.in_round(context))
        return replace(state, inner=as_arrays(inner), counts=counts)

    def _deliver(self, now: bool | Array, state: HoldState, context: Context) -> HoldState:
        """Tell the inner agent what was withheld, if it is time and there is something."""

        def delivered() -> HoldState:
            told = self._learn(state, context, state.withheld.averaged(context.problem))
            return replace(told, withheld=Withheld.nothing(context.problem))

        return lax.cond(now & (state.withheld.rounds > 0), delivered, lambda: state)


def _before_retraining(context: Context) -> Context:
    """From the context of a retraining, that of the round before it."""
    done, times = context.retrainings - 1, context.retrain_times
    return replace(
        context,
        round=context.round - 1,
        retrainings=done,
        last_retraining=jnp.where(done > 0, value_at(times, done - 1), 0),
        retrain_times=jnp.where(one_hot(done, len(times)), context.plan.never, times),
        next_due=context.round,
        choice=None,
        rule_is_spent=None,
        planned_length=value_at(jnp.diff(context.plan.edges), done),
    )
