"""A wide grid, from its corners.

Building and checking one point takes milliseconds. But along an axis of real numbers only those numbers
change, and each check of a built-in part that joins several numbers is monotone in each of them. So such an
axis is checked in full only at its ends. Its other values pass their own field's rule, and `vmap` works out
their setups all at once. Whatever could make the points differ in more than their numbers stops all this, and
then every point is built by itself.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from bib_jax.backends.retracing import users_code
from bib_jax.inputs.parts import Part, is_default
from bib_jax.model.capabilities.declarations import is_built_in
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.trees import default_of
from bib_jax.simulation import grid
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.tiles import Layout, batch_key
from bib_jax.sweeps.contents import Point, digest, point_id
from bib_jax.sweeps.descriptions import describe

_FEWEST_POINTS = 64
"""For each corner. With fewer, tracing would take longer than building the points."""
_CHECKS = {
    "validate",
    "check",
    "__check_init__",
    "magnitudes",
    "needs_float64",
    "why_no_leaps",
    "fingerprint",
}
"""If a user's class has one of these, nothing says that it is monotone."""
_ROOTS = ("environment", "agent", "schedule")


class NotUniformError(Exception):
    """The points between the corners may differ from those in more than their numbers."""


class Corners(NamedTuple):
    """A grid's `axes`, as `grid.listed` gives them. Its `wide` ones hold real numbers, of which `ends` keeps
    the least, the greatest, and the least above 0, since checks treat 0 by itself."""

    axes: list[grid.Axis]
    wide: dict[str, list[Any]]
    ends: dict[str, list[Any]]

    @classmethod
    def of(cls, base: Mapping[str, Any], over: Mapping[str, Any]) -> "Corners":
        axes = grid.listed(base, over)
        single = {path: values for axis in axes if len(axis) == 1 for path, values in axis.items()}
        wide = {path: values for path, values in single.items() if _holds_reals(path, values)}
        ends = {
            path: sorted(
                {min(values), max(values), min((one for one in values if one > 0), default=min(values))}
            )
            for path, values in wide.items()
        }
        if not wide or np.prod([len(wide[path]) / len(ends[path]) for path in wide]) < _FEWEST_POINTS:
            raise NotUniformError
        return cls(axes, wide, ends)

    @property
    def over(self) -> dict[str, Any]:
        """The grid of the corners alone."""
        return {
            "zip": [
                {path: self.ends.get(path, values) for path, values in axis.items()} for axis in self.axes
            ]
        }

    def filled(self, expanded: list[grid.GridPoint], corners: list[Point]) -> list[Point]:
        """All the points in the grid's order, from the `corners` that were built for the `expanded` ones."""
        is_wide = np.array([axis.keys() <= self.wide.keys() for axis in self.axes], bool)
        order = np.argsort(is_wide, kind="stable")

        def by_block(axes: list[grid.Axis]) -> np.ndarray:
            """The places in a grid, with a row for each setting of the axes that are not wide."""
            shape = np.array([len(next(iter(axis.values()))) for axis in axes])
            return np.arange(shape.prod()).reshape(shape).transpose(order).reshape(shape[~is_wide].prod(), -1)

        places, points = by_block(self.axes), []
        for row in by_block(self.over["zip"]):
            points += self._block(expanded[row[0]], [corners[place] for place in row])
        return [points[index] for index in np.argsort(places.ravel())]

    def _block(self, first: grid.GridPoint, corners: list[Point]) -> list[Point]:
        """The points that differ from these corners only along the wide axes."""
        _check_uniform(corners)
        paths = [path for path in self.wide if first.labels[path] is not None]
        fields = {path: _Field.at(first.values, path, self.wide[path]) for path in paths}
        places = np.indices([len(values) for values in self.wide.values()]).reshape(len(self.wide), -1)
        index = dict(zip(self.wide, places, strict=True))
        numbers = {path: np.array(field.values, float)[index[path]] for path, field in fields.items()}
        if not numbers:  # These parts lack all those fields, and so run once.
            return [corners[0]] * places.shape[1]

        template, descriptions = corners[0], _descriptions(first.values, corners[0], fields, index)
        varying = _varying_leaves(first.values, template.experiment, numbers)
        labels = zip(*([self.wide[path][at] for at in index[path]] for path in paths), strict=True)
        points = [
            Point(
                point_id(environment, agent, schedule, template.experiment),
                template.labels | dict(zip(paths, own_labels, strict=True)),
                template.experiment,
                template.schedule,
                own_leaves=dict(zip(varying, leaves, strict=True)),
            )
            for (environment, agent, schedule), own_labels, *leaves in zip(
                descriptions, labels, *varying.values(), strict=True
            )
        ]
        _put_corners(points, corners)
        return points


def _holds_reals(path: str, values: list[Any]) -> bool:
    is_a_field = "." in path and path.rpartition(".")[2].isidentifier() and not grid.is_derived(path)
    kinds = set(map(type, values))
    return is_a_field and float in kinds and kinds <= {int, float} and not np.isnan(values).any()


def _check_uniform(corners: list[Point]) -> None:
    experiments = [corner.experiment for corner in corners]
    own = (code for code in users_code([experiments[0].setup, corners[0].schedule]) if isinstance(code, type))
    has_own_checks = any(
        _CHECKS & vars(base).keys() for kind in own for base in kind.__mro__ if not is_built_in(base)
    )
    if has_own_checks or len({(batch_key(one.setup), one.needs_double) for one in experiments}) > 1:
        raise NotUniformError


class _Field(NamedTuple):
    """The `steps` from a root to a field, its `values` along an axis, and which of them `are_default`."""

    steps: list[str]
    values: list[Any]
    are_default: list[bool]

    @classmethod
    def at(cls, values: Mapping[str, Any], path: str, given: list[Any]) -> "_Field":
        root, *steps = path.split(".")
        part = values[root]
        for step in steps:
            if not isinstance(part, Part):
                raise NotUniformError
            spec, part = (
                next(one for one in dataclasses.fields(part) if one.name == step),
                getattr(part, step),
            )
            # A whole part that equals its default is left out of a description.
            if (
                isinstance(default_of(spec), Part)
                or spec.metadata.get("static")
                or "converter" in spec.metadata
            ):
                raise NotUniformError
        rule = spec.metadata.get("rule")
        if rule and not isinstance(part, float):  # The rule makes whole numbers.
            raise NotUniformError
        checked = [rule(spec.name, value) for value in given] if rule else given
        return cls(steps, checked, [is_default(spec, value) for value in checked])

    def described(self, description: dict[str, Any], at: int, depth: int = 0) -> dict[str, Any]:
        """A part's description, with the value at this place along the axis."""
        name = self.steps[depth]
        if depth + 1 < len(self.steps):
            return description | {name: self.described(description[name], at, depth + 1)}
        changed = description | {name: self.values[at]}
        if self.are_default[at]:
            del changed[name]
        return changed


def _descriptions(
    values: Mapping[str, Any], template: Point, fields: dict[str, _Field], index: dict[str, np.ndarray]
) -> Iterator[tuple[str, str, Any]]:
    """For each point, the digests of its environment and its agent, and its schedule's description."""

    def along_the_grid(root: str, part: Any, finish: Callable[[Any], Any]) -> Iterator[Any]:
        own, whole = [path for path in fields if path.startswith(f"{root}.")], describe(part)

        @functools.cache
        def at(*places: int) -> Any:
            description = whole
            for path, place in zip(own, places, strict=True):
                description = fields[path].described(description, place)
            return finish(description)

        count = len(next(iter(index.values())))
        return map(at, *(index[path].tolist() for path in own)) if own else itertools.repeat(at(), count)

    return zip(
        along_the_grid("environment", values["environment"], digest),
        along_the_grid("agent", values["agent"], digest),
        along_the_grid("schedule", template.schedule, lambda description: description),
        strict=True,
    )


def _varying_leaves(
    values: Mapping[str, Any], template: Experiment, numbers: dict[str, np.ndarray]
) -> dict[int, np.ndarray]:
    """By their place among a setup's per-lane leaves, those that depend on these numbers, for each point."""
    layout, places = Layout.split(template.setup)[0], list[int]()

    def leaves(own_numbers: dict[str, Any]) -> list[Any]:
        parts = grid.changed(values, own_numbers)
        environment, agent, schedule = (parts[root] for root in _ROOTS)
        experiment = Experiment.of(environment, agent, schedule, template.horizon).under(template.budget)
        own_layout, own, _ = Layout.split(dataclasses.replace(experiment, metrics=template.metrics).setup)
        if own_layout != layout:
            raise NotUniformError
        places.extend(place for place, leaf in enumerate(own) if isinstance(leaf, jax.core.Tracer))
        return [own[place] for place in places]

    try:
        with jax.enable_x64(True), standard_promotion():
            found = jax.jit(jax.vmap(leaves))(numbers)
    except (TypeError, ValueError):  # Some part needs to see its numbers.
        raise NotUniformError from None
    return dict(zip(places, map(np.asarray, found), strict=True))


def _put_corners(points: list[Point], corners: list[Point]) -> None:
    """Put each corner in its place, once it is sure that the same point was worked out for that place."""
    places = {point.id: place for place, point in reversed(list(enumerate(points)))}
    for corner in corners:
        if corner.id not in places:
            raise NotUniformError
        pairs = zip(*(jax.tree.leaves(one.setup) for one in (corner, points[places[corner.id]])), strict=True)
        if not all(built is found or np.allclose(built, found, rtol=1e-12, atol=0) for built, found in pairs):
            raise NotUniformError
        points[places[corner.id]] = corner
