"""Knowing dates by how they are written, whatever their column is called."""

import re
import warnings
from collections.abc import Sequence

import pandas as pd

_YEAR = r"(?:19|20)\d\d"
_COMPACT = {rf"{_YEAR}\d{{4}}": "%Y%m%d", rf"{_YEAR}\d\d": "%Y%m"}
_WEEK = rf"{_YEAR}-?W\d\d"
_DATE_LIKE = rf".*(?:\b{_YEAR}\b.*\w|\w.*\b{_YEAR}\b|\d[-/.]\w+[-/.]\d).*"
"""A year beside something else, or three parts. Without this, pandas would take `May` or `3rd` for a date."""


def date_readings(texts: Sequence[str]) -> list[pd.Series]:
    """The texts as dates, with NaT for any that is none. If they could be read with the month first or with
    the day first, there are two readings. A time zone is ignored, so a day stays the one that is written."""
    written = pd.Series(texts, dtype=object).str.replace(
        r"(?<=:\d\d)(\.\d+)?\s*(Z|[+-]\d\d:?\d\d)$", "", regex=True
    )
    for pattern, form in _COMPACT.items():
        if (fits := written.str.fullmatch(pattern)).mean() > 0.5:
            return [pd.to_datetime(written.where(fits), format=form, errors="coerce")]
    if written.str.fullmatch(_WEEK).mean() > 0.5:
        return [pd.to_datetime(written.str.replace("-", "") + "1", format="%GW%V%u", errors="coerce")]
    written = written.where(written.str.fullmatch(_DATE_LIKE))
    has_year_first = all(re.match(_YEAR, text) for text in written.dropna())
    with warnings.catch_warnings(action="ignore"):
        readings = [
            pd.to_datetime(
                written, format="mixed", dayfirst=dayfirst, utc=True, errors="coerce"
            ).dt.tz_localize(None)
            for dayfirst in ([False] if has_year_first else [False, True])
        ]
    readings = [one.where(one.dt.year > 1000) for one in readings]
    if readings[0].equals(readings[-1]):
        return readings[:1]
    # Where a text cannot be read in the order that was asked for, pandas takes the other in silence.
    leading = pd.to_numeric(written.str.extract(r"^(\d\d?)[-/.]\d")[0])
    swaps = [
        (leading.notna() & one.notna() & (leading != part)).sum()
        for one, part in zip(readings, (readings[0].dt.month, readings[1].dt.day), strict=True)
    ]
    return [one for one, count in zip(readings, swaps, strict=True) if count == min(swaps)]
