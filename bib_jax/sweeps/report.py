"""Summaries of a sweep's table. A run that gave NaN makes its point's averages NaN."""

import dataclasses
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import stats

from bib_jax.files.labels import axes_in, metric_of, with_defaults
from bib_jax.inputs import plain_checks
from bib_jax.model.capabilities import baselines
from bib_jax.numerics.statistics import standard_error
from bib_jax.sweeps.comparisons import is_comparison
from bib_jax.sweeps.joining import with_every_axis
from bib_jax.sweeps.rows import schema_of
from bib_jax.sweeps.store import Reader, to_frame

_QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
_CURVE_COLUMNS = ["point", "checkpoints", "regret_curve"]
_OBJECTIVES = ("worst_ratio", "regret_plus_cost")
_MOST_PAIRED = 8
"""With more values than this on an axis, each is compared with the first alone."""
_SUMS = ("regret", "choice_regret", "delay_regret", "reward")
"""These grow with the rounds that are played."""
UNLIKE = "Some of these means are over different rounds or budgets, so they cannot be ranked."


def axes_of(table: pd.DataFrame) -> list[str]:
    """The axis columns, which come before `run`."""
    return list(table.columns[: table.columns.get_loc("run")])


def interval(values: np.ndarray) -> dict[str, float]:
    """A sample's `mean` and `stderr`, and Student's 95% interval from `low` to `high`."""
    mean = values.mean() if len(values) else np.nan
    stderr = float(standard_error(values)) if len(values) else np.nan
    margin = stats.t.ppf(0.975, max(len(values) - 1, 1)) * stderr
    return {"mean": mean, "stderr": stderr, "low": mean - margin, "high": mean + margin}


def with_metric(table: pd.DataFrame, metric: str | None) -> pd.DataFrame:
    """The table with a metric in the place of the regret, so that every summary and figure is of that."""
    if not (isinstance(table, pd.DataFrame) and {"regret", "mean", "curve"} & set(table)):
        raise ValueError("this needs one of bib_jax's tables, which has a column `regret` or `mean`")
    table = with_every_axis(table)
    if not {"run", "mean"} & set(table) and "metric" not in table.attrs:
        return _means_of(table, metric)
    if metric in (None, metric_of(table)):
        return table
    if "run" not in table:
        raise ValueError(f"this table is a summary of {metric_of(table)!r}; for {metric!r}, give the runs")
    results = table.loc[:, "regret":].select_dtypes("number")
    values = table[plain_checks.choice("metric", metric, list(results))].mask(table["failed"])
    curves = {"regret_curve": table[f"{metric}_curve"]} if f"{metric}_curve" in table else {}
    others = table.drop(columns="regret_curve", errors="ignore")
    chosen = others.assign(regret=values, failed=values.isna(), **curves)
    chosen.attrs = table.attrs | {"metric": metric}
    return chosen


def _means_of(table: pd.DataFrame, metric: str | None) -> pd.DataFrame:
    """`with_metric` for a table of means. By default it is of what was optimised."""
    others = [name for name in table if f"{name}_stderr" in table and name != "curve"]
    metric = metric or next((name for name in _OBJECTIVES if name in others), "regret")
    chosen = table.copy(deep=False)
    if plain_checks.choice("metric", metric, ["regret", *others]) != "regret":
        figures = {"regret": table[metric], "stderr": table[f"{metric}_stderr"]}
        chosen = table.drop(columns="curve", errors="ignore").assign(**figures)
    chosen.attrs = table.attrs | {"metric": metric}
    return chosen


def summarize(table: pd.DataFrame, *, metric: str | None = None) -> pd.DataFrame:
    """Summarise a table's regrets, or one of its metrics, with a row for each point.

    If a run gave NaN, so do all its point's figures: the runs that fail are not a random sample.

    Args:
        table: any that the library returns. One with means and errors, as from `compare`, keeps its rows and
            its other columns, and has no quantiles. Several can be joined with `pd.concat`: any column that
            tells them apart is an axis.
        metric: the name of a column to summarise in place of `regret`, such as `"gain"` in `compare`'s table.
            If that had `robust_to` or a `cost`, the default is `"worst_ratio"` or `"regret_plus_cost"`.

    Returns:
        The axes; the numbers of `runs` that gave a regret and that `failed`; regret's `mean` and `stderr`,
        with a 95% interval from `low` to `high`; and its quantiles `q05`, `q25`, `median`, `q75` and `q95`.
        If an agent stopped early, or joined sweeps differ in their horizon, also the mean number of `rounds`.

    Examples:
        >>> over = {"agent.noise_scale": [0.5, 1.0]}
        >>> table = bib.sweep(bib.Stationary([0.5, 0.4, 0.3]), bib.UCB(), horizon=100, runs=10, over=over)
        >>> bib.summarize(table)["runs"].tolist()
        [10, 10]
    """
    table = with_metric(table, metric)
    if "run" not in table:
        is_summary = "mean" in table and ("failed" in table or "stderr" not in table)
        return table if is_summary else _from_means(table)
    rows, axes = [], axes_of(table)
    for point, group in table.groupby("point", sort=False, observed=True):
        values, failed = group["regret"].to_numpy(), int(group["failed"].sum())
        quantiles = np.quantile(values, list(_QUANTILES.values()))
        row = {path: group[path].iloc[0] for path in axes} | {"runs": len(values) - failed, "failed": failed}
        row |= interval(values) | dict(zip(_QUANTILES, quantiles, strict=True))
        if baselines.COLUMN in group and metric_of(table) == "regret":
            row[baselines.COLUMN] = group[baselines.COLUMN].iloc[0]
        if "worst_loss" in group:
            row["max_worst_loss"] = np.nan if failed else group["worst_loss"].max()
        rows.append(row | {"rounds": _rounds_played(group), "point": point})
    summary = with_defaults(pd.DataFrame(rows), table)
    is_plain = "stop_round" not in table and ("horizon" in axes or len({row["rounds"] for row in rows}) < 2)
    return summary.drop(columns="rounds", errors="ignore") if is_plain else summary


def _rounds_played(runs: pd.DataFrame) -> float:
    """The mean over one point's runs; or 0, if the table does not say."""
    if "stop_round" in runs and runs["stop_round"].notna().all():
        return float(runs["stop_round"].mean())
    first = runs.iloc[[runs["failed"].argmin()]]
    return float(np.nansum(first["pulls"].iloc[0] if "pulls" in runs else first.filter(regex=r"^pulls_\d+$")))


def can_be_ranked(points: pd.DataFrame) -> bool:
    """Whether the rows of a summary are of one task. An agent that stops early has little regret, and so has
    one whose benchmark makes few retrainings."""
    terms = [name for name in ("rounds", "horizon", "budget", "environment.budget") if name in points]
    terms = [name for name in terms if name == "rounds" or name in axes_in(points)]
    return metric_of(points) not in _SUMS or bool(
        (points.loc[points["failed"] == 0, terms].nunique() <= 1).all()
    )


def _from_means(table: pd.DataFrame) -> pd.DataFrame:
    axes, means = axes_in(table), table["mean" if "mean" in table else "regret"]
    margins = stats.t.ppf(0.975, np.maximum(table.get("runs", np.inf) - 1, 1)) * table["stderr"]
    figures = {
        "runs": table.get("runs"),
        "failed": means.isna().astype(int),
        "mean": means,
        "stderr": table["stderr"],
    }
    summary = table[axes].assign(**figures, low=means - margins, high=means + margins)
    others = {name: column.to_numpy() for name, column in table.items() if name not in {*summary, "regret"}}
    return with_defaults(summary.assign(**others, point=range(len(table))).reset_index(drop=True), table)


def regrets_by_point(table: pd.DataFrame) -> dict[Any, pd.Series]:
    """Each point's regrets, by run."""
    groups = table[["point", "run", "regret"]].groupby("point", observed=True)
    return {point: group.set_index("run")["regret"] for point, group in groups}


def paired(first: pd.Series, second: pd.Series) -> np.ndarray:
    """The first regrets less the second, over the runs that both have."""
    return np.subtract(*(side.to_numpy() for side in first.align(second, join="inner")))


def paired_differences(table: pd.DataFrame, summary: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Regret at `second` less regret at `first`, for values of `axis`, over the runs that both have.

    Other axes are held equal; a point that lacks one of them is paired with each of its values. Points
    that cannot be ranked are not paired.
    """
    others = [path for path in axes_of(table) if path != axis]
    points = table.drop_duplicates("point").set_index("point")
    regrets = regrets_by_point(table)
    values = points[axis].dropna().unique()
    pairs = (
        itertools.combinations(values, 2)
        if len(values) <= _MOST_PAIRED
        else ((values[0], v) for v in values[1:])
    )
    rows = []
    for first, second in pairs:
        sides = [points.loc[points[axis] == value, others].reset_index() for value in (first, second)]
        shared = [path for path in others if all(side[path].notna().all() for side in sides)]
        matched = sides[0].merge(
            sides[1], on=shared or None, how="inner" if shared else "cross", suffixes=("", " ")
        )
        for match in matched.to_dict("records"):
            ends = {path: [v for v in (match[path], match.get(f"{path} ")) if pd.notna(v)] for path in others}
            both = summary[summary["point"].isin([match["point"], match["point "]])]
            if all(len(set(end)) <= 1 for end in ends.values()) and can_be_ranked(both):
                difference = paired(regrets[match["point "]], regrets[match["point"]])
                labels = {path: end[0] if end else None for path, end in ends.items()}
                rows.append(
                    labels
                    | {"first": first, "second": second, "runs": len(difference)}
                    | interval(difference)
                )
    return pd.DataFrame(rows)


class _MeanCurve:
    """Sums about the first run's curve, so that a large common delay does not swamp the variance."""

    def __init__(self, checkpoints: list[int], first: np.ndarray) -> None:
        self._checkpoints, self._origin = np.array(checkpoints), first.copy()
        self._runs, self._total, self._squares = 0, np.zeros_like(first), np.zeros_like(first)

    def add(self, curves: np.ndarray) -> None:
        centred = curves - self._origin
        self._runs += len(curves)
        self._total += centred.sum(axis=0)
        self._squares += (centred**2).sum(axis=0)

    def columns(self) -> dict[str, Any]:
        scatter = np.maximum(self._squares - self._total**2 / self._runs, 0)
        return {
            "checkpoints": self._checkpoints,
            "curve": self._origin + self._total / self._runs,
            "runs": self._runs,
            "curve_stderr": np.sqrt(scatter / (self._runs * max(self._runs - 1, 1))),
        }


def _mean_curves(tables: Iterable[pa.Table]) -> dict[str, dict[str, Any]]:
    """Each point's `checkpoints`, mean `curve` and `curve_stderr`, gathered one part at a time."""
    means: dict[str, _MeanCurve] = {}
    for table in tables:
        table = table.combine_chunks()
        if not len(table):
            continue
        codes, points = pd.factorize(table["point"].to_numpy(zero_copy_only=False))
        curves = pc.list_flatten(table["regret_curve"]).to_numpy().reshape(len(table), -1)
        for code, point in enumerate(points):
            (rows,) = np.nonzero(codes == code)
            if point not in means:
                means[point] = _MeanCurve(table["checkpoints"][rows[0]].as_py(), curves[rows[0]])
            means[point].add(curves[rows])
    return {point: mean.columns() for point, mean in means.items()}


def with_curves(table: pd.DataFrame, curves: dict[str, dict[str, Any]] | None = None) -> pd.DataFrame:
    """A row per point: its axes, its mean curve and its number of `runs`."""
    if curves is None:
        curves = (
            _mean_curves([pa.Table.from_pandas(table[_CURVE_COLUMNS])]) if "regret_curve" in table else {}
        )
    points = table.drop_duplicates("point")[[*axes_of(table), *table.filter([baselines.COLUMN]), "point"]]
    rows = (row for row in points.to_dict("records") if row["point"] in curves)
    return with_defaults(pd.DataFrame(row | curves[row["point"]] for row in rows), table)


def joined(summary: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """A summary with the columns of its mean curves, if it has any."""
    if curves.empty:
        return summary
    return with_defaults(summary.merge(curves.loc[:, "point":].drop(columns="runs"), "left"), summary)


@dataclasses.dataclass(frozen=True)
class Report:
    """Of a store: its `runs` without their lists, how many are `missing`, its summaries, and its study.

    A table of means takes the place of the runs, and then the `units` are points.
    """

    axes: list[str]
    runs: pd.DataFrame
    missing: int | None
    summary: pd.DataFrame
    differences: dict[str, pd.DataFrame]
    curves: pd.DataFrame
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
                yield table.select(curve_columns).rename_columns(_CURVE_COLUMNS)

    curves = _mean_curves(tables())
    runs = to_frame(kept, reader.manifest["points"], reader.manifest)
    del runs["retrain_times"]
    return _report_of(runs, metric, reader.missing_runs(), source, curves)


def _report_of(
    table: pd.DataFrame, metric: str | None, missing: int | None, source: str, curves: Any = None
) -> Report:
    chosen = with_metric(table, metric)
    if "run" not in table:
        return Report(
            axes_in(chosen), table, missing, summarize(chosen), {}, pd.DataFrame(), source, "points"
        )
    compared = [axis for axis in ("agent", "schedule") if axis in chosen and chosen[axis].nunique() > 1]
    summary = summarize(chosen)
    differences = {axis: paired_differences(chosen, summary, axis) for axis in compared}
    return Report(axes_of(chosen), table, missing, summary, differences, with_curves(chosen, curves), source)


def _read_table(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except pa.ArrowException:
        raise ValueError(
            f"{path} is neither a store's folder nor a file from a table's `to_parquet`"
        ) from None
