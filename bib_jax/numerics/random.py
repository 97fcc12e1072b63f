"""Counter-based random numbers: a draw is a function of its key alone, whatever the batch.

Written by hand because `jax.random` draws normals at about half this speed on a CPU, and stops at 5.4
deviations in float32. Keys are ordinary JAX keys.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.numerics import elementary
from bib_jax.numerics.types import Key

Words = tuple[Array, Array]
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_DRAW = np.uint32(0xB1B)  # `jax.random` counts from 0 in this word, so its draws never repeat ours.
_BRANCH = np.uint32(0xB1C)


def threefry(key: Words, high: Any, low: Any) -> Words:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), JAX's own cipher, unrolled.

    The words may be NumPy's or the kernel's too. JAX's go through `jit`, which traces the rounds only once.
    """
    is_jax = any(isinstance(word, Array) for word in (*key, high, low))
    return (_traced_rounds if is_jax else _rounds)(key, high, low)


def _rounds(key: Words, high: Any, low: Any) -> Words:
    keys = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    left, right = high + keys[0], low + keys[1]
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            left = left + right
            right = ((right << bits) | (right >> (32 - bits))) ^ left
        left = left + keys[(group + 1) % 3]
        right = right + (keys[(group + 2) % 3] + np.uint32(group + 1))
    return left, right


_traced_rounds = jax.jit(_rounds)


def words_of(key: Key) -> Words:
    """The two 32-bit words of a key."""
    data = jax.random.key_data(key)
    return data[0], data[1]


def key_from(words: Words) -> Key:
    """The key with these two words."""
    return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")


def fold(key: Key, number: int | Array) -> Key:
    """An independent key for each `number` below 2³²."""
    return key_from(threefry(words_of(key), np.uint32(0), jnp.asarray(number).astype(jnp.uint32)))


def branch(key: Key, number: int) -> Key:
    """Derive a key that cannot collide with those of `jax.random.split`, as those of `fold` do."""
    return key_from(threefry(words_of(key), _BRANCH, np.uint32(number)))


def key_at(start: Words, position: int | Array) -> Key:
    """The key at a position of a stream.

    A key is a counter. `normal` and `uniform` hash it when they draw, so making a key costs nothing.
    """
    position = jnp.asarray(position)
    high = start[0] + (position >> 32).astype(jnp.uint32) if position.dtype.itemsize == 8 else start[0]
    return key_from((high, start[1] + position.astype(jnp.uint32)))


def _bits(key: Key, shape: tuple[int, ...]) -> Words:
    counter = lax.iota(np.uint32, math.prod(shape)).reshape(shape) if shape else np.uint32(0)
    return threefry(words_of(key), _DRAW, counter)


def _float(bits: Array) -> Array:
    return bits.astype(jnp.int32).astype(jnp.float32)  # CPUs convert signed integers faster.


def uniform(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """Draw evenly from the open interval (0, 1). It is faster than `jax.random.uniform` in a simulation.

    Args:
        key: a JAX key. Use each key for one draw.
        shape: the shape of the result.

    Examples:
        >>> draws = bib.uniform(jax.random.key(0), (1000,))
        >>> print(f"{draws.mean():.1f}")
        0.5
    """
    bits, _ = _bits(key, shape)
    return ((_float(bits >> 9) + 0.5) * 2.0**-23).astype(float)


def integer_below(key: Key, count: int) -> Array:
    """An int32 in [0, count). Each word's remainder is nearly even, and their sum is far more so."""
    first, second = (word % np.uint32(count) for word in _bits(key, ()))
    return ((first + second) % np.uint32(count)).astype(jnp.int32)


def bernoulli(key: Key, probability: Array) -> Array:
    """1.0 with the given probability, else 0.0; small probabilities resolve to 2⁻³¹."""
    bits, _ = _bits(key, jnp.shape(probability))
    return ((_float(bits >> 1).astype(float) * 2.0**-31 < probability) | (probability >= 1)).astype(float)


def normal(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """Draw from the standard normal distribution, about twice as fast as `jax.random.normal` on a CPU.

    It uses the Box-Muller transform, √(−2 log u) · sin(πv). The draws have float32 resolution at either
    precision, and reach 7.4 standard deviations.

    Args:
        key: a JAX key. Use each key for one draw.
        shape: the shape of the result.

    Examples:
        >>> draws = bib.normal(jax.random.key(0), (10_000,))
        >>> print(f"{draws.std():.1f}")
        1.0
    """
    return _box_muller(*_bits(key, shape)).astype(float)


def normal_pair(key: Key, shape: tuple[int, ...] = ()) -> tuple[Array, Array]:
    """Two independent normal draws for little more than the price of one: the sine and the cosine."""
    first, second = _bits(key, shape)
    radius, angle = _polar(first, second)
    cosine = elementary.sine_pi(0.5 - abs(angle))
    pair = elementary.sine_pi(angle), jnp.where(first & 1 == 0, cosine, -cosine)
    return (radius * pair[0]).astype(float), (radius * pair[1]).astype(float)


@jax.jit
def _box_muller(first: Array, second: Array) -> Array:
    radius, angle = _polar(first, second)
    return radius * elementary.sine_pi(angle)


def _polar(first: Array, second: Array) -> tuple[Array, Array]:
    """A radius, and an angle between −½ and ½. They use every bit but the last of the first word."""
    tail = _float(first >> 1) + (_float(second & 0xFF) + 0.5) * 2.0**-8
    # Scaled first: XLA would move a final factor out of the angle's powers, which would then overflow.
    angle = _float(second >> 8) * 2.0**-24 - (0.5 - 2.0**-25)
    return jnp.sqrt(elementary.minus_two_log(tail, 31)), angle


TIE_BREAKING = "tie_breaking"
"""The scope that declares, in a traced program, that random bits only break a tie."""


@jax.named_scope(TIE_BREAKING)
def pick_below(key: Key, count: Array) -> Array:
    """An integer in [0, count), for a count under 2¹⁶. It is for breaking ties, so it mixes the key as
    MurmurHash3's finaliser does, which is much cheaper than threefry."""
    high, low = words_of(key)
    word, count = (low + _DRAW) ^ high, count.astype(jnp.uint32)
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return (((word >> 16) * count + ((word & 0xFFFF) * count >> 16)) >> 16).astype(jnp.int32)


NOISES = {
    "gaussian": normal,
    "uniform": lambda key, shape=(): (uniform(key, shape) - 0.5) * math.sqrt(12),
    "rademacher": lambda key, shape=(): jnp.where(uniform(key, shape) < 0.5, -1.0, 1.0).astype(float),
}
"""Centred noises of unit variance."""
NOISE_REACH = {"gaussian": math.inf, "uniform": math.sqrt(3), "rademacher": 1.0}
"""The largest magnitude of each."""
