"""Which arithmetic is in use: NumPy's or JAX's, in 32 or 64 bits."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a placeholder of `jit`, `vmap` or `grad`, and so cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> ModuleType:
    """NumPy for concrete values, which keeps float64 whatever JAX's precision; otherwise `jax.numpy`."""
    return jnp if is_traced(*trees) else np


def is_double() -> bool:
    """Whether JAX computes in 64 bits here."""
    return jnp.result_type(float) == np.float64


def real(value: Any) -> jax.Array:
    """A count or a mask as floats. Under `jax_numpy_dtype_promotion="strict"` JAX does not convert them."""
    return jnp.asarray(value, dtype=float)


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """JAX's usual promotion of ranks and types, whatever the caller has set. It is also a decorator.

    It is for code that broadcasts freely, or calls optax. A round needs neither, and so is traced under the
    caller's own rules.
    """
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
