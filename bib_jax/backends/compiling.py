"""Compiling programs that take longer to compile than to run."""

import functools

import jax

from bib_jax.backends.devices import usable_cores

_OPTIONS: dict[str, int] = {"xla_cpu_parallel_codegen_split_count": min(usable_cores(), 32)}
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False

loop_jit = functools.partial(jax.jit, compiler_options=_OPTIONS)
"""`jax.jit` for a host function's program of many small kernels. On a CPU it halves the time to compile."""
quick_jit = functools.partial(jax.jit, compiler_options=_OPTIONS | {"xla_backend_optimization_level": 1})
"""The same with fewer optimisations, for a program that never runs for long."""
