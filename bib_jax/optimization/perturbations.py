"""How `smoothed_regret` moves each number, so that it stays valid and its unit does not matter."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from bib_jax.inputs.ranges import Range
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.types import Scalar

_SHARE_OF_A_GAP = 0.25
"""Regret bends sharply with a gap, which two means move at once. A whole gap would bias a slope by 20%."""


class Scaling(NamedTuple):
    """Multiplies `numbers` that lie between `low` and `high`. One that may have either sign has a `low` of 0
    and no `high`, and so keeps its sign."""

    numbers: Array
    low: float
    high: float

    @classmethod
    def of(cls, numbers: Array, allowed: Range | None) -> Self:
        return cls(numbers, *(map(float, allowed) if allowed and allowed[0] >= 0 else (0.0, np.inf)))

    @property
    def _share(self) -> Array:
        return (self.numbers - self.low) / (self.high - self.low)

    @standard_promotion()
    def tried(self, offsets: Array) -> Array:
        """Within the range, an offset is added to the log odds. From one of its ends, only one side moves."""
        factors, width = jnp.exp(offsets), self.high - self.low
        within = (self.numbers - self.low) * factors / (1 + self._share * (factors - 1))
        from_an_end = jnp.where(self.numbers == self.low, jnp.maximum(offsets, 0), width * factors)
        is_at_an_end = (self.numbers == self.low) | (self.numbers == self.high)
        return jnp.minimum(self.low + jnp.where(is_at_an_end, from_an_end, within), self.high)

    def rate(self, bandwidth: Scalar) -> Array:
        """How fast each number moves with its offset, on average."""
        within = (self.numbers - self.low) * (1 - self._share)
        from_high = jnp.where(self.numbers == self.high, (self.high - self.low) / 2, within)
        return jnp.where(self.numbers == self.low, 0.5, from_high)


class Shifting(NamedTuple):
    """Adds to means, whose origin says nothing. Each moves by a multiple of its `step`, within two ends."""

    numbers: Array
    step: Array
    low: float
    high: float

    @classmethod
    def of(cls, numbers: Array, rivals: Array, unit: Scalar, allowed: Range) -> Self:
        """A step is a share of the gap to the largest of the `rivals`, along their last axis. For that one,
        the gap is to the next. Where all are equal, the gap is the `unit`."""
        best = rivals.max(axis=-1, keepdims=True)
        next_best = jnp.where(rivals < best, rivals, -jnp.inf).max(axis=-1, keepdims=True)
        gap = jnp.where(numbers < best, best - numbers, best - next_best).reshape(numbers.shape)
        return cls(numbers, _SHARE_OF_A_GAP * jnp.where(jnp.isfinite(gap), gap, unit), *allowed)

    @standard_promotion()
    def tried(self, offsets: Array) -> Array:
        return jnp.clip(self.numbers + self.step * offsets, self.low, self.high)

    def rate(self, bandwidth: Scalar) -> Array:
        """How fast each number moves with its offset, on average. At an end it stands still."""
        below, above = (
            norm.cdf((end - self.numbers) / (self.step * bandwidth)) for end in (self.low, self.high)
        )
        return self.step * (above - below)
