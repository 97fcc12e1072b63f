"""Grids: axes that name fields by their path, expanded into checked points."""

import contextlib
import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import Part, default_texts, rechecked, text_of
from bib_jax.model.protocols import Environment
from bib_jax.numerics.precision import namespace

_RANGES = {"linear": np.linspace, "log": np.geomspace}
_SAMPLED = 16
_DERIVED = {"arms": "with_arms", "gap_scale": "scaled"}
"""What an axis may set in an environment as if it were a field, each with the method that does it."""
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
    if unknown:
        path, fields = next(iter(unknown.items()))
        hint = checks.suggestion(path, sorted(fields))
        checks.refuse("an axis", path, f"the path of a field ({', '.join(sorted(fields)) or 'none'})", hint)
    for path in paths:
        sized = [point for point in points if _sets_room(point.values, path)]
        if sized := [point for point in sized if read(point.values, path) is not None]:
            largest = max(read(point.values, path) for point in sized)
            for point in sized:
                with naming(point):
                    point.values.update(with_room(point.values, path, largest))
    return points


def listed(base: Mapping[str, Any], over: Mapping[str, Any]) -> list[Axis]:
    """The checked axes in order, with all their values written out."""
    _axes(base, over)
    return [{path: _values(path, values) for path, values in axis.items()} for axis in _written_axes(over)]


def is_derived(path: str) -> bool:
    """Whether a path may name something that an environment works out, and no field."""
    return _steps(path)[-1] in _DERIVED


def with_room(base: Mapping[str, Any], path: str, largest: Any) -> dict[str, Any]:
    """The same arguments, with room for this value at the path if the field there sets a size."""
    if not _sets_room(base, path):
        return dict(base)
    return changed(changed(base, {path: largest}), {path: read(base, path)})


def _sets_room(base: Mapping[str, Any], path: str) -> bool:
    owner, _, name = path.rpartition(".")
    part = read(base, owner) if owner else None
    specs = dataclasses.fields(part) if isinstance(part, Part) else ()
    return any(spec.name == name and spec.metadata.get("sets_room") for spec in specs)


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


def read(base: Mapping[str, Any], path: str) -> Any:
    """What is at a path, or None."""
    first, *steps = _steps(path)
    return functools.reduce(lambda value, step: _children(value).get(step), steps, base[first])


def holds_whole_numbers(base: Mapping[str, Any], path: str) -> bool:
    """Whether a path leads into an array of integers, or into a field whose annotation allows only those."""
    *owner, name = itertools.takewhile(lambda step: not step.isdigit(), _steps(path))
    part = read(base, ".".join(owner))
    specs = dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()
    words = {word for spec in specs if spec.name == name for word in re.findall(r"\w+", str(spec.type))}
    value: Any = _children(part).get(name)
    is_array = getattr(value, "ndim", 0) > 0
    return value.dtype.kind in "iu" if is_array else "int" in words and "float" not in words


def _steps(path: str) -> list[str]:
    """`agent.efforts[0]` is the same as `agent.efforts.0`."""
    return re.sub(r"\[(\d+)\]", r".\1", path).split(".")


def _children(value: Any) -> dict[str, Any]:
    """The fields of a part, or the elements of a vector, by the steps that lead to them."""
    if dataclasses.is_dataclass(value):
        return {spec.name: getattr(value, spec.name) for spec in dataclasses.fields(value)}
    is_vector = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    return {str(at): element for at, element in enumerate(value)} if is_vector else {}


def _with_children(value: Any, changes: dict[str, Any]) -> Any:
    if not changes or dataclasses.is_dataclass(value):
        return rechecked(value, **changes)
    elements = list((_children(value) | changes).values())
    return type(value)(elements) if isinstance(value, list | tuple) else namespace(elements).asarray(elements)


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
        if path in _DERIVED:
            checks.refuse("an axis", path, f"a whole path, such as 'environment.{path}'")
        checks.choice("the start of an axis's path", _steps(path)[0], base)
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
    point = GridPoint({}, dict(zip(paths, sum(row, ()), strict=True)))
    written = {tuple(_steps(path)): path for path in paths}

    def changed(value: Any, prefix: tuple[str, ...]) -> Any:
        if prefix in written:
            unknown.pop(written[prefix], None)
            value = point.labels[written[prefix]]
        heads = {
            path: steps[len(prefix)] for steps, path in written.items() if steps[:-1][: len(prefix)] == prefix
        }
        if not heads:
            return value
        children = _children(value)
        derived = [name for name in _DERIVED if isinstance(value, Environment) and name not in children]
        for path in (path for path, head in heads.items() if head not in children and head not in derived):
            point.labels[path] = None
            unknown.get(path, set()).update(".".join([*prefix, name]) for name in [*children, *derived][:30])
        names = [name for name in children if name in heads.values()]
        value = _with_children(value, {name: changed(children[name], (*prefix, name)) for name in names})
        for name in (name for name in derived if name in heads.values()):
            number = checks.number(name, changed(None, (*prefix, name)), 0, above=True)
            value = rechecked(getattr(value, _DERIVED[name])(number))
        return value

    with naming(point):
        point.values.update({name: changed(value, (name,)) for name, value in base.items()})
    return point


@contextlib.contextmanager
def naming(point: GridPoint) -> Iterator[None]:
    """A ValueError from inside gains the grid point that caused it."""
    try:
        yield
    except ValueError as error:
        raise (ValueError(f"{error} (at {point})") if str(point) else error) from None
