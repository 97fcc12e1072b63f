"""Small operations on pytrees and batches."""

import dataclasses
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.numerics.types import State

T = TypeVar("T")


def replace(module: T, **changes: Any) -> T:
    """A copy with some fields changed, static ones too, and without running any check."""
    # Not `copy.copy`: Equinox would take the copy for a module under construction, and keep it for ever.
    changed = object.__new__(type(module))
    object.__setattr__(changed, "__dict__", vars(module) | changes)
    return changed


def default_of(spec: dataclasses.Field) -> Any:
    """A field's default, or `dataclasses.MISSING`."""
    return spec.default if spec.default_factory is dataclasses.MISSING else spec.default_factory()


def select(condition: Array, chosen: State, otherwise: State) -> State:
    """`chosen` if `condition`, else `otherwise`, for two states of one structure."""
    return jax.tree.map(lambda a, b: b if a is b else jnp.where(condition, a, b), chosen, otherwise)


def as_arrays(tree: T) -> T:
    """The tree with every leaf an array of a definite type, as the state of a loop must be."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


def is_number(tree: Any) -> Any:
    """The tree with a flag for each leaf. The Python numbers in Equinox's layers are settings, such as a
    dropout rate, on which those layers branch. So they do not count."""

    def flags(node: Any) -> Any:
        return jax.tree.map(eqx.is_array, node) if is_layer(type(node)) else eqx.is_array_like(node)

    return jax.tree.map(flags, tree, is_leaf=lambda node: is_layer(type(node)))


def is_layer(kind: type) -> bool:
    """Whether a class is one of Equinox's layers."""
    return any(base.__module__.startswith("equinox.nn") for base in kind.__mro__)


class Split(eqx.Module):
    """Any pytree in a form that `jit` takes: its `numbers`, and the `rest`, such as activation functions."""

    numbers: list[Array]
    rest: Any = eqx.field(static=True)

    @classmethod
    def of(cls, tree: Any) -> "Split":
        leaves, structure = jax.tree.flatten(tree)
        pairs = list(zip(leaves, jax.tree.leaves(is_number(tree)), strict=True))
        others = tuple(None if counts else leaf for leaf, counts in pairs)
        return cls([leaf for leaf, counts in pairs if counts], (structure, others))

    def joined(self) -> Any:
        (structure, others), numbers = self.rest, iter(self.numbers)
        return jax.tree.unflatten(structure, [next(numbers) if leaf is None else leaf for leaf in others])


def padded_blocks(count: int, size: int) -> np.ndarray:
    """The indices below `count` in rows of `size`, the last one repeated, so that one compilation serves."""
    return np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
