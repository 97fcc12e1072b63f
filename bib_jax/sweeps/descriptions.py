"""A part as plain data, by which a store recognises it."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bib_jax.inputs import checks
from bib_jax.inputs.parts import set_fields
from bib_jax.inputs.tables import digest

_LONGEST_LISTED = 1_000
Fields = Callable[[Any], dict[str, Any]]
"""From a dataclass to those of its fields that count as its content."""


def kind_of(cls: type) -> str:
    """A class as a study names it: in snake case if built in, else as `package.module:Class`."""
    if cls.__module__.partition(".")[0] != "bib_jax":
        return f"{cls.__module__}:{cls.__qualname__}"
    return snake_case(cls.__name__)


@functools.cache
def snake_case(name: str) -> str:
    """`"ConservativeUCB"` as `"conservative_ucb"`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def describe(value: Any, fields: Fields = set_fields) -> Any:
    """The content of a part as JSON data.

    Fields at their default are left out, so a description stays the same when a class gains a field. Older
    releases left out other ones, and `fields` can do as they did.
    """

    def inner(item: Any) -> Any:
        return describe(item, fields)

    if value is None or type(value) in (bool, int, float, str):
        return value
    if hasattr(value, "fingerprint"):
        return value.fingerprint()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {"kind": kind_of(type(value))} | inner(fields(value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        values = np.asarray(value)
        if values.size <= _LONGEST_LISTED:
            return values.tolist()
        return {"shape": list(values.shape), "sha256": digest(values)}
    if isinstance(value, list | tuple | range):
        return [inner(item) for item in value]
    if isinstance(value, dict):
        return {str(name): inner(item) for name, item in value.items()}
    if isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    checks.refuse("a stored field", value, "a number, text, array, named function or dataclass")
