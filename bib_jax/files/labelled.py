"""A CSV file of features and labels. It may be far larger than the tables that `tables.py` reads."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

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
        table = csv.read_csv(
            path,
            csv.ReadOptions(encoding=encoding_of(sample)),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            csv.ConvertOptions(
                column_types={label: pa.string()},
                decimal_point="," if delimiter == ";" and "." not in body else ".",
            ),
        )
    except (OSError, UnicodeError, pa.ArrowInvalid) as error:
        raise ValueError(f"cannot read {path} as CSV with a header row: {error}") from None
    frame = table.to_pandas().rename(columns=str.strip).set_axis(pd.RangeIndex(2, len(table) + 2))
    # pandas saves its row numbers under no name, and they are no feature.
    frame = frame.loc[:, ~frame.columns.str.fullmatch(r"|Unnamed: \d+")]
    if list(frame.columns).count(label) == 1:
        frame[label] = _as_numbers_if_all_are(frame[label].astype(str).str.strip())
    return frame


def _as_numbers_if_all_are(labels: pd.Series) -> pd.Series:
    """So that 10 comes after 9. A label such as `NA` or `None` among words stays a word."""
    numbers = pd.to_numeric(labels, errors="coerce")
    is_gap = labels.str.lower().isin(["", "na", "n/a", "#n/a", "nan", "null"])
    return numbers if (numbers.notna() | is_gap).all() else labels
