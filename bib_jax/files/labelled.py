"""A CSV file of features and labels. It may be far larger than the tables that `tables.py` reads."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from bib_jax.files.cells import folded
from bib_jax.files.text import decoded, encoding_of

_SAMPLE_BYTES = 2**20


def read_labelled(path: Path, label: str) -> pd.DataFrame:
    """The file's named columns, indexed by their row's number, with the header as row 1.

    It may be compressed. With semicolons between the cells, a comma is a decimal mark.
    """
    try:
        with pa.input_stream(path) as stream:
            sample = stream.read(_SAMPLE_BYTES)
        sample = sample[: sample.rfind(b"\n") // 2 * 2] if len(sample) == _SAMPLE_BYTES else sample
        header, _, body = decoded(sample, path).lstrip("\n").partition("\n")
        delimiter = max(",;\t", key=header.count)
        decimal = "," if delimiter == ";" and "." not in body else "."
        table = csv.read_csv(
            path,
            csv.ReadOptions(encoding=encoding_of(sample)),
            csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=_skip_if_blank
            ),
            csv.ConvertOptions(decimal_point=decimal),
        )
    except (OSError, UnicodeError, pa.ArrowInvalid) as error:
        raise ValueError(f"cannot read {path} as CSV with a header row: {error}") from None
    names = [label if folded(name) == folded(label) else name.strip() for name in table.column_names]
    frame = table.rename_columns(names).to_pandas().set_axis(pd.RangeIndex(2, len(table) + 2))
    is_blank = (frame.isna() | frame.eq("")).all(axis=1)
    # pandas saves its row numbers under no name, and they are no feature.
    frame = frame.loc[~is_blank, ~frame.columns.str.fullmatch(r"|Unnamed: \d+")]
    if names.count(label) != 1:
        return frame
    return frame.assign(
        **{label: _as_numbers_if_all_are(frame[label].astype("string").fillna("").str.strip())}
    )


def _skip_if_blank(row: csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


def _as_numbers_if_all_are(labels: pd.Series) -> pd.Series:
    """So that 10 comes after 9. A label such as `NA` or `None` among words stays a word."""
    numbers = pd.to_numeric(labels, errors="coerce")
    is_gap = labels.str.lower().isin(["", "na", "n/a", "#n/a", "nan", "null"])
    return numbers if (numbers.notna() | is_gap).all() else labels
