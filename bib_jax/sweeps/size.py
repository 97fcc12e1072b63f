"""The memory that a sweep needs, known before its points are built."""

import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from bib_jax.simulation import grid
from bib_jax.simulation.costs import result_bytes
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.request import checked_checkpoints

_POINT_BYTES = 4_000
"""The Python objects of one point, without its arrays."""
_ROW_BYTES, _ARRAY_BYTES = 1000, 150
"""The Python objects of one row, without its numbers. Each of its lists is an array."""


class GridSize(NamedTuple):
    """A grid's number of `points`, and the mean bytes of one point and of one run's row in a data frame."""

    points: int
    point_bytes: float
    row_bytes: float


def grid_size(base: Mapping[str, Any], over: Mapping[str, Any], checkpoints: Any, metrics: Any) -> GridSize:
    """An estimate from a few of the grid's points."""
    size, sample = grid.sample(base, over)
    held, results = [], []
    for point in sample:
        with grid.naming(point):
            one = Experiment.of(*(point.values[name] for name in base)).measuring(metrics)
            results.append(result_bytes(one, len(checked_checkpoints(checkpoints, one.horizon))))
        # A point has its lists twice, as given and centred. Tables are shared between points.
        lists = [leaf for leaf in jax.tree.leaves(one.setup) if np.ndim(leaf) == 1]
        held.append(_POINT_BYTES + 2 * 8 * sum(map(len, lists)))
    return GridSize(
        size,
        statistics.fmean(held),
        _ROW_BYTES + _ARRAY_BYTES * len(metrics) + 1.25 * statistics.fmean(results),
    )
