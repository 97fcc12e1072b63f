"""Counting up to 1,023 pulls three arms to a word, which saves a twentieth of a round's time on a CPU."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

_BITS, _PER_WORD = 10, 3


class PackedPulls(eqx.Module):
    """Arm i's count is in `words[i // 3]`. Any further axes of `words` are lanes."""

    words: Array

    @classmethod
    def zero(cls, arms: int, lanes: int) -> Self:
        return cls(jnp.zeros((-(-arms // _PER_WORD), lanes), jnp.uint32))

    def plus(self, arm: Array) -> Self:
        """With one more pull, for one run. Other words count it in two spare bits, which nothing reads."""
        place = arm.astype(jnp.uint32) - _PER_WORD * lax.iota(jnp.uint32, len(self.words))
        return type(self)(self.words + (jnp.uint32(1) << _BITS * jnp.minimum(place, _PER_WORD)))

    def unpacked(self, arms: int) -> Array:
        """The counts, shape (arms, lanes)."""
        shifts = _BITS * lax.iota(jnp.uint32, _PER_WORD)[:, None]
        counts = (self.words[:, None] >> shifts) & (2**_BITS - 1)
        return counts.reshape(-1, counts.shape[-1])[:arms].astype(int)
