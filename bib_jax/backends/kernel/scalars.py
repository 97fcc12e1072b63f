"""JAX's elementwise primitives that need more than one operation, with XLA's answers in the corner cases."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bib_jax.backends.interface import UnsupportedError
from bib_jax.backends.kernel.elementary import fma, is_nan
from bib_jax.backends.kernel.graph import BOOL, INDEX, Node, apply, constant, equal, select


def add(a: Node, b: Node) -> Node:
    """A product is fused into a sum here and nowhere else, so that all targets round alike."""
    for product, other in ((a, b), (b, a)):
        if product.op == "mul" and a.dtype.kind == "f":
            return fma(product["left"], product["right"], other)
    return a + b


def subtract(a: Node, b: Node) -> Node:
    if a.dtype.kind == "f" and a.op == "mul" and a is not b:
        return fma(a["left"], a["right"], -b)
    return fma(-b["left"], b["right"], a) if a.dtype.kind == "f" and b.op == "mul" and a is not b else a - b


def _safe_divisor(a: Node, b: Node) -> Node:
    """1 in place of a divisor that would stop the process."""
    overflows = equal(a, np.iinfo(a.dtype).min) & equal(b, -1) if a.dtype.kind == "i" else False
    return select(equal(b, 0) | overflows, 1, b)


def divide(a: Node, b: Node) -> Node:
    if a.dtype.kind != "f":
        return select(equal(b, 0), ~a.like(0), a / _safe_divisor(a, b))
    if b.free or (b.op == "constant" and np.frexp(b.value)[0] == 0.5):
        return a / b
    # XLA multiplies by a constant's reciprocal. Keep that where it gives a whole exponent, as log2 needs.
    product = a * (1 / b)
    is_whole = equal(apply("floor", product), product) & (abs(product) >= 1) & (abs(product) <= 1024)
    return select(is_whole, product, a / b)


def remainder(a: Node, b: Node) -> Node:
    return select(equal(b, 0), a, a % _safe_divisor(a, b))


def shift(op: str, kind: str) -> Callable[[Node, Node], Node]:
    """A shift of the bits, read as signed (`"i"`) or unsigned (`"u"`). A long one shifts them all out."""

    def shifted(x: Node, by: Node) -> Node:
        size = x.dtype.itemsize
        word, short = x.view(f"{kind}{size}"), by.view(f"u{size}") < 8 * size
        emptied = word >> (8 * size - 1) if kind == "i" else 0
        # Masked too, or LLVM leaves the guard to a GPU's shift, which reads only 32 bits of the amount.
        amount = by.view(word.dtype) & (8 * size - 1)
        return select(short, apply(op, word, amount), emptied).view(x.dtype)

    return shifted


def convert(x: Node, *, new_dtype: Any) -> Node:
    """A float out of an integer type's range becomes the nearest integer, and NaN becomes 0."""
    dtype = np.dtype(new_dtype)
    if dtype == BOOL:
        return x if x.dtype == BOOL else ~equal(x, 0)
    if x.dtype == BOOL:
        return select(x, constant(1, dtype), 0)
    if x.dtype.kind != "f" or dtype.kind == "f":
        return x.to(dtype)
    info = np.iinfo(dtype)
    inside = select(x > float(info.min), x, select(is_nan(x), 0, x.like(float(info.min))))
    return select(x >= float(info.max), dtype.type(info.max), inside.to(dtype))


def bitcast(x: Node, *, new_dtype: Any) -> Node:
    if np.dtype(new_dtype).itemsize != x.dtype.itemsize:
        raise UnsupportedError("a bitcast between types of different sizes")
    return x.view(new_dtype)


def is_equal(a: Node, b: Node) -> Node:
    """A test of `arange(n) == i` is made on positions, whatever the integers' type: loops look for that."""
    for one, other in ((a, b), (b, a)):
        if one.op == "convert" and one["value"].op == "index" and one.dtype == np.int64:
            fits = equal(other.to(INDEX).to(np.int64), other)
            return equal(one["value"], select(fits, other.to(INDEX), -1))
    return equal(a, b)


def select_n(which: Node, *cases: Node) -> Node:
    if which.dtype == BOOL:
        return select(which, cases[-1], cases[0])
    return functools.reduce(
        lambda value, at: select(which >= at, cases[at], value), range(1, len(cases)), cases[0]
    )


def sign(x: Node) -> Node:
    return select(x > 0, 1, select(x < 0, -1, x))


def rounded(x: Node, *, rounding_method: Any) -> Node:
    """To the nearest whole number. A half goes to the even one, or else away from zero."""
    nearest = apply("roundeven", x)
    if rounding_method.name == "TO_NEAREST_EVEN":
        return nearest
    return select(equal(abs(x - nearest), 0.5), x + apply("copysign", x.like(0.5), x), nearest)


def integer_power(x: Node, *, y: int) -> Node:
    if y < 2:
        return 1 / integer_power(x, y=-y) if y < 0 else x if y else x.like(1)
    half = integer_power(x * x, y=y // 2)
    return x * half if y % 2 else half
