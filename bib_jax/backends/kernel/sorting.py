"""Sorting, in plain JAX that the kernel already knows."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.backends.interface import UnsupportedError
from bib_jax.numerics.types import AnyArray

_WRITTEN_OUT = 12
"""A network for up to this many elements needs no loop."""


def total_order(x: Array) -> Array:
    """Integers in the order of `x`. For floats that is −NaN, −∞, …, −0, 0, …, ∞, NaN."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = x.view(f"i{x.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def sort(*operands: Array, dimension: int, num_keys: int, is_stable: bool) -> list[Array]:
    """A stable sort, in which both zeros are equal and NaN comes last."""
    if not is_stable and len(operands) > num_keys:
        raise UnsupportedError("a sort with stable=False, for which XLA has its own order of ties")

    def key(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.floating):
            x = jnp.where(x == 0, 0, jnp.where(jnp.isnan(x), jnp.nan, x))
        return total_order(x)

    rows = [jnp.moveaxis(x, dimension, -1) for x in operands]
    order = _order([key(x) for x in rows[:num_keys]])
    return [jnp.moveaxis(jnp.take_along_axis(x, order, -1, mode="clip"), -1, dimension) for x in rows]


def top_k(x: Array, *, k: int, axis: int) -> list[Array]:
    """The largest elements and their places. Of equal ones, the first comes first."""
    rows = jnp.moveaxis(x, axis, -1)
    key = ~total_order(rows)
    order = _first(key, k) if k < len(_masks(rows.shape[-1])) / 2 else _order([key])[..., :k]
    return [jnp.moveaxis(one, -1, axis) for one in (jnp.take_along_axis(rows, order, -1, mode="clip"), order)]


def _places(x: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1)


def _first(key: Array, count: int) -> Array:
    """The start of `_order([key])`, by finding one minimum after another."""

    def take_next(left: Array, _: None) -> tuple[Array, Array]:
        least = jnp.where(left, key, key.max()).min(-1, keepdims=True)
        place = jnp.where(left & (key == least), _places(key), key.shape[-1]).min(-1)
        return left & (_places(key) != place[..., None]), place

    return jnp.moveaxis(lax.scan(take_next, jnp.ones(key.shape, bool), length=count)[1], 0, -1)


def _order(keys: list[Array]) -> Array:
    """The places that sort the last axis, by Batcher's bitonic network. Which elements it compares does not
    depend on their values, so all the runs of a group take the same steps."""
    length = keys[0].shape[-1]
    places, state = lax.iota(jnp.int32, length), [*keys, _places(keys[0])]

    def exchange(own: list[Array], mask: AnyArray) -> list[Array]:
        partners = jnp.where(places ^ mask < length, places ^ mask, places)
        theirs = [jnp.take(x, partners, axis=-1, mode="clip") for x in own]
        is_less = theirs[-1] < own[-1]
        for other, one in zip(theirs[-2::-1], own[-2::-1], strict=True):
            is_less = jnp.where(other == one, is_less, other < one)
        swaps = is_less == (places < partners)
        return lax.optimization_barrier([jnp.where(swaps, *pair) for pair in zip(theirs, own, strict=True)])

    if length <= _WRITTEN_OUT:
        return functools.reduce(exchange, _masks(length), state)[-1]
    return lax.scan(lambda own, mask: (exchange(own, mask), None), state, _masks(length))[0][-1]


def _masks(length: int) -> np.ndarray:
    """In each stage, place i is compared with place i XOR mask, and the lower place gets the lesser."""
    merges = range(max(length - 1, 0).bit_length())
    stages = [[2 ** (merge + 1) - 1, *(2**bit for bit in reversed(range(merge)))] for merge in merges]
    return np.array([mask for masks in stages for mask in masks], np.int32)
