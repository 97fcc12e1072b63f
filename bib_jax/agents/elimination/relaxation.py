"""Successive elimination's regret, relaxed so that it has pathwise gradients.

The information I* at which an arm falls does not depend on the schedule, and scales as 1/scale² with the
gaps. So it is sampled once. Given times, each epoch then shares its rounds among the arms still active.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.agents.elimination.scores import brownian_step, drop_margin, safe_information
from bib_jax.model.capabilities.relaxing import Relaxation
from bib_jax.model.problem import Problem
from bib_jax.numerics import random
from bib_jax.numerics.gradients import only_first_order
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Elementwise, Key, PerArm, Scalar

RELIABLE_RHO = 4.0
"""Below this radius an arm may fall by chance in the first loops, which the clock does not resolve."""
_FEW_PULLS = (1.03, 12)
"""The relaxation does not count whole loops. That costs over 4% if arms fall after this many pulls."""
_FIRST_STEP, _FINEST_STEP = 0.01, 5e-4
_SPREAD = 0.03
"""Each sampled I* stands for an even spread of ± this share around it. Where a bias caps the information,
regret jumps as the cap passes I*, and a single point would hide that from the gradient."""


def sample_falls(gaps: PerArm, rho: Array, key: Key) -> PerArm:
    """The information at which each arm falls, or infinity: when max S − S_i first exceeds 2ρ√I."""
    stream = random.words_of(random.fold(key, 1))

    def noise(count: Array) -> PerArm:
        return random.normal(random.key_at(stream, count), gaps.shape)

    def undecided(state: tuple[Array, ...]) -> Array:
        _, _, information, _, _, falls = state
        active = falls == jnp.inf
        unequal = jnp.where(active, gaps, 0).max() > jnp.where(active, gaps, jnp.inf).min()
        return unequal & (information < 1e30)

    def watch(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, normals, information, step, scores, falls = state
        active = falls == jnp.inf
        scores, information = brownian_step(scores, gaps, active, step, normals), information + step
        margin = drop_margin(rho, jnp.sqrt(information))
        falls = jnp.where(active & (-scores > margin), information * (1 - _FINEST_STEP), falls)
        safe = safe_information(scores, gaps, falls == jnp.inf, margin, 3.0)
        step = jnp.maximum(safe, _FINEST_STEP * information)
        # Drawn a step ahead: fused into the reductions over 8 or 16 arms, it makes XLA compile for minutes.
        return count + 1, noise(count + 1), information, step, scores, falls

    start: tuple[Array, ...] = (
        jnp.int32(0),
        noise(jnp.int32(0)),
        jnp.zeros(()),
        jnp.asarray(_FIRST_STEP),
        jnp.zeros_like(gaps),
        jnp.full_like(gaps, jnp.inf),
    )
    return lax.while_loop(undecided, watch, start)[-1]


class EliminationRelaxation(Relaxation):
    """Sampled log I* and the matching gaps, of shape (arms, samples), each sample in order of falling.

    Gaps and information are for rewards divided by `unit`.
    """

    log_falls: Array
    gaps: Array
    unit: Array
    rho: Array

    @classmethod
    def of(cls, gaps: Array, unit: Array, rho: Scalar, keys: Key) -> Self:
        """From one instance per key, of shape (samples, arms)."""
        gaps = lax.stop_gradient(gaps) / unit
        widest = jnp.where(gaps.max() > 0, gaps.max(), 1)
        # Sampling at rounded values keeps the paths fixed as parameters move; I* ∝ ρ² supplies the rest.
        rho = jnp.maximum(rho, 1e-3)
        rounded_rho = lax.stop_gradient(jnp.exp(jnp.round(jnp.log(rho) * 64) / 64))
        falls = jax.vmap(sample_falls, (0, None, 0))(gaps / widest, rounded_rho, keys)
        order = jnp.argsort(falls, axis=1)
        falls, gaps = (jnp.take_along_axis(values, order, axis=1).T for values in (falls, gaps))
        return cls(jnp.log(falls) + 2 * jnp.log(rho / rounded_rho / widest), gaps, unit, rho)

    def thinned(self) -> Self:
        kept = max(min(self.gaps.shape[1], 4), self.gaps.shape[1] // 8)
        return replace(self, log_falls=self.log_falls[:, :kept], gaps=self.gaps[:, :kept])

    @standard_promotion()
    def holds(self, problem: Problem, times: Array, gap_scale: Scalar) -> Array:
        one_loop = self.gaps.sum(axis=0).mean() * gap_scale * self.unit
        pulls = self(problem, times, gap_scale)[0] / one_loop
        have_fallen = pulls < 0.9 * problem.horizon / problem.arms
        too_few = have_fallen & (_FEW_PULLS[0] < pulls) & (pulls < _FEW_PULLS[1])
        return (one_loop == 0) | ((self.rho >= RELIABLE_RHO) & ~too_few)

    @standard_promotion()
    def __call__(self, problem: Problem, times: Array, gap_scale: Scalar) -> tuple[Array, Array]:
        end = problem.horizon + 1.0
        mortal = self.log_falls < jnp.inf
        log_falls, log_scale = jnp.where(mortal, self.log_falls, 0), jnp.maximum(jnp.log(gap_scale), -36)
        falls = jnp.minimum(jnp.exp(log_falls) * jnp.exp(-2 * log_scale), 1e32)
        nearness = jnp.where(mortal, jnp.exp(-log_falls), 0) * jnp.exp(2 * log_scale)

        def active_at(information: Array) -> Array:
            return lax.clamp(0.0, (1 + _SPREAD - information * nearness) / (2 * _SPREAD), 1.0)

        def epoch(state: tuple[Array, ...], planned: Array) -> tuple[tuple[Array, ...], Array]:
            start, information, regret = state
            variances = problem.standard_variances(start.mean(), self.unit)
            length = _larger(planned - start, 0)
            active = active_at(information)
            staying = active_at(information + variances.information(length + 1))
            leaving = active - staying
            needed = falls * (1 + _SPREAD * (1 - active - staying)) - information
            # Half a loop more, because arms are tested only between loops.
            lives = variances.pulls_for(jnp.where(leaving > 0, needed, 0)) + 0.5
            lives = _smaller(_larger(lives, 1), length + 2)
            spent, sharing = _before(leaving * lives), active.sum(axis=0) - _before(leaving)

            def loops_in(rounds: Array) -> Array:
                return jnp.max((rounds - spent) / sharing, axis=0)

            # A retraining waits for the end of a loop, and an epoch has at least one.
            loops = _smaller(_larger(loops_in(length - 0.5) + 0.5, 1), loops_in(_larger(end - start, 0)))
            pulls = staying * loops + leaving * _smaller(lives, loops)
            start, regret = start + pulls.sum(axis=0), regret + (pulls * self.gaps).sum(axis=0)
            return (start, information + variances.information(loops), regret), start

        zeros = jnp.zeros(self.gaps.shape[1])
        planned = jnp.append(jnp.where(times < end, times, end), 2 * end)
        (_, _, regret), starts = lax.scan(
            jax.checkpoint(epoch, prevent_cse=False), (zeros + 1, zeros, zeros), planned
        )
        # Most of the curvature lies in kinks, which a second derivative of the samples would miss.
        reason = "expected_regret has no second derivative for elimination; take differences of its gradient"
        return only_first_order(gap_scale * regret.mean() * self.unit, reason), starts[:-1].mean(axis=1)


def _larger(a: Array, b: Elementwise) -> Array:
    """The gradient of `jnp.maximum` shares out ties, by divisions that took a third of the time."""
    return jnp.where(a > b, a, b)


def _smaller(a: Array, b: Elementwise) -> Array:
    return jnp.where(a < b, a, b)


def _before(values: Array) -> Array:
    """The sums of earlier rows. For a few rows a product is several times faster than XLA's `cumsum`."""
    if len(values) > 64:
        return jnp.cumsum(jnp.concatenate([jnp.zeros_like(values[:1]), values[:-1]]), axis=0)
    return jnp.matmul(jnp.tri(len(values), k=-1), values, precision="highest")
