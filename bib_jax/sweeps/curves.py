"""The mean curve of each point of a sweep."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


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
            "curve_stderr": np.sqrt(scatter / (self._runs * max(self._runs - 1, 1))),
        }


def mean_curves(tables: Iterable[pa.Table], column: str) -> pd.DataFrame:
    """A row for each `point`, with the `checkpoints`, mean `curve` and `curve_stderr` of a column of curves.

    It reads one table at a time, so a whole store need not fit in memory.
    """
    means: dict[str, _MeanCurve] = {}
    for table in tables:
        table = table.combine_chunks()
        if not len(table):
            continue
        codes, points = pd.factorize(table["point"].to_numpy(zero_copy_only=False))
        curves = pc.list_flatten(table[column]).to_numpy().reshape(len(table), -1)
        for code, point in enumerate(points):
            (rows,) = np.nonzero(codes == code)
            if point not in means:
                means[point] = _MeanCurve(table["checkpoints"][rows[0]].as_py(), curves[rows[0]])
            means[point].add(curves[rows])
    return pd.DataFrame({"point": point} | mean.columns() for point, mean in means.items())
