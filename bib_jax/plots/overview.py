"""The one figure that shows a whole sweep."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bib_jax.files.labels import PARTS, Labels, checked_axes, varied
from bib_jax.plots import style
from bib_jax.plots.panels import MOST_COLUMNS, combinations, is_numeric
from bib_jax.plots.sweeps import heat_map, points_of, regret_curves, response

_MOST_LINES = 8
_MOST_PANELS = 24
_MOST_ROWS = 4
Axis = list[str]
"""Paths that are zipped, and so move together."""


def overview(
    table: Any,
    *,
    x: str | None = None,
    labels: Mapping[Any, str] | None = None,
    note: str = "",
    metric: str | None = None,
    quantile: float | None = None,
) -> Figure:
    """Draw a whole sweep in one figure, as `bib-jax report` does. Nothing is averaged.

    Agents and schedules are lines, and each value of a remaining axis has a panel. If that would make more
    than 24 panels or 16 lines, evenly spaced values are drawn, and a note on the figure says so.

    Args:
        table: any that the library returns.
        x: the path of the horizontal axis. By default it is the axis with the most numbers, or else time, or
            an axis with too many names for a line each.
        labels: as in `response`.
        note: text to put under the panels.
        metric, quantile: as in `response`.

    Returns:
        The figure, as wide as one or two columns of a paper.

    Examples:
        >>> environment, agent = bib.Stationary([0.5, 0.4, 0.3]), bib.UCB()
        >>> over = {"agent": [agent, bib.ThompsonSampling()], "environment.sigma": [0.1, 0.3, 1.0]}
        >>> figure = bib.plots.overview(bib.sweep(environment, agent, horizon=100, runs=10, over=over))
        >>> [line.get_label() for line in figure.axes[0].lines]
        ['UCB', 'Thompson sampling']
        >>> figure.savefig("sweep.pdf")
    """
    from bib_jax.sweeps.summaries import UNLIKE, can_be_ranked

    table = points_of(table, metric, quantile, curves=True)
    names, notes = Labels(table, labels, style.text), [style.text(note)]
    if failed := int(table["failed"].sum()):
        notes.append(f"{failed:,} runs gave NaN, so their points are not drawn.")
    if "rounds" in table and not can_be_ranked(table.filter(["rounds", "failed"])):
        notes.append(UNLIKE)
    table = table[table["failed"] == 0]
    checked_axes(table, "x", x)
    along, up, lines, rest = _roles(table, x)
    for axis in (along, up):
        if len(axis) > 1:
            notes.append(f"{', '.join(map(names.axis, axis[1:]))} changes with {names.axis(axis[0])}.")

    counts = [_size(table, axis) for axis in rest]
    while math.prod(counts) > _MOST_PANELS:
        counts[np.argmax(counts)] -= 1
    for (path, *_), count in zip([*rest, *lines], [*counts, *[2 * _MOST_LINES] * len(lines)], strict=True):
        values = [one[path] for one in combinations(table.dropna(subset=path), [path])]
        if count < len(values):
            kept = [values[round(place)] for place in np.linspace(0, len(values) - 1, count)]
            table = table[table[path].isin(kept) | table[path].isna()]
            notes.append(f"Only {count} of the {len(values):,} values of {names.axis(path)} are drawn.")

    # One axis runs across if the others' rows then fit a page. Otherwise the panels are simply wrapped.
    fitting = (math.prod(counts) / _MOST_ROWS <= count <= MOST_COLUMNS for count in counts)
    across = next(itertools.compress(rest, fitting), None)
    options: dict[str, Any] = {"labels": labels, "col": across or _paths(rest)}
    options["row"] = [path for path in _paths(rest) if path not in options["col"]]
    if up:
        drawn = heat_map(table, along[0], up[0], **options)
    elif along:
        drawn = response(table, along[0], by=_paths(lines), **options)
    elif "curve" not in table:  # A single mean.
        drawn = response(table.assign(setting=""), "setting", **options)
    else:
        drawn = regret_curves(table, by=_paths(lines), **options)
    return _with_notes(np.ravel(drawn)[0].figure, notes)


def _roles(table: pd.DataFrame, x: str | None) -> tuple[Axis, Axis, list[Axis], list[Axis]]:
    """The horizontal axis, or none for time; a heat map's vertical one; those of the lines; and the rest."""
    size = functools.partial(_size, table)
    axes = sorted(_zipped(table), key=size, reverse=True)
    numeric = [axis for axis in axes if is_numeric(table[axis[0]]) and not set(axis) & set(PARTS)]
    has_curves = "curve" in table and all(len(curve) > 1 for curve in table["curve"])
    if x is not None:
        along = [x, *(path for axis in axes if x in axis for path in axis if path != x)]
    else:
        along = next(iter(numeric or [axis for axis in axes if size(axis) > _MOST_LINES * has_curves]), [])
    rest = [axis for axis in axes if not set(axis) & set(along)]
    rivals = sorted((axis for axis in rest if set(axis) & set(PARTS)), key=lambda axis: "agent" not in axis)
    lines = rivals[: 1 + (math.prod(map(size, rivals)) <= _MOST_LINES)]
    lines = lines or [axis for axis in rest if size(axis) <= _MOST_LINES][:1]
    up = rest[0] if along and not lines and rest and rest[0] in numeric else []
    return along, up, lines, [axis for axis in rest if axis not in [*lines, up]]


def _size(table: pd.DataFrame, axis: Axis) -> int:
    return int(table[axis[0]].nunique())


def _paths(axes: list[Axis]) -> list[str]:
    return [path for axis in axes for path in axis]


def _zipped(table: pd.DataFrame) -> list[Axis]:
    axes: dict[bytes, Axis] = {}
    for path in varied(table):
        axes.setdefault(pd.factorize(table[path])[0].tobytes(), []).append(path)
    return list(axes.values())


def _with_notes(figure: Figure, notes: list[str]) -> Figure:
    if lines := style.wrapped(" ".join(filter(None, notes)), int(17 * figure.get_figwidth())).splitlines():
        figure.supxlabel("\n".join(lines), size=style.PAPER["font.size"] - 1)
        figure.set_figheight(figure.get_figheight() + 0.14 * len(lines))
    return figure
