"""A run's own account of why it gave NaN. A compiled run cannot raise an error, so the host raises it."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


class Fault(eqx.Module):
    """Something that can go wrong at a retraining. An agent keeps it anywhere in its state.

    Attributes:
        retraining: the number of the first retraining at which it went wrong, or 0.
        message: what to tell the user, with `{retraining}` in place of that number.
    """

    retraining: Array
    message: str = eqx.field(static=True)

    @classmethod
    def none(cls, message: str) -> Self:
        return cls(jnp.zeros((), int), message)

    @property
    def happened(self) -> Array:
        return self.retraining > 0

    def noting(self, goes_wrong: bool | Array, retraining: Array) -> Self:
        """After this retraining."""
        return type(self)(jnp.where(goes_wrong & ~self.happened, retraining, self.retraining), self.message)


def faults_in(state: Any) -> list[Fault]:
    """All the faults that a state keeps, whether they happened or not."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Fault))
    return [node for node in nodes if isinstance(node, Fault)]
