"""Grids: axes that name fields by their path, expanded into checked points."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from bib_jax.model import checks, limits
from bib_jax.model.parts import Part, default_texts, rechecked, text_of

_RANGES = {"linear": np.linspace, "log": np.geomspace}
_SAMPLED = 16
Axis = dict[str, Any]
"""Paths that move together, each with its values."""


@dataclasses.dataclass(frozen=True)
class GridPoint:
    """`values` holds the call's arguments at this point. `labels` holds each path's value, or None where
    the path names a field that this point's part lacks."""

    values: dict[str, Any]
    labels: dict[str, Any]

    def cells(self) -> dict[str, Any]:
        """The labels as a table shows them: numbers and text as they are, and anything else as its repr,
        less the fields that other axes set."""

        def cell(path: str, value: Any) -> Any:
            value = _plain(value)
            if isinstance(value, Part):
                below = (other for other in self.labels if other.startswith(f"{path}."))
                return text_of(value, [other.removeprefix(f"{path}.") for other in below])
            if value is None or isinstance(value, bool | int | float | str):
                return value
            return repr(value)

        return {path: cell(path, value) for path, value in self.labels.items()}

    def __str__(self) -> str:
        return ", ".join(f"{path} = {value!r}" for path, value in self.labels.items() if value is not None)


def expand(base: Mapping[str, Any], over: Mapping[str, Any]) -> list[GridPoint]:
    """Every point of the grid around the arguments `base`, the last axis fastest.

    `over` maps a path to its values: a list, `{"linear": [start, stop, count]}` or `{"log": [...]}`.
    Axes are crossed. Under the key `"zip"`, one mapping (or a list of them) holds axes that move together.
    """
    paths, rows = _axes(base, over)
    unknown: dict[str, set[str]] = {path: set() for path in paths}
    points = [_point(base, paths, row, unknown) for row in itertools.product(*rows)]
    for path, fields in unknown.items():
        hint = checks.suggestion(path, sorted(fields))
        checks.refuse("an axis", path, f"the path of a field ({', '.join(sorted(fields)) or 'none'})", hint)
    return points


def axis_values(points: Sequence[GridPoint]) -> list[Any]:
    """The objects on the axes, each once."""
    return list({id(value): value for point in points for value in point.labels.values()}.values())


def defaults_in(points: Sequence[GridPoint]) -> dict[str, dict[str, str]]:
    """For each class of part on an axis, the text of its fields' defaults, which a cell leaves out."""
    parts = (value for value in axis_values(points) if isinstance(value, Part))
    return {name: texts for part in parts for name, texts in default_texts(part)}


def changed(base: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments `base`, with one new value at each path. The values may be tracers."""
    return _point(base, list(values), [tuple(values.values())], {}).values


def sample(base: Mapping[str, Any], over: Mapping[str, Any]) -> tuple[int, list[GridPoint]]:
    """The number of points, and a few along the grid's diagonal, without building the others."""
    paths, rows = _axes(base, over)
    count = min(max(map(len, rows), default=1), _SAMPLED)
    diagonal = ([axis[place * len(axis) // count] for axis in rows] for place in range(count))
    return math.prod(map(len, rows)), [_point(base, paths, row, {}) for row in diagonal]


def _axes(base: Mapping[str, Any], over: Mapping[str, Any]) -> tuple[list[str], list[list[tuple[Any, ...]]]]:
    """The paths, and for each axis the values that its paths take together."""
    if not isinstance(over, Mapping):
        checks.refuse("over", over, "a mapping from paths to values")
    written = list(_written_axes(over))
    size = math.prod(_length(*next(iter(axis.items()))) for axis in written)
    if size > limits.MAX_GRID_POINTS:
        checks.refuse("the number of grid points", size, f"at most {limits.MAX_GRID_POINTS:,}")
    paths = [path for axis in written for path in axis]
    for path in paths:
        checks.choice("the start of an axis's path", path.split(".")[0], base)
        if paths.count(path) > 1:
            checks.refuse("each axis", path, "listed once")
    return paths, [list(zip(*(_values(*item) for item in axis.items()), strict=True)) for axis in written]


def _written_axes(over: Mapping[str, Any]) -> Iterator[Axis]:
    for path, values in over.items():
        if not isinstance(path, str):
            checks.refuse("an axis's path", path, "text such as 'environment.alpha'")
        if path != "zip":
            yield {path: values}
            continue
        for axis in values if isinstance(values, list) else [values]:
            if not (isinstance(axis, Mapping) and axis):
                checks.refuse("zip", axis, "a mapping from paths to values")
            lengths = {name: _length(name, written) for name, written in axis.items()}
            if len(set(lengths.values())) > 1:
                checks.refuse("zipped axes", lengths, "of equal length")
            yield dict(axis)


def _length(path: str, written: Any) -> int:
    if isinstance(written, Mapping):
        return _range(path, written)[-1]
    listed = (
        hasattr(written, "__len__") and not isinstance(written, str | set) and getattr(written, "ndim", 1) > 0
    )
    if not (listed and len(written)):
        checks.refuse(f"the axis {path!r}", written, "a list with at least one value, or a range")
    return len(written)


def _range(path: str, written: Mapping[str, Any]) -> tuple[str, float, float, int]:
    kind, numbers = next(iter(written.items()), (None, None))
    if len(written) != 1 or kind not in _RANGES or not isinstance(numbers, list | tuple) or len(numbers) != 3:
        allowed = "a list, or 'linear' or 'log' with [start, stop, count]"
        checks.refuse(f"the axis {path!r}", written, allowed, checks.suggestion(kind, {*_RANGES} - {kind}))
    least = {"low": 0, "above": True} if kind == "log" else {}
    start, stop = (checks.number(f"an end of the axis {path!r}", end, **least) for end in numbers[:2])  # type: ignore[arg-type]
    return kind, start, stop, checks.integer(f"the count of the axis {path!r}", numbers[2], 1, 10**18)


def _values(path: str, written: Any) -> list[Any]:
    if not isinstance(written, Mapping):
        return written.tolist() if hasattr(written, "tolist") else list(written)
    kind, start, stop, count = _range(path, written)
    exact = _RANGES[kind](start, stop, count)  # type: ignore[operator]
    steps = np.abs(np.diff(exact))
    if start != stop and not steps.all():
        checks.refuse(f"the axis {path!r}", written, "a range whose values differ in float64")
    # Twelve digits, so that a range names the same points on every machine, and 0.3 is 0.3. A narrow range
    # far from zero needs more.
    for digits in range(12, 18):
        values = [float(f"{value:.{digits}g}") for value in exact]
        if start == stop or (np.abs(values - exact)[1:] <= 1e-3 * steps).all():
            break
    return [round(value) for value in values] if path == "horizon" else values


def _plain(value: Any) -> Any:
    """Arrays and their numbers as Python's, also inside a list."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _point(
    base: Mapping[str, Any], paths: list[str], row: Sequence[tuple[Any, ...]], unknown: dict[str, set[str]]
) -> GridPoint:
    """`unknown` keeps the paths that no point has had yet, each with the fields that were there instead."""
    labels = dict(zip(paths, sum(row, ()), strict=True))
    point = GridPoint({}, dict(labels))

    def changed(value: Any, prefix: str) -> Any:
        if prefix in labels:
            unknown.pop(prefix, None)
            value = labels[prefix]
        below = [path for path in labels if path.startswith(prefix + ".")]
        if not below:
            return value
        fields = [spec.name for spec in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        heads = {path: path.removeprefix(prefix + ".").split(".")[0] for path in below}
        for path in (path for path in below if heads[path] not in fields):
            point.labels[path] = None
            unknown.get(path, set()).update(f"{prefix}.{name}" for name in fields)
        names = [name for name in fields if name in heads.values()]
        return rechecked(value, **{name: changed(getattr(value, name), f"{prefix}.{name}") for name in names})

    try:
        point.values.update({name: changed(value, name) for name, value in base.items()})
    except ValueError as error:
        raise at_point(point, error) from None
    return point


def at_point(point: GridPoint, error: ValueError) -> ValueError:
    """The error, with the grid point that caused it."""
    return ValueError(f"{error} (at {point})") if str(point) else error
