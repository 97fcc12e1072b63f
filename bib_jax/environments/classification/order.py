"""Whether a table's rows may be shuffled.

If they are in order of time, a row's neighbours are nearly its twins. After a shuffle, a model would be
fitted to the twins of the rows that it is scored on.
"""

import numpy as np
import pandas as pd

from bib_jax.environments.classification.features import as_dates

_MOST_AGREEMENT, _STANDARD_ERRORS = 0.3, 3
"""Of Cohen's κ between neighbours' labels. Rows that come in pairs with one label have 0.5."""


def refuse_order_of_time(frame: pd.DataFrame | None, labels: np.ndarray) -> None:
    """Raise a ValueError if the rows look ordered in time. `frame` still has the columns to be dropped."""
    if sign := _sorted_dates(frame) or _agreeing_neighbours(labels):
        raise ValueError(
            f"the rows seem to be in order of time, since {sign}. Shuffling them would let a model learn "
            "from the future. Pass order='given' to keep their order, or order='shuffled' if it means nothing"
        )


def _sorted_dates(frame: pd.DataFrame | None) -> str | None:
    if frame is None:
        return None
    for name, column in [("its index", frame.index.to_series()), *frame.items()]:
        dates = as_dates(column)
        if dates is None or (dates := dates.dropna()).nunique() < 2:
            continue
        if dates.is_monotonic_increasing or dates.is_monotonic_decreasing:
            return f"{name!r} holds sorted dates (which must not be a feature: see `drop`)"
    return None


def _agreeing_neighbours(labels: np.ndarray) -> str | None:
    changes, shares = np.count_nonzero(np.diff(labels)), np.bincount(labels) / len(labels)
    if changes < len(shares):  # The table is sorted by label.
        return None
    kappa = 1 - changes / (len(labels) - 1) / (1 - shares @ shares)
    if kappa > max(_MOST_AGREEMENT, _STANDARD_ERRORS / np.sqrt(len(labels) * (len(shares) - 1))):
        return f"neighbouring rows share their label far more often than by chance (κ = {kappa:.2f})"
    return None
