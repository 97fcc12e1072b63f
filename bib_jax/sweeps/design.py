"""A sweep's design: its checked points, each known by its content, and the runs that each one needs."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from bib_jax.model import checks, grid, limits
from bib_jax.model.code import record_of, users_code
from bib_jax.model.descriptions import describe
from bib_jax.model.metrics import checked_metrics
from bib_jax.model.protocols import Schedule
from bib_jax.model.rules import unwrap_schedule
from bib_jax.simulation.choice import driver_for, metric_names, resolve_engine
from bib_jax.simulation.costs import check_memory
from bib_jax.simulation.experiment import Experiment, carried_budget, shared_budget
from bib_jax.simulation.request import Request, checked_checkpoints
from bib_jax.sweeps.size import grid_size

_JSON = json.JSONEncoder(sort_keys=True)


@dataclasses.dataclass(frozen=True)
class Point:
    """An experiment and its `schedule`. `id` is a digest of their content, so it is the same in any grid."""

    id: str
    labels: dict[str, Any]
    experiment: Experiment
    schedule: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents:
    """What a store is to hold: `runs` rows for each of the `points`. As it is, this serves a comparison.

    `identity` is what stays fixed while axes gain values and `runs` grows. `code` has the digests of the
    user's classes and functions, and `defaults` the default of each field that a label may show.
    """

    points: list[Point]
    runs: int
    identity: dict[str, Any]
    code: dict[str, dict[str, Any]]
    defaults: dict[str, dict[str, str]]

    def as_stored(self, manifest: dict[str, Any] | None) -> Self:
        """The same under the names that this store knows it by."""
        return self

    def method(self, manifest: dict[str, Any] | None) -> dict[str, Any]:
        """What the header says of how the rows are made, given what is stored already."""
        return {"format": 2, "engine": "auto"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design(Contents):
    """The contents of a sweep."""

    seed: int
    checkpoints: Any
    request: Request
    older_identity: dict[str, Any]
    row_bytes: float

    def as_stored(self, manifest: dict[str, Any] | None) -> Self:
        """An older store also counted as content any default that was a tuple, an array or a part."""
        if manifest is None:
            return self
        described = functools.partial(describe, simple_defaults_only=True)

        def renamed(point: Point) -> Point:
            if point.id in manifest["points"] or _under(point, 0) is not point:
                return point
            parts = (digest(described(one)) for one in (point.experiment.environment, point.experiment.agent))
            older = digest([*parts, described(point.schedule), point.experiment.horizon])
            return dataclasses.replace(point, id=older) if older in manifest["points"] else point

        identity = self.older_identity if manifest["study"] == self.older_identity else self.identity
        return dataclasses.replace(self, points=list(map(renamed, self.points)), identity=identity)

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
        method = driver_for(Request(engine)).engine
        names = (name for point in self.points for name in metric_names(point.experiment, method))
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
    budget, points = shared_budget([point.experiment for point in made]), dict[str, Point]()
    for point in (_under(one, budget) for one in made):
        points.setdefault(point.id, point)

    code = code_in(base, expanded)
    base |= {"schedule": plain_schedule(schedule), "horizon": next(iter(points.values())).experiment.horizon}
    measured = (
        {"checkpoints": describe(checkpoints)} | flags | ({"metrics": describe(metrics)} if metrics else {})
    )
    for name, metric in metrics.items():  # By name, since all lambdas have the same one.
        code |= {
            f"{kind}, in the metric {name!r}": one for kind, one in record_of(users_code(metric)).items()
        }

    return Design(
        points=list(points.values()),
        runs=runs,
        identity=fixed_parts(base, expanded) | {"seed": seed} | measured,
        older_identity=fixed_parts(base, expanded, simple_defaults_only=True) | {"seed": seed} | measured,
        code=code,
        defaults=grid.defaults_in(expanded),
        seed=seed,
        checkpoints=checkpoints,
        request=request,
        row_bytes=size.row_bytes,
    )


def fixed_parts(base: Mapping[str, Any], expanded: list[grid.GridPoint], **options: bool) -> dict[str, Any]:
    """The paths of a grid's axes, and a description of all that those leave fixed."""
    paths = sorted(expanded[0].labels)
    fixed = (name for name in base if name not in paths)
    return {name: _without(describe(base[name], **options), name, paths) for name in fixed} | {"axes": paths}


def code_in(base: Mapping[str, Any], expanded: list[grid.GridPoint], *more: Any) -> dict[str, dict[str, Any]]:
    """The digests of the user's code in a grid, and in any `more` objects."""
    fixed = (part for name, part in base.items() if name not in expanded[0].labels)
    given = [*fixed, *grid.axis_values(expanded), *more]
    return record_of(code for part in given for code in users_code(unwrap_schedule(part)))


def digest(description: Any) -> str:
    """Sixteen hexadecimal digits that stand for plain JSON data."""
    return hashlib.sha256(_JSON.encode(description).encode()).hexdigest()[:16]


def _under(point: Point, budget: int) -> Point:
    """The point with at least this budget. If that is more than its schedule spends, it is another point."""
    experiment = point.experiment.under(budget)
    if experiment.problem.budget is not None or experiment.budget == len(experiment.times):
        return point
    return dataclasses.replace(point, id=digest([point.id, experiment.budget]), experiment=experiment)


def _point(one: grid.GridPoint, identify: Callable[[Any], str]) -> Point:
    values, schedule = one.values, plain_schedule(one.values["schedule"])
    experiment = Experiment.of(values["environment"], values["agent"], schedule, values["horizon"]).reviewed()
    if experiment.problem.increment_bound > 0:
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


def _without(description: Any, prefix: str, paths: list[str]) -> Any:
    """A description, less the fields that axes set."""
    if not isinstance(description, dict):
        return description
    kept = (name for name in description if f"{prefix}.{name}" not in paths)
    return {name: _without(description[name], f"{prefix}.{name}", paths) for name in kept}


def _once_per_object(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Parts hold arrays and so cannot be hashed; but points that leave a part alone share the object."""
    results: dict[int, tuple[Any, Any]] = {}

    def remembered(value: Any) -> Any:
        if id(value) not in results:
            results[id(value)] = value, function(value)
        return results[id(value)][1]

    return remembered
