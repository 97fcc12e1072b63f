"""Input checks. Each returns its value in normal form, or raises a ValueError that names the field, the value
and what is allowed. A traced number cannot be inspected, so it becomes NaN if it is out of range."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bib_jax.inputs import limits, plain_checks
from bib_jax.inputs.plain_checks import choice as choice
from bib_jax.inputs.plain_checks import flag as flag
from bib_jax.inputs.plain_checks import refuse as refuse
from bib_jax.inputs.plain_checks import suggestion as suggestion
from bib_jax.numerics.precision import is_traced


@jax.tree_util.register_static
class Name(str):
    """A string that `jit` treats as static, for a field that holds either a name or a number."""

    __slots__ = ()


@jax.tree_util.register_static
class Count(int):
    """An integer that `jit` treats as static, for a field that holds either a count or an array."""


def integer(name: str, value: Any, low: int, high: int) -> int:
    """A concrete whole number in [low, high]; `1e6` counts as one."""
    if is_traced(value):
        raise ValueError(f"{name} must be a static Python integer, got a traced value")
    return plain_checks.integer(name, value, low, high)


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
    if not is_traced(value):
        return plain_checks.array(name, value, ranks, low, high, above=above)
    traced = jnp.asarray(value, dtype=float)
    if traced.ndim not in ranks:
        refuse(name, f"shape {traced.shape}", plain_checks.describe_arrays(ranks, low, high, above))
    low, high = float(low), float(high)  # JAX would take a large integer for an int32.
    return nan_unless(((traced > low) if above else (traced >= low)) & (traced <= high), traced)


def nan_unless(valid: Any, value: Any) -> Any:
    """The value where it is `valid`. Elsewhere both it and its gradient are NaN."""
    return value * jnp.where(valid, 1.0, jnp.nan)


def number(
    name: str,
    value: Any,
    low: float = -limits.MAX_MAGNITUDE,
    high: float = limits.MAX_MAGNITUDE,
    *,
    above: bool = False,
) -> Any:
    """One number in [low, high], or (low, high] if `above`: a float, unless it is traced."""
    return array(name, value, (0,), low, high, above=above)


def instance(name: str, value: Any, kind: type) -> Any:
    """An object of the given class."""
    if not isinstance(value, kind):
        hint = "; add () to make an instance" if isinstance(value, type) else ""
        refuse(name, value, f"an instance of bib_jax.{kind.__name__}", hint)
    return value


def horizon(value: Any) -> int:
    """A number of rounds."""
    return integer("horizon", value, 1, limits.MAX_HORIZON)


def real_horizon(value: Any) -> Any:
    """A number of rounds as a float, for a formula. It may be traced."""
    if not is_traced(value):
        return float(horizon(value))
    if getattr(value, "dtype", None) in (np.int32, np.uint32):
        raise ValueError(
            "JAX has made this horizon a 32-bit integer, which may have wrapped around; pass it as a float, "
            "as in horizons.astype(float)"
        )
    return number("horizon", value, 1, limits.MAX_HORIZON)


def on_host(function: str, pure: str, *arguments: Any) -> None:
    """Refuse the traced arguments of a function that runs from the host, and name the `pure` one to use."""
    if is_traced(arguments):
        raise ValueError(
            f"{function} runs from the host, so it cannot be under jit, vmap or grad; there, use {pure}"
        )


def retrainings(value: Any) -> int:
    """A number of retrainings."""
    return integer("retrainings", value, 0, limits.MAX_RETRAININGS)


def runs(value: Any) -> int:
    """A number of runs."""
    return integer("runs", value, 1, limits.MAX_RUNS)


def seed(value: Any) -> int:
    """A seed, all 64 bits of which count."""
    return integer("seed", value, 0, 2**64 - 1)
