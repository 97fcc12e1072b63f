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

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.graph import BOOL, INDEX, Node, constant, equal, select
from bib_jax.backends.kernel.passes import compiler_pass

Shape = tuple[int, ...]
_CHEAP = 16
"""An element that costs more instructions than this is stored, not computed again for each reader."""
_OFTEN, _LARGE = 4, 128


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


@compiler_pass
def store_costly_matrices(x: Array, readers: int) -> Array | None:
    """A large matrix that several operations read is computed once, if its elements are costly."""
    is_large = len(x.shape) > 1 and x.size >= _LARGE and x.element.dtype.kind == "f"
    return x.stored() if is_large and readers > 1 and graph.cost(x.element, x.position) > _CHEAP else None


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


def all_of(conditions: Sequence[Node]) -> Node:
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
        return select(all_of(inside), x.read(source), filler.element)

    return build(shape, element)
