"""The memory that a sweep needs, known before its points are built."""

import dataclasses
import statistics
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from bib_jax.model import grid
from bib_jax.simulation.costs import result_bytes
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.request import checked_checkpoints

_POINT_BYTES = 4_000
"""The Python objects of one point, without its arrays."""
_ROW_OBJECT_BYTES = 1000


@dataclasses.dataclass(frozen=True)
class GridSize:
    """A grid's number of `points`, the bytes that they take, and those of a table's row for each of them."""

    points: int
    point_bytes: float
    row_bytes: float


def row_bytes(experiment: Experiment, checkpoints: int) -> int:
    """A run's row in a data frame, while that is being made. Each of its lists is an array object."""
    return _ROW_OBJECT_BYTES + result_bytes(experiment, checkpoints) * 5 // 4


def grid_size(base: Mapping[str, Any], over: Mapping[str, Any], checkpoints: Any) -> GridSize:
    """An estimate from a few of the grid's points."""
    size, sample = grid.sample(base, over)
    held, results = [], []
    for point in sample:
        try:
            one = Experiment.of(*(point.values[name] for name in base))
            results.append(row_bytes(one, len(checked_checkpoints(checkpoints, one.horizon))))
        except ValueError as error:
            raise grid.at_point(point, error) from None
        # A point has its lists twice, as given and centred. Tables are shared between points.
        lists = [leaf for leaf in jax.tree.leaves(one.setup) if np.ndim(leaf) == 1]
        held.append(_POINT_BYTES + 2 * 8 * sum(map(len, lists)))
    return GridSize(size, size * statistics.fmean(held), size * statistics.fmean(results))
