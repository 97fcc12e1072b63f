"""Schedules that decide during a run."""

import abc
from typing import Any, ClassVar

from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import field
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment, Schedule
from bib_jax.numerics.types import Key, PerRetraining, Scalar, State


class ScheduleRule(Schedule):
    """A schedule that reacts to the data. A subclass defines `init`, `update` and `next_time`.

    Like an agent, a rule has a state, and pure methods that are written for one run. It gets the feedback of
    every round, whoever chose the arm, and under `Delayed` it gets that when the agent does. It only proposes
    a time: the agent still decides when to retrain.

    Under `Hold`, `next_time` is read only between two holds. A rule that declares `AveragedFeedback` can then
    leap too.

    Args:
        retrainings: the most that it asks for, M.

    Examples:
        >>> class AfterEnoughPulls(bib.ScheduleRule):
        ...     pulls: float = 10.0
        ...
        ...     def init(self, problem, key):
        ...         return bib.SampleMeans.empty(problem.arms)
        ...
        ...     def update(self, state, context, feedback):
        ...         return state.update(feedback)
        ...
        ...     def next_time(self, state, context):
        ...         enough = state.counts.max() >= self.pulls * (context.retrainings + 1)
        ...         return jnp.where(enough, context.round, jnp.inf)
        >>> noiseless, rule = bib.ImprovableArms([0.1, 0.9], sigma=0), AfterEnoughPulls(retrainings=2)
        >>> bib.rollout(noiseless, bib.UCB(), rule, 100, jax.random.key(0)).retrain_times.tolist()
        [12, 22]
    """

    round_methods: ClassVar[tuple[str, ...]] = ("init", "update", "retrain")
    """As for `Environment`."""

    retrainings: int = field(checks.integer, 0, limits.MAX_RETRAININGS, static=True)

    @abc.abstractmethod
    def init(self, problem: Problem, key: Key) -> State:
        """The state before round 1."""

    @abc.abstractmethod
    def update(self, state: State, context: Context, feedback: Feedback) -> State:
        """The state after seeing the round's feedback."""

    def retrain(self, state: State, context: Context, key: Key) -> State:
        """The state after a retraining, which `context` already counts.

        No next time has been named yet, so here and in the `next_time` that follows, `context.next_due` is
        T + 1 and `context.planned_length` is 0.
        """
        return state

    @abc.abstractmethod
    def next_time(self, state: State, context: Context) -> Scalar:
        """When the next retraining is due, as things stand before `context.round`.

        It is a real number: up to `context.round` for now, and infinity for not yet. It may change later.
        """

    def check(self, environment: Environment, problem: Problem) -> None:
        """Raise a ValueError if this rule cannot run there. Numbers may be tracers."""

    def times(self, environment: Environment, horizon: int) -> PerRetraining:
        """A rule has none in advance, so this raises a ValueError."""
        raise ValueError(
            f"{type(self).__name__} picks its times during a run, and fixed times are needed here; "
            "simulate, sweep, worst_case_regret and smoothed_regret take it"
        )


def unwrap_schedule(schedule: Any) -> Any:
    """The rule of an optimiser's result that tuned one. Any other schedule stands for itself."""
    rule = getattr(schedule, "schedule", None)
    return rule if isinstance(rule, ScheduleRule) and not isinstance(schedule, Schedule) else schedule
