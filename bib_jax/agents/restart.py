"""Forgetting at each retraining."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.traits import Traits
from bib_jax.model.wrapper import Wrapper
from bib_jax.numerics import random
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import Key, State


class RestartState(eqx.Module):
    """The inner agent's state, and how many rounds were played before its last restart."""

    inner: State
    rounds_before: Array


class Restart(Wrapper, AveragedFeedback, LateFeedback):
    """Runs an agent afresh after each retraining, with its clock back at round 1.

    Use it around agents that keep plain sample means, such as `UCB`. Under increments those would favour an
    arm just for having been played later.

    Args:
        inner: any agent that does not learn in batches.

    Examples:
        >>> environment, agent = bib.ImprovableArms([0.5, 0.4]), bib.Restart(bib.UCB())
        >>> run = bib.rollout(environment, agent, [91], 100, jax.random.key(0))
        >>> int(run.agent_state.inner.counts.sum())
        10
    """

    @property
    def traits(self) -> Traits:
        reason = (
            "it forgets at each retraining, just when a batched agent learns (under drift, use Discounted, "
            "or the agent's own `discount`)"
        )
        return super().traits.changed(restarts=True, refuses={"batched": reason})

    def inner_state(self, state: RestartState) -> State:
        return state.inner

    def with_inner_state(self, state: RestartState, inner: State) -> RestartState:
        return replace(state, inner=inner)

    def inner_context(self, state: RestartState, context: Context) -> Context:
        return context.with_clock(context.round - state.rounds_before)

    def init(self, problem: Problem, key: Key) -> RestartState:
        return RestartState(self.inner.init(problem, key), jnp.zeros((), int))

    def update(self, state: RestartState, context: Context, feedback: Feedback) -> RestartState:
        updated = super().update(state, context, feedback)
        # A late row may be from before the restart.
        return (
            select(context.round > state.rounds_before, updated, state) if context.problem.delay else updated
        )

    def retrain(self, state: RestartState, context: Context, key: Key) -> RestartState:
        fresh = RestartState(self.inner.init(context.problem, random.branch(key, 0)), context.round - 1)
        # The fresh agent still learns which epoch it is in.
        return super().retrain(fresh, context, random.branch(key, 1))
