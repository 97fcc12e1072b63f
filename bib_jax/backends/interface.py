"""What a function of one run may assume of a back end."""

import jax.numpy as jnp
from jax import Array, lax

RUNS = "runs"
"""The name of the axis over a group: the runs that a back end steps together.

A group may be the whole batch, a vector or a single run. So no result may depend on `least`, `most` or
`any_run`. They only let a group agree on when to leave a loop or take a branch, so that it shares counters.
"""


class UnsupportedError(ValueError):
    """The kernel cannot run a function. The message names what it lacks, and the user's `line` if known."""

    line: str | None = None

    def __str__(self) -> str:
        return super().__str__() + (f", at {self.line}" if self.line else "")


def least(number: Array) -> Array:
    """The smallest value of an integer in this run's group."""
    return lax.pmin(number, RUNS)


def most(number: Array) -> Array:
    """The largest value of an integer in this run's group."""
    return lax.pmax(number, RUNS)


def any_run(flag: Array) -> Array:
    """Whether a flag is set in any run of this run's group."""
    return most(jnp.asarray(flag, jnp.int32)) > 0
