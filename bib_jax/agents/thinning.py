"""How Thompson sampling starts a hold: arm i with probability ∝ p_i/n_i, without ever computing p_i.

Here p_i is the chance that arm i has the largest draw, and n_i is the length of its hold. A hold of the
leading arm may last 10¹⁰ rounds, so chances of 10⁻¹⁰ matter, and plain rejection would never meet one.

Arm i can only win if it beats the leader. So each method has a bound q_i on that event's chance, proposes
arm i with probability ∝ q_i/n_i, draws the posteriors pushed towards that event, and accepts with just the
probability that undoes the push. Then arm i is accepted with probability p_i/q_i, and the law is exact.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from bib_jax.numerics import random
from bib_jax.numerics.arms import draw_arm, one_hot, value_at
from bib_jax.numerics.gamma import gamma
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Key, PerArm

_HOPELESS = 100.0
"""An arm this many deviations behind has a chance that no float holds."""
_LEAST_SHAPE = 0.25
"""A pushed beta distribution keeps shapes of at least this."""


def gaussian_start(
    means: PerArm, deviations: PerArm, lengths: PerArm, key: Key, act: Callable[[], Array]
) -> Array:
    """For normal posteriors. `act` is the agent's own choice, for when lengths make no difference.

    An arm's lead over the leader is normal, and must exceed a threshold. It is proposed from Robert's
    exponential envelope of that tail (*Simulation of truncated normal variables*, 1995).
    """

    def thinned() -> Array:
        leader = one_hot(jnp.argmax(means), len(means))
        gaps, spreads = (means.max() - means) / deviations.max(), deviations / deviations.max()
        leader_spread = jnp.where(leader, spreads, 0).sum()
        inverse_joint = lax.rsqrt(spreads**2 + leader_spread**2)
        thresholds = jnp.minimum(gaps * inverse_joint, _HOPELESS)
        rates = (thresholds + jnp.sqrt(thresholds**2 + 4)) / 2
        bounds = jnp.exp(rates * (rates / 2 - thresholds)) / (rates * math.sqrt(2 * math.pi))

        def attempt(arm: Array, luck: Array, keys: Callable[[int], Key]) -> Array:
            own, rate = one_hot(arm, len(means)), value_at(rates, arm)
            lead = value_at(thresholds, arm) - jnp.log(random.uniform(keys(0))) / rate
            # Only the noise along this unit vector is conditioned on.
            direction = (real(own) - real(leader)) * spreads * value_at(inverse_joint, arm)
            noise = random.normal(keys(1), means.shape)
            draws = spreads * (noise + (lead - jnp.sum(direction * noise)) * direction) - gaps
            fits = (own & leader).any() | (luck < jnp.exp(-((lead - rate) ** 2) / 2))
            return fits & ~(draws > value_at(draws, arm)).any()

        return _first_accepted(jnp.where(leader, 1, bounds) / lengths, attempt, key)

    proper = (deviations.min() > 0) & (deviations.max() < jnp.inf)
    return lax.cond(proper & (lengths.min() < lengths.max()), thinned, act)


def beta_start(a: PerArm, b: PerArm, lengths: PerArm, key: Key, act: Callable[[], Array]) -> Array:
    """The same for Beta(a, b) posteriors, by Chernoff's bound on the arms' log odds L.

    q_i = E exp(θ(L_i − L_leader)). Weighting by that factor moves θ from one shape to the other in each of
    the two posteriors, and θ is chosen to make their centres meet.
    """

    def thinned() -> Array:
        successes, totals = a - _LEAST_SHAPE, a + b - 2 * _LEAST_SHAPE
        best = jnp.argmax(successes / totals)
        leader, (best_a, best_b) = one_hot(best, len(a)), (value_at(shape, best) for shape in (a, b))
        best_total = value_at(totals, best)
        gaps = jnp.maximum(value_at(successes, best) / best_total - successes / totals, 0)
        pushes = jnp.where(leader, 0, gaps * (totals * best_total / (totals + best_total)))
        pushes = jnp.minimum(pushes, jnp.minimum(b, best_a) - _LEAST_SHAPE)
        moves = (a, pushes), (b, -pushes), (best_a, -pushes), (best_b, pushes)
        log_bounds = pushes * jnp.log(a * best_b / (b * best_a)) + sum(_log_gamma_rise(*one) for one in moves)

        def attempt(arm: Array, luck: Array, keys: Callable[[int], Key]) -> Array:
            moved = value_at(pushes, arm) * (real(one_hot(arm, len(a))) - real(leader))
            log_odds = jnp.log(gamma(keys(0), a + moved) / gamma(keys(1), b - moved))
            fits = ~(luck > jnp.exp(-jnp.sum(moved * log_odds)))
            return fits & ~(log_odds > value_at(log_odds, arm)).any()

        return _first_accepted(jnp.exp(log_bounds) / lengths, attempt, key)

    return lax.cond(lengths.min() < lengths.max(), thinned, act)


def _first_accepted(
    weights: PerArm, attempt: Callable[[Array, Array, Callable[[int], Key]], Array], key: Key
) -> Array:
    """Propose arms in proportion to `weights` until `attempt(arm, a uniform draw, two keys)` accepts one."""
    stream, valid = random.words_of(random.branch(key, 0)), jnp.isfinite(weights.sum())

    def propose(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        used = state[0]
        level, luck = random.uniform(random.key_at(stream, used), (2,))
        arm, _ = draw_arm(weights, lambda total: level * total)
        return used + 3, arm, attempt(arm, luck, lambda number: random.key_at(stream, used + 1 + number))

    start = jnp.int32(0), jnp.int32(len(weights)), ~valid  # No arm, after a NaN.
    return lax.while_loop(lambda state: ~state[2], propose, start)[1]


def _log_gamma_rise(x: Array, step: Array) -> Array:
    """log Γ(x + step) − log Γ(x) − step · log x + step. The log Γ of 10¹² would leave no digits for it."""
    return (x + step - 0.5) * jnp.log1p(step / x) + _stirling_error(x + step) - _stirling_error(x)


def _stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's formula, to 10⁻⁷. A small x is first raised by 4, where the series holds."""
    small = jnp.minimum(x, 4)
    raised = jnp.where(x < 4, x + 4, x)
    series = (1 / 12 - (1 / 360 - 1 / (1260 * raised**2)) / raised**2) / raised
    product = small * (small + 1) * (small + 2) * (small + 3)
    back = (small + 3.5) * jnp.log(small + 4) - (small - 0.5) * jnp.log(small) - 4 - jnp.log(product)
    return series + jnp.where(x < 4, back, 0)
