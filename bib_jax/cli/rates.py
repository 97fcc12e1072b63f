"""`bib-jax rates`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from bib_jax.cli import cache, output


def rates(
    retrainings: Annotated[int, typer.Option(help="M.")] = 3,
    alpha: Annotated[float, typer.Option(help="The profile's exponent.")] = 0.5,
    increments: Annotated[
        float, typer.Option(help="Each retraining's increment, for improvable arms.")
    ] = 0.0,
    arms: Annotated[int, typer.Option(help="K. The means are 1, 0, ..., 0.")] = 5,
    radius: Annotated[str, typer.Option(help="Elimination's radius: tight or paper.")] = "tight",
    shortest: Annotated[float, typer.Option(help="The shortest horizon.")] = 1e8,
    longest: Annotated[float, typer.Option(help="The longest horizon.")] = 1e12,
    points: Annotated[int, typer.Option(help="How many horizons.")] = 5,
    runs: Annotated[int, typer.Option(help="Runs behind each measurement.")] = 256,
    schedule: Annotated[
        str, typer.Option(help="closed_form, optimized, geometric or uniform.")
    ] = "closed_form",
    seed: output.Seed = 0,
    figure: output.Figure = Path("rates.png"),
    json: output.Json = False,
) -> None:
    """Measure how worst-case regret grows with the horizon, beside the paper's exponents and bounds."""
    output.check_outputs({"--figure": figure})
    import numpy as np

    import bib_jax as bib
    from bib_jax.inputs import checks

    first, last = (
        checks.integer(name, end, 2, 10**12)
        for name, end in (("--shortest", shortest), ("--longest", longest))
    )
    horizons = np.geomspace(first, last, checks.integer("--points", points, 3, 100)).round().tolist()
    means = bib.theory.hard_instances(arms)[0]
    models = {
        "improvable arms": lambda feedback: bib.ImprovableArms(
            means, alpha=alpha, increments=increments, feedback=feedback
        ),
        "decreasing biases": lambda feedback: bib.DecreasingBiases(means, alpha=alpha, feedback=feedback),
    }
    agents = {"bandit": bib.SuccessiveElimination(radius=radius), "full": bib.FollowTheLeader()}
    cache.use_compilation_cache()
    measured = {
        (model, feedback): bib.measure_rate(
            models[model](feedback),
            agents[feedback],
            retrainings=retrainings,
            horizons=horizons,
            runs=runs,
            seed=seed,
            schedule=schedule,
        )
        for model, feedback in itertools.product(models, agents)
    }
    with output.figure_at(figure, 2, 2) as axes:
        for ax, ((model, feedback), rate) in zip(axes, measured.items(), strict=True):
            bib.plots.rates({type(agents[feedback]).__name__: rate}, ax=ax).set_title(
                f"{model}, {feedback} feedback"
            )

    if json:
        rows = [
            {"model": model, "feedback": feedback, **vars(rate), "table": rate.table.to_dict("records")}
            for (model, feedback), rate in measured.items()
        ]
        return output.print_json({"rates": rows, "figure": figure})
    print(f"Exponent of worst-case regret over T = {shortest:.0e} to {longest:.0e}, with 95% intervals:\n")
    output.print_table(
        [
            {
                "model": model,
                "feedback": feedback,
                "theory": f"{rate.theory:.3f}",
                "raw": "{:.3f} [{:.3f}, {:.3f}]".format(rate.exponent, *rate.interval),
                "logarithm divided out": "{:.3f} [{:.3f}, {:.3f}]".format(
                    rate.adjusted_exponent, *rate.adjusted_interval
                ),
            }
            for (model, feedback), rate in measured.items()
        ]
    )
    print(f"\nFigure: {figure}")
