"""Learning only at a retraining."""

from typing import Any, cast

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.allocation.one_draw import OneDraw
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback, is_randomised
from bib_jax.model.capabilities.guaranteed import Guaranteed
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.capabilities.leaping import Leaping
from bib_jax.model.capabilities.relaxing import Relaxing
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.traits import Traits
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, State
from bib_jax.theory.batches import minimax_exponent, minimax_times


class BatchedState(eqx.Module):
    """The inner agent's state twice: `frozen` at the last retraining, and `live`, with all the data."""

    frozen: State
    live: State


class Batched(OneDraw, LateFeedback, AveragedFeedback, Guaranteed, Leaping, Relaxing):
    """An agent that learns only when it retrains. M retrainings cut a run into M + 1 batches.

    It acts on the state that it had at the last retraining. That frozen state is still told the true round,
    and a randomised agent makes a new draw in every round. The feedback goes to a live state, which each
    retraining copies. The live state also decides whether to retrain or to stop, and what to recommend.

    Use it round an `Allocator`, such as `ThompsonSampling`, which shares each batch among the arms. It then
    leaps a batch at a time, and has a gradient. A frozen index, such as UCB's, spends a whole batch on one
    arm.

    Args:
        inner: an agent that declares `LateFeedback`, as every index and weighted agent does.

    Examples:
        >>> environment, agent = bib.Stationary([0.1, 0.9]), bib.Batched(bib.ThompsonSampling())
        >>> run = bib.rollout(environment, agent, [101], 1000, jax.random.key(0))
        >>> int(run.agent_state.frozen.counts.sum()), int(run.agent_state.live.counts.sum())
        (100, 1000)

    References:
        Perchet, Rigollet, Chassang and Snowberg, *Batched bandit problems*, 2016.
    """

    @property
    def traits(self) -> Traits:
        refuses = {
            "needs_prompt_feedback": "it gives its agent feedback on arms that an older state chose",
            "holds": (
                "its agent acts on a state that changes only at a retraining, but Hold counts each round in "
                "its state"
            ),
            "guards": "a guard must count each round as it is played to keep its promise",
            "restarts": "each batch would be forgotten before it was acted on (under drift, use Discounted)",
        }
        return super().traits.changed(batched=True, refuses=refuses)

    def inner_state(self, state: BatchedState) -> State:
        return state.live

    def with_inner_state(self, state: BatchedState, inner: State) -> BatchedState:
        return replace(state, live=inner)

    def init(self, problem: Problem, key: Key) -> BatchedState:
        state = self.inner.init(problem, key)
        return BatchedState(frozen=state, live=state)

    def act(self, state: BatchedState, context: Context, key: Key) -> tuple[BatchedState, Array]:
        return state, self.inner.act(state.frozen, context, key)[1]

    def update(self, state: BatchedState, context: Context, feedback: Feedback) -> BatchedState:
        return replace(state, live=cast(LateFeedback, self.inner).accumulate(state.live, context, feedback))

    def retrain(self, state: BatchedState, context: Context, key: Key) -> BatchedState:
        fitted = cast(LateFeedback, self.inner).fit(self.inner.retrain(state.live, context, key), context)
        return BatchedState(frozen=fitted, live=fitted)

    def start_hold(
        self, state: BatchedState, context: Context, lengths: PerArm, key: Key
    ) -> tuple[BatchedState, Array]:
        start = cast(AveragedFeedback, self.inner).start_hold
        arm = start(state.frozen, context, lengths, key)[1]
        if is_randomised(self.inner, state.frozen, context, key):
            return state, arm
        # A tie lasts for the whole batch, and an arm that got ahead by luck would get ever longer holds.
        # So break the tie twice, and take the shorter hold.
        other = start(state.frozen, context, lengths, random.branch(key, 0))[1]
        return state, jnp.where(value_at(lengths, other) < value_at(lengths, arm), other, arm)

    def suggested_times(self, problem: Problem, retrainings: int) -> dict[str, Any]:
        minimax = {"minimax": minimax_times(problem.horizon, retrainings)}
        return minimax | super().suggested_times(problem, retrainings)

    def regret_exponent(self, problem: Problem, retrainings: int) -> float:
        return minimax_exponent(retrainings)
