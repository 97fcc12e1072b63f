"""`bib-jax report`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from bib_jax.cli import output


def report(
    folder: Annotated[
        Path, typer.Argument(help="A folder that `run` or `compare` wrote, or a table's Parquet file.")
    ],
    csv: Annotated[Path | None, typer.Option(help="Export the summary, a row a point.")] = None,
    runs_csv: Annotated[Path | None, typer.Option(help="Export every run, without curves.")] = None,
    latex: Annotated[Path | None, typer.Option(help="Write a table for a paper to this .tex file.")] = None,
    x: Annotated[str | None, typer.Option(metavar="PATH", help="The figure's horizontal axis.")] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TEXT", help="Rename an axis or a value in the figure and in LaTeX."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(help="The column to report on; by default what was optimised, or regret."),
    ] = None,
    best: Annotated[
        str | None, typer.Option(help="lowest or highest: the value that LaTeX sets in bold.")
    ] = None,
    figure: output.Figure = Path("report.png"),
    json: output.Json = False,
) -> None:
    """Summarise a stored sweep or comparison, finished or not."""
    outputs = {"--figure": figure, "--csv": csv, "--runs-csv": runs_csv, "--latex": latex}
    output.check_outputs(outputs, [folder])
    output.check_outside(folder, outputs)
    import pandas as pd

    import bib_jax as bib
    from bib_jax.files.export import write_csv
    from bib_jax.files.labels import guessing_in, metric_of, tuned_in
    from bib_jax.model.capabilities import baselines
    from bib_jax.numerics.statistics import with_error
    from bib_jax.sweeps.report import make_report

    made = make_report(folder, every_scalar=runs_csv is not None, metric=metric)
    output.check_outputs(
        outputs, [path for path in outputs.values() if path and _is_named_in(made.source, path)]
    )
    labels, metric = _labels(made.summary, label or []), metric_of(made.summary) if metric is None else metric
    gap = {0: "", None: "This sweep may be unfinished."}.get(made.missing)
    note = f"This sweep is unfinished: {made.missing:,} {made.units} are missing." if gap is None else gap
    tabular = bib.latex_table(made.runs, labels=labels, metric=metric, best=best) if latex else ""
    # The figure checks its options as it is drawn, so it is saved first: after that, nothing is refused.
    if drawn := len(made.summary) > 0 and not made.summary["failed"].all():
        output.save_figure(
            figure, lambda: bib.plots.overview(made.with_curves, x=x, labels=labels, note=note)
        )
    for table, path in ((made.summary, csv), (made.runs, runs_csv)):
        if path:
            write_csv(table, path)
    if latex:
        latex.write_text(f"% {note}\n" * bool(note) + f"{tabular}\n", "utf-8")
    rows = made.summary.to_dict("records")
    failed = int(made.summary["failed"].sum() if len(made.summary) else 0)
    differences = {axis: table.to_dict("records") for axis, table in made.differences.items()}
    if json:
        counts = {
            "finished": made.missing == 0,
            "runs": len(made.runs),
            "missing_runs": made.missing,
            "failed_runs": failed,
        }
        return output.print_json(
            counts
            | {
                "metric": metric,
                "summary": rows,
                "differences": differences,
                "figure": figure if drawn else None,
            }
        )

    print(
        f"{len(made.runs):,} runs at {len(rows):,} points."
        if made.units == "runs"
        else f"{len(rows):,} means."
    )
    if note:
        print("The manifest is lost, so this sweep may be unfinished." if made.missing is None else note)
    if failed:
        print(f"{failed:,} runs gave NaN. They are counted under `failed`, and their points have no mean.")

    def shown(row: Any, name: str, before: list[str], after: list[str]) -> dict[str, Any]:
        middle = {
            name: with_error(row["mean"], row["stderr"]),
            "95% interval": None if pd.isna(row["low"]) else [row["low"], "to", row["high"]],
        }
        return (
            {key: row[key] for key in before if key in row}
            | middle
            | {key: row[key] for key in after if key in row}
        )

    print()
    guessed = [baselines.COLUMN] * bool(len(guessing_in(made.summary)))
    counted = [*made.axes, *tuned_in(made.summary), "runs", *["failed"] * bool(failed)]
    output.print_table(
        [
            shown(row, metric, counted, ["q05", "median", "q95", "max_worst_loss", "rounds", *guessed])
            for row in rows
        ]
    )
    for axis, pairs in differences.items():
        if not pairs:
            print(f"\nNo differences by {axis}: no two of its values were run on the same task.")
            continue
        print(f"\nPaired differences on shared seeds, by {axis}:\n")
        output.print_table(
            [shown(row, "second − first", [*made.axes, "first", "second", "runs"], []) for row in pairs]
        )
    if drawn:
        print(f"\nFigure: {figure}")
    if latex:
        print(f"Table: {latex}, for \\input with the package booktabs")


def _is_named_in(study: str, path: Path) -> bool:
    """Whether a study read a file of this name. Only its text is stored, and not where it lay."""
    return re.search(rf"""["'/\\]{re.escape(path.resolve().name)}["']""", study) is not None


def _labels(summary: Any, given: list[str]) -> dict[Any, str]:
    """What `--label` replaces. A name may hold `=` too, so the longest that the sweep has is taken."""
    from bib_jax.files.labels import Labels, axes_in, metric_of
    from bib_jax.inputs import plain_checks

    names, paths = Labels(summary), axes_in(summary)
    texts = [
        (path, value) for path in paths for value in summary[path].dropna().unique() if isinstance(value, str)
    ]
    shown = [*map(names.axis, paths), *(names.value(*one) for one in texts)]
    known, labels = [*shown, metric_of(summary), *paths, *(value for _, value in texts)], {}
    for one in given:
        name = max((name for name in known if one.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            plain_checks.refuse(
                "--label", one, f"NAME=TEXT, for a name among {', '.join(map(repr, shown[:20]))}"
            )
        labels[name] = one[len(name) + 1 :]
    return labels
