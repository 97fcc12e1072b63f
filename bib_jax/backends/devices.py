"""The cores and devices that this process may use."""

import concurrent.futures
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from bib_jax.inputs.tables import once_per_table
from bib_jax.numerics.precision import is_double

_AXIS = "devices"


def local_devices() -> list[Any]:
    """The devices to use: all of the first one's kind, unless the caller has chosen one."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        devices = jax.local_devices(backend=chosen)
        return [one for one in devices if one.device_kind == devices[0].device_kind]
    return [chosen]


def on_each_device(function: Callable[[Any, Any], Any], devices: Sequence[Any]) -> Callable[[Any, Any], Any]:
    """`function(common, own)` as one program for all these devices, so that it is compiled once.

    The devices' arrays in `own`, and in the results, follow each other along the first axis.
    """
    if len(devices) == 1:
        return function
    split, mesh = jax.P(_AXIS), jax.sharding.Mesh(devices, _AXIS)
    return jax.shard_map(function, mesh=mesh, in_specs=(jax.P(), split), out_specs=split, check_vma=False)


def copied_to(devices: Sequence[Any], tree: Any) -> Any:
    """Arrays on each of these devices, at the present precision."""
    place = jax.NamedSharding(jax.sharding.Mesh(devices, _AXIS), jax.P()) if len(devices) > 1 else devices[0]
    return jax.tree.map(lambda leaf: _copy(leaf, place, is_double()), tree)


@once_per_table
def _copy(leaf: Any, place: Any, double: bool) -> Any:
    # JAX remembers a NumPy array at the first precision that it met, so it gets a copy.
    values = np.asarray(leaf)
    return jax.device_put(values.astype(jax.dtypes.canonicalize_dtype(values.dtype)), place)


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def thread_pool() -> concurrent.futures.ThreadPoolExecutor:
    """Kept between batches: each new thread would leave more of the heap in pieces.

    It grows when all its threads are busy, so that one caller never queues behind another.
    """
    return concurrent.futures.ThreadPoolExecutor(sys.maxsize, thread_name_prefix="bib_jax")
