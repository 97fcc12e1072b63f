"""A chunk of a sweep's runs, and running one."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from bib_jax.simulation.batch import Batch, execute
from bib_jax.simulation.choice import driver_for
from bib_jax.simulation.progress import Progress, forecast
from bib_jax.simulation.request import Request
from bib_jax.simulation.result import SimulationResult
from bib_jax.simulation.tiles import Points
from bib_jax.sweeps.design import Point
from bib_jax.sweeps.machine import Machine
from bib_jax.sweeps.rows import to_rows
from bib_jax.sweeps.spans import Span, count, runs_in

T = TypeVar("T")

_OVERHEAD_ROUNDS = 100
"""Starting a run and storing its row cost about as much as this many rounds."""


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Runs of points of one structure and horizon. It holds all that another machine needs."""

    spans: list[Span]
    points: list[Point]
    double: bool
    seed: int
    checkpoints: np.ndarray
    request: Request
    schema: pa.Schema
    machine: Machine
    width: int
    """The runs that give each core or device one tile. Fewer take as long."""

    @property
    def work(self) -> float:
        """Its cost, in units that are comparable between chunks."""
        experiment, tiles = self.points[0].experiment, math.ceil(count(self.spans) / self.width)
        rounds: float = experiment.horizon + _OVERHEAD_ROUNDS
        if driver_for(self.request).engine.uneven:  # Leaps grow, so their number goes with the logarithm.
            rounds = _OVERHEAD_ROUNDS * math.log2(2 * rounds / _OVERHEAD_ROUNDS)
        return tiles * self.width * experiment.problem.arms * rounds

    def resized(self, runs: int) -> Self:
        """A chunk of the same program with so many runs, all of the first point."""
        return dataclasses.replace(self, spans=[Span(self.points[0].id, 0, runs)], points=self.points[:1])


def run_chunk(chunk: Chunk) -> tuple[pa.Table, float]:
    """The chunk's rows, in the order of its spans, and the seconds they took."""
    chunk.machine.require_equal(Machine.here())  # A worker may have joined since the sweep began.
    began = time.perf_counter()
    point, run = runs_in(chunk.spans)
    first = chunk.points[0].experiment
    stacked = Points.of([one.experiment.setup for one in chunk.points])
    driver, stops = driver_for(chunk.request), np.union1d(chunk.checkpoints, first.horizon)
    results = execute(Batch(driver, chunk.double, stacked, first.problem.arms, point, run, chunk.seed, stops))
    allowed = np.array([one.experiment.agent.promised_loss for one in chunk.points])[point, None]
    result = SimulationResult.of(
        results,
        chunk.checkpoints,
        horizon=first.horizon,
        seed=chunk.seed,
        engine=chunk.request.engine,
        allowed_loss=allowed,
    )
    if result.backend == "xla" != chunk.request.backend:
        warnings.warn(f"this sweep runs on XLA, which is slower: {result.backend_reason}", stacklevel=1)
    table = to_rows(result, chunk.points, point, run, chunk.machine.device, chunk.schema)
    return table, time.perf_counter() - began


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

    def run(self, chunks: Iterator[Chunk], work: Progress) -> Iterator[tuple[Chunk, pa.Table, float]]:
        """Each chunk with its rows and seconds, as they finish. `work` follows them."""
        for chunk in chunks:
            with work.part(chunk.work):
                table, seconds = run_chunk(chunk)
            yield chunk, table, seconds
