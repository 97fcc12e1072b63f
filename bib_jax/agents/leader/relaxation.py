"""Follow the leader's exact expected regret: Σ_t g(I_t), with I_t the information before round t."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from bib_jax.model.capabilities.relaxing import Relaxation
from bib_jax.model.problem import Problem
from bib_jax.numerics.gradients import only_first_order
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerArm, Scalar

_LEVEL_STEP = 0.25
_TABLE_POINTS = 768


def regret_rate(gaps: PerArm, root_information: Array) -> Array:
    """g = Σ_i Δ_i ∫ pdf(x + Δ_i√I) Π_{k≠i} cdf(x + Δ_k√I) dx: the expected gap of the leader.

    x is the leader's standardised estimate. On one grid of x for all arms this costs O(K), and the
    trapezoid rule converges as fast as Gauss-Hermite's.
    """
    x = jnp.minimum(np.arange(-7, 8, _LEVEL_STEP) + gaps[:, None] * root_information, 12.0)
    below = ndtr(x)
    hazard = jnp.where(x < 12, jnp.exp(-(x**2) / 2), 0) / (np.sqrt(2 * np.pi) * below)
    return jnp.exp(jnp.log(below).sum(axis=0)) @ (gaps @ hazard) * _LEVEL_STEP


class LeaderRelaxation(Relaxation):
    """`rates` is a table of g against log √I, from `first` on in steps of `spacing`. An epoch's first
    `summed_rounds` are added up one by one, and the rest are integrated on `nodes` points. Rates and
    information are for rewards divided by `unit`."""

    rates: Array
    first: Array
    spacing: Array
    unit: Array
    summed_rounds: int = eqx.field(static=True, default=48)
    nodes: int = eqx.field(static=True, default=96)

    @classmethod
    @standard_promotion()
    def of(cls, gaps: Array, unit: Array) -> Self:
        """From instances of shape (instances, arms), averaged."""
        gaps = gaps / unit
        widest = lax.stop_gradient(jnp.where(gaps.max() > 0, gaps.max(), 1))
        narrowest = lax.stop_gradient(jnp.where(gaps > 0, gaps, widest).min().clip(widest * 1e-10))
        first, last = -14 - jnp.log(widest), jnp.log(16 / narrowest)
        roots = jnp.exp(jnp.linspace(first, last, _TABLE_POINTS))

        def averaged(root: Array) -> Array:
            return jnp.vectorize(regret_rate, signature="(k),()->()")(gaps, root).mean()

        batch = 2 ** int(np.clip(np.log2(2**14 / gaps.size), 0, 8))
        return cls(
            lax.map(averaged, roots, batch_size=batch), first, (last - first) / (_TABLE_POINTS - 1), unit
        )

    def thinned(self) -> Self:
        return replace(self, summed_rounds=8, nodes=24)

    def rate(self, log_root_information: Array) -> Array:
        """g, by Catmull-Rom interpolation."""
        position = jnp.clip((log_root_information - self.first) / self.spacing, 1, _TABLE_POINTS - 2.001)
        cell = position.astype(jnp.int32)
        u = position - cell
        a, b, c, d = (self.rates.at[cell + k].get(mode="promise_in_bounds") for k in (-1, 0, 1, 2))
        return b + u / 2 * (c - a + u * (2 * a - 5 * b + 4 * c - d + u * (3 * (b - c) + d - a)))

    @standard_promotion()
    def __call__(self, problem: Problem, times: Array, gap_scale: Scalar) -> tuple[Array, Array]:
        end = problem.horizon + 1.0
        times = _spaced(times)
        times = jnp.where(times < end, times, end)
        starts = jnp.append(1.0, times)[:, None]
        lengths = jnp.append(times, end)[:, None] - starts
        variances = problem.standard_variances(starts, self.unit)
        gained = variances.information(lengths)
        before = jnp.cumsum(jnp.append(0.0, gained[:-1]))[:, None]

        # An epoch's first rounds are summed; the rest are a midpoint integral on a log scale.
        early = np.arange(self.summed_rounds, dtype=float)
        nodes, weights = np.polynomial.legendre.leggauss(self.nodes)
        lowest = self.summed_rounds - 0.5
        span = jnp.log(jnp.maximum(lengths - 0.5, lowest) / lowest)
        late = lowest * jnp.exp(span * (nodes + 1) / 2)
        pulls = jnp.concatenate([early + jnp.zeros_like(starts), late], axis=1)
        shares = jnp.concatenate([jnp.clip(lengths - early, 0, 1), late * span * weights / 2], axis=1)

        information = before + variances.information(pulls)
        log_root = jnp.where(information > 0, jnp.log(jnp.where(information > 0, information, 1)) / 2, -200)
        total = jnp.sum(shares * self.rate(log_root + jnp.log(gap_scale)))
        # The sum has a kink at each whole round, and the table's curvature is only roughly g's.
        reason = "expected_regret has no second derivative for the leader; take differences of its gradient"
        return only_first_order(gap_scale * total * self.unit, reason), times


def _spaced(times: Array) -> Array:
    """t_j = max(t̃_j, t_{j−1} + 1)."""

    def after(previous: Array, time: Array) -> tuple[Array, Array]:
        time = jnp.where(time >= previous + 1, time, previous + 1)
        return time, time

    return lax.scan(after, jnp.zeros((), times.dtype), times)[1]
