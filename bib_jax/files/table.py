"""A table of named columns, and the numbers in them."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bib_jax.files.cells import Cells, folded
from bib_jax.files.numbers import MARKS, readings
from bib_jax.inputs import plain_checks

_LISTED = 10


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's `header`, and the rows under it: their `codes` in `cells`, and their `lines` in the file."""

    path: Path
    cells: Cells
    header: list[str]
    codes: np.ndarray
    lines: np.ndarray
    decimal: str | None
    ends_mid_line: bool = False

    def name(self, column: int) -> str:
        """A column's name, or `column 1` if it has none."""
        return self.header[column] or f"column {column + 1}"

    def is_named(self, column: int) -> bool:
        """pandas gives its index no name, or `Unnamed: 0` when it is read and saved again."""
        return bool(self.header[column]) and not self.header[column].startswith("Unnamed: ")

    def numeric_columns(self) -> list[int]:
        """Those that hold mostly numbers, so that one bad cell is reported and not hidden."""
        numbers = self.cells.is_number[self.codes].sum(axis=0)
        present = (~self.cells.is_missing)[self.codes].sum(axis=0)
        return np.flatnonzero((numbers > 0) & (2 * numbers >= present)).tolist()

    def find(self, *names: str) -> list[int]:
        """The columns with any of these names, whatever their case and spacing."""
        return [index for index in range(len(self.header)) if folded(self.name(index)) in map(folded, names)]

    def column(self, name: str, option: str = "") -> int:
        """The one column with this name. The command's `option` can name another."""
        found = self.find(name)
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}; rename all but one")
        if not found:
            hint = plain_checks.suggestion(name, self.header) or (option and f"; name one with {option}")
            raise ValueError(f"{self.path} has no column {name!r}; its columns are {self.listed()}{hint}")
        return found[0]

    def listed(self, columns: Sequence[int] | None = None) -> str:
        """Column names, for a message."""
        return listing([repr(self.name(one)) for one in columns or range(len(self.header))], 40)

    def distinct(self, column: int) -> list[str]:
        """A column's texts, each once, in the file's order."""
        codes, first = np.unique(self.codes[:, column], return_index=True)
        return self.cells.text(codes[np.argsort(first)])

    def where(self, conditions: Mapping[str, Any]) -> Self:
        """The rows in which each named column holds its value: the same text, or the same number."""
        table = self
        for name, value in conditions.items():
            column, text = table.column(name), str(value).strip()
            codes = np.unique(table.codes[:, column])
            texts = np.array(self.cells.text(codes), object)
            number = readings(pa.array([text]))
            same = (texts == text) | (self.cells.values[:, codes] == number).any(axis=0)
            same = same if same.any() else np.array([folded(one) == folded(text) for one in texts], bool)
            if not same.any():
                known = listing(list(map(repr, table.distinct(column))))
                raise ValueError(f"{self.path} has no row where {name!r} is {text!r}; its values are {known}")
            table = table.select(np.isin(table.codes[:, column], codes[same]))
        return table

    def select(self, rows: np.ndarray) -> Self:
        """Only these rows."""
        return dataclasses.replace(self, codes=self.codes[rows], lines=self.lines[rows])

    def without(self, rows: np.ndarray, cause: str) -> Self:
        """Less the rows of this mask, with a warning if there are any."""
        if not rows.any():
            return self
        shown = f"row{'s' * int(rows.sum() > 1)} {listing(self.lines[rows])}"
        warnings.warn(f"{self.path}: left out {shown}: {cause}", stacklevel=2)
        return self.select(~rows)

    def filled(self, columns: Sequence[int]) -> Self:
        """Less the rows that lack a value in one of these columns, with a warning."""
        table = self
        for column in columns:
            codes = table.codes[:, column]
            missing = self.cells.is_missing[codes]
            words = (repr(word) if word else "empty" for word in self.cells.text(np.unique(codes[missing])))
            table = table.without(missing, f"{self.name(column)!r} is {' or '.join(words)}")
        return table

    def numbers(self, column: int) -> np.ndarray:
        """A column's values, under the one decimal mark that suits them all."""
        codes = self.codes[:, column]
        values = self.cells.values[:, codes]
        self.require_computed(column)
        self.require(self.cells.is_number[codes], column, "is not a number")
        allowed = np.array([self.decimal in (None, mark) for mark in MARKS])
        suits = np.logical_and.accumulate(np.column_stack([allowed, ~np.isnan(values)]), axis=1)
        last_suited = MARKS[suits[:, suits.any(axis=0)][:, -1].argmax()]
        self.require(
            suits[0, 1:] | suits[1, 1:], column, f"does not use the column's decimal mark {last_suited!r}"
        )
        marks = suits[:, -1]
        if marks.all() and (differs := values[0] != values[1]).any():
            row = differs.argmax()
            marks = self.marks_in_use()
            if (
                not marks.any()
                and "," not in self.cells.text([codes[row]])[0]
                and self.cells.delimiter != ";"
            ):
                marks = np.array([True, False])
            options = f"could be {values[0, row]:g} or {values[1, row]:g}"
            advice = "add a decimal to one cell, or give --decimal (in a study, `decimal`)"
            self.require(~differs | (marks.sum() == 1), column, f"{options}; {advice}")
        return values[marks.argmax()]

    def require(self, valid: np.ndarray, column: int, cause: str) -> None:
        """Raise an error about the column's first cell that is not valid."""
        if not valid.all():
            (text,) = self.cells.text([self.codes[valid.argmin(), column]])
            place = f"{self.path}, row {self.lines[valid.argmin()]}, column {self.name(column)!r}"
            raise ValueError(f"{place}: {text[:40]!r} {cause}")

    def require_computed(self, column: int) -> None:
        """Raise an error if the column holds a workbook's formulas, in place of their values."""
        advice = "is a formula that was never computed; open the workbook and save it again"
        self.require(~self.cells.is_formula[self.codes[:, column]], column, advice)

    def marks_in_use(self) -> np.ndarray:
        """For each decimal mark, whether some cell of the table can only be read with it."""
        valid = ~np.isnan(self.cells.values)
        return np.array([only[self.codes].any() for only in valid & ~valid[::-1]])


def listing(items: Any, most: int = _LISTED) -> str:
    """The first few of a sequence, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
