"""A sweep's design: its checked points, each known by its content, and the runs that each one needs."""

import dataclasses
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
from bib_jax.sweeps.contents import Contents, Point, digest, distinct, fixed_parts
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
        resolved = resolve_engine(request, [point.experiment for point in self.points])
        return manifest["engine"] if manifest else resolved.engine

    def _metric_columns(self, engine: str) -> list[str]:
        """The names of the points' metrics, less those of the flags `reward` and `safety`."""
        method, experiments = engine_for(Request(engine)), (point.experiment for point in self.points)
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

    expanded, made = grid.expand(base, over), []
    identify = _once_per_object(lambda part: digest(describe(part)))
    for one in expanded:
        with grid.naming(one):
            point = _point(one, identify)
            made.append(dataclasses.replace(point, experiment=point.experiment.measuring(metrics, **flags)))
            checked_checkpoints(checkpoints, point.experiment.horizon)
    budget = shared_budget([point.experiment for point in made])
    points = distinct(_under(one, budget) for one in made)

    fixed = base | {"schedule": plain_schedule(schedule), "horizon": points[0].experiment.horizon}
    measured = {"seed": seed, "checkpoints": describe(checkpoints)} | flags
    measured |= {"metrics": describe(metrics)} if metrics else {}
    options: dict[str, Any] = {"runs": runs, "seed": seed, "engine": engine, "backend": backend}
    options |= {"checkpoints": checkpoints, "metrics": metrics} | flags

    def id_by(point: Point, fields: Fields) -> str:
        experiment = point.experiment
        parts = (digest(describe(one, fields)) for one in (experiment.environment, experiment.agent))
        name = digest([*parts, describe(point.schedule, fields), experiment.horizon])
        return _under(dataclasses.replace(point, own_id=name), 0).id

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


def _under(point: Point, budget: int) -> Point:
    """The point with at least this budget. If that is more than its schedule spends, it is another point."""
    experiment = point.experiment.under(budget)
    if experiment.problem.budget is not None or experiment.budget == len(experiment.times):
        return point
    return dataclasses.replace(point, own_id=digest([point.own_id, experiment.budget]), experiment=experiment)


def _point(one: grid.GridPoint, identify: Callable[[Any], str]) -> Point:
    values, schedule = one.values, plain_schedule(one.values["schedule"])
    experiment = Experiment.of(values["environment"], values["agent"], schedule, values["horizon"]).reviewed()
    if experiment.has_increments:
        experiment = experiment.under(carried_budget(values["schedule"]))
    labels = one.cells() | ({"horizon": experiment.horizon} if "horizon" in one.labels else {})
    if "schedule" in labels and not isinstance(schedule, Schedule):
        labels["schedule"] = repr(schedule)
    parts = identify(values["environment"]), identify(values["agent"])
    return Point(digest([*parts, describe(schedule), experiment.horizon]), labels, experiment, schedule)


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


def _once_per_object(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Parts hold arrays and so cannot be hashed; but points that leave a part alone share the object."""
    results: dict[int, tuple[Any, Any]] = {}

    def remembered(value: Any) -> Any:
        if id(value) not in results:
            results[id(value)] = value, function(value)
        return results[id(value)][1]

    return remembered
