"""How many examples a model serves on each day."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bib_jax.files.cells import words
from bib_jax.files.table import Table
from bib_jax.files.tables import read_table
from bib_jax.model import plain_checks

MAX_DAYS = 10_000
_DAYS = {"day", "date", "ds", "time", "timestamp", "index"}


def checked_traffic(per_day: Any, days: Any) -> np.ndarray:
    """A number for each day, from one number for all of them or from a list."""
    traffic = plain_checks.array("per_day", per_day, (0, 1), 0, 1e30)
    days = plain_checks.integer(
        "days", len(traffic) if days is None and np.ndim(traffic) else days, 1, MAX_DAYS
    )
    if np.ndim(traffic) and len(traffic) != days:
        plain_checks.refuse(
            "the length of per_day", len(traffic), f"the {days:,} days, with a number for each"
        )
    if not np.any(traffic):
        plain_checks.refuse("per_day", per_day, "above 0 on some day")
    return np.broadcast_to(traffic, days)


def read_traffic(path: str | Path, decimal: str | None = None) -> np.ndarray:
    """From a table with a row for each day, and one column of numbers beside any that names the days."""
    table = read_table(path, decimal, _DAYS)
    named = [column for column in range(len(table.header)) if table.is_named(column)]
    if any(table.name(column)[0].isdigit() for column in named):  # A bad first cell looks like a header.
        raise ValueError(f"{path} needs a header of names, and numbers under it; it has {table.listed()}")
    days = [column for column in named if words(table.name(column)) <= _DAYS]
    columns = [column for column in table.numeric_columns() if column in named and column not in days]
    if len(columns) != 1:
        raise ValueError(f"{path} needs one column of examples a day, and its columns are {table.listed()}")
    for column in days:
        table.require(_follows_by_a_day(table, column), column, "is not the day after the row before")
    traffic = table.numbers(columns[0])
    table.require(traffic >= 0, columns[0], "is negative")
    return traffic


def _follows_by_a_day(table: Table, column: int) -> np.ndarray:
    """For each row, under whichever reading of the days suits the most rows."""
    if column in table.numeric_columns():
        return np.append(True, np.diff(table.numbers(column)) == 1)
    texts = pd.Series(table.cells.text(table.codes[:, column]))
    formats = {pd.tseries.api.guess_datetime_format(texts[0], dayfirst=first) for first in (False, True)}
    dates = [pd.to_datetime(texts, format=one or "mixed", errors="coerce", utc=True) for one in formats]
    return max(
        (np.append(True, one.diff()[1:].dt.round("D") == pd.Timedelta(days=1)) for one in dates), key=np.sum
    )
