"""Importance sampling of the rare runs in which a batch's data mislead.

An agent that commits may lose the best arm once in 10¹⁰ runs, which plain sampling never sees. So half of the
runs are *tilted*: one batch is chosen, and some of its arms get noise that is 2 or 4 times as wide. Each run
is then weighed by 1/(½ + ½ r). Here r is the ratio of the tilted law's density to the true law's, at the data
that the run saw, averaged over the batches and the two levels of tilt. A weight is at most 2.
"""

import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.numerics.precision import real
from bib_jax.numerics.types import PerArm, Scalar

FACTORS = (2.0, 4.0)
"""On Gaussian noise, at each level."""
SHIFTS = (2.0, 4.5)
"""A Bernoulli arm's rate is moved up or down by about so many standard errors instead."""


def tilted_share(arms: int) -> float:
    """The chance that an arm is tilted in a tilted batch. A rare run needs bad luck on only two arms."""
    return min(2 / arms, 1.0)


def widened(level: Array, luck: PerArm) -> PerArm:
    """The factor on each arm's noise, at level 0, 1 or 2. `luck` has a uniform draw for each arm."""
    return jnp.where(
        (luck < tilted_share(len(luck))) & (level > 0), jnp.where(level > 1, FACTORS[1], FACTORS[0]), 1.0
    )


def normal_log_ratios(noise: PerArm, counted: PerArm) -> Array:
    """For each level, the log ratio of the densities at this standardised noise, over the `counted` arms."""
    logs = [noise**2 * (1 - factor**-2) / 2 - jnp.log(factor) for factor in FACTORS]
    return _over_arms(logs, counted)


def shifted(rates: PerArm, rounds: PerArm, level: Array, luck: PerArm) -> PerArm:
    """The rates at which Bernoulli arms are drawn, as `widened` does for Gaussian ones."""
    share = tilted_share(len(luck))
    shift = _log_odds_shift(rates, rounds, jnp.where(level > 1, SHIFTS[1], SHIFTS[0]))
    odds = jnp.exp(jnp.where(luck < share / 2, shift, -shift))
    return jnp.where((luck < share) & (level > 0), rates * odds / (1 + rates * (odds - 1)), rates)


def binomial_log_ratios(successes: PerArm, rates: PerArm, rounds: PerArm, counted: PerArm) -> Array:
    """As `normal_log_ratios`, for these successes."""

    def log_ratio(shift: PerArm) -> PerArm:
        return shift * successes - rounds * jnp.log1p(rates * jnp.expm1(shift))

    shifts = (_log_odds_shift(rates, rounds, one) for one in SHIFTS)
    return _over_arms(
        [jnp.logaddexp(log_ratio(one), log_ratio(-one)) - jnp.log(2) for one in shifts], counted
    )


def mean_ratio(log_ratios: Array, batches: int | Array) -> Array:
    """r, from the log ratios of shape (budget, levels), of which the first `batches` could be tilted."""
    could = (jnp.arange(len(log_ratios)) < batches)[:, None]
    total = jnp.where(could, jnp.exp(jnp.minimum(log_ratios, 80)), 0).sum()
    return jnp.where(batches > 0, total / real(len(FACTORS) * jnp.maximum(batches, 1)), 1)


def _log_odds_shift(rates: PerArm, rounds: PerArm, errors: Scalar) -> PerArm:
    return errors * jax.lax.rsqrt(jnp.maximum(rounds * rates * (1 - rates), 2.0))


def _over_arms(logs: list[PerArm], counted: PerArm) -> Array:
    share = tilted_share(len(counted))
    mixed = [jnp.logaddexp(jnp.log1p(-share), jnp.log(share) + one) for one in logs]
    return jnp.stack([jnp.where(counted, one, 0).sum() for one in mixed])
