"""A table of points, cut into panels and into the lines of each."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bib_jax.files.labels import PARTS, Labels, axes_in, checked_axes, varied
from bib_jax.inputs import plain_checks
from bib_jax.plots import style

Paths = str | Sequence[str] | None
MOST_PANELS = 64
MOST_COLUMNS = 4
_LETTERS_PER_INCH_POINT = 130
"""A line of text holds about this many letters, times its length in inches, over its font size."""


def combinations(table: pd.DataFrame, paths: Sequence[str]) -> list[dict[str, Any]]:
    """The values that these axes take together, numbers in order and names as they first appear."""
    if not paths:
        return [{}]
    found = table[list(paths)].drop_duplicates()
    keys = found.apply(lambda one: one if is_numeric(one) else pd.Series(pd.factorize(one)[0], one.index))
    return found.iloc[np.lexsort(keys.to_numpy(float).T[::-1])].to_dict("records")  # type: ignore[return-value]


def is_numeric(values: pd.Series) -> bool:
    """Whether an axis holds numbers, and not names or flags."""
    return values.dtype.kind in "iuf"


def _holding(table: pd.DataFrame, values: Mapping[str, Any], *, or_lacking: bool) -> pd.DataFrame:
    for path, value in values.items():
        lacks = table[path].isna()
        table = table[lacks if pd.isna(value) else (table[path] == value) | (lacks & or_lacking)]
    return table


class Panels:
    """A panel for each value of `row` and of `col`. A part that lacks one of those axes is in every panel."""

    def __init__(
        self, table: pd.DataFrame, row: Paths, col: Paths, labels: Mapping[Any, str] | None, ax: Any
    ) -> None:
        if table.empty:
            raise ValueError("the table has no rows to draw")
        self.table, self.names = table, Labels(table, labels, style.text)
        rows, columns = checked_axes(table, "row", row), checked_axes(table, "col", col)
        self.paths = [*rows, *columns]
        sides = [self._values(paths) for paths in (rows, columns)]
        self._cells = list(itertools.product(*sides))
        if len(self._cells) > MOST_PANELS:
            plain_checks.refuse("the number of panels", len(self._cells), f"at most {MOST_PANELS}")
        self._is_ours = ax is None
        self.axes = self._new_axes(*map(len, sides)) if ax is None else np.array(ax, object, ndmin=2)
        if self.axes.size < len(self._cells):
            plain_checks.refuse(
                "ax", f"{self.axes.size} axes", f"an array of {len(self._cells)}, one a panel"
            )
        self.used: list[Axes] = list(self.axes.flat[: len(self._cells)])

    def _values(self, paths: list[str]) -> list[dict[str, Any]]:
        found = combinations(self.table, paths)
        known = [{path: value for path, value in one.items() if pd.notna(value)} for one in found]
        if len(known) > 2 * MOST_PANELS:
            return known
        return [one for one in known if not any(one.items() < other.items() for other in known)]

    def _new_axes(self, rows: int, columns: int) -> np.ndarray:
        if rows == 1 and columns > MOST_COLUMNS:
            rows = math.ceil(columns / MOST_COLUMNS)
            columns = math.ceil(columns / rows)
        return style.grid(rows, columns, shared=True)

    def __iter__(self) -> Iterator[tuple[Axes, pd.DataFrame]]:
        for ax, (row, column) in zip(self.used, self._cells, strict=True):
            yield ax, _holding(self.table, row | column, or_lacking=True)

    def rivals(self, *drawn: str) -> list[str]:
        """The axes of agents and schedules that no panel, and none of `drawn`, tells apart."""
        return [path for path in varied(self.table) if path in PARTS and path not in (*drawn, *self.paths)]

    def quantity(self, label: str, *drawn: str) -> str:
        """The label, which says so if the panels and the `drawn` axes leave several points in one place."""
        shown = [*drawn, *self.paths]
        groups = self.table.groupby(shown or np.zeros(len(self.table)), dropna=False)
        hidden = [path for path in axes_in(self.table) if groups[path].nunique().max() > 1]
        if groups.size().max() < 2:
            return label
        over = ", ".join(map(self.names.axis, hidden)) or "repeated rows"
        # A part that lacks an axis stands for all its values.
        values = {frozenset(one[hidden].dropna().itertuples(index=False, name=None)) for _, one in groups}
        if len(values - {frozenset()}) > 1:
            raise ValueError(
                f"the means would be over different values of {', '.join(map(repr, hidden))}, and could not "
                "be compared; draw that axis with `by`, `row` or `col`, or choose rows with the same values"
            )
        space = " " if len(label + over) < 24 else "\n"
        return f"{label},{space}mean over {over}"

    def lines(self, panel: pd.DataFrame, by: list[str]) -> Iterator[tuple[pd.DataFrame, str, dict[str, Any]]]:
        """A panel's rows for each value of `by`, with a label and a look that hold in every panel."""
        lines = combinations(self.table, by)
        for values, look in zip(lines, _looks(lines), strict=True):
            if not (rows := _holding(panel, values, or_lacking=False)).empty:
                yield rows, self.names.point(values) or "other" * bool(by), look

    def finish(self, *, legend: bool = False) -> Any:
        """Add titles and one legend. Returns the axes, or their array if there is a `row` or a `col`."""
        for ax, (row, column) in zip(self.used, self._cells, strict=True):
            style.write_out_log_ticks(ax)
            if self.paths:
                titles = (self.names.point(values) for values in (row, column) if values)
                ax.set_title(self._fitted(titles, ax), size=style.font_size(ax))
        if self._is_ours:
            self._label_outer_axes_only()
        if legend:
            self._add_legend()
        return self.axes if self.paths else self.used[0]

    def _fitted(self, parts: Any, ax: Any) -> str:
        room = _letters(ax.figure.bbox.width / ax.figure.dpi / self.axes.shape[1] - 0.2, style.font_size(ax))
        parts = list(parts)
        if len(joined := ", ".join(parts)) <= room:
            return joined
        return "\n".join(style.wrapped(part, room) for part in parts)

    def _label_outer_axes_only(self) -> None:
        width = self.axes.shape[1]
        figure: Any = self.used[0].figure
        for spare in self.axes.flat[len(self.used) :]:
            spare.set_visible(False)
        for place, ax in enumerate(self.used):
            is_lowest = place + width >= len(self.used)
            ax.xaxis.label.set_visible(is_lowest)
            ax.xaxis.set_tick_params(which="both", labelbottom=is_lowest)
            ax.yaxis.label.set_visible(place % width == 0)
            room = _letters(figure.bbox.height / figure.dpi / len(self.axes) - 0.4, style.font_size(ax))
            lines = (style.wrapped(line, max(room, 16)) for line in ax.get_ylabel().splitlines())
            ax.yaxis.label.set_text("\n".join(lines))

    def _add_legend(self) -> None:
        first = self.used[0]
        found = {
            label: handle
            for ax in self.used
            for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
        }
        options = style.legend_options(first)
        options.update(handles=list(found.values()), labels=list(found))
        if not self._is_ours or not found:
            first.legend(**options)
            return
        figure: Any = first.figure
        room = _letters(figure.get_figwidth() - 0.4 * (len(self.used) == 1), style.font_size(first) - 1)
        options["labels"] = [style.wrapped(label, room - 9) for label in found]
        height = math.ceil(len(found) / max(room // (max(map(len, found)) + 9), 1))
        options["ncols"] = math.ceil(len(found) / height)
        figure.set_figheight(figure.get_figheight() + 0.145 * height)
        if len(self.used) == 1:
            first.legend(
                loc="lower left", bbox_to_anchor=(0, 1.1 if self.paths else 1), borderpad=0, **options
            )
        else:
            figure.legend(loc="outside upper center", **options)


def _letters(inches: float, font_size: float) -> int:
    return max(int(_LETTERS_PER_INCH_POINT * inches / font_size), 10)


def _looks(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With two axes, the first sets the colour and the marker, and the second the dashes and the fill."""
    firsts = [str(next(iter(line.values()), "")) for line in lines]
    seconds = [str(list(line.values())[1:]) for line in lines]
    kinds = list(dict.fromkeys(seconds))
    if len(kinds) < 2 or max(len(kinds), len(set(firsts))) > len(style.DASHES):
        return list(style.looks(", ".join(pair) for pair in zip(firsts, seconds, strict=True)).values())
    looks = style.looks(firsts)
    return [
        looks[first]
        | {"linestyle": style.DASHES[place]}
        | ({"markerfacecolor": "white"} if place % 2 else {})
        for first, place in zip(firsts, map(kinds.index, seconds), strict=True)
    ]
