"""From a raw table to the numbers that a model sees. No label has a say in them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from bib_jax.environments.classification.labels import spelled_alike
from bib_jax.files.dates import date_readings
from bib_jax.files.numbers import GAPS
from bib_jax.inputs import checks, limits
from bib_jax.inputs.tables import cell_name

_FEW_ROWS, _SAMPLED = 12, 100
"""In fewer rows, a column may count them or match the labels by chance."""
_ROUNDING = 1e-10


def without(frame: pd.DataFrame, drop: Any) -> pd.DataFrame:
    """Less the columns that `drop` names: one, or a list of them."""
    names = list(drop) if pd.api.types.is_list_like(drop) else [drop]
    for name in (name for name in names if name not in frame.columns):
        checks.refuse("drop", name, "a column of features", checks.suggestion(name, map(str, frame.columns)))
    return frame.drop(columns=names)


def prepared(frame: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """Standardised numbers, an indicator for each category, and one column of ones.

    The `labels` serve only to refuse a column that repeats them.
    """
    pieces, has_constant, width = [], False, 0
    for _, raw in frame.items():
        column = _as_numbers_or_categories(raw)
        if column.isna().all() or _counts_rows(column):
            continue
        _refuse_the_label(column, labels)
        if column.dtype == "category" and column.nunique(dropna=False) > 1:
            width += column.nunique()
            _check_categories(column, width)
            pieces.append(pd.get_dummies(column.cat.remove_unused_categories()))
        elif column.dtype != "category" and column.min() < column.max():
            pieces.append(_standardised(column))
        elif not has_constant:
            pieces.append(pd.Series(1.0, frame.index))
            has_constant = True
    return pd.concat(pieces + [pd.Series(1.0, frame.index)] * (not has_constant), axis=1)


def as_dates(column: pd.Series) -> pd.Series | None:
    """The column's dates, if it holds dates or text that is written as dates."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return column
    known = column.dropna()
    is_compact = (
        column.dtype.kind in "iuf" and known.between(19_000_101, 21_000_101).all() and not (known % 1).any()
    )
    if known.empty or not (is_compact or column.dtype.kind == "O"):
        return None
    # So many evenly spaced rows show whether these are dates, and whether they are sorted.
    sample = known.iloc[np.linspace(0, len(known) - 1, min(len(known), _SAMPLED)).astype(int)]
    readings = date_readings(list(map(str, sample.astype(int) if is_compact else sample)))
    dates = [one.dropna() for one in readings if one.notna().mean() > 0.9]
    return max(
        dates, key=lambda one: one.is_monotonic_increasing or one.is_monotonic_decreasing, default=None
    )


def _as_numbers_or_categories(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "m" or as_dates(column) is not None:
        raise _to_drop(column, "holds dates or times, which are no feature as they are")
    if column.dtype == "category":
        return column
    if column.dtype.kind not in "biuf":
        if not column.map(pd.api.types.is_scalar).all():
            raise _to_drop(column, "holds several values in a cell")
        texts = column.map(
            lambda cell: str(int(cell)) if isinstance(cell, bool) else str(cell).strip(), na_action="ignore"
        ).astype(object)
        numbers, is_known = (
            pd.to_numeric(texts, errors="coerce"),
            texts.notna() & ~texts.astype(str).str.lower().isin(GAPS),
        )
        if numbers.notna().sum() < is_known.sum() / 2 and numbers.nunique() < _FEW_ROWS:
            return texts.mask(texts == "").astype("category")
        _refuse_cells(column, is_known & numbers.isna(), "is text among numbers")
        column = numbers
    values = pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)
    _refuse_cells(values, np.isinf(values), "is infinite")
    return values


def _standardised(numbers: pd.Series) -> pd.Series:
    filled = numbers.fillna(numbers.mean())
    mean, deviation = filled.mean(), filled.std(ddof=0)
    is_standard = abs(mean) < _ROUNDING and abs(deviation - 1) < _ROUNDING
    return filled if is_standard else (filled - mean) / deviation


def _counts_rows(column: pd.Series) -> bool:
    """A row's number often follows its label, or its time. It is known by its whole, distinct values, which
    are in order or leave few gaps. A warning says that it is left out."""
    if str(column.name).startswith("Unnamed: ") and column.is_unique:
        is_counter = True
    elif (
        column.dtype == "category"
        or len(column) < _FEW_ROWS
        or (column % 1 != 0).any()
        or not column.is_unique
    ):
        is_counter = False
    else:
        is_sorted = column.is_monotonic_increasing or column.is_monotonic_decreasing
        is_counter = is_sorted or np.ptp(column) < len(column) ** 2 / 12
    if is_counter:
        warnings.warn(
            f"left out the column {column.name!r}: it numbers the rows, which can give their labels away",
            stacklevel=5,
        )
    return is_counter


def _refuse_the_label(column: pd.Series, labels: np.ndarray) -> None:
    classes = labels.max() + 1
    if classes < 2 or len(labels) < max(_FEW_ROWS, 2 * classes) or column.iloc[:1000].nunique() > classes:
        return
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    if np.array_equal(codes, pd.factorize(labels)[0]):
        raise _to_drop(column, "repeats the labels, so it would give them away")


def _check_categories(column: pd.Series, width: int) -> None:
    distinct = column.nunique()
    if distinct > column.count() / 2 and distinct >= _FEW_ROWS:
        raise _to_drop(
            column, f"holds text that is new in most rows, such as {column.dropna().iloc[0]!r:.40}"
        )
    if width > limits.MAX_FEATURES or width * len(column) > limits.MAX_FEATURE_CELLS:
        raise _to_drop(column, f"has {distinct:,} categories, too many for each to have an indicator")
    if alike := spelled_alike(pd.Series(column.cat.categories.map(str), dtype=object)):
        warnings.warn(f"in the column {column.name!r}, {alike}, but each has its own indicator", stacklevel=6)


def _refuse_cells(column: pd.Series, is_bad: pd.Series, fault: str) -> None:
    if is_bad.any():
        row = int(is_bad.to_numpy().argmax())
        raise ValueError(
            f"{cell_name('features', column, row)} {fault}: {column.iloc[row]!s:.40}; correct or empty it, "
            f"or pass drop=[{column.name!r}]"
        )


def _to_drop(column: pd.Series, fault: str) -> ValueError:
    return ValueError(f"the column {column.name!r} {fault}; leave it out with drop=[{column.name!r}]")
