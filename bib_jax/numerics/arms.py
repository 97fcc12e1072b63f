"""Operations over the arms of one run."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.numerics.random import pick_below
from bib_jax.numerics.types import Key, PerArm, Scalar

_MOST_SUMMED = 2**15
"""With more arms than this, the sum in `argmax` could overflow."""


def as_arm(number: Array) -> Array:
    """An integer as an int32. One that is too large for that stays out of range."""
    number = jnp.asarray(number)
    arm = number.astype(jnp.int32)
    return jnp.where(arm.astype(number.dtype) == number, arm, -1) if number.dtype.itemsize == 8 else arm


def one_hot(arm: Array, arms: int) -> PerArm:
    """A mask of shape (arms,) that is true at `arm`."""
    return lax.iota(jnp.int32, arms) == as_arm(arm)


def first_arm(arms: PerArm) -> Array:
    """The first arm in a mask, or the number of arms if there is none."""
    return jnp.where(arms, jnp.arange(len(arms), dtype=jnp.int32), len(arms)).min()


def value_at(values: PerArm, arm: Array) -> Array:
    """Read one arm's value. It equals `values[arm]`, and is faster in a batch of runs.

    Args:
        values: shape (arms,).
        arm: an integer scalar. An arm out of range reads 0.

    Examples:
        >>> int(bib.value_at(jnp.array([4, 5, 6]), 1))
        5
    """
    return jnp.where(one_hot(arm, len(values)), values, 0).sum(dtype=values.dtype)


def add_at(values: PerArm, arm: Array, amount: Scalar) -> PerArm:
    """Add to one arm's value. It equals `values.at[arm].add(amount)`, and is faster in a batch of runs.

    Args:
        values: shape (arms,).
        arm: an integer scalar. An arm out of range changes nothing.
        amount: a scalar.

    Examples:
        >>> bib.add_at(jnp.array([4, 5, 6]), 1, 10).tolist()
        [4, 15, 6]
    """
    return values + jnp.where(one_hot(arm, len(values)), amount, 0)


def draw_arm(weights: PerArm, below: Callable[[Array], Array]) -> tuple[Array, Array]:
    """An arm in proportion to `weights`, and their total. `below` draws evenly from 0 up to that total."""
    order = _order_of_draws(len(weights))
    sums = jnp.cumsum(weights if order is None else weights[order])
    place = (sums[:-1] <= below(sums[-1])).sum(dtype=jnp.int32)
    return place if order is None else value_at(jnp.asarray(order), place), sums[-1]


def _order_of_draws(arms: int) -> np.ndarray | None:
    """Over 24 arms are lined up as the columns of 8 rows. Any order is fair, but seeded runs depend on it."""
    order = np.arange(arms, dtype=np.int32)
    return np.append(order[: arms // 8 * 8].reshape(8, -1).T, order[arms // 8 * 8 :]) if arms > 24 else None


def argmax(values: PerArm, key: Key) -> Array:
    """The arm with the largest value, with ties broken evenly at random.

    `jnp.argmax` favours arm 0 in a tie, which biases regret, and it hides a NaN.

    Args:
        values: shape (arms,).
        key: breaks ties. It may be a key that another draw also uses.

    Returns:
        An int32 scalar. If a value is NaN it is `len(values)`, which names no arm, so that the run's
        regret becomes NaN.

    Examples:
        >>> int(bib.argmax(jnp.array([0.1, 0.7, 0.3]), jax.random.key(0)))
        1
    """
    return _argmax(lax.stop_gradient(jnp.asarray(values)), key)


@jax.jit  # Or each eager call would compile its branch anew.
def _argmax(values: PerArm, key: Key) -> Array:
    arms = len(values)
    floats = values if jnp.issubdtype(values.dtype, jnp.floating) else values.astype(float)
    best = lax.reduce(floats, np.array(-np.inf, floats.dtype), lambda a, b: lax.select(a > b, a, b), (0,))
    # Each best arm, and each NaN, adds `arms` + its number. So the result is an arm only if just one does.
    arm = jnp.where(floats < best, 0, arms + lax.iota(jnp.int32, arms)).sum(dtype=jnp.int32) - arms
    unclear = (arm.astype(jnp.uint32) >= arms) | (not 1 < arms <= _MOST_SUMMED)

    def break_tie() -> Array:
        # XLA may compute the values twice, and round them differently, so that none equals their maximum.
        first = jnp.argmax(values)
        top = value_at(values, first)
        tied = (values == top) | one_hot(first, arms)
        arm, _ = draw_arm(tied.astype(jnp.int32), lambda count: pick_below(key, count))
        return jnp.where(jnp.isnan(top), arms, arm)

    if jax.sharding.get_abstract_mesh().explicit_axes:  # There JAX cannot batch a branch.
        return jnp.where(unclear, break_tie(), arm)
    return lax.cond(unclear, break_tie, lambda: arm)
