"""Paired differences between the points of a sweep, whose runs share their noise."""

import itertools

import numpy as np
import pandas as pd

from bib_jax.files.labels import axes_in
from bib_jax.sweeps.summaries import Summary, can_be_ranked, interval

_MOST_PAIRED = 8
"""With more values than this on an axis, each is compared with the first alone."""


def paired(first: pd.Series, second: pd.Series) -> np.ndarray:
    """The first values less the second, over the runs that both have."""
    return np.subtract(*(side.to_numpy() for side in first.align(second, join="inner")))


def paired_differences(summary: Summary, axis: str) -> pd.DataFrame:
    """The metric at `second` less that at `first`, for values of `axis`, over the runs that both have.

    Other axes are held equal; a point that lacks one of them is paired with each of its values. Points
    that cannot be ranked are not paired.
    """
    others = [path for path in axes_in(summary.points) if path != axis]
    points = summary.points.set_index("point")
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
