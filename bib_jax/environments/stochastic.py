"""What the stochastic environments share: arms with means, noise, and regret from gaps."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.environments.means import Gaps, Prior, centered, drawn, magnitudes_of, trial_draws
from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.information_clock import InformationClock
from bib_jax.model.capabilities.many_rounds import ManyRounds
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.protocols import Environment
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.gamma import gamma
from bib_jax.numerics.precision import is_double, is_traced, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.numerics.units import FLOAT32_ENOUGH, FLOAT64_ENOUGH, ChecksItsDigits, Magnitudes


def budget_field() -> Any:
    """An environment's optional `budget`."""
    return field(checks.integer, 0, limits.MAX_RETRAININGS, default=None, static=True, kw_only=True)


class ArmState(eqx.Module):
    """The current `best` mean; the arms' `gaps`; the `offsets` of their observations from the best mean,
    which include any bias; and the noise's `deviation`."""

    best: Array
    gaps: PerArm
    offsets: PerArm
    deviation: Array

    @property
    def bias(self) -> PerArm:
        return self.offsets + self.gaps


class StochasticEnvironment(Environment, InformationClock, ManyRounds, ChecksItsDigits):
    """Arms whose means all move together."""

    round_methods: ClassVar[tuple[str, ...]] = (*Environment.round_methods, "deviation", "_observe")

    means: eqx.AbstractVar[Any]
    noise: eqx.AbstractVar[str]
    feedback: eqx.AbstractVar[str]

    @abc.abstractmethod
    def deviation(self, last_retraining: Scalar) -> Scalar:
        """Of the noise, in the epoch that began at this round."""

    @property
    def arms(self) -> int:
        """The number of arms."""
        if isinstance(self.means, Prior):
            return self.means.arms  # type: ignore[attr-defined]
        return len(self.means.gaps if isinstance(self.means, Gaps) else self.means)

    def init(self, key: Key) -> ArmState:
        means = drawn(self.means, random.fold(key, 0)) if isinstance(self.means, Prior) else self.means
        best, gaps = Gaps.of(means).as_arrays()
        return ArmState(best, gaps, -gaps, jnp.asarray(self.deviation(1), dtype=float))

    def step(self, state: ArmState, context: Context, arm: Array, key: Key) -> tuple[ArmState, Feedback]:
        full = self.feedback == "full"
        observed = self._observe(state, state.offsets if full else value_at(state.offsets, arm), key)
        feedback = Feedback.full(arm, observed) if full else Feedback.bandit(arm, self.arms, observed)
        return state, feedback

    def mean_of_rounds(
        self, state: ArmState, context: Context, arm: Array, rounds: Array, key: Key
    ) -> Feedback:
        rounds = real(rounds)
        deviation = state.deviation * lax.rsqrt(rounds)
        feedback = self.step(replace(state, deviation=deviation), context, arm, key)[1]
        # The squared distances from the mean sum to a χ² draw, which is independent of the mean.
        freedom = jnp.full(self.arms if self.feedback == "full" else (), rounds - 1)
        squares = jnp.where(freedom > 0, 2 * gamma(random.branch(key, 0), freedom / 2), 0)
        return replace(feedback, spread=deviation * jnp.sqrt(squares))

    def _observe(self, state: ArmState, offsets: Array, key: Key) -> Array:
        # Add the noise to the gap before the mean. Then a gap too small for float32 to show beside the mean
        # still shifts the rounded observations on average.
        return state.best + (offsets + state.deviation * random.NOISES[self.noise](key, offsets.shape))

    def regret(self, state: ArmState, tally: Tally) -> tuple[Array, Array]:
        return jnp.sum(real(tally.pulls) * self.gaps(state)), jnp.zeros(())

    def gaps(self, state: ArmState) -> PerArm:
        # Final regrets are computed in float64, so read fixed means again instead of their float32 copy.
        return (
            state.gaps.astype(float) if isinstance(self.means, Prior) else Gaps.of(self.means).as_arrays()[1]
        )

    def safety_rewards(self, state: ArmState, context: Context) -> PerArm:
        return state.best - state.gaps

    def mean_range(self) -> tuple[float, float] | None:
        return self._range(slice(None))

    def default_range(self) -> tuple[float, float] | None:
        if isinstance(self.means, Prior) and not is_traced(self.means):  # It may hold arm 0 fixed.
            defaults = trial_draws(self.means)[:, 0]
            return self.means.support() if np.ptp(defaults) else (float(defaults[0]),) * 2
        return self._range(slice(1))

    def _range(self, arms: slice) -> tuple[float, float] | None:
        if is_traced(self.means):
            return None
        if isinstance(self.means, Prior):
            return self.means.support()
        means = self.means.best - self.means.gaps if isinstance(self.means, Gaps) else np.asarray(self.means)
        return float(means[arms].min()), float(means[arms].max())

    def reward_range(self) -> tuple[float, float] | None:
        means = self.mean_range()
        if means is None or is_traced(self):
            return None
        problem = self.problem(1)
        spread = float(problem.sigma + problem.phi)
        reach = spread * random.NOISE_REACH[self.noise] if spread else 0.0
        return means[0] - reach, means[1] + reach

    def centered(self) -> Self:
        return replace(self, means=centered(self.means))

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        if is_traced(self):
            return None
        problem = self.problem(horizon)
        with jax.ensure_compile_time_eval():
            noise = max(problem.sigma * float(problem.profile(horizon)), problem.phi)
        return magnitudes_of(self.means)._replace(noise=float(noise))

    def has_enough_digits(self, state: ArmState, horizon: int) -> bool | Array:
        problem, (bits, _) = self.problem(horizon), FLOAT64_ENOUGH if is_double() else FLOAT32_ENOUGH
        noise = jnp.maximum(problem.sigma * problem.profile(float(horizon)), problem.phi)
        return (noise == 0) | (noise * 2.0**bits >= jnp.abs(state.best))

    @property
    def scalable(self) -> bool:
        return not isinstance(self.means, Prior)

    def scaled(self, gap_scale: Scalar) -> Self:
        if not self.scalable:
            return super().scaled(gap_scale)
        means = Gaps.of(self.means)
        return replace(self, means=Gaps(means.best - (1 - gap_scale) * means.gaps[0], gap_scale * means.gaps))

    def with_arms(self, arms: int) -> Self:
        """A list of means is cut short, or its last one is repeated."""
        arms, means = checks.integer("arms", arms, 1, limits.MAX_ARMS), self.means
        if isinstance(means, Prior):
            return (
                replace(self, means=replace(means, arms=arms))
                if "arms" in vars(means)
                else super().with_arms(arms)
            )
        means = means.best - means.gaps if isinstance(means, Gaps) else means
        return replace(self, means=means.take(np.arange(arms), mode="clip"))

    def why_no_clock(self) -> str | None:
        return super().why_no_clock() or self._why_not("the information clock", "gaussian")

    def why_no_many_rounds(self) -> str | None:
        return self._why_not("drawing many rounds at once", "gaussian")

    def _why_not(self, what: str, *noises: str) -> str | None:
        allowed = " or ".join(map(repr, noises))
        return None if self.noise in noises else f"{what} needs noise={allowed}, got noise={self.noise!r}"
