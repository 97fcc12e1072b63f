"""Finding the table among a file's cells: under titles, between repeated headers, and above totals."""

import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np

from bib_jax.files.cells import Cells, folded
from bib_jax.files.table import Table

_HEADER_WITHIN_ROWS = 100
_MOST_HEADERS = 100
_UNIT = r"[^\pL\pN]*|\(\D*\)|\[\D*\]"
_TOTAL = r"((grand |sub)?totals?|sum|overall|average|mean|all)\s*:?"
_SURE_TOTAL = r"(grand |sub)?total\s*:?"


def header_row(cells: Cells, wanted: Collection[str]) -> int | None:
    """The first row of names with numbers under it. A row with more of the `wanted` names is preferred."""
    rows = np.flatnonzero(cells.codes.any(axis=1))[:_HEADER_WITHIN_ROWS]
    rows = rows[~cells.matching(_UNIT)[cells.codes[rows]].all(axis=1)]
    numbers = cells.is_number[cells.codes[rows]]
    named = ~cells.is_missing[cells.codes[rows]] & ~numbers
    names = [set(map(folded, cells.text(cells.codes[row]))) - {""} for row in rows]
    hits = [len(row & set(map(folded, wanted))) for row in names]

    candidates, block = [], list[int]()
    for index, numeric in enumerate(numbers):
        if not numeric.any():
            block.append(index)
            continue
        # A row that names none of the numbers under it is data with its values missing, or a note.
        block = [above for above in block if (named[above] & numeric).any()]
        candidates += [max(reversed(block), key=hits.__getitem__)] if block else []
        block = []
    if not candidates:  # Unless its columns are named by numbers, as a matrix's are.
        return next((int(row) for row, count in zip(rows[:-1], hits, strict=False) if count), None)
    # A title has fewer cells than the header; a bad row further down has no more.
    best = max(candidates, key=lambda index: (hits[index], len(names[index])))
    best = next(index for index in candidates if _same_table(names[index], names[best]))
    all_numbers = ~named[:best].any(axis=1) & (numbers[:best].sum(axis=1) >= len(names[best]))
    # With data above it, it is a bad row in a file without a header.
    return None if all_numbers.any() else int(rows[best])


def _same_table(first: set[str], second: set[str]) -> bool:
    return first == second or (min(len(first), len(second)) > 1 and bool(first & second))


def table_under(cells: Cells, header: int, path: Path, decimal: str | None, first_line: int = 1) -> Table:
    """The rows under a header. Where a later header has other columns, they are matched by name."""
    codes, lines = cells.codes[header:], np.arange(header, len(cells.codes)) + first_line
    numeric, filled = cells.is_number[codes].any(axis=1), codes.any(axis=1)
    units = (np.cumsum(numeric) == 0) & cells.matching(_UNIT)[codes].all(axis=1)
    fence = cells.matching("```")[codes[:, 0]]  # The end of a table that was copied from Markdown.
    kept = (filled & ~units & ~fence) | (lines == lines[0])
    codes, lines, numeric = codes[kept], lines[kept], numeric[kept]

    own = np.unique(codes[0][codes[0] > 0])
    shares_a_name = np.isin(codes, own).any(axis=1) & ((codes > 0).sum(axis=1) >= min(len(own), 2))
    is_header = (shares_a_name & ~numeric) | (codes == codes[0]).all(axis=1)
    headers, kind = np.unique(codes[is_header], axis=0, return_inverse=True)
    if len(headers) > _MOST_HEADERS:
        raise ValueError(f"{path} has more than {_MOST_HEADERS} different header rows")
    governed_by = kind.ravel()[np.cumsum(is_header) - 1]

    columns: dict[tuple[str, int], int] = {}
    titles: list[str] = []
    blocks = []
    for index in dict.fromkeys(kind.ravel().tolist()):
        rows = np.flatnonzero((governed_by == index) & ~is_header)
        names = cells.text(np.trim_zeros(headers[index], "b"))
        _check_width(cells, codes[rows], lines[rows], len(names), path)
        names += [""] * len(np.trim_zeros(codes[rows, len(names) :].any(axis=0), "b"))
        seen: dict[str, int] = {}
        places = []
        for name in names:
            key = folded(name)
            seen[key] = seen.get(key, 0) + 1
            places.append(columns.setdefault((key, seen[key]), len(columns)))
            titles += [name] * (len(columns) - len(titles))
        blocks.append((rows, places))
    merged = np.zeros((len(codes), len(titles)), np.int32)
    for rows, places in blocks:
        merged[rows[:, None], places] = codes[rows, : len(places)]

    above = cells.codes[:header]
    if (cells.is_number[above].sum(axis=1) > 1).sum() > 1:
        warnings.warn(f"{path}: left out the numbers above the header in row {lines[0]}", stacklevel=2)
    return Table(path, cells, titles, merged[~is_header], lines[~is_header], decimal)


def _check_width(cells: Cells, codes: np.ndarray, lines: np.ndarray, width: int, path: Path) -> None:
    """In text, a cell just past the last name may have been pushed there. Any other is a note."""
    extra = codes[:, width : width + bool(cells.delimiter)]
    for row in np.flatnonzero(extra.any(axis=1) & ~cells.matching(_SURE_TOTAL)[extra].any(axis=1))[:1]:
        raise ValueError(
            f"{path}, row {lines[row]}: {len(np.trim_zeros(codes[row], 'b'))} cells under {width} column "
            f"names; put quotes around any value that contains {cells.delimiter!r}"
        )


def without_totals(table: Table) -> Table:
    """A total is known by its label, or in any language by being the sum of the rows above."""
    codes, cells = table.codes, table.cells
    if len(codes) < 3:
        return table
    labels = codes[np.arange(len(codes)), (codes > 0).argmax(axis=1)]
    # A label that most rows have says what kind they are. "mean" or "all" may also be an arm's name.
    is_total = cells.matching(_TOTAL)[labels] & (2 * np.bincount(labels)[labels] < len(labels))
    at_the_end = np.logical_and.accumulate(is_total[::-1])[::-1]
    is_total = at_the_end | (is_total & cells.matching(_SURE_TOTAL)[labels])
    is_total |= cells.matching(_SURE_TOTAL)[codes[:, [not name for name in table.header]]].any(axis=1)

    values = cells.values[0][codes[:, cells.is_number[codes[-1]]]]
    is_sum = np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-6, atol=0) and values[-1].all()
    lacks_a_label = codes[:-1, 0].all() and not codes[-1, 0]
    has_a_label = not cells.is_number[codes[-1, 0]]
    is_total[-1] |= is_sum and values.shape[1] >= (1 if lacks_a_label else 2) and has_a_label
    return table.without(is_total, "it is a total of other rows")
