"""More baselines on plain sample means. Increments mislead those: see `Restart`."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.index import IndexAgent, chances
from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import SampleMeans
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent
from bib_jax.model.traits import Traits
from bib_jax.numerics.arms import argmax
from bib_jax.numerics.divergence import divergence
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar


class MOSS(IndexAgent):
    """UCB with minimax regret. It plays the largest mean + noise_scale · √(bonus · log⁺(T/(K T_i)) / T_i).

    It stops exploring an arm once that has had its share T/K of the rounds. Increments mislead its plain
    sample means: there, use `WeightedMOSS`.

    Args:
        bonus: by default 1 for Bernoulli arms, as in the paper. For other noise it is 4, which is the same
            algorithm in a unit where the noise's deviation is 1 and not ½.
        noise_scale: multiplies the confidence widths; by default σ, or φ under decreasing biases.

    Examples:
        >>> environment = bib.Stationary([0.1, 0.9], sigma=0.1)
        >>> int(bib.rollout(environment, bib.MOSS(), None, 200, jax.random.key(0)).pulls.argmax())
        1

    References:
        Audibert and Bubeck, *Minimax policies for adversarial and stochastic bandits*, 2009.
    """

    bonus: Scalar | None = field(checks.number, 0, default=None)

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        problem = context.problem
        bonus = (1.0 if problem.noise == "bernoulli" else 4.0) if self.bonus is None else self.bonus
        rarity = jnp.log(jnp.maximum(problem.horizon / problem.arms / state.divisors, 1))
        return state.upper(self.scale(problem) * jnp.sqrt(bonus * rarity))


class IMED(IndexAgent):
    """Asymptotically optimal, with nothing to tune. It plays the least T_i · KL(mean_i, best) + log T_i.

    `best` is the largest sample mean. KL is that of Bernoulli arms if the arms are such, and otherwise that
    of Gaussians. Increments mislead its plain sample means: see `Restart`.

    Args:
        noise_scale: the Gaussians' standard deviation; by default σ, or φ under decreasing biases.

    Examples:
        >>> environment = bib.Stationary([0.1, 0.9], noise="bernoulli")
        >>> int(bib.rollout(environment, bib.IMED(), None, 200, jax.random.key(0)).pulls.argmax())
        1

    References:
        Honda and Takemura, *Non-asymptotic analysis of a new bandit algorithm for semi-bounded rewards*,
        2015.
    """

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        bernoulli, counts = context.problem.noise == "bernoulli", real(state.counts)
        means = chances(state, context.problem) if bernoulli else state.means
        best = means.max()
        kl = divergence(means, best) if bernoulli else ((best - means) / self.scale(context.problem)) ** 2 / 2
        index = -counts * jnp.where(means == best, 0, kl) - jnp.log(counts)
        return jnp.where(state.counts > 0, index, jnp.inf)


class Commitment(eqx.Module):
    """The `samples`, the latest `arm`, and whether the agent is `committed` to it."""

    samples: SampleMeans
    arm: Array
    committed: Array


class ExploreThenCommit(Agent, AveragedFeedback):
    """An A/B test: it observes every arm equally often, and then plays the best sample mean for good.

    Increments mislead its plain sample means: see `Restart`.

    Args:
        pulls: the observations of each arm. By default (T/K)^(2/3), for which worst-case regret grows as
            T^(2/3) when gaps and noise are of size 1.

    Examples:
        >>> environment = bib.Stationary([0.1, 0.9], sigma=0.1)
        >>> bib.rollout(environment, bib.ExploreThenCommit(5), None, 100, jax.random.key(0)).pulls.tolist()
        [5, 95]

    References:
        Lattimore and Szepesvári, *Bandit Algorithms*, 2020, chapter 6.
    """

    pulls: Scalar | None = field(checks.number, 1, limits.MAX_HORIZON, default=None)

    @property
    def traits(self) -> Traits:
        reason = f"{type(self).__name__} commits in `act` (its batched form is BatchedElimination)"
        return super().traits.prompt_because(reason)

    def init(self, problem: Problem, key: Key) -> Commitment:
        return Commitment(SampleMeans.empty(problem.arms), jnp.int32(0), jnp.zeros((), bool))

    def act(self, state: Commitment, context: Context, key: Key) -> tuple[Commitment, Array]:
        problem, counts = context.problem, real(state.samples.counts)
        enough = jnp.round((problem.horizon / problem.arms) ** (2 / 3)) if self.pulls is None else self.pulls
        explored = counts.min() >= enough
        arm = argmax(jnp.where(explored, state.samples.means, -counts), key)
        arm = jnp.where(state.committed, state.arm, arm)
        return replace(state, arm=arm, committed=explored), arm

    def update(self, state: Commitment, context: Context, feedback: Feedback) -> Commitment:
        return replace(state, samples=state.samples.update(feedback))
