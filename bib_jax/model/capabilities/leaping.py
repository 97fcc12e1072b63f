"""The capability to play many rounds at once, and the records that a leap is given and returns."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.model.capabilities.declarations import why_features_forbid, why_undeclared
from bib_jax.model.capabilities.many_rounds import moves_in_leaps, why_no_many_rounds
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.numerics.arms import one_hot
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar, State

_TYPICAL_LEAPS = 2_000
_ROUNDS_PER_ARM_TO_PAY = 2_000


class Stretch(eqx.Module):
    """The rounds that one leap played: `loops` passes over some arms, each in the order of their indices.

    It must hold at least one round. It may run past the horizon, where the simulation cuts it.

    Args:
        arms: which arms each pass plays, a mask of shape (arms,).
        loops: the number of passes, a whole number.
        feedback: for a stretch of one arm, what `Lookahead.mean_of_rounds` gave; see `leaps_show_feedback`.
        log_ratios: what `means_of_batch` gave, for the library's own batched agents. Leave it out.

    Examples:
        >>> stretch = bib.Stretch(jnp.array([True, False, True]), loops=5)
        >>> stretch.pulls_without_last(3).tolist()
        [4.0, 0.0, 3.0]
    """

    arms: PerArm
    loops: Scalar
    feedback: Feedback | None = None
    log_ratios: Array | None = None

    @classmethod
    def none(cls, arms: int) -> Self:
        """No rounds."""
        return cls(jnp.zeros(arms, bool), jnp.zeros(()))

    @property
    def pulls(self) -> PerArm:
        """Each arm's pulls, shape (arms,)."""
        return jnp.where(self.arms, self.loops, 0)

    @classmethod
    def of_arm(cls, arm: Array, arms: int, rounds: Scalar, feedback: Feedback | None = None) -> Self:
        """`rounds` pulls of one of the `arms` arms."""
        return cls(one_hot(arm, arms), rounds, feedback)

    def pulls_without_last(self, rounds: Scalar) -> PerArm:
        """Each arm's pulls if the last `rounds` rounds are left out, shape (arms,)."""
        count = self.arms.sum(dtype=float)
        # Half a round keeps this exact even if the division is done by a reciprocal.
        whole = jnp.floor((rounds + 0.5) / count)
        in_cut_loop = jnp.cumsum(real(self.arms)) > count - (rounds - whole * count)
        return jnp.where(self.arms, self.loops - whole - real(in_cut_loop), 0)


class Lookahead(eqx.Module):
    """What a leap may use that the agent itself may not: the environment, and how far it can go.

    A leap is a faster way to simulate an agent, so it may know the true means. What it returns must still
    have the law of the agent's own rounds.

    Attributes:
        environment: the bandit, and `state`, its state.
        context: where the run stands, at the leap's first round.
        leaps: how many leaps this run has made.
        tolerance: the probability with which the whole run may differ from a stepped one.
        stepping_keys: the keys that the agent and the environment would get if this round were stepped.
        tilt: in a search for rare runs, how far this batch's noise is widened; otherwise None.

    Examples:
        >>> environment, key = bib.ImprovableArms([0.5, 0.4]), jax.random.key(0)
        >>> context = bib.Context.start(environment.problem(1000), [100]).at(41)
        >>> int(bib.Lookahead(environment, environment.init(key), context).rounds)
        59
    """

    environment: Any
    state: State
    context: Context
    leaps: int | Array = 0
    tolerance: float = 1e-6
    stepping_keys: tuple[Key, Key] | None = None
    tilt: Array | None = None

    @property
    def rounds(self) -> Array:
        """The rounds left before the next planned retraining or the end of the run, and at least 1."""
        return jnp.maximum(self.context.next_due - self.context.round, 1)

    @property
    def gaps(self) -> PerArm:
        """Each arm's distance from the best mean, shape (arms,)."""
        return self.environment.gaps(self.state)

    def mean_of_rounds(self, arm: Array, rounds: Scalar, key: Key) -> Feedback:
        """The feedback of `rounds` pulls of `arm`, averaged. The environment must declare `ManyRounds`.

        It has the true reward, so give an agent its `as_observed()`.
        """
        feedback = self.environment.mean_of_rounds(self.state, self.context, arm, real(rounds), key)
        spread = (
            feedback.spread if eqx.is_array(feedback.spread) else None
        )  # The default, 0, is for one round.
        return replace(feedback, rounds=jnp.asarray(rounds).astype(int), spread=spread)

    def round_keys(self, key: Key) -> tuple[Key, Key]:
        """A key for the agent's choice and one for the noise: `stepping_keys`, or else two from `key`."""
        agent_key, noise_key = self.stepping_keys or jax.random.split(key)
        return agent_key, noise_key

    def deviations(self, events: int) -> Array:
        """The z for which this leap may ignore `events` events, each of probability at most exp(−z²/2).

        Leap n may fail with probability tolerance · N/((n + N)(n + N + 1)), with N = 2,000. Those sum to
        `tolerance` however many leaps there are.
        """
        later = jnp.asarray(self.leaps + (_TYPICAL_LEAPS + 1), jnp.float32)
        rarity = jnp.log(later * later * (events / _TYPICAL_LEAPS)).astype(float)
        return jnp.sqrt(2 * (rarity - jnp.log(self.tolerance)))


class Leaping(eqx.Module):
    """A capability of agents: many rounds can be simulated at once, so that horizons of 10¹² take moments.

    List it among an agent's bases, and define `leap`. Between two leaps the simulation asks whether to
    retrain, so a leap must end wherever the agent would retrain; `lookahead.rounds` says how far that is.
    Leaps run in float64. `testing.check_agent` compares them with the agent's own rounds.

    A leap works on the agent's own state. If another state suits it better, also override `leap_init`,
    `leap_wants_retraining` and `leap_retrain`.

    Examples:
        >>> class AlwaysFirst(bib.Agent, bib.Leaping):
        ...     def init(self, problem, key):
        ...         return ()
        ...
        ...     def act(self, state, context, key):
        ...         return state, 0
        ...
        ...     def update(self, state, context, feedback):
        ...         return state
        ...
        ...     def leap(self, state, context, lookahead, key):
        ...         return state, bib.Stretch.of_arm(0, context.problem.arms, lookahead.rounds)
        >>> bib.simulate(bib.Stationary([0.25, 0.5]), AlwaysFirst(), horizon=10**12, runs=1).mean
        250000000000.0
    """

    leaps_show_feedback: ClassVar[bool] = False
    """A promise that each leap plays one arm, stops at the horizon, and puts its feedback in the `Stretch`.
    Leaps can then update a `Metric`, and follow a `ScheduleRule`."""

    sample_factor: ClassVar[int] = 1
    """Scores and searches take this many times their usual runs. Raise it if a run is only a few leaps."""

    leap_record: ClassVar[Any] = Stretch
    """The class in which `leap` returns its rounds."""

    @property
    def leaps_end_when_done(self) -> bool:
        """A promise, for an agent that can stop, that a leap never goes on once the agent is done."""
        return False

    @abc.abstractmethod
    def leap(self, state: State, context: Context, lookahead: Lookahead, key: Key) -> tuple[State, Stretch]:
        """Play from `context.round` on. Returns the state afterwards, and the rounds that were played."""

    def why_no_leaps(self, environment: Any, problem: Problem) -> str | None:
        """None if `leap` is exact there, else the reason. By default the environment needs `ManyRounds`."""
        return why_no_many_rounds(environment)

    def leaps_pay_from(self, problem: Problem) -> float:
        """The horizon from which leaping is faster than stepping, so that `engine="auto"` chooses it."""
        return _ROUNDS_PER_ARM_TO_PAY * problem.arms

    def leap_init(self: Any, context: Context, key: Key) -> State:
        """The state before the first leap."""
        return self.init(context.problem, key)

    def leap_wants_retraining(self: Any, state: State, context: Context) -> Array:
        """Whether to retrain before the next leap."""
        return self.wants_retraining(state, context)

    def leap_retrain(self: Any, state: State, context: Context, key: Key) -> State:
        """The state after a retraining, which `context` already counts."""
        return self.retrain(state, context, key)


def why_no_leaps(environment: Any, agent: Any, problem: Problem) -> str | None:
    """None if this pair can leap, else what is missing."""
    if reason := why_undeclared(agent, Leaping) or why_features_forbid(environment):
        return reason
    if agent.traits.can_stop and not agent.leaps_end_when_done:
        return f"{type(agent).__name__} could be done within a leap, since leaps_end_when_done is false"
    if moves_in_leaps(environment) and not agent.leaps_show_feedback:
        return f"{type(environment).__name__} changes as it is played, so only Hold can leap there"
    return agent.why_no_leaps(environment, problem)
