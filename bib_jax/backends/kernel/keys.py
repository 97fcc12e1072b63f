"""The primitives of `jax.random`. A key's two words are held as one of 64 bits, the first on top."""

import math
from typing import Any

import jax
import numpy as np

from bib_jax.backends.interface import UnsupportedError
from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.arrays import Array, Shape, build
from bib_jax.backends.kernel.graph import INDEX, Node, constant, select
from bib_jax.numerics.random import threefry


def _joined(high: Node, low: Node) -> Node:
    return graph.node("pair", np.uint64, high, low)


def _halves(key: Node) -> tuple[Any, Any]:
    return (key["high"], key["low"]) if key.op == "pair" else ((key >> 32).to(np.uint32), key.to(np.uint32))


def wrap(shape: Shape, words: Array) -> Array:
    return build(shape, lambda at: _joined(*(words.read([*at, constant(half, INDEX)]) for half in (0, 1))))


def unwrap(shape: Shape, keys: Array) -> Array:
    return build(shape, lambda at: select(at[-1] < 1, *_halves(keys.read(at[:-1]))))


def seed(shape: Shape, numbers: Array) -> Array:
    """A seed of under 64 bits is widened to 32, and is the second word."""
    number = numbers.element
    return Array((number if number.dtype.itemsize == 8 else number.to(np.uint32)).to(np.uint64), shape)


def fold_in(key: Node, number: Node) -> Node:
    return _joined(*threefry(_halves(key), constant(0, np.uint32), number.to(np.uint32)))  # type: ignore[arg-type]


def split(whole: Shape, keys: Array, /, *, shape: Shape) -> Array:
    """Each key, folded with every position of an array of this `shape`."""
    if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        raise UnsupportedError("jax.random without jax_threefry_partitionable")
    hashed = build((keys.size, math.prod(shape)), lambda at: fold_in(keys.flat().read(at[:1]), at[1]))
    return Array(hashed.element, whole)


def bits(whole: Any, keys: Array, /, *, bit_width: int, shape: Shape, num_streams: int = 0) -> Any:
    """From JAX 0.12 there is a list of results, one for each stream."""
    if num_streams:
        return [bits(whole[0], keys, bit_width=bit_width, shape=shape)]
    word = split(whole, keys, shape=shape).element
    high, low = _halves(word)
    return Array(word if bit_width == 64 else (high ^ low).to(f"u{bit_width // 8}"), whole)
