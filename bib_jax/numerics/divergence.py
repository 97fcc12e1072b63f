"""Confidence bounds from the Bernoulli divergence KL(p, q) = p log(p/q) + (1 − p) log((1 − p)/(1 − q))."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlog1py, xlogy

from bib_jax.numerics.arms import value_at
from bib_jax.numerics.types import PerArm


def divergence(p: Array, q: Array) -> Array:
    """KL(p, q), elementwise. It keeps its digits where the two are close."""
    # Where p/q is lost to rounding, its logarithm must not become −∞: p log(p/q) is then next to 0.
    least = jnp.finfo(jnp.result_type(p)).eps - 1
    successes = xlog1py(p, jnp.maximum((p - q) / q, least))
    return successes + xlog1py(1 - p, jnp.maximum((q - p) / (1 - q), least))


def upper_bound(mean: Array, allowed: Array) -> Array:
    """The largest q with KL(mean, q) ≤ `allowed`, elementwise.

    In u = log((1 − mean)/(1 − q)) the divergence is convex, and soon linear. The first guess is right for
    small and for large u. Two of Newton's steps then leave 10⁻⁶ of q − mean, beside the rounding.
    """
    rest = 1 - mean
    root = jnp.sqrt(2 * allowed * mean / rest)
    u = allowed / rest + root / (1 + 0.4 * root)
    for _ in range(2):
        bonus = -rest * jnp.expm1(-u)
        u -= (rest * u - xlog1py(mean, bonus / mean) - allowed) * (1 + mean / bonus)
    return jnp.where((rest > 0) & (allowed > 0), mean - rest * jnp.expm1(-u), mean)


def leading_bounds(means: PerArm, counts: PerArm, level: Array) -> PerArm:
    """`upper_bound(means, level / counts)` for each arm that may have the largest, and −∞ for the others.

    An arm's bound reaches q if its mean does, or if count · KL(mean, q) ≤ level. That test is far cheaper
    than the bound. So only the most played arm's bound is computed, and then those of any that reach it.
    An arm with no observations has an infinite bound.
    """
    successes, failures = counts * means, counts * (1 - means)
    fit = xlogy(successes, means) + xlog1py(failures, -means)
    slack = 16 * jnp.finfo(means.dtype).eps  # The test subtracts large numbers, so it errs towards yes.

    def bound_one(state: tuple[PerArm, PerArm, Array]) -> tuple[PerArm, PerArm, Array]:
        bounds, promise, best = state
        arm = jnp.argmax(promise)
        mean, count = value_at(means, arm), value_at(counts, arm)
        bound, alike = upper_bound(mean, level / count), (means == mean) & (counts == count)
        best = jnp.maximum(best, bound)
        q = jnp.clip(best - slack * best, 1e-30, 1)
        room = level - fit + (1 - slack) * (successes * jnp.log(q) + failures * jnp.log1p(-q))
        room = jnp.where(means >= q, jnp.inf, room)
        return jnp.where(alike, bound, bounds), jnp.where(alike | (promise < 0), -1, room), best

    is_new = counts == 0
    first = jnp.where(is_new, jnp.inf, -jnp.inf), jnp.where(is_new.any(), -1, counts), jnp.zeros(())
    bounds = lax.while_loop(lambda state: (state[1] >= 0).any(), bound_one, bound_one(first))[0]
    return jnp.where(jnp.isnan(means), jnp.nan, jnp.where(is_new, jnp.inf, bounds))
