"""An environment's means: a fixed list, or a prior from which each run draws its own."""

import abc
from typing import Any, Self, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import Part, field
from bib_jax.model.capabilities.declarations import defining_class, overridden
from bib_jax.numerics import random
from bib_jax.numerics.precision import is_traced, namespace
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Elementwise, Key, PerArm, Scalar
from bib_jax.numerics.units import Magnitudes

_FAR = 64
"""A prior that lies more than this many spreads from 0 is drawn around its own location."""


class Prior(Part):
    """A distribution of means, for Bayesian regret. Pass it as `means`, and each run draws its own.

    A subclass defines `sample`, and `arms`, the number of arms, as a static field or a constant.

    Examples:
        >>> class OneGoodArm(bib.Prior):
        ...     arms = 3
        ...
        ...     def sample(self, key):
        ...         return jax.random.permutation(key, jnp.array([1.0, 0.0, 0.0]))
        >>> bib.Stationary(OneGoodArm()).arms
        3
    """

    @abc.abstractmethod
    def sample(self, key: Key) -> PerArm:
        """One run's means, shape (arms,)."""

    def support(self) -> tuple[float, float]:
        """The least and the greatest mean that it can draw."""
        return -np.inf, np.inf


class _MovablePrior(Prior):
    """A prior that can be drawn around another origin."""

    @abc.abstractmethod
    def location_and_spread(self) -> tuple[Scalar, Scalar]:
        """About where the best mean lies, and how much it varies."""

    @abc.abstractmethod
    def less(self, origin: Scalar) -> Self:
        """The prior of the means less `origin`."""


class UniformPrior(_MovablePrior):
    """A prior under which the arms' means are independent and uniform on [low, high].

    Args:
        arms: the number of arms.
        low, high: each a number, or one for each arm.

    Examples:
        >>> bib.Stationary(bib.UniformPrior(10, low=0.2, high=0.8), noise="bernoulli").mean_range()
        (0.2, 0.8)
    """

    arms: int = field(checks.integer, 1, limits.MAX_ARMS, static=True)
    low: Elementwise = field(checks.array, (0, 1), default=0.0, kw_only=True)
    high: Elementwise = field(checks.array, (0, 1), default=1.0, kw_only=True)

    def validate(self) -> None:
        _check_per_arm(self.arms, low=self.low, high=self.high)
        if is_traced(self):
            object.__setattr__(self, "high", checks.nan_unless(jnp.all(self.high >= self.low), self.high))
        elif np.any(self.high < self.low):
            checks.refuse("high", self.high, f"at least low ({self.low})")

    def sample(self, key: Key) -> PerArm:
        return random.uniform(key, (self.arms,)) * (self.high - self.low) + self.low

    def support(self) -> tuple[float, float]:
        return float(np.min(self.low)), float(np.max(self.high))

    def location_and_spread(self) -> tuple[Scalar, Scalar]:
        xp = namespace(self)
        return xp.max(self.low), xp.max(self.high - self.low)

    def less(self, origin: Scalar) -> Self:
        return replace(self, low=self.low - origin, high=self.high - origin)


class NormalPrior(_MovablePrior):
    """A prior under which the arms' means are independent and normal.

    Args:
        arms: the number of arms.
        mean, deviation: each a number, or one for each arm.

    Examples:
        >>> bib.NormalPrior(10, deviation=0.5).sample(jax.random.key(0)).shape
        (10,)
    """

    arms: int = field(checks.integer, 1, limits.MAX_ARMS, static=True)
    mean: Elementwise = field(checks.array, (0, 1), default=0.0, kw_only=True)
    deviation: Elementwise = field(checks.array, (0, 1), 0, default=1.0, kw_only=True)

    def validate(self) -> None:
        _check_per_arm(self.arms, mean=self.mean, deviation=self.deviation)

    def sample(self, key: Key) -> PerArm:
        return random.normal(key, (self.arms,)) * self.deviation + self.mean

    def location_and_spread(self) -> tuple[Scalar, Scalar]:
        xp = namespace(self)
        return xp.max(self.mean), xp.max(self.deviation)

    def less(self, origin: Scalar) -> Self:
        return replace(self, mean=self.mean - origin)


class ShiftedPrior(Prior):
    """A prior held as an `origin` and the prior around it, so that its draws' gaps keep their digits."""

    origin: Scalar
    around: Prior

    @property
    def arms(self) -> int:
        return self.around.arms  # type: ignore[attr-defined]

    def sample(self, key: Key) -> PerArm:
        return self.origin + self.around.sample(key)


class Gaps(Part):
    """Means held as the best one and each arm's gap to it, since 0.5 − 10⁻⁸ is 0.5 in float32."""

    best: Scalar
    gaps: AnyArray

    @classmethod
    def of(cls, means: Any) -> "Gaps":
        if isinstance(means, Gaps):
            return means
        means = namespace(means).asarray(means, dtype=float)
        best = means.max()
        return cls(best, best - means)

    def as_arrays(self) -> tuple[Array, PerArm]:
        return jnp.asarray(self.best, dtype=float), jnp.asarray(self.gaps, dtype=float)


def centered(means: Any) -> Any:
    """Fixed means or a prior, in the form whose gaps best survive a cast to float32."""
    if not isinstance(means, Prior):
        return Gaps.of(means)
    if not _is_movable(means):
        return means
    location, spread = means.location_and_spread()
    xp = namespace(means)
    origin = xp.where(xp.abs(location) > _FAR * spread, location, 0.0)
    return ShiftedPrior(origin, means.less(origin)) if is_traced(origin) or origin else means


def drawn(prior: Prior, key: Key) -> Gaps:
    """One run's means."""
    if isinstance(prior, ShiftedPrior):
        around = drawn(prior.around, key)
        return Gaps(prior.origin + around.best, around.gaps)
    means = jnp.asarray(prior.sample(key), dtype=float)
    # The slope of `max` would be NaN if XLA computed the draws twice, and rounded them differently.
    best = means[means.argmax()]
    return Gaps(best, best - means)


def magnitudes_of(means: Any) -> Magnitudes:
    """Those of fixed means or a prior, before any noise or increment."""
    if not isinstance(means, Prior):
        means = Gaps.of(means)
        gaps = means.gaps[means.gaps > 0]
        return Magnitudes(abs(float(means.best)), 0.0, float(gaps.min()) if gaps.size else 0.0)
    if _is_movable(means):
        location, spread = map(float, means.location_and_spread())
        return Magnitudes(abs(location) + spread, 0.0, spread)
    draws = trial_draws(means)
    level = float(np.abs(draws.max(axis=1)).max())
    rounding = level * float(np.finfo(np.float32).eps)  # Rounding may hide a spread up to this size.
    return Magnitudes(level, 0.0, max(float(np.ptp(draws)), rounding), level)


def trial_draws(prior: Prior) -> np.ndarray:
    """A few runs' means, of shape (runs, arms), to learn what a prior is like."""
    with jax.ensure_compile_time_eval():
        return np.asarray(jax.vmap(prior.sample)(jax.random.split(jax.random.key(0), 8)))


def _is_movable(prior: Prior) -> TypeGuard[_MovablePrior]:
    """A subclass with its own `sample` need not move with its fields."""
    kind = type(prior)
    return isinstance(prior, _MovablePrior) and not overridden(kind, defining_class(kind, "less"), ["sample"])


def checked_means(name: str, value: Any) -> Any:
    """A prior, or a float64 array of shape (arms,)."""
    if isinstance(value, Prior | Gaps):
        return value
    means = checks.array(name, value, (1,))
    if not 1 <= len(means) <= limits.MAX_ARMS:
        checks.refuse(name, means, f"a list of 1 to {limits.MAX_ARMS:,} arms", f" ({len(means):,} arms)")
    return means


def traced_chances(means: Any) -> Any:
    """Traced means or a uniform prior, with NaN for each number outside [0, 1]."""
    if isinstance(means, UniformPrior):
        return replace(means, low=traced_chances(means.low), high=traced_chances(means.high))
    return means if isinstance(means, Prior | Gaps) else checks.nan_unless((means >= 0) & (means <= 1), means)


def _check_per_arm(arms: int, **values: Elementwise) -> None:
    for name, value in values.items():
        if np.shape(value) not in ((), (arms,)):
            checks.refuse(name, value, f"one number, or one per arm ({arms})")
