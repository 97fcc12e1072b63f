"""What a rule for a primitive handles, and how the kernel refuses all else."""

import linecache
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from bib_jax.backends.interface import UnsupportedError

BOOLEAN, KEYS, FLOATS = frozenset({"bool"}), frozenset({"key<fry>"}), frozenset({"float32", "float64"})
SIGNED, UNSIGNED = (frozenset(f"{kind}{bits}" for bits in (8, 16, 32, 64)) for kind in ("int", "uint"))
INTEGERS = SIGNED | UNSIGNED
NUMBERS, BITS = INTEGERS | FLOATS, INTEGERS | BOOLEAN
ORDERED = NUMBERS | BOOLEAN
ALL_TYPES = ORDERED | KEYS

Test = Callable[[Any], bool]
_HINTS = frozenset(
    {"sharding", "out_sharding", "weak_type", "unroll", "indices_are_sorted", "unique_indices"}
)
"""Parameters that change no value."""
_LIBRARIES = tuple(f"{path}{os.sep}" for path in (*jax.__path__, *eqx.__path__, Path(__file__).parents[2]))


def anything(value: Any) -> bool:
    """The test of a parameter whose every value is handled."""
    return True


def named(*names: str) -> Test:
    """The test of a parameter that must be one of these members of an enumeration."""
    return lambda value: getattr(value, "name", None) in names


class Rule:
    """How to compile one primitive, and for which inputs that is right.

    Args:
        lower: `lower(shape, *operands, **parameters)` gives an `Array`; or a list of them, from a list of
            shapes.
        types: those that an operand may have.
        unused: parameters that `lower` does not need, as when the result's shape or type repeats them.
        tests: for each parameter that `lower` takes, whether it handles a value. Any other parameter must
            be None, since a later JAX may add one that changes what the primitive means.
    """

    def __init__(
        self, lower: Callable[..., Any], types: frozenset[str], unused: Collection[str] = (), /, **tests: Test
    ) -> None:
        self.lower, self.types, self.unused, self.tests = lower, types, unused, tests

    def arguments(self, equation: Any) -> dict[str, Any]:
        """The parameters to give to `lower`. Raises `UnsupportedError` if the rule does not cover them."""
        primitive = f"the primitive {equation.primitive.name}"
        for operand in equation.invars:
            if (dtype := str(getattr(operand.aval, "dtype", operand.aval))) not in self.types:
                raise UnsupportedError(f"{primitive} on the type {dtype}")
        for name, value in equation.params.items():
            is_idle = value is None or name in self.unused or name in _HINTS
            if not (self.tests[name](value) if name in self.tests else is_idle):
                raise UnsupportedError(f"the parameter {name} of {primitive} with the value {value}")
        return {name: value for name, value in equation.params.items() if name in self.tests}


def dtype_of(array: Any) -> np.dtype:
    """The type of the nodes that hold an array's elements."""
    name = str(getattr(array, "dtype", array))
    if name not in ALL_TYPES:
        raise UnsupportedError(f"the type {name}")
    return np.dtype(np.uint64 if name in KEYS else name)


def users_line(equation: Any) -> str | None:
    """The line of the user's code that made an equation, or None if a library's own function made it."""
    traceback = equation.source_info.traceback
    for frame in traceback.frames if traceback else ():
        path, number = frame.file_name, frame.line_num
        if not path.startswith(_LIBRARIES) and os.path.dirname(path) != os.path.dirname(linecache.__file__):
            code = linecache.getline(path, number).strip()
            return f"line {number} of {os.path.basename(path)}" + (f": `{code}`" if code else "")
    return None
