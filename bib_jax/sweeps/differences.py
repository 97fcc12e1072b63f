"""Paired differences between the points of a sweep, whose runs share their noise."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bib_jax.files.labels import Labels, axes_in, checked_axes
from bib_jax.inputs import plain_checks
from bib_jax.sweeps.summaries import UNLIKE, Summary, can_be_ranked, interval, summary_of

_MOST_PAIRED = 8
"""With more values than this on an axis, each is compared with the first alone."""


def differences(
    table: Any, between: str = "agent", baseline: Any = None, *, metric: str | None = None
) -> pd.DataFrame:
    """Each point's regret less a baseline's, run by run, with the interval of a paired t-test.

    Runs with one seed share their noise, so a difference is often far more precise than either mean.

    Args:
        table: from `sweep` or `load`; or a dict of results of `simulate`, whose names are the axis `agent`.
        between: the path of the axis whose values are compared. All other axes are held equal.
        baseline: a value of that axis, a part, or its label in a figure; by default the first value.
        metric: as in `summarize`.

    Returns:
        A row for each other point: the axes; the number of `runs` that both points have; the difference's
        `mean` and `stderr`, with a 95% interval from `low` to `high`; and the two-sided `p_value`. A negative
        mean is below the baseline. `latex_table` and the figures take this table.

    Examples:
        >>> over = {"agent": [bib.UCB(), bib.MOSS()]}
        >>> table = bib.sweep(bib.Stationary([0.5, 0.4, 0.3]), bib.UCB(), horizon=100, runs=10, over=over)
        >>> list(bib.differences(table, between="agent", baseline="MOSS"))
        ['agent', 'runs', 'mean', 'stderr', 'low', 'high', 'p_value']
    """
    summary = summary_of(table, metric)
    if not summary.values:
        raise ValueError(
            "paired differences need the runs themselves, and this table has only their summaries"
        )
    points, names = summary.points, Labels(summary.points)
    checked_axes(points[axes_in(points)], "between", between)
    values = list(points[between].dropna().unique())
    if len(values) < 2:
        plain_checks.refuse("between", between, "an axis with at least two values")
    first = (
        values[0]
        if baseline is None
        else _named(baseline, {one: names.value(between, one) for one in values})
    )
    found = _differences(summary, between, ((first, one) for one in values if one != first))
    if set(found.get("second", ())) != set(values) - {first}:
        raise ValueError(f"a value of {between!r} was not run on the same task as the baseline. {UNLIKE}")
    found = found.drop(columns="first").rename(columns={"second": between})
    found["p_value"] = 2 * stats.t.sf(abs(found["mean"] / found["stderr"]), found["runs"] - 1)
    found = found[[*axes_in(points), "runs", "mean", "stderr", "low", "high", "p_value"]]
    found.attrs = points.attrs | {"baseline": {between: np.asarray(first).item()}}
    return found


def _named(baseline: Any, labels: dict[Any, str]) -> Any:
    """The value of an axis that a caller means."""
    for value, label in labels.items():
        if any(
            isinstance(one, str | int | float) and one in (value, label) for one in (baseline, repr(baseline))
        ):
            return value
    plain_checks.refuse("baseline", baseline, "one of " + ", ".join(map(repr, list(labels.values())[:20])))


def paired(first: pd.Series, second: pd.Series) -> np.ndarray:
    """The first values less the second, over the runs that both have."""
    return np.subtract(*(side.to_numpy() for side in first.align(second, join="inner")))


def paired_differences(summary: Summary, axis: str) -> pd.DataFrame:
    """For a report: those between all values of an axis, or if it has many, against its first."""
    values = summary.points[axis].dropna().unique()
    if len(values) <= _MOST_PAIRED:
        return _differences(summary, axis, itertools.combinations(values, 2))
    return _differences(summary, axis, ((values[0], other) for other in values[1:]))


def _differences(summary: Summary, axis: str, pairs: Iterable[tuple[Any, Any]]) -> pd.DataFrame:
    """The metric at `second` less that at `first`, for pairs of values of `axis`, over the runs of both.

    Other axes are held equal; a point that lacks one of them is paired with each of its values. Points
    that cannot be ranked are not paired.
    """
    others = [path for path in axes_in(summary.points) if path != axis]
    points = summary.points.set_index("point")
    rows = []
    for first, second in pairs:
        sides = [points.loc[points[axis] == value, others].reset_index() for value in (first, second)]
        shared = [path for path in others if all(side[path].notna().all() for side in sides)]
        matched = sides[0].merge(
            sides[1], on=shared or None, how="inner" if shared else "cross", suffixes=("", " ")
        )
        for match in matched.to_dict("records"):
            ends = {path: [v for v in (match[path], match.get(f"{path} ")) if pd.notna(v)] for path in others}
            both = points.loc[[match["point"], match["point "]]]
            if all(len(set(end)) <= 1 for end in ends.values()) and can_be_ranked(both):
                difference = paired(summary.values[match["point "]], summary.values[match["point"]])
                labels = {path: end[0] if end else None for path, end in ends.items()}
                rows.append(
                    labels
                    | {"first": first, "second": second, "runs": len(difference)}
                    | interval(difference)
                )
    return pd.DataFrame(rows)
