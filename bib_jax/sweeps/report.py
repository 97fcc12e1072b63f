"""Reading a store once for `bib-jax report`, without holding all its curves in memory."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bib_jax.files.labels import PARTS, axes_in
from bib_jax.inputs import plain_checks
from bib_jax.sweeps.comparisons import is_comparison
from bib_jax.sweeps.curves import mean_curves
from bib_jax.sweeps.differences import paired_differences
from bib_jax.sweeps.rows import schema_of
from bib_jax.sweeps.store import Reader, to_frame
from bib_jax.sweeps.summaries import summary_of


@dataclasses.dataclass(frozen=True)
class Report:
    """Of a store: its `runs` without their lists, how many are `missing`, its summaries, and its study.

    `with_curves` is the summary with its mean curves. A table of means takes the place of the runs, and then
    the `units` are points.
    """

    axes: list[str]
    runs: pd.DataFrame
    missing: int | None
    summary: pd.DataFrame
    differences: dict[str, pd.DataFrame]
    with_curves: pd.DataFrame
    source: str
    units: str = "runs"


def make_report(folder: Path, every_scalar: bool = False, metric: str | None = None) -> Report:
    """Read a store once, keeping only the columns that it needs, and one part's curves at a time."""
    if folder.is_file():
        return _report_of(_read_table(folder), metric, 0, "")
    reader = Reader(folder)
    schema, source = schema_of(reader.manifest), reader.manifest.get("source", "")
    if is_comparison(reader.manifest):
        table = to_frame([schema.empty_table(), *reader.tables()], reader.manifest["points"], reader.manifest)
        if table.empty:
            raise ValueError(f"the comparison in {folder} has not finished a point yet")
        return _report_of(table, metric, reader.missing_runs(), source)
    metric = metric or "regret"
    needed = {
        *reader.manifest["axes"],
        "run",
        "regret",
        "delay_regret",
        "failed",
        "worst_loss",
        "stop_round",
        "point",
        metric,
    }
    measured = [
        one.name for one in schema if one.type == pa.float64() and one.name not in reader.manifest["axes"]
    ]
    curve = f"{plain_checks.choice('metric', metric, measured)}_curve"
    curve_columns = ["point", "checkpoints", curve] if curve in schema.names else []
    scalars = [
        one.name for one in schema if not pa.types.is_list(one.type) and (every_scalar or one.name in needed)
    ]

    def compact(table: pa.Table) -> pa.Table:
        """Text as codes, and the times as their number."""
        columns = {name: table[name] for name in scalars}
        columns |= {name: one.dictionary_encode() for name, one in columns.items() if one.type == pa.string()}
        return pa.table(
            columns | {"retrain_times": pc.list_value_length(table["retrain_times"]).cast(pa.int16())}
        )

    kept = [compact(schema.empty_table())]

    def tables() -> Iterable[pa.Table]:
        for table in reader.tables(list(dict.fromkeys([*scalars, *curve_columns, "retrain_times"]))):
            kept.append(compact(table))
            if curve_columns:
                yield table.select(curve_columns)

    curves = mean_curves(tables(), curve)
    runs = to_frame(kept, reader.manifest["points"], reader.manifest)
    del runs["retrain_times"]
    return _report_of(runs, metric, reader.missing_runs(), source, curves)


def _report_of(
    table: pd.DataFrame,
    metric: str | None,
    missing: int | None,
    source: str,
    curves: pd.DataFrame | None = None,
) -> Report:
    summary = summary_of(table, metric)
    points = summary.points
    compared = [axis for axis in PARTS if summary.values and axis in points and points[axis].nunique() > 1]
    differences = {axis: paired_differences(summary, axis) for axis in compared}
    drawn = summary_of(table, metric, curves=True) if curves is None else summary.with_curves(curves)
    units = "runs" if "run" in table else "points"
    return Report(axes_in(points), table, missing, points, differences, drawn.points, source, units)


def _read_table(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except pa.ArrowException:
        raise ValueError(
            f"{path} is neither a store's folder nor a file from a table's `to_parquet`"
        ) from None
