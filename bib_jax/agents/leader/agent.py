"""Algorithm 3 of Budgeted Improving Bandits."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.agents.balanced import BalancedEstimator, BelievingAgent
from bib_jax.agents.leader.relaxation import LeaderRelaxation
from bib_jax.inputs import checks
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.guaranteed import Guaranteed
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.capabilities.relaxing import Instances, Relaxing
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics.arms import argmax
from bib_jax.numerics.types import Key
from bib_jax.theory.rates import leader_upper_bound


class FollowTheLeader(BelievingAgent, Relaxing, Guaranteed, AveragedFeedback, LateFeedback):
    """The paper's agent for full feedback: it plays the arm with the largest estimate.

    The estimate weights each epoch by its information, as `WeightedEstimator` does. Under Gaussian noise
    `expected_regret` gives this agent's regret exactly, at any horizon.

    Args:
        sigma, phi, alpha: what the agent believes; by default the environment's values.

    Examples:
        >>> environment = bib.ImprovableArms([1, 0], sigma=0, feedback="full")
        >>> int(bib.rollout(environment, bib.FollowTheLeader(), None, 100, jax.random.key(0)).pulls[1]) <= 1
        True

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Algorithm 3.
    """

    relaxation_is_exact: ClassVar[bool] = True

    def check(self, environment: Environment, problem: Problem) -> None:
        if problem.feedback != "full":
            checks.refuse("the environment's feedback", problem.feedback, "'full' for FollowTheLeader")

    def init(self, problem: Problem, key: Key) -> BalancedEstimator:
        return BalancedEstimator.empty(self.believed(problem))

    def retrain(self, state: BalancedEstimator, context: Context, key: Key) -> BalancedEstimator:
        return state.next_epoch(
            state.pooled, self.believed(context.problem).standard_variances(context.last_retraining)
        )

    def act(self, state: BalancedEstimator, context: Context, key: Key) -> tuple[BalancedEstimator, Array]:
        return state, argmax(state.pooled.estimate, key)

    def update(self, state: BalancedEstimator, context: Context, feedback: Feedback) -> BalancedEstimator:
        # Its estimates compare the arms round by round, so it needs a row that shows them all.
        is_whole = feedback.unless(feedback.outdated).seen.all()
        differences = feedback.observations - feedback.observation
        return state.observe(is_whole, differences, feedback.rounds).counted(
            jnp.where(is_whole, feedback.rounds, 0)
        )

    def relaxation(self, problem: Problem, instances: Instances) -> LeaderRelaxation:
        gaps = instances.gaps[:1] if instances.identical else instances.gaps
        return LeaderRelaxation.of(gaps, instances.unit(problem))

    def why_no_relaxation(self, environment: Environment, problem: Problem) -> str | None:
        return super().why_no_relaxation(environment, problem) or self.why_mistaken(problem)

    def regret_bound(self, problem: Problem, times: np.ndarray, gaps: np.ndarray) -> float:
        return leader_upper_bound(problem, times, gaps)
