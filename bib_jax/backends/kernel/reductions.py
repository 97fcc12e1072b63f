"""The primitives that combine the elements along an axis."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bib_jax.backends.interface import UnsupportedError
from bib_jax.backends.kernel import arrays, graph, indexing, loops
from bib_jax.backends.kernel.arrays import Array, Shape, build
from bib_jax.backends.kernel.elementary import fma, is_nan, maximum, minimum
from bib_jax.backends.kernel.graph import BOOL, INDEX, Node, constant, equal, select
from bib_jax.backends.kernel.passes import compiler_pass

Combine = Callable[[Node, Node], Node]
_WRITTEN_OUT = 16
"""Running totals of up to this many elements need no loop."""
_LONGEST_PRODUCT, _CHAINS = 32, 2
"""Nor does a matrix product's sum of up to this many terms."""
_MOST_SUMS_AT_ONCE = 5
"""More would not fit in the registers."""


def _identity(combine: Combine, dtype: np.dtype) -> Node:
    if combine not in (maximum, minimum):
        return constant({"mul": 1, "and_": -1}.get(combine.__name__, 0), dtype)
    if dtype.kind in "iu":
        return constant(np.iinfo(dtype).min if combine is maximum else np.iinfo(dtype).max, dtype)
    return constant(
        combine is minimum if dtype.kind == "b" else np.inf if combine is minimum else -np.inf, dtype
    )


def reduce(combine: Combine, shape: Shape, x: Array, *, axes: Shape) -> Array:
    identity = _identity(combine, x.element.dtype)
    return loops.fold([x], axes, [identity], lambda a, b: [combine(a, b)], neutral=True)[0]


def position_of(combine: Combine, shape: Shape, x: Array, *, axes: Shape, index_dtype: Any) -> Array:
    """The first NaN along an axis, or else the first largest or smallest element."""
    kept = tuple(axis for axis in range(len(x.shape)) if axis not in axes)
    best = arrays.broadcast(x.shape, reduce(combine, shape, x, axes=axes), broadcast_dimensions=kept)
    positions = arrays.iota(x.shape, dtype=INDEX, dimension=axes[0]).element
    found = select(equal(x.element, best.element) | is_nan(x.element), positions, x.shape[axes[0]])
    return Array(reduce(minimum, shape, Array(found, x.shape), axes=axes).element.to(index_dtype), shape)


def cumulative(combine: Combine, shape: Shape, x: Array, *, axis: int, reverse: bool) -> Array:
    if reverse:
        flipped = arrays.reverse(shape, x, dimensions=(axis,))
        return arrays.reverse(
            shape, cumulative(combine, shape, flipped, axis=axis, reverse=False), dimensions=(axis,)
        )
    slab = (*shape[:axis], 1, *shape[axis + 1 :])
    if math.prod(shape) <= _WRITTEN_OUT:
        terms = [part.element for part in arrays.split([slab] * shape[axis], x, axis=axis)]
        parts = [Array(total, slab) for total in itertools.accumulate(terms, combine)]
        return arrays.concatenate(shape, *parts, dimension=axis).stored()

    if axis:  # On the first axis each step stores a row, which is in one piece.
        order = (axis, *(one for one in range(len(shape)) if one != axis))
        rows = arrays.transpose(tuple(shape[one] for one in order), x, permutation=order)
        sums = cumulative(combine, rows.shape, rows, axis=0, reverse=False)
        return arrays.transpose(shape, sums, permutation=tuple(np.argsort(order)))

    def add_next(state: list[Array]) -> list[Array]:
        count, total, sums = state
        starts = [count, *[Array(constant(0, INDEX))] * (len(shape) - 1)]
        total = Array(combine(total.element, indexing.dynamic_slice(slab, x, *starts).element), slab)
        return [Array(count.element + 1), total, indexing.dynamic_update_slice(shape, sums, total, *starts)]

    identity, x = _identity(combine, x.element.dtype), x.stored()
    first = [Array(constant(0, INDEX)), Array(identity, slab), Array(identity, shape)]
    return loops.while_loop(lambda state: state[0].element < shape[axis], add_next, first)[-1]


def dot(shape: Shape, a: Array, b: Array, *, dimension_numbers: Any, **more: Any) -> Array:
    summed, paired = dimension_numbers
    dtype = np.dtype(more["preferred_element_type"] or a.element.dtype)
    for x in (a, b):
        if x.element.dtype.kind != dtype.kind or x.element.dtype.itemsize > dtype.itemsize:
            raise UnsupportedError(f"a matrix product of {x.element.dtype} into {dtype}")
    times, plus = (operator.and_, operator.or_) if dtype == BOOL else (operator.mul, operator.add)

    lengths = tuple(a.shape[axis] for axis in summed[0])
    a, b = (x.read_often(math.prod(shape + lengths)) for x in (a, b))

    def factors(at: list[Node]) -> Iterator[Node]:
        batch, others = at[: len(paired[0])], iter(at[len(paired[0]) :])
        for x, its_paired, its_summed in zip((a, b), paired, summed, strict=True):
            known = dict(zip((*its_paired, *its_summed), (*batch, *at[len(shape) :]), strict=True))
            source = [known[axis] if axis in known else next(others) for axis in range(len(x.shape))]
            yield x.read(source).to(dtype)

    def written_out(at: list[Node]) -> Node:
        """In a few chains of fused products, which a processor works on at once."""
        terms = [
            tuple(factors([*at, *(constant(one, INDEX) for one in place)])) for place in np.ndindex(lengths)
        ]
        chains = [times(*term) for term in terms[:_CHAINS]]
        for number, (left, right) in enumerate(terms[_CHAINS:]):
            chains[number % _CHAINS] = fma(left, right, chains[number % _CHAINS])
        return functools.reduce(plus, chains)

    if dtype.kind == "f" and 0 < math.prod(lengths) <= _LONGEST_PRODUCT:
        return build(shape, written_out).stored()
    # The axes of the result that come from the smaller operand, whose elements are the likelier to be cached.
    from_b = len(shape) - (len(b.shape) - len(paired[1]) - len(summed[1]))
    axes = range(len(paired[0]), from_b) if a.size < b.size else range(from_b, len(shape))
    if dtype.kind == "f" and (result := sum_several_at_once(shape, lengths, axes, factors)):
        return result
    products = build(shape + lengths, lambda at: times(*factors(at)))
    return reduce(plus, shape, products, axes=tuple(range(len(shape), len(products.shape))))


@compiler_pass
def sum_several_at_once(
    shape: Shape, lengths: Shape, axes: range, factors: Callable[[list[Node]], Iterator[Node]]
) -> Array | None:
    """A matrix product in which one loop makes a few neighbouring sums, along the longest of some `axes`.

    Those sums share one factor of each term, and the processor can work on all of them at once.
    """
    axis = max(axes, key=shape.__getitem__, default=None)
    if axis is None or shape[axis] == 1 or not math.prod(lengths):
        return None
    blocks = math.ceil(shape[axis] / _MOST_SUMS_AT_ONCE)
    width = math.ceil(shape[axis] / blocks)

    def element(at: list[Node]) -> Node:
        (block, *others, offset), position = at, graph.counter(math.prod(lengths))
        summed = arrays.coordinates_of(position, lengths)
        # The last block may reach beyond the axis. Those sums are of some other elements, and are never read.
        places = ([*others[:axis], block * width + one, *others[axis:], *summed] for one in range(width))
        terms = [operator.mul(*factors(place)) for place in places]
        zeros = [constant(0, terms[0].dtype)] * width
        sums = loops.totals_over(
            position, terms, zeros, lambda *both: list(map(operator.add, both[:width], both[width:]))
        )
        return functools.reduce(
            lambda rest, one: select(equal(offset, one), sums[one], rest), range(width), sums[0]
        )

    table = build((blocks, *shape[:axis], *shape[axis + 1 :], width), element).stored()
    return build(
        shape, lambda at: table.read([at[axis] / width, *at[:axis], *at[axis + 1 :], at[axis] % width])
    ).stored()
