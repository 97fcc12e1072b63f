"""Writing a table as CSV."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table that a spreadsheet opens with its text intact, and never runs as a formula."""

    def as_text(cell: Any) -> Any:
        if isinstance(cell, np.ndarray):
            return str(cell.tolist())
        # Any start but a letter may be read as a formula, a number or a date. So may these words.
        risky = (
            isinstance(cell, str) and cell and (not cell[0].isalpha() or cell.lower() in ("true", "false"))
        )
        return f"'{cell}" if risky else cell

    texts: dict[Any, Any] = {
        name: table[name].astype(object).map(as_text)
        for name in table
        if not pd.api.types.is_numeric_dtype(table[name])
    }
    # The writer quotes only the line breaks that are in its line end, so that must have both.
    table.assign(**texts).rename(columns=as_text).to_csv(
        path, index=False, encoding="utf-8-sig", errors="backslashreplace", lineterminator="\r\n"
    )
