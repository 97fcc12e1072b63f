"""Planned retraining times, in the forms that a run needs."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bib_jax.inputs import checks, limits
from bib_jax.model.problem import Problem
from bib_jax.numerics.precision import is_traced, namespace
from bib_jax.numerics.types import AnyArray, PerRetraining, Scalar


class Plan(eqx.Module):
    """The planned retraining times t̃, for a budget of M, in the two forms that a run needs.

    Attributes:
        edges: where the epochs would begin and end: (1, t̃₁, …, t̃_M, T), cut at T.
        due: the rounds at which retrainings fall due: (⌈t̃₁⌉, …, ⌈t̃_M⌉, T + 1), with T + 1 for never.
    """

    edges: AnyArray
    due: AnyArray

    @property
    def budget(self) -> int:
        """M, for a single plan."""
        return len(self.due) - 1

    @property
    def never(self) -> AnyArray:
        """T + 1, for a single plan."""
        return self.due[-1]

    @classmethod
    def of(cls, times: AnyArray, budget: int, horizon: Scalar) -> Self:
        """From times of shape (..., at most `budget`)."""
        xp = namespace(times, horizon)
        batch = times.shape[:-1]
        padded = xp.concatenate([times, xp.full((*batch, budget + 1 - times.shape[-1]), np.inf)], axis=-1)
        padded = snapped(xp.minimum(padded, horizon + 1.0))
        edges = xp.concatenate([xp.ones((*batch, 1)), xp.minimum(padded, horizon)], axis=-1)
        due = xp.ceil(padded).astype(int)
        # T + 1 may not survive float32.
        due = xp.where(padded >= horizon + 1.0, xp.asarray(horizon).astype(int) + 1, due)
        return cls(edges, due)


def snapped(times: AnyArray) -> AnyArray:
    """Times, with those that miss an integer only by rounding put on it, so that `ceil` is safe."""
    xp = namespace(times)
    nearest = xp.rint(times)
    moved = xp.where(xp.abs(times - nearest) <= 1e-13 * times, nearest, times)
    # A time that lands on an integer still has its derivative.
    return times + lax.stop_gradient(jnp.nan_to_num(moved - times)) if is_traced(times) else moved


def checked_times(value: Any, horizon: Scalar = 1) -> PerRetraining:
    """Planned times of shape (retrainings,), in order."""
    is_narrow = isinstance(value, jax.core.Tracer) and value.dtype == np.int32
    if is_narrow and not is_traced(horizon) and horizon >= 2**31:
        raise ValueError(
            "JAX has made these times 32-bit integers, which wrap around before this horizon; pass them as "
            "floats, as in times.astype(float)"
        )
    times = checks.array("times", [] if value is None else value, (1,), 1, np.inf)
    if len(times) > limits.MAX_RETRAININGS:
        checks.refuse("the number of times", len(times), f"at most {limits.MAX_RETRAININGS:,}")
    if not is_traced(times) and (times[1:] < times[:-1]).any():
        checks.refuse("times", times, "in increasing order")
    return times


def budget_for(problem: Problem, retrainings: int) -> int:
    """The budget under which a schedule of this length runs: the problem's, or else that length."""
    if problem.budget is not None and retrainings > problem.budget:
        checks.refuse("retrainings", retrainings, f"at most the environment's budget of {problem.budget}")
    return retrainings if problem.budget is None else problem.budget
