"""A random order of many items that needs no memory: each place's item is worked out from a key."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.numerics.random import Words

_GOLDEN = 0x9E3779B9
_ROUNDS = {2**10: 24, 2**16: 6, math.inf: 4}
"""For up to so many items. Few items have few possible digits, and need more rounds to be well mixed."""


@functools.partial(jax.jit, static_argnames="count")  # Every point of a grid would trace it again.
def shuffled(place: Array, count: int, words: Words) -> Array:
    """The item at this place, in the order of 0 to `count` − 1 that two random `words` choose.

    A Feistel network writes a number as two digits, and adds a hash of each to the other in turn. Every such
    step can be undone, so no two places get the same item. The digits can hold a few more numbers than
    `count`, and a result among those goes through the network again.
    """
    first_base = math.isqrt(count - 1) + 1
    bases = np.uint32(first_base), np.uint32(-(-count // first_base))
    rounds = next(rounds for most, rounds in _ROUNDS.items() if count <= most)

    def mixed(number: Array) -> Array:
        digits = [number // bases[1], number % bases[1]]
        for round in range(rounds):
            changed, salt = round % 2, np.uint32((round + 1) * _GOLDEN % 2**32)
            hashed = _hashed((digits[1 - changed] + words[0] + salt) * np.uint32(_GOLDEN) ^ words[1])
            total = digits[changed] + ((hashed >> 16) * bases[changed] >> 16)
            digits[changed] = jnp.where(total < bases[changed], total, total - bases[changed])
        return digits[0] * bases[1] + digits[1]

    first = mixed(jnp.minimum(place, count - 1).astype(jnp.uint32))
    return lax.while_loop(lambda item: item >= count, mixed, first).astype(jnp.int32)


def _hashed(word: Array) -> Array:
    """MurmurHash3's finaliser, less its last shift, which changes only the low bits."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    return (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
