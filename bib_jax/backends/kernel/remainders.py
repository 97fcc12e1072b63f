"""The remainder of a division, which has the dividend's sign. It is exact, for floats too."""

import operator

import numpy as np

from bib_jax.backends.kernel import arrays, loops, reductions, scalars
from bib_jax.backends.kernel.arrays import Array, Shape
from bib_jax.backends.kernel.elementary import exact_fma, maximum
from bib_jax.backends.kernel.graph import Node, apply, select


def remainder(shape: Shape, dividend: Array, divisor: Array) -> Array:
    """For floats it is long division, with nearly all of a float's digits in each step. So one step is enough
    unless the quotient is in the millions."""
    x, y = (arrays.spread(one, shape).element for one in (dividend, divisor))
    if x.dtype.kind != "f":
        return Array(scalars.remainder(x, y), shape)
    info, size, words = np.finfo(x.dtype), abs(y), np.dtype(f"i{x.dtype.itemsize}")

    def step(rest: Node) -> Node:
        excess = (rest.view(words) >> info.nmant) - (size.view(words) >> info.nmant) - (info.nmant - 2)
        scaled = (size.view(words) + (maximum(excess, excess.like(0)) << info.nmant)).view(x.dtype)
        left = exact_fma(-apply("floor", rest / scaled), scaled, rest)
        return select(rest >= size, select(left < 0, left + scaled, left), rest)

    def going(state: list[Array]) -> Node:
        too_large = Array(state[0].element >= size, (state[0].size,))
        return reductions.reduce(operator.or_, (), too_large, axes=(0,)).element

    first = Array(step(select((abs(x) < np.inf) & (size >= info.tiny), abs(x), np.nan)), shape)
    (rest,) = loops.while_loop(going, lambda state: [Array(step(state[0].element), shape)], [first])
    return Array(apply("copysign", rest.element, x), shape)
