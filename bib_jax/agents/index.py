"""Baselines that play the arm with the largest index."""

import abc

import jax.numpy as jnp
from jax import Array

from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import SampleMeans
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent
from bib_jax.numerics.arms import argmax
from bib_jax.numerics.divergence import leading_bounds, upper_bound
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Key, PerArm, Scalar


class ScaledAgent(Agent):
    """An agent whose confidence widths scale with the noise."""

    noise_scale: Scalar | None = field(checks.number, 0, default=None, kw_only=True)

    def scale(self, problem: Problem) -> Scalar:
        """The agent's own noise scale, or else the problem's."""
        return problem.noise_scale if self.noise_scale is None else self.noise_scale


class IndexAgent(ScaledAgent, AveragedFeedback, LateFeedback):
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
    """The classic optimistic agent, UCB1. It plays the largest mean + noise_scale · √(2 log t / T_i).

    T_i is the number of arm i's observations, and an arm with none goes first. Increments mislead its plain
    sample means: there, use `Restart(UCB())`.

    Args:
        noise_scale: multiplies the confidence widths; by default σ, or φ under decreasing biases.

    Examples:
        >>> environment = bib.Stationary([0.1, 0.9], sigma=0.1)
        >>> int(bib.rollout(environment, bib.UCB(), None, 200, jax.random.key(0)).pulls.argmax())
        1

    References:
        Auer, Cesa-Bianchi and Fischer, *Finite-time analysis of the multiarmed bandit problem*, 2002.
    """

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        return state.upper(self.scale(context.problem) * jnp.sqrt(2 * jnp.log(real(context.round))))


class KLUCB(UCB, AveragedFeedback, LateFeedback):
    """UCB with bounds that fit Bernoulli arms. The index is the largest q with T_i · KL(mean, q) ≤ log t.

    For other noise KL is that of Gaussians, which gives `UCB`'s index. Increments mislead its plain sample
    means: see `Restart`.

    Args:
        noise_scale: the Gaussians' standard deviation; by default σ, or φ under decreasing biases.

    Examples:
        >>> environment = bib.Stationary([0.1, 0.9], noise="bernoulli")
        >>> int(bib.rollout(environment, bib.KLUCB(), None, 200, jax.random.key(0)).pulls.argmax())
        1

    References:
        Garivier and Cappé, *The KL-UCB algorithm for bounded stochastic bandits and beyond*, 2011.
    """

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        if context.problem.noise != "bernoulli":
            return super().index(state, context, key)
        means, counts, level = _bernoulli_terms(state, context)
        return jnp.where(counts > 0, upper_bound(means, level / counts), jnp.inf)

    def act(self, state: SampleMeans, context: Context, key: Key) -> tuple[SampleMeans, Array]:
        if context.problem.noise != "bernoulli" or type(self).index is not KLUCB.index:
            return super().act(state, context, key)
        return state, argmax(leading_bounds(*_bernoulli_terms(state, context)), key)


def chances(state: SampleMeans, problem: Problem) -> PerArm:
    """Each Bernoulli arm's share of successes."""
    return jnp.clip(problem.as_share(state.means), 0, 1)


def _bernoulli_terms(state: SampleMeans, context: Context) -> tuple[PerArm, PerArm, Array]:
    return chances(state, context.problem), real(state.counts), jnp.log(real(context.round))
