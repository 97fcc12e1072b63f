"""Algorithm 2 of Budgeted Improving Bandits."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.agents.balanced import BalancedEstimator, BelievingAgent
from bib_jax.core import checks
from bib_jax.core.compiling import computed_once
from bib_jax.core.estimators import Pooled
from bib_jax.core.parts import field, replace
from bib_jax.core.records import Context, Feedback, Plan, Problem
from bib_jax.core.types import Key, Numbers, PerArm
from bib_jax.theory import radii


def _checked_radius(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return checks.number(name, value, 0)
    if value not in ("paper", "tight"):
        checks.refuse(
            name, value, "'paper', 'tight' or a number", checks.suggestion(value, ("paper", "tight"))
        )
    return checks.Name(value)


class EliminationState(eqx.Module):
    """`estimates`, of shape (arms,), date from the last whole loop. Arms below `floor` are dropped."""

    estimator: BalancedEstimator
    estimates: PerArm
    floor: Array
    reference: Array
    arm: Array
    rho: Array

    @property
    def active(self) -> PerArm:
        return self.estimates >= self.floor


class SuccessiveElimination(BelievingAgent):
    """Algorithm 2: play each active arm once, then drop those more than 2ρ/√I below the best estimate.

    It retrains only between loops, at most once per loop, so planned times that fall in one loop queue.

    Args:
        radius: ρ. `"paper"` is equation 5, or under decreasing biases equation 9 with its cap γ_j on the
            observations that an epoch uses. `"tight"` is √(2 log(2KT²)). A number is ρ itself.
        observation_bound: R in equation 9; by default √(σ² + φ²).
        sigma, phi, alpha: what the agent believes; by default the truth.
    """

    radius: Any = field(_checked_radius, default="paper")
    observation_bound: Numbers = field(checks.number, 0, above=True, default=None, kw_only=True)

    def is_capped(self, problem: Problem) -> bool:
        """Whether the radius and the observations used depend on the schedule."""
        return problem.biased and isinstance(self.radius, str) and self.radius == "paper"

    def rho_and_cap(self, problem: Problem, planned_length: Numbers) -> tuple[Numbers, Numbers]:
        """ρ, and the number of loops that count, in an epoch of this planned length."""
        problem = self.believed(problem)
        if self.is_capped(problem):
            cap = radii.observation_cap(planned_length, problem.arms)
            return radii.decreasing_biases_radius(problem, cap, self.observation_bound), cap
        if not isinstance(self.radius, str):
            return self.radius, np.inf
        paper = self.radius == "paper"
        return (radii.improvable_arms_radius if paper else radii.tight_radius)(problem), np.inf

    def init(self, problem: Problem, key: Key) -> EliminationState:
        estimator = BalancedEstimator.empty(self.believed(problem))
        rho = jnp.asarray(self.rho_and_cap(problem, np.zeros(()))[0], dtype=float)
        return EliminationState(estimator, estimator.means, jnp.zeros(()), jnp.zeros(()), jnp.int32(0), rho)

    def wants_retraining(self, state: EliminationState, context: Context) -> Array:
        between_loops = state.arm == _first(state.active)
        return context.due & between_loops & (state.estimator.count > 0)

    @property
    def waits_for_plan(self) -> bool:
        return type(self).wants_retraining is SuccessiveElimination.wants_retraining

    def retrain(self, state: EliminationState, context: Context, key: Key) -> EliminationState:
        # Starting from the last whole loop discards one that a wrapper's retraining interrupted.
        past = Pooled(jnp.where(state.active, state.estimates, 0), state.estimator.pooled.information)
        variances = self.believed(context.problem).variances(context.last_retraining)
        return replace(state, estimator=state.estimator.next_epoch(past, variances), arm=_first(state.active))

    def act(self, state: EliminationState, context: Context, key: Key) -> tuple[EliminationState, Array]:
        return state, state.arm

    def update(self, state: EliminationState, context: Context, feedback: Feedback) -> EliminationState:
        arms = context.problem.arms
        index = lax.iota(jnp.int32, arms)
        rho, counts = state.rho, True
        if self.is_capped(context.problem):
            rho, cap = self.rho_and_cap(context.problem, context.planned_length)
            counts = state.estimator.count < cap

        following = computed_once(_first(state.active & (index > state.arm)))
        loop_ends = following == arms
        observation = feedback.observation - state.reference
        estimator = state.estimator.observe((index == state.arm) & counts, observation)
        estimator = estimator.swept(loop_ends & counts)

        pooled = estimator.pooled
        estimates = jnp.where(loop_ends, jnp.where(state.active, pooled.estimate, -jnp.inf), state.estimates)
        estimates = computed_once(estimates)
        floor = jnp.where(loop_ends, estimates.max() - 2 * rho * lax.rsqrt(pooled.information), state.floor)
        return replace(
            state,
            estimator=estimator,
            estimates=estimates,
            floor=floor,
            reference=jnp.where(loop_ends, feedback.observation, state.reference),
            arm=jnp.where(loop_ends, _first(estimates >= floor), following),
        )

    def can_drop(self, problem: Problem, plan: Plan, largest_gap: float) -> bool:
        """Whether, under the cap, the radius ever gets within six deviations of `largest_gap`."""
        rho, caps = self.rho_and_cap(problem, np.diff(plan.edges))
        information = np.cumsum(self.believed(problem).variances(plan.edges[:-1]).information(caps))
        return bool(np.any(largest_gap * np.sqrt(information) + 6 * np.sqrt(2) > 2 * rho))


def _first(mask: PerArm) -> Array:
    """The first arm in `mask`, or the number of arms if there is none."""
    return jnp.where(mask, lax.iota(jnp.int32, len(mask)), len(mask)).min()
