"""How many examples a model serves on each day."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bib_jax.files.cells import words
from bib_jax.files.dates import date_readings
from bib_jax.files.table import Table
from bib_jax.files.tables import read_table
from bib_jax.inputs import plain_checks

MAX_DAYS = 10_000
_DAYS = {"day", "days", "date", "ds", "time", "timestamp", "index"}
_OTHER_UNITS = {"minute", "hour", "week", "weeks", "month", "months", "quarter", "year"}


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


def read_traffic(path: str | Path, decimal: str | None = None, column: str | None = None) -> np.ndarray:
    """A count for each day, from a table of counts. Its rows may be dated, in any order, or numbered.

    A row for a week or a month is spread evenly over its days, and rows for hours are added up.
    """
    table = read_table(path, decimal, [*_DAYS, *filter(None, [column])])
    if any(name[:1].isdigit() for name in table.header):  # A bad first cell looks like a header.
        raise ValueError(f"{path} needs a header of names, and numbers under it; it has {table.listed()}")
    chosen = None if column is None else table.column(column)
    table, clock, periods = _periods(table, chosen)
    if chosen is None:
        metrics = [one for one in table.numeric_columns() if table.is_named(one) and one not in clock]
        if len(metrics) != 1:
            advice = "; choose one with --traffic-column" if metrics else ""
            raise ValueError(
                f"{path} needs one column of counts, and its columns are {table.listed()}{advice}"
            )
        (chosen,) = metrics
    is_counted = ~table.cells.is_missing[table.codes[:, chosen]]
    if not is_counted.any():
        raise ValueError(f"{path} has no counts under {table.name(chosen)!r}")
    counts, days = _counts(table.select(is_counted), chosen), int((periods.first + periods.length).max())
    if days > MAX_DAYS:
        raise ValueError(f"{path} spans {days:,} days, and a plan covers at most {MAX_DAYS:,}")
    traffic, is_covered = np.zeros(days), np.zeros(days, bool)
    for first, length, count in zip(*(one[is_counted] for one in periods), counts, strict=True):
        traffic[first : first + length] += count / length
        is_covered[first : first + length] = True
    if lacking := int((~is_covered).sum()):
        warnings.warn(
            f"{path} has no count for {lacking:,} of its {days:,} days, so those have none", stacklevel=2
        )
    return traffic


class _Periods(NamedTuple):
    """For each row, its `first` day, from 0, and its `length` in days."""

    first: np.ndarray
    length: np.ndarray


def _periods(table: Table, chosen: int | None) -> tuple[Table, list[int], _Periods]:
    """The rows that count some days, the columns that only say which days, and those days."""
    others = [one for one in range(len(table.header)) if one != chosen and table.codes[:, one].any()]
    numeric = table.numeric_columns()
    may_tell_time = [one for one in others if chosen is not None or numeric != [one]]
    counters = [one for one in may_tell_time if one in numeric and _is_a_counter(table, one)]
    for column in may_tell_time:
        readings = date_readings(table.cells.text(table.codes[:, column]))
        is_dated = readings[0].notna().to_numpy()
        if 2 * is_dated.sum() > np.count_nonzero(table.codes[:, column]):
            # A total, or another table, may follow the days. In their midst, a row needs its date.
            is_after = np.arange(len(is_dated)) > np.flatnonzero(is_dated)[-1]
            is_after[0] = not table.codes[0, column]
            table.require(is_dated | is_after, column, "is not a date")
            table = table.without(~is_dated, f"{table.name(column)!r} is not a date")
            return table, [column, *counters], _dated(table, column, [one[is_dated] for one in readings])
    if counters:
        return _numbered(table, counters)
    for column in (one for one in others if one not in numeric and len(table.distinct(one)) > 1):
        table.require(np.zeros(1, bool), column, "is not a date; write it as one, such as 2027-01-31")
    return table, [], _Periods(np.arange(len(table.codes)), np.ones(len(table.codes), int))


def _is_a_counter(table: Table, column: int) -> bool:
    steps = np.diff(table.cells.values[0, table.codes[:, column]])
    names_time = words(table.name(column)) <= _DAYS | _OTHER_UNITS | {"nth", "number"}
    return names_time or (len(steps) > 1 and bool((np.abs(steps[:-1]) == 1).all()))


def _numbered(table: Table, counters: list[int]) -> tuple[Table, list[int], _Periods]:
    """Numbers do not show how long a row is, so their column's name must."""
    column = next(filter(table.is_named, counters), counters[0])
    name = words(table.name(column)) if table.is_named(column) else {"day"}
    length = 7 if name & {"week", "weeks"} else 1
    if length == 1 and (name & _OTHER_UNITS or not name & _DAYS):
        raise ValueError(
            f"{table.path}: {table.name(column)!r} numbers the rows, but does not say how many days each "
            "has; name it 'day' or 'week', or write dates such as 2027-01-31"
        )
    table = table.filled([column])
    numbers = table.numbers(column)
    table.require(numbers % 1 == 0, column, "is not a whole number")
    table.require(~pd.Series(numbers).duplicated().to_numpy(), column, "comes twice")
    first = length * np.minimum(numbers - numbers.min(), MAX_DAYS).astype(int)
    return table, counters, _Periods(first, np.full(len(first), length))


def _dated(table: Table, column: int, readings: list[pd.Series]) -> _Periods:
    """Of two readings of the dates, the one in which they are evenly spaced."""
    table.require(~readings[0].duplicated().to_numpy(), column, "comes twice; give one row for each period")
    name = table.name(column)
    if words(name) & {"week"} and table.cells.matching(r"\d{6}")[table.codes[0, column]]:
        raise ValueError(f"{table.path}: write each week of {name!r} as its first day, or as 2027-W05")
    found = [periods for periods in map(_spaced, readings) if periods]
    covered = [periods.length.sum() / (periods.first + periods.length).max() for periods in found]
    best = [periods for periods, share in zip(found, covered, strict=True) if share == max(covered)]
    if len(best) != 1:
        doubt = "could have the day or the month first" if best else "are not a day, a week or a month apart"
        raise ValueError(
            f"{table.path}: the dates of {name!r} {doubt}; give a row for each day, as 2027-01-31"
        )
    return best[0]


def _spaced(dates: pd.Series) -> _Periods | None:
    """None unless the dates are a whole number of some period apart. The first and last may be cut short."""
    days = dates.to_numpy().astype("datetime64[D]")
    distinct, months = np.unique(days), days.astype("datetime64[M]")
    if len(distinct) < 2:
        return None
    is_monthly = len(np.unique(months)) == len(days) and (
        dates.dt.day.nunique() == 1 or dates.dt.is_month_end.all()
    )
    starts = months if is_monthly else days
    edges = np.unique(starts)
    steps = np.diff(edges).astype(int)
    period = int(np.gcd.reduce(steps[1:] if len(steps) > 2 else steps))
    if period not in steps:
        return None
    ends = np.minimum(edges + period, np.append(edges[1:], edges[-1] + period))[
        np.searchsorted(edges, starts)
    ]
    first, ends = (one.astype("datetime64[D]").astype(int) for one in (starts, ends))
    return _Periods(first - first.min(), ends - first)


def _counts(table: Table, column: int) -> np.ndarray:
    """Among whole numbers, 2.344 and 2,344 are both a count of thousands."""
    values = table.cells.values[:, table.codes[:, column]]
    is_open = values[0] != values[1]
    if table.decimal is None and not np.isnan(values).any() and is_open.any():
        table.require(~is_open | (~is_open).any(), column, "could have a decimal mark; give --decimal")
        counts = values.max(axis=0)
    else:
        counts = table.numbers(column)
    table.require(counts >= 0, column, "is negative")
    return counts
