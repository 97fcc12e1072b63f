"""Running statistics that keep their accuracy in float32."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.inputs import checks
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Variances
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Elementwise, PerArm, Scalar, State

_LEAST_COUNT = 1e-20


class SampleMeans(eqx.Module):
    """Each arm's plain sample mean: the state of UCB and of most other classic agents.

    Make one with `empty`, add each round's feedback with `update`, and read `means`, `counts` or `upper`.

    A float32 sum of many observations drifts. So observations are summed as residuals from a centre, and
    `recentred` moves that centre to the mean. `simulate` and `rollout` call it every 1,000 rounds on each
    `SampleMeans` in an agent's state. In a long float32 loop of your own, do the same.

    Attributes:
        counts: how many observations each arm has, shape (arms,). Under `Discounted` they are real.
        centres, residuals: an arm's observations sum to counts · centres + residuals.

    Examples:
        >>> samples = bib.SampleMeans.empty(2)
        >>> for observation in (1.0, 2.0):
        ...     samples = samples.update(bib.Feedback.bandit(0, 2, observation))
        >>> samples.counts.tolist(), samples.means.tolist()
        ([2, 0], [1.5, 0.0])
    """

    counts: PerArm
    centres: PerArm
    residuals: PerArm

    @classmethod
    def empty(cls, arms: int) -> Self:
        """No observations yet: every mean reads 0."""
        return cls(jnp.zeros(arms, int), jnp.zeros(arms), jnp.zeros(arms))

    @classmethod
    def of(cls, counts: Any, sums: Any) -> Self:
        """From your own data: how many observations each arm has, and their sum, such as its successes."""
        counts, sums = (
            checks.array("counts", counts, (1,), 0),
            checks.array("sums", sums, (1,), -np.inf, np.inf),
        )
        if counts.shape != sums.shape:
            checks.refuse("the number of sums", len(sums), f"one for each of the {len(counts)} counts")
        return cls(real(counts), jnp.zeros(len(counts)), real(sums))

    def update(self, feedback: Feedback) -> Self:
        """Add the observation of every arm that was seen, `feedback.rounds` times."""
        seen, rounds = feedback.seen, feedback.rounds
        residuals = self.residuals + jnp.where(seen, real(rounds) * (feedback.observations - self.centres), 0)
        counts = self.counts + jnp.where(seen, rounds, 0).astype(self.counts.dtype)
        return type(self)(counts, self.centres, residuals)

    def recentred(self) -> Self:
        """The same statistics, centred on their means. What rounding keeps from moving stays a residual."""
        centres = self.means
        return type(self)(self.counts, centres, self.residuals - (centres - self.centres) * real(self.counts))

    @property
    def means(self) -> PerArm:
        return self.centres + self.residuals / self.divisors

    @property
    def divisors(self) -> PerArm:
        """The counts as reals that are safe to divide by. An arm never seen has a positive one too."""
        is_discounted = jnp.issubdtype(self.counts.dtype, jnp.floating)
        return real(jnp.maximum(self.counts, _LEAST_COUNT if is_discounted else 1))

    @property
    def freedom(self) -> Array:
        """The degrees of freedom of the observations' deviations from their own arm's mean."""
        return real(jnp.maximum(self.counts - 1, 0)).sum()

    def upper(self, width: Elementwise) -> PerArm:
        """mean + width / √count, and infinity for an arm never seen."""
        root = lax.rsqrt(self.divisors)
        return jnp.where(self.counts > 0, self.centres + self.residuals * root * root, jnp.inf) + width * root


def pooled_variance(variance: Array, samples: SampleMeans, feedback: Feedback, unit: Scalar) -> Array:
    """The noise's sample variance Q/d once `feedback` joins `samples`, whose own is `variance`.

    Q sums the squared deviations from each arm's own mean, in this `unit`, and d is their `freedom`.
    """
    if feedback.spread is None:
        raise ValueError(
            "measuring the noise in a leap needs the environment's mean_of_rounds to give Feedback.spread; "
            "add that, or use engine='step'"
        )
    old, new = real(samples.counts), real(feedback.rounds)
    surprise = (feedback.observations - samples.means) / unit
    squares = new * (old / (old + new) * surprise**2 + (feedback.spread / unit) ** 2)
    freedom = jnp.where(feedback.seen, new - real(old == 0), 0).sum()
    excess = jnp.where(feedback.seen, squares, 0).sum() - freedom * variance
    return variance + excess / jnp.maximum(samples.freedom + freedom, 1)


class Pooled(eqx.Module):
    """An `estimate` with its `information`, or inverse variance."""

    estimate: Array
    information: Array

    def including(self, estimate: Array, information: Array) -> Self:
        """The information-weighted mean with one more independent estimate (equations 4, 8, 10 and 21)."""
        total = self.information + information
        weight = information / jnp.where(total > 0, total, 1)
        return type(self)(self.estimate + weight * (estimate - self.estimate), total)


class WeightedEstimator(eqx.Module):
    """The paper's estimate of each arm's mean, which trusts the later, less noisy epochs more.

    If an arm's sample mean in epoch j is x_j, with information (inverse variance) I_j, the estimate is
    Σ I_j x_j / Σ I_j, and its information is Σ I_j. Read them from `pooled.estimate` and
    `pooled.information`, each of shape (arms,). Call `next_epoch` at each retraining.

    Under increments the estimate is μ plus an average of past increments. That average differs between arms
    unless they were pulled equally often in every epoch, so never put this estimate in a UCB index.
    `WeightedAgent` corrects for that.

    Examples:
        >>> problem = bib.ImprovableArms([0, 0], alpha=1).problem(100)
        >>> estimator = bib.WeightedEstimator.empty(2, problem.variances(0))
        >>> estimator = estimator.update(bib.Feedback.bandit(0, 2, 0.0))
        >>> estimator = estimator.next_epoch(problem.variances(4)).update(bib.Feedback.bandit(0, 2, 1.0))
        >>> print(f"{estimator.pooled.estimate[0]:.2f} {estimator.pooled.information[0]:.0f}")
        0.80 5

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, equations 4, 8, 10 and 21.
    """

    past: Pooled
    epoch: SampleMeans
    variances: Variances

    @classmethod
    def empty(cls, arms: int, variances: Variances) -> Self:
        """No observations yet; `variances` is `problem.variances(0)`."""
        return cls(Pooled(jnp.zeros(arms), jnp.zeros(arms)), SampleMeans.empty(arms), variances)

    def update(self, feedback: Feedback) -> Self:
        """Add the observation of every arm that was seen. An `outdated` row is left out."""
        return replace(self, epoch=self.epoch.update(feedback.unless(feedback.outdated)))

    def next_epoch(self, variances: Variances) -> Self:
        """Close the epoch; `variances` is `context.problem.variances(context.last_retraining)`."""
        return type(self)(self.pooled, SampleMeans.empty(len(self.epoch.counts)), variances)

    @property
    def pooled(self) -> Pooled:
        return self.past.including(self.epoch.means, self.variances.information(self.epoch.counts))


RECENTRE_EVERY = 1000
"""Rounds between two calls of `recentred`. Calling it in each round would make UCB a fifth slower."""


def has_sample_means(state: State) -> bool:
    """Whether there is a `SampleMeans` anywhere in a state."""
    return any(map(is_sample_means, jax.tree.leaves(state, is_leaf=is_sample_means)))


def recentred_if_due(state: State, round: Array) -> State:
    """The state after this round, with each `SampleMeans` in it recentred if it is time for that."""

    def recentred() -> State:
        return jax.tree.map(
            lambda node: node.recentred() if is_sample_means(node) else node, state, is_leaf=is_sample_means
        )

    return (
        lax.cond(round % RECENTRE_EVERY == 0, recentred, lambda: state) if has_sample_means(state) else state
    )


def is_sample_means(node: Any) -> bool:
    """For `is_leaf`, to find them in a state."""
    return isinstance(node, SampleMeans)
