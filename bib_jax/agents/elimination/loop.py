"""Elimination round by round, as in Algorithm 2."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.balanced import BalancedEstimator
from bib_jax.agents.elimination.scores import drop_margin
from bib_jax.model.problem import Problem
from bib_jax.numerics.arms import first_arm, one_hot, value_at
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerArm


class EliminationState(eqx.Module):
    """The `estimator` has the whole loops. The loop under way plays the `active` arms in order: it has the
    `observations` of those before `arm`, which is the next."""

    estimator: BalancedEstimator
    active: PerArm
    arm: Array
    observations: PerArm

    @classmethod
    def first(cls, problem: Problem) -> Self:
        everything = jnp.ones(problem.arms, bool)
        return cls(
            BalancedEstimator.empty(problem), everything, first_arm(everything), jnp.zeros(problem.arms)
        )

    @property
    def between_loops(self) -> Array:
        return self.arm == first_arm(self.active)

    @property
    def estimates(self) -> PerArm:
        """After the last whole loop, up to a common offset; and −∞ for a dropped arm."""
        return jnp.where(self.active, self.estimator.pooled.estimate, -jnp.inf)

    def next_epoch(self, problem: Problem, last_retraining: Array) -> Self:
        """It discards a loop that a wrapper's retraining has interrupted."""
        variances = problem.standard_variances(last_retraining)
        estimator = self.estimator.next_epoch(self.estimator.pooled, variances)
        return replace(self, estimator=estimator, arm=first_arm(self.active))

    def after_pull(self, observation: Array) -> Self:
        """`arm` is then the next active one, or the number of arms if the loop is over."""
        arms = jnp.arange(len(self.active), dtype=jnp.int32)
        observations = jnp.where(arms == self.arm, observation, self.observations)
        return replace(self, observations=observations, arm=first_arm(self.active & (arms > self.arm)))

    def after_loop(self, rho: Array, unit: Array, counts: Array) -> Self:
        """Learn from the loop, if it `counts`, and drop the arms that trail by more than 2ρ/√I."""
        centred = self.observations - value_at(self.observations, first_arm(self.active))
        state = replace(self, estimator=self.estimator.observe(self.active & counts, centred).counted(counts))
        estimates, deviation = state.estimates, unit / jnp.sqrt(state.estimator.pooled.information)
        close = estimates >= estimates.max() - drop_margin(rho, deviation)
        # XLA may compute the estimates twice, and round them differently. That must not drop the best arm.
        best = one_hot(jnp.argmax(estimates), len(estimates)) & ~jnp.isnan(estimates)
        active = self.active & (close | best)
        return replace(state, active=active, arm=first_arm(active))
