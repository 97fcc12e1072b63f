"""Figures of learning curves, of plans made from them, and of backtests."""

import os
import re
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colors, patheffects
from matplotlib.axes import Axes

from bib_jax.plots import style

if TYPE_CHECKING:
    from bib_jax.planning.calendar import Calendar
    from bib_jax.planning.fit import ProfileFit
    from bib_jax.planning.replay_report import Replay

_MOST_MARKERS = 2_000
_MOST_TICKS = 6
_LONGEST_TICK = 11


def learning_curve(fit: "ProfileFit", *, retrain_at: Any = (), ax: Axes | None = None) -> Axes:
    """Draw a measured learning curve and its fit, with a 95% band for the fit's whole uncertainty.

    Args:
        fit: from `fit_profile`.
        retrain_at: amounts of data to mark.
        ax: the axes to draw on; by default new ones.

    Examples:
        >>> x = np.geomspace(100, 10_000, 12)
        >>> fit = bib.fit_profile(x, 0.03 + 2 * x**-0.6)
        >>> bib.plots.learning_curve(fit, retrain_at=[500]).get_xlabel()
        'amount of data'
    """
    ax = style.axes(ax, "amount of data", "variance or loss", xscale="log", yscale="log")
    x = np.geomspace(min([fit.x[0], *retrain_at]), max([fit.x[-1], *retrain_at]), 200)
    shown = slice(None, None, -(-len(fit.x) // _MOST_MARKERS))
    thinned = f", one in {shown.step}" * (shown.step > 1)
    ax.plot(fit.x[shown], fit.y[shown], "o", color=style.GREY, markersize=2.5, label=f"measured{thinned}")
    if fit.follows == "law":
        ax.plot(x, fit(x), color=style.BLACK, linewidth=1.2, label=f"fit, α = {fit.alpha:.3f}")
        ends = np.quantile(fit.plausible(x), [0.025, 0.975], axis=0)
        ax.fill_between(x, *ends, label="95% band", color=style.BLACK, alpha=0.15, linewidth=0)
        ax.set_ylim(max(ax.get_ylim()[0], fit(x).min() / 3), min(ax.get_ylim()[1], 3 * fit(x).max()))
    else:
        x = x.clip(fit.x[0], fit.x[-1])
        label = "mean" if fit.follows == "flat" else "smoothed"
        ax.plot(x, fit.expected(x), color=style.BLACK, linewidth=1.2, label=label)
    for place, amount in enumerate(retrain_at):
        ax.axvline(amount, color=style.BLUE, linewidth=1, label=None if place else "retraining")
    style.write_out_log_ticks(ax)
    style.legend(ax, handlelength=1.5, frameon=True, edgecolor="none")
    return ax


def daily_loss(plan: "Calendar", *, ax: Axes | None = None) -> Axes:
    """Draw the loss per example on each day, under a plan and its rivals. The area under a line is its total.

    Args:
        plan: from `plan_retraining`.
        ax: the axes to draw on; by default new ones.

    Examples:
        >>> x = np.geomspace(100, 10_000, 12)
        >>> fit = bib.fit_profile(x, 0.03 + 2 * x**-0.6)
        >>> plan = bib.plan_retraining(fit, days=365, per_day=20, launch=100, retrainings=3)
        >>> len(bib.plots.daily_loss(plan).lines)
        4
    """
    ax = style.axes(ax, "day", "loss per example")
    for name, look in style.looks(plan.schedules).items():
        days, losses = (plan.schedules[name][key] for key in ("days", "losses"))
        line: dict[str, Any] = look | {"marker": "", "linewidth": 1.8 if name == "best" else 1.1}
        ax.step(
            np.minimum([1, *np.add(days, plan.lag), plan.last_day + 1], plan.last_day + 1),
            [*losses, losses[-1]],
            where="post",
            label=name.replace("_", " "),
            **line,
        )
    ax.set_ylim(0, 1.35 * max(max(one["losses"]) for one in plan.schedules.values()))
    style.legend(ax, loc="upper center", ncols=2)
    return ax


def backtest(replay: "Replay", *, ax: Axes | None = None) -> Axes:
    """Draw each model's loss in each later period as a heat map, with the model that each schedule serves.

    Args:
        replay: from `replay_retraining`.
        ax: the axes to draw on; by default new ones.

    Examples:
        >>> import pandas as pd
        >>> rows = [(i, j, j - i) for i in range(6) for j in range(i + 1, 7)]
        >>> table = pd.DataFrame(rows, columns=["trained", "evaluated", "loss"])
        >>> bib.plots.backtest(bib.replay_retraining(table, retrainings=2)).images[0].get_size()
        (6, 6)
    """
    read = replay.backtest
    ax = style.axes(
        style.grid(1, 1, wide=True)[0, 0] if ax is None else ax, "period served", "model trained through"
    )
    ax.grid(False)
    # The worst few models are off the scale, or they would wash out the differences between the others.
    highest = np.quantile(np.ma.masked_invalid(read.losses).max(axis=1).compressed(), 0.75, method="higher")
    image = ax.imshow(
        read.losses, vmax=highest, origin="lower", aspect="auto", cmap="Greys", interpolation="nearest"
    )
    # The darkest tones are left unused, so that the lines show.
    image.set_cmap(colors.ListedColormap(image.get_cmap()(np.linspace(0.05, 0.7, 128))))
    style.colour_bar(
        image, [ax], style.text(read.meaning), "max" if np.nanmax(read.losses) > highest else "neither"
    )
    halo = [patheffects.withStroke(linewidth=2.4, foreground="white")]
    for name, look in style.looks(replay.schedules).items():
        schedule = replay.schedules[name]
        models = [0, *map(read.models.index, schedule["trained"])]
        edges = np.array([0, *read.first_served[models[1:]] + replay.lag, len(read.periods)]) - 0.5
        line: dict[str, Any] = look | {
            "marker": "",
            "linewidth": 1.8 if name == "best" else 1.1,
            "zorder": 3 + (name == "best"),
        }
        label = f"{name}: {schedule['mean_loss']:.4g}"
        ax.step(edges, [*models, models[-1]], where="post", label=label, path_effects=halo, **line)
    _name_ticks(ax.xaxis, read.periods)
    _name_ticks(ax.yaxis, read.models)
    ax.set_ylim(bottom=min(-0.5, -0.02 * len(read.models)))
    style.legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, title="mean loss", handlelength=2)
    return ax


def served_loss(replay: "Replay", *, ax: Axes | None = None) -> Axes:
    """Draw the loss in each period under each schedule of a backtest.

    With a cost, it draws the second half, under the two rules, never retraining and the best in hindsight.

    Args:
        replay: from `replay_retraining`.
        ax: the axes to draw on; by default new ones.

    Examples:
        >>> import pandas as pd
        >>> rows = [(i, j, j - i) for i in range(6) for j in range(i + 1, 7)]
        >>> table = pd.DataFrame(rows, columns=["trained", "evaluated", "loss"])
        >>> bib.plots.served_loss(bib.replay_retraining(table, retrainings=2)).lines[0].get_ydata().tolist()
        [1.0, 2.0, 1.0, 2.0, 1.0, 2.0]
    """
    schedules = replay.forward or replay.schedules
    ax = style.axes(ax, "period served", style.text(replay.backtest.meaning))
    for name, look in style.looks(schedules).items():
        losses = schedules[name]["losses"]
        ax.plot(np.array(losses), label=name, markevery=max(len(losses) // 8, 1), **look)
    _name_ticks(ax.xaxis, replay.backtest.periods[-len(losses) :])
    style.legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, handlelength=2.2)
    return ax


def _name_ticks(axis: Any, names: list[Any]) -> None:
    shown, short = range(0, len(names), -(-len(names) // _MOST_TICKS)), _shortened(list(map(str, names)))
    axis.set_ticks(shown, [style.text(short[place]) for place in shown])
    if axis.axis_name == "x" and max(map(len, short)) > 5:
        axis.set_tick_params(labelrotation=30)


def _shortened(names: list[str]) -> list[str]:
    """Long names keep only a few characters, from the word in which they first differ."""
    if max(map(len, names)) <= _LONGEST_TICK:
        return names
    shared = re.sub(r"\S*$", "", os.path.commonprefix(names))  # noqa: RUF071
    rests = (name.removeprefix(shared) for name in names)
    return [
        rest if len(rest) <= _LONGEST_TICK else f"{rest[: _LONGEST_TICK - 1].rstrip()}…" for rest in rests
    ]
