"""Any table of results, turned into one shape: a `Summary`. Every figure and LaTeX table starts from that."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import stats

from bib_jax.files.labels import QUANTILE, axes_in, metric_of, with_defaults
from bib_jax.inputs import plain_checks
from bib_jax.model.capabilities import baselines
from bib_jax.numerics.statistics import standard_error
from bib_jax.sweeps.curves import mean_curves
from bib_jax.sweeps.joining import with_every_axis
from bib_jax.sweeps.quantiles import quantile_curves, quantile_interval
from bib_jax.sweeps.results import as_table

_QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


_OBJECTIVES = ("worst_ratio", "regret_plus_cost")


_SUMS = ("regret", "choice_regret", "delay_regret", "reward")
"""These grow with the rounds that are played."""


UNLIKE = "Some of these means are over different rounds or budgets, so they cannot be ranked."


@dataclasses.dataclass(frozen=True)
class Summary:
    """One metric of a table of results.

    Attributes:
        points: a row for each point, as `summarize` returns them. `metric_of(points)` names the metric.
        values: each point's values, indexed by run. It is empty if the table held only means.
    """

    points: pd.DataFrame
    values: dict[Any, pd.Series] = dataclasses.field(default_factory=dict)

    def with_curves(self, curves: pd.DataFrame) -> "Summary":
        """With the columns of `mean_curves`, if there are any."""
        points = (
            self.points if curves.empty else with_defaults(self.points.merge(curves, "left"), self.points)
        )
        return dataclasses.replace(self, points=points)


def summary_of(
    table: Any, metric: str | None = None, quantile: float | None = None, *, curves: bool = False
) -> Summary:
    """From results of `simulate`, a table of runs, a table of means and errors, or an earlier summary.

    With a `quantile`, that takes the place of the `mean`. With `curves`, the points of a table of runs also
    get the metric's curve, if it has one.
    """
    table = as_table(table, metric)
    if not (isinstance(table, pd.DataFrame) and {"regret", "mean", "curve", "estimate"} & set(table)):
        raise ValueError(
            "this needs a result of `simulate`, a dict of them by name, or one of bib_jax's tables, which "
            "has a column `regret` or `mean`"
        )
    table = with_every_axis(table.rename(columns={"estimate": "mean"}) if QUANTILE in table else table)
    if quantile is not None and not 0 < plain_checks.number("quantile", quantile) < 1:
        plain_checks.refuse("quantile", quantile, "between 0 and 1, such as 0.9")
    if "run" in table:
        return _of_runs(table, metric or "regret", quantile, curves)
    if quantile is not None:
        raise ValueError("a quantile needs the runs themselves, and this table has only their summaries")
    if "regret" in table and "mean" not in table:
        return Summary(_of_means(table, metric))
    if metric not in (None, metric_of(table)):
        raise ValueError(f"this table is a summary of {metric_of(table)!r}; for {metric!r}, give the runs")
    lacks_intervals = "stderr" in table and not {"failed", "low"} <= set(table)
    return Summary(_with_intervals(table, "mean", "stderr") if lacks_intervals else table)


def summarize(table: Any, *, metric: str | None = None, quantile: float | None = None) -> pd.DataFrame:
    """Summarise a table's regrets, or one of its metrics, with a row for each point.

    If a run gave NaN, so do all its point's figures: the runs that fail are not a random sample.

    Args:
        table: a result of `simulate`, a dict of them by name, or any table that the library returns. One with
            means and errors, as from `compare`, keeps its rows and its other columns, and has no quantiles.
            Several can be joined with `pd.concat`: any column that tells them apart is an axis.
        metric: the name of a column to summarise in place of `regret`, such as `"gain"` in `compare`'s table.
            If that had `robust_to` or a `cost`, the default is `"worst_ratio"` or `"regret_plus_cost"`.
        quantile: a share such as 0.9, to summarise that quantile of the runs. The columns `quantile` and
            `estimate` then take the place of `mean` and `stderr`, and the interval is that of the estimate.

    Returns:
        The axes; the numbers of `runs` that gave a regret and that `failed`; regret's `mean` and `stderr`,
        with a 95% interval from `low` to `high`; and its quantiles `q05`, `q25`, `median`, `q75` and `q95`.
        If an agent stopped early, or joined sweeps differ in their horizon, also the mean number of `rounds`.
        An exact row has no number of runs and no interval.

    Examples:
        >>> over = {"agent.noise_scale": [0.5, 1.0]}
        >>> table = bib.sweep(bib.Stationary([0.5, 0.4, 0.3]), bib.UCB(), horizon=100, runs=10, over=over)
        >>> bib.summarize(table)["runs"].tolist()
        [10, 10]
    """
    points = summary_of(table, metric, quantile).points
    return points.rename(columns={"mean": "estimate"}) if QUANTILE in points else points


def interval(values: np.ndarray) -> dict[str, float]:
    """A sample's `mean` and `stderr`, and Student's 95% interval from `low` to `high`."""
    mean = values.mean() if len(values) else np.nan
    stderr = float(standard_error(values)) if len(values) else np.nan
    margin = stats.t.ppf(0.975, max(len(values) - 1, 1)) * stderr
    return {"mean": mean, "stderr": stderr, "low": mean - margin, "high": mean + margin}


def can_be_ranked(points: pd.DataFrame) -> bool:
    """Whether the rows of a summary are of one task. An agent that stops early has little regret, and so has
    one whose benchmark makes few retrainings."""
    terms = [name for name in ("rounds", "horizon", "budget", "environment.budget") if name in points]
    terms = [name for name in terms if name == "rounds" or name in axes_in(points)]
    return metric_of(points) not in _SUMS or bool(
        (points.loc[points["failed"] == 0, terms].nunique() <= 1).all()
    )


def _of_runs(table: pd.DataFrame, metric: str, quantile: float | None, with_curves: bool) -> Summary:
    plain_checks.choice("metric", metric, list(table.loc[:, "regret":].select_dtypes("number")))
    rows, values, axes = [], {}, list(table.columns[: table.columns.get_loc("run")])
    for point, runs in table.groupby("point", sort=False, observed=True):
        sample = runs[metric].mask(runs["failed"]).to_numpy(float)
        values[point], failed = pd.Series(sample, runs["run"].to_numpy()), int(np.isnan(sample).sum())
        row = {path: runs[path].iloc[0] for path in axes} | {"runs": len(sample) - failed, "failed": failed}
        if quantile is None:
            row |= interval(sample)
            row |= zip(_QUANTILES, np.quantile(sample, list(_QUANTILES.values())), strict=True)
        else:
            row |= {QUANTILE: quantile} | {
                name: float(one) for name, one in quantile_interval(sample, quantile).items()
            }
        if baselines.COLUMN in runs and metric == "regret":
            row[baselines.COLUMN] = runs[baselines.COLUMN].iloc[0]
        if "worst_loss" in runs:
            row["max_worst_loss"] = np.nan if failed else runs["worst_loss"].max()
        rows.append(row | {"rounds": _rounds_played(runs), "point": point})
    points = pd.DataFrame(rows)
    if "stop_round" not in table and ("horizon" in axes or len({row["rounds"] for row in rows}) < 2):
        points = points.drop(columns="rounds", errors="ignore")  # It would say nothing new.
    points.attrs = table.attrs | {"metric": metric}
    summary, column = Summary(points, values), f"{metric}_curve"
    if not (with_curves and column in table):
        return summary
    known = table.loc[table[column].notna(), ["point", "checkpoints", column]]
    if quantile is not None:
        return summary.with_curves(quantile_curves(known, column, quantile))
    alike = known.groupby(known[column].map(len).to_numpy())
    return summary.with_curves(mean_curves((pa.Table.from_pandas(runs) for _, runs in alike), column))


def _rounds_played(runs: pd.DataFrame) -> float:
    """The mean over one point's runs; or 0, if the table does not say."""
    if "stop_round" in runs and runs["stop_round"].notna().all():
        return float(runs["stop_round"].mean())
    first = runs.iloc[[runs["failed"].argmin()]]
    return float(np.nansum(first["pulls"].iloc[0] if "pulls" in runs else first.filter(regex=r"^pulls_\d+$")))


def _of_means(table: pd.DataFrame, metric: str | None) -> pd.DataFrame:
    """By default the metric is what was optimised."""
    others = [name for name in table if f"{name}_stderr" in table and name != "curve"]
    metric = metric or next((name for name in _OBJECTIVES if name in others), "regret")
    if plain_checks.choice("metric", metric, ["regret", *others]) == "regret":
        points = _with_intervals(table, "regret", "stderr")
    else:  # The table's curves are of regret.
        points = _with_intervals(table.drop(columns="curve", errors="ignore"), metric, f"{metric}_stderr")
    points.attrs = table.attrs | {"metric": metric}
    return points


def _with_intervals(table: pd.DataFrame, mean: str, stderr: str) -> pd.DataFrame:
    """A summary's rows, from the columns with these names. The table's other columns follow."""
    means, errors = table[mean], table[stderr]
    # Earlier releases stored a number of runs beside an exact mean too.
    runs = (
        table["runs"].mask(table["method"] == "exact")
        if {"runs", "method"} <= set(table)
        else table.get("runs")
    )
    counts = np.asarray(runs, float)
    margins = stats.t.ppf(0.975, np.maximum(np.nan_to_num(counts, nan=np.inf) - 1, 1)) * errors
    margins = margins.mask(np.isnan(counts) & (errors == 0))
    figures = {
        "runs": runs,
        "failed": table.get("failed", means.isna().astype(int)),
        "mean": means,
        "stderr": errors,
    }
    summary = table[axes_in(table)].assign(**figures, low=means - margins, high=means + margins)
    others = {name: column.to_numpy() for name, column in table.items() if name not in {*summary, "regret"}}
    return with_defaults(summary.assign(**others, point=range(len(table))).reset_index(drop=True), table)
