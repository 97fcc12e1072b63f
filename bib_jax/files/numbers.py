"""Cells as numbers, under either decimal mark, or as missing values."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MARKS = (".", ",")
GAPS = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
"""In lower case, what people write among numbers where one is unknown."""
_SPACES = "' \u2019\u00a0\u2009\u202f"
_INFINITIES = [sign + word for sign in ("", "+", "-") for word in ("inf", "Inf", "INF", "Infinity")]


def readings(texts: pa.Array) -> np.ndarray:
    """Each text's value under each of `MARKS`, or NaN; shape (2, texts). `"1,234"` has two values."""
    texts = pc.replace_substring(texts, "\u2212", "-")
    return np.array([_values(texts, mark, other) for mark, other in (MARKS, MARKS[::-1])])


def _values(texts: pa.Array, mark: str, other: str) -> np.ndarray:
    group = f"[{other}{_SPACES}]"
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
    pattern = rf"^[+-]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]{{1,3}})?[\s\p{{Z}}]*%?$"
    valid = pc.match_substring_regex(texts, pattern)
    plain = pc.replace_substring_regex(texts.filter(valid), rf"^\+|{group}|[\s\p{{Z}}]", "")
    plain = pc.replace_substring(plain, mark, ".")
    # A percentage becomes an exponent, so that 29.38% is exactly the float 0.2938, unless it has one.
    twice = pc.match_substring_regex(plain, "[eE].*%")
    plain = pc.if_else(twice, pc.utf8_rtrim(plain, "%"), pc.replace_substring(plain, "%", "e-2"))
    values = np.full(len(texts), np.nan)
    values[np.asarray(valid)] = np.asarray(plain.cast(pa.float64())) / np.where(twice, 100, 1)
    return np.where(np.isfinite(values), values, np.nan)


def are_missing(texts: pa.Array) -> np.ndarray:
    """Whether each text is empty, infinite, or one of the words that pandas reads as a missing value."""
    (short,) = np.nonzero(pc.match_substring_regex(texts, r"^(-?1\.)?[^0-9]{0,9}$"))
    words = pd.DataFrame({"place": short, "word": texts.take(short).to_pylist()}).to_csv(index=False)
    missing = np.zeros(len(texts), bool)
    missing[short] = pd.read_csv(io.StringIO(words), dtype=str, na_values=_INFINITIES)["word"].isna()
    return missing
