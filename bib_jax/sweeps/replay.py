"""Making a sweep's stored runs again, to see whether they come out the same."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bib_jax.backends.retracing import Trace
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.progress import progress
from bib_jax.sweeps.chunks import Workers
from bib_jax.sweeps.contents import Point
from bib_jax.sweeps.design import Design
from bib_jax.sweeps.queue import Codes, Queue
from bib_jax.sweeps.spans import Span
from bib_jax.sweeps.store import first_rows

_RUNS = 64
"""The most that are made again at one point."""
_NOT_RESULTS = ("run", "failed", "point", "engine", "device")


@dataclasses.dataclass(frozen=True)
class SweepMaker:
    """The `Maker` of a sweep. The design's request names the store's engine."""

    design: Design
    codes: Codes
    workers: Workers
    folder: Path
    schema: pa.Schema

    def experiments(self, point: Point) -> Sequence[Experiment]:
        return [point.experiment]

    def functions(self) -> Sequence[Any]:
        return []

    def traces(self, point: Point) -> Sequence[tuple[Any, Trace | None]]:
        return [self.codes.keyed(point.experiment, self.design.request)]

    def differing(self, points: list[Point]) -> set[str]:
        """Rounding can turn a near tie, and then the rest of that run is another. The two back ends round
        differently, so they show how often that happens. Stored runs must not part from both much more often,
        at any checkpoint."""
        stored, spans = first_rows(self.folder, [point.id for point in points], _RUNS)
        if not spans:
            return set()
        parted = self._parted(stored, usual := self._made(points, spans, "auto"))
        if not any(one.any() for one in parted.values()):
            return set()
        on_xla = self._made(points, spans, "xla")
        also_parted, by_rounding = self._parted(stored, on_xla), self._parted(usual, on_xla)
        rounding_shows = any(one.any() for one in by_rounding.values())

        def differs(name: str) -> bool:
            allowed = 2 * by_rounding[name].sum(axis=0) + rounding_shows * math.ceil(len(parted[name]) / 32)
            return bool(((parted[name] & also_parted[name]).sum(axis=0) > allowed).any())

        return set(filter(differs, parted))

    def _made(self, points: list[Point], spans: list[Span], backend: str) -> pa.Table:
        request = dataclasses.replace(self.design.request, backend=backend)
        design = dataclasses.replace(self.design, points=points, request=request)
        queue = Queue(design, self.codes, self.schema, spans, None, self.workers, stored=False)
        with progress("Checking the store", sum(work for _, work in queue.programs())) as work:
            return pa.concat_tables(table for _, table, _ in self.workers.run(queue.chunks(list), work))

    def _parted(self, first: pa.Table, second: pa.Table) -> dict[str, np.ndarray]:
        """For each point, which numbers differ: a row for each run, and a column for each of its numbers."""
        parted = {}
        for name in pc.unique(first["point"]).to_pylist():
            one, other = (self._numbers(table, name) for table in (first, second))
            if one.shape != other.shape:
                other = np.full(one.shape, -np.inf)
            sizes = np.abs(np.nan_to_num(one, posinf=0, neginf=0)).max(axis=0)
            parted[name] = ~np.isclose(one, other, rtol=0, atol=1e-5 * sizes, equal_nan=True)
        return parted

    def _numbers(self, table: pa.Table, point: str) -> np.ndarray:
        rows = table.filter(pc.field("point") == point).sort_by("run")
        results = self.schema.names[self.schema.names.index("run") :]
        columns = (np.array(rows[name].to_pylist(), float) for name in results if name not in _NOT_RESULTS)
        return np.column_stack(list(columns))
