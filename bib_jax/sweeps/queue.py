"""Cutting a sweep's remaining runs into chunks of a few seconds."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bib_jax.backends.devices import local_devices, worker_count
from bib_jax.simulation.choice import driver_for, in_double
from bib_jax.simulation.costs import result_bytes
from bib_jax.simulation.request import Request, checked_checkpoints
from bib_jax.simulation.tiles import batch_key
from bib_jax.sweeps.chunks import Chunk, Workers
from bib_jax.sweeps.design import Design
from bib_jax.sweeps.size import row_bytes
from bib_jax.sweeps.spans import Span, count

_CHUNK_SECONDS = 3.0
_STORED_BYTES, _KEPT_BYTES, _ACCELERATOR_BYTES = 2**22, 2**26, 2**28
"""The most for a chunk's rows. On a CPU it is small for a store, so that memory does not grow."""
_MOST_IDLE = 0.1
"""The share of the lanes that may be idle, when points go abreast."""
_ROUNDS_PER_RETRAINING = 2000
"""Points that go abreast stop for each other's retrainings, so those must be this rare."""


class _Capacity(NamedTuple):
    least: int
    """The runs that give each core or device one tile."""
    most_bytes: int
    abreast: int


def _capacity(request: Request, arms: int, stored: bool) -> _Capacity:
    """That of this process's devices."""
    driver = driver_for(request)
    least = driver.width(arms) * worker_count()
    if local_devices()[0].platform != "cpu":
        return _Capacity(least, _ACCELERATOR_BYTES, 1)
    abreast = 1 if driver.engine.uneven or request.backend == "xla" else driver.backend.group
    return _Capacity(least, _STORED_BYTES if stored else _KEPT_BYTES, abreast)


@dataclasses.dataclass
class _Group:
    """Runs of one structure and horizon. A block is up to `abreast` points' spans of the same runs."""

    program: Any
    blocks: collections.deque[list[Span]]
    abreast: int
    double: bool
    checkpoints: np.ndarray
    bytes_per_run: int
    least: int
    most: int
    size: int

    @property
    def runs(self) -> int:
        return sum(map(count, self.blocks))


class Queue:
    """The runs that are left. A chunk's size follows the measured pace; no result depends on it."""

    def __init__(
        self,
        design: Design,
        request: Request,
        schema: pa.Schema,
        spans: list[Span],
        chunk_runs: int | None,
        workers: Workers,
        stored: bool,
    ) -> None:
        self.runs = count(spans)
        self._design, self._request, self._schema, self._fixed_size = design, request, schema, chunk_runs
        self._points = {point.id: point for point in design.points}
        self._machine = workers.machine
        capacity = functools.cache(lambda arms: workers.ask(_capacity, request, arms, stored))
        alike = collections.defaultdict(list)
        for span in spans:
            experiment = self._points[span.point].experiment
            alike[batch_key(experiment.setup), in_double(request, experiment), experiment.horizon].append(
                span
            )
        self._groups = [self._group(key[0], key[1], spans, capacity) for key, spans in alike.items()]
        self._group_of = {
            span.point: group for group in self._groups for block in group.blocks for span in block
        }
        self.compilations = len({group.program for group in self._groups})
        sizes = [(group.runs, chunk_runs or group.most, group.bytes_per_run) for group in self._groups]
        self.result_bytes = sum(
            group.runs * row_bytes(self._points[group.blocks[0][0].point].experiment, len(group.checkpoints))
            for group in self._groups
        )
        self.chunk_bytes = max((min(runs, most) * per_run for runs, most, per_run in sizes), default=0)

    def _group(
        self, structure: Any, double: bool, spans: list[Span], capacity: Callable[[int], _Capacity]
    ) -> _Group:
        experiment = self._points[spans[0].point].experiment
        checkpoints = checked_checkpoints(self._design.checkpoints, experiment.horizon)
        least, most_bytes, abreast = capacity(experiment.problem.arms)
        blocks = _blocks(spans, abreast)
        if (
            count(spans) < (1 - _MOST_IDLE) * abreast * count(block[0] for block in blocks)
            or experiment.horizon < _ROUNDS_PER_RETRAINING * experiment.budget
            or (self._fixed_size or least) < abreast
        ):
            blocks, abreast = _blocks(spans, 1), 1
        per_run = result_bytes(experiment, len(checkpoints))
        most = max(1, most_bytes // per_run // least) * least
        program = structure[:2], double, len(np.union1d(checkpoints, experiment.horizon)), abreast
        return _Group(
            program, collections.deque(blocks), abreast, double, checkpoints, per_run, least, most, least
        )

    def chunks(self, missing: Callable[[list[Span]], list[Span]]) -> Iterator[Chunk]:
        """Chunks, one at a time. `missing` drops the runs that another writer has stored meanwhile."""
        for group in self._groups:
            while group.blocks:
                if spans := missing(_take(group.blocks, (self._fixed_size or group.size) // group.abreast)):
                    yield self._chunk(group, spans)

    def programs(self) -> list[tuple[Chunk, float]]:
        """For each compiled program, a whole chunk at its longest horizon, and all the work that is left."""
        samples: dict[Any, Chunk] = {}
        work: dict[Any, float] = collections.defaultdict(float)
        for group in sorted(self._groups, key=lambda group: group.checkpoints[-1]):
            if runs := group.runs:
                size, first = min(self._fixed_size or group.most, runs), self._chunk(group, group.blocks[0])
                samples[group.program] = whole = first.sample(first.points[0], size)
                work[group.program] += (
                    runs // size * whole.work + first.sample(first.points[0], runs % size).work
                )
        return [(samples[program], work[program]) for program in samples]

    def took(self, chunk: Chunk, seconds: float) -> None:
        """Size later chunks by this one's pace."""
        group = self._group_of[chunk.spans[0].point]
        wanted = min(count(chunk.spans) * _CHUNK_SECONDS / seconds, group.most)
        group.size = max(1, int(wanted / group.least)) * group.least

    def _chunk(self, group: _Group, spans: list[Span]) -> Chunk:
        return Chunk(
            spans,
            [self._points[span.point] for span in spans],
            group.double,
            self._design.seed,
            group.checkpoints,
            self._request,
            self._schema,
            self._machine,
            group.least,
            group.abreast,
        )


def _blocks(spans: list[Span], abreast: int) -> list[list[Span]]:
    if abreast == 1:
        return [[span] for span in spans]
    same_runs = collections.defaultdict(list)
    for span in spans:
        same_runs[span.start, span.stop].append(span)
    return [same[at : at + abreast] for same in same_runs.values() for at in range(0, len(same), abreast)]


def _take(blocks: collections.deque[list[Span]], runs: int) -> list[Span]:
    """The spans of the next `runs` run numbers, counted over all blocks."""
    taken = []
    while blocks and runs:
        block = blocks.popleft()
        start, stop = block[0].start, min(block[0].stop, block[0].start + runs)
        if stop < block[0].stop:
            blocks.appendleft([span._replace(start=stop) for span in block])
        taken += [span._replace(stop=stop) for span in block]
        runs -= stop - start
    return taken
