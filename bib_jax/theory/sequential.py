"""Confidence bounds on a sum of means. They hold at all times at once, for rounds chosen by their past alone.

Each comes from an exponential supermartingale with a parameter λ. A union bound covers λ in the powers of
two, so the power that is nearest to the best λ may be picked after the data have been seen.
"""

import math

import jax.numpy as jnp
from jax import Array

from bib_jax.numerics.types import Elementwise, Scalar

_MOST_POWER = 3
_GAUSSIAN_POWERS = 64
_ROUNDING_LOSS = 3 / 8**0.5
"""A λ that is within a factor of √2 of the best one widens a Gaussian radius by at most this factor."""


def least_rate(rate: Elementwise, rounds: Elementwise, delta: Scalar, horizon: Scalar) -> Array:
    """A lower bound on the average mean of `rounds` rewards in [0, 1], whose own average is `rate`.

    For such rewards E exp(λX) ≤ 1 + μ(e^λ − 1). So with ℓ = log(J/δ), and with probability 1 − δ,

        μ ≥ (exp(λ · rate − ℓ/rounds) − 1)/(e^λ − 1)    for the J values λ = 8, 4, 2, …, down to about 8/√T.

    That is as tight as Hoeffding's bound near ½, and far tighter near 0 and 1.
    """
    halvings = jnp.ceil(jnp.log2(horizon) / 2)
    level = jnp.log((halvings + 1) / delta) / jnp.maximum(rounds, 1)
    best = jnp.log2(2 * level / jnp.maximum(rate * (1 - rate), 1e-12)) / 2
    tilt = jnp.exp2(jnp.clip(jnp.round(best), _MOST_POWER - halvings, _MOST_POWER))
    return jnp.maximum(jnp.expm1(tilt * rate - level) / jnp.expm1(tilt), 0)


def gaussian_radius(variance: Elementwise, delta: Scalar) -> Array:
    """With probability 1 − δ, a sum of subgaussian noise with this total `variance` is never above this."""
    return _ROUNDING_LOSS * jnp.sqrt(2 * variance * (math.log(_GAUSSIAN_POWERS) - jnp.log(delta)))


def bounded_radius(rounds: Elementwise, delta: Scalar) -> Array:
    """With probability 1 − δ, a sum of so many rewards in [0, 1] is never this far above its mean.

    It is the bound of a normal mixture over λ: √(v log(v/(10 δ²))), with v = rounds/4 + 10.
    """
    variance = rounds / 4 + 10
    return jnp.sqrt(variance * (jnp.log(variance / 10) - 2 * jnp.log(delta)))
