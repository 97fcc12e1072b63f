"""Factorising matrices without the hang of jaxlib 0.10.

On a CPU, its LAPACK calls share a batch of matrices out among the threads that they themselves run in. So one
such call on each core waits for ever.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array
from jax.custom_batching import sequential_vmap

T = TypeVar("T")

BATCHES_CAN_HANG = jax.__version_info__ < (0, 11)


def one_matrix_at_a_time(function: Callable[[Array], T]) -> Callable[[Array], T]:
    """A function of one matrix that `vmap` turns into a loop, wherever a batched call could hang."""
    looped = jax.custom_jvp(sequential_vmap(function))
    looped.defjvp(functools.partial(jax.jvp, function))  # That loop has no reverse derivative of its own.

    @functools.wraps(function)
    def safe(matrix: Array) -> T:
        return (looped if BATCHES_CAN_HANG and jax.default_backend() == "cpu" else function)(matrix)

    return safe
