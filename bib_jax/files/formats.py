"""Cells from CSV, from an Excel workbook, from JSON and from a data frame."""

import io
import json
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bib_jax.files.cells import Cells
from bib_jax.inputs import limits

_MOST_COLUMNS = limits.MAX_ARMS + 100
_MOST_CELLS, _CELLS_AT_ONCE = limits.MAX_FILE_BYTES // 2, 2**19


def csv_cells(text: str, delimiter: str, path: Path, rows: int | None = None) -> Cells:
    """All rows, or the first few. Raises pandas' ParserError if quotes do not pair up."""
    unquoted = re.sub(rf'(?<![^\n{delimiter}]) *+"(?:[^"]++|"")*+"', "", text) if '"' in text else text
    characters = np.frombuffer(unquoted.encode() + b"\n", np.uint8)
    ends = np.flatnonzero(characters[(characters == ord(delimiter)) | (characters == ord("\n"))] == ord("\n"))
    widths = np.diff(ends, prepend=-1)[:rows]
    _check_size(len(widths), width := int(widths.max()), path)
    # A first row of the full width, since pandas takes its width from there.
    pieces = pd.read_csv(
        io.BytesIO(f"-{delimiter * (width - 1)}\n{text}".encode()),
        sep=delimiter,
        header=None,
        names=range(width),
        nrows=None if rows is None else rows + 1,
        chunksize=max(_CELLS_AT_ONCE // width, 1000),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    texts = pa.concat_arrays([pa.array(piece.to_numpy().ravel(), pa.string()) for piece in pieces])[width:]
    return Cells.of(texts, width, delimiter)


def workbook_cells(data: bytes, path: Path) -> dict[str, Cells]:
    """Each visible sheet, by its name. A formula gives its last value; or its text, if no formula in its
    column was ever computed."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_FILE_BYTES:
            raise ValueError(f"unpacked, it is larger than the limit of {limits.MAX_FILE_BYTES // 2**20} MiB")
        sheets = _sheets(data, path, computed=True)
        if any(re.search(rb"<(\w+:)?f[ >]", archive.read(member)) for member in archive.infolist()):
            for name, written in _sheets(data, path, computed=False).items():
                values = sheets[name].reindex_like(written).astype(object)
                lost = (values == written) | values.isna()
                sheets[name] = values.mask(values.isna() & lost.all(), written)
    except Exception as error:  # A damaged workbook raises errors of many kinds.
        raise ValueError(f"cannot read {path} as a workbook ({error}); save it as CSV") from None
    return {name: _cells(sheet.to_numpy(object)) for name, sheet in sheets.items()}


def _sheets(data: bytes, path: Path, computed: bool) -> dict[str, pd.DataFrame]:
    """Not by pandas' reader, which would fill the whole rectangle up to one stray cell."""
    import openpyxl

    sheets = {}
    with warnings.catch_warnings(action="ignore"):  # These are about styles.
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed).worksheets:
            sheet.reset_dimensions()  # Some programs write wrong ones.
            rows = sheet.values if sheet.sheet_state == "visible" else ()
            found = [{at: value for at, value in enumerate(row) if value is not None} for row in rows]
            _check_size(len(found), len(set().union(*found)), path)
            sheets[sheet.title] = pd.DataFrame(found, dtype=object).sort_index(axis=1)
    return sheets


def frame_cells(frame: pd.DataFrame) -> Cells:
    """A row of the frame's column names, and then its rows. An index counts if it has a name, or is all
    that one column could be set against."""
    if any(name and name not in frame for name in frame.index.names) or frame.shape[1] == 1:
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    return _cells(np.vstack([frame.columns.to_numpy(object), frame.astype(object)]))


def json_frame(text: str, path: Path) -> pd.DataFrame:
    """From records, JSON Lines, a list for each column, or the `log_history` of Hugging Face's
    `trainer_state.json`. A nested key is named like `eval.loss`."""
    try:
        records = _records(text, path)
        for row in (row for row, record in enumerate(records, 1) if not isinstance(record, dict)):
            raise ValueError(f"{path}, row {row}: a record must be a JSON object with named values")
        _check_size(len(records), len(set().union(*records)), path)
        frame = pd.json_normalize(records)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON or JSON Lines: {error}") from None
    if frame.empty:
        raise ValueError(f"{path} has no records")
    lists = {
        name: pd.Series(one, dtype=object) for name, one in frame.iloc[0].items() if isinstance(one, list)
    }
    if len(frame) > 1 or not lists:
        return frame
    columns = pd.DataFrame(lists)
    has_counter = any(set(map(type, one)) == {str} and one.str.isdigit().all() for one in lists.values())
    return columns if has_counter else columns.set_axis(pd.RangeIndex(1, len(columns) + 1, name="position"))


def _records(text: str, path: Path) -> list[Any]:
    decode, lines = json.JSONDecoder(parse_int=str).decode, text.strip().split("\n")
    if len(lines) == 1 or not lines[0].rstrip().endswith("}"):
        whole = decode(text)
        whole = whole.get("log_history", [whole]) if isinstance(whole, dict) else whole
        return whole if isinstance(whole, list) else [whole]
    if not lines[-1].endswith("}") or lines[-1].count("{") > lines[-1].count("}"):
        warnings.warn(f"{path}: left out line {len(lines)}, which was cut off", stacklevel=2)
        lines.pop()
    return decode("[" + ",\n".join(filter(str.strip, lines)) + "]")


def _cells(values: np.ndarray) -> Cells:
    def text(value: Any) -> str:
        written = str(value).removesuffix(" 00:00:00").encode(errors="backslashreplace").decode()
        # 1.234 could be read as a thousand and more, but 1.2340 cannot.
        return written + "0" if isinstance(value, float) and written[-4:-3] == "." else written

    texts, present = np.full(max(values.size, 1), "", object), np.flatnonzero(pd.notna(values))
    texts[present] = [text(value) for value in values.ravel()[present]]
    return Cells.of(pa.array(texts, pa.string()), values.shape[1] if values.size else 1, delimiter="")


def _check_size(rows: int, columns: int, path: Path) -> None:
    if columns > _MOST_COLUMNS or rows * columns > _MOST_CELLS:
        raise ValueError(
            f"{path} has {rows:,} rows and {columns:,} columns, "
            f"but the limits are {_MOST_COLUMNS:,} columns and {_MOST_CELLS:,} cells"
        )
