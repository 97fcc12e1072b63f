"""Tables and lists as plain text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bib_jax.files.escaping import printable

_MOST_ROWS, _MOST_ITEMS, _WIDEST_LIST = 100, 8, 48


def table_lines(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Aligned columns, under the first row's keys."""
    from rich import console, table, text

    if not rows:
        return
    heads = (table.Column(text.Text(printable(name)), no_wrap=True) for name in rows[0])
    aligned = table.Table(*heads, box=None, padding=(0, 2, 0, 0), header_style="")
    for row in rows[:_MOST_ROWS]:
        aligned.add_row(*(text.Text(cell(value)) for value in row.values()))
    for line in console.Console(width=10**6, force_jupyter=False).render_lines(aligned, pad=False):
        yield "".join(piece.text for piece in line).rstrip()
    if len(rows) > _MOST_ROWS:
        yield f"... and {len(rows) - _MOST_ROWS:,} more rows; --json has them all"


def few(items: Sequence[Any]) -> str:
    """A schedule's days or periods. If they are many or long, only the first few are shown."""
    names = list(map(str, items))
    if len(names) < 2 or (len(names) <= _MOST_ITEMS and len(", ".join(names)) <= _WIDEST_LIST):
        return ", ".join(names) or "none"
    shortened = [
        f"{', '.join(names[:count])}, ... ({len(names):,} in all)" for count in range(1, min(len(names), 6))
    ]
    return max((one for one in shortened if len(one) <= _WIDEST_LIST), key=len, default=shortened[0])


def cell(value: Any) -> str:
    """A value as a table shows it."""
    if isinstance(value, list):
        return "  ".join(map(cell, value)) or "none"
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return printable(value)
