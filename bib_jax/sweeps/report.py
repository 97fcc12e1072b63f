"""Summaries of a sweep's table. Runs that gave NaN are counted, and left out of every average."""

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

from bib_jax.files.labels import with_defaults
from bib_jax.numerics.statistics import standard_error
from bib_jax.sweeps.rows import schema_of
from bib_jax.sweeps.store import Reader, to_frame

_QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
_CURVE_COLUMNS = ["point", "failed", "checkpoints", "regret_curve"]
_MOST_PAIRED = 8
"""With more values than this on an axis, each is compared with the first alone."""


def axes_of(table: pd.DataFrame) -> list[str]:
    """The axis columns, which come before `run`."""
    return list(table.columns[: table.columns.get_loc("run")])


def interval(values: np.ndarray) -> dict[str, float]:
    """A sample's `mean` and `stderr`, and Student's 95% interval from `low` to `high`."""
    mean = values.mean() if len(values) else np.nan
    stderr = float(standard_error(values)) if len(values) else np.nan
    margin = stats.t.ppf(0.975, max(len(values) - 1, 1)) * stderr
    return {"mean": mean, "stderr": stderr, "low": mean - margin, "high": mean + margin}


def summarize(table: pd.DataFrame) -> pd.DataFrame:
    """Summarise a sweep's regrets, with a row for each point. Runs that gave NaN are counted, and left out.

    Args:
        table: from `sweep` or `load`.

    Returns:
        The axes; `runs` and `failed`; regret's `mean` and `stderr`, with a 95% interval from `low` to `high`;
        and its quantiles `q05`, `q25`, `median`, `q75` and `q95`.

    Examples:
        >>> over = {"agent.noise_scale": [0.5, 1.0]}
        >>> table = bib.sweep(bib.Stationary([0.5, 0.4, 0.3]), bib.UCB(), horizon=100, runs=10, over=over)
        >>> bib.summarize(table)["runs"].tolist()
        [10, 10]
    """
    rows, axes = [], axes_of(table)
    for point, group in table.groupby("point", sort=False):
        values = group.loc[~group["failed"], "regret"].to_numpy()
        quantiles = np.quantile(values, list(_QUANTILES.values())) if len(values) else [np.nan] * 5
        row = {path: group[path].iloc[0] for path in axes} | {
            "runs": len(values),
            "failed": len(group) - len(values),
        }
        row |= interval(values) | dict(zip(_QUANTILES, quantiles, strict=True))
        row |= {"max_worst_loss": group["worst_loss"].max()} if "worst_loss" in group else {}
        rows.append(row | {"point": point})
    return with_defaults(pd.DataFrame(rows), table)


def paired_differences(table: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Regret at `second` less regret at `first`, for values of `axis`, over the runs that both have.

    Other axes are held equal; a point that lacks one of them is paired with each of its values.
    """
    others = [path for path in axes_of(table) if path != axis]
    points = table.drop_duplicates("point").set_index("point")
    regrets = {point: group.set_index("run")["regret"].dropna() for point, group in table.groupby("point")}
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
            if all(len(set(end)) <= 1 for end in ends.values()):
                difference = (regrets[match["point "]] - regrets[match["point"]]).dropna().to_numpy()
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

    def columns(self) -> dict[str, np.ndarray]:
        scatter = np.maximum(self._squares - self._total**2 / self._runs, 0)
        return {
            "checkpoints": self._checkpoints,
            "curve": self._origin + self._total / self._runs,
            "curve_stderr": np.sqrt(scatter / (self._runs * max(self._runs - 1, 1))),
        }


def _mean_curves(tables: Iterable[pa.Table]) -> dict[str, dict[str, Any]]:
    """Each point's `checkpoints`, mean `curve` and `curve_stderr`, gathered one part at a time."""
    means: dict[str, _MeanCurve] = {}
    for table in tables:
        table = table.filter(pc.invert(table["failed"])).combine_chunks()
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
    """A row per point with runs to show: its axes and its mean curve."""
    if curves is None:
        curves = _mean_curves([pa.Table.from_pandas(table[_CURVE_COLUMNS])])
    points = table.drop_duplicates("point")[[*axes_of(table), "point"]]
    rows = (row for row in points.to_dict("records") if row["point"] in curves)
    return with_defaults(pd.DataFrame(row | curves[row["point"]] for row in rows), table)


@dataclasses.dataclass(frozen=True)
class Report:
    """Of a store: its `runs` without their lists, how many are `missing`, and its summaries."""

    axes: list[str]
    runs: pd.DataFrame
    missing: int | None
    summary: pd.DataFrame
    differences: dict[str, pd.DataFrame]
    curves: pd.DataFrame


def make_report(folder: Path) -> Report:
    """Read a store once, keeping only one part's curves in memory at a time."""
    reader = Reader(folder)
    schema = schema_of(reader.manifest)
    scalars = [field.name for field in schema if not pa.types.is_list(field.type)]
    kept = [schema.empty_table().select(scalars)]

    def tables() -> Iterable[pa.Table]:
        for table in reader.tables():
            kept.append(table.select(scalars))
            yield table.select(_CURVE_COLUMNS)

    curves = _mean_curves(tables())
    runs = to_frame(kept, list(reader.manifest["points"]), reader.manifest)
    compared = [axis for axis in ("agent", "schedule") if axis in runs and runs[axis].nunique() > 1]
    differences = {axis: paired_differences(runs, axis) for axis in compared}
    return Report(
        axes_of(runs), runs, reader.missing_runs(), summarize(runs), differences, with_curves(runs, curves)
    )
