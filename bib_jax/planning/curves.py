"""A learning curve, from a file."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bib_jax.files.cells import words
from bib_jax.files.table import Table
from bib_jax.files.tables import read_table
from bib_jax.inputs import plain_checks
from bib_jax.planning import logs, measures
from bib_jax.planning.fit import misfit

MEASURES = ("loss", "variance", "deviation", "accuracy", "score")


@dataclasses.dataclass(frozen=True)
class LearningCurve:
    """Amounts of data `x`, and the variance or loss `y` that the column `y_name` gives for each.

    `y_meaning` says how `y` was made from that column, which held this `measure`.
    """

    x: np.ndarray
    y: np.ndarray
    x_name: str
    y_name: str
    y_meaning: str
    measure: str


def read_curve(
    path: str | Path | pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    measure: str | None = None,
    decimal: str | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    x_offset: float = 0.0,
    sheet: str | None = None,
) -> LearningCurve:
    """Read a learning curve from a table or a training log, for `fit_profile`.

    Rows that cannot be used are left out with a warning. Refused are a table that mixes several metrics or
    models, a counter that starts again, and a rising curve whose name does not say which way is good.

    Args:
        path: a CSV, `.xlsx`, JSON or JSON Lines file, a `trainer_state.json`, or a data frame.
        x, y: the columns with the amount of data and with the error; by default the only two with numbers.
        measure: what y is. A `"loss"` or `"variance"` is used as it is, a `"deviation"` is squared, and an
            `"accuracy"` or another `"score"` is taken from its ceiling. By default it is what its name says.
        decimal: the decimal mark, if the file leaves it open.
        where: use only the rows in which these columns have these values.
        x_offset: a number to add to x. Epochs that are counted from 0 get 1 without it.
        sheet: the sheet of a workbook that has several.

    Returns:
        A record with the arrays `x` and `y`, and the columns' names.

    Examples:
        >>> _ = open("log.csv", "w").write("epoch,accuracy\\n0,50%\\n1,75%")
        >>> curve = bib.read_curve("log.csv", measure="accuracy")
        >>> curve.x.tolist(), curve.y.tolist()
        ([1.0, 2.0], [0.5, 0.25])
    """
    measure = None if measure is None else plain_checks.choice("measure", measure, MEASURES)
    x_offset = plain_checks.number("x_offset", x_offset)
    table = read_table(path, decimal, [*filter(None, (x, y))], sheet, where)
    x_column, y_column = columns = _columns(table, x, y)
    from_zero = not x_offset and _counts_from_zero(table, x_column)
    table = _without_cut_row(table.filled(columns), y_column)
    amounts = table.numbers(x_column) + x_offset
    x_name, y_name = table.name(x_column), logs.metric_name(table, y_column)
    told, measure = measure, measure or measures.measure_named(y_name)
    if told is None and measure in ("accuracy", "score"):
        what = "an accuracy" if measure == "accuracy" else "a score"
        warnings.warn(f"{table.path}: took {y_name!r} for {what}, by its name, so high is good", stacklevel=2)
    losses, found = measures.as_losses(table, y_column, y_name, measure or "loss")
    meaning = found.meaning
    table.require(amounts >= 0, x_column, "is negative, but an amount of data cannot be")
    table.require(
        losses >= 0, y_column, "is negative, but a loss cannot be; for a score, give --measure score"
    )
    if measure == "accuracy" and found.ceiling == 100:
        losses, meaning = losses / 100, f"1 − {y_name} / 100"
    if measure == "deviation":
        losses, meaning = losses**2, f"{y_name}²"

    keys = np.unique(amounts, return_inverse=True)[1]
    if not logs.check_one_series(table, keys, columns, _residuals(amounts, losses)):
        _refuse_restarts(table, amounts, losses, x_name)
    # A loss that falls and then rises may only show overfitting, which is no reason to doubt its name.
    doubts_name = measure is None or losses[amounts.argmin()] <= np.quantile(losses, 0.25)
    if told is None and doubts_name and _rises_throughout(amounts, losses, doubt=1e-4 if measure else 0.05):
        trend = "rises" if found.ceiling is None else "falls"
        raise measures.wrong_direction(table, found, f"the curve {trend} throughout")
    if from_zero and not _starts_untrained(amounts, losses):
        amounts, x_name = amounts + 1, f"{x_name} + 1"
    table.without(amounts == 0, f"{x_name!r} is 0, where a power law has no value")
    table.without((amounts > 0) & (losses == 0), f"{meaning} is 0, which has no logarithm")
    kept = (amounts > 0) & (losses > 0)
    return LearningCurve(amounts[kept], losses[kept], x_name, y_name, meaning, measure or "loss")


def _columns(table: Table, x: str | None, y: str | None) -> list[int]:
    named = [None if name is None else table.column(name) for name in (x, y)]
    if named[0] is not None and named[0] == named[1]:
        plain_checks.refuse("y", y, "another column than x")
    numeric = table.numeric_columns()
    spare = [] if x and y else [column for column in logs.measured_columns(table) if column not in named]
    if len(numeric) == 2 and named[0] is None and not table.is_named(numeric[0]):  # As a series' index is.
        spare = [column for column in numeric if column not in named]
    elif x is None and y is not None and len(spare) > 1:
        spare = [column for column in spare if not measures.measure_named(table.name(column))] or spare
    if len({*numeric, *named} - {None}) < 2:
        raise ValueError(f"{table.path} needs two columns of numbers; its columns are {table.listed()}")
    if None not in named or len(spare) == named.count(None):
        columns = [spare.pop(0) if column is None else column for column in named]
        if x is not None:
            return columns
        ranks = [_likeness_to_data(table, column) for column in columns]
        if y is None and ranks[1] > ranks[0]:
            columns, ranks = columns[::-1], ranks[::-1]
        has_an_index = not all(map(table.is_named, numeric))
        if ranks[0] > 0 or (ranks[0] == 0 and (not has_an_index or _rises(table, columns[0]))):
            return columns
    raise ValueError(
        f"{table.path}: choose the amount of data with --x and the error with --y, "
        f"from the numeric columns {table.listed(numeric)}"
    )


def _present(table: Table, column: int) -> np.ndarray:
    return table.select(~table.cells.is_missing[table.codes[:, column]]).numbers(column)


def _likeness_to_data(table: Table, column: int) -> int:
    """1 for whole numbers, since data is counted; −1 for a metric's name; else 0."""
    values = table.cells.values[:, table.codes[:, column]]
    if (values % 1 == 0).any(axis=0).any() and (_present(table, column) % 1 == 0).all():
        return 1
    return -bool(measures.measure_named(table.name(column)))


def _rises(table: Table, column: int) -> bool:
    return bool((np.diff(_present(table, column)) >= 0).all())


def _counts_from_zero(table: Table, column: int) -> bool:
    """Whether x is a counter, whose 0 is the first epoch. An amount of 0, among 100 and 200, is no data."""
    values = _present(table, column)
    is_counter = (values % 1 == 0).all() and (1 in values or words(table.name(column)) & {"epoch", "epochs"})
    return bool(is_counter and len(values) and values.min() == 0)


def _starts_untrained(amounts: np.ndarray, losses: np.ndarray) -> bool:
    """Whether the row for 0 came before any training. Then the others follow the law better as they are."""
    usable, later = losses > 0, (losses > 0) & (amounts > 0)
    if len(np.unique(amounts[later])) < 6:
        return False
    return misfit(amounts[later], losses[later]) < misfit(amounts[usable] + 1, losses[usable]) / 2


def _without_cut_row(table: Table, column: int) -> Table:
    """A log that is still being written may end inside a number, which is then short and below the trend."""
    if not table.ends_mid_line or len(table.codes) < 6 or table.codes[-1, column + 1 :].any():
        return table
    last = table.select(np.arange(-6, 0))
    *lengths, length = map(len, table.cells.text(last.codes[:, column]))
    *bends, bend = np.diff(table.numbers(column)[-6:], 2)
    is_cut = length < np.median(lengths) and bend < -3 * np.abs(bends).max()
    return table.without((table.lines == table.lines[-1]) & is_cut, "its last number was cut off")


def _residuals(amounts: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """From a cubic on log scales."""
    x, y = (np.log(np.maximum(one, one[one > 0].min(initial=1e30) / 2)) for one in (amounts, losses))
    basis = np.vander(x - x[:1], 4)
    return y - basis @ np.linalg.lstsq(basis, y)[0] if len(y) > 4 else 0 * y


def _rises_throughout(amounts: np.ndarray, losses: np.ndarray, doubt: float) -> bool:
    """By Spearman's rank correlation, which a flat curve passes with probability `doubt`."""
    if len(amounts) < 3 or not (np.ptp(amounts) and np.ptp(losses)):
        return False
    rho, freedom = pd.DataFrame({"x": amounts, "y": losses}).rank().corr().iloc[0, 1], len(amounts) - 2
    return bool(rho > 0.5 and rho**2 * freedom > special.stdtrit(freedom, 1 - doubt) ** 2 * (1 - rho**2))


def _refuse_restarts(table: Table, amounts: np.ndarray, losses: np.ndarray, name: str) -> None:
    """A counter starts again when training is resumed, or at another model. Rows in no order fall back half
    the time, and a repeat of the same curve has about the same losses."""
    falls = np.flatnonzero(np.diff(amounts) < 0) + 1
    if not 0 < len(falls) <= len(amounts) / 4:
        return
    for row in falls[amounts[falls] <= amounts[0]][:100]:
        earlier = losses[:row][amounts[:row] == amounts[row]]
        if len(earlier) and abs(losses[row] - earlier[0]) > min(
            0.1 * earlier[0], abs(losses[row] - losses[row - 1])
        ):
            raise ValueError(
                f"{table.path}: {name!r} starts again at row {table.lines[row]}. If training was resumed "
                "there, number the rows on from where it stopped; if it is a repeat, add a column 'seed'"
            )
