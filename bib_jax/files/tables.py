"""The one reader of tables: learning curves, backtests, arm tables and reward tables."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bib_jax.files import formats
from bib_jax.files.cells import Cells, folded
from bib_jax.files.layout import header_row, table_under, without_totals
from bib_jax.files.numbers import MARKS
from bib_jax.files.table import Table
from bib_jax.files.text import decoded, read_bytes
from bib_jax.inputs import plain_checks

_SAMPLED_ROWS, _FEW_ROWS = 1000, 5


def read_table(
    source: str | Path | pd.DataFrame,
    decimal: str | None = None,
    wanted: Collection[str] = (),
    sheet: str | None = None,
    where: Mapping[str, Any] | None = None,
) -> Table:
    """A table with a header row, from CSV, `.xlsx`, JSON records or a data frame.

    `wanted` are column names that the caller will ask for, which help to tell the header from a title.
    Totals are looked for only among the rows that `where` keeps, so a group that is called "all" stays.
    """
    return without_totals(all_rows(source, decimal, [*wanted, *(where or ())], sheet).where(where or {}))


def all_rows(
    source: str | Path | pd.DataFrame, decimal: str | None, wanted: Collection[str], sheet: str | None
) -> Table:
    """As `read_table`, with any totals still in it."""
    decimal = None if decimal is None else plain_checks.choice("decimal", decimal, MARKS)
    if isinstance(source, pd.DataFrame):
        path = Path("the table")
        return table_under(formats.frame_cells(source), 0, path, decimal, first_line=0)
    if not isinstance(source, str | Path):
        plain_checks.refuse("the table", source, "a file's path or a data frame")
    path = Path(source)
    data = read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        return _from_workbook(data, path, decimal, wanted, sheet)
    if sheet is not None:
        plain_checks.refuse("sheet", sheet, f"left out, since {path} is no workbook")
    text = decoded(data, path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith('{"'):
        return table_under(
            formats.frame_cells(formats.json_frame(text, path)), 0, path, decimal, first_line=0
        )
    return dataclasses.replace(_from_csv(text, path, decimal, wanted), ends_mid_line=text[-1] != "\n")


def csv_layout(text: str, path: Path, wanted: Collection[str]) -> tuple[Cells, int]:
    """The first rows' cells, which know their delimiter, and the place of the header among those rows."""
    found = []
    # Tabs and semicolons come first, because a comma may also be part of a number.
    for delimiter in "\t;,":
        with contextlib.suppress(pd.errors.ParserError):
            top = formats.csv_cells(text, delimiter, path, _SAMPLED_ROWS)
            if (header := header_row(top, wanted)) is not None:
                found.append((top, header))
    if not found:
        raise ValueError(f"{path} has no header row of names with numbers under it, or has an unclosed quote")
    return next(((top, header) for top, header in found if top.codes[header, 1:].any()), found[0])


def _from_csv(text: str, path: Path, decimal: str | None, wanted: Collection[str]) -> Table:
    top, header = csv_layout(text, path, wanted)
    try:
        return table_under(formats.csv_cells(text, top.delimiter, path), header, path, decimal)
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} is not valid CSV: {error}") from None


def _from_workbook(
    data: bytes, path: Path, decimal: str | None, wanted: Collection[str], sheet: str | None
) -> Table:
    sheets = formats.workbook_cells(data, path)
    names = list(sheets) if sheet is None else [plain_checks.choice("sheet", sheet, sheets)]
    headers = {name: row for name in names if (row := header_row(sheets[name], wanted)) is not None}
    if not headers:
        raise ValueError(f"{path} has no sheet with a header row of names and numbers under it")

    def fitness(name: str) -> tuple[int, bool]:
        """Notes and summaries lack the wanted columns; or if none is wanted, they have few rows."""
        cells = sheets[name]
        hits = len(set(map(folded, cells.text(cells.codes[headers[name]]))) & set(map(folded, wanted)))
        return hits, not hits and cells.is_number[cells.codes].any(axis=1).sum() >= _FEW_ROWS

    best, *rivals = [name for name in headers if fitness(name) == max(map(fitness, headers))]
    if rivals:
        raise ValueError(f"{path} has several sheets of numbers, {[best, *rivals]}; choose one with --sheet")
    return table_under(sheets[best], headers[best], path, decimal)
