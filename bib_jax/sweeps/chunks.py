"""A chunk of a sweep's runs, and running one."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from bib_jax.backends.retracing import Trace
from bib_jax.simulation.batch import Batch, Execution
from bib_jax.simulation.choice import driver_for, engine_for
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.progress import Progress, forecast
from bib_jax.simulation.request import Request
from bib_jax.simulation.result import SimulationResult
from bib_jax.sweeps.contents import Point, stacked
from bib_jax.sweeps.machine import Machine
from bib_jax.sweeps.rows import to_rows
from bib_jax.sweeps.spans import Span, count, runs_in

T = TypeVar("T")

_OVERHEAD_ROUNDS = 100
"""Starting a run and storing its row cost about as much as this many rounds."""


class Work(Protocol):
    """What workers need of a chunk, whether of a sweep or of a comparison."""

    @property
    def machine(self) -> Machine: ...

    @property
    def work(self) -> float:
        """Its cost, in units that are comparable between chunks."""

    def started(self) -> AbstractContextManager[Any]:
        """It gives an object whose `results()` waits for them."""

    def rows(self, results: Any) -> pa.Table: ...


W = TypeVar("W", bound=Work)


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Runs of points of one structure and horizon. It holds all that another machine needs."""

    spans: list[Span]
    points: list[Point]
    double: bool
    seed: int
    checkpoints: np.ndarray
    request: Request
    code: Trace | None
    schema: pa.Schema
    machine: Machine
    width: int = 1
    """The runs that give each core or device one tile. Fewer take as long."""

    @property
    def driver(self) -> Driver:
        """For the devices of the process that asks."""
        return driver_for(self.request, self.code)

    @property
    def work(self) -> float:
        experiment, tiles = self.points[0].experiment, math.ceil(count(self.spans) / self.width)
        rounds: float = experiment.horizon + _OVERHEAD_ROUNDS
        if engine_for(self.request).uneven:  # Leaps grow, so their number goes with the logarithm.
            rounds = _OVERHEAD_ROUNDS * math.log2(2 * rounds / _OVERHEAD_ROUNDS)
        return tiles * self.width * experiment.problem.arms * rounds

    def resized(self, runs: int) -> Self:
        """A chunk of the same program with so many runs, all of the first point."""
        return dataclasses.replace(self, spans=[Span(self.points[0].id, 0, runs)], points=self.points[:1])

    def started(self) -> Execution:
        points = stacked(self.points)
        stops = np.union1d(self.checkpoints, self.points[0].experiment.horizon)
        return Execution(Batch(self.driver, self.double, points, *runs_in(self.spans), self.seed, stops))

    def rows(self, results: dict[str, Any]) -> pa.Table:
        point, run = runs_in(self.spans)
        result = SimulationResult.of(
            results,
            self.checkpoints,
            horizon=self.points[0].experiment.horizon,
            seed=self.seed,
            engine=self.request.engine,
            allowed_loss=self._allowed_losses()[point, None],
        )
        if result.backend == "xla" != self.request.backend:
            warnings.warn(f"this sweep runs on XLA, which is slower: {result.backend_reason}", stacklevel=1)
        return to_rows(result, self.points, point, run, self.machine.device, self.schema)

    def _allowed_losses(self) -> np.ndarray:
        """Each point's. Only the measures of safety read them."""
        if "worst_loss" not in self.schema.names:
            return np.zeros(len(self.points))
        points = stacked(self.points)
        return np.broadcast_to(
            points.layout.join(points.own, points.shared).agent.traits.promised_loss, points.count
        )


def run_chunk(chunk: Work) -> tuple[pa.Table, float]:
    """The chunk's rows, in the order of its spans, and the seconds they took."""
    chunk.machine.require_equal(Machine.here())  # A worker may have joined since the sweep began.
    began = time.perf_counter()
    with chunk.started() as running:
        return chunk.rows(running.results()), time.perf_counter() - began


def time_chunk(chunk: Chunk) -> tuple[float, float]:
    """The seconds that a chunk takes to compile, and to run."""
    return forecast(lambda: run_chunk(chunk))


class Workers:
    """Where chunks are run. These are this process's own cores or devices; `cluster` has Dask's."""

    def __init__(self) -> None:
        self.machine = self.ask(Machine.here)

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function where the chunks will run."""
        return function(*arguments)

    def count(self) -> int:
        """How many chunks can run at once."""
        return 1

    def run(self, chunks: Iterator[W], work: Progress) -> Iterator[tuple[W, pa.Table, float]]:
        """Each chunk with its rows and seconds, as they finish. `work` follows them.

        A chunk's rows are made and stored while the next chunk runs, so that a card does not wait for that.
        """
        finished: list[tuple[W, Any, float]] = []
        for chunk in chunks:
            began = time.perf_counter()
            with chunk.started() as running:
                yield from _with_rows(finished)
                with work.part(chunk.work):
                    finished.append((chunk, running.results(), time.perf_counter() - began))
        yield from _with_rows(finished)


def _with_rows(finished: list[tuple[W, Any, float]]) -> Iterator[tuple[W, pa.Table, float]]:
    while finished:
        chunk, results, seconds = finished.pop()
        yield chunk, chunk.rows(results), seconds
