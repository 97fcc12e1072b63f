"""One look for every figure: sized for a paper, and legible in grey and to colour-blind readers."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import special

from bib_jax.files.escaping import Latex, printable

COLUMN, PAGE = 3.25, 6.75
"""The widths in inches of one column of a paper, and of two."""
PAPER: Any = {"font.size": 8, "axes.titlesize": 8, "lines.linewidth": 1.2}

# Okabe and Ito's palette, less the yellow.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PINK = "#CC79A7"
SKY = "#56B4E9"
BLACK = "#000000"
GREY = "#777777"
_COLOURS = [BLUE, RED, GREEN, ORANGE, PINK, SKY, BLACK, GREY]
_MARKERS = "os^Dv*x<"
DASHES = ["-", "--", "-.", ":", (0, (7, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 2.5)), (0, (5, 4))]
_PLACES = {
    "best": 0, "hindsight": 0, "reactive": 1, "even": 2, "periodic": 2, "never": 6, "always": 4,
    "optimized": 0, "closedform": 1, "uniform": 2, "geometric": 3, "earliest": 4, "minimax": 5,
    "bestpossible": 6,
    "successiveelimination": 0, "followtheleader": 1, "conservativeucb": 2, "budgetfirst": 3,
    "unbalancedmoss": 4, "conservativeguard": 5, "ucb": 6,
}  # fmt: skip


class PaperFigure(Figure):
    """Saves its fonts as TrueType, since publishers refuse matplotlib's default, Type 3."""

    def savefig(self, *arguments: Any, **options: Any) -> None:  # type: ignore[override]
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)


def grid(
    rows: int, columns: int, *, wide: bool = False, shared: bool = False, managed: bool = True
) -> np.ndarray:
    """New axes, shape (rows, columns), one or two columns of a paper wide. pyplot shows a managed figure."""
    width = PAGE if wide or columns > 1 else COLUMN
    height = min(0.72 * width / columns, 3.2 if wide else 2.0) * rows + 0.45
    options: dict[str, Any] = {"figsize": (width, height), "dpi": 200, "layout": "constrained"}
    if managed:
        from matplotlib import pyplot

        figure = pyplot.figure(FigureClass=PaperFigure, **options)
    else:
        figure = PaperFigure(**options)
    made = figure.subplots(rows, columns, squeeze=False, sharex=shared, sharey=shared)
    for ax in made.flat:
        _set_font_size(ax, PAPER["font.size"])
    return made


def _set_font_size(ax: Axes, size: float) -> None:
    ax.tick_params(which="both", labelsize=size - 1)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(size)
        axis.get_offset_text().set_fontsize(size - 1)


def font_size(ax: Axes) -> float:
    """That of the axis labels. All other text follows it, so that a user's own axes keep their style."""
    return float(ax.xaxis.label.get_fontsize())


def looks(names: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """Line properties for each name. Up to 8 differ in colour, marker and dashes, and up to 64 in grey.

    A known schedule or agent has the same look in every figure, unless an earlier variant of it took that.
    """
    places: dict[Any, int] = dict.fromkeys(names, -1)
    free = dict.fromkeys(range(max(len(places), len(_COLOURS))))
    for name in places:
        if (place := _PLACES.get(_kind(name), -1)) in free:
            places[name] = place
            del free[place]
    spare = iter(free)
    return {name: _look(next(spare) if place < 0 else place) for name, place in places.items()}


def _look(place: int) -> dict[str, Any]:
    lap, place = divmod(place, len(_COLOURS))
    return {
        "color": _COLOURS[(place + 3 * lap) % len(_COLOURS)],
        "marker": _MARKERS[place],
        "linestyle": DASHES[(place + lap) % len(DASHES)],
        "markersize": 5.5 if _MARKERS[place] in "*x" else 3.5,
        "linewidth": 1.2,
    }


def _kind(name: Any) -> str:
    """`closedform` for `ClosedFormSchedule(3)` or for `closed form`."""
    return re.sub(r"[_\s]|schedule$", "", re.split(r"[(,]", str(name))[0].strip().lower())


def text(value: Any) -> str:
    """A label as it was written: matplotlib would read dollars as mathematics, and hide a leading `_`."""
    if isinstance(value, Latex):
        return value
    written = f"{value:g}" if isinstance(value, float) else printable(value)
    return ("\u200b" if written.startswith("_") else "") + written.replace("$", r"\$")


def wrapped(label: str, letters: int) -> str:
    """A label from `text`, in lines of at most so many letters. Mathematics cannot be broken."""
    return label if re.search(r"(?<!\\)\$", label) else textwrap.fill(label, letters, break_long_words=False)


def axes(ax: Axes | None, x: str, y: str, *, xscale: str = "linear", yscale: str = "linear") -> Axes:
    """The given axes or new ones, labelled."""
    ax = grid(1, 1)[0, 0] if ax is None else ax
    ax.set(xlabel=x, ylabel=y, xscale=xscale, yscale=yscale)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=0.5)
    return ax


def margins(stderr: Any, runs: Any) -> np.ndarray:
    """Half of Student's 95% interval, as in the tables. `runs` is None or NaN where a table does not say."""
    freedom = np.maximum(np.nan_to_num(np.asarray(runs, float), nan=1e9) - 1, 1)
    return special.stdtrit(freedom, 0.975) * np.asarray(stderr, float)


def band(ax: Axes, x: Any, mean: Any, margin: Any, label: str, look: dict[str, Any]) -> Line2D:
    """A line with a band of ± `margin`, or of two rows of margins. The label has been through `text`."""
    mean = np.asarray(mean, float)
    below, above = np.broadcast_to(np.asarray(margin, float), (2, len(mean)))
    (line,) = ax.plot(x, mean, label=label, markevery=max(len(mean) // 8, 1), **look)
    ax.fill_between(x, mean - below, mean + above, color=look["color"], alpha=0.2, linewidth=0)
    return line


def scale_for(values: Any) -> str:
    """A log scale for positive values that span more than a decade."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    return "log" if len(values) and values.min() > 0 and values.max() > 12 * values.min() else "linear"


def write_out_log_ticks(ax: Axes) -> None:
    """A short vertical log scale would show only one or two powers of ten. Show 10, 20, 50 and so on."""
    low, high = ax.get_ylim()
    if ax.get_yscale() == "log" and 1e-3 < low < high < min(300 * low, 1e5):
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high > 6 * low else "all"))
        ax.yaxis.set_major_formatter("{x:,g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())


def colour_bar(image: Any, beside: list[Axes], label: str, extend: str = "neither") -> Any:
    """In the font size of the axes that it stands beside."""
    figure: Any = beside[0].figure
    bar = figure.colorbar(image, ax=beside, extend=extend)
    bar.set_label(label)
    _set_font_size(bar.ax, font_size(beside[0]))
    return bar


def legend(ax: Axes, **options: Any) -> None:
    """A small legend without a frame, inside the axes."""
    ax.legend(**legend_options(ax) | options)


def legend_options(ax: Axes) -> dict[str, Any]:
    """The handles are long enough to show their dashes."""
    size = font_size(ax) - 1
    return {
        "fontsize": size,
        "title_fontsize": size,
        "frameon": False,
        "handlelength": 3,
        "columnspacing": 1.2,
    }
