"""`bib-jax plan`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from bib_jax.cli import output, plan_days
from bib_jax.files.escaping import printable

_DAYS_ONLY = ("per_day", "cost", "start", "lag")
_ARM_TABLE = ("mean", "successes", "trials", "arm", "arms_sheet", "arms_where")
_BANDIT = ("model", "means", "sigma", "phi", "increments", "feedback")
_HORIZON_ONLY = ("per_round", "objective", "seed", *_BANDIT, *_ARM_TABLE)
_SECTIONS = {
    "For either plan": ("retrainings", "launch", "figure", "json", "help"),
    "A plan in days, for your own model": ("days", *_DAYS_ONLY, "traffic_column"),
    "Reading the curve": ("x", "y", "measure", "where", "x_offset", "decimal", "sheet"),
    "A plan in rounds, for a bandit": ("horizon", "per_round", "objective", "seed", *_BANDIT),
    "Reading a table of that bandit's --means": _ARM_TABLE,
}
_FOLLOWED = {
    "measured": "No power law fits, so the plan follows the measured curve.",
    "flat": "The curve shows no gain beyond its noise, so the plan takes it to be flat.",
}


class SectionedHelp(typer.core.TyperCommand):
    """Lists each job's options apart."""

    def format_options(self, context: Any, formatter: Any) -> None:
        records = {one.name: one.get_help_record(context) for one in self.get_params(context)}
        for title, names in ({"Arguments": ("curve",)} | _SECTIONS).items():
            with formatter.section(title):
                formatter.write_dl([records[name] for name in names])


def plan(
    context: typer.Context,
    curve: Annotated[Path, typer.Argument(help="Error against amount of data: CSV, .xlsx or JSON Lines.")],
    days: Annotated[
        float | None, Option(help="Days that the model will serve; by default those of a file.")
    ] = None,
    per_day: Annotated[
        str | None,
        Option(
            metavar="N|START:END|FILE",
            help="Examples that it serves, and gains, each day: a number, an even change, or a table.",
        ),
    ] = None,
    traffic_column: Annotated[
        str | None, Option(help="The column to count, if the file of --per-day has several.")
    ] = None,
    lag: Annotated[int, Option(help="Days that training takes.")] = 0,
    launch: Annotated[
        float | None, Option(help="Data at launch; by default the curve's first amount.")
    ] = None,
    retrainings: Annotated[int | None, Option(metavar="M", help="Retrainings allowed.")] = None,
    cost: Annotated[
        float, Option(help="What a retraining costs, in mistakes. The plan then chooses how many.")
    ] = 0.0,
    start: Annotated[str | None, Option(metavar="DATE", help="The date of day 1, as 2027-01-31.")] = None,
    x: Annotated[str | None, Option(help="The column with the amount of data.")] = None,
    y: Annotated[str | None, Option(help="The column with the error.")] = None,
    measure: Annotated[
        str,
        Option(help="What y is: loss, variance, deviation, accuracy or score. By default, as its name says."),
    ] = "loss",
    where: output.Where = None,
    x_offset: Annotated[float, Option(help="Add this to x. Epochs from 0 get 1 without it.")] = 0.0,
    decimal: output.Decimal = None,
    sheet: output.Sheet = None,
    horizon: Annotated[
        float | None,
        Option(metavar="T", help="The rounds that it plays. It takes the place of --days."),
    ] = None,
    per_round: Annotated[
        float | None, Option(help="Data per round; by default, what ends on the curve's last amount.")
    ] = None,
    model: Annotated[str, Option(help="improvable_arms or decreasing_biases.")] = "improvable_arms",
    means: Annotated[
        str, Option(help="The arms' means, or a table with `mean`, or with `successes` and `trials`.")
    ] = "1,0,0,0,0",
    mean: Annotated[str | None, Option(help="That table's column of means.")] = None,
    successes: Annotated[str | None, Option(help="Its column of successes.")] = None,
    trials: Annotated[str | None, Option(help="Its column of trials.")] = None,
    arm: Annotated[str | None, Option(help="Its column of names. Rows with one name are added up.")] = None,
    arms_sheet: Annotated[str | None, Option(help="As --sheet, for that table.")] = None,
    arms_where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="As --where, for it.")
    ] = None,
    sigma: Annotated[float, Option(help="The deviation of the noise, or of the bias, at launch.")] = 1.0,
    phi: Annotated[
        float | None, Option(help="The noise's deviation under decreasing biases.  [default: 1]")
    ] = None,
    increments: Annotated[
        float | None, Option(help="What a retraining adds to every improvable arm.  [default: 0]")
    ] = None,
    feedback: Annotated[
        str, Option(help="bandit, for elimination; or full, for follow the leader.")
    ] = "bandit",
    objective: Annotated[str, Option(help="worst_case over gap scales, or instance.")] = "worst_case",
    seed: output.Seed = 0,
    figure: output.Figure = Path("plan.png"),
    json: output.Json = False,
) -> None:
    """Fit a measured learning curve, and plan when to retrain."""
    output.check_outputs({"--figure": figure}, [curve, means, per_day])
    given = {name for name in context.params if context.get_parameter_source(name).name != "DEFAULT"}  # type: ignore[union-attr]
    _check_options(given)
    import bib_jax as bib

    with output.doubts() as doubts:
        told = measure if "measure" in given else None
        points = bib.read_curve(
            curve, x, y, told, decimal, where=output.conditions(where), x_offset=x_offset, sheet=sheet
        )
        fit = bib.fit_profile(points.x, points.y)
        options: dict[str, Any] = context.params | {"launch": float(fit.x[0]) if launch is None else launch}
        made: Any
        if horizon is None:
            assumed = {name: options[name] for name in ("days", "launch", "retrainings", *_DAYS_ONLY)}
            assumed["per_day"] = plan_days.traffic(str(per_day), days, decimal, traffic_column)
            made = bib.plan_retraining(fit, **assumed)
            plan_days.draw(fit, points, made, figure)
        else:
            from bib_jax.cli import plan_bandit

            made, assumed, environment = plan_bandit.planned(fit, options)
            plan_bandit.draw(fit, points, made, assumed["horizon"], figure)

    assumed |= {"x": points.x_name, "y": points.y_meaning}
    if json:
        names = ("alpha", "alpha_interval", "floor", "scale", "holdout_error", "follows")
        about = {"fit": {name: getattr(fit, name) for name in names}, "assumptions": assumed}
        return output.print_json(vars(made) | about | {"warnings": doubts, "figure": figure})
    if horizon is None:
        plan_days.show(points, assumed, made)
        print()
    named = printable(f"x = {points.x_name} and y = {points.y_meaning}")
    print(f"Fit to {len(fit.x):,} points, with {named}:\n  {_FOLLOWED.get(fit.follows, f'{fit!r} (95%)')}")
    if fit.follows == "law" and fit.holdout_error == fit.holdout_error:
        side = "high" if fit.holdout_error > 0 else "low"
        print(f"  The first half alone predicts the last point {abs(fit.holdout_error):.0%} too {side}.")
    if horizon is None:
        plan_days.show_doubt(made)
    else:
        plan_bandit.show(fit, assumed, environment, made)
    print(f"\nFigure: {figure}")


def _check_options(given: set[str]) -> None:
    if {"days", "horizon"} <= given or not given & {"days", "per_day", "horizon"}:
        raise ValueError("give either --days and --per-day, or --horizon for a plan in a bandit's rounds")
    in_rounds, in_days = (
        ("horizon", "retrainings", (*_DAYS_ONLY, "traffic_column")),
        ("days", "per_day", _HORIZON_ONLY),
    )
    mode, needed, foreign = in_rounds if "horizon" in given else in_days
    if needed not in given:
        raise ValueError(f"--{mode} needs --{needed.replace('_', '-')}")
    for name in sorted(given.intersection(foreign)):
        raise ValueError(f"--{name.replace('_', '-')} cannot be used with --{mode}")
