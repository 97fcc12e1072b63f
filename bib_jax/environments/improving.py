"""The two models of Budgeted Improving Bandits (Tullii, Merlis and Perchet)."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.environments.means import checked_means
from bib_jax.environments.stochastic import ArmState, StochasticEnvironment, budget_field
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.information_clock import InformationClock
from bib_jax.model.capabilities.many_rounds import ManyRounds
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import FEEDBACKS, Problem
from bib_jax.model.profiles import PowerLaw, Profile, as_profile
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.precision import is_traced, namespace, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, Scalar
from bib_jax.numerics.units import Magnitudes

_DEFAULT_ALPHA = 0.5


class _Improving(StochasticEnvironment):  # type: ignore[misc]
    sigma: eqx.AbstractVar[Scalar]  # type: ignore[misc]
    alpha: eqx.AbstractVar[Scalar]  # type: ignore[misc]
    budget: int | None = budget_field()
    noise: str = field(checks.choice, tuple(random.NOISES), default="gaussian", static=True, kw_only=True)
    profile: Profile | None = field(as_profile, default=None, kw_only=True)

    def validate(self) -> None:
        if self.profile is not None and not is_traced(self.alpha) and self.alpha != _DEFAULT_ALPHA:
            checks.refuse("alpha", self.alpha, "left out when a profile is given, which replaces it")

    @property
    def _profile(self) -> Profile:
        return PowerLaw(self.alpha) if self.profile is None else self.profile

    def _problem(self, horizon: Scalar, model: str, **more: Any) -> Problem:
        shared = self.feedback, self.noise, self.budget, self.sigma
        return Problem(self.arms, horizon, model, *shared, profile=self._profile, **more)


class ImprovableArms(_Improving, InformationClock, ManyRounds):
    """A bandit in which retraining raises every mean and shrinks the noise.

    In epoch j, arm i pays μ_i + c_1 + … + c_j + σ s(t̂_j) ξ, with s(t) = t^(−α/2). Delay regret is
    Σ_j c_j (t̂_j − j), with t̂_j = T + 1 for a retraining that never happened.

    Args:
        means: shape (arms,), or a `Prior`.
        sigma: the noise's standard deviation before any retraining.
        alpha: the exponent α, in [0, 1].
        increments: the c_j, as one number or with shape (budget,).
        feedback: `"bandit"` or `"full"`.
        increment_bound: the c̄ that agents and schedules are told; by default the largest increment.
        budget: M; by default the schedule's length. A shorter schedule leaves the rest unspent.
        noise: `"gaussian"`, `"uniform"` or `"rademacher"`.
        profile: a `Profile`, or a JAX function s(t), in place of the power law.

    Examples:
        >>> environment = bib.ImprovableArms([0.5, 0.4], increments=0.1)
        >>> run = bib.rollout(environment, bib.UCB(), [11], 100, jax.random.key(0))
        >>> print(f"{run.delay_regret:.1f}")
        1.0

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, equation 1.
    """

    means: Any = field(checked_means)
    sigma: Scalar = field(checks.number, 0, default=1.0)
    alpha: Scalar = field(checks.number, 0, 1, default=_DEFAULT_ALPHA)
    increments: Any = field(checks.array, (0, 1), 0, default=0.0)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True)
    increment_bound: Scalar | None = field(checks.number, 0, default=None, kw_only=True)

    def validate(self) -> None:
        super().validate()
        if self.budget is not None:
            self.check(1, self.budget)
        if (bound := self.increment_bound) is None:
            return
        largest = namespace(self.increments).max(self.increments, initial=0.0)
        if is_traced(bound, largest):
            object.__setattr__(self, "increment_bound", checks.nan_unless(bound >= largest, bound))
        elif bound < largest:
            checks.refuse("increment_bound", bound, f"at least the largest increment ({largest:g})")

    def check(self, horizon: int, budget: int) -> None:
        if np.shape(self.increments) not in ((), (budget,)):
            checks.refuse("increments", self.increments, f"one number, or one per retraining ({budget})")

    def problem(self, horizon: Scalar) -> Problem:
        bound: Any = self.increments if self.increment_bound is None else self.increment_bound
        if getattr(bound, "ndim", 0):
            bound = bound.max(initial=0.0)
        return self._problem(horizon, "improvable_arms", increment_bound=bound)

    def deviation(self, last_retraining: Scalar) -> Scalar:
        return jnp.multiply(self.sigma, self._profile(last_retraining))

    def increment(self, context: Context) -> Array:
        """c_j, for the retraining that `context` has just counted."""
        increments = real(self.increments)
        return value_at(increments, context.retrainings - 1) if increments.ndim else increments

    def retrain(self, state: ArmState, context: Context, key: Key) -> ArmState:
        best = state.best + self.increment(context)
        return replace(state, best=best, deviation=self.deviation(context.last_retraining))

    def regret(self, state: ArmState, tally: Tally) -> tuple[Array, Array]:
        choice, _ = super().regret(state, tally)
        times = jnp.asarray(tally.retrain_times)
        end = jnp.asarray(tally.round + 1, times.dtype)
        earliest = jnp.arange(1, len(times) + 1, dtype=times.dtype)
        lateness = real(jnp.minimum(times, end) - jnp.minimum(earliest, end))
        return choice, jnp.sum(real(self.increments) * lateness)

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        initial = super().magnitudes(horizon, budget)
        return initial and initial._replace(level=initial.level + self._rise(budget))

    def reward_range(self) -> tuple[float, float] | None:
        initial = super().reward_range()
        if initial is None or not np.any(self.increments):
            return initial
        return initial[0], initial[1] + self._rise(np.inf if self.budget is None else self.budget)

    def _rise(self, budget: float) -> float:
        """The sum of all increments."""
        return float(
            self.increments.sum() if getattr(self.increments, "ndim", 0) else self.increments * budget
        )


class DecreasingBiases(_Improving, InformationClock, ManyRounds):
    """A bandit in which the agent's observations are biased, and retraining shrinks that bias.

    Arm i pays μ_i + φ ε, and is observed with σ s(t̂_j) ξ_{j,i} added, with s(t) = t^(−α/2). That bias
    is drawn once for each arm and epoch, the first included. There is no delay regret.

    Args:
        means: shape (arms,), or a `Prior`.
        sigma: the bias's standard deviation before any retraining.
        phi: the noise's standard deviation.
        alpha: the exponent α, in [0, 1].
        feedback: `"bandit"` or `"full"`.
        budget: M; by default the schedule's length.
        noise: `"gaussian"`, `"uniform"` or `"rademacher"`, for the noise and the bias alike.
        profile: a `Profile`, or a JAX function s(t), in place of the power law.

    Examples:
        >>> problem = bib.DecreasingBiases([0.5, 0.4], sigma=2.0, alpha=1.0).problem(1000)
        >>> [float(problem.variances(time).bias) for time in (1, 16)]
        [4.0, 0.25]

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, equation 2.
    """

    means: Any = field(checked_means)
    sigma: Scalar = field(checks.number, 0, default=1.0)
    phi: Scalar = field(checks.number, 0, default=1.0)
    alpha: Scalar = field(checks.number, 0, 1, default=_DEFAULT_ALPHA)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True)

    def problem(self, horizon: Scalar) -> Problem:
        return self._problem(horizon, "decreasing_biases", phi=self.phi)

    def deviation(self, last_retraining: Scalar) -> Scalar:
        return self.phi

    def init(self, key: Key) -> ArmState:
        return self._biased(super().init(key), 1, key)

    def retrain(self, state: ArmState, context: Context, key: Key) -> ArmState:
        return self._biased(state, context.last_retraining, key)

    def _biased(self, state: ArmState, last_retraining: Scalar, key: Key) -> ArmState:
        bias = self.sigma * self._profile(last_retraining) * random.NOISES[self.noise](key, (self.arms,))
        return replace(state, offsets=bias - state.gaps)

    def step(self, state: ArmState, context: Context, arm: Array, key: Key) -> tuple[ArmState, Feedback]:
        state, feedback = super().step(state, context, arm, key)
        return state, replace(feedback, reward=feedback.observation - value_at(state.bias, arm))
