"""A sweep's design: its checked points, each known by its content, and the runs that each one needs."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from bib_jax.model import checks, grid, limits
from bib_jax.model.code import record_of, users_code
from bib_jax.model.descriptions import describe
from bib_jax.model.parts import rechecked
from bib_jax.model.protocols import Schedule
from bib_jax.model.rules import followed
from bib_jax.simulation.choice import settled
from bib_jax.simulation.costs import check_memory
from bib_jax.simulation.experiment import Experiment, carried_budget, shared_budget
from bib_jax.simulation.request import Request, check_safety_is_defined, checked_checkpoints
from bib_jax.sweeps.size import grid_size

_JSON = json.JSONEncoder(sort_keys=True)


@dataclasses.dataclass(frozen=True)
class Point:
    """An experiment and its `schedule`. `id` is a digest of their content, so it is the same in any grid."""

    id: str
    labels: dict[str, Any]
    experiment: Experiment
    schedule: Any


@dataclasses.dataclass(frozen=True)
class Design:
    """`identity` is what stays fixed while axes gain values and `runs` grows. `code` has the digests of the
    user's classes and functions, and `defaults` the default of each field that a label may show."""

    points: list[Point]
    runs: int
    seed: int
    checkpoints: Any
    request: Request
    identity: dict[str, Any]
    older_identity: dict[str, Any]
    code: dict[str, dict[str, Any]]
    defaults: dict[str, dict[str, str]]

    def as_stored(self, manifest: dict[str, Any] | None) -> Self:
        """The design under the names that this store knows it by.

        An older store also counted as content any default that was a tuple, an array or a part.
        """
        if manifest is None:
            return self
        identify = _once_per_object(lambda part: digest(describe(part, simple_defaults_only=True)))

        def renamed(point: Point) -> Point:
            if point.id in manifest["points"] or _under(point, 0) is not point:
                return point
            older = _id(point.experiment, describe(point.schedule, simple_defaults_only=True), identify)
            return dataclasses.replace(point, id=older) if older in manifest["points"] else point

        identity = self.older_identity if manifest["study"] == self.older_identity else self.identity
        return dataclasses.replace(self, points=list(map(renamed, self.points)), identity=identity)

    def engine_name(self, begun_with: str | None = None) -> str:
        """The one engine for all points: that of the runs already stored, if there are any."""
        if begun_with and self.request.engine not in ("auto", begun_with):
            checks.refuse(
                "engine", self.request.engine, f"{begun_with!r}, which this folder's runs were made with"
            )
        request = dataclasses.replace(self.request, engine=begun_with or self.request.engine)
        return settled(request, [point.experiment for point in self.points]).engine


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
    collect: bool = False,
) -> Design:
    """Expand a grid, and check every point of it. Points with the same content count once.

    The points must fit in memory; with `collect`, so must the table of all runs.
    """
    runs, seed, request = (
        checks.runs(runs),
        checks.seed(seed),
        Request(engine, reward, safety, backend=backend),
    )
    base = {"environment": environment, "agent": agent, "schedule": schedule, "horizon": horizon}
    size = grid_size(base, over, checkpoints)
    if runs * size.points > limits.MAX_SWEEP_RUNS:
        checks.refuse("runs × grid points", runs * size.points, f"at most {limits.MAX_SWEEP_RUNS:,}")
    check_memory(f"a grid of {size.points:,} points", size.point_bytes, "split it into smaller grids")
    if collect:
        check_memory(
            f"the table of {runs * size.points:,} runs",
            runs * size.row_bytes,
            "pass out=FOLDER and collect=False",
        )

    expanded = grid.expand(base, over)
    maker = _PointMaker(expanded[0].labels)
    made: list[Point] = []
    stops = functools.cache(lambda horizon: checked_checkpoints(checkpoints, horizon))
    for one in expanded:
        try:
            point = maker.point(one)
            stops(point.experiment.horizon)
            if safety:
                check_safety_is_defined(point.experiment.environment)
        except ValueError as error:
            raise grid.at_point(one, error) from None
        made.append(point)
    budget, points = shared_budget([point.experiment for point in made]), dict[str, Point]()
    for point in (_under(one, budget) for one in made):
        points.setdefault(point.id, point)

    paths = sorted(expanded[0].labels)
    given = [*(part for name, part in base.items() if name not in paths), *grid.axis_values(expanded)]
    base |= {"schedule": _plain(schedule), "horizon": None if "horizon" in paths else checks.horizon(horizon)}
    measured = {"checkpoints": describe(checkpoints), "safety": request.safety, "reward": request.reward}

    def identity(**options: bool) -> dict[str, Any]:
        fixed = (name for name in base if name not in paths)
        parts = {name: _without(describe(base[name], **options), name, paths) for name in fixed}
        return parts | {"axes": paths, "seed": seed} | measured

    return Design(
        list(points.values()),
        runs,
        seed,
        checkpoints,
        request,
        identity(),
        identity(simple_defaults_only=True),
        record_of(code for part in given for code in users_code(followed(part))),
        grid.defaults_in(expanded),
    )


def digest(description: Any) -> str:
    """Sixteen hexadecimal digits that stand for plain JSON data."""
    return hashlib.sha256(_JSON.encode(description).encode()).hexdigest()[:16]


def _under(point: Point, budget: int) -> Point:
    """The point with at least this budget. If that is more than its schedule spends, it is another point."""
    experiment = point.experiment.under(budget)
    if experiment.problem.budget is not None or experiment.budget == len(experiment.times):
        return point
    return dataclasses.replace(point, id=digest([point.id, experiment.budget]), experiment=experiment)


class _PointMaker:
    """It does nothing twice for the parts and schedules that points share."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._rebuilt = {path.partition(".")[0] for path in paths if "." in path}
        """The arguments that the grid builds anew, and so has checked, at each point."""
        self._rechecked = _once_per_object(rechecked)
        self._plain, self._described = _once_per_object(_plain), _once_per_object(describe)
        self._identify = _once_per_object(lambda part: digest(describe(part)))

    def point(self, one: grid.GridPoint) -> Point:
        values, schedule = one.values, self._plain(one.values["schedule"])
        rebuilt = [id(values[name]) for name in self._rebuilt]

        def recheck(part: Any) -> Any:
            return part if id(part) in rebuilt else self._rechecked(part)

        experiment = Experiment.of(
            values["environment"], values["agent"], schedule, values["horizon"], recheck
        )
        if experiment.problem.increment_bound > 0:
            experiment = experiment.under(carried_budget(values["schedule"]))
        labels = one.cells() | ({"horizon": experiment.horizon} if "horizon" in one.labels else {})
        if "schedule" in labels and not isinstance(schedule, Schedule):
            labels["schedule"] = repr(schedule)
        name = _id(experiment, self._described(schedule), self._identify)
        return Point(name, labels, experiment.reviewed(), schedule)


def _id(experiment: Experiment, schedule: Any, identify: Callable[[Any], str]) -> str:
    return digest(
        [identify(experiment.environment), identify(experiment.agent), schedule, experiment.horizon]
    )


def _plain(schedule: Any) -> Any:
    """A rule as it is; times, however they were given, as a list of numbers."""
    schedule = followed(schedule)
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
