"""Forgetting at each retraining."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.batched import Batched
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.context import Context
from bib_jax.model.problem import Problem
from bib_jax.model.wrapper import Wrapper, layers
from bib_jax.numerics import random
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, State


class RestartState(eqx.Module):
    """The inner agent's state, and how many rounds were played before its last restart."""

    inner: State
    rounds_before: Array


class Restart(Wrapper, AveragedFeedback):
    """Runs an agent afresh after each retraining, with its clock back at round 1.

    Use it around agents that keep plain sample means, such as `UCB`. Under increments those would favour an
    arm just for having been played later.

    Args:
        inner: any agent but a `Batched` one.

    Examples:
        >>> environment, agent = bib.ImprovableArms([0.5, 0.4]), bib.Restart(bib.UCB())
        >>> run = bib.rollout(environment, agent, [91], 100, jax.random.key(0))
        >>> int(run.agent_state.inner.counts.sum())
        10
    """

    why_feedback_must_be_prompt: ClassVar[str] = (
        "would forget each batch before acting on it, and keep late feedback; under drift, use Discounted"
    )

    def validate(self) -> None:
        if any(isinstance(agent, Batched) for agent in layers(self.inner)):
            raise ValueError(
                "Restart forgets at each retraining, which is just when Batched learns, so together they "
                "never would; under drift, use Batched(Discounted(...))"
            )

    def inner_state(self, state: RestartState) -> State:
        return state.inner

    def with_inner_state(self, state: RestartState, inner: State) -> RestartState:
        return replace(state, inner=inner)

    def inner_context(self, state: RestartState, context: Context) -> Context:
        return context.with_clock(context.round - state.rounds_before)

    def init(self, problem: Problem, key: Key) -> RestartState:
        return RestartState(self.inner.init(problem, key), jnp.zeros((), int))

    def retrain(self, state: RestartState, context: Context, key: Key) -> RestartState:
        fresh = RestartState(self.inner.init(context.problem, random.branch(key, 0)), context.round - 1)
        # The fresh agent still learns which epoch it is in.
        return super().retrain(fresh, context, random.branch(key, 1))
