"""`bib-jax plan --days`: showing a plan in days and mistakes."""

from pathlib import Path
from typing import Any

from bib_jax.cli import output
from bib_jax.files.text_tables import few

_RIVALS = {
    "best": "this plan",
    "never": "never retrain",
    "even": "even spacing",
    "closed_form": "the paper's closed form",
}


def traffic(written: str, days: float | None, decimal: str | None, column: str | None) -> float | list[float]:
    """What `--per-day` says: one number, a start and an end, or a file."""
    import numpy as np

    from bib_jax.planning.traffic import checked_traffic, read_traffic

    try:
        ends = [float(end) for end in written.split(":", 1)]
    except ValueError:
        if not Path(written).exists():
            raise ValueError(f"--per-day is a number, two as in 5:100, or a file; got {written!r}") from None
        return read_traffic(written, decimal, column).tolist()
    if column is not None:
        raise ValueError("--traffic-column needs --per-day to name a file")
    if days is None:
        raise ValueError("--per-day needs --days, unless it names a file")
    return (
        ends[0] if len(ends) == 1 else np.linspace(ends[0], ends[1], len(checked_traffic(1, days))).tolist()
    )


def draw(fit: Any, points: Any, made: Any, path: Path) -> None:
    """The curve, and the loss on each day."""
    from bib_jax import plots
    from bib_jax.plots.style import text

    with output.figure_at(path, 1, 2) as (left, right):
        plots.learning_curve(fit, retrain_at=made.data, ax=left)
        left.set(xlabel=text(points.x_name), ylabel=text(points.y_meaning))
        plots.daily_loss(made, ax=right)


def show(points: Any, assumed: dict[str, Any], made: Any) -> None:
    """Print the plan, and its total beside the alternatives."""
    from bib_jax.planning.measures import Measure

    is_rate = Measure(points.y_name, points.measure).counts_mistakes(points.y)
    total, each = ("mistakes", "error rate") if is_rate else ("total loss", "loss per example")
    count, cost = len(made.days), assumed["cost"]
    traffic = assumed["per_day"]
    each_day = (
        f"{min(traffic):,.6g} to {max(traffic):,.6g}" if isinstance(traffic, list) else f"{traffic:,.10g}"
    )
    served = f"{made.last_day:,} days of {each_day} examples"
    chosen = f" That is the best number at a cost of {cost:g} each." if cost else ""
    advice = {0: "Do not retrain", 1: "Retrain once"}.get(count, f"Retrain {count:,} times")
    lag = f" Training starts on these days, and its model serves {made.lag:,} days later." if made.lag else ""
    if made.lag >= max(made.last_day - 1, 1):
        lag = " The lag is so long that no new model would serve."
    elif not count:
        lag = ""
    print(f"{advice} in {served}.{chosen}{lag}\n")
    dates = [assumed["start"], *made.dates] if made.dates is not None else None
    steps = zip([1, *made.days], [assumed["launch"], *made.data], made.losses, strict=True)
    output.print_table(
        [
            {"": "retrain" if step else "launch", "day": day}
            | ({"date": dates[step]} if dates else {})
            | {"trained on": _amount(data), each: loss}
            for step, (day, data, loss) in enumerate(steps)
        ]
    )
    print(f"\nExpected {total} over all {_amount(made.examples)} examples:\n")
    output.print_table(
        [
            {"schedule": _RIVALS[name], "days": few(row["days"]), total: row["total_loss"]}
            | ({"with costs": row["total_loss"] + cost * len(row["days"])} if cost else {})
            | {"this plan saves (95%)": "" if name == "best" else _saving(row)}
            for name, row in made.schedules.items()
        ]
    )
    saved = made.one_more["saved"]
    print(f"\nOne more retraining would save {saved:,.3g} ({saved / made.total_loss:.1%}).")


def _amount(examples: float) -> str:
    return f"{examples:,.0f}" if examples >= 100 else f"{examples:.4g}"


def _saving(rival: dict[str, Any]) -> str:
    return "{:z.0%} ({:z.0%} to {:z.0%})".format(rival["saving"], *rival["saving_interval"])


def show_doubt(made: Any) -> None:
    """Print how much the plan depends on the fitted exponent."""
    if made.alphas:
        print("  Alpha is how fast the curve falls. At the ends of its interval:")
    for row in made.alphas:
        best = f"the best days are {few(row['days'])}"
        print(f"    if it is {row['alpha']:.3f}, {best}, and this plan loses {row['lost']:.2%} against them.")
    print("  The plan assumes that the data does not drift. If it does, use bib-jax replay.")
