"""`bib-jax plan --horizon`: a plan in rounds and regret, for a bandit that follows the curve."""

from pathlib import Path
from typing import Any

import bib_jax as bib
from bib_jax.cli import cache, output
from bib_jax.comparisons.bandit_plan import RetrainingPlan, make_plan
from bib_jax.files.arms import read_means
from bib_jax.inputs import checks
from bib_jax.numerics.statistics import with_error


def planned(fit: Any, options: dict[str, Any]) -> tuple[RetrainingPlan, dict[str, Any], Any]:
    """The plan for the command's options, what it assumes, and its environment."""
    rounds, launch, per_round = checks.horizon(options["horizon"]), options["launch"], options["per_round"]
    if fit.follows == "flat":
        raise ValueError("the curve shows no gain beyond its noise, so it supports no retraining")
    fields = {name: options[name] for name in ("sigma", "phi", "increments", "feedback")}
    environment = _environment(options["model"], _means(options), **fields)
    agent = (
        bib.FollowTheLeader() if fields["feedback"] == "full" else bib.SuccessiveElimination(radius="tight")
    )
    if per_round is None and launch >= fit.x[-1]:
        checks.refuse("--per-round", None, "given when --launch is at or beyond the curve's last amount")
    assumed = {
        "horizon": rounds,
        "retrainings": options["retrainings"],
        "launch": launch,
        "per_round": float(fit.x[-1] - launch) / max(rounds - 1, 1) if per_round is None else per_round,
        "objective": options["objective"],
    }
    cache.use_compilation_cache()
    made = make_plan(fit, environment, agent, seed=options["seed"], **assumed)
    return made, assumed | {"environment": repr(environment), "agent": repr(agent)}, environment


def _means(options: dict[str, Any]) -> Any:
    try:
        return [float(mean) for mean in options["means"].split(",")]
    except ValueError:
        columns = {name: options[name] for name in ("mean", "successes", "trials", "arm")}
        rows = output.conditions(options["arms_where"], "--arms-where")
        return read_means(
            options["means"], options["decimal"], sheet=options["arms_sheet"], where=rows, **columns
        )


def _environment(model: str, means: Any, **options: Any) -> Any:
    kinds = {
        "improvable_arms": (bib.ImprovableArms, "phi"),
        "decreasing_biases": (bib.DecreasingBiases, "increments"),
    }
    kind, foreign = kinds[checks.choice("--model", model.replace("-", "_"), kinds)]
    if options[foreign] is not None:
        checks.refuse(f"--{foreign}", options[foreign], f"left out for --model {model}")
    return kind(means, **{name: value for name, value in options.items() if value is not None})


def draw(fit: Any, points: Any, made: Any, horizon: int, path: Path) -> None:
    """The curve, and the schedules' times."""
    import pandas as pd

    from bib_jax import plots
    from bib_jax.plots.style import text

    with output.figure_at(path, 1, 2) as (left, right):
        plots.learning_curve(fit, retrain_at=made.schedules[0]["data"], ax=left)
        left.set(xlabel=text(points.x_name), ylabel=text(points.y_meaning))
        plots.timeline(pd.DataFrame(made.schedules), horizon=horizon, ax=right)


def show(fit: Any, assumed: dict[str, Any], environment: Any, made: Any) -> None:
    """Print what is assumed, the plan and its rivals."""

    def scored(row: dict[str, Any]) -> dict[str, Any]:
        return {"rounds": row["times"], "regret": with_error(row["regret"], row["stderr"])}

    problem = environment.problem(assumed["horizon"])
    shrunk = "bias" if problem.biased else "noise"
    scored_on = (
        "the worst case over gaps up to those of the means"
        if assumed["objective"] == "worst_case"
        else "for these means"
    )
    print(
        "\nAssumptions:",
        "{horizon:,} rounds; data {launch:,.6g} at launch, plus {per_round:,.4g} a round.".format(**assumed),
        f"The {shrunk}'s variance follows y at the last retraining; at launch sigma = {problem.sigma:g}.",
        f"{assumed['environment']}, played by {assumed['agent']}.",
        f"Regret is {scored_on}.",
        f"The closed form ignores the floor; it uses the fit's alpha, at most 1: {min(fit.alpha, 1):.3f}.\n",
        sep="\n  ",
    )
    output.print_table(
        [{"schedule": row["schedule"], "data": row["data"], **scored(row)} for row in made.schedules]
    )
    print("\nWith one retraining fewer or more:")
    output.print_table(
        [
            {"retrainings": row["retrainings"], **scored(row), "change": f"{row['change']:+,.4g}"}
            for row in made.counts
        ]
    )
    print("\nIf alpha is at an end of its interval, the best plan and what this one loses against it:")
    output.print_table(
        [{"alpha": row["alpha"], **scored(row), "lost": f"{row['lost']:.1%}"} for row in made.alphas]
    )
