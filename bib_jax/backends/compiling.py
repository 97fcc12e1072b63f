"""Compiling the host functions' programs, and running them from several threads."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from bib_jax.backends.devices import usable_cores
from bib_jax.numerics.lapack import BATCHES_CAN_HANG

_OPTIONS: dict[str, int] = {
    "xla_cpu_parallel_codegen_split_count": min(usable_cores(), 32),
    # Without this, a loop that reads a ring and then writes to it copies the whole ring in every round.
    "xla_cpu_copy_insertion_use_region_analysis": True,
}
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False

loop_jit = functools.partial(jax.jit, compiler_options=_OPTIONS)
"""`jax.jit` for a host function's program of many small kernels. On a CPU it halves the time to compile."""
quick_jit = functools.partial(jax.jit, compiler_options=_OPTIONS | {"xla_backend_optimization_level": 1})
"""The same with fewer optimisations, for a program that never runs for long."""

_LAPACK = threading.Lock()


@contextlib.contextmanager
def full_precision_products() -> Iterator[None]:
    """Multiply matrices as the kernel does, unless the user has chosen a precision. It is also a decorator.

    On recent GPUs, XLA would by default keep only ten bits of each float32 factor.
    """
    with jax.default_matmul_precision(jax.config.values["jax_default_matmul_precision"] or "highest"):
        yield


def safe_in_threads(program: Any) -> Callable[..., Any]:
    """A jitted `program` that takes turns with others if it calls LAPACK, where a user's batches can hang."""
    if not BATCHES_CAN_HANG:
        return program
    calls_lapack = None

    def call(*arguments: Any) -> Any:
        nonlocal calls_lapack
        if calls_lapack is None:
            calls_lapack = "@lapack_" in program.lower(*arguments).as_text()
        if not calls_lapack:
            return program(*arguments)
        with _LAPACK:
            return jax.block_until_ready(program(*arguments))

    return call
