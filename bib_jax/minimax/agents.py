"""The agents that earn the best possible regret. Each reads its choices from a table that was computed."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

from bib_jax.agents.weighted import Estimates, WeightedAgent
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import WeightedEstimator
from bib_jax.minimax.grid import joint_information
from bib_jax.model.capabilities.leaping import Leaping, Lookahead, Stretch
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.traits import Traits
from bib_jax.numerics import random
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Key, PerArm, Scalar


def _check_two_arms(agent: Agent, problem: Problem) -> None:
    if problem.arms != 2:
        checks.refuse("the number of arms", problem.arms, f"2 for {type(agent).__name__}")


def _standard_score(means: PerArm, information: PerArm) -> Array:
    """z: by how many standard deviations arm 0 leads."""
    return (means[0] - means[1]) * jnp.sqrt(joint_information(*information))


class BestBoundary(WeightedAgent):
    """Plays arm 0 if its lead z is above a boundary, and otherwise arm 1.

    Attributes:
        boundary: at row k₀ and column k₁, the boundary for when arm i has the information
            `first_information` · e^(k_i · `step`)/σ².
    """

    boundary: AnyArray = field(checks.array, (2,))
    first_information: Scalar = field(checks.number, 0, above=True)
    step: Scalar = field(checks.number, 0, above=True)

    def check(self, environment: Environment, problem: Problem) -> None:
        _check_two_arms(self, problem)
        super().check(environment, problem)

    def index(self, estimates: Estimates, context: Context, key: Key) -> PerArm:
        sigma = context.problem.sigma
        information = jnp.maximum((sigma / estimates.deviations) ** 2, self.first_information / 2)
        steps = jnp.log(information / self.first_information) / self.step
        boundary = map_coordinates(real(self.boundary), list(steps), order=1, mode="nearest")
        return jnp.stack([_standard_score(estimates.means / sigma, information), boundary])


class BatchPlan(eqx.Module):
    """The data so far, and the round at which this batch will `switch` from arm 0 to arm 1."""

    estimator: WeightedEstimator
    switch: Array


class BestBatches(Agent, Leaping):
    """Shares the first batch evenly, and each later one by a table. In a batch, arm 0 is played first.

    Attributes:
        shares: for each batch after the first, the share of the arm with more information. Its rows are for
            the log odds of the two informations, from 0 to `largest_odds`. Its columns are for that arm's
            lead z, in equal cells from −`reach` to `reach`.
    """

    sample_factor: ClassVar[int] = 32

    shares: AnyArray
    largest_odds: AnyArray = field(checks.array, (1,), 0)
    reach: Scalar = field(checks.number, 0, above=True)

    @property
    def traits(self) -> Traits:
        return super().traits.changed(batched=True)

    def check(self, environment: Environment, problem: Problem) -> None:
        _check_two_arms(self, problem)
        if problem.budget is not None and problem.budget < len(self.shares):
            checks.refuse("the budget", problem.budget, f"the {len(self.shares)} that this agent is for")

    def init(self, problem: Problem, key: Key) -> BatchPlan:
        return BatchPlan(WeightedEstimator.empty(2, problem.standard_variances(0)), jnp.zeros((), int))

    def retrain(self, state: BatchPlan, context: Context, key: Key) -> BatchPlan:
        estimator = state.estimator.next_epoch(context.problem.standard_variances(context.last_retraining))
        return BatchPlan(estimator, jnp.zeros((), int))

    def act(self, state: BatchPlan, context: Context, key: Key) -> tuple[BatchPlan, Array]:
        # Rounding at random treats the arms alike when a batch cannot be shared exactly.
        pulls = self._share(state, context) * real(context.next_due - context.round) + random.uniform(key)
        switch = jnp.where(state.switch > 0, state.switch, context.round + pulls.astype(int))
        return replace(state, switch=switch), (context.round >= switch).astype(jnp.int32)

    def update(self, state: BatchPlan, context: Context, feedback: Feedback) -> BatchPlan:
        return replace(state, estimator=state.estimator.update(feedback))

    def leap(
        self, state: BatchPlan, context: Context, lookahead: Lookahead, key: Key
    ) -> tuple[BatchPlan, Stretch]:
        agent_key, noise_key = lookahead.round_keys(key)
        state, arm = self.act(state, context, agent_key)
        rounds = jnp.where(arm == 0, state.switch - context.round, lookahead.rounds)
        feedback = lookahead.mean_of_rounds(arm, rounds, noise_key)
        return self.update(state, context, feedback), Stretch.of_arm(arm, 2, rounds)

    def _share(self, state: BatchPlan, context: Context) -> Array:
        """Arm 0's share of this batch."""
        batches, rows, columns = self.shares.shape
        if not batches:
            return real(0.5)
        past, batch = state.estimator.past, jnp.clip(context.retrainings - 1, 0, batches - 1)
        has_data = past.information.min() > 0
        information = jnp.where(has_data, past.information, 1)
        odds = jnp.log(information[0] / information[1])
        z = _standard_score(past.estimate / context.problem.unit, information) * jnp.where(odds < 0, -1, 1)
        row = jnp.clip(jnp.round(abs(odds) / real(self.largest_odds)[batch] * (rows - 1)), 0, rows - 1)
        column = jnp.clip((z / self.reach + 1) * columns / 2, 0, columns - 1)
        share = real(self.shares)[batch, row.astype(int), column.astype(int)]
        return jnp.where(has_data, jnp.where(odds < 0, 1 - share, share), 0.5)
