"""The cores and devices that this process may use."""

import concurrent.futures
import functools
import os
import sys
from typing import Any

import jax


def local_devices() -> list[Any]:
    """The devices to use: all of the default kind, unless the caller has chosen one."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count() -> int:
    """How many batches run at once: one per device, or per usable core on a CPU."""
    devices = local_devices()
    if devices[0].platform != "cpu":
        return len(devices)
    return max(usable_cores(), len(devices))


@functools.cache
def thread_pool() -> concurrent.futures.ThreadPoolExecutor:
    """Kept between batches: each new thread would leave more of the heap in pieces.

    It grows when all its threads are busy, so that one caller never queues behind another.
    """
    return concurrent.futures.ThreadPoolExecutor(sys.maxsize, thread_name_prefix="bib_jax")
