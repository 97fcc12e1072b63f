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
_TODAY = {
    "behind": "Retrain now.\nIt has lately lost {behind} a period more than the newest model.",
    "due": "Retrain now.",
    "risen": "Keep it for now.\nIts loss is above its best, but no newer model has yet done enough better. "
    "Ask again after the next period.",
    "sound": "Keep it for now.",
    "unmeasured": "The backtest lacks its loss in the last period, so it cannot say whether to keep it.",
}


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
        )
    with output.figure_at(figure, 1, 2) as (left, right):
        bib.plots.served_loss(made, ax=left)
        bib.plots.backtest(made, ax=right)
    read = made.backtest
    if json:
        found = {name: value for name, value in vars(made).items() if name != "backtest"}
        found["advice"] = made.advice and vars(made.advice)
        about = {"launched": read.models[0], "periods": len(read.periods), "loss": read.meaning}
        return output.print_json(found | about | {"warnings": doubts, "figure": figure})
    unit = printable(f"{read.meaning}, summed over periods") if price is None else "money"
    if made.advice:
        _show_advice(made, cost, price, serving)
        _show_trial(made, unit)
    elif made.forward:
        print("The backtest lacks losses that are needed to try the rules, so there is no advice.\n")
    elif cost:
        at_lag = " with this lag" if lag else ""
        print(f"There are too few periods to try a rule on{at_lag}, so there is no advice.\n")
    _show_hindsight(made, cost / (price or 1), unit, lag)
    print(f"\nFigure: {figure}")


def _show_advice(made: Any, cost: float, price: float | None, serving: str | None) -> None:
    advice, loss, cost_in_loss = made.advice, printable(made.backtest.meaning), cost / (price or 1)
    ahead = len(made.forward["never"]["losses"])
    spacing = "period" if advice.every == 1 else f"{advice.every} periods"
    plan = {
        "periodic": f"retrain every {spacing}.",
        "reactive": "retrain when the loss calls for it.\n"
        f"In each period, note how far the loss ({loss}) is above the least that this model has had.\n"
        f"Retrain once those excesses add up to {output.cell(cost_in_loss)}, if the last three average "
        f"{output.cell(cost_in_loss / ahead)} or more.",
        "never": "do not retrain by rule. Neither rule beat never retraining by more than chance could.",
    }
    print(f"From here on: {plan[advice.rule]}")
    if serving is None:
        print("To learn whether to retrain the model in service now, name it with --serving PERIOD.")
    else:
        now = _TODAY[advice.reason].format(behind=output.cell((advice.behind or 0) * (price or 1)))
        print(printable(f"The model trained through {serving} is in service."), now)
    if price is None and cost > abs(made.forward["never"]["total"]):
        print("One retraining costs more than all the loss in the trial. If that is money, give --price too.")


def _show_trial(made: Any, unit: str) -> None:
    rules = made.forward
    first = made.backtest.periods[-len(rules["never"]["losses"])]
    tried = f"The rules were tried from {first} on, starting with a fresh model and without hindsight."
    print("", printable(tried), f"Totals are in {unit}.", "", sep="\n")
    spacing = rules["periodic"]["every"]
    names = {
        "periodic": f"periodic, every {spacing}" if spacing else "periodic, not worth it",
        "reactive": "reactive",
    }
    output.print_table(
        [
            {
                "rule": names.get(name) or _RIVALS["best" if name == "hindsight" else name],
                "retrain after": output.few(row["trained"]),
                "total with costs": row["total"],
                "gain": row["gain"],
                "95% interval": " to ".join(map(output.cell, row["gain_interval"]))
                if name in names and math.isfinite(row["gain_interval"][0])
                else None,
                "share": None if math.isnan(row["share"]) else f"{row['share']:.0%}",
            }
            for name, row in rules.items()
        ]
    )
    print()


def _show_hindsight(made: Any, cost: float, unit: str, lag: int) -> None:
    read, measure = made.backtest, made.backtest.measure
    served = f"{len(read.periods):,} periods, {read.periods[0]} to {read.periods[-1]}"
    print(printable(f"The model trained through {read.models[0]} is launched, and {served}, are served."))
    serves_from = f"{lag + 1} periods later" if lag else "the next"
    print(f"A model that is trained through one period serves from {serves_from}.\n")
    rows = []
    for name, schedule in made.schedules.items():
        trained = "every period" if name == "always" else output.few(schedule["trained"])
        row = {
            "schedule": _RIVALS[name],
            "retrain after": trained,
            f"mean of {read.meaning}": schedule["mean_loss"],
        }
        if measure.ceiling is not None:
            row[f"mean of {measure.name}"] = schedule["mean"]
        if cost:
            row["with costs"] = schedule["mean_loss"] + cost * len(schedule["trained"]) / len(read.periods)
        rows.append(row)
    output.print_table(rows)
    if missing := len(read.missing):
        print(f"\nLosses that are missing: {missing:,}. Only the schedules that need none were considered.")
    if math.isnan(made.schedules["never"]["mean_loss"]):
        return
    print(f"\nThe most that each number of retrainings could have gained, in {unit}:\n")
    output.print_table(
        [
            {
                "retrainings": row["retrainings"],
                "after": output.few(row["trained"]),
                "gain before costs": row["gain"],
            }
            for row in made.counts
        ]
    )
    print("\nThat is hindsight: it was chosen knowing every loss, so expect less in future.")
    if not made.trained:
        print(f"No retraining {'was worth its cost' if cost else 'that was allowed would have helped'}.")
    elif not cost and not math.isnan(made.even_share):
        share = f"{made.even_share:.0%}" if made.even_share > 0 else "none"
        print(f"Even spacing needs no hindsight, and gets {share} of the best schedule's gain.")
        print("For advice on what to do now, give the --cost of a retraining.")
