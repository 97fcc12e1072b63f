"""What a store holds, for a sweep or a comparison: points that are known by their content."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from bib_jax.backends.retracing import users_code
from bib_jax.inputs.parts import set_fields
from bib_jax.model.capabilities import baselines
from bib_jax.simulation import grid
from bib_jax.simulation.experiment import Experiment, Setup
from bib_jax.simulation.tiles import Layout, Points
from bib_jax.sweeps.descriptions import Fields, describe, kind_of
from bib_jax.sweeps.releases import former_contents

T = TypeVar("T")

_JSON = json.JSONEncoder(sort_keys=True)
SAME_NAME = (
    "two different classes or functions are named {}, so a sweep cannot tell their points apart; name them "
    "differently, or put what differs in a field"
)


@dataclasses.dataclass(frozen=True)
class Point:
    """An experiment and its `schedule`. `own_id` is a digest of their content, so it is the same in any grid.

    A store that an earlier release began may know the point by another digest, its `stored_id`.

    Between the corners of a wide grid, the `experiment` and the `schedule` are those of a corner. The point
    differs from them only in its `own_leaves`, which replace some of the setup's per-lane leaves.
    """

    own_id: str
    labels: dict[str, Any]
    experiment: Experiment
    schedule: Any
    stored_id: str | None = None
    own_leaves: Mapping[int, Any] | None = None

    @property
    def id(self) -> str:
        return self.stored_id or self.own_id

    @property
    def setup(self) -> Setup:
        """What this point runs."""
        return self.experiment.setup if self.own_leaves is None else stacked([self]).setup(0)

    @property
    def facts(self) -> dict[str, float]:
        """What its rows show beside their results. A store keeps this in its manifest."""
        guessing = self.experiment.commonest_class_mistakes
        return {} if math.isnan(guessing) else {baselines.COLUMN: guessing}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents:
    """What a store is to hold: `runs` rows for each of the `points`. As it is, this serves a comparison.

    Attributes:
        identity: what stays fixed while axes gain values and `runs` grows.
        defaults: the default of each field that a label may show.
        identity_by, id_by: the identity, and a point's id, if other fields counted as a part's content.
        expanded: the grid.
        on_grid: the contents of the same call on other axes.
    """

    points: list[Point]
    runs: int
    identity: dict[str, Any]
    defaults: dict[str, dict[str, str]]
    identity_by: Callable[[Fields], dict[str, Any]]
    id_by: Callable[[Point, Fields], str]
    expanded: list[grid.GridPoint]
    on_grid: Callable[[Mapping[str, Any]], "Contents"]

    def as_stored(self, manifest: dict[str, Any]) -> Self:
        """The same under the names that this store knows it by."""
        formers, stored = former_contents(manifest), manifest["points"]
        unclaimed = stored.keys() - {point.id for point in self.points}

        def renamed(point: Point) -> Point:
            for fields in formers if unclaimed and point.id not in stored else ():
                if (name := self.id_by(point, fields)) in unclaimed:
                    return dataclasses.replace(point, stored_id=name, labels=stored[name]["labels"])
            return point

        identities = (one for one in map(self.identity_by, formers) if one == manifest["study"])
        points = list(map(renamed, self.points))
        return dataclasses.replace(self, points=points, identity=next(identities, self.identity))

    def stored_point(self, manifest: dict[str, Any], name: str) -> Point | None:
        """A point that these contents leave out, from its labels; or None if they do not say what it is."""
        labels = manifest["points"][name]["labels"]
        try:
            over = {path: [self._labelled(path, label)] for path, label in labels.items()}
            (point,) = self.on_grid(over).as_stored(manifest).points
        except (ValueError, TypeError):
            return None
        return point if point.id == name else None

    def _labelled(self, path: str, label: Any) -> Any:
        """The value behind a label. That of a part is its repr, so it is known only if this grid has it."""
        if not isinstance(label, str | None):
            return label
        if label and label.startswith("["):
            return json.loads(label)
        points = {id(point.labels[path]): point for point in self.expanded}.values()
        alike = (one for one in points if one.labels[path] is not None and label in (None, one.cells()[path]))
        return next((one.labels[path] for one in alike), label)

    def method(self, manifest: dict[str, Any] | None) -> dict[str, Any]:
        """What the header says of how the rows are made, given what is stored already."""
        return {"format": 2, "engine": "auto"}


def distinct(points: Iterable[Point]) -> list[Point]:
    """The first point with each content."""
    kept: dict[str, Point] = {}
    for point in points:
        if (first := kept.setdefault(point.id, point)).experiment is point.experiment:
            continue
        codes = (set(users_code([one.experiment.setup, one.schedule])) for one in (first, point))
        if others := set.symmetric_difference(*codes):
            raise ValueError(SAME_NAME.format(kind_of(others.pop())))
    return list(kept.values())


def stacked(points: Sequence[Point]) -> Points:
    """The setups of points of one structure."""
    split = once_per_object(lambda experiment: Layout.split(experiment.setup))

    def leaves(point: Point) -> list[Any]:
        own = split(point.experiment)[1]
        return [point.own_leaves.get(at, leaf) for at, leaf in enumerate(own)] if point.own_leaves else own

    layout, _, shared = split(points[0].experiment)
    return Points.from_leaves(layout, map(leaves, points), shared)


def experiments_of(points: Iterable[Point]) -> list[Experiment]:
    """Each one once. They are all that was checked."""
    return list({id(point.experiment): point.experiment for point in points}.values())


def point_id(environment: str, agent: str, schedule: Any, experiment: Experiment) -> str:
    """A sweep's point, from the digests of two parts and the schedule's description. Under a larger budget
    than its schedule spends, it is another point."""
    name = digest([environment, agent, schedule, experiment.horizon])
    is_spent = experiment.problem.budget is not None or experiment.budget == len(experiment.times)
    return name if is_spent else digest([name, experiment.budget])


def once_per_object(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Parts hold arrays and so cannot be hashed; but points that have one part share the object."""
    results: dict[int, tuple[Any, T]] = {}

    def remembered(value: Any) -> T:
        if id(value) not in results:
            results[id(value)] = value, function(value)
        return results[id(value)][1]

    return remembered


def fixed_parts(
    base: Mapping[str, Any], expanded: list[grid.GridPoint], fields: Fields = set_fields
) -> dict[str, Any]:
    """The paths of a grid's axes, and a description of all that those leave fixed."""
    paths = sorted(expanded[0].labels)
    fixed = (name for name in base if name not in paths)
    return {name: _without(describe(base[name], fields), name, paths) for name in fixed} | {"axes": paths}


def digest(description: Any) -> str:
    """Sixteen hexadecimal digits that stand for plain JSON data."""
    return hashlib.sha256(_JSON.encode(description).encode()).hexdigest()[:16]


def _without(description: Any, prefix: str, paths: list[str]) -> Any:
    """A description, less the fields that axes set."""
    if not isinstance(description, dict):
        return description
    kept = (name for name in description if f"{prefix}.{name}" not in paths)
    return {name: _without(description[name], f"{prefix}.{name}", paths) for name in kept}
