"""Choosing which arm a retraining goes to."""

from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.balanced import BalancedEstimator
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import WeightedEstimator
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.model.wrapper import Wrapper
from bib_jax.numerics.arms import add_at, argmax
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, State


class TargetedState(eqx.Module):
    """The inner agent's state, and each arm's `pulls`."""

    inner: State
    pulls: PerArm

    def after(self, inner: State, feedback: Feedback) -> "TargetedState":
        return TargetedState(inner, add_at(self.pulls, feedback.arm, feedback.rounds))


class Targeted(Wrapper, AveragedFeedback, LateFeedback):
    """Gives each retraining to one arm, as `SeparateModels` needs.

    A weighted agent then weighs each observation by its own arm's variance. Under increments it forgets the
    retrained arm. An agent that gives all arms one variance, such as the paper's two, is refused.

    Args:
        inner: the agent that plays.
        arm: `"most_played"` so far, or `"in_turn"`, which gives retraining j to arm (j − 1) mod K.

    Examples:
        >>> environment = bib.SeparateModels([0.1, 0.9], sigma=0.1, increments=1.0)
        >>> run = bib.rollout(environment, bib.Targeted(bib.WeightedUCB()), [20], 100, jax.random.key(0))
        >>> print(f"{run.environment_state.gaps[0]:.1f}")
        1.8
    """

    arm: str = field(checks.choice, ("most_played", "in_turn"), default="most_played", static=True)

    def check(self, environment: Environment, problem: Problem) -> None:
        super().check(environment, problem)
        if not problem.separate:
            return
        state = jax.eval_shape(lambda: self.inner.init(problem, jax.random.key(0)))
        estimators = filter(_is_estimator, jax.tree.leaves(state, is_leaf=_is_estimator))
        if any(estimator.variances.noise.shape == () for estimator in estimators):
            raise ValueError(
                f"{self.inner!r} gives all arms one variance, so its estimates would be wrong where each "
                "arm is retrained by itself; use a weighted agent, such as WeightedMOSS"
            )

    def inner_state(self, state: TargetedState) -> State:
        return state.inner

    def with_inner_state(self, state: TargetedState, inner: State) -> TargetedState:
        return replace(state, inner=inner)

    def init(self, problem: Problem, key: Key) -> TargetedState:
        return TargetedState(self.inner.init(problem, key), jnp.zeros(problem.arms, int))

    def retraining_choice(self, state: TargetedState, context: Context, key: Key) -> Array:
        if self.arm == "in_turn":
            return (context.retrainings % context.problem.arms).astype(jnp.int32)
        return argmax(state.pulls, key)

    def update(self, state: TargetedState, context: Context, feedback: Feedback) -> TargetedState:
        return state.after(self.inner.update(state.inner, context, feedback), feedback)

    def accumulate(self, state: TargetedState, context: Context, feedback: Feedback) -> TargetedState:
        return state.after(
            cast(LateFeedback, self.inner).accumulate(state.inner, context, feedback), feedback
        )


def _is_estimator(node: object) -> bool:
    return isinstance(node, BalancedEstimator | WeightedEstimator)
