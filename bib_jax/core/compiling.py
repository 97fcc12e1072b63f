"""Steering XLA. The options are for the programs that host functions compile, and affect only a CPU."""

import jax
from jax import Array, lax

FAST_TO_RUN = {"xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner"}
"""The first would drop `computed_once` before kernels are fused. The second would spread a kernel over
cores that have tiles of their own, so that two ran no faster than one."""

FAST_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""For programs of many small kernels, which take longer to compile than to run. This halves that time."""


def computed_once(value: Array) -> Array:
    """Stop XLA from repeating a costly expression inside each kernel that reads it."""
    return lax.optimization_barrier(value)
