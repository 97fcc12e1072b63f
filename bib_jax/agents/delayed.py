"""Feedback that arrives late."""

from typing import ClassVar, cast

import equinox as eqx

from bib_jax.agents.allocation.one_draw import OneDraw
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.recent import RecentRounds
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.capabilities.leaping import Leaping
from bib_jax.model.capabilities.relaxing import Relaxing
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.traits import Traits
from bib_jax.numerics.trees import as_arrays, replace
from bib_jax.numerics.types import Key, State

_MOST_ROUNDS = 10**7


class DelayedState(eqx.Module):
    """The inner agent's state, and a ring of the rows of feedback that it has not yet been given."""

    inner: State
    pending: RecentRounds


class Delayed(OneDraw, LateFeedback, Leaping, Relaxing):
    """An agent that gets the feedback of round t only after round t + `rounds`.

    Put it outside any other wrapper. A `ScheduleRule` gets each row of feedback when the agent does. The
    inner agent acts in the true round, and its `update` gets the number and the features of round t. A round
    takes the same time whatever the delay, and memory grows in proportion to the delay.

    A row may arrive after a retraining. `Restart` and `ChangeDetector` leave such a row out. So do the
    weighted agents and `FollowTheLeader`, if that retraining has changed the arms.

    Args:
        inner: an agent that declares `LateFeedback`, or a `Hold` or a guard of one.
        rounds: the delay. With 0 this is the inner agent, run for run. Each value compiles anew.

    Examples:
        >>> environment, agent = bib.Stationary([0.1, 0.9]), bib.Delayed(bib.UCB(), 30)
        >>> run = bib.rollout(environment, agent, None, 100, jax.random.key(0))
        >>> int(run.agent_state.inner.counts.sum())
        70

    References:
        Joulani, György and Szepesvári, *Online learning under delayed feedback*, 2013.
    """

    order_matters: ClassVar[bool] = True

    rounds: int = field(checks.integer, 0, _MOST_ROUNDS, static=True)

    @property
    def traits(self) -> Traits:
        traits = super().traits
        refuses = {"needs_prompt_feedback": "it gives its agent feedback on arms that an older state chose"}
        return traits.changed(delay=traits.delay + self.rounds, refuses=refuses)

    def inner_state(self, state: DelayedState) -> State:
        return state.inner

    def with_inner_state(self, state: DelayedState, inner: State) -> DelayedState:
        return replace(state, inner=inner)

    def inner_context(self, state: DelayedState, context: Context) -> Context:
        return replace(context, problem=self._told_of_delay(context.problem))

    def _told_of_delay(self, problem: Problem) -> Problem:
        """A simulation has said so already, but a user's own loop has not."""
        return replace(problem, delay=max(problem.delay, self.traits.delay))

    def init(self, problem: Problem, key: Key) -> DelayedState:
        inner = as_arrays(self.inner.init(self._told_of_delay(problem), key))
        return DelayedState(inner, RecentRounds.empty(problem, self.rounds))

    def update(self, state: DelayedState, context: Context, feedback: Feedback) -> DelayedState:
        learn, context = self.inner.update, self.inner_context(state, context)
        return DelayedState(*state.pending.delaying(learn, state.inner, context, feedback))

    def accumulate(self, state: DelayedState, context: Context, feedback: Feedback) -> DelayedState:
        learn, context = cast(LateFeedback, self.inner).accumulate, self.inner_context(state, context)
        return DelayedState(*state.pending.delaying(learn, state.inner, context, feedback))
