"""The worst case of a relaxation over gap scales, as a differentiable function of the times."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.analysis.expected import RelaxedRegret, by_formula
from bib_jax.analysis.peaks import lowest_log_scale, traced_peaks
from bib_jax.inputs import checks
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.sharding import allows_sharding
from bib_jax.numerics.types import Key, Scalar
from bib_jax.simulation.experiment import Experiment

LEAST_VALUE = 1e-150
"""Keeps the logarithm of no regret finite."""
_SCAN_POINTS, _STENCIL = 80, 0.02
_EPOCHS_AT_ONCE = 2**11
"""How many epochs, over all gap scales, one call differentiates. More would outgrow the processor's cache."""
_THINNING = 8
"""A thinned relaxation is about this many times smaller."""


@allows_sharding
def expected_worst_case(
    environment: Environment,
    agent: Agent,
    times: Any,
    horizon: Scalar,
    softness: Scalar = 0.0,
    key: Key | None = None,
) -> Array:
    """The largest `expected_regret` over gaps up to those given. Pure.

    `optimize_schedule` descends this. It works under `jit`, `vmap` and `grad`, with the gradients
    of `expected_regret`.

    Args:
        environment: the bandit, with fixed means.
        agent: one that declares `Relaxing`.
        times, horizon, key: as in `expected_regret`.
        softness: 0 is the true maximum, which has a kink where two peaks are level. More is smoother: it is
            the peaks' norm of order 1/`softness`. For a descent, let it fall from 0.1 towards 0.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> print(f"{bib.expected_worst_case(environment, agent, [2912, 85620, 281658], 10**6):.1f}")
        44.8
    """
    experiment = Experiment.of(environment, agent, times, horizon, traced_horizon=True)
    experiment.environment.scaled(1.0)  # It says why, if the gaps cannot be scaled.
    return by_formula(
        "expected_worst_case", experiment, _softened, checks.number("softness", softness, 0), key
    )


@standard_promotion()
def _softened(relaxed: RelaxedRegret, times: Array, softness: Array) -> tuple[Array, Array]:
    log_value, _, gap_scale = log_worst_case(relaxed, times, softness)
    return jnp.exp(log_value), gap_scale


def log_worst_case(relaxed: RelaxedRegret, times: Array, softness: Array) -> tuple[Array, Array, Array]:
    """The logarithm of the softened maximum, the true maximum, and its gap scale.

    A peak's height is the vertex of a parabola through three points around it, so that its gradient follows
    the peak as it moves.
    """
    fixed, tiny = lax.stop_gradient((relaxed, times)), max(LEAST_VALUE, float(jnp.finfo(times.dtype).tiny))
    rough = functools.partial(_curve, fixed[0].thinned(), fixed[1], _THINNING * _EPOCHS_AT_ONCE)
    lowest = lowest_log_scale(fixed[0].environment, relaxed.budget, fixed[0].horizon)
    centres = jnp.minimum(traced_peaks(rough, lowest, _SCAN_POINTS, _most_peaks(len(times)), 2), -_STENCIL)
    stencil = jnp.concatenate([centres - _STENCIL, centres, centres + _STENCIL])
    left, middle, right = _curve(relaxed, times, _EPOCHS_AT_ONCE, stencil).reshape(3, -1)
    slope, bend = (right - left) / 2, 2 * middle - left - right
    vertex = lax.stop_gradient(jnp.clip(slope / jnp.maximum(bend, 1e-12 * middle + tiny), -1, 1))
    heights = middle + slope * vertex - bend * vertex**2 / 2
    logs, softness = jnp.log(jnp.abs(heights) + tiny), jnp.maximum(softness, 1e-12)
    top = lax.stop_gradient(logs.max())
    softened = top + softness * jax.nn.logsumexp((logs - top) / softness)
    return softened, heights.max(), jnp.exp(centres[heights.argmax()])


def scales_at_once(retrainings: int) -> int:
    """At how many gap scales at a time a relaxation is differentiated."""
    return _at_once(3 * _most_peaks(retrainings), retrainings, _EPOCHS_AT_ONCE)


def _curve(relaxed: Callable[..., Array], times: Array, epochs: int, log_scales: Array) -> Array:
    """The regret at each log scale, about `epochs` epochs at a time."""
    at_once, at_scale = _at_once(len(log_scales), len(times), epochs), lambda scale: relaxed(times, scale)
    if at_once == len(log_scales):
        return jax.vmap(at_scale)(jnp.exp(log_scales))
    return lax.map(jax.checkpoint(at_scale), jnp.exp(log_scales), batch_size=at_once)


def _at_once(scales: int, retrainings: int, epochs: int) -> int:
    """A divisor of `scales`, since a shorter last batch would be compiled apart."""
    return max(count for count in range(1, max(epochs // (retrainings + 1), 1) + 1) if scales % count == 0)


def _most_peaks(retrainings: int) -> int:
    return min(retrainings + 2, 16)
