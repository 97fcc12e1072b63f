"""The chance that each of several independent variables is the largest: ∫ f_i Π_{k≠i} F_k.

The variables' widths may differ a thousandfold, and tiny chances matter. So each variable cuts the line at
its own quantiles, far into its tails, and each piece between two cuts gets a Gauss-Legendre rule. The
densities are normalised on those nodes, so they need no special function, and they can be differentiated.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from bib_jax.numerics.precision import real, standard_promotion
from bib_jax.numerics.types import PerArm

_CUTS, _NODES = (-7.5, -5.0, -2.5, 0.0, 2.5, 5.0, 7.5), 5
"""In standard deviations; and the nodes in each piece."""
_TINY = 1e-18


@standard_promotion()
def largest_of_normals(means: PerArm, deviations: PerArm) -> PerArm:
    """For normal variables. A deviation may be 0."""
    unit = lax.stop_gradient(jnp.maximum(jnp.maximum(deviations.max(), jnp.ptp(means) * 1e-9), 1e-30))
    deviations = jnp.maximum(deviations / unit, 1e-7)
    if len(means) == 2:
        lead = (means[0] - means[1]) / unit * lax.rsqrt(jnp.sum(deviations**2))
        return ndtr(jnp.stack([lead, -lead]))
    centres = (means - _at_likely_winner(means, means / unit, deviations)) / unit
    cuts = centres[:, None] + deviations[:, None] * np.array(_CUTS)
    return _largest(cuts, lambda x: -(((x - centres[:, None]) * (1 / deviations[:, None])) ** 2) / 2)


@standard_promotion()
def largest_of_betas(a: PerArm, b: PerArm) -> PerArm:
    """For Beta(a, b) variables with shapes of at least 1. It integrates over their log odds."""
    modes, deviations, z = jnp.log(a / b), jnp.sqrt(1 / a + 1 / b), np.array(_CUTS)
    origin = _at_likely_winner(modes, modes, deviations)
    # A small shape gives the log odds an exponential tail on its side.
    tails = z * np.abs(z) / (2 * jnp.where(z < 0, a[:, None], b[:, None]))
    cuts = (modes - origin)[:, None] + deviations[:, None] * z + tails

    def log_densities(x: Array) -> Array:
        # This is log(1 + e^(origin + x)) − log(1 + e^origin), in a form that keeps its digits near x = 0.
        side = jnp.where(origin > 0, -1.0, 1.0)
        rise = jnp.log1p(jax.nn.sigmoid(side * origin) * jnp.expm1(side * x))
        return jnp.where(origin > 0, -b, a)[:, None] * x - (a + b)[:, None] * rise

    return _largest(cuts, log_densities)


def _at_likely_winner(values: PerArm, centres: PerArm, deviations: PerArm) -> Array:
    """The value of the variable with the highest lower bound. Measuring from there loses few digits."""
    bounds = centres - 3 * deviations
    return lax.stop_gradient(jnp.where(bounds == bounds.max(), values, -jnp.inf).max())


def _largest(cuts: Array, log_densities: Callable[[Array], Array]) -> PerArm:
    """`log_densities` maps nodes of shape (n,) to shape (arms, n), up to a constant for each arm."""
    points, weights, running = map(real, _rule())
    edges = jnp.sort(lax.stop_gradient(cuts).ravel())
    widths = jnp.diff(edges)
    logs = log_densities((edges[:-1] + points[:, None] * widths).ravel())
    sizes = (weights[:, None] * widths).ravel()
    logs = jnp.where(sizes > 0, logs, -jnp.inf)
    masses = jnp.exp(jnp.maximum(logs - lax.stop_gradient(logs.max(axis=1, keepdims=True)), -60)) * sizes
    masses = (masses / masses.sum(axis=1, keepdims=True)).reshape(len(cuts), _NODES, -1)
    by_piece = masses.sum(axis=1)
    before = jnp.cumsum(jnp.pad(by_piece[:, :-1], ((0, 0), (1, 0))), axis=1)
    within = jnp.einsum("mn,anp->amp", running, masses, precision="highest")
    below = jnp.maximum(before[:, None] + within, _TINY)
    chances = (masses * (below.prod(axis=0) / below)).sum(axis=(1, 2))
    return chances / chances.sum()


def _rule() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes and weights on [0, 1]; and the share of each node's mass that lies below each node."""
    points, weights = np.polynomial.legendre.leggauss(_NODES)
    points, weights, powers = (points + 1) / 2, weights / 2, np.arange(1, _NODES + 1)
    integrals = (points[:, None] ** powers / powers) @ np.linalg.inv(np.vander(points, increasing=True))
    return points, weights, integrals / weights
