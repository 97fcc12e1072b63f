"""A sweep's design: its checked points, each known by its content, and the runs that each one needs."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bib_jax.core import checks, grid, limits
from bib_jax.core.parts import describe, rechecked
from bib_jax.core.protocols import Schedule
from bib_jax.engines.choice import choose_engine
from bib_jax.engines.request import Request, check_safety_is_defined, checked_checkpoints
from bib_jax.engines.setup import Setup, checked_pair, set_up, warn_if_nothing_drops


@dataclasses.dataclass(frozen=True)
class Point:
    """One setup. `id` is a digest of its content, so it is the same in any grid."""

    id: str
    labels: dict[str, Any]
    setup: Setup
    horizon: int


@dataclasses.dataclass(frozen=True)
class Design:
    """`identity` is what stays fixed while axes gain values and `runs` grows."""

    points: list[Point]
    runs: int
    seed: int
    checkpoints: Any
    request: Request
    identity: dict[str, Any]

    def engine_name(self, begun_with: str | None = None) -> str:
        """The one engine for all points: that of the runs already stored, if there are any."""
        if begun_with and self.request.engine not in ("auto", begun_with):
            checks.refuse(
                "engine", self.request.engine, f"{begun_with!r}, which this folder's runs were made with"
            )
        request = dataclasses.replace(self.request, engine=begun_with or self.request.engine)
        return choose_engine(request, [(point.setup, point.horizon) for point in self.points]).name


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
    checkpoints: Any = 16,
    safety: bool = False,
    reward: bool = False,
) -> Design:
    """Expand a grid, and check every point of it. Points with the same content count once."""
    runs, seed, request = checks.runs(runs), checks.seed(seed), Request(engine, reward, safety)
    base = {"environment": environment, "agent": agent, "schedule": schedule, "horizon": horizon}
    expanded = grid.expand(base, over)
    if runs * len(expanded) > limits.MAX_SWEEP_RUNS:
        checks.refuse("runs × grid points", runs * len(expanded), f"at most {limits.MAX_SWEEP_RUNS:,}")

    recheck, identify = _once_per_object(rechecked), _once_per_object(lambda part: digest(describe(part)))
    points: dict[str, Point] = {}
    stops = functools.cache(lambda horizon: checked_checkpoints(checkpoints, horizon))
    for one in expanded:
        try:
            point = _point(one, recheck, identify)
            stops(point.horizon)
            if safety:
                check_safety_is_defined(point.setup.environment)
        except ValueError as error:
            raise grid.at_point(one, error) from None
        points.setdefault(point.id, point)

    paths = sorted(expanded[0].labels)
    base |= {"schedule": _plain(schedule), "horizon": None if "horizon" in paths else checks.horizon(horizon)}
    fixed = {
        name: _without(describe(value), name, paths) for name, value in base.items() if name not in paths
    }
    measured = {"checkpoints": describe(checkpoints), "safety": request.safety, "reward": request.reward}
    identity = fixed | {"axes": paths, "seed": seed} | measured
    return Design(list(points.values()), runs, seed, checkpoints, request, identity)


def digest(description: Any) -> str:
    """Sixteen hexadecimal digits that stand for plain JSON data."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def _point(one: grid.GridPoint, recheck: Callable[[Any], Any], identify: Callable[[Any], str]) -> Point:
    horizon, schedule = checks.horizon(one.values["horizon"]), _plain(one.values["schedule"])
    environment, agent = checked_pair(one.values["environment"], one.values["agent"], horizon, recheck)
    setup = set_up(environment, agent, schedule, horizon)
    warn_if_nothing_drops(setup, horizon)
    labels = one.cells() | ({"horizon": horizon} if "horizon" in one.labels else {})
    if "schedule" in labels and not isinstance(schedule, Schedule):
        labels["schedule"] = repr(schedule)
    content = [identify(environment), identify(agent), describe(schedule), horizon]
    return Point(digest(content), labels, setup, horizon)


def _plain(schedule: Any) -> Any:
    """A rule as it is; times, however they were given, as a list of numbers."""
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
