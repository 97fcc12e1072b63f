"""Figures of tables with a row per point, and of simulated runs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colors, ticker
from matplotlib.axes import Axes

from bib_jax.files.escaping import Latex
from bib_jax.files.labels import Labels, checked_axes, guessing_in, metric_of, varied
from bib_jax.inputs import plain_checks
from bib_jax.model.capabilities.baselines import FLOOR
from bib_jax.plots import style
from bib_jax.plots.panels import Panels, Paths, combinations, is_numeric

if TYPE_CHECKING:
    from bib_jax.simulation.result import SimulationResult

_MOST_TICKS = 6
_MOST_NAMES = 16


def points_of(
    table: Any, metric: str | None, quantile: float | None, *, curves: bool = False
) -> pd.DataFrame:
    """A row for each point, from any results."""
    from bib_jax.sweeps.summaries import summary_of  # Imported late, since a plan's figures need no JAX.

    return summary_of(table, metric, quantile, curves=curves).points


def _name(panels: Panels, table: pd.DataFrame, label: str = "regret") -> str:
    """What is drawn: the caller's `label`, or else the table's metric."""
    if label == "regret":
        return panels.names.quantity(metric_of(table))
    return label if isinstance(label, Latex) else "\n".join(map(style.text, label.splitlines()))


def _check_all_have_curves(points: pd.DataFrame) -> None:
    """A line that is left out in silence would not be missed. The floor and failed points have no line."""
    for point in points.to_dict("records"):
        if not (np.ndim(point["curve"]) or point.get("failed") or point.get("schedule") == FLOOR):
            name = Labels(points).point({path: point[path] for path in varied(points)})
            raise ValueError(f"{name} has no curve; run it with `checkpoints`, or leave it out")


def regret_curves(
    table: Any,
    *,
    by: Paths = None,
    row: Paths = None,
    col: Paths = None,
    labels: Mapping[Any, str] | None = None,
    ax: Any = None,
    metric: str | None = None,
    quantile: float | None = None,
    xscale: str | None = None,
    marks: Sequence[float] = (),
) -> Any:
    """Draw mean regret over time with 95% intervals, a line for each point or schedule.

    Args:
        table: from `sweep`; or from `compare` or `simulate` with `checkpoints`, or a dict of such results.
        by: the column that names the lines; by default all the axes that vary within a panel.
        row, col, labels, ax, metric, quantile: as in `response`.
        xscale: `"linear"` or `"log"`; by default linear if the checkpoints are evenly spaced.
        marks: rounds to mark with a vertical line, such as those of the retrainings.

    Examples:
        >>> environment, agent = bib.Stationary([0.5, 0.4, 0.3]), bib.UCB()
        >>> over = {"agent.noise_scale": [0.5, 1.0]}
        >>> table = bib.sweep(environment, agent, horizon=100, runs=10, over=over)
        >>> [line.get_label() for line in bib.plots.regret_curves(table).lines]
        ['noise scale = 0.5', 'noise scale = 1']
    """
    # A comparison's curves are of regret, even if what it optimised also has a cost.
    if metric is None and isinstance(table, pd.DataFrame) and "curve" in table:
        metric = metric_of(table)
    table = points_of(table, metric, quantile, curves=True)
    if "curve" not in table:
        raise ValueError(
            "regret_curves needs curves: from sweep, or from compare or simulate with `checkpoints`"
        )
    _check_all_have_curves(table)
    panels = Panels(table[[not np.isnan(curve).all() for curve in table["curve"]]], row, col, labels, ax)
    table, quantity = panels.table, _name(panels, table)
    lines = checked_axes(table, "by", by) or (["label"] if "label" in table else [])
    if not lines or table.duplicated(lines + panels.paths).any():
        lines += [path for path in varied(table) if path not in lines + panels.paths]
    if not lines and "schedule" in table:
        lines = ["schedule"]
    is_even = all(np.ptp(np.diff(rounds)) <= 1 for rounds in table["checkpoints"] if len(rounds) > 1)
    xscale = xscale or ("linear" if is_even else style.scale_for(np.concatenate(list(table["checkpoints"]))))
    plain_checks.choice("xscale", xscale, ("linear", "log"))
    finals = [np.nanmax(curve) for curve in table["curve"]]
    yscale = style.scale_for(finals)
    for one, panel in panels:
        style.axes(one, "round", quantity, xscale=xscale, yscale=yscale)
        for mark in plain_checks.array("marks", marks, (1,), 0):
            one.axvline(mark, color=style.GREY, linewidth=0.6, linestyle=":")
        for rows, name, look in panels.lines(panel, lines):
            for point in rows.to_dict("records"):
                rounds, curve = np.asarray(point["checkpoints"]), np.asarray(point["curve"])
                known = ~np.isnan(curve)
                style.band(one, rounds[known], curve[known], _curve_margins(point)[..., known], name, look)
        ends = zip(panel.loc[guessing_in(panel).index, "checkpoints"], guessing_in(panel), strict=True)
        for last, mistakes in sorted({(rounds[-1], mistakes) for rounds, mistakes in ends}):
            _guessing(one, [last], [mistakes])
    # The first rounds' regret is tiny, and would take most of the room on a log scale.
    least = min(finals) / 50
    curves = zip(table["checkpoints"], table["curve"], strict=True)
    first = min(rounds[np.argmax(np.asarray(curve) > least)] for rounds, curve in curves)
    for one in panels.used:
        one.set_xlim(left=first / 1.5 if xscale == "log" else None, auto=None)
        one.set_ylim(bottom=least if yscale == "log" else None, auto=None)
    return panels.finish(legend=bool(lines) or len(guessing_in(table)) > 0)


def _curve_margins(point: Mapping[Any, Any]) -> np.ndarray:
    if "curve_low" in point:
        return np.abs(np.array([point["curve_low"], point["curve_high"]]) - point["curve"])
    return style.margins(point["curve_stderr"], point.get("runs")) * np.ones(len(point["curve"]))


def response(
    table: Any,
    x: str,
    *,
    by: Paths = None,
    row: Paths = None,
    col: Paths = None,
    label: str = "regret",
    labels: Mapping[Any, str] | None = None,
    ax: Any = None,
    metric: str | None = None,
    quantile: float | None = None,
    yscale: str | None = None,
) -> Any:
    """Draw mean regret against one axis of a sweep, with 95% intervals.

    Any axis that is not drawn is averaged over, and the vertical label says so. That is refused unless
    every mean is over the same values. A part that lacks `x` is drawn flat.

    Args:
        table: any that the library returns.
        x: the path of the axis.
        by: the path of an axis, or several, to draw a line for each value of; by default the agents and
            the schedules.
        row: the path of an axis, or several, to draw a row of panels for each value of.
        col: likewise for columns.
        label: the name of the vertical axis.
        labels: text to show in place of an axis's path, a value in the table, or a default label.
        ax: the axes to draw on, or an array with one for each panel; by default new ones.
        metric: the name of a column to draw in place of `regret`.
        quantile: draw this quantile of the runs in place of their mean, as in `summarize`.
        yscale: `"linear"` or `"log"`; by default a log scale if the means span more than a decade.

    Returns:
        The axes. With `row` or `col`, an array of them, shape (rows, columns).

    Examples:
        >>> environment, agent = bib.Stationary([0.5, 0.4, 0.3]), bib.UCB()
        >>> over = {"agent.noise_scale": [0.5, 1.0], "environment.sigma": [0.1, 0.3, 1.0]}
        >>> table = bib.sweep(environment, agent, horizon=100, runs=10, over=over)
        >>> bib.plots.response(table, "agent.noise_scale").get_ylabel()
        'regret, mean over σ'
        >>> axes = bib.plots.response(table, "agent.noise_scale", col="environment.sigma", labels={"σ": "sd"})
        >>> [ax.get_title() for ax in axes.flat]
        ['sd = 0.1', 'sd = 0.3', 'sd = 1']
    """
    table = points_of(table, metric, quantile)
    checked_axes(table, "x", x)
    panels = Panels(table, row, col, labels, ax)
    lines = panels.rivals(x) if by is None else checked_axes(table, "by", by)
    places = [one[x] for one in combinations(table.dropna(subset=x), [x])]
    numeric, count = is_numeric(table[x]), len(combinations(table, lines))
    names = panels.names.axis(x), panels.quantity(_name(panels, table, label), x, *lines)
    is_even = not numeric or (len(places) > 2 and np.ptp(np.diff(places)) < 1e-6 * np.ptp(places))
    scales = {
        "xscale": "linear" if is_even else style.scale_for(places),
        "yscale": plain_checks.choice("yscale", yscale or style.scale_for(table["mean"]), ("linear", "log")),
    }
    scales |= {"yscale": "linear"} if metric_of(table) == "gain" and not yscale else {}
    for one, panel in panels:
        style.axes(one, *names, **scales)
        for index, (rows, name, look) in enumerate(panels.lines(panel, lines)):
            # The mean of the errors bounds the error of the mean, however the points' runs are correlated.
            figures = rows[[x, "mean"]].assign(
                below=rows["mean"] - rows["low"], above=rows["high"] - rows["mean"]
            )
            line = _averaged(figures, [x]).set_index(x)
            if not len(line):
                line = pd.DataFrame(figures.drop(columns=x).mean(skipna=False).to_dict(), places)
            if numeric:
                style.band(one, line.index, line["mean"], line[["below", "above"]].T, name, look)
            else:
                at = (
                    np.array([places.index(value) for value in line.index])
                    + 0.6 * (index + 0.5) / count
                    - 0.3
                )
                one.plot(at, line["mean"], label=name, **look)[0].set_linestyle("none")
                one.vlines(at, line["mean"] - line["below"], line["mean"] + line["above"], look["color"])
        if len(guessing := guessing_in(panel)):
            at_each = guessing.groupby(panel[x]).mean().reindex(places).fillna(guessing.mean())
            _guessing(one, places if numeric else range(len(places)), at_each)
        _mark_values(one, places, [panels.names.value(x, value) for value in places], numeric)
    return panels.finish(legend=count > 1 or len(guessing_in(table)) > 0)


def _guessing(ax: Axes, x: Any, mistakes: Any) -> None:
    ax.plot(
        x, mistakes, ":", marker="_", markersize=10, color=style.BLACK, linewidth=0.8, label="commonest class"
    )


def _averaged(points: pd.DataFrame, paths: list[str]) -> pd.DataFrame:
    """The means at each value of these axes, which are NaN wherever a point's is."""
    groups = points.groupby(paths)
    return groups.mean().mask(groups.count().lt(groups.size(), axis=0)).reset_index()


def _mark_values(ax: Axes, places: list[Any], names: list[str], numeric: bool) -> None:
    if not numeric:
        slanted: dict[str, Any] = (
            {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, names)) > 20 else {}
        )
        step = -(-len(places) // _MOST_NAMES)
        ax.set_xticks(range(0, len(places), step), names[::step], **slanted)
        ax.set_xlim(-0.5, len(places) - 0.5)
    elif 1 < len(places) <= _MOST_TICKS and max(map(len, names)) <= 4:
        spaced = ax.xaxis.get_transform().transform(np.array(places, float))
        if np.diff(spaced).min() > np.ptp(spaced) / 8:
            ax.set_xticks(places, names)
            ax.xaxis.set_minor_locator(ticker.NullLocator())


def safety_cost(
    table: Any,
    *,
    row: Paths = None,
    col: Paths = None,
    labels: Mapping[Any, str] | None = None,
    ax: Any = None,
    metric: str | None = None,
    quantile: float | None = None,
) -> Any:
    """Draw what safety costs: mean regret against the allowed loss.

    Args:
        table: from a sweep over `"agent.allowed_loss"`, and perhaps over `"agent"` too.
        row, col, labels, ax, metric, quantile: as in `response`.

    Examples:
        >>> environment, agent = bib.Stationary([0.5, 0.4, 0.3]), bib.ConservativeUCB(0.1)
        >>> over = {"agent.allowed_loss": [0.1, 0.5]}
        >>> table = bib.sweep(environment, agent, horizon=100, runs=10, over=over)
        >>> bib.plots.safety_cost(table).get_xlabel()
        'allowed loss'
    """
    return response(
        table, "agent.allowed_loss", row=row, col=col, labels=labels, ax=ax, metric=metric, quantile=quantile
    )


def heat_map(
    table: Any,
    x: str,
    y: str,
    *,
    row: Paths = None,
    col: Paths = None,
    label: str = "regret",
    labels: Mapping[Any, str] | None = None,
    norm: Any = None,
    ax: Any = None,
    metric: str | None = None,
    quantile: float | None = None,
) -> Any:
    """Draw mean regret over two axes of a sweep. Any other is averaged over, and the colour bar says so.

    Args:
        table: any that the library returns.
        x, y: the paths of the two axes.
        label: the name of the colour bar.
        norm: matplotlib's; by default a log scale if the values span more than a decade.
        row, col, labels, ax, metric, quantile: as in `response`.

    Examples:
        >>> environment, agent = bib.Stationary([0.5, 0.4, 0.3]), bib.UCB()
        >>> over = {"agent.noise_scale": [0.5, 1.0], "environment.sigma": [0.1, 0.3, 1.0]}
        >>> table = bib.sweep(environment, agent, horizon=100, runs=10, over=over)
        >>> bib.plots.heat_map(table, "agent.noise_scale", "environment.sigma").images[0].get_size()
        (3, 2)
    """
    table = points_of(table, metric, quantile)
    checked_axes(table, "x and y", [x, y])
    panels = Panels(table, row, col, labels, ax)
    xs, ys = ([one[path] for one in combinations(table.dropna(subset=path), [path])] for path in (x, y))
    cells = pd.DataFrame({x: xs}).merge(pd.DataFrame({y: ys}), how="cross")
    maps = [_spread(panel, cells)["mean"].to_numpy().reshape(len(xs), len(ys)).T for _, panel in panels]
    if norm is None or isinstance(norm, str):
        kind = colors.LogNorm if (norm or style.scale_for(maps)) == "log" else colors.Normalize
        norm = kind()
    norm.autoscale_None(np.ma.masked_invalid(maps))
    for one, values in zip(panels.used, maps, strict=True):
        style.axes(one, *(panels.names.axis(path) for path in (x, y))).grid(False)
        image = one.imshow(values, origin="lower", aspect="auto", cmap="cividis", norm=norm)
        for axis, path, places in ((one.xaxis, x, xs), (one.yaxis, y, ys)):
            names = [panels.names.value(path, value) for value in places]
            room = 70 // max(panels.axes.shape[1], 2) // (max(map(len, names)) + 2) if path == x else 8
            step = -(-len(names) // max(room, 2)) if is_numeric(table[path]) else 1
            axis.set_ticks(range(0, len(names), step), names[::step])
        fits = len(xs) * panels.axes.shape[1] <= 16 and max(values.shape) <= 8
        for (up, along), value in np.ndenumerate(values if fits else []):
            ink = "white" if np.asarray(norm(value)) < 0.55 else "black"
            written = "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}"
            one.text(along, up, written, ha="center", va="center", color=ink, size=style.font_size(one) - 1)
    style.colour_bar(image, panels.used, panels.quantity(_name(panels, table, label), x, y))
    return panels.finish()


def _spread(points: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """The mean in each cell. A point that lacks an axis counts at every value of it."""
    filled = points[[*cells.columns, "mean"]]
    for path in cells.columns:
        lacking = filled[filled[path].isna()].drop(columns=path)
        filled = pd.concat(
            [filled.dropna(subset=path), lacking.merge(cells[[path]].drop_duplicates(), "cross")]
        )
    return cells.merge(_averaged(filled, list(cells.columns)), how="left")


def budget_paths(
    result: "SimulationResult", *, label: str = "median", runs: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw the safety budget over time: its median, a band that holds 90% of runs, and some single runs.

    Below 0 the constraint is broken.

    Args:
        result: from `simulate(..., safety=True, checkpoints=...)`.
        label: the median's name in the legend.
        runs: how many single runs to draw.
        ax: the axes to draw on; by default new ones.

    Examples:
        >>> environment, agent = bib.Stationary([0.5, 0.4, 0.3]), bib.ConservativeUCB(0.1)
        >>> result = bib.simulate(environment, agent, horizon=100, runs=20, safety=True, checkpoints=16)
        >>> bib.plots.budget_paths(result).get_ylabel()
        'safety budget (allowed loss 0.1)'
    """
    budget = result.safety_budget
    if budget is None or len(result.checkpoints) < 2:
        raise ValueError("budget_paths needs a result of simulate(..., safety=True, checkpoints=...)")
    ax = style.axes(ax, "round", f"safety budget (allowed loss {result.allowed_loss:g})")
    look = style.looks([label])[label]
    low, median, high = np.quantile(budget, [0.05, 0.5, 0.95], axis=0)
    ax.fill_between(result.checkpoints, low, high, color=look["color"], alpha=0.2, linewidth=0)
    ax.plot(result.checkpoints, budget[:runs].T, color=look["color"], linewidth=0.4, alpha=0.5)
    ax.plot(result.checkpoints, median, label=style.text(label), markevery=0.15, **look)
    ax.axhline(0, color=style.GREY, linewidth=1)
    style.legend(ax)
    return ax
