"""Factorising and solving with small matrices, in plain JAX that the kernel already knows.

These are the textbook's scalar loops. They vectorise because each lane holds another run's matrix.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.backends.interface import UnsupportedError

LARGEST = 32
"""For a larger matrix XLA's libraries are the better choice."""


def _on_matrices(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extend a function of matrices to stacks of them."""

    @functools.wraps(function)
    def on_stacks(*stacks: Array, **options: Any) -> Any:
        rows, columns = stacks[0].shape[-2:]
        if max(rows, columns) > LARGEST:
            raise UnsupportedError(
                f"{function.__name__} of {rows} × {columns}, only up to {LARGEST} × {LARGEST}"
            )
        if stacks[0].ndim == 2:
            return function(*stacks, **options)
        return lax.map(lambda each: on_stacks(*each, **options), stacks)

    return on_stacks


def _for(start: Any, stop: Any, step: Callable[[Array, Any], Any], first: Any) -> Any:
    """A loop with an unsigned counter, which JAX does not test for being negative."""
    return lax.fori_loop(jnp.uint32(start), jnp.uint32(stop), step, first)


@_on_matrices
def cholesky(a: Array) -> Array:
    """`a` with the L of L Lᵀ = `a` in its lower triangle; or NaN, if `a` is not positive definite."""

    def column(j: Array, lower: Array) -> Array:
        def entry(i: Array, lower: Array) -> Array:
            rest = _for(0, j, lambda k, rest: rest - lower[i, k] * lower[j, k], lower[i, j])
            return lower.at[i, j].set(lax.cond(i == j, jnp.sqrt, lambda rest: rest / lower[j, j], rest))

        return _for(j, len(a), entry, lower)

    lower, diagonal = _for(0, len(a), column, a), jnp.arange(len(a))
    return jnp.where((lower[diagonal, diagonal] > 0).all(), lower, jnp.nan)


@_on_matrices
def triangular_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool
) -> Array:
    """The x with a x = b, or x a = b, by substitution. Only one triangle of `a` is read."""
    transposed, size = transpose_a == left_side, len(a)
    forwards, b = lower != transposed, b if left_side else b.T

    def row(done: Array, x: Array) -> Array:
        i = done if forwards else size - 1 - done
        first, stop = (0, i) if forwards else (i + 1, size)
        rest = _for(first, stop, lambda k, rest: rest - (a[k, i] if transposed else a[i, k]) * x[k], b[i])
        return x.at[i].set(rest if unit_diagonal else rest / a[i, i])

    x = _for(0, size, row, jnp.zeros_like(b))
    return x if left_side else x.T


@_on_matrices
def lu(a: Array) -> tuple[Array, Array, Array]:
    """Elimination with partial pivoting: both factors in one matrix, the pivots, and the rows' order."""
    rows, columns = (lax.iota(jnp.uint32, length) for length in a.shape)

    def eliminate(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, pivots, order = state
        pivot = lax.argmax(jnp.where(rows >= k, abs(a[:, k]), -1), 0, jnp.uint32)

        def swapped(x: Array) -> Array:
            top, other = lax.optimization_barrier((x[pivot], x[k]))
            return lax.optimization_barrier(x.at[pivot].set(other).at[k].set(top))

        a, order = jax.tree.map(swapped, (a, order))
        factors = lax.optimization_barrier(a[:, k] / jnp.where(a[k, k] == 0, 1, a[k, k]))[:, None]
        below = jnp.where(columns == k, factors, a - factors * a[k])
        a = jnp.where((rows[:, None] > k) & (columns >= k), below, a)
        return a, pivots.at[k].set(pivot.astype(jnp.int32)), order

    steps = min(a.shape)
    return _for(0, steps, eliminate, (a, jnp.zeros(steps, jnp.int32), rows.astype(jnp.int32)))
