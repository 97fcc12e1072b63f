"""Keeping results independent of the unit and the origin of rewards.

Formulas that square a reward work in a standard unit, so that they neither underflow nor meet a floor.
Agents see observations as they are, so those need enough digits; `Magnitudes` says how many.
"""

from typing import Any, NamedTuple

import numpy as np

from bib_jax.numerics.precision import is_double, namespace
from bib_jax.numerics.types import Scalar

_ORDINARY = (1e-3, 1e3)


def standard_unit(size: Scalar) -> Scalar:
    """The unit for quantities of about this size: 1 for an ordinary size, and a tiny one for 0."""
    xp = namespace(size)
    size = xp.asarray(size)
    own = xp.where(size > 0, size, 1e-60 if is_double() else 1e-15)
    return xp.where((size >= _ORDINARY[0]) & (size <= _ORDINARY[1]), 1.0, own)


def least_variance() -> float:
    """In the standard unit. It keeps information finite where there is no noise."""
    return 1e-100 if is_double() else 1e-18


class Magnitudes(NamedTuple):
    """The sizes that decide what precision an environment needs.

    Attributes:
        level: how far from 0 the best mean gets, increments included.
        noise: the least standard deviation of an observation's error, or 0 for none.
        gap: the size of the gaps that matter, or 0 for none.
        gap_level: the size of the rounded numbers whose differences give the gaps, or 0 for exact gaps.
        features: about the greatest length of a vector of features, or None if unknown.
    """

    level: float
    noise: float
    gap: float
    gap_level: float = 0.0
    features: float | None = None

    @property
    def finest(self) -> float:
        """The least difference between observations that an agent must be able to see."""
        return self.noise or self.gap or np.inf

    def runs_fit(self, bits: int, least: float) -> bool:
        """Whether observations and gaps need at most this many bits, and nothing is finer than `least`."""
        return self.finest >= max(self.level / 2**bits, least) and self.gaps_fit(bits, least)

    def gaps_fit(self, bits: int, least: float) -> bool:
        """The same for a formula that reads only the gaps and the variances."""
        return self.gap >= self.gap_level / 2**bits and (max(self.noise, self.gap) or np.inf) >= least


FLOAT32_AMPLE = (12, 1e-6)
"""Limits for `Magnitudes`. An agent sums up to 1,000 observations before it recentres, which takes 10 of
float32's 24 bits. And where there is no noise, `Problem.variances` still has a deviation of 10⁻⁹."""
FLOAT32_ENOUGH = (12, 1e-14)
"""With more bits, regrets begin to be wrong. Smaller sizes take a variance to the end of float32's range."""
FLOAT32_FOR_GAPS = (18, 1e-30)
FLOAT64_ENOUGH = (44, 1e-130)


class ChecksItsDigits:
    """An environment that can tell after a run whether the precision was enough. That stands in for its
    `Magnitudes` where its numbers are traced."""

    def has_enough_digits(self, state: Any, horizon: int) -> Any:
        """If this is false, `rollout` gives a regret of NaN."""
        raise NotImplementedError
