"""The checks of concrete values. They import no JAX, so that commands which need none start quickly.

Each returns its value in normal form, or raises a ValueError that names the field, the value and what is
allowed.
"""

import difflib
import functools
import math
import numbers
import reprlib
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from bib_jax.inputs import limits


def refuse(name: str, value: Any, allowed: str, hint: str = "") -> NoReturn:
    """Raise the package's standard error."""
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) and value.size < 100 else value
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = 80
    raise ValueError(f"{name} must be {allowed}, got {shown.repr(plain)}{hint}")


def suggestion(word: Any, options: Iterable[str]) -> str:
    """`"; did you mean 'x'?"` if an option is close to `word`, else the empty string."""
    close = difflib.get_close_matches(str(word).lower(), list(options), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    """One of a few names."""
    options = list(options)
    if not isinstance(value, str) or value not in options:
        refuse(name, value, "one of " + ", ".join(map(repr, options)), suggestion(value, options))
    return str(value)


def flag(name: str, value: Any) -> bool:
    """True or false."""
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "true or false")
    return bool(value)


def integer(name: str, value: Any, low: int, high: int) -> int:
    """A concrete whole number in [low, high]; `1e6` counts as one."""
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    is_number = isinstance(plain, numbers.Real) and not isinstance(plain, bool)
    if not (is_number and low <= plain <= high and plain == math.floor(plain)):
        refuse(name, value, f"a whole number from {low:,} to {high:,}")
    return int(plain)


def array(
    name: str,
    value: Any,
    ranks: tuple[int, ...],
    low: float = -limits.MAX_MAGNITUDE,
    high: float = limits.MAX_MAGNITUDE,
    *,
    above: bool = False,
) -> Any:
    """Numbers in [low, high], or (low, high] if `above`: a float, or a read-only float64 array."""
    allowed = describe_arrays(ranks, low, high, above)
    try:
        given = np.asarray(value)
    except (ValueError, TypeError):
        refuse(name, value, f"{allowed}, with rows of one length" if 2 in ranks else allowed)
    if given.dtype.kind not in "iuf" or given.ndim not in ranks:
        refuse(name, value, allowed)
    # A table that was checked before keeps its identity, so that a grid's points can share it.
    values = given.astype(np.float64, copy=given.ndim < 2 or given.flags.writeable)
    inside = ((values > low) if above else (values >= low)) & (values <= high)
    if not inside.all():
        place = np.argwhere(~inside)[0].tolist()
        refuse(
            name, values[tuple(place)], allowed, f" at index {', '.join(map(str, place))}" if place else ""
        )
    values.flags.writeable = False
    return values if values.ndim else float(values)


def number(
    name: str,
    value: Any,
    low: float = -limits.MAX_MAGNITUDE,
    high: float = limits.MAX_MAGNITUDE,
    *,
    above: bool = False,
) -> Any:
    """One number in [low, high], or (low, high] if `above`: a float."""
    return array(name, value, (0,), low, high, above=above)


@functools.lru_cache
def describe_arrays(ranks: tuple[int, ...], low: float, high: float, above: bool) -> str:
    """What `array` allows, for a message."""
    kinds = " or ".join(("a number", "a list of numbers", "a table of numbers")[rank] for rank in ranks)
    return f"{kinds} in {'(' if above else '['}{low:g}, {high:g}]"
