"""`bib-jax compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bib_jax.cli import cache, output
from bib_jax.model.capabilities import baselines

_MOST_PANELS = 12


def compare(
    study: Annotated[Path | None, typer.Argument(help="A TOML study; by default an embedded one.")] = None,
    figure: output.Figure = Path("compare.png"),
    json: output.Json = False,
    tune: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH=LOW,HIGH", help="Also tune this number, such as agent.bonus=0.25,8."),
    ] = None,
    robust_to: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH=A,B,...", help="Do well in all, such as environment.alpha=0.25,0.5,1."),
    ] = None,
    cost: Annotated[float | None, typer.Option(help="The price of a retraining, in units of regret.")] = None,
    steps: Annotated[int | None, typer.Option(help="Of descent. Fewer are quicker and rougher.")] = None,
    samples: Annotated[int | None, typer.Option(help="Behind each value that the search sees.")] = None,
    floor: Annotated[bool, typer.Option("--floor", help="Also show the best that any agent can do.")] = False,
    out: Annotated[
        Path | None, typer.Option(help="A folder to store points in. Running again resumes.")
    ] = None,
    shard: output.Shard = None,
    dask: output.Dask = None,
) -> None:
    """Optimise the retraining times, and score them beside the closed form and the plain schedules.

    An option replaces the study's setting of the same name. --tune and --robust-to may be repeated.
    """
    output.check_outputs({"--figure": figure}, [study])
    if (share := output.parsed_shard(shard)) and not out:
        raise ValueError("--shard needs --out, the folder that all the shards write to")
    if out:
        output.check_outside(out, {"--figure": figure})
    options = {"tune": _by_path("--tune", tune), "robust_to": _by_path("--robust-to", robust_to)}
    changes = options | {"cost": cost, "steps": steps, "samples": samples, "floor": floor or None}
    import bib_jax as bib
    from bib_jax.files.labels import gaps_up_to
    from bib_jax.numerics.statistics import with_error
    from bib_jax.sweeps.study import read_study

    parsed = read_study(study or Path(__file__).with_name("default_study.toml"))
    arguments = parsed.compare_arguments(
        **{name: value for name, value in changes.items() if value is not None}
    )
    cache.use_compilation_cache()
    if not arguments["over"]:
        arguments.setdefault("checkpoints", 40)
    table = bib.compare(**arguments, out=out, shard=share, dask=dask, source=parsed.text)
    if share:  # Shards would write over each other's figures.
        return output.print_json({"out": out}) if json else print(f"Done. Next: bib-jax report {out}")
    axes = list(table.columns[: table.columns.get_loc("schedule")])
    _draw(table, axes, arguments, figure)

    rows = table.to_dict("records")
    if json:
        return output.print_json({"objective": rows[0]["objective"], "schedules": rows, "figure": figure})
    print(*(f"{arguments[name]!r}" for name in ("environment", "agent") if name not in axes), sep="\n")
    what = "Regret on this instance"
    if rows[0]["objective"] == "worst_case":
        what = f"Worst-case regret over {gaps_up_to(table)}"
    over = "" if "horizon" in axes else f", T = {int(arguments['horizon']):,}"
    how = "exact expectation" if table["runs"].isna().all() else "mean ± standard error on shared seeds"
    print(f"{what}{over} ({how}):\n")
    tuned = list(arguments.get("tune", ()))
    priced = [name for name in ("cost", "worst_ratio", baselines.COLUMN) if name in table]
    against = " or ".join(table["baseline"].unique()).replace("_", " ")
    output.print_table(
        [
            {name: row[name] for name in (*axes, "schedule", "times", *tuned)}
            | {"regret": with_error(row["regret"], row["stderr"]), "gap scale": f"{row['gap_scale']:.3g}"}
            | {name.replace("_", " "): row[name] for name in priced}
            | {f"against {against}": f"{0.0 - row['gain']:+.1%}"}
            for row in rows
            if not axes or row["schedule"] in ("optimized", row["baseline"], baselines.FLOOR)
        ]
    )
    if ends := {row["schedule"] for row in rows if row.get("peak_at_end") is True}:
        print(
            f"\nRegret peaks at the largest gap, so wider gaps may cost more, for: {', '.join(sorted(ends))}."
        )
    if "worst_ratio" in table:
        print("\nThe worst ratio is to the best schedule for each environment that it must be robust to.")
    print(f"\nFigure: {figure}" + (f"\nFor a paper: bib-jax report {out} --latex table.tex" if out else ""))


def _by_path(option: str, written: list[str] | None) -> dict[str, list[float]] | None:
    values: dict[str, list[float]] = {}
    for item in written or ():
        path, _, numbers = item.partition("=")
        if path in values:
            raise ValueError(f"{option} names {path!r} twice")
        try:
            values[path] = [float(number) for number in numbers.split(",")]
        except ValueError:
            raise ValueError(
                f"{option} must be a path, '=', and numbers between commas, got {item!r}"
            ) from None
    return values or None


def _draw(table: Any, axes: list[str], arguments: dict[str, Any], path: Path) -> None:
    import numpy as np

    import bib_jax as bib
    from bib_jax.files.labels import gaps_up_to

    if axes:
        x, *rest = sorted(axes, key=lambda name: -table[name].nunique())
        y = next((name for name in rest if name not in ("agent", "environment")), None)
        others = [name for name in rest if name != y]
        fits = others and len(table[others].drop_duplicates()) <= _MOST_PANELS
        output.save_figure(path, lambda: bib.plots.gain(table, x, y, col=others if fits else None))
        return
    parts, horizon = (arguments["environment"], arguments["agent"]), arguments["horizon"]
    with output.figure_at(path, 1, 2) as (left, right):
        # A scan would give every row the agent as given, and the budget of its own length.
        if table["objective"].iloc[0] == "worst_case" and not arguments.keys() & {"tune", "cost"}:
            schedules = dict(zip(table["schedule"], table["times"], strict=True)) | arguments["schedules"]
            schedules.pop(baselines.FLOOR, None)
            # The peaks are sharp, so those that scoring found are among the scales.
            scales = np.union1d(np.geomspace(table["gap_scale"].min() / 100, 1, 40), table["gap_scale"])
            scan = bib.regret_by_gap(*parts, schedules, horizon=horizon, scales=scales, runs=64)
            scan[baselines.FLOOR] = table.loc[table["schedule"] == baselines.FLOOR, "regret"].min()
            bib.plots.gap_scales(scan, ax=left)
        else:
            bib.plots.regret_curves(table, ax=left)
            if table["objective"].iloc[0] == "worst_case":
                left.set_ylabel(f"regret, each at its worst of {gaps_up_to(table)}")
        bib.plots.timeline(table, horizon=horizon, ax=right)
