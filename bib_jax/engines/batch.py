"""Running any number of runs from the host: in tiles, over all cores or devices, in short segments."""

import concurrent.futures
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from bib_jax.core import random
from bib_jax.core.compiling import FAST_TO_COMPILE, FAST_TO_RUN
from bib_jax.core.parts import replace
from bib_jax.core.progress import progress
from bib_jax.engines.tiles import Points, Tile

_SEGMENT_SECONDS = 0.2
"""Ctrl-C cannot stop a computation, so none is allowed to last much longer than this."""


class Engine(Protocol):
    """Pure functions on a tile. Hashable, since it is a static argument of their compilation."""

    @property
    def name(self) -> str: ...
    @property
    def platform(self) -> str: ...
    def __hash__(self) -> int: ...
    def width(self, arms: int) -> int: ...
    def start(self, tile: Tile) -> Any: ...
    def advance(self, tile: Tile, carry: Any, amount: Any, /) -> tuple[Any, Any]: ...
    def finish(self, tile: Tile, carry: Any, /) -> dict[str, Any]: ...


@dataclasses.dataclass(frozen=True)
class Batch:
    """Run number `run[i]` of `seed` at point `point[i]`, for each i. The last checkpoint is the horizon."""

    engine: Engine
    double: bool
    points: Points
    point: np.ndarray
    run: np.ndarray
    seed: int
    checkpoints: np.ndarray


@functools.cache
def compiled(engine: Engine) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The engine's three functions under `jit`. The first also puts the tile on the device."""

    def start(tile: Tile) -> tuple[Tile, Any]:
        return tile, engine.start(tile)

    fast = FAST_TO_RUN if engine.platform == "cpu" else {}
    return (
        jax.jit(start, compiler_options=FAST_TO_COMPILE),
        jax.jit(engine.advance, donate_argnums=1, compiler_options=fast),
        jax.jit(engine.finish, compiler_options=FAST_TO_COMPILE),
    )


def local_devices() -> list[Any]:
    """The devices to use: all of the default kind, unless the caller has chosen one."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def worker_count() -> int:
    """How many tiles run at once: one per device, or per usable core on a CPU."""
    devices = local_devices()
    if devices[0].platform != "cpu":
        return len(devices)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores, len(devices))


@functools.cache
def thread_pool(workers: int) -> concurrent.futures.ThreadPoolExecutor:
    """Kept between batches: each new thread would leave more of the heap in pieces."""
    return concurrent.futures.ThreadPoolExecutor(workers, thread_name_prefix="bib_jax")


def execute(batch: Batch) -> dict[str, np.ndarray]:
    """The engine's results for every run of the batch, with runs on the first axis."""
    job = _Job(batch)
    devices = local_devices()
    workers = min(worker_count(), job.tiles)
    pool = thread_pool(worker_count())
    try:
        with progress("Simulating") as report:
            pending = {pool.submit(job.work, devices[worker % len(devices)]) for worker in range(workers)}
            while pending:
                finished, pending = concurrent.futures.wait(pending, 0.1, concurrent.futures.FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(job.share_done())
    finally:
        job.cancelled.set()
    return job.results


class _Job:
    """What the worker threads of one batch share."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.width = batch.engine.width(batch.points[0].arms)
        self.tiles = -(-len(batch.run) // self.width)
        self.results: dict[str, np.ndarray] = {}
        self.cancelled = threading.Event()
        self._queue = iter(range(self.tiles))
        self._lock = threading.Lock()
        self._finished = 0
        self._under_way: dict[int, float] = {}
        self._compiled: set[tuple[Any, Any]] = set()

    def share_done(self) -> float:
        return (self._finished + sum(self._under_way.copy().values())) / self.tiles

    def work(self, device: Any) -> None:
        start, advance, finish = compiled(self.batch.engine)
        with jax.default_device(device):
            shared = {}
            for double in {self.batch.double, True}:
                with jax.enable_x64(double):
                    # JAX remembers a NumPy array by identity, at the first precision it met: so, a copy.
                    shared[double] = jax.device_put([np.array(leaf) for leaf in self.batch.points.shared])
            amount = 256
            for index in self._queue:
                tile = self._tile(index)
                with jax.enable_x64(self.batch.double):
                    on_device, carry = self._call(
                        device, start, replace(tile, shared=shared[self.batch.double])
                    )
                    share = 0.0
                    while share < 1:
                        if self.cancelled.is_set():
                            return
                        began = time.perf_counter()
                        carry, done = self._call(device, advance, on_device, carry, amount)
                        self._under_way[index] = share = float(done)
                        pace = _SEGMENT_SECONDS / (time.perf_counter() - began)
                        if share < 1 or pace < 1:
                            amount = int(np.clip(amount * min(pace, 32), 16, 2**30))
                with jax.enable_x64(True):
                    self._keep(index, self._call(device, finish, replace(tile, shared=shared[True]), carry))

    def _call(self, device: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a jitted function; the first call goes alone, or each thread would compile its own copy."""
        if (device, function) in self._compiled:
            return function(*arguments)
        with self._lock:
            results = function(*arguments)
            self._compiled.add((device, function))
            return results

    def _tile(self, index: int) -> Tile:
        batch = self.batch
        # A last, short tile repeats its last run.
        lanes = np.minimum(np.arange(index * self.width, (index + 1) * self.width), len(batch.run) - 1)
        keys = random.run_words(batch.seed, batch.run[lanes])
        own = [leaf.take(batch.point[lanes], axis=-1) for leaf in batch.points.own]
        return Tile(own, [], keys, batch.checkpoints, batch.points.layout)

    def _keep(self, index: int, results: dict[str, Any]) -> None:
        total, first = len(self.batch.run), index * self.width
        results = {name: np.asarray(values).T for name, values in results.items()}
        with self._lock:
            for name, values in results.items():
                if name not in self.results:
                    self.results[name] = np.empty((total, *values.shape[1:]), values.dtype)
                self.results[name][first : first + self.width] = values[: total - first]
            del self._under_way[index]
            self._finished += 1
