"""Running statistics that keep their accuracy in float32."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.core.parts import replace
from bib_jax.core.records import Feedback, Variances
from bib_jax.core.types import Numbers, PerArm


class Total(eqx.Module):
    """A compensated (Kahan) sum. A plain float32 sum of 0.1 is 9% off after 10⁷ terms."""

    rounded: Array
    lost: Array

    @classmethod
    def zero(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def plus(self, term: Numbers) -> Self:
        term = term + self.lost
        rounded = self.rounded + term
        return type(self)(rounded, term - (rounded - self.rounded))

    @property
    def value(self) -> Array:
        return self.rounded.astype(float) + self.lost


class SampleMeans(eqx.Module):
    """Each arm's number of observations, `counts`, and their plain mean, `means`; both of shape (arms,).

    Observations are summed as residuals from a centre. Engines call `recentred` on every instance in an
    agent's state each 1,000 rounds, so the sums stay small and rounding does not bias them. A long float32
    loop of your own should do the same.
    """

    counts: PerArm
    centres: PerArm
    residuals: PerArm

    @classmethod
    def empty(cls, arms: int) -> Self:
        """No observations yet: every mean reads 0."""
        return cls(jnp.zeros(arms, int), jnp.zeros(arms), jnp.zeros(arms))

    def update(self, feedback: Feedback) -> Self:
        """Add the observation of every arm that was seen."""
        residuals = self.residuals + jnp.where(feedback.seen, feedback.observations - self.centres, 0)
        return type(self)(self.counts + feedback.seen, self.centres, residuals)

    def recentred(self) -> Self:
        """The same statistics, centred on their means. What rounding keeps from moving stays a residual."""
        centres = self.means
        return type(self)(self.counts, centres, self.residuals - (centres - self.centres) * self.counts)

    @property
    def means(self) -> PerArm:
        return self.centres + self.residuals / jnp.maximum(self.counts, 1)

    def upper(self, width: Numbers) -> PerArm:
        """mean + width / √count, and infinity for an arm never seen."""
        root = lax.rsqrt(jnp.maximum(self.counts, 1).astype(float))
        bound = self.centres + (self.residuals * root + width) * root
        return jnp.where(self.counts > 0, bound, jnp.inf)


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
    """The paper's estimator: the mean of the epochs' sample means, each weighted by its information.

    `pooled.estimate` and `pooled.information` have shape (arms,). Under increments the estimate is
    μ plus an average of past increments, which differs between arms unless they were pulled equally
    often in every epoch: never put it in a UCB index.
    """

    past: Pooled
    epoch: SampleMeans
    variances: Variances

    @classmethod
    def empty(cls, arms: int, variances: Variances) -> Self:
        """No observations yet; `variances` is `problem.variances(0)`."""
        return cls(Pooled(jnp.zeros(arms), jnp.zeros(arms)), SampleMeans.empty(arms), variances)

    def update(self, feedback: Feedback) -> Self:
        """Add the observation of every arm that was seen."""
        return replace(self, epoch=self.epoch.update(feedback))

    def next_epoch(self, variances: Variances) -> Self:
        """Close the epoch; `variances` is `context.problem.variances(context.last_retraining)`."""
        return type(self)(self.pooled, SampleMeans.empty(len(self.epoch.counts)), variances)

    @property
    def pooled(self) -> Pooled:
        return self.past.including(self.epoch.means, self.variances.information(self.epoch.counts))
