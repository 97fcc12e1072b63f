"""Baselines that play the arm with the largest index."""

import abc

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlogy

from bib_jax.core import checks, random
from bib_jax.core.arms import argmax
from bib_jax.core.estimators import SampleMeans
from bib_jax.core.parts import field
from bib_jax.core.protocols import Agent
from bib_jax.core.records import Context, Feedback, Problem
from bib_jax.core.types import Key, Numbers, PerArm


class ScaledAgent(Agent):
    """An agent whose confidence widths scale with the noise."""

    noise_scale: Numbers = field(checks.number, 0, default=None, kw_only=True)

    def scale(self, problem: Problem) -> Numbers:
        """The agent's own noise scale, or else the problem's."""
        return problem.noise_scale if self.noise_scale is None else self.noise_scale


class IndexAgent(ScaledAgent):
    """Keeps plain sample means, plays the largest index, and breaks ties evenly."""

    @abc.abstractmethod
    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        """Each arm's index, shape (arms,)."""

    def init(self, problem: Problem, key: Key) -> SampleMeans:
        return SampleMeans.empty(problem.arms)

    def update(self, state: SampleMeans, context: Context, feedback: Feedback) -> SampleMeans:
        return state.update(feedback)

    def act(self, state: SampleMeans, context: Context, key: Key) -> tuple[SampleMeans, Array]:
        return state, argmax(self.index(state, context, key), key)


class UCB(IndexAgent):
    """UCB1: the index is mean + noise_scale · √(2 log t / T_i).

    `noise_scale` is by default σ, or φ under decreasing biases. It uses plain sample means, which
    increments mislead: there, use `Restart(UCB())`.
    """

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        return state.upper(self.scale(context.problem) * jnp.sqrt(2 * jnp.log(context.round * 1.0)))


class KLUCB(UCB):
    """KL-UCB (Garivier and Cappé, 2011): the index is the largest q with T_i · KL(mean, q) ≤ log t.

    KL is Bernoulli's for Bernoulli arms. Otherwise it is the Gaussian's with deviation
    `noise_scale`, which gives `UCB`'s index. Increments mislead its plain means: see `Restart`.
    """

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        if context.problem.noise != "bernoulli":
            return super().index(state, context, key)
        mean = jnp.clip(state.means, 0, 1)
        allowed = jnp.log(context.round * 1.0) / jnp.maximum(state.counts, 1)
        limit = allowed - xlogy(mean, mean) - xlogy(1 - mean, 1 - mean)

        pinsker = jnp.minimum(1 - mean, jnp.sqrt(allowed / 2))

        def bisect(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            low, share = bracket
            q = low + share * pinsker
            return jnp.where(-xlogy(mean, q) - xlogy(1 - mean, 1 - q) <= limit, q, low), share / 2

        upper, _ = lax.while_loop(lambda bracket: bracket[1] >= 2.0**-16, bisect, (mean, jnp.full((), 0.5)))
        return jnp.where(state.counts > 0, upper, jnp.inf)


class ThompsonSampling(IndexAgent):
    """Thompson sampling: the index is a draw from the arm's posterior.

    Bernoulli arms get Beta(1 + successes, 1 + failures). Others get a flat prior, so
    N(mean, noise_scale²/T_i), after one pull each. Increments mislead its plain means: see `Restart`.
    """

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        if context.problem.noise == "bernoulli":
            successes = jnp.clip(state.means, 0, 1) * state.counts
            return random.beta(key, 1 + successes, 1 + state.counts - successes)
        deviation = self.scale(context.problem) * lax.rsqrt(jnp.maximum(state.counts, 1.0))
        draws = state.means + deviation * random.normal(key, deviation.shape)
        return jnp.where(state.counts > 0, draws, jnp.inf)
