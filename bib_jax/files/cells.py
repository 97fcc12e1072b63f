"""A file's cells, before any of them is known to be a name or a value."""

import dataclasses
import functools
import re
import unicodedata
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bib_jax.files.numbers import are_missing, readings

_WRAPPING = "\"'“”\u200b\ufeff"


@dataclasses.dataclass(frozen=True)
class Cells:
    """Each distinct text is kept and parsed once, so that a large file is quick to read.

    Attributes:
        codes: each cell's index in `texts`; shape (rows, columns). The empty text has index 0.
        texts: the distinct texts, without spaces or quotes around them.
        delimiter: what separated the cells, if the file was text.
    """

    codes: np.ndarray
    texts: pa.Array
    delimiter: str

    @classmethod
    def of(cls, texts: pa.Array, width: int, delimiter: str) -> Self:
        """From the text of each cell, row by row."""
        texts = pc.utf8_trim_whitespace(pc.utf8_trim(pc.utf8_trim_whitespace(texts), _WRAPPING))
        encoded = pa.concat_arrays([pa.array([""], texts.type), texts.fill_null("")]).dictionary_encode()
        return cls(encoded.indices[1:].to_numpy().reshape(-1, width), encoded.dictionary, delimiter)

    @functools.cached_property
    def values(self) -> np.ndarray:
        """Each text's value under each decimal mark, or NaN; shape (2, texts)."""
        return readings(self.texts)

    @functools.cached_property
    def is_number(self) -> np.ndarray:
        """For each text."""
        return ~np.isnan(self.values).all(axis=0)

    @functools.cached_property
    def is_missing(self) -> np.ndarray:
        """For each text."""
        return are_missing(self.texts)

    @functools.cached_property
    def is_formula(self) -> np.ndarray:
        """For each text."""
        return np.asarray(pc.starts_with(self.texts, "=")) & (not self.delimiter)

    def matching(self, pattern: str) -> np.ndarray:
        """For each text, whether the whole of it matches, in any case."""
        return np.asarray(pc.match_substring_regex(self.texts, f"^(?:{pattern})$", ignore_case=True))

    def text(self, codes: Any) -> list[str]:
        """The texts with these codes."""
        return self.texts.take(np.asarray(codes, int)).to_pylist()


def folded(name: str) -> str:
    """A name without its case and spacing: `valLoss` stays one word, and `Val_Loss` is `val loss`."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def words(name: str) -> set[str]:
    """The words of a name such as `eval/top1Accuracy`, in lower case."""
    return set(re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name))))
