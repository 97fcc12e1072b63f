"""Refusing a value or a gradient that would be silently wrong, and estimating a gradient from values."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from bib_jax.numerics.precision import namespace, standard_promotion
from bib_jax.numerics.types import Scalar


def without_gradient(value: Array, inputs: Any, reason: str) -> Array:
    """`value`, unchanged; but differentiating it with respect to `inputs` raises a ValueError."""

    @jax.custom_vjp
    def zero(inputs: Any) -> Array:
        return jnp.zeros((), value.dtype)

    def backward(_: None, cotangent: Any) -> tuple[None]:
        if isinstance(cotangent, SymbolicZero):  # The caller differentiates another output.
            return (None,)
        raise ValueError(reason)

    zero.defvjp(lambda _: (jnp.zeros((), value.dtype), None), backward, symbolic_zeros=True)
    traced = _traced_floats(inputs)
    return value + zero(traced) if traced else value


def nan_with(value: Array, inputs: Any) -> Array:
    """`value`; but it and its gradient are NaN if one of the `inputs` is, which no check sees under `jit`."""
    flags = [jnp.isnan(leaf).any() for leaf in _traced_floats(inputs)]
    return value * jnp.where(jnp.stack(flags).any(), jnp.nan, 1.0) if flags else value


def _traced_floats(tree: Any) -> list[Array]:
    return [x for x in jax.tree.leaves(tree) if isinstance(x, jax.core.Tracer) and eqx.is_inexact_array(x)]


@standard_promotion()
def antithetic(measure: Callable[[Any], Any], directions: Any, bandwidth: Scalar) -> tuple[Any, Any]:
    """Estimates of a function's mean under normal offsets, and of that mean's gradient.

    For each direction ε it measures f₊ and f₋ at the offsets ±bandwidth · ε. The mean of
    (f₊ − f₋) ε / (2 · bandwidth) is an unbiased estimate of the gradient.

    Args:
        measure: from offsets of shape (2, pairs, ..., size) to the function's values there.
        directions: standard normal draws, shape (pairs, ..., size).
        bandwidth: the offsets' standard deviation.
    """
    values = measure(namespace(directions, bandwidth).stack([directions, -directions]) * bandwidth)
    slope = ((values[0] - values[1])[..., None] * directions).mean(axis=0) / (2 * bandwidth)
    return values.mean(axis=(0, 1)), slope
