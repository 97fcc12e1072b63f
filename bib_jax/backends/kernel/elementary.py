"""Elementary functions from arithmetic alone: LLVM has none for a GPU, and calls scalar ones on a CPU.

Each is within a few units in the last place. As in XLA, a subnormal number counts as zero.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.graph import Node, Operand, apply, equal, select

_LOG_2 = 0.693145751953125, 1.4286068203094173e-06
"""log 2 in two parts. The first is so short that its product with an exponent is exact."""
_PI = math.pi, math.sin(math.pi)  # The second is what float64 loses of π.
_FAR = 45
"""From 2 to this power on, those two parts of π are too few to reduce an angle."""


def fma(a: Node, b: Operand, c: Operand) -> Node:
    """a · b + c, rounded once if the processor can do that."""
    return apply("fma", a, a.like(b), a.like(c))


def exact_fma(a: Node, b: Operand, c: Operand) -> Node:
    """a · b + c, rounded once on any processor."""
    return apply("exact_fma", a, a.like(b), a.like(c))


def is_nan(x: Node) -> Node:
    return ~equal(x, x)


def maximum(a: Node, b: Node) -> Node:
    return _extreme(a, b, operator.gt, operator.and_)


def minimum(a: Node, b: Node) -> Node:
    return _extreme(a, b, operator.lt, operator.or_)


def _extreme(a: Node, b: Node, beats: Callable[..., Node], join_signs: Callable[..., Node]) -> Node:
    """A NaN beats all, and 0 is above −0."""
    a, b = (b, a) if b.op == "constant" else (a, b)  # A constant's test for NaN costs nothing.
    best = select(is_nan(a), a, select(beats(a, b), a, b))
    if a.dtype.kind != "f" or (a.op == "constant" and a.value != 0):
        return best
    return select(equal(a, b), join_signs(a.view(_integers(a)), b.view(_integers(b))).view(a.dtype), best)


def _is_single(x: Node) -> bool:
    return x.dtype == np.float32


def _integers(x: Node) -> np.dtype:
    return np.dtype(f"i{x.dtype.itemsize}")


def polynomial(x: Node, coefficients: Sequence[Operand]) -> Node:
    return functools.reduce(
        lambda total, one: fma(total, x, one), coefficients[-2::-1], x.like(coefficients[-1])
    )


def _exp_series(x: Node) -> Node:
    """(eˣ − 1)/x, for |x| ≤ 0.35."""
    return polynomial(x, [1 / math.factorial(n) for n in range(1, 8 if _is_single(x) else 14)])


def exp(x: Node) -> Node:
    inside = clipped_exponent(x, math.log(2))
    power = apply("roundeven", inside * (1 / math.log(2)))
    rest = fma(power, -_LOG_2[1], fma(power, -_LOG_2[0], inside))
    return select(is_nan(x), x, times_power_of_two(fma(rest, _exp_series(rest), 1), power))


def exp2(x: Node) -> Node:
    inside = clipped_exponent(x, 1)
    power = apply("roundeven", inside)
    rest = (inside - power) * math.log(2)
    return select(is_nan(x), x, times_power_of_two(fma(rest, _exp_series(rest), 1), power))


def clipped_exponent(x: Node, log_2: float) -> Node:
    """`x`, moved to just beyond where a power overflows or underflows. `log_2` is in that power's base."""
    info = np.finfo(x.dtype)
    reach = (info.maxexp + info.nmant + 2) * log_2
    return select(x > -reach, select(x < reach, x, reach), -reach)


def times_power_of_two(x: Node, power: Node) -> Node:
    """For a whole `power`. It takes two factors, since 2^power itself may not fit."""
    info, whole = np.finfo(x.dtype), power.to(np.int32)
    first, second = (
        ((half + (info.maxexp - 1)).to(_integers(x)) << info.nmant).view(x.dtype)
        for half in (whole >> 1, whole - (whole >> 1))
    )
    return x * first * second


def mantissa_and_power(x: Node) -> tuple[Node, Node]:
    """The m between √½ and √2, and the whole p, for which a positive, finite `x` is m · 2^p."""
    digits = np.finfo(x.dtype).nmant
    root_half = np.array(0.5**0.5, x.dtype).view(_integers(x))[()]
    word = x.view(_integers(x)) - root_half
    return ((word & (2**digits - 1)) + root_half).view(x.dtype), (word >> digits).to(np.int32).to(x.dtype)


def log(x: Node) -> Node:
    """By log m = 2 atanh((m − 1)/(m + 1)), for the mantissa m. Like XLA's, it is nearly always the nearest
    float, on which a whole quotient such as log 27 / log 3 depends."""
    mantissa, power = mantissa_and_power(x)
    excess = mantissa - 1
    ratio = excess / (mantissa + 1)
    square = ratio * ratio
    series = square * polynomial(square, [2 / (2 * n + 1) for n in range(1, 5 if _is_single(x) else 11)])
    large = fma(power, _LOG_2[0], 2 * ratio)
    lost_in_the_sum = fma(power, _LOG_2[0], -large) + 2 * ratio
    lost_in_the_ratio = fma(-ratio, excess, excess - 2 * ratio) * (1 - ratio)
    small = fma(ratio, series, fma(power, _LOG_2[1], lost_in_the_sum + lost_in_the_ratio))
    return _at_the_ends(x, large + small)


def log2(x: Node) -> Node:
    mantissa, power = mantissa_and_power(x)
    return _at_the_ends(x, fma(log(mantissa), 1 / math.log(2), power))


def _at_the_ends(x: Node, logarithm: Node) -> Node:
    """A logarithm, mended where `x` is not positive and finite."""
    tiny = np.finfo(x.dtype).tiny
    return select(x < tiny, select(x <= -tiny, np.nan, x.like(-np.inf)), select(x < np.inf, logarithm, x))


def log1p(x: Node) -> Node:
    rounded = x + 1
    return select(equal(rounded, 1) | equal(x, np.inf), x, log(rounded) * (x / (rounded - 1)))


def expm1(x: Node) -> Node:
    return select(abs(x) < 0.35, x * _exp_series(x), exp(x) - 1)


def tanh(x: Node) -> Node:
    less_one = expm1(-2 * abs(x))
    return apply("copysign", less_one / (less_one + 2), x)


def sine(x: Node, quarter_turns: int = 0) -> Node:
    """sin(x + quarter_turns · π/2). The reduction to ±π/2 is in float64."""
    angle = x.to(np.float64)
    angle = select((abs(angle) >= 2.0**_FAR) & (abs(angle) < np.inf), _without_whole_turns(angle), angle)
    turns = apply("roundeven", fma(angle, 1 / math.pi, quarter_turns / 2))
    removed = turns - quarter_turns / 2
    rest = exact_fma(-removed, _PI[1], exact_fma(-removed, _PI[0], angle)).to(x.dtype)
    return select(equal(x, 0) & (quarter_turns == 0), x, _sine_after(turns, rest))


def sine_pi(x: Node) -> Node:
    """sin(πx)."""
    turns = apply("roundeven", x)
    return select(equal(x, turns), x * 0, _sine_after(turns, (x - turns) * math.pi))


def _sine_after(half_turns: Node, rest: Node) -> Node:
    """sin(half_turns · π + rest), for |rest| ≤ π/2."""
    terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7 if _is_single(rest) else 12)]
    value = rest * polynomial(rest * rest, terms)
    return select(equal(apply("floor", half_turns * 0.5), half_turns * 0.5), value, -value)


def _without_whole_turns(angle: Node) -> Node:
    """For a huge angle m · 2^e with whole m, only the fraction of 2^e/2π matters (Payne and Hanek, 1983)."""
    word = angle.view(np.uint64)
    row, mantissa = ((word >> 52) & 0x7FF).to(np.int32) - (1023 + _FAR), (word & (2**52 - 1)) | 2**52
    high, low = (graph.load(graph.constant(column, column.dtype), row) for column in _fractions_of_a_turn())
    phase = mantissa * high + (mantissa.to(np.float64) * low).to(np.uint64)  # In units of 2⁻⁶⁴ turns.
    rest = phase.view(np.int64).to(np.float64) * (2 * math.pi / 2**64)
    return select(angle < 0, -rest, rest)


@functools.cache
def _fractions_of_a_turn() -> tuple[np.ndarray, np.ndarray]:
    """For each huge angle's e: the first 64 bits of the fraction of 2^e/2π, and the rest as a float."""
    one = 1 << 1200

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(300))

    turn = 32 * arctan_of_inverse(5) - 8 * arctan_of_inverse(239)  # Machin's formula.
    rows = [divmod((one << (e + 128)) // turn % 2**128, 2**64) for e in range(_FAR - 52, 1024 - 52)]
    return np.array([high for high, _ in rows], np.uint64), np.array([low / 2**64 for _, low in rows])


def _fitted(
    function: Callable[[np.ndarray], np.ndarray], x: Node, low: float, high: float, degree: int
) -> Node:
    """A smooth function on [low, high], as its Chebyshev interpolant, summed by Clenshaw's recurrence."""
    from scipy.fft import dct

    # A cosine transform keeps two more digits of the coefficients than NumPy's own interpolation does.
    nodes = np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    twice_the_first, *others = dct(function(low + (high - low) * (nodes + 1) / 2)) / (degree + 1)
    x = fma(x, 2 / (high - low), (high + low) / (low - high))
    latest, previous = x.like(0), x.like(0)
    for coefficient in reversed(others):
        latest, previous = fma(x + x, latest, coefficient - previous), latest
    return fma(x, latest, twice_the_first / 2 - previous)


def log_gamma(x: Node) -> Node:
    """log |Γ(x)|, by Stirling's series. A small x is first raised, by Γ(x + 1) = x Γ(x), and a negative one
    is reflected."""
    from scipy.special import bernoulli

    size, (raising, terms) = abs(x), (3, 4) if _is_single(x) else (8, 9)
    is_small = size < raising
    raised = select(is_small, size + raising, size)
    product = select(is_small, functools.reduce(operator.mul, (size + n for n in range(raising))), 1)
    stirling = [number / (2 * n * (2 * n - 1)) for n, number in enumerate(bernoulli(2 * terms)[2::2], 1)]
    series = polynomial(1 / (raised * raised), stirling) / raised + (math.log(2 * math.pi) - 1) / 2
    factor = select(x < 0, product / size / abs(sine_pi(x)) * math.pi, product)
    value = fma(raised - 0.5, log(raised) - 1, series)
    value = select(x < 0, log(factor) - value, value - log(factor))
    is_infinite = equal(size, np.inf) | equal(factor, np.inf)
    return select(is_infinite, np.inf, select(equal(x, 1) | equal(x, 2), 0, value))


def erfc(x: Node) -> Node:
    from scipy.special import erfcx

    size = minimum(abs(x), x.like(28))
    near = 3 / (3 + size)
    scaled = near * _fitted(lambda t: erfcx(3 / t - 3) / t, near, 3 / 31, 1, 10 if _is_single(x) else 22)
    square = size * size
    tail = scaled * exp(-square) * (1 - exact_fma(size, size, -square))  # The last factor undoes a rounding.
    return select(x < 0, 2 - tail, tail)


def erf(x: Node) -> Node:
    terms = [2 * (-1) ** n / (math.factorial(n) * (2 * n + 1) * math.pi**0.5) for n in range(13)]
    return select(abs(x) < 0.5, x * polynomial(x * x, terms), 1 - erfc(x))


def erf_inv(x: Node) -> Node:
    """As x times a smooth function of w = √(−log(1 − x²))."""
    from scipy.special import erfcinv, erfinv

    def ratio(w: np.ndarray) -> np.ndarray:
        size = np.sqrt(-np.expm1(-w * w))
        return np.where(size < 0.5, erfinv(size), erfcinv(np.exp(-w * w) / (1 + size))) / size

    w = apply("sqrt", -log((1 - x) * (1 + x)))
    value = x * (_fitted(ratio, w, 0, 4.1, 20) if _is_single(x) else _fitted(ratio, w, 0, 6.1, 64))
    return select(equal(abs(x), 1), x * np.inf, value)
