"""A sweep's design: its checked points, each known by its content, and the runs that each one needs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bib_jax.inputs import checks, limits
from bib_jax.model.metrics import checked_metrics
from bib_jax.model.protocols import Schedule
from bib_jax.model.rules import unwrap_schedule
from bib_jax.simulation import grid
from bib_jax.simulation.choice import engine_for, metric_names, resolve_engine, with_metrics
from bib_jax.simulation.costs import check_memory
from bib_jax.simulation.experiment import Experiment, carried_budget, shared_budget
from bib_jax.simulation.request import Request, checked_checkpoints
from bib_jax.sweeps.contents import (
    Contents,
    Point,
    digest,
    distinct,
    experiments_of,
    fixed_parts,
    once_per_object,
    point_id,
)
from bib_jax.sweeps.corners import Corners, NotUniformError
from bib_jax.sweeps.descriptions import Fields, describe
from bib_jax.sweeps.size import grid_size


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design(Contents):
    """The contents of a sweep."""

    seed: int
    checkpoints: Any
    request: Request
    row_bytes: float

    def method(self, manifest: dict[str, Any] | None) -> dict[str, Any]:
        engine = self._engine_name(manifest)
        metrics = self._metric_columns(engine_of({"engine": engine}))
        stored = manifest.get("metrics", []) if manifest else metrics
        for name in (name for name in metrics if name not in stored):
            raise ValueError(
                f"the runs that are stored have no column {name!r}, which the new ones have; "
                "give a new folder"
            )
        return {"format": 1, "engine": engine} | ({"metrics": stored} if stored else {})

    def _engine_name(self, manifest: dict[str, Any] | None) -> str:
        """The one engine for all points: that of the runs already stored, if there are any."""
        engine = engine_of(manifest) if manifest else self.request.engine
        if self.request.engine not in ("auto", engine):
            checks.refuse(
                "engine", self.request.engine, f"{engine!r}, which this folder's runs were made with"
            )
        request = dataclasses.replace(self.request, engine=engine)
        resolved = resolve_engine(request, experiments_of(self.points))
        return manifest["engine"] if manifest else resolved.engine

    def _metric_columns(self, engine: str) -> list[str]:
        """The names of the points' metrics, less those of the flags `reward` and `safety`."""
        method, experiments = engine_for(Request(engine)), experiments_of(self.points)
        names = (name for one in with_metrics(experiments) for name in metric_names(one, method))
        return [
            name
            for name in dict.fromkeys(names)
            if name not in ("reward", "worst_loss", "default", "shortfall")
        ]


def engine_of(header: dict[str, Any]) -> str:
    """A store's engine. Older stores may say "fused", which was the step engine on the kernel."""
    return "step" if header["engine"] == "fused" else header["engine"]


def design(
    environment: Any,
    agent: Any,
    schedule: Any = None,
    *,
    horizon: Any,
    runs: int,
    over: Mapping[str, Any],
    seed: int = 0,
    engine: str = "auto",
    backend: str = "auto",
    checkpoints: Any = 16,
    safety: bool = False,
    reward: bool = False,
    metrics: Mapping[str, Any] | None = None,
    collected: float = 0.0,
) -> Design:
    """Expand a grid, and check every point of it. Points with the same content count once.

    The points must fit in memory; so must the table of the share of the runs that is `collected`.
    """
    runs, seed, request = checks.runs(runs), checks.seed(seed), Request(engine, backend=backend)
    flags = {"safety": checks.flag("safety", safety), "reward": checks.flag("reward", reward)}
    metrics = checked_metrics(metrics)
    base = {"environment": environment, "agent": agent, "schedule": schedule, "horizon": horizon}
    size = grid_size(base, over, checkpoints, metrics)
    if runs * size.points > limits.MAX_SWEEP_RUNS:
        checks.refuse("runs × grid points", runs * size.points, f"at most {limits.MAX_SWEEP_RUNS:,}")
    grid_bytes, rows = size.points * size.point_bytes, round(collected * runs * size.points)
    check_memory(f"a grid of {size.points:,} points", grid_bytes, "split it into smaller grids")
    check_memory(f"the table of {rows:,} runs", rows * size.row_bytes, "pass out=FOLDER and collect=False")

    build = functools.partial(_built, base, checkpoints=checkpoints, measures={"metrics": metrics} | flags)
    try:
        corners = Corners.of(base, over)
        expanded, made = build(corners.over)
        made = corners.filled(expanded, made)
    except NotUniformError:
        expanded, made = build(over)
    points = distinct(made)

    fixed = base | {"schedule": plain_schedule(schedule), "horizon": points[0].experiment.horizon}
    measured = {"seed": seed, "checkpoints": describe(checkpoints)} | flags
    measured |= {"metrics": describe(metrics)} if metrics else {}
    options: dict[str, Any] = {"runs": runs, "seed": seed, "engine": engine, "backend": backend}
    options |= {"checkpoints": checkpoints, "metrics": metrics} | flags

    def id_by(point: Point, fields: Fields) -> str:
        experiment, schedule = point.experiment, point.schedule
        values = {"environment": experiment.environment, "agent": experiment.agent, "schedule": schedule}
        if point.own_leaves is not None:
            values = grid.changed(
                values, {path: point.labels[path] for path in corners.wide if point.labels[path] is not None}
            )
        environment, agent, planned = (describe(one, fields) for one in values.values())
        return point_id(digest(environment), digest(agent), planned, experiment)

    return Design(
        points=points,
        runs=runs,
        identity=fixed_parts(fixed, expanded) | measured,
        defaults=grid.defaults_in(expanded),
        identity_by=lambda fields: fixed_parts(fixed, expanded, fields) | measured,
        id_by=id_by,
        expanded=expanded,
        on_grid=lambda axes: design(**base, over=axes, **options),
        seed=seed,
        checkpoints=checkpoints,
        request=request,
        row_bytes=size.row_bytes,
    )


def _built(
    base: Mapping[str, Any], over: Mapping[str, Any], checkpoints: Any, measures: dict[str, Any]
) -> tuple[list[grid.GridPoint], list[Point]]:
    """A grid, and each of its points, checked."""
    expanded, experiments = grid.expand(base, over), []
    check_rounds = functools.cache(functools.partial(checked_checkpoints, checkpoints))
    for one in expanded:
        with grid.naming(one):
            environment, agent, schedule, horizon = (one.values[name] for name in base)
            experiment = Experiment.of(environment, agent, plain_schedule(schedule), horizon).measuring(
                **measures
            )
            carried = carried_budget(schedule) if experiment.has_increments else 0
            experiments.append(experiment.reviewed().under(carried))
            check_rounds(experiment.horizon)
    budget, identify = shared_budget(experiments), once_per_object(lambda part: digest(describe(part)))
    pairs = zip(expanded, experiments, strict=True)
    return expanded, [_point(one, experiment.under(budget), identify) for one, experiment in pairs]


def _point(one: grid.GridPoint, experiment: Experiment, identify: Callable[[Any], str]) -> Point:
    values, schedule = one.values, plain_schedule(one.values["schedule"])
    labels = one.cells() | ({"horizon": experiment.horizon} if "horizon" in one.labels else {})
    if "schedule" in labels and not isinstance(schedule, Schedule):
        labels["schedule"] = repr(schedule)
    with grid.naming(one):
        parts = identify(values["environment"]), identify(values["agent"])
        return Point(point_id(*parts, describe(schedule), experiment), labels, experiment, schedule)


def plain_schedule(schedule: Any) -> Any:
    """A rule as it is; times, however they were given, as a list of numbers."""
    schedule = unwrap_schedule(schedule)
    times = getattr(schedule, "times", schedule)
    if times is None or callable(times):
        return schedule
    return [
        int(time) if time.is_integer() else time
        for time in checks.array("times", times, (1,), 1, np.inf).tolist()
    ]
