"""Figures of schedules and their optimisation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colors, patheffects, ticker
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from bib_jax.files.labels import gaps_up_to, varied
from bib_jax.model.capabilities.baselines import FLOOR
from bib_jax.plots import style
from bib_jax.plots.panels import Panels, Paths
from bib_jax.plots.sweeps import heat_map, response

if TYPE_CHECKING:
    from bib_jax.comparisons.rates import Rate
    from bib_jax.optimization.result import OptimizedSchedule


def timeline(
    table: pd.DataFrame,
    *,
    horizon: int,
    row: Paths = None,
    col: Paths = None,
    labels: Mapping[Any, str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw each schedule's retraining times along a log axis of rounds.

    Args:
        table: from `compare`, or any table with the columns `schedule` and `times`.
        horizon: where the axis ends. Later times never happen, and are left out.
        row, col, labels, ax: as in `response`.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> table = bib.compare(environment, agent, retrainings=3, horizon=10**6)
        >>> bib.plots.timeline(table, horizon=10**6).get_xlabel()
        'round of each retraining'
    """
    panels = Panels(table, row, col, labels, ax)
    lines = ["schedule", *(path for path in varied(table) if path not in ("schedule", *panels.paths))]
    for one, panel in panels:
        style.axes(one, "round of each retraining", "", xscale="log")
        names: list[str] = []
        for rows, name, look in panels.lines(panel, lines):
            for times in rows["times"]:
                due = [time for time in times if time <= horizon]
                one.scatter(
                    due, [len(names)] * len(due), 25, look["color"], marker=look["marker"], clip_on=False
                )
                names.append(name)
        one.set_yticks(range(len(names)), names)
        one.set(xlim=(0.8, horizon * 1.1), ylim=(len(names) - 0.5, -0.5))
    return panels.finish()


def gap_scales(
    table: pd.DataFrame,
    *,
    row: Paths = None,
    col: Paths = None,
    labels: Mapping[Any, str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw regret against the scale of the gaps, with 95% intervals. A marker shows each line's peak.

    If the table has the column `best_possible`, that is drawn as a floor under the peaks.

    Args:
        table: from `regret_by_gap`. Several can be joined, with a first column that tells them apart.
        row, col, labels, ax: as in `response`.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> table = bib.regret_by_gap(environment, agent, {"early": [10, 100, 1000]}, horizon=10**6)
        >>> bib.plots.gap_scales(table).get_xlabel()
        'gap scale'
    """
    panels = Panels(table, row, col, labels, ax)
    lines = [path for path in varied(table) if path not in ("gap_scale", *panels.paths)] or ["schedule"]
    yscale = style.scale_for(table.groupby(lines)["regret"].max())
    for one, panel in panels:
        style.axes(one, "gap scale", "regret", xscale="log", yscale=yscale)
        for rows, name, look in panels.lines(panel, lines):
            line = style.band(one, rows["gap_scale"], rows["regret"], _margins(rows), name, look)
            line.set(markevery=[int(rows["regret"].argmax())], markersize=5.5)
        for floor in panel[FLOOR].dropna().unique() if FLOOR in panel else ():
            one.axhline(floor, color=style.BLACK, linewidth=0.8, label="best possible peak")
        lowest = min(table.groupby(lines)["regret"].max().min() / 10, np.min(table.get(FLOOR, np.inf)) / 2)
        one.set_ylim(bottom=0 if yscale == "linear" else lowest)
    return panels.finish(legend=True)


def landscape(
    table: pd.DataFrame,
    *,
    optimized: "OptimizedSchedule | None" = None,
    closed_form: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw regret against the retraining time, or as a map over two times.

    Args:
        table: from `regret_landscape`.
        optimized: a result of `optimize_schedule`, whose descents and times are drawn too.
        closed_form: times to mark as the closed form's.
        ax: the axes to draw on; by default new ones.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> table = bib.regret_landscape(environment, agent, retrainings=1, horizon=10**6, points=4)
        >>> bib.plots.landscape(table).get_xlabel()
        'retraining time'
    """
    looks = style.looks(["optimized", "closed_form"])
    if "time_2" not in table:
        ax = style.axes(
            ax,
            "retraining time",
            f"regret{_over(table)}",
            xscale="log",
            yscale=style.scale_for(table["regret"]),
        )
        style.band(ax, table["time_1"], table["regret"], _margins(table), "regret", {"color": style.GREY})
        if closed_form is not None:
            ax.axvline(closed_form[0], label="closed form", color=style.RED, linestyle="--")
        if optimized is not None:
            ax.plot(
                optimized.trace_times[0, :, 0],
                optimized.trace[0],
                ".",
                color=style.BLUE,
                alpha=0.4,
                label="descent",
            )
            ax.axvline(optimized.times[0], label="optimized", color=style.BLUE)
        style.legend(ax)
        return ax

    ax = style.axes(ax, "first retraining", "second retraining", xscale="log", yscale="log")
    regrets = table.pivot(index="time_2", columns="time_1", values="regret")
    norm = colors.LogNorm() if table["regret"].min() > 0 else None
    mesh = ax.pcolormesh(regrets.columns, regrets.index, regrets, norm=norm, cmap="Greys", shading="nearest")
    bar = style.colour_bar(mesh, [ax], f"regret{_over(table)}")
    bar.ax.yaxis.set_minor_formatter(ticker.LogFormatter(minor_thresholds=(1.5, 0.6)))
    bar.ax.yaxis.set_major_formatter(ticker.LogFormatter())
    halo: dict[str, Any] = {"path_effects": [patheffects.withStroke(linewidth=3, foreground="white")]}
    point: dict[str, Any] = {"linestyle": "none", "markersize": 7, "markeredgecolor": "white", "zorder": 3}
    if optimized is not None:
        for start, path in enumerate(optimized.trace_times):
            ax.plot(*path.T, color=style.BLUE, linewidth=1, label=None if start else "descents", **halo)
        ax.plot(*optimized.times, label="optimized", **looks["optimized"] | point)
    if closed_form is not None:
        ax.plot(*closed_form, label="closed form", **looks["closed_form"] | point)
    limits = (regrets.columns.min(), regrets.columns.max())
    ax.set(xlim=limits, ylim=limits)
    style.legend(ax, loc="lower right")
    return ax


def gain(
    table: pd.DataFrame,
    x: str,
    y: str | None = None,
    *,
    row: Paths = None,
    col: Paths = None,
    labels: Mapping[Any, str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw the share of the baseline's regret that optimising saves, over a grid.

    Args:
        table: from `compare` with `over`. Axes that are not drawn are averaged over, as the label says.
        x: the path of an axis.
        y: the path of a second axis, for a heat map.
        row, col, labels, ax: as in `response`.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> over = {"environment.alpha": [0.5, 1]}
        >>> table = bib.compare(environment, agent, retrainings=3, horizon=10**6, over=over)
        >>> bib.plots.gain(table, "environment.alpha").get_ylabel()
        "closed form's regret saved (%)\\nworst case over gaps up to 1"
    """
    optimized = table[table["schedule"] == "optimized"]
    saved = optimized.assign(mean=100 * optimized["gain"], stderr=100 * optimized["gain_stderr"])
    against = "closed form" if set(optimized["baseline"]) == {"closed_form"} else "baseline"
    label = f"{against}'s regret saved (%){_over(table)}"
    options: dict[str, Any] = {"row": row, "col": col, "label": label, "labels": labels, "ax": ax}
    if y is None:
        return response(saved, x, yscale="linear", **options)
    return heat_map(saved, x, y, norm=colors.Normalize(min(saved["mean"].min(), 0), 100), **options)


def _margins(table: pd.DataFrame) -> np.ndarray:
    return style.margins(table["stderr"], table.get("runs"))


def _over(table: pd.DataFrame) -> str:
    """A second line for the label of a worst case."""
    return f"\nworst case over {gaps_up_to(table)}" if "largest_gap" in table else ""


def rates(measured: Mapping[str, "Rate"], *, bounds: bool = True, ax: Axes | None = None) -> Axes:
    """Draw worst-case regret against the horizon, on log scales.

    Args:
        measured: results of `measure_rate`, each under the name to show.
        bounds: whether to draw the theorems' bounds too.
        ax: the axes to draw on; by default new ones.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> rate = bib.measure_rate(environment, agent, retrainings=3)
        >>> bib.plots.rates({"leader": rate}).get_ylabel()
        'worst-case regret'
    """
    are_worst_cases = not any(np.isnan(rate.theory) for rate in measured.values())
    ax = style.axes(ax, "horizon T", "worst-case " * are_worst_cases + "regret", xscale="log", yscale="log")
    size = style.font_size(ax) - 1
    for name, look in style.looks(measured).items():
        rate, table = measured[name], measured[name].table
        slope = f"slope {rate.adjusted_exponent:.3f} without logs; theory {rate.theory:.3f}"
        slope = f"slope {rate.exponent:.3f} on the instance" if np.isnan(rate.theory) else slope
        label = f"{style.text(name)}\n{slope}"
        style.band(ax, table["horizon"], table["regret"], _margins(table), label, look)
        for bound, dashes in (("upper_bound", "--"), ("lower_bound", ":")) if bounds else ():
            colour = style.GREY if len(measured) == 1 else look["color"]
            ax.plot(table["horizon"], table[bound], dashes, color=colour, linewidth=1)
            end = table["horizon"].iloc[0], table[bound].iloc[0]
            below: dict[str, Any] = {"xytext": (0, -2), "textcoords": "offset points", "va": "top"}
            ax.annotate(bound.replace("_", " "), end, color=colour, size=size, **below)
    ax.margins(y=0.15)
    under_the_label = offset_copy(ax.transAxes, ax.figure, y=-4 * size, units="points")  # type: ignore[arg-type]
    style.legend(ax, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=under_the_label, handlelength=2)
    return ax
