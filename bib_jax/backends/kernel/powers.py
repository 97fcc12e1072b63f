"""x to the power y, precise enough that a result which a float can hold, such as 2.0³, is exact.

It is exp(y log x), but exp multiplies the error of its argument by that argument's size. So the work is done
in twice the precision: float32 in float64, and float64 in pairs of floats (Dekker, 1971).
"""

import decimal
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bib_jax.backends.kernel import elementary
from bib_jax.backends.kernel.elementary import exact_fma, fma, is_nan
from bib_jax.backends.kernel.graph import Node, apply, constant, equal, select

_LOG_2 = Fraction(decimal.Context(prec=40).ln(2))
_PAIRED_TERMS = 3
"""The later terms of a series are so small that one float holds their sum well enough."""


def power(x: Node, y: Node) -> Node:
    base, y = x.to(np.float64), y.to(np.float64)
    size = elementary.exp(y * elementary.log(abs(base)))
    if x.dtype == np.float64:
        # The rough power is right where it is 0, infinite or NaN by a wide margin.
        is_ordinary = abs(y * elementary.log(abs(base))) < 720
        size = select(is_ordinary, _exp(_log(abs(base)).times(_Pair.of(y))), size)
    size = select(equal(abs(base), 1) & ~is_nan(y), 1, size)
    whole, even = (equal(apply("floor", one), one) for one in (y, y * 0.5))
    value = select(whole & ~even, apply("copysign", size, base), size)
    value = select((base < 0) & (base > -np.inf) & ~whole, np.nan, value)
    return select(equal(y, 0) | equal(base, 1), 1, value).to(x.dtype)


class _Pair(NamedTuple):
    """The number `high` + `low`, where `low` is what rounding took from `high`."""

    high: Node
    low: Node

    @classmethod
    def of(cls, value: Node | Fraction | int) -> "_Pair":
        if isinstance(value, Node):
            return cls(value, value.like(0))
        return cls(
            constant(float(value), np.float64), constant(float(value - Fraction(float(value))), np.float64)
        )

    def plus(self, other: "_Pair") -> "_Pair":
        total = self.high + other.high
        added = total - self.high
        lost = (self.high - (total - added)) + (other.high - added) + (self.low + other.low)
        high = total + lost
        return _Pair(high, lost - (high - total))

    def times(self, other: "_Pair") -> "_Pair":
        high = self.high * other.high
        lost = exact_fma(self.high, other.high, -high)
        return _Pair(high, fma(self.high, other.low, fma(self.low, other.high, lost)))


def _series(x: _Pair, coefficients: Sequence[Fraction]) -> _Pair:
    total = _Pair.of(elementary.polynomial(x.high, list(map(float, coefficients[_PAIRED_TERMS:]))))
    for coefficient in reversed(coefficients[:_PAIRED_TERMS]):
        total = total.times(x).plus(_Pair.of(coefficient))
    return total


def _log(x: Node) -> _Pair:
    """As `elementary.log`, for a positive, finite `x`."""
    mantissa, power = elementary.mantissa_and_power(x)
    above, below = mantissa - 1, _Pair.of(mantissa).plus(_Pair.of(1))
    rough = above / below.high
    ratio = _Pair(rough, fma(-rough, below.low, exact_fma(-rough, below.high, above)) / below.high)
    series = _series(ratio.times(ratio), [Fraction(2, 2 * n + 1) for n in range(13)])
    return _Pair.of(power).times(_Pair.of(_LOG_2)).plus(ratio.times(series))


def _exp(x: _Pair) -> Node:
    power = apply("roundeven", elementary.clipped_exponent(x.high * (1 / math.log(2)), 1))
    rest = x.plus(_Pair.of(-power).times(_Pair.of(_LOG_2)))
    series = _series(rest, [Fraction(1, math.factorial(n)) for n in range(16)])
    return elementary.times_power_of_two(series.high, power)
