"""XLA options for the programs that host functions compile. They affect only a CPU."""

import jax

FAST_TO_RUN = {"xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner"}
"""Older XLA drops `computed_once` before it fuses kernels, which costs a factor of five."""

FAST_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""For programs of many small kernels, which take longer to compile than to run. This halves that time."""
