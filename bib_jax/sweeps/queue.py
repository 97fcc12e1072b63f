"""Cutting a sweep's remaining runs into chunks of a few seconds."""

import collections
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bib_jax.backends.devices import local_devices
from bib_jax.backends.retracing import Trace, has_users_code
from bib_jax.inputs import limits
from bib_jax.simulation.batch import tiling_for
from bib_jax.simulation.choice import engine_for, in_double
from bib_jax.simulation.code import code_of
from bib_jax.simulation.costs import result_bytes
from bib_jax.simulation.experiment import Experiment, Setup
from bib_jax.simulation.programs import Programs
from bib_jax.simulation.request import Request, checked_checkpoints
from bib_jax.simulation.tiles import Layout, Points, batch_key
from bib_jax.sweeps.chunks import Chunk, Workers
from bib_jax.sweeps.contents import once_per_object
from bib_jax.sweeps.design import Design
from bib_jax.sweeps.spans import Span, count

_CHUNK_SECONDS = 3.0
_STORED_BYTES, _KEPT_BYTES, _ACCELERATOR_BYTES = 2**22, 2**26, 2**28
"""The most for a chunk's rows. On a CPU it is small for a store, so that memory does not grow."""


def structure_of(setup: Setup) -> Any:
    """Setups for which this is equal have one trace."""
    layout, own, shared = Layout.split(setup)
    return layout, tuple((np.shape(leaf), np.result_type(leaf).name) for leaf in (*own, *shared))


class Codes:
    """What the user's code in a grid traces to on the workers. Each structure is traced once."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._known = workers, dict[Any, Trace | None]()

    def keyed(self, experiment: Experiment, request: Request) -> tuple[Any, Trace | None]:
        """For a resolved request: all that the trace depends on but the code, and `code_of` its run."""
        setup, engine, double = experiment.setup, engine_for(request), in_double(request, experiment)
        if (key := (structure_of(setup), engine, double)) not in self._known:
            is_built_in = not has_users_code(setup)
            self._known[key] = None if is_built_in else self._workers.ask(code_of, setup, engine, double)
        return key, self._known[key]


def _capacity(chunk: Chunk, setup: Setup, stops: int, stored: bool) -> tuple[int, int]:
    """For this process's devices: the runs that give each thread its tiles, and the most bytes in a chunk."""
    devices, on_a_cpu = local_devices(), _STORED_BYTES if stored else _KEPT_BYTES
    programs = Programs.of(chunk.driver, chunk.double, devices, Points.of([setup]), stops)
    tiling = tiling_for(programs, limits.MAX_RUNS)
    most_bytes = on_a_cpu if devices[0].platform == "cpu" else _ACCELERATOR_BYTES
    return tiling.width * tiling.threads * len(devices), most_bytes


@dataclasses.dataclass
class _Group:
    """Runs of one structure and horizon. `empty` is a chunk of them, less its runs. The next chunk will have
    `size` runs, and none has more than `most`."""

    program: Any
    spans: collections.deque[Span]
    empty: Chunk
    bytes_per_run: int
    most: int
    size: int


class Queue:
    """The runs that are left. A chunk's size follows the measured pace; no result depends on it."""

    def __init__(
        self,
        design: Design,
        codes: Codes,
        schema: pa.Schema,
        spans: list[Span],
        chunk_runs: int | None,
        workers: Workers,
        stored: bool,
    ) -> None:
        self.runs, self._fixed_size = count(spans), chunk_runs
        self._points, request = {point.id: point for point in design.points}, design.request
        capacities: dict[Any, tuple[int, int]] = {}
        by_structure: dict[Any, list[Span]] = collections.defaultdict(list)
        alike = once_per_object(
            lambda one: by_structure[batch_key(one.setup), in_double(request, one), one.horizon]
        )
        for span in spans:
            alike(self._points[span.point].experiment).append(span)
        self._groups = []
        for (structure, double, horizon), members in by_structure.items():
            experiment = self._points[members[0].point].experiment
            checkpoints = checked_checkpoints(design.checkpoints, horizon)
            stops = len(np.union1d(checkpoints, horizon))
            _, code = codes.keyed(experiment, request)
            empty = Chunk([], [], double, design.seed, checkpoints, request, code, schema, workers.machine)
            if (program := (structure[:2], double, stops)) not in capacities:
                capacities[program] = workers.ask(_capacity, empty, experiment.setup, stops, stored)
            width, most_bytes = capacities[program]
            per_run = result_bytes(experiment, len(checkpoints))
            most = chunk_runs or max(1, most_bytes // per_run // width) * width
            empty = dataclasses.replace(empty, width=width)
            self._groups.append(_Group(program, collections.deque(members), empty, per_run, most, width))
        self._group_of = {span.point: group for group in self._groups for span in group.spans}
        self.compilations = len({group.program for group in self._groups})
        sizes = (min(count(group.spans), group.most) * group.bytes_per_run for group in self._groups)
        self.chunk_bytes = max(sizes, default=0)

    def chunks(self, missing: Callable[[list[Span]], list[Span]]) -> Iterator[Chunk]:
        """Chunks, one at a time. `missing` drops the runs that another writer has stored meanwhile."""
        for group in self._groups:
            while group.spans:
                if spans := missing(_take(group.spans, self._fixed_size or group.size)):
                    yield self._chunk(group, spans)

    def programs(self) -> list[tuple[Chunk, float]]:
        """For each compiled program, a whole chunk at its longest horizon, and all the work that is left."""
        samples: dict[Any, Chunk] = {}
        work: dict[Any, float] = collections.defaultdict(float)
        for group in sorted(self._groups, key=lambda group: group.empty.checkpoints[-1]):
            if runs := count(group.spans):
                size = min(group.most, runs)
                samples[group.program] = whole = self._chunk(group, [group.spans[0]]).resized(size)
                work[group.program] += runs // size * whole.work + whole.resized(runs % size).work
        return [(samples[program], work[program]) for program in samples]

    def took(self, chunk: Chunk, seconds: float) -> None:
        """Size later chunks by this one's pace."""
        group = self._group_of[chunk.spans[0].point]
        wanted = min(count(chunk.spans) * _CHUNK_SECONDS / seconds, group.most)
        group.size = max(1, int(wanted / chunk.width)) * chunk.width

    def _chunk(self, group: _Group, spans: list[Span]) -> Chunk:
        return dataclasses.replace(
            group.empty, spans=spans, points=[self._points[one.point] for one in spans]
        )


def _take(spans: collections.deque[Span], runs: int) -> list[Span]:
    """The spans of the next `runs` runs."""
    taken = []
    while spans and runs:
        span = spans.popleft()
        stop = min(span.stop, span.start + runs)
        if stop < span.stop:
            spans.appendleft(span._replace(start=stop))
        taken.append(span._replace(stop=stop))
        runs -= stop - span.start
    return taken
