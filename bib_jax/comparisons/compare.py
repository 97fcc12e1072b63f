"""Optimised schedules beside the others, over a grid, on the store and the workers of the sweeps."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
import pyarrow as pa

from bib_jax.analysis.cases import objective_for
from bib_jax.comparisons.replay import ComparisonMaker
from bib_jax.comparisons.rows import Comparison
from bib_jax.inputs import checks
from bib_jax.inputs.parts import set_fields
from bib_jax.model.protocols import Agent, Environment
from bib_jax.optimization.optimize import warn_of_ties
from bib_jax.optimization.settings import checked_settings
from bib_jax.optimization.tasks import case_for
from bib_jax.simulation import grid
from bib_jax.simulation.experiment import Experiment, shared_budget
from bib_jax.sweeps import cluster, rows
from bib_jax.sweeps.contents import Contents, Point, digest, distinct, fixed_parts
from bib_jax.sweeps.descriptions import Fields, describe
from bib_jax.sweeps.design import plain_schedule
from bib_jax.sweeps.jobs import Job
from bib_jax.sweeps.machine import Machine
from bib_jax.sweeps.spans import Span, checked_shard


def compare(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizon: int,
    objective: Any = None,
    seed: int = 0,
    runs: int | None = None,
    schedules: Mapping[str, Any] | None = None,
    over: Mapping[str, Any] | None = None,
    checkpoints: Any = None,
    steps: int | None = None,
    starts: int | None = None,
    samples: int | None = None,
    tune: Mapping[str, tuple[float, float]] | None = None,
    schedule: Any = None,
    robust_to: Mapping[str, Any] | None = None,
    cost: float = 0.0,
    out: str | Path | None = None,
    shard: tuple[int, int] | None = None,
    dask: Any = None,
    source: str | None = None,
    period: int | None = None,
    floor: bool = False,
) -> pd.DataFrame:
    """Optimise a schedule, then score it beside the closed-form, uniform, geometric and earliest ones.

    All are scored by simulation, on shared runs that the optimiser never saw. `FollowTheLeader`
    is scored by its exact expectation. A warning says if the times make no difference, or if the scores are
    not of the objective that was optimised.

    Args:
        environment, agent, retrainings, horizon, objective: as in `optimize_schedule`.
        seed, runs: as in `worst_case_regret`.
        schedules: more schedules to score, by name.
        over: axes, as in `sweep`, over `environment`, `agent`, `horizon` and `retrainings`. Points of one
            structure share a compilation, and no point's rows depend on the others'.
        checkpoints: as in `simulate`; adds the columns `checkpoints`, `curve` and `curve_stderr`.
        steps, starts, samples: the search's effort, as in `optimize_schedule`.
        tune, schedule: as in `optimize_schedule`. The other rows keep the numbers as given. Adds a column for
            each path, and the row `"given"` for a `schedule`.
        robust_to: as in `optimize_schedule`. Adds `ratios`, with one for each environment, and `worst_ratio`
            with its error. The other columns are for the environment as given.
        cost: as in `optimize_schedule`. Adds `cost`, which `gain` and the ratios then include, and
            `regret_plus_cost` with its error.
        out: a folder to store each point in as it finishes. Calling again computes only what it lacks.
        shard: `(index, count)`, to compare only that share of the points; the index counts from 0.
        dask: as in `sweep`.
        source: text to keep in the store's manifest, such as a study file's.
        period: as in `optimize_schedule`. Every schedule's times are moved to the nearest start of a period.
        floor: add the row `"best_possible"`, from that function, with its numerical error as `stderr`. It
            keeps to no `period`. It is refused where it does not bound the agent's worst case.

    Returns:
        A row per schedule and grid point: the axes, `schedule`, `times` (rounded up; none for a rule),
        `regret`, `stderr`, `gap_scale`, `gain` (the share of the baseline's regret saved), `gain_stderr`,
        `objective` (what `regret` is: `"worst_case"` or `"instance"`), `method` (the engine, or `"exact"`),
        `runs` (of a simulated row), `budget` and `baseline`. That is the closed form; or where a retraining
        does not improve the environment, so that there is none, the best plain schedule. A worst case also
        has `largest_gap` and `peak_at_end`. `converged`, `tied` and `heavy_tail` are about the point's
        search.

    Examples:
        >>> environment = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full")
        >>> table = bib.compare(environment, bib.FollowTheLeader(), retrainings=3, horizon=10**6)
        >>> print(table[["schedule", "regret"]].head(2).round())
              schedule  regret
        0    optimized    45.0
        1  closed_form    56.0
    """
    checks.on_host("compare", "expected_worst_case", environment, agent, horizon, seed, schedules, over)
    base = {"environment": environment, "agent": agent, "retrainings": retrainings, "horizon": horizon}
    expanded = grid.expand(base, over or {})
    objective = objective_for(objective, *(point.values["environment"] for point in expanded))
    effort = {
        "steps": steps,
        "starts": starts,
        "samples": samples,
        "runs": None if runs is None else checks.runs(runs),
    }
    settings = checked_settings(
        objective, tune=tune, schedule=schedule, robust_to=robust_to, cost=cost, period=period, **effort
    )
    own = ({} if schedule is None else {"given": schedule}) | _checked_schedules(schedules)
    comparison = Comparison(settings, own, checks.seed(seed), checkpoints, checks.flag("floor", floor))
    index, shards = checked_shard(shard)
    contents = _contents(comparison, base, expanded, is_stored=out is not None)
    if not settings.objective_is_regret:
        warnings.warn(
            "`regret` and `gain` are not of the objective that was optimised, so the row 'optimized' need "
            "not be the best; the column `objective` says which regret they are",
            stacklevel=2,
        )
    with cluster.workers_at(dask) as workers:
        job = Job(contents, workers, out)
        points = {Span(point.id, 0, 1): point for point in job.contents.points[index::shards]}
        if job.writer:
            job.writer.check(ComparisonMaker(comparison, workers, job.writer.folder))
        job.begin(source, list(points) if shard else None)
        left, schema = job.missing(list(points)), rows.schema_of(job.header)
        # Ask again just before each point, since another job may have stored it meanwhile.
        chunks = (
            _Chunk([span], points[span], comparison, schema, workers.machine)
            for span in left
            if job.missing([span])
        )
        job.run("Comparing", chunks, len(left))
    table = job.collected()
    _warn(table, bool(settings.tune))
    return table


@dataclasses.dataclass(frozen=True)
class _Chunk:
    """One point, with all that another machine needs to compare it."""

    spans: list[Span]
    point: Point
    comparison: Comparison
    schema: pa.Schema
    machine: Machine
    work: ClassVar[float] = 1.0

    def started(self) -> contextlib.AbstractContextManager[Self]:
        return contextlib.nullcontext(self)

    def results(self) -> list[dict[str, Any]]:
        return self.comparison.rows(self.point.experiment)

    def rows(self, results: list[dict[str, Any]]) -> pa.Table:
        point, device = self.point, self.machine.device
        columns: dict[str, Any] = {
            "run": [0],
            "schedules": [results],
            "point": [point.id],
            "device": [device],
        }
        for path, label in point.labels.items():
            columns[path] = rows.axis_column([label], self.schema.field(path).type)
        return pa.table(columns, schema=self.schema)


def _checked_schedules(schedules: Any) -> dict[str, Any]:
    if not isinstance(schedules, Mapping | None):
        checks.refuse("schedules", schedules, "a mapping from names to schedules")
    for name in schedules or {}:
        if not isinstance(name, str) or name == "given":
            checks.refuse("a schedule's name", name, "text that differs from the built-in rows' names")
    return dict(schedules or {})


def _contents(
    comparison: Comparison, base: dict[str, Any], expanded: list[grid.GridPoint], is_stored: bool
) -> Contents:
    """The checked points. Only a store needs to know them by their content, which not every part can give."""
    cases, settings = [], comparison.settings
    if both := settings.tune.keys() & expanded[0].labels.keys():
        raise ValueError(f"{min(both)!r} is both tuned and an axis; keep one")
    for one in expanded:
        with grid.naming(one):
            cases.append(case_for(**one.values, settings=settings))
            comparison.check(cases[-1], len(expanded))
    budget = shared_budget(cases)
    cases = [case.under(budget) for case in cases]

    def counts(case: Experiment) -> dict[str, int]:
        return {"retrainings": len(case.times), "horizon": case.horizon}

    def id_of(case: Experiment, fields: Fields = set_fields) -> str:
        return digest(describe([case.environment, case.agent, counts(case), case.budget], fields))

    def identity_by(fields: Fields) -> dict[str, Any]:
        search = "objective", "cost", "steps", "starts", "samples", "runs", "tune", "robust_to"
        asked = {name: getattr(settings, name) for name in search} | {
            "schedules": [(name, plain_schedule(schedule)) for name, schedule in comparison.own.items()],
            "checkpoints": comparison.checkpoints,
        }
        later = {"period": settings.period, "floor": comparison.floor}  # Older stores have no such keys.
        asked |= {name: value for name, value in later.items() if value}
        fixed = fixed_parts(base | counts(cases[-1]), expanded, fields)
        return {"comparison": True} | fixed | {"seed": comparison.seed} | describe(asked, fields)

    points: list[Point] = []
    for one, case in zip(expanded, cases, strict=True):
        labels = one.cells() | {path: count for path, count in counts(case).items() if path in one.labels}
        points.append(Point(id_of(case) if is_stored else digest(len(points)), labels, case, None))
    return Contents(
        points=distinct(points),
        runs=1,
        identity=identity_by(set_fields) if is_stored else {"comparison": True},
        defaults=grid.defaults_in(expanded),
        identity_by=identity_by,
        id_by=lambda point, fields: id_of(point.experiment, fields),
        expanded=expanded,
        on_grid=lambda axes: _contents(comparison, base, grid.expand(base, axes), is_stored),
    )


def _warn(table: pd.DataFrame, tuned: bool) -> None:
    if table.empty:  # A shard may have no points.
        return
    searches = table[table["schedule"] == "optimized"]
    warn_of_ties(searches["tied"].tolist(), tuned, stacklevel=4)
    if heavy := searches["heavy_tail"].sum():
        warnings.warn(
            f"a few runs carry much of the mean regret at {heavy:,} of {len(searches):,} points, so the "
            "search may have been misled; see the column `heavy_tail`. Does the agent explore enough?",
            stacklevel=3,
        )
