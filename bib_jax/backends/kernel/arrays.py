"""Arrays as expressions in their flat position, and the primitives that only move elements about.

Such an array takes no memory. Slicing or transposing it puts another position into the expression, and a
chain of elementwise operations becomes a single loop when something needs all the elements.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from bib_jax.backends.interface import UnsupportedError
from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.graph import BOOL, INDEX, Node, constant, equal, select

Shape = tuple[int, ...]
_CHEAP = 16
"""An element that costs more instructions than this is stored, not computed again for each reader."""
_OFTEN = 4
_MOST_UPDATES = 32


class Array(NamedTuple):
    """The kernel's stand-in for a JAX array. `element` is an expression in `graph.index(size)`."""

    element: Node
    shape: Shape = ()

    @classmethod
    def of(cls, buffer: Node, shape: Shape) -> "Array":
        """The contents of a buffer."""
        return cls(graph.load(buffer, graph.index(math.prod(shape))), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def position(self) -> Node:
        return graph.index(self.size)

    def at(self, position: Node) -> Node:
        """The element at a flat position."""
        return (
            graph.rewritten([self.element], {self.position: position})[0] if self.size > 1 else self.element
        )

    def read(self, coordinates: Sequence[Node]) -> Node:
        """The element at these coordinates."""
        position = flat_position(coordinates, self.shape)
        plain = position.op == "constant" or position is self.position
        return (self if plain or graph.cost(self.element, self.position) <= _CHEAP else self.stored()).at(
            position
        )

    def buffer(self) -> Node:
        """A buffer that holds the elements."""
        element = self.element
        if (
            element.op == "load"
            and element["position"] is self.position
            and element["buffer"].size == self.size
        ):
            return element["buffer"]
        return self.copy()

    def copy(self) -> Node:
        """A new buffer that holds the elements."""
        position = self.position
        return graph.node(
            "table", self.element.dtype, position, self.element, size=self.size, binds=[position]
        )

    def flat(self) -> "Array":
        return Array(self.element, (self.size,))

    def stored(self) -> "Array":
        return Array.of(self.buffer(), self.shape) if self.size > 1 else self

    def read_often(self, reads: int) -> "Array":
        """The array, for this many reads of an element. Real numbers that will be read again are stored."""
        return self.stored() if self.element.dtype.kind == "f" and reads >= _OFTEN * self.size else self


def flat_position(coordinates: Sequence[Node], shape: Shape) -> Node:
    position = constant(0, INDEX)
    for coordinate, length in zip(coordinates, shape, strict=True):
        position = position * length + coordinate
    return position


def coordinates_of(position: Node, shape: Shape) -> list[Node]:
    """A flat position as a coordinate on each axis."""

    def along(axis: int) -> Node:
        if shape[axis] == 1:
            return constant(0, INDEX)
        rows = position / math.prod(shape[axis + 1 :])
        return rows % shape[axis] if math.prod(shape[:axis]) > 1 else rows

    return [along(axis) for axis in range(len(shape))]


def build(shape: Shape, element: Callable[[list[Node]], Node]) -> Array:
    """The array whose element at some coordinates is `element(coordinates)`."""
    return Array(element(coordinates_of(graph.index(math.prod(shape)), shape)), shape)


def within(value: Node, length: int) -> Node:
    """Whether 0 ≤ value < length, for a position."""
    if value.op == "constant":
        return constant(0 <= value.value < length, BOOL)
    return value.view(np.uint32) < length


def as_position(value: Node) -> Node:
    """An integer of any type as a position. One that is too large becomes another out of range."""
    if value.dtype.itemsize < 4 or value.dtype == INDEX:
        return value.to(INDEX)
    value = select(value > 2**31 - 1, 2**31 - 1, value)
    return (select(value < -1, -1, value) if value.dtype.kind == "i" else value).to(INDEX)


def _clamped(value: Node, most: int) -> Node:
    return select(value < 0, 0, select(value > most, most, value)) if most else value.like(0)


def _all(conditions: Sequence[Node]) -> Node:
    return functools.reduce(operator.and_, conditions, constant(True, BOOL))


def iota(shape: Shape, /, *, dtype: Any, dimension: int) -> Array:
    return build(shape, lambda at: at[dimension].to(dtype))


def reshape(shape: Shape, x: Array, *, dimensions: Shape | None = None) -> Array:
    if dimensions is not None:
        x = transpose(tuple(x.shape[axis] for axis in dimensions), x, permutation=dimensions)
    return Array(x.element, shape)


def broadcast(shape: Shape, x: Array, /, *, broadcast_dimensions: Shape) -> Array:
    in_order = sorted(broadcast_dimensions) == list(broadcast_dimensions)
    if x.size == 1 or (in_order and x.size == math.prod(shape)):
        return Array(x.element, shape)
    x, pairs = x.read_often(math.prod(shape)), list(zip(broadcast_dimensions, x.shape, strict=True))
    return build(shape, lambda at: x.read([at[axis] * int(length > 1) for axis, length in pairs]))


def spread(x: Array, shape: Shape) -> Array:
    """`x`, broadcast to a shape whose first axes it has."""
    return broadcast(shape, x, broadcast_dimensions=tuple(range(len(x.shape))))


def transpose(shape: Shape, x: Array, *, permutation: Shape) -> Array:
    return build(shape, lambda at: x.read([at[axis] for axis in np.argsort(permutation)]))


def reverse(shape: Shape, x: Array, *, dimensions: Shape) -> Array:
    def source(at: list[Node]) -> list[Node]:
        return [shape[axis] - 1 - one if axis in dimensions else one for axis, one in enumerate(at)]

    return build(shape, lambda at: x.read(source(at)))


def tile(shape: Shape, x: Array) -> Array:
    return build(shape, lambda at: x.read([one % length for one, length in zip(at, x.shape, strict=True)]))


def static_slice(shape: Shape, x: Array, *, start_indices: Shape, strides: Any = None) -> Array:
    steps = list(zip(start_indices, strides or [1] * len(shape), strict=True))
    return build(
        shape, lambda at: x.read([one * by + start for one, (start, by) in zip(at, steps, strict=True)])
    )


def split(shapes: list[Shape], x: Array, *, axis: int) -> list[Array]:
    """Consecutive parts along an axis, which `unstack` also leaves out of their shapes."""
    parts, starts = [], [0] * len(x.shape)
    for shape in shapes:
        whole = shape if len(shape) == len(x.shape) else (*shape[:axis], 1, *shape[axis:])
        part = static_slice(whole, x, start_indices=tuple(starts)) if math.prod(shape) else x
        parts.append(Array(part.element, shape))
        starts[axis] += whole[axis]
    return parts


def concatenate(shape: Shape, *parts: Array, dimension: int) -> Array:
    def element(at: list[Node]) -> Node:
        value, start = None, 0
        for part in (part for part in parts if part.size):
            own = part.read([one - start if axis == dimension else one for axis, one in enumerate(at)])
            value = own if value is None else select(at[dimension] < start, value, own)
            start += part.shape[dimension]
        assert value is not None
        return value

    return build(shape, element)


def stack(shape: Shape, *parts: Array, axis: int) -> Array:
    slab = (*shape[:axis], 1, *shape[axis + 1 :])
    return concatenate(shape, *(Array(part.element, slab) for part in parts), dimension=axis)


def pad(shape: Shape, x: Array, filler: Array, *, padding_config: Any) -> Array:
    def element(at: list[Node]) -> Node:
        source, inside = [], []
        for one, length, (low, _, between) in zip(at, x.shape, padding_config, strict=True):
            source.append((one - low) / (between + 1))
            inside += [equal(source[-1] * (between + 1), one - low), within(source[-1], length)]
        return select(_all(inside), x.read(source), filler.element)

    return build(shape, element)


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
        fits = _all([within(start, most + 1) for start, most in zip(starts, room, strict=True)])
        first = select(fits, flat_position(starts, x.shape), -window.size)
        return Array(_updated(x.flat(), window.flat(), [first], combine).element, x.shape)

    def element(at: list[Node]) -> Node:
        offsets = list(map(operator.sub, at, starts))
        inside = [
            equal(one, start) if size == 1 else within(one - start, size)
            for one, start, size in zip(at, starts, window.shape, strict=True)
        ]
        return select(_all(inside), combine(x.element, window.read(offsets)), x.element)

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
        return select(_all(inside), x.read(source), more["fill_value"]) if fills else x.read(source)

    return build(shape, element)


def scatter(
    combine: Callable[[Node, Node], Node], shape: Shape, x: Array, indices: Array, updates: Array, **more: Any
) -> Array:
    numbers, batch_shape = more["dimension_numbers"], indices.shape[:-1]
    if math.prod(batch_shape) > _MOST_UPDATES:
        raise UnsupportedError(f"a scatter with more than {_MOST_UPDATES} indices")
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    sizes = {axis: updates.shape[own] for axis, own in zip(kept, numbers.update_window_dims, strict=True)}
    window_shape = tuple(sizes.get(axis, 1) for axis in range(len(shape)))

    def window(batch: list[Node], at: list[Node]) -> Node:
        inner, outer = iter(at[axis] for axis in kept), iter(batch)
        axes = range(len(updates.shape))
        return updates.read([next(inner if axis in numbers.update_window_dims else outer) for axis in axes])

    for place in np.ndindex(batch_shape):
        batch, starts = [constant(one, INDEX) for one in place], [constant(0, INDEX)] * len(shape)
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
        x = _updated(x, build(window_shape, functools.partial(window, batch)), starts, combine)
    return x
