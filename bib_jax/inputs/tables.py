"""Large tables of numbers: checking them, and working out each fact about one only once."""

import functools
import hashlib
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from bib_jax.inputs import limits
from bib_jax.inputs.plain_checks import refuse

T = TypeVar("T")
_facts: dict[int, dict[Any, Any]] = {}
"""For each checked table that is still alive, by its id."""


def once_per_table(function: Callable[..., T]) -> Callable[..., T]:
    """Remember the result for a checked table, which cannot change. A grid would ask at every point."""

    @functools.wraps(function)
    def remembering(table: np.ndarray, *options: Any) -> T:
        facts, key = _facts.get(id(table), {}), (function, *options)
        if key not in facts:
            facts[key] = function(table, *options)
        return facts[key]

    return remembering


@once_per_table
def digest(values: np.ndarray) -> str:
    """The SHA-256 of an array's bytes."""
    return hashlib.sha256(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).hexdigest()


def sealed(table: np.ndarray) -> np.ndarray:
    """An array that nobody else holds, made read-only and marked as checked."""
    table.flags.writeable = False
    _facts[id(table)] = {}
    weakref.finalize(table, _facts.pop, id(table))
    return table


def is_sealed(value: Any) -> bool:
    """Whether it is a table that was checked before, and cannot have changed since."""
    return id(value) in _facts


def as_frame(name: str, value: Any) -> Any:
    """A table within the limits of size, as a data frame."""
    import pandas as pd

    try:
        frame = pd.DataFrame(value, copy=False) if np.ndim(value) == 2 or hasattr(value, "columns") else None
    except ValueError:  # Its rows differ in length.
        frame = None
    if frame is None or not frame.size:
        refuse(name, value, "a table with a row for each case, and at least one column")
    if frame.size > limits.MAX_FEATURE_CELLS or frame.shape[1] > limits.MAX_FEATURES:
        allowed = f"at most {limits.MAX_FEATURES:,} columns and {limits.MAX_FEATURE_CELLS:,} cells"
        refuse(f"the shape of {name}", frame.shape, allowed)
    return frame


def checked_table(name: str, value: Any) -> np.ndarray:
    """Finite numbers of shape (rows, columns), from an array or a data frame, as a read-only float64 copy."""
    if is_sealed(value):
        return value
    frame = as_frame(name, value)
    for place in np.flatnonzero([dtype.kind not in "biuf" for dtype in frame.dtypes]):
        _check_no_text(name, frame.iloc[:, place])
    table = np.array(frame.to_numpy(np.float64, na_value=np.nan), order="C")
    if not -limits.MAX_MAGNITUDE <= table.min() <= table.max() <= limits.MAX_MAGNITUDE:
        row, place = np.unravel_index(np.argmin(np.abs(table) <= limits.MAX_MAGNITUDE), table.shape)
        cell = table[row, place]
        fault = (
            "missing" if np.isnan(cell) else "infinite" if np.isinf(cell) else f"{cell:g}, which is too large"
        )
        raise ValueError(
            f"{cell_name(name, frame.iloc[:, place], row)} is {fault}; fill it in, or drop the row"
        )
    return sealed(table)


def _check_no_text(name: str, column: Any) -> None:
    import pandas as pd

    cells = column.astype(object)
    is_number = cells.map(lambda cell: isinstance(cell, int | float | np.number | np.bool_)) | cells.isna()
    if not is_number.all():
        # One word turns a whole column of numbers into text, so name that word.
        is_word = ~is_number & pd.to_numeric(cells.astype(str), errors="coerce").isna()
        row = int(np.argmax(is_word if is_word.any() else ~is_number))
        raise ValueError(
            f"{cell_name(name, column, row)} is {cells.iloc[row]!r:.40}, which is not a "
            "number; let prepare=True encode that column, or drop it"
        )


def cell_name(name: str, column: Any, row: Any) -> str:
    """Where a cell of a data frame is, for a message."""
    return f"in {name}, the cell of column {column.name!r} at row {column.index[row]}"
