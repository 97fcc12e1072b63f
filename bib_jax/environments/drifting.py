"""Arms whose means move. Regret is against each round's best arm."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.environments.means import centered, checked_means, magnitudes_of, traced_chances
from bib_jax.environments.stationary import Stationary
from bib_jax.environments.stochastic import ArmState, budget_field
from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import field, rechecked
from bib_jax.model.capabilities.known_changes import KnownChanges
from bib_jax.model.capabilities.many_rounds import ManyRounds
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import FEEDBACKS, Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.gradients import without_gradient
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Key, PerArm, Scalar
from bib_jax.numerics.units import Magnitudes


class Piece(eqx.Module):
    """The `arms` of the piece that lasts `until` some round, and the `regret` of the rounds up to `played`.
    The last of those was of `arm`."""

    arms: ArmState
    until: Array
    regret: Total
    played: Array
    arm: Array


def _checked_changes(name: str, value: Any) -> Any:
    rounds = checks.array(name, value, (1,), 2, limits.MAX_HORIZON)
    is_valid = (rounds % 1 == 0).all() & (rounds[1:] > rounds[:-1]).all()
    if is_traced(rounds):
        whole = checks.nan_unless(is_valid, lax.stop_gradient(rounds))
        return without_gradient(whole, rounds, f"{name} are whole rounds, so they have no gradient")
    if not is_valid:
        checks.refuse(name, value, "whole rounds in increasing order")
    return rounds.astype(int)


class PiecewiseArms(Environment, ManyRounds, KnownChanges):
    """Arms whose means jump at given rounds. Regret is against each round's best arm.

    Under `Hold` it leaps. A hold may span a change, and its mean and regret are then exact, piece by piece.

    Args:
        means: a row for each piece, shape (pieces, arms).
        changes: row i + 1 applies from round `changes[i]`; shape (pieces − 1,).
        sigma, noise, feedback, budget: as for `Stationary`.

    Examples:
        >>> environment = bib.PiecewiseArms([[1, 0], [0, 1]], changes=[51], sigma=0)
        >>> float(bib.rollout(environment, bib.Restart(bib.UCB()), [51], 100, jax.random.key(0)).regret)
        2.0
    """

    means: AnyArray = field(checks.array, (2,))
    changes: AnyArray = field(_checked_changes)
    sigma: Scalar = field(checks.number, 0, default=1.0)
    noise: str = field(checks.choice, (*random.NOISES, "bernoulli"), default="gaussian", static=True)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True, kw_only=True)
    budget: int | None = budget_field()

    def validate(self) -> None:
        if len(self.changes) != len(self.means) - 1:
            allowed = f"one round fewer than the {len(self.means)} rows of means"
            checks.refuse("changes", self.changes, allowed)
        rechecked(self._stationary(self.means[0]))
        if self.noise == "bernoulli" and is_traced(self.means):
            object.__setattr__(self, "means", traced_chances(self.means))
        means = self.mean_range()
        if self.noise == "bernoulli" and means and not 0 <= means[0] <= means[1] <= 1:
            checks.refuse("means", self.means, "within [0, 1] for noise='bernoulli'")

    def change_rounds(self) -> AnyArray:
        return self.changes

    def _stationary(self, means: AnyArray) -> Stationary:
        shared = {name: getattr(self, name) for name in ("sigma", "noise", "feedback", "budget")}
        return replace(Stationary([0]), means=means, **shared)

    def _piece(self, round: Array) -> tuple[ArmState, Array]:
        """The arms in this round, and the last round of their piece."""
        changes, endless = jnp.asarray(self.changes, int), jnp.iinfo(jnp.result_type(int)).max
        piece = jnp.searchsorted(changes, round, side="right")
        means, until = real(self.means[:])[piece], jnp.append(changes - 1, endless)[piece]
        return self._stationary(means).init(jax.random.key(0)), until

    def problem(self, horizon: Scalar) -> Problem:
        return replace(self._stationary(self.means[0]).problem(horizon), model="moving")

    def init(self, key: Key) -> Piece:
        return Piece(*self._piece(jnp.ones((), int)), Total.zero(), jnp.zeros((), int), jnp.int32(0))

    def step(self, state: Piece, context: Context, arm: Array, key: Key) -> tuple[Piece, Feedback]:
        round = context.round
        arms, until = lax.cond(
            round > state.until, lambda: self._piece(round), lambda: (state.arms, state.until)
        )
        feedback = self._stationary(arms.gaps).step(arms, context, arm, key)[1]
        return Piece(arms, until, state.regret.plus(value_at(arms.gaps, arm)), round, arm), feedback

    def mean_of_rounds(self, state: Piece, context: Context, arm: Array, rounds: Array, key: Key) -> Feedback:
        end, full = context.round + rounds.astype(int), self.feedback == "full"

        def next_piece(carry: tuple[Array, Array, Array, Key]) -> tuple[Array, Array, Array, Key]:
            """Pool one more piece into the mean, and the sum of squared distances from it."""
            first, mean, squares, key = carry
            arms, until = self._piece(first)
            stop = jnp.minimum(until, end - 1) + 1
            before, count = real(first - context.round), real(stop - first)
            own = self._stationary(arms.gaps).mean_of_rounds(arms, context, arm, count, key)
            distance, share = (own.observations if full else own.observation) - mean, count / (before + count)
            squares += count * real(own.spread) ** 2 + before * share * distance**2
            return stop, mean + share * distance, squares, random.branch(key, 1)

        zeros = jnp.zeros(context.problem.arms if full else ())
        _, mean, squares, _ = lax.while_loop(
            lambda carry: carry[0] < end, next_piece, (context.round, zeros, zeros, key)
        )
        feedback = Feedback.full(arm, mean) if full else Feedback.bandit(arm, context.problem.arms, mean)
        return replace(feedback, spread=jnp.sqrt(squares / rounds))

    def after_rounds(self, state: Piece, context: Context, arm: Array, rounds: Array) -> Piece:
        last = context.round + rounds - 1
        return Piece(
            *self._piece(last), state.regret.plus(self._regret_of(arm, context.round, last)), last, arm
        )

    def regret(self, state: Piece, tally: Tally) -> tuple[Array, Array]:
        # A leap may have gone past the round that is asked about.
        return state.regret.value - self._regret_of(state.arm, tally.round + 1, state.played), jnp.zeros(())

    def _regret_of(self, arm: Array, first: Array, last: Array) -> Array:
        """Of playing one arm from round `first` to `last`."""
        stop, means = jnp.maximum(last + 1, first), real(self.means[:])
        edges = jnp.concatenate(
            [first[None], jnp.clip(jnp.asarray(self.changes, int), first, stop), stop[None]]
        )
        return jnp.sum(real(jnp.diff(edges)) * (means.max(axis=1) - means[:, arm]))

    def why_no_many_rounds(self) -> str | None:
        return self._stationary(self.means[0]).why_no_many_rounds()

    def safety_rewards(self, state: Piece, context: Context) -> PerArm:
        arms = self._piece(context.round)[0]
        return arms.best - arms.gaps

    def mean_range(self) -> tuple[float, float] | None:
        return self._stationary(self.means.ravel()).mean_range()

    def default_range(self) -> tuple[float, float] | None:
        return self._stationary(self.means[:, 0]).mean_range()

    def reward_range(self) -> tuple[float, float] | None:
        return self._stationary(self.means.ravel()).reward_range()

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        if is_traced(self):
            return None
        level, gaps = float(np.abs(self.means).max()), self.means.max(axis=1, keepdims=True) - self.means
        return Magnitudes(level, float(self.sigma), float(gaps[gaps > 0].min(initial=level)), level)


class Walk(eqx.Module):
    """The `arms`, with the first best mean and the present `offsets` from that; and the `regret` so far."""

    arms: ArmState
    regret: Total


class DriftingArms(Environment):
    """Arms whose means are random walks: after each round, each gains `drift` · ξ.

    Regret is against each round's best arm.

    Args:
        means: in round 1; shape (arms,), or a `Prior`.
        drift: the standard deviation of one round's step.
        sigma, feedback, budget: as for `Stationary`.

    Examples:
        >>> environment, agent = bib.DriftingArms([0, 0], drift=0.1), bib.Restart(bib.UCB())
        >>> regret = lambda times: bib.simulate(environment, agent, times, horizon=2000, runs=64).mean
        >>> regret([500, 1000, 1500]) < regret([])
        True
    """

    means: Any = field(checked_means)
    drift: Scalar = field(checks.number, 0)
    sigma: Scalar = field(checks.number, 0, default=1.0)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True, kw_only=True)
    budget: int | None = budget_field()

    @property
    def _stationary(self) -> Stationary:
        return replace(Stationary([0]), **{name: one for name, one in vars(self).items() if name != "drift"})

    def problem(self, horizon: Scalar) -> Problem:
        return replace(self._stationary.problem(horizon), model="moving")

    def init(self, key: Key) -> Walk:
        return Walk(self._stationary.init(key), Total.zero())

    def step(self, state: Walk, context: Context, arm: Array, key: Key) -> tuple[Walk, Feedback]:
        offsets, feedback = state.arms.offsets, self._stationary.step(state.arms, context, arm, key)[1]
        moved = offsets + self.drift * random.normal(random.branch(key, 0), offsets.shape)
        regret = state.regret.plus(offsets.max() - value_at(offsets, arm))
        return Walk(replace(state.arms, offsets=moved), regret), feedback

    def regret(self, state: Walk, tally: Tally) -> tuple[Array, Array]:
        return state.regret.value, jnp.zeros(())

    def safety_rewards(self, state: Walk, context: Context) -> PerArm:
        return state.arms.best + state.arms.offsets

    def mean_range(self) -> tuple[float, float] | None:
        return self._stationary.mean_range()

    def reward_range(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def centered(self) -> Self:
        return replace(self, means=centered(self.means))

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        if is_traced(self):
            return None
        first = magnitudes_of(self.means)
        return first._replace(level=first.level + self.drift * horizon**0.5, noise=float(self.sigma))

    def with_arms(self, arms: int) -> Self:
        return replace(self, means=self._stationary.with_arms(arms).means)
