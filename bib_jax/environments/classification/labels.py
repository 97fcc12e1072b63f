"""A table's labels: finding them, and making sure that they are classes."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from bib_jax.files.numbers import GAPS
from bib_jax.inputs import checks, limits
from bib_jax.numerics.precision import is_traced

_MANY_CLASSES, _FEW_ROWS = 20, 10
_INSIST = "pass check_labels=False"


def separated(features: Any, labels: Any, name: str = "labels") -> tuple[Any, Any]:
    """The features and the labels, also if those are named as a column of the same frame. It also
    serves for an argument of another `name`."""
    is_frame = isinstance(features, pd.DataFrame)
    if not isinstance(labels, str | int | np.integer):
        both_have_rows = is_frame and isinstance(labels, pd.Series | pd.DataFrame)
        if both_have_rows and len(labels) == len(features) and not features.index.equals(labels.index):
            raise ValueError(
                f"features and {name} differ in their index; to pair them by place, use to_numpy()"
            )
        return features, labels
    if not is_frame:
        checks.refuse("features", features, f"a data frame, if `{name}` names a column")
    names = list(features.columns)
    numbers = pd.to_numeric(pd.Series([one for one in names if isinstance(one, str)]), errors="coerce")
    if labels not in names and (numbers % 1 > 0).any() and numbers.notna().mean() > 0.5:
        raise ValueError(
            "the table's header is missing, so its first row was taken for names; read it with header=None, "
            "and give the number of the labels' column"
        )
    if labels not in names:
        known = ", ".join(map(repr, names[:30]))
        checks.refuse(
            f"the column of {name}", labels, f"one of {known}", checks.suggestion(labels, map(str, names))
        )
    if (count := names.count(labels)) > 1:
        raise ValueError(f"{count} columns are named {labels!r}; rename or drop all but one")
    return features.drop(columns=labels), features[labels]


def numbered(labels: Any, is_checked: bool) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each label's place among the sorted distinct ones, and those."""
    column = _as_column(labels)
    if column.dtype.kind not in "biuf" and column.dtype != "category":
        column = column.map(lambda label: label.strip() if isinstance(label, str) else label)
    _refuse_rows(column, column.isna() | column.isin([np.inf, -np.inf, ""]), "is missing or infinite")
    codes, classes = pd.factorize(column, sort=True)
    plain = pd.Series(
        [one if isinstance(one, str | int | float) else str(one) for one in classes.tolist()], dtype=object
    )
    numbers = pd.to_numeric(plain.map(str).str.replace(",", "."), errors="coerce")
    if is_checked:
        _check_classes(column, plain, numbers, np.bincount(codes))
    if len(classes) > limits.MAX_ARMS:
        checks.refuse("the number of distinct labels", len(classes), f"at most {limits.MAX_ARMS:,}")
    return codes.astype(np.int32), tuple(plain)


def numbered_guesses(guesses: Any, classes: tuple[Any, ...]) -> np.ndarray:
    """Each guess's place among the classes. A number and its text name the same class."""
    column = _as_column(guesses, "incumbent").astype(object)
    places = {name: place for place, one in enumerate(classes) for name in (str(one), one)}
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = [str(guess).strip() for guess in distinct]
    readings = zip(distinct, texts, pd.to_numeric(texts, errors="coerce"), strict=True)
    found = np.array(
        [next((places[one] for one in ways if one in places), -1) for ways in readings], np.int32
    )
    if (found < 0).any():
        row, known = int(np.argmax(found[codes] < 0)), ", ".join(map(repr, classes[:30]))
        checks.refuse(
            f"the incumbent's guess at row {column.index[row]}",
            column.iloc[row],
            f"one of the classes {known}",
        )
    return found[codes]


def _as_column(labels: Any, name: str = "labels") -> pd.Series:
    allowed = "a concrete list with one label for each row, or a column's name"
    if is_traced(labels) or not hasattr(labels, "__len__"):
        checks.refuse(name, labels, allowed)
    given = np.asarray(labels) if isinstance(labels, jax.Array) else labels
    if isinstance(given, list | tuple) and not all(np.size(one) == 1 for one in given):
        given = pd.Series(given, dtype=object)
    if np.shape(given)[1:] not in ((), (1,)):
        checks.refuse(name, labels, allowed)
    column = pd.DataFrame(given).iloc[:, 0]
    if column.dtype == object:
        is_single = column.map(pd.api.types.is_scalar).astype(bool)
        _refuse_rows(column, ~is_single, "holds several values, and a row needs one class", "choose one")
    return column


def _refuse_rows(column: pd.Series, is_bad: pd.Series, fault: str, advice: str = "fill it in") -> None:
    if is_bad.any():
        raise ValueError(f"the label at row {is_bad.idxmax()} {fault}; {advice}, or drop the row")


def _check_classes(column: pd.Series, classes: pd.Series, numbers: pd.Series, counts: np.ndarray) -> None:
    """Refuse what is probably no class: a gap, another spelling of a class, or a measurement."""
    texts = classes.map(str)
    # Among words, `NA` or `None` may well be a class.
    is_gap = texts.str.lower().isin(GAPS)
    is_gap &= (texts == "?") | (numbers.notna().any() and (numbers.notna() | is_gap).all())
    _refuse_rows(
        column,
        column.isin(classes[is_gap]),
        "is missing, or marked as unknown",
        f"if that is a class, {_INSIST}; or else fill it in",
    )
    if alike := spelled_alike(texts):
        raise ValueError(f"the labels {alike}; spell them alike, or to keep them apart, {_INSIST}")
    if _look_measured(numbers, counts):
        raise ValueError(
            f"the labels look like measurements, not classes: {len(classes):,} distinct values in "
            f"{len(column):,} rows. Group them into classes, as pandas.qcut does; or if they are "
            f"classes, {_INSIST}"
        )


def spelled_alike(texts: pd.Series) -> str | None:
    """A phrase about two of these distinct texts that differ only in case, encoding or a final full stop."""
    spellings = texts.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if not (is_repeated := spellings.duplicated()).any():
        return None
    first, second, *_ = texts[spellings == spellings[is_repeated.idxmax()]]
    return f"{first!r} and {second!r} look like two spellings of one class"


def _look_measured(numbers: pd.Series, counts: np.ndarray) -> bool:
    is_mostly_new = len(counts) > counts.sum() / 2
    if numbers.isna().any():
        return len(counts) > _MANY_CLASSES and is_mostly_new
    if (numbers % 1).any():
        return len(counts) > _MANY_CLASSES or (is_mostly_new and counts.sum() >= _FEW_ROWS)
    # Codes for many classes count from 0 or 1 without a gap, and ages or counts have rare values.
    are_codes = (
        numbers.min() in (0, 1) and np.ptp(numbers) == len(counts) - 1 and counts.min() >= counts.mean() / 4
    )
    return len(counts) > _MANY_CLASSES and (is_mostly_new or not are_codes)
