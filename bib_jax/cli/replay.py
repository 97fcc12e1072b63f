"""`bib-jax replay`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bib_jax.cli import output


def replay(
    backtest: Annotated[
        Path, typer.Argument(help="A table of `trained`, `evaluated`, and a loss or a score; or a matrix.")
    ],
    retrainings: Annotated[int | None, Option(metavar="M", help="Retrainings allowed.")] = None,
    cost: Annotated[
        float, Option(help="What a retraining costs, in loss summed over periods. It then gives advice.")
    ] = 0.0,
    price: Annotated[
        float | None,
        Option(help="The money that a unit of loss costs in a period. --cost is then money too."),
    ] = None,
    lag: Annotated[int, Option(help="The periods before a retrained model serves.")] = 0,
    serving: Annotated[
        str | None, Option(metavar="PERIOD", help="The model now in service, by its last period of training.")
    ] = None,
    choose: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="Compare a backtest for each value of this column, and advise the best."
        ),
    ] = None,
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
    """Decide when to retrain, from a backtest on data that may drift."""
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
            price=1.0 if price is None else price,
            lag=lag,
            serving=serving,
            choose=choose,
        )
    with output.figure_at(figure, 1, 2) as (left, right):
        bib.plots.served_loss(made, ax=left)
        bib.plots.backtest(made, ax=right)
    read = made.backtest
    if json:
        found = {name: value for name, value in vars(made).items() if name not in ("backtest", "terms")}
        found["advice"] = made.advice and vars(made.advice)
        about = {"launched": read.models[0], "periods": len(read.periods), "loss": read.meaning}
        return output.print_json(found | about | {"warnings": doubts, "figure": figure})
    print(f"{made}\n\nFigure: {figure}")
