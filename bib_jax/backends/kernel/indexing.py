"""The primitives that read or write at positions which are known only when the program runs."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from bib_jax.backends.kernel import loops
from bib_jax.backends.kernel.arrays import (
    Array,
    Shape,
    all_of,
    as_position,
    build,
    coordinates_of,
    flat_position,
    within,
)
from bib_jax.backends.kernel.graph import INDEX, Node, constant, equal, select

_WRITTEN_OUT = 32
"""A scatter with more indices than this is a loop."""


def _starts(x: Array, window: Shape, starts: Sequence[Array]) -> list[Node]:
    """Where a window begins, once it has been moved to lie inside the array."""
    return [
        _clamped(as_position(start.element), length - size)
        for start, length, size in zip(starts, x.shape, window, strict=True)
    ]


def dynamic_slice(shape: Shape, x: Array, *starts: Array) -> Array:
    return build(shape, lambda at: x.read(list(map(operator.add, at, _starts(x, shape, starts)))))


def _updated(x: Array, window: Array, starts: Sequence[Node], combine: Callable[[Node, Node], Node]) -> Array:
    """`x` with a window combined into it. A window in one piece has one test of the flat position, which
    loops look for."""
    wide = next((axis for axis, size in enumerate(window.shape) if size > 1), len(x.shape))
    if len(x.shape) > 1 and window.shape[wide + 1 :] == x.shape[wide + 1 :]:
        room = np.subtract(x.shape, window.shape).tolist()
        fits = all_of([within(start, most + 1) for start, most in zip(starts, room, strict=True)])
        first = select(fits, flat_position(starts, x.shape), -window.size)
        return Array(_updated(x.flat(), window.flat(), [first], combine).element, x.shape)

    def element(at: list[Node]) -> Node:
        offsets = list(map(operator.sub, at, starts))
        inside = [
            equal(one, start) if size == 1 else within(one - start, size)
            for one, start, size in zip(at, starts, window.shape, strict=True)
        ]
        return select(all_of(inside), combine(x.element, window.read(offsets)), x.element)

    return build(x.shape, element) if window.size else x


def dynamic_update_slice(shape: Shape, x: Array, window: Array, *starts: Array) -> Array:
    return _updated(x, window, _starts(x, window.shape, starts), lambda old, new: new)


def gather(
    shape: Shape, x: Array, indices: Array, *, dimension_numbers: Any, slice_sizes: Shape, **more: Any
) -> Array:
    numbers = dimension_numbers
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(x.shape)) if axis not in dropped]

    def element(at: list[Node]) -> Node:
        batch = [one for axis, one in enumerate(at) if axis not in numbers.offset_dims]
        source, inside = [constant(0, INDEX)] * len(x.shape), []
        for place, axis in enumerate(numbers.start_index_map):
            start = as_position(indices.read([*batch, constant(place, INDEX)]))
            most = x.shape[axis] - slice_sizes[axis]
            source[axis] = _clamped(start, most)
            inside.append(within(start, most + 1))
        for axis, own in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            source[axis] = batch[own]
        for axis, own in zip(kept, numbers.offset_dims, strict=True):
            source[axis] += at[own]
        fills = more["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        return select(all_of(inside), x.read(source), more["fill_value"]) if fills else x.read(source)

    # Each run reads its own rows of a long array, which is slow. So a minibatch is read only once.
    is_minibatch = (
        indices.size > 1 and indices.element.free - {indices.position} and x.size > 4 * math.prod(shape)
    )
    return build(shape, element).stored() if is_minibatch else build(shape, element)


def scatter(
    combine: Callable[[Node, Node], Node], shape: Shape, x: Array, indices: Array, updates: Array, **more: Any
) -> Array:
    numbers, batch_shape = more["dimension_numbers"], indices.shape[:-1]
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    sizes = {axis: updates.shape[own] for axis, own in zip(kept, numbers.update_window_dims, strict=True)}
    window_shape = tuple(sizes.get(axis, 1) for axis in range(len(shape)))

    def window(batch: list[Node], at: list[Node]) -> Node:
        inner, outer = iter(at[axis] for axis in kept), iter(batch)
        axes = range(len(updates.shape))
        return updates.read([next(inner if axis in numbers.update_window_dims else outer) for axis in axes])

    def with_update(x: Array, number: Node) -> Array:
        batch, starts = coordinates_of(number, batch_shape), [constant(0, INDEX)] * len(shape)
        for column, axis in enumerate(numbers.scatter_dims_to_operand_dims):
            start, size = as_position(indices.read([*batch, constant(column, INDEX)])), window_shape[axis]
            if more["mode"] == lax.GatherScatterMode.CLIP:
                start = _clamped(start, shape[axis] - size)
            elif size > 1:  # A window that is partly outside is dropped whole.
                start = select(within(start, shape[axis] - size + 1), start, -size)
            starts[axis] = start
        for axis, own in zip(
            numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
        ):
            starts[axis] = batch[own]
        return _updated(x, build(window_shape, functools.partial(window, batch)), starts, combine)

    count = math.prod(batch_shape)
    if count <= _WRITTEN_OUT:
        return functools.reduce(with_update, (constant(number, INDEX) for number in range(count)), x)
    indices, updates = indices.stored(), updates.stored()
    return loops.while_loop(
        lambda state: state[0].element < count,
        lambda state: [Array(state[0].element + 1), with_update(state[1], state[0].element)],
        [Array(constant(0, INDEX)), x],
    )[1]


def _clamped(value: Node, most: int) -> Node:
    return select(value < 0, 0, select(value > most, most, value)) if most else value.like(0)
