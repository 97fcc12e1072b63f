"""What the guard knows of the arms' means, as confidence bounds that together hold with probability 1 − δ."""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.memory.estimators import Pooled, SampleMeans, WeightedEstimator
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.numerics.arms import add_at, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerArm, Scalar
from bib_jax.theory.radii import tight_radius
from bib_jax.theory.sequential import gaussian_radius, least_rate


class Exploration(eqx.Module):
    """The rounds off arm 0 whose reward has been seen: each arm's `pulls`, and their total `reward`."""

    pulls: PerArm
    reward: Total

    def including(self, feedback: Feedback) -> Self:
        counts = feedback.is_seen & (feedback.arm != 0)
        reward = jnp.where(counts, real(feedback.rounds) * feedback.observation, 0)
        pulls = add_at(self.pulls, feedback.arm, jnp.where(counts, feedback.rounds, 0))
        return type(self)(pulls, self.reward.plus(reward))


class Bounds(NamedTuple):
    """Each initial mean is at least `lower`, and arm 0's is at most `default_upper`. The means of all the
    rounds of the `Exploration` sum to at least `explored`. Each μ_i − μ₀ is at least `margins`, if given."""

    lower: PerArm
    default_upper: Array
    explored: Array
    margins: PerArm | None = None


class BoundedEvidence(eqx.Module):
    """For rewards between 0 and the problem's payoff. A bound is computed only when its arm is seen."""

    exploration: Exploration
    samples: SampleMeans
    lower: PerArm

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        return cls(_no_exploration(problem), SampleMeans.empty(problem.arms), jnp.zeros(problem.arms))

    def including(self, feedback: Feedback, problem: Problem, delta: Scalar) -> Self:
        samples = self.samples.update(feedback)
        means, counts = samples.means, real(samples.counts)
        if problem.feedback == "bandit":
            means, counts = value_at(means, feedback.arm), value_at(counts, feedback.arm)
        lower = least_rate(problem.as_share(means), counts, _share_of_an_arm(delta, problem), problem.horizon)
        lower = jnp.where(feedback.seen, lower / problem.as_share(1.0), self.lower)
        return type(self)(self.exploration.including(feedback), samples, lower)

    def next_epoch(self, context: Context) -> Self:
        return self

    def bounds(self, problem: Problem, delta: Scalar) -> Bounds:
        payoff, rounds = 1 / real(problem.as_share(1.0)), real(self.exploration.pulls.sum())
        misses = 1 - problem.as_share(self.samples.means[0])
        least_misses = least_rate(
            misses, real(self.samples.counts[0]), _share_of_an_arm(delta, problem), problem.horizon
        )
        default_upper = jnp.where(self.samples.counts[0] > 0, 1 - least_misses, 1)
        rate = problem.as_share(self.exploration.reward.value) / jnp.maximum(rounds, 1)
        return Bounds(
            self.lower,
            payoff * default_upper,
            payoff * rounds * least_rate(rate, rounds, delta / 2, problem.horizon),
        )


class SubgaussianEvidence(eqx.Module):
    """For noise of a known scale, which may come with a bias or with increments.

    Increments inflate `estimator` by at most `inflation`, which is j · c̄ in epoch j. They cancel in
    `differences`, the estimates of μ_i − μ₀. Those two hold closed epochs only. `variance` is that of the
    exploration's reward. Information and variances are in the problem's standard unit.
    """

    exploration: Exploration
    variance: Total
    estimator: WeightedEstimator
    inflation: Pooled
    differences: Pooled
    increments: Array

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        estimator = WeightedEstimator.empty(problem.arms, problem.standard_variances(0))
        nothing = estimator.past
        return cls(_no_exploration(problem), Total.zero(), estimator, nothing, nothing, jnp.zeros(()))

    def including(self, feedback: Feedback, problem: Problem, delta: Scalar) -> Self:
        exploration = self.exploration.including(feedback.unless(feedback.outdated))
        rounds = real(exploration.pulls.sum() - self.exploration.pulls.sum())
        variance = self.variance.plus(rounds * self.estimator.variances.noise)
        return replace(
            self, exploration=exploration, variance=variance, estimator=self.estimator.update(feedback)
        )

    def next_epoch(self, context: Context) -> Self:
        return replace(
            self,
            estimator=self.estimator.next_epoch(context.problem.standard_variances(context.last_retraining)),
            inflation=self._all_inflation(),
            differences=self._all_differences(),
            increments=self.increments + context.problem.increment_bound,
        )

    def bounds(self, problem: Problem, delta: Scalar) -> Bounds:
        # A total reward estimates the total of the initial means only if there is no bias and no increment.
        can_total = jnp.asarray(not problem.biased) & (problem.increment_bound == 0)
        explored = self.exploration.reward.value - problem.unit * gaussian_radius(
            self.variance.value, delta / 2
        )
        rho = problem.unit * tight_radius(problem, -jnp.log(jnp.where(can_total, delta / 2, delta)))

        pooled, direct = self.estimator.pooled, self._all_differences()
        radius = rho * lax.rsqrt(pooled.information)
        inflation = self._all_inflation().estimate if problem.means_rise else 0.0
        return Bounds(
            lower=jnp.maximum(pooled.estimate - inflation - radius, 0),
            default_upper=(pooled.estimate + radius)[0],
            explored=jnp.where(can_total, explored, -jnp.inf),
            margins=direct.estimate - rho * lax.rsqrt(direct.information) if problem.means_rise else None,
        )

    def _all_inflation(self) -> Pooled:
        estimator = self.estimator
        return self.inflation.including(
            self.increments, estimator.variances.information(estimator.epoch.counts)
        )

    def _all_differences(self) -> Pooled:
        """An epoch's difference of means has information 1/(σ² s² (1/N_i + 1/N₀))."""
        counts, means = real(self.estimator.epoch.counts), self.estimator.epoch.means
        paired = counts * counts[0] / jnp.maximum(counts + counts[0], 1)
        return self.differences.including(means - means[0], paired / self.estimator.variances.noise)


def has_bounded_evidence(problem: Problem) -> bool:
    """Whether the rewards are bounded, and no retraining changes the arms."""
    return problem.noise == "bernoulli" and not problem.improves


def _no_exploration(problem: Problem) -> Exploration:
    return Exploration(jnp.zeros(problem.arms, int), Total.zero())


def _share_of_an_arm(delta: Scalar, problem: Problem) -> Scalar:
    """Half of δ goes to the arms: to a lower bound for each, and to an upper bound for arm 0."""
    return delta / 2 / (problem.arms + 1)
