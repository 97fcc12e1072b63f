"""Making sure that a store's runs are those that today's code would make, before any is reused or added to.

A point with a user's code is known by what that code traces to. A trace says nothing once a library has been
upgraded, and older stores have none. Then some of the stored runs are made again and compared. So are those
of built-in parts that a later release has changed.
"""

import dataclasses
import functools
import hashlib
import importlib.metadata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import equinox as eqx
import jax
import numpy as np

from bib_jax import __version__
from bib_jax.backends.retracing import Trace, users_code, without_addresses
from bib_jax.inputs import tables
from bib_jax.simulation.experiment import Experiment
from bib_jax.sweeps.contents import SAME_NAME, Contents, Point, digest
from bib_jax.sweeps.descriptions import kind_of
from bib_jax.sweeps.releases import Change, changes_since

T = TypeVar("T")

_MOST_REPLAYED, _MOST_ABSENT = 64, 16
"""How many points of one kind are made again, and how many are checked of those that a call leaves out."""


class Maker(Protocol):
    """How a sweep, or a comparison, makes the rows of its points."""

    def experiments(self, point: Point) -> Sequence[Experiment]:
        """All that the point runs."""

    def functions(self) -> Sequence[Any]:
        """Any other objects that may hold a user's code."""

    def traces(self, point: Point) -> Sequence[tuple[Any, Trace | None]]:
        """The traces of all that code. Each comes with what else it depends on, such as the engine."""

    def differing(self, points: list[Point]) -> set[str]:
        """The ids of those points whose stored rows do not come out again."""


class _Code(NamedTuple):
    """The `names` of a point's own code, if it has any, and the `digests` of its structure and its trace.
    Code with a callback has none, since no trace shows what that does."""

    names: str
    digests: list[str] | None


@dataclasses.dataclass
class Record:
    """What to add to the manifest: the `traces` by structure, and the `marks` of the points, by their ids."""

    traces: dict[str, str] = dataclasses.field(default_factory=dict)
    marks: dict[str, str | None] = dataclasses.field(default_factory=dict)
    names: dict[str, str] = dataclasses.field(default_factory=dict)

    def check_traces(self, manifest: dict[str, Any] | None, folder: Path) -> None:
        """Refuse code that traces to something else than it did for this store."""
        stored = manifest.get("traces", {}) if manifest else {}
        for structure, trace in self.traces.items():
            if stored.get(structure, trace) != trace:
                raise _edited(self.names[structure], folder)


def checked_record(
    contents: Contents, maker: Maker, manifest: dict[str, Any] | None, folder: Path, growing: set[str]
) -> Record:
    """The record of these contents, if the store may take them. The `growing` points are to get more rows."""
    record, stored = Record(), manifest["points"] if manifest else {}
    changes = changes_since(manifest) if manifest else []

    def concerning(point: Point) -> list[Change]:
        return [one for one in changes if any(map(one.concerns, maker.experiments(point)))]

    codes: dict[int, _Code] = {}

    def code(point: Point) -> _Code:
        """Points that share an experiment share their code."""
        if id(point.experiment) not in codes:
            codes[id(point.experiment)] = _code_of(point, maker, record)
        return codes[id(point.experiment)]

    watched = [point for point in contents.points if code(point).names or concerning(point)]
    absent = _absent(contents, manifest) if manifest and growing and watched else []
    watched += [point for point in absent if code(point).names or concerning(point)]
    marks = {point.id: _mark(point, maker, code(point)) for point in watched}
    record.check_traces(manifest, folder)

    kinds: dict[Any, list[Point]] = {}
    for point in watched if manifest else ():
        if marks[point.id] is None or stored.get(point.id, {}).get("mark") != marks[point.id]:
            kinds.setdefault((code(point).names, *concerning(point)), []).append(point)
    replayed = [point for kind in kinds.values() for point in _spread(_known(kind, stored), _MOST_REPLAYED)]
    differing = maker.differing(replayed) if replayed else set()
    confirmed = {point.id for point in replayed} - differing
    record.marks = marks
    for (names, *causes), kind in kinds.items():
        if outdated := next((point for point in kind if point.id in differing), None):
            if names:
                raise _edited(names, folder, causes)
            doubtful = {point.id for point in kind} - confirmed
            _refuse_growth(outdated, causes, folder, grows=bool(doubtful & growing))
            record.marks = {name: mark for name, mark in record.marks.items() if name not in doubtful}
    return record


def _code_of(point: Point, maker: Maker, record: Record) -> _Code:
    """It also adds the point's trace to the record."""
    setups = [experiment.setup for experiment in maker.experiments(point)]
    names = ", ".join(sorted(set(map(kind_of, users_code([setups, point.schedule, maker.functions()])))))
    if not names:
        return _Code("", None)
    keys, traces = zip(*maker.traces(point), strict=True)
    structure = digest([_libraries(), names, without_addresses(repr(keys))])
    trace = digest([one.digest for one in traces if one])
    if record.traces.setdefault(structure, trace) != trace:
        raise ValueError(SAME_NAME.format(names))
    record.names[structure] = names
    return _Code(names, None if any(one and one.opaque for one in traces) else [structure, trace])


def _mark(point: Point, maker: Maker, code: _Code) -> str | None:
    """A digest of all that decides a point's runs. Code with a callback has none."""
    if not code.names:
        return digest([__version__, point.own_id])
    setups = (
        [point.setup] if point.own_leaves else [experiment.setup for experiment in maker.experiments(point)]
    )
    # A default, or what a schedule plans, can change these while the point keeps its id.
    numbers = [tables.digest(np.asarray(leaf)) for leaf in jax.tree.leaves(setups) if eqx.is_array_like(leaf)]
    return digest([*code.digests, numbers]) if code.digests else None


def _libraries() -> list[Any]:
    """All but the user's code that a trace depends on."""
    settings = ("jax_default_matmul_precision", "jax_threefry_partitionable")
    return [_installed(), [str(jax.config.values.get(name)) for name in settings]]


@functools.cache
def _installed() -> list[str]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    own = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return [own, *map(importlib.metadata.version, ("jax", "equinox", "optax", "numpy"))]


def _known(points: list[Point], stored: dict[str, Any]) -> list[Point]:
    """Those that the store may hold. If its manifest was lost, that is any of them."""
    return [point for point in points if point.id in stored or not stored]


def _spread(items: list[T], most: int) -> list[T]:
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]


def _absent(contents: Contents, manifest: dict[str, Any]) -> list[Point]:
    """Some of the stored points that these contents leave out, as far as their labels tell what they are."""
    present = {point.id for point in contents.points}
    others = [name for name in manifest["points"] if name not in present]
    rebuilt = (contents.stored_point(manifest, name) for name in _spread(others, _MOST_ABSENT))
    return [point for point in rebuilt if point]


def _edited(names: str, folder: Path, changes: Sequence[Change] = ()) -> ValueError:
    other_causes = "".join(f"; or the cause is that since {one.version}, {one.what}" for one in changes)
    return ValueError(
        f"{names}, or something that it uses, has been edited since the runs in {folder} were made"
        f"{other_causes}. They are kept; give a new folder for the new code"
    )


def _refuse_growth(point: Point, changes: list[Change], folder: Path, grows: bool) -> None:
    where = ", ".join(f"{path} = {label}" for path, label in point.labels.items() if label is not None)
    message = (
        f"{folder} holds runs that this release would make differently"
        + (f", such as those at {where}" if where else "")
        + "".join(f": since {one.version}, {one.what}" for one in changes)
    )
    if grows:
        raise ValueError(f"{message}. `load` still opens them, but new runs need a new folder")
    warnings.warn(f"{message}. They are returned as they were stored", stacklevel=2)
