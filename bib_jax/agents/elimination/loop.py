"""Elimination round by round. A round reads and writes one arm, so its cost does not grow with the arms."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.agents.balanced import BalancedEstimator
from bib_jax.agents.elimination.scores import drop_margin
from bib_jax.model.estimators import Pooled
from bib_jax.model.records import Variances
from bib_jax.numerics.arms import one_hot, value_at
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerArm


class EliminationState(eqx.Module):
    """Where a loop over the active arms stands.

    Attributes:
        arm: the next to play.
        following: for each arm, the next active one. After the last comes the first.
        earlier: for the arms that this loop has played, their means before that.
        highest, lowest: the extremes of those arms' `totals`.
        reference: the last observation of the previous loop. Observations are stored less this.
        rho, unit: the radius, and the unit in which the information is measured.
    """

    estimator: BalancedEstimator
    arm: Array
    following: PerArm
    earlier: PerArm
    highest: Array
    lowest: Array
    reference: Array
    rho: Array
    unit: Array

    @classmethod
    def first(cls, estimator: BalancedEstimator, rho: Array, unit: Array) -> Self:
        following, zero = _following(jnp.ones(len(estimator.means), bool)), jnp.zeros(())
        extremes = zero - jnp.inf, zero + jnp.inf
        return cls(estimator, jnp.int32(0), following, estimator.means, *extremes, zero, rho, unit)

    @property
    def active(self) -> PerArm:
        return jnp.roll(self.following, 1) == lax.iota(jnp.int32, len(self.following))

    @property
    def between_loops(self) -> Array:
        return self.arm == self.following[-1]

    @property
    def estimates(self) -> PerArm:
        """After the last whole loop, and −∞ for a dropped arm."""
        played = lax.iota(jnp.int32, len(self.following)) < self.arm
        whole = replace(self.estimator, means=jnp.where(played, self.earlier, self.estimator.means))
        return jnp.where(self.active, whole.pooled.estimate, -jnp.inf)

    @property
    def floor(self) -> Array:
        """The last whole loop dropped the arms whose estimates were below this."""
        deviation = self.unit * lax.rsqrt(self.estimator.pooled.information)
        return self.estimates.max() - drop_margin(self.rho, deviation)

    def next_epoch(self, variances: Variances) -> Self:
        """Starting from the last whole loop discards one that a wrapper's retraining interrupted."""
        past = Pooled(jnp.where(self.active, self.estimates, 0), self.estimator.pooled.information)
        return replace(
            self,
            estimator=self.estimator.next_epoch(past, variances),
            arm=self.following[-1],
            highest=jnp.full_like(self.highest, -jnp.inf),
            lowest=jnp.full_like(self.lowest, jnp.inf),
        )

    def after(self, observation: Array, counts: bool | Array) -> Self:
        """After a pull of `arm`. Its observation is used only if this loop `counts`."""
        played, next_arm = one_hot(self.arm, len(self.following)), value_at(self.following, self.arm)
        estimator = self.estimator.observe(played & counts, observation - self.reference)
        # An arm's total at the end of the loop is known as soon as it has been played.
        totals, variance = estimator.totals(counts)
        total = value_at(totals, self.arm)
        highest = jnp.where(self.highest > total, self.highest, total)
        lowest = jnp.minimum(self.lowest, total)  # It keeps a NaN, which drops every arm.

        def survives(lag: Array) -> Array:
            return (lag * (1 / self.unit)) ** 2 <= drop_margin(self.rho, 1.0) ** 2 * variance

        def without_the_dropped() -> PerArm:
            # Not `highest`, which XLA may have rounded differently.
            best = jnp.where(self.active, totals, -jnp.inf).max()
            return _following(self.active & survives(best - totals))

        loop_ends = next_arm <= self.arm
        following = lax.cond(
            loop_ends & ~survives(highest - lowest), without_the_dropped, lambda: self.following
        )
        return replace(
            self,
            estimator=estimator.counted(loop_ends & counts),
            arm=jnp.where(loop_ends, following[-1], next_arm),
            following=following,
            earlier=jnp.where(played, self.estimator.means, self.earlier),
            highest=jnp.where(loop_ends, -jnp.inf, highest),
            lowest=jnp.where(loop_ends, jnp.inf, lowest),
            reference=jnp.where(loop_ends, observation, self.reference),
        )


def _following(active: PerArm) -> PerArm:
    """For each arm the next active one, going round; or the number of arms if there is none."""
    arms = len(active)
    from_here = lax.cummin(jnp.where(active, lax.iota(jnp.int32, arms), arms), reverse=True)
    later = jnp.roll(from_here, -1)
    return jnp.where(later == arms, from_here[0], later)
