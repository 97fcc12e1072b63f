"""`bib-jax replay`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from bib_jax.cli import output
from bib_jax.files.escaping import printable

_RIVALS = {
    "best": "best in hindsight",
    "never": "never retrain",
    "always": "always retrain",
    "even": "even spacing",
    "geometric": "geometric spacing",
}


def replay(
    backtest: Annotated[
        Path, typer.Argument(help="A table of `trained`, `evaluated`, and a loss or a score; or a matrix.")
    ],
    retrainings: Annotated[int | None, Option(metavar="M", help="Retrainings allowed.")] = None,
    cost: Annotated[
        float, Option(help="What a retraining costs, in loss summed over periods. It then chooses how many.")
    ] = 0.0,
    y: Annotated[str | None, Option(help="The column with the loss or the score.")] = None,
    measure: Annotated[
        str | None, Option(help="loss, accuracy or score; by default as the name says.")
    ] = None,
    trained: Annotated[str, Option(help="The column with a model's last period of training.")] = "trained",
    evaluated: Annotated[str, Option(help="The column with the period that it is scored on.")] = "evaluated",
    weight: Annotated[str | None, Option(help="The column with each period's size, or `none`.")] = None,
    launch: Annotated[
        str | None, Option(metavar="PERIOD", help="The model launched; by default the earliest.")
    ] = None,
    sheet: output.Sheet = None,
    where: output.Where = None,
    decimal: output.Decimal = None,
    figure: output.Figure = Path("replay.png"),
    json: output.Json = False,
) -> None:
    """Find when it would have been best to retrain, from a backtest on data that may drift."""
    output.check_outputs({"--figure": figure}, [backtest])
    import bib_jax as bib

    with output.doubts() as doubts:
        made = bib.replay_retraining(
            backtest,
            retrainings=retrainings,
            cost=cost,
            y=y,
            measure=measure,
            decimal=decimal,
            where=output.conditions(where),
            trained=trained,
            evaluated=evaluated,
            weight=weight,
            launch=launch,
            sheet=sheet,
        )
    with output.figure_at(figure, 1, 1, wide=True) as (ax,):
        bib.plots.backtest(made, ax=ax)
    read = made.backtest
    if json:
        found = {name: value for name, value in vars(made).items() if name != "backtest"}
        about = {"launched": read.models[0], "periods": len(read.periods), "loss": read.meaning}
        return output.print_json(found | about | {"warnings": doubts, "figure": figure})
    _show(made, cost)
    print(f"\nFigure: {figure}")


def _show(made: Any, cost: float) -> None:
    read = made.backtest
    served = f"{len(read.periods):,} periods, {read.periods[0]} to {read.periods[-1]}"
    print(printable(f"The model trained through {read.models[0]} is launched, and {served}, are served."))
    print("A model that is trained through one period serves from the next.\n")
    output.print_table(
        [
            {
                "schedule": _RIVALS[name],
                "retrain after": "every period" if name == "always" else output.few(row["trained"]),
                f"mean of {read.meaning}": row["mean_loss"],
            }
            | ({} if read.ceiling is None else {f"mean of {read.name}": row["mean"]})
            | (
                {"with costs": row["mean_loss"] + cost * len(row["trained"]) / len(read.periods)}
                if cost
                else {}
            )
            for name, row in made.schedules.items()
        ]
    )
    gain = made.schedules["never"]["mean_loss"] - made.mean_loss
    if missing := len(read.missing):
        print(f"\nLosses that are missing: {missing:,}. Only the schedules that need none were considered.")
    if math.isnan(gain):
        return
    print(f"\nThe best schedule gains {gain:.4g} on never retraining.")
    print("That is hindsight: it was chosen knowing every loss, so expect less in future.")
    if not made.trained:
        print(f"No retraining {'was worth its cost' if cost else 'that was allowed would have helped'}.")
    elif made.even_share > 0:
        print(f"Even spacing needs no hindsight, and gets {made.even_share:.0%} of that gain.")
    elif made.even_share <= 0:
        print("Even spacing needs no hindsight, but gets none of that gain.")
