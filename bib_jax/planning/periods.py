"""Putting a backtest's periods in order of time."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bib_jax.files.dates import date_readings
from bib_jax.files.table import Table, listing

_MONTH = re.compile(r"(19|20)\d\d\.10|\d\d?\.(19|20)\d\d")
"""Months such as 2024.10 or 12.2023 only look like numbers."""


def ordered_periods(table: Table, ends: list[int]) -> tuple[list[Any], np.ndarray]:
    """The periods in order, and the places among them of each row's `trained` and `evaluated`."""
    cell, codes = pd.factorize(table.codes[:, ends].ravel())  # In the order in which the file has them.
    names: list[Any] = table.cells.text(codes)
    pairs, numbers = cell.reshape(-1, 2), table.cells.values[:, codes]
    # Of two readings, one that suits all periods, and if both do, that of the table's own decimal mark.
    uses_commas = table.decimal == "," or (table.decimal is None and table.marks_in_use()[1])
    readings = [values for values in numbers[:: -1 if uses_commas else 1] if not np.isnan(values).any()]
    if readings and not any(map(_MONTH.fullmatch, names)):
        keys = readings[0]
        names = [int(number) if number.is_integer() else number for number in keys.tolist()]
    else:
        keys = _ranks_of_text(table, names, pairs, [] if readings else _ranks_as_dates(names))
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return [names[index] for index in first], place[pairs]


def _ranks_as_dates(names: list[str]) -> list[np.ndarray]:
    """With the month first and with the day first; or none, unless all are dates with a year."""
    return [one.rank(method="dense").to_numpy() - 1 for one in date_readings(names) if one.notna().all()]


def _ranks_of_text(
    table: Table, names: list[str], pairs: np.ndarray, as_dates: list[np.ndarray]
) -> np.ndarray:
    """Where the text leaves the order open, it must be one in which no model is scored on its past."""
    as_listed = np.arange(len(names))
    if as_dates and np.array_equal(as_dates[0], as_dates[-1]):
        return as_dates[0]
    later = pairs[pairs[:, 0] != pairs[:, 1]]
    has_past = bool(set(map(tuple, later.tolist())) & set(map(tuple, later[:, ::-1].tolist())))
    if has_past:
        # Then only the order of the rows can tell, and not if they were sorted as text.
        by_number = sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        is_counted = names == by_number and len({re.sub(r"\d+", "", name) for name in names}) == 1
        orders = [one for one in as_dates or [as_listed] if np.array_equal(one, as_listed)]
        orders = orders if names != sorted(names) or is_counted else []
    else:
        orders = [one for one in as_dates or [as_listed] if (one[later[:, 0]] < one[later[:, 1]]).all()]
        is_placed = np.isin(as_listed[1:], later[:, 1]).all()
        orders = orders if as_dates or is_placed else []
    if len(orders) != 1:
        raise ValueError(
            f"{table.path}: the order of the periods {listing(names)} is unclear; write them as numbers or "
            "as dates such as 2027-01-31, or list the rows in order of time"
        )
    return orders[0]
