"""A batched run as a smooth function of its times, its means and its allocator's numbers.

A batch of n rounds at the chances p gives each arm the real number of pulls N = n p, and rewards that sum to
N μ + s √N ξ. Here s² is the variance of one reward, and ξ is standard normal. So `jax.grad` goes through a
run.
"""

import functools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from bib_jax.agents.allocation.allocator import Allocator, checked_chances, is_users_rule, probe
from bib_jax.memory.estimators import SampleMeans
from bib_jax.model.capabilities.relaxing import Relaxation
from bib_jax.model.context import Context
from bib_jax.model.plans import Plan
from bib_jax.model.problem import Problem
from bib_jax.numerics import random, tails
from bib_jax.numerics.precision import real, standard_promotion
from bib_jax.numerics.trees import Split, replace
from bib_jax.numerics.types import PerArm, Scalar

_THINNING, _AT_ONCE = 8, 32
_SOBOL_DIMENSIONS, _NO_DATA = 256, 1e-9
_FEWEST_PULLS, _FEWEST_EVENTS = 1.0, 2.0
"""That each arm must expect by a retraining: pulls, and on Bernoulli arms both successes and failures."""


class BatchRelaxation(Relaxation):
    """The mean over some runs, each with its own `means` and `gaps` of shape (runs, arms).

    The noise is a Sobol sequence, shifted by the key with these `words`. Half of the runs are tilted towards
    the rare events, as `numerics/tails.py` describes.
    """

    allocator: Split
    means: Array
    gaps: Array
    words: random.Words
    delay: int = eqx.field(static=True)

    @standard_promotion()
    def __call__(self, problem: Problem, times: Array, gap_scale: Scalar) -> tuple[Array, Array]:
        times = jnp.minimum(times, problem.horizon + 1)
        noise, weights = _noise(self.words, len(self.gaps), len(times), problem.arms)
        one_run = functools.partial(_regret, self.allocator.joined(), problem, self.delay, times)
        runs = self._means_at(gap_scale), gap_scale * self.gaps, noise
        # A few runs at a time fit in the cache, and their gradient needs little memory.
        at_once = max(count for count in range(1, _AT_ONCE + 1) if len(weights) % count == 0)
        blocks = jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // at_once, at_once, *leaf.shape[1:]), runs)
        regrets = lax.map(jax.checkpoint(lambda block: jax.vmap(one_run)(*block)), blocks)
        return weights @ regrets.ravel() / weights.sum(), times

    def thinned(self) -> Self:
        runs = max(len(self.gaps) // _THINNING, 1)
        return replace(self, means=self.means[:runs], gaps=self.gaps[:runs])

    @standard_promotion()
    def holds(self, problem: Problem, times: Array, gap_scale: Scalar) -> Array:
        """Normal sums are far from the truth if a retraining has only a few pulls or successes to go on."""
        pulls = (real(times) - 1 - self.delay) / (1 if problem.feedback == "full" else problem.arms)
        fewest = real(_FEWEST_PULLS)
        if problem.noise == "bernoulli":
            best = self._means_at(gap_scale).max(axis=1)
            fewest = _FEWEST_EVENTS / jnp.mean(best * (1 - best))
        is_harmless = (pulls <= 0) | (pulls >= fewest) | (real(times) > problem.horizon)
        allocator = self.allocator.joined()
        is_smooth = not is_users_rule(allocator) or has_slopes(allocator, problem)
        return is_harmless.all() & is_smooth & (problem.increment_bound == 0)

    def _means_at(self, gap_scale: Scalar) -> Array:
        """Arm 0's mean stays fixed, as in `Environment.scaled`."""
        return self.means + (gap_scale - 1) * (self.gaps[:, :1] - self.gaps)


def has_slopes(allocator: Allocator, problem: Problem) -> Array:
    """False if the chances depend on which arm leads, yet have no slope in the means, as after `argmax`."""
    context = Context.start(replace(problem, budget=None), [2.0] * (problem.budget or 1)).at(2).retrained()

    def chances(lead: Array) -> PerArm:
        return real(allocator.probabilities(probe(problem, lead), context))

    (ahead, slope), behind = jax.jvp(chances, (real(1e-3),), (real(1),)), chances(real(-1e-3))
    return (slope != 0).any() | (ahead == behind).all()


def _regret(
    allocator: Allocator,
    problem: Problem,
    delay: int,
    times: Array,
    means: PerArm,
    gaps: PerArm,
    noise: Array,
) -> Array:
    """The choice regret of one run, whose `noise` has a row for each retraining."""
    starts, ends = jnp.append(1.0, times), jnp.append(times, problem.horizon + 1.0)
    if problem.noise == "bernoulli":
        variances = jnp.tile(jnp.maximum(means * (1 - means), 0), (len(starts), 1))
    else:
        variances = problem.standard_variances(starts).noise[:, None]
    unit = 1.0 if problem.noise == "bernoulli" else problem.unit

    def retrain(state: tuple[Array, PerArm, PerArm], step: tuple[Array, PerArm]) -> tuple[tuple, None]:
        (chances, counts, residuals), (done, draws) = state, step
        # The rounds of each batch whose feedback has arrived since the last retraining.
        earliest, latest = starts[done - 1] - delay, starts[done] - delay
        rounds = jnp.maximum(_smaller(ends, latest) + _smaller(-starts, -earliest), 0)
        pulls = rounds[:, None] * (jnp.ones_like(chances) if problem.feedback == "full" else chances)
        counts, variance = counts + pulls.sum(axis=0), (pulls * variances).sum(axis=0)
        residuals += (
            unit
            * jnp.sqrt(variance + 1e-12 * lax.stop_gradient(variances).max() + 1e-30)
            * draws
            * (variance > 0)
        )
        # Without data, a slope in the counts would overflow.
        data = SampleMeans(*(jnp.where(counts > _NO_DATA, one, 0) for one in (counts, means, residuals)))
        chances = chances.at[done].set(checked_chances(allocator, data, _context(problem, times, done)))
        return (chances, counts, residuals), None

    nothing = jnp.zeros(problem.arms)
    first = checked_chances(allocator, SampleMeans(nothing, nothing, nothing), _context(problem, times, 0))
    chances = jnp.zeros((len(starts), problem.arms)).at[0].set(first)
    if len(times):
        (chances, _, _), _ = lax.scan(
            retrain, (chances, nothing, nothing), (jnp.arange(1, len(starts)), noise)
        )
    return (ends - starts) @ chances @ gaps


def _smaller(first: Array, second: Array) -> Array:
    """The minimum, with the slope of `second` where they are equal."""
    return jnp.where(first < second, first, second)


def _context(problem: Problem, times: Array, done: int | Array) -> Context:
    """That of the batch after `done` retrainings, with real numbers for its rounds."""
    budget, never = problem.budget or len(times), problem.horizon + 1.0
    due = jnp.append(times, jnp.full(budget + 1 - len(times), never))
    edges = jnp.append(1.0, jnp.minimum(due, problem.horizon))
    return Context(
        problem=replace(problem, budget=budget, batched=True),
        plan=Plan(edges, due),
        round=edges[done].astype(int),
        due=jnp.zeros((), bool),
        retrainings=jnp.asarray(done, int),
        last_retraining=jnp.where(done > 0, edges[done], 0),
        retrain_times=jnp.where(jnp.arange(budget) < done, due[:-1], never),
        next_due=due[done],
        planned_length=jnp.diff(edges)[done],
    )


def _noise(words: random.Words, runs: int, retrainings: int, arms: int) -> tuple[Array, Array]:
    """ξ, of shape (runs, retrainings, arms), and each run's weight."""
    draws = _uniform_draws(random.key_from(words), runs, 2 + (retrainings + 1) * arms)
    level, batch, luck = (
        (4 * draws[:, 0]).astype(int) - 1,
        (retrainings * draws[:, 1]).astype(int),
        draws[:, -arms:],
    )
    is_chosen = (jnp.arange(retrainings) == batch[:, None])[..., None]
    noise = ndtri(draws[:, 2:-arms]).reshape(runs, retrainings, arms)
    noise *= jnp.where(is_chosen, jax.vmap(tails.widened)(level, luck)[:, None], 1)
    log_ratios = jax.vmap(jax.vmap(lambda batch: tails.normal_log_ratios(batch, jnp.ones(arms, bool))))(noise)
    return noise, 2 / (1 + jax.vmap(lambda one: tails.mean_ratio(one, retrainings))(log_ratios))


def _uniform_draws(key: Array, runs: int, size: int) -> Array:
    """Each is uniform, but together the first columns fill their cube more evenly than independent draws."""
    from scipy.stats import qmc

    even = min(size, _SOBOL_DIMENSIONS)
    points = qmc.Sobol(even, bits=23, seed=0).random_base2((runs - 1).bit_length())[:runs]
    shifted = (points * 2**23).astype(np.uint32) ^ (jax.random.bits(key, (even,), np.uint32) >> 9)
    return jnp.hstack([(real(shifted) + 0.5) / 2**23, random.uniform(key, (runs, size - even))])
