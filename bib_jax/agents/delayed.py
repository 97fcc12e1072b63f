"""Feedback that arrives late."""

from collections.abc import Callable
from typing import Any, ClassVar, cast

import equinox as eqx

from bib_jax.agents.batched import Batched
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.recent import RecentRounds
from bib_jax.model.capabilities.declarations import overridden
from bib_jax.model.capabilities.late_feedback import LateFeedback, why_no_late_feedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.rules import ScheduleRule
from bib_jax.model.wrapper import Wrapper, layers
from bib_jax.numerics.trees import as_arrays, replace, select
from bib_jax.numerics.types import Key, State

_MOST_ROUNDS = 10**7


class DelayedState(eqx.Module):
    """The inner agent's state, and a ring of the rounds that it has not yet been told of."""

    inner: State
    pending: RecentRounds


class Delayed(Wrapper, LateFeedback):
    """An agent that gets the feedback of round t only after round t + `rounds`.

    The inner agent acts in the true round. Its `update` gets the number and the features of round t. A round
    takes the same time whatever the delay, and memory grows in proportion to it.

    A `ScheduleRule` or a guard would see the feedback before it arrives, so those are refused. So is an agent
    that tells epochs apart, such as a weighted one, if a retraining changes the environment.

    Args:
        inner: an agent that declares `LateFeedback`.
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

    def validate(self) -> None:
        if reason := why_no_late_feedback(self.inner):
            raise ValueError(
                f"Delayed gives its agent feedback on arms that an older state chose, but {reason}"
            )

    @property
    def feedback_delay(self) -> int:
        return self.rounds + self.inner.feedback_delay

    def check_schedule(self, environment: Environment, schedule: Any) -> None:
        super().check_schedule(environment, schedule)
        if not self.rounds:
            return
        if isinstance(schedule, ScheduleRule):
            raise ValueError(
                f"{type(schedule).__name__} would see each round's feedback {self.rounds} rounds before "
                "Delayed lets it arrive; give fixed times"
            )
        retrains = len(schedule) or not self.waits_for_plan
        if retrains and overridden(type(environment), Environment, ["retrain"]):
            for agent in filter(_tells_epochs_apart, layers(self.inner)):
                raise ValueError(
                    f"{type(agent).__name__} would take late feedback from before a retraining for feedback "
                    "from after it; under Delayed, use an agent on plain sample means, such as UCB"
                )

    def inner_state(self, state: DelayedState) -> State:
        return state.inner

    def with_inner_state(self, state: DelayedState, inner: State) -> DelayedState:
        return replace(state, inner=inner)

    def init(self, problem: Problem, key: Key) -> DelayedState:
        return DelayedState(
            as_arrays(self.inner.init(problem, key)), RecentRounds.empty(problem, self.rounds)
        )

    def update(self, state: DelayedState, context: Context, feedback: Feedback) -> DelayedState:
        return self._passed_on(self.inner.update, state, context, feedback)

    def accumulate(self, state: DelayedState, context: Context, feedback: Feedback) -> DelayedState:
        return self._passed_on(cast(LateFeedback, self.inner).accumulate, state, context, feedback)

    def fit(self, state: DelayedState, context: Context) -> DelayedState:
        return replace(state, inner=cast(LateFeedback, self.inner).fit(state.inner, context))

    def _passed_on(
        self, learn: Callable[..., State], state: DelayedState, context: Context, feedback: Feedback
    ) -> DelayedState:
        """This round takes the oldest one's place in the ring, and the inner agent learns from that."""
        if not self.rounds:
            return replace(state, inner=learn(state.inner, context, feedback))
        then, late = state.pending.recalled(context, self.rounds)
        inner = select(then.round >= 1, learn(state.inner, then, late), state.inner)
        return DelayedState(inner, state.pending.including(context, feedback))


def _tells_epochs_apart(agent: Agent) -> bool:
    base = next(kind for kind in (Batched, Wrapper, Agent) if isinstance(agent, kind))
    return bool(overridden(type(agent), base, ["retrain"]))
