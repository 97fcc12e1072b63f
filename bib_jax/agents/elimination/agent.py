"""Algorithm 2 of Budgeted Improving Bandits."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.agents.balanced import BelievingAgent
from bib_jax.agents.elimination.leap import LeapState
from bib_jax.agents.elimination.loop import EliminationState
from bib_jax.agents.elimination.relaxation import RELIABLE_RHO, EliminationRelaxation
from bib_jax.agents.elimination.scores import drop_margin
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.declarations import overridden
from bib_jax.model.capabilities.guaranteed import Guaranteed
from bib_jax.model.capabilities.information_clock import why_no_clock
from bib_jax.model.capabilities.leaping import Leaping, Lookahead, Stretch
from bib_jax.model.capabilities.relaxing import Instances, Relaxing
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.plans import Plan
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.model.traits import Traits
from bib_jax.numerics.gradients import without_gradient
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.theory import radii
from bib_jax.theory.models import theorems_for
from bib_jax.theory.rates import elimination_upper_bound

_LOOPS_TO_PAY = 100
"""Measured: from about this many loops on, leaping is faster than stepping."""


def _checked_radius(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return checks.number(name, value, 0)
    if value not in ("paper", "tight"):
        checks.refuse(
            name, value, "'paper', 'tight' or a number", checks.suggestion(value, ("paper", "tight"))
        )
    return checks.Name(value)


class SuccessiveElimination(BelievingAgent, Leaping, Relaxing, Guaranteed):
    """The paper's agent for bandit feedback: it plays the arms in turn, and drops the clearly worse ones.

    A loop plays each active arm once. After it, an arm is dropped if its estimate is more than 2ρ/√I below
    the best one, where I is the estimates' information. The agent retrains only between loops, and once at a
    time, so planned times that fall in one loop wait their turn.

    It leaps, and has an `expected_regret`, if the noise is Gaussian and its σ, φ and α are the environment's.

    Args:
        radius: ρ. `"paper"` is equation 5, or under decreasing biases equation 9 with its cap γ_j on the
            observations that an epoch uses. `"tight"` is √(2 log(2KT²)). A number is ρ itself.
        observation_bound: R in equation 9; by default √(σ² + φ²).
        retrain_when_settled: once one arm is left, spend the rest of the budget at once. Waiting could only
            delay the increments, so no run gets worse.
        sigma, phi, alpha: what the agent believes; by default the environment's values.

    Examples:
        >>> noiseless, agent = bib.ImprovableArms([0.5, 0.4, 0.3], sigma=0), bib.SuccessiveElimination()
        >>> bib.rollout(noiseless, agent, None, 100, jax.random.key(0)).pulls.tolist()
        [98, 1, 1]

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Algorithm 2.
    """

    radius: Any = field(_checked_radius, default="paper")
    observation_bound: Scalar | None = field(checks.number, 0, above=True, default=None, kw_only=True)
    retrain_when_settled: bool = field(checks.flag, default=False, static=True, kw_only=True)

    def is_capped(self, problem: Problem) -> bool:
        """Whether the radius and the observations used depend on the schedule."""
        return (
            isinstance(self.radius, str)
            and self.radius == "paper"
            and theorems_for(problem).caps_observations
        )

    def rho_and_cap(self, problem: Problem, planned_length: Any) -> tuple[Any, Any]:
        """ρ, and the number of loops that count, in an epoch of this planned length."""
        problem = self.believed(problem)
        if self.is_capped(problem):
            cap = radii.observation_cap(planned_length, problem.arms)
            return radii.decreasing_biases_radius(problem, cap, self.observation_bound), cap
        if not isinstance(self.radius, str):
            return self.radius, np.inf
        return (radii.improvable_arms_radius if self.radius == "paper" else radii.tight_radius)(
            problem
        ), np.inf

    def init(self, problem: Problem, key: Key) -> EliminationState:
        return EliminationState.first(self.believed(problem))

    def wants_retraining(self, state: EliminationState, context: Context) -> Array:
        due = context.due | self._hurries(state.active, context)
        return due & state.between_loops & (state.estimator.count > 0)

    def _hurries(self, active: PerArm, context: Context) -> bool | Array:
        return self.retrain_when_settled and (active.sum() == 1) & (context.budget_left > 0)

    @property
    def waits_for_plan(self) -> bool:
        return not self.retrain_when_settled

    @property
    def traits(self) -> Traits:
        reason = f"{type(self).__name__} moves on to the next arm in `update` (BatchedElimination is batched)"
        keeps_times = not overridden(type(self), SuccessiveElimination, ["wants_retraining"])
        traits = super().traits.prompt_because(reason)
        return traits.changed(retrains_when_due=keeps_times, review_plan=self._warn_of_wide_radius)

    def retrain(self, state: EliminationState, context: Context, key: Key) -> EliminationState:
        return state.next_epoch(self.believed(context.problem), context.last_retraining)

    def act(self, state: EliminationState, context: Context, key: Key) -> tuple[EliminationState, Array]:
        return state, state.arm

    def update(self, state: EliminationState, context: Context, feedback: Feedback) -> EliminationState:
        # An arm that was not seen is played again, so that every arm has one observation in each loop.
        state, problem = (
            select(feedback.is_seen, state.after_pull(feedback.observation), state),
            context.problem,
        )
        rho, cap = self.rho_and_cap(problem, context.planned_length)
        unit, counts = real(self.believed(problem).unit), real(state.estimator.count) < cap
        loop_is_over = state.arm == problem.arms
        return lax.cond(loop_is_over, lambda: state.after_loop(real(rho), unit, counts), lambda: state)

    def can_drop(self, problem: Problem, plan: Plan, largest_gap: float) -> bool:
        """Whether, under the cap, the radius ever gets within six deviations of `largest_gap`."""
        rho, caps = self.rho_and_cap(problem, np.diff(plan.edges))
        problem = self.believed(problem)
        information = np.cumsum(problem.standard_variances(plan.edges[:-1]).information(caps))
        return bool(
            np.any(largest_gap / problem.unit * np.sqrt(information) + 6 * np.sqrt(2) > drop_margin(rho, 1.0))
        )

    def _warn_of_wide_radius(self, environment: Environment, problem: Problem, plan: Plan) -> None:
        means = self.is_capped(problem) and environment.mean_range()
        with jax.enable_x64(True):
            if means and means[1] > means[0] and not self.can_drop(problem, plan, means[1] - means[0]):
                rounds = f"{int(problem.horizon):,} rounds"
                message = f"radius='paper' is too wide to drop any arm within {rounds}; try radius='tight'"
                warnings.warn(message, stacklevel=2)

    def why_no_leaps(self, environment: Environment, problem: Problem) -> str | None:
        return why_no_clock(environment) or self.why_mistaken(problem)

    def leaps_pay_from(self, problem: Problem) -> float:
        return _LOOPS_TO_PAY * problem.arms

    def leap_init(self, context: Context, key: Key) -> LeapState:
        return LeapState.first(context, *self.rho_and_cap(context.problem, context.planned_length))

    def leap_wants_retraining(self, state: LeapState, context: Context) -> Array:
        return (context.due | self._hurries(state.active, context)) & (state.loops > 0)

    def leap_retrain(self, state: LeapState, context: Context, key: Key) -> LeapState:
        return state.next_epoch(context, *self.rho_and_cap(context.problem, context.planned_length))

    def leap(
        self, state: LeapState, context: Context, lookahead: Lookahead, key: Key
    ) -> tuple[LeapState, Stretch]:
        next_due = jnp.where(self._hurries(state.active, context), context.round, context.next_due)
        return state.leap(replace(context, next_due=next_due), lookahead, key)

    def why_no_relaxation(self, environment: Environment, problem: Problem) -> str | None:
        if self.retrain_when_settled:
            return "with retrain_when_settled the times depend on the run"
        if self.is_capped(problem):
            return "under decreasing biases radius='paper' depends on the schedule"
        return why_no_clock(environment) or self.why_mistaken(problem)

    def why_relaxation_is_rough(self, problem: Problem) -> str | None:
        rho, _ = self.rho_and_cap(problem, None)
        is_reliable = problem.arms == 1 or is_traced(rho) or rho >= RELIABLE_RHO
        return None if is_reliable else f"for a radius under {RELIABLE_RHO:g}"

    def relaxation(self, problem: Problem, instances: Instances) -> EliminationRelaxation:
        rho, _ = self.rho_and_cap(problem, None)
        relaxed = EliminationRelaxation.of(instances.gaps, instances.unit(problem), rho, instances.keys)
        reason = (
            "expected_regret has no gradient in the means or the radius for elimination; gap_scale has one"
        )
        return replace(relaxed, gaps=without_gradient(relaxed.gaps, (instances.gaps, self), reason))

    def regret_bound(self, problem: Problem, times: np.ndarray, gaps: np.ndarray) -> float:
        covered = theorems_for(problem).covers_elimination(len(times))
        return elimination_upper_bound(problem, len(times), gaps) if covered else np.nan

    def log_factor(self, problem: Problem) -> float:
        return float(self.rho_and_cap(problem, np.float64(problem.horizon))[0])
