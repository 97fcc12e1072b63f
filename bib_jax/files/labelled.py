"""A CSV file of features and labels.

It may be far larger than the tables that `tables.py` reads. So that finds the layout from the first rows, and
then Arrow reads the rest.
"""

import io
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bib_jax.files.cells import Cells, folded
from bib_jax.files.numbers import GAPS, MARKS
from bib_jax.files.table import Table
from bib_jax.files.tables import csv_layout
from bib_jax.files.text import decoded
from bib_jax.inputs import plain_checks

_FIRST_CHARACTERS = 2**22


def read_labelled(file: Path, label: str, drop: Collection[str], decimal: str | None = None) -> pd.DataFrame:
    """The file's columns, indexed by each row's number in the file. It may be compressed.

    The labels, and the columns to `drop`, are left as text. So is any other column that has few numbers.
    """
    try:
        with pa.input_stream(file) as stream:
            text = decoded(stream.read(), file)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error}") from None
    first_rows = text[: text.find("\n", _FIRST_CHARACTERS) + 1 or None]
    top, header = csv_layout(first_rows, file, [label])
    names = _names(top, header, file)
    spelled = {folded(name): name for name in [*drop, label]}
    names = [spelled.get(folded(name), name) for name in names]
    columns, lines = _rows(text, top.delimiter, header, len(names), file)

    features = [place for place, name in enumerate(names) if name not in spelled.values()]
    marks = Table(file, top, names, top.codes[header + 1 :, features], lines, None).marks_in_use()
    decimal = MARKS[marks.argmax()] if decimal is None and marks.sum() == 1 else decimal
    decimal = None if decimal is None else plain_checks.choice("decimal", decimal, MARKS)
    values = [
        column.to_pandas()
        if place not in features
        else _values(column, Table(file, top, [names[place]], top.codes, lines, decimal))
        for place, column in enumerate(columns)
    ]
    frame = pd.DataFrame(dict(enumerate(values)), copy=False).set_axis(names, axis=1).set_axis(lines)
    if label in names and names.count(label) == 1:
        frame[label] = _as_numbers_if_no_text_is_lost(frame[label])
    return frame


def _names(top: Cells, header: int, path: Path) -> list[str]:
    """One for each cell of a row. Where a column has none, pandas' way of naming it is used."""
    names, rows = top.text(np.trim_zeros(top.codes[header], "b")), top.codes[header + 1 :]
    rows = rows[rows.any(axis=1)]
    if not len(rows):
        raise ValueError(f"{path} has no rows under its header")
    # R writes each row's name first, and gives that column no place in the header.
    has_row_names = rows[:, len(names) :].any(axis=1).mean() > 0.5 and len(np.unique(rows[:, 0])) == len(rows)
    return [name or f"Unnamed: {place}" for place, name in enumerate([""] * bool(has_row_names) + names)]


def _rows(
    text: str, delimiter: str, header: int, width: int, path: Path
) -> tuple[list[pa.Array], np.ndarray]:
    """The text of each column under the header, and each row's number. Empty rows are left out."""
    skipped: list[int] = []

    def skip_if_blank(row: csv.InvalidRow) -> str:
        skipped.append(row.number)
        return "error" if row.text.strip(f" \t{delimiter}") else "skip"

    *_, body = text.split("\n", header + 1)
    first_rows = re.sub(rf"\A(?:[ \t{delimiter}]*\n)+", "", body[:_FIRST_CHARACTERS])
    first_row = pd.read_csv(io.StringIO(first_rows), sep=delimiter, header=None, nrows=1)
    places = list(map(str, range(max(width, first_row.shape[1]))))
    try:
        table = csv.read_csv(
            pa.BufferReader(body.encode()),
            csv.ReadOptions(column_names=places, use_threads=False, block_size=2**24),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_if_blank,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not skipped:
            raise ValueError(f"{path} is not valid CSV: {error}") from None
        raise _other_width(path, header + 1 + skipped[-1], width, delimiter) from None
    lines = header + 1 + np.setdiff1d(np.arange(1, len(table) + len(skipped) + 1), skipped)
    columns = [pc.utf8_trim(column.combine_chunks(), ' \t\u00a0"') for column in table.columns]
    is_filled = np.array([np.asarray(pc.not_equal(column, "")) for column in columns])
    if (has_more := is_filled[width:].any(axis=0)).any():
        raise _other_width(path, lines[has_more.argmax()], width, delimiter)
    kept = is_filled.any(axis=0)
    return [column.filter(kept) for column in columns[:width]], lines[kept]


def _other_width(path: Path, line: int, width: int, delimiter: str) -> ValueError:
    return ValueError(
        f"{path}, row {line}: this row does not have one cell for each of the {width} columns; put quotes "
        f"around any value that contains {delimiter!r}, and delete any note"
    )


def _values(texts: pa.Array, like: Table) -> np.ndarray | pd.Series:
    """A column's numbers, with NaN for a gap; or its text, if it has few numbers."""
    if like.decimal == ".":
        try:
            return np.asarray(texts.cast(pa.float64()))  # The usual case, and far quicker than what follows.
        except pa.ArrowInvalid:
            pass
    cells = Cells.of(texts, 1, like.cells.delimiter)
    is_known = ~(cells.is_missing | np.asarray(pc.is_in(pc.utf8_lower(cells.texts), pa.array(GAPS))))[
        cells.codes[:, 0]
    ]
    known = Table(like.path, cells, like.header, cells.codes, like.lines, like.decimal).select(is_known)
    if is_known.any() and not known.numeric_columns():
        return texts.to_pandas()
    values = np.full(len(texts), np.nan)
    values[is_known] = known.numbers(0) if is_known.any() else []
    return values


def _as_numbers_if_no_text_is_lost(labels: pd.Series) -> pd.Series:
    """So that the labels 3 and 5 are numbers, as in a data frame, but 01 and 1.10 stay as they are."""
    texts = pd.Series(labels.unique())
    numbers = pd.to_numeric(texts, errors="coerce")
    is_exact = numbers.notna().all() and (numbers.map(str) == texts).all()
    return labels.map(dict(zip(texts, numbers, strict=True))) if is_exact else labels
