"""Running a sweep."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from bib_jax.inputs import checks
from bib_jax.model.capabilities.averaged_feedback import advice_to_hold
from bib_jax.model.protocols import Agent, Environment
from bib_jax.simulation.progress import LONG_SECONDS, duration
from bib_jax.sweeps import cluster, rows, spans
from bib_jax.sweeps.chunks import Chunk, Workers, time_chunk
from bib_jax.sweeps.design import Design, design, engine_of
from bib_jax.sweeps.jobs import Job
from bib_jax.sweeps.queue import Codes, Queue
from bib_jax.sweeps.replay import SweepMaker

if TYPE_CHECKING:
    import pandas as pd

_WORTH_TIMING = 1e10
"""Less work than this takes under ten minutes on one core."""


class SweepJob(Job):
    """A design, where its rows go, and which shard of it to run. Making one changes nothing on disk."""

    def __init__(
        self,
        design: Design,
        workers: Workers,
        out: str | Path | None,
        shard: Any = None,
        chunk_runs: int | None = None,
    ) -> None:
        self._sharded = shard is not None
        self._chunk_runs = None if chunk_runs is None else checks.integer("chunk_runs", chunk_runs, 1, 10**8)
        super().__init__(design, workers, out)
        design = cast(Design, self.contents)
        request = dataclasses.replace(design.request, engine=engine_of(self.header))
        self.design, self._codes = dataclasses.replace(design, request=request), Codes(workers)
        self._wanted = spans.shard_of(
            (point.id for point in self.design.points), design.runs, *spans.checked_shard(shard)
        )
        if self.writer:
            schema = rows.schema_of(self.header)
            self.writer.check(SweepMaker(self.design, self._codes, workers, self.writer.folder, schema))
        self._queue = self._remaining()

    def plan(self) -> dict[str, Any]:
        """What running it would do."""
        return {
            "points": len(self.design.points),
            "runs": spans.count(self._wanted),
            "runs_left": self._queue.runs,
            "compilations": self._queue.compilations,
            "chunk_bytes": self._queue.chunk_bytes,
            "result_bytes": round(self._queue.runs * self.design.row_bytes),
            "engine": self.header["engine"],
            "device": self.header["device"],
        }

    def expected_seconds(self) -> float:
        """How long the missing runs would take. It compiles, and tries each program for two seconds."""
        total = 0.0
        for chunk, work in self._queue.programs():
            compiling, running = self._workers.ask(time_chunk, chunk)
            total += compiling + running * work / chunk.work / max(self._workers.count(), 1)
        return total

    def make_runs(self, source: str | None = None) -> None:
        """Make the missing runs."""
        if self.writer:
            self.begin(source, self._wanted if self._sharded else None)
            self._queue = self._remaining()

        total = sum(work for _, work in self._queue.programs())
        # Local work has its forecast from `progress`. A Dask worker says nothing until its chunk is done.
        timed = isinstance(self._workers, cluster.DaskWorkers) and total > _WORTH_TIMING
        if timed and (seconds := self.expected_seconds()) > LONG_SECONDS:
            first = self.design.points[0].experiment
            advice = advice_to_hold(first.environment, first.agent)
            warnings.warn(
                f"this sweep will take about {duration(seconds)} on these workers{advice}", stacklevel=3
            )

        failures = []

        def after_each(chunk: Chunk, table: pa.Table, seconds: float) -> None:
            self._queue.took(chunk, seconds)
            failures.append(pc.sum(table["failed"]).as_py())

        self.run("Sweeping", self._queue.chunks(self.missing), total, after_each)
        if failed := sum(failures):
            warnings.warn(f"{failed:,} runs gave NaN; the column `failed` flags them", stacklevel=3)

    def _remaining(self) -> Queue:
        left = self.missing(self._wanted)
        # Another writer may have begun the store meanwhile, on another engine.
        request = dataclasses.replace(self.design.request, engine=engine_of(self.header))
        design = dataclasses.replace(self.design, request=request)
        schema, stored = rows.schema_of(self.header), self.writer is not None
        return Queue(design, self._codes, schema, left, self._chunk_runs, self._workers, stored)


def sweep(
    environment: Environment,
    agent: Agent,
    schedule: Any = None,
    *,
    horizon: int,
    runs: int,
    over: Mapping[str, Any],
    seed: int = 0,
    out: str | Path | None = None,
    engine: str = "auto",
    backend: str = "auto",
    checkpoints: Any = 16,
    safety: bool = False,
    reward: bool = False,
    shard: tuple[int, int] | None = None,
    dask: Any = None,
    chunk_runs: int | None = None,
    collect: bool = True,
    metrics: Mapping[str, Any] | None = None,
) -> "pd.DataFrame | None":
    """Simulate every point of a grid, on one engine and on shared seeds.

    Run i of a point equals run i of `simulate` there. Points of one structure and horizon share one
    compilation, and other horizons usually share it too.

    Args:
        environment, agent, schedule, horizon, runs, seed, engine, backend: as in `simulate`. A sweep that the
            kernel cannot run says why in a warning.
        checkpoints, safety, reward, metrics: likewise.
        over: the axes. A key is `"environment"`, `"agent"`, `"schedule"`, `"horizon"`, or a field's path
            such as `"agent.inner.noise_scale"` or `"environment.means[0]"`. `"environment.arms"` sets the
            number of arms, and `"environment.gap_scale"` multiplies the gaps. Its values are a list,
            `{"linear": [start, stop, count]}` or `{"log": [...]}`. Axes are crossed; those in a mapping under
            `"zip"` move together. A part that lacks a field runs once, with no value in that column.
        out: a folder to store the runs in. Calling again computes only what it lacks.
        shard: `(index, count)`, to make only that share of the runs; the index counts from 0.
        dask: a Dask scheduler's address, or a client, to run on.
        chunk_runs: the most runs in a chunk; by default as many as take about three seconds.
        collect: whether to return the table. Without it, memory does not grow with the runs.

    Returns:
        A row a run: a column per axis, `run`, `regret`, `choice_regret`, `delay_regret`, `failed` (the
        run gave NaN), `pulls`, `retrain_times`, `checkpoints`, `regret_curve`, `delay_curve`, `point`,
        `engine` and `device`; and `worst_loss`, `safety_budget` and `reward` if asked for. Each metric has a
        column, and another whose name ends in `_curve`.

    Examples:
        >>> over = {"agent.noise_scale": [0.5, 1.0], "environment.sigma": {"log": [0.1, 1, 3]}}
        >>> table = bib.sweep(bib.Stationary([0.5, 0.4, 0.3]), bib.UCB(), horizon=100, runs=10, over=over)
        >>> len(table), list(table)[:4]
        (60, ['agent.noise_scale', 'environment.sigma', 'run', 'regret'])
    """
    checks.on_host("sweep", "rollout", environment, agent, schedule, horizon, over, seed)
    if out is None and not checks.flag("collect", collect):
        checks.refuse("out", out, "a folder when collect is false, or the runs would be lost")
    collected = checks.flag("collect", collect) / spans.checked_shard(shard)[1]
    options: dict[str, Any] = {"runs": runs, "seed": seed, "engine": engine, "backend": backend}
    options |= {"checkpoints": checkpoints, "safety": safety, "reward": reward, "metrics": metrics}
    planned = design(environment, agent, schedule, horizon=horizon, over=over, collected=collected, **options)
    with cluster.workers_at(dask) as workers:
        job = SweepJob(planned, workers, out, shard, chunk_runs)
        job.make_runs()
    return job.collected() if collect else None
