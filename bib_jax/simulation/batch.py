"""Running any number of runs from the host: in tiles, over all cores or devices, in short segments."""

import concurrent.futures
import dataclasses
import math
import threading
import time
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from bib_jax.backends.backend import describe_failure, warn_of_failure
from bib_jax.backends.devices import copied_to, local_devices, thread_pool, usable_cores
from bib_jax.backends.tiling import Tiling, tiling
from bib_jax.model.capabilities.averaged_feedback import advice_to_hold
from bib_jax.simulation.carry import WINDOW, Carry
from bib_jax.simulation.costs import device_bytes
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.programs import Common, Lanes, Programs
from bib_jax.simulation.progress import progress
from bib_jax.simulation.streams import seed_words
from bib_jax.simulation.tiles import Points

_SEGMENT_SECONDS = 0.2
"""Ctrl-C cannot stop a computation, so none is allowed to last much longer than this."""
_FIXED_SHARE = 0.2
"""But a segment is never so short that starting and ending it take more than this share."""


@dataclasses.dataclass(frozen=True)
class Batch:
    """Runs to make: for each i, run number `run[i]` of `seed`, at point `point[i]` of `points`.

    `checkpoints` are increasing rounds, and the last is the horizon.
    """

    driver: Driver
    double: bool
    points: Points
    point: np.ndarray
    run: np.ndarray
    seed: int
    checkpoints: np.ndarray


def execute(batch: Batch) -> dict[str, Any]:
    """The batch's results, with runs on the first axis; and under `"backend"`, a `Choice`."""
    with Execution(batch) as execution:
        return execution.results()


def tiling_for(programs: Programs, runs: int) -> Tiling:
    """For this process's devices. It refuses runs that are too large for them."""
    devices = local_devices()
    footprint = thread_pool().submit(lambda: programs.footprint).result()  # The caller may be tracing.
    each, cores = (math.ceil(count / len(devices)) for count in (runs, usable_cores()))
    return tiling(devices[0].platform, footprint, each, device_bytes(devices), cores)


class Execution:
    """A batch that runs in the background, from when this is entered until it is done or this is left.

    Each of its threads takes the next tile for every device, and advances those in short segments.
    """

    def __init__(self, batch: Batch, tiles: Tiling | None = None) -> None:
        self._batch, self._devices = batch, local_devices()
        self._programs = Programs.of(
            batch.driver, batch.double, self._devices, batch.points, len(batch.checkpoints)
        )
        self._tiling = tiles or tiling_for(self._programs, len(batch.run))
        self._firsts = range(0, len(batch.run), self._tiling.runs * len(self._devices))
        self._queue = iter(self._firsts)
        self._results: dict[str, Any] = {}
        self._shares: dict[int, float] = {}
        self._finished, self._called = 0, set[Any]()
        self._lock, self._cancelled = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        inputs = thread_pool().submit(self._upload)
        threads = range(min(self._tiling.threads, len(self._firsts)))
        self._pending = {thread_pool().submit(lambda: self._work(*inputs.result())) for _ in threads}
        return self

    def __exit__(self, *error: object) -> None:
        self._cancelled.set()

    def results(self) -> dict[str, Any]:
        """Wait for them; see `execute`."""
        try:
            self._wait()
            return self._results
        except jax.errors.JaxRuntimeError as error:  # Only now can it show that a tile or a launch fails.
            is_too_large = "RESOURCE_EXHAUSTED" in str(error)
            narrower = self._tiling.halved(self._devices[0].platform) if is_too_large else None
            if not narrower and self._batch.driver.backend.name != "auto":
                raise
            reason = describe_failure(error)
        self._cancelled.set()
        concurrent.futures.wait(self._pending)
        self._pending.clear()  # A thread's error refers to its tile, whose memory is needed again.
        if narrower:
            with Execution(self._batch, narrower) as execution:
                return execution.results()
        backend = dataclasses.replace(self._batch.driver.backend, name="xla")
        on_xla = dataclasses.replace(self._batch.driver, backend=backend)
        return execute(dataclasses.replace(self._batch, driver=on_xla)) | {"backend": warn_of_failure(reason)}

    def _wait(self) -> None:
        setup, pending = self._batch.points.setup(0), self._pending
        with progress("Simulating") as report:
            report.advise(advice_to_hold(setup.environment, setup.agent))
            while pending:
                finished, pending = concurrent.futures.wait(pending, 0.1, concurrent.futures.FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(self._share_done())

    def _share_done(self) -> float:
        shares = np.array(list(self._shares.values()))
        if self._batch.driver.engine.uneven:  # Leaps grow, so their cost goes with the log of the rounds.
            horizon = self._batch.checkpoints[-1]
            shares = np.log1p(shares * horizon) / np.log1p(horizon)
        return (self._finished + shares.sum()) / len(self._firsts)

    def _upload(self) -> tuple[Any, Common, Common]:
        """The points with the seed, and what is common in the runs' precision and in float64."""
        batch, room = self._batch, min(self._tiling.width, 2**10)
        while room < batch.points.count:  # Few sizes, since each is compiled apart.
            room *= 4
        own = [leaf.take(np.arange(room), axis=-1, mode="clip") for leaf in batch.points.own]
        common = Common(batch.points.shared, batch.checkpoints)
        with jax.enable_x64(True):
            points, wide = copied_to(self._devices, ((own, seed_words(batch.seed)), common))
        with jax.enable_x64(batch.double):
            return points, wide if batch.double else copied_to(self._devices, common), wide

    def _work(self, points: Any, common: Common, wide_common: Common) -> None:
        batch, programs = self._batch, self._programs
        # Each segment copies an agent's store of rows, so it should play about as many rounds as that holds.
        pace = _Pace(fewest=min(batch.points.setup(0).rows_needed or 16, 2**16))
        with jax.default_device(self._devices[0]):
            for first in self._queue:
                edges = np.minimum(
                    first + self._tiling.runs * np.arange(len(self._devices) + 1), len(batch.run)
                )
                with jax.enable_x64(True):
                    numbers = self._lanes_of(batch.point, edges), self._lanes_of(batch.run, edges)
                    lanes, wide_lanes = self._call(programs.lanes, points, numbers)
                with jax.enable_x64(batch.double):
                    carry = self._call(programs.start, common, (lanes, np.diff(edges).astype(np.int32)))
                    for start in range(0, len(batch.checkpoints), WINDOW):
                        if start:
                            self._keep_curves(edges, start - WINDOW, carry)
                        until = min(start + WINDOW, len(batch.checkpoints))
                        carry = self._advanced(first, common, lanes, carry, until, pace)
                        if self._cancelled.is_set():
                            return
                with jax.enable_x64(True):
                    results = self._call(programs.finish, wide_common, (wide_lanes, carry))
                for name, values in results.items():
                    self._keep(edges, name, np.asarray(values), start if name in carry.curves else None)
                with self._lock:
                    del self._shares[first]
                    self._finished += 1

    def _lanes_of(self, numbers: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Each device's share of the runs' `numbers`, one after another. Spare lanes repeat the last run."""
        lanes = np.empty((len(self._devices), self._tiling.width), np.uint32)
        for row, first, stop in zip(lanes, edges[:-1], edges[1:], strict=True):
            row[: stop - first], row[stop - first :] = numbers[first:stop], numbers[stop - 1]
        return lanes.ravel()

    def _advanced(
        self, first: int, common: Common, lanes: Lanes, carry: Carry, until: int, pace: "_Pace"
    ) -> Carry:
        """The tiles once they have passed `until` checkpoints."""

        def segment(moves: int) -> tuple[bool, float]:
            nonlocal carry
            began = time.perf_counter()
            carry, arrived, share, self._results["backend"] = self._call(
                self._programs.advance, (common, moves, until), (lanes, carry)
            )
            self._shares[first] = float(np.asarray(share).min())
            return bool(np.asarray(arrived).all()), time.perf_counter() - began

        arrived = False
        while not (arrived or self._cancelled.is_set()):
            arrived, seconds = segment(pace.moves)
            pace.adjust(seconds, not arrived, lambda: segment(0)[1])
        return carry

    def _call(self, program: Callable[..., Any], *arguments: Any) -> Any:
        """The first call goes alone, or each thread would compile its own copy."""
        if program in self._called:
            return program(*arguments)
        with self._lock:
            results = program(*arguments)
            self._called.add(program)
            return results

    def _keep_curves(self, edges: np.ndarray, column: int, carry: Carry) -> None:
        for name, curve in carry.curves.items():
            by_device = np.asarray(curve, float).reshape(len(self._devices), WINDOW, -1)
            self._keep(edges, name, by_device.swapaxes(1, 2).reshape(-1, WINDOW), column)

    def _keep(self, edges: np.ndarray, name: str, values: np.ndarray, column: int | None) -> None:
        """Store a result that has the lanes on its first axis. A piece of a curve starts at `column`."""
        shape = values.shape[1:] if column is None else self._batch.checkpoints.shape
        kept = self._results.setdefault(name, np.empty((len(self._batch.run), *shape), values.dtype))
        kept = kept if column is None else kept[:, column : column + values.shape[1]]
        for lanes, first, stop in zip(np.split(values, len(edges) - 1), edges[:-1], edges[1:], strict=True):
            kept[first:stop] = lanes[: stop - first]


class _Pace:
    """How many `moves` to make in a segment."""

    def __init__(self, fewest: int) -> None:
        self.moves, self._fewest, self._fixed_seconds = max(256, fewest), fewest, 0.0

    def adjust(self, seconds: float, was_whole: bool, time_an_empty_segment: Callable[[], float]) -> None:
        """After a segment. One that ended before it had made all its moves says nothing of a longer one."""
        if seconds > _SEGMENT_SECONDS and was_whole and not self._fixed_seconds:
            self._fixed_seconds = time_an_empty_segment()
        factor = max(_SEGMENT_SECONDS, self._fixed_seconds / _FIXED_SHARE) / seconds
        if was_whole or factor < 1:
            self.moves = int(np.clip(self.moves * min(factor, 64), self._fewest, 2**30))
