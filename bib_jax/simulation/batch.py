"""Running any number of runs from the host: in tiles, over all cores or devices, in short segments."""

import concurrent.futures
import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bib_jax.backends.backend import describe_failure, warn_of_failure
from bib_jax.backends.compiling import loop_jit, quick_jit
from bib_jax.backends.devices import local_devices, thread_pool, worker_count
from bib_jax.model.holding import advice_to_hold
from bib_jax.model.streams import run_words
from bib_jax.numerics.trees import replace
from bib_jax.simulation.driver import Carry, Driver
from bib_jax.simulation.progress import progress
from bib_jax.simulation.tiles import Points, Tile

_SEGMENT_SECONDS = 0.2
"""Ctrl-C cannot stop a computation, so none is allowed to last much longer than this."""
_TRACED_FIELDS = (
    "a part's numbers and state are traced, so Python cannot branch on them or use them as a shape; use "
    "jnp.where, or make such a field static, as in `window: int = eqx.field(static=True, default=50)`"
)


@dataclasses.dataclass(frozen=True)
class Batch:
    """Runs to make: for each i, run number `run[i]` of `seed`, at point `point[i]` of `points`.

    All points have `arms` arms. `checkpoints` are increasing rounds, and the last is the horizon.
    """

    driver: Driver
    double: bool
    points: Points
    arms: int
    point: np.ndarray
    run: np.ndarray
    seed: int
    checkpoints: np.ndarray


@functools.cache
def compiled(driver: Driver) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The driver's three functions under `jit`. The first also puts the tile on the device."""

    def start(tile: Tile, runs: int) -> tuple[Tile, Carry]:
        return tile, driver.start(tile, runs)

    return quick_jit(start), loop_jit(driver.advance), quick_jit(driver.finish)


def execute(batch: Batch) -> dict[str, Any]:
    """The batch's results, with runs on the first axis; and under `"backend"`, a `Choice`."""
    try:
        return _execute(batch)
    except jax.errors.JaxRuntimeError as error:  # Only now can it show that a kernel does not launch.
        if (backend := batch.driver.backend).name != "auto":
            raise
        on_xla = dataclasses.replace(batch.driver, backend=dataclasses.replace(backend, name="xla"))
        return _execute(dataclasses.replace(batch, driver=on_xla)) | {
            "backend": warn_of_failure(describe_failure(error))
        }


def _execute(batch: Batch) -> dict[str, Any]:
    runner = _TileRunner(batch)
    devices = local_devices()
    count = min(worker_count(), runner.tiles)
    pool = thread_pool()
    try:
        with progress("Simulating") as report:
            setup = batch.points.layout.join([leaf[..., 0] for leaf in batch.points.own], batch.points.shared)
            report.advise(advice_to_hold(setup.environment, setup.agent))
            pending = {pool.submit(runner.work, devices[worker % len(devices)]) for worker in range(count)}
            while pending:
                finished, pending = concurrent.futures.wait(pending, 0.1, concurrent.futures.FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(runner.share_done())
    finally:
        runner.cancelled.set()
    return runner.results


class _TileRunner:
    """The threads that run one batch. Each takes the next tile, and advances it in short segments."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        group = batch.driver.backend.group
        each = math.ceil(len(batch.run) / worker_count())
        self.width = batch.driver.width(batch.arms, each)
        # Tiles of one size, a whole number of them for each worker, so that all finish together.
        self.runs_per_tile = group * math.ceil(each / math.ceil(each / self.width) / group)
        self.tiles = math.ceil(len(batch.run) / self.runs_per_tile)
        self.results: dict[str, Any] = {}
        self.cancelled = threading.Event()
        self._queue = iter(range(self.tiles))
        self._lock = threading.Lock()
        self._finished = 0
        self._under_way: dict[int, float] = {}
        self._compiled: set[tuple[Any, Any]] = set()

    def share_done(self) -> float:
        shares = np.array(list(self._under_way.values()))
        if self.batch.driver.engine.uneven:  # Leaps grow, so their cost goes with the log of the rounds.
            horizon = self.batch.checkpoints[-1]
            shares = np.log1p(shares * horizon) / np.log1p(horizon)
        return (self._finished + shares.sum()) / self.tiles

    def work(self, device: Any) -> None:
        start, advance, finish = compiled(self.batch.driver)
        with jax.default_device(device):
            shared = {}
            for double in {self.batch.double, True}:
                with jax.enable_x64(double):
                    # JAX remembers a NumPy array at the first precision that it met, so pass a copy.
                    shared[double] = jax.device_put([np.array(leaf) for leaf in self.batch.points.shared])
            amount = 256
            for index in self._queue:
                first = index * self.runs_per_tile
                runs = np.arange(first, min(first + self.runs_per_tile, len(self.batch.run)))
                tile = self._tile(runs)
                with jax.enable_x64(self.batch.double):
                    on_device, carry = self._call(
                        device, start, replace(tile, shared=shared[self.batch.double]), len(runs)
                    )
                    share = 0.0
                    while share < 1:
                        if self.cancelled.is_set():
                            return
                        began = time.perf_counter()
                        carry, done, self.results["backend"] = self._call(
                            device, advance, on_device, carry, amount
                        )
                        self._under_way[index] = share = float(done)
                        pace = _SEGMENT_SECONDS / (time.perf_counter() - began)
                        if share < 1 or pace < 1:
                            amount = int(np.clip(amount * min(pace, 64), 16, 2**30))
                with jax.enable_x64(True):
                    self._keep(
                        index, runs, self._call(device, finish, replace(tile, shared=shared[True]), carry)
                    )

    def _call(self, device: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a jitted function; the first call goes alone, or each thread would compile its own copy."""
        if (device, function) in self._compiled:
            return function(*arguments)
        with self._lock:
            try:
                results = function(*arguments)
            except TypeError as error:
                if "tracer" not in repr(error).lower():
                    raise
                raise TypeError(f"{_TRACED_FIELDS}\n\n{error}") from error
            self._compiled.add((device, function))
            return results

    def _tile(self, runs: np.ndarray) -> Tile:
        batch = self.batch
        lanes = runs.take(np.arange(self.width), mode="clip")  # Spare lanes repeat the last run.
        keys = run_words(batch.seed, batch.run[lanes])
        own = [leaf.take(batch.point[lanes], axis=-1) for leaf in batch.points.own]
        return Tile(own, [], keys, batch.checkpoints, batch.points.layout)

    def _keep(self, index: int, runs: np.ndarray, results: dict[str, Any]) -> None:
        results = {name: np.asarray(values).T for name, values in results.items()}
        with self._lock:
            for name, values in results.items():
                if name not in self.results:
                    self.results[name] = np.empty((len(self.batch.run), *values.shape[1:]), values.dtype)
                self.results[name][runs] = values[: len(runs)]
            del self._under_way[index]
            self._finished += 1
