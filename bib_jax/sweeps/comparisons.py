"""A comparison in a store. Its unit of work is a point, so each has one row, with a list of schedules."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bib_jax.model.capabilities import baselines

_TEXT, _REAL, _WHOLE, _FLAG = pa.string(), pa.float64(), pa.int64(), pa.bool_()
_CURVES = {"checkpoints": pa.list_(_WHOLE), "curve": pa.list_(_REAL), "curve_stderr": pa.list_(_REAL)}
_SCHEDULE = pa.struct(
    {"schedule": _TEXT, "times": pa.list_(_WHOLE), "tuned": _TEXT}
    | dict.fromkeys(["regret", "stderr", "cost", "gap_scale", "gain", "gain_stderr"], _REAL)
    | dict.fromkeys(["objective", "method", "baseline"], _TEXT)
    | {"budget": _WHOLE, "runs": _WHOLE, "largest_gap": _REAL, "peak_at_end": _FLAG}
    | dict.fromkeys(["converged", "tied", "heavy_tail"], _FLAG)
    | {"ratios": pa.list_(_REAL), "worst_ratio": _REAL, "worst_ratio_stderr": _REAL}
    | dict.fromkeys(["regret_plus_cost", "regret_plus_cost_stderr"], _REAL)
    | _CURVES
)
SCHEDULE_COLUMNS = tuple(column.name for column in _SCHEDULE)
COLUMNS = {"run": _WHOLE, "schedules": pa.list_(_SCHEDULE), "point": _TEXT, "device": _TEXT}
"""After the axes. `run` is always 0, and `tuned` is JSON, since a number may be given as a name."""


def is_comparison(header: dict[str, Any]) -> bool:
    """Whether a store's header is that of a comparison, and not of a sweep."""
    return "comparison" in header["study"]


def to_table(points: pa.Table, axes: Sequence[str]) -> pd.DataFrame:
    """The table that `compare` returns, with a row for each schedule. It leaves out empty columns."""

    def row(point: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        first = {path: point[path] for path in axes} | {name: stored[name] for name in ("schedule", "times")}
        rest = {name: value for name, value in stored.items() if value is not None or name == "runs"}
        rest |= {name: point[name] for name in [baselines.COLUMN] if name in point}
        tuned = json.loads(rest.pop("tuned"))
        return first | tuned | rest | {name: np.array(rest[name]) for name in _CURVES if name in rest}

    table = pd.DataFrame(row(point, one) for point in points.to_pylist() for one in point["schedules"])
    # A store that grew by a larger budget has its earlier points under the earlier one too.
    if len(table) and table.duplicated([*axes, "schedule"]).any():
        table.insert(len(axes), "budget", table.pop("budget"))
    return table
