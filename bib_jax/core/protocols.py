"""What an environment, an agent and a schedule must do. All methods are pure and written for one run."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.core import checks
from bib_jax.core.parts import Part
from bib_jax.core.records import Context, Feedback, Problem, Tally, checked_times
from bib_jax.core.types import Key, Numbers, PerArm, State


class Environment(Part):
    """A bandit. Subclasses define `problem`, `init`, `step` and `regret`; the rest is optional."""

    @abc.abstractmethod
    def problem(self, horizon: Numbers) -> Problem:
        """What agents and schedules may know."""

    @abc.abstractmethod
    def init(self, key: Key) -> State:
        """The state before round 1."""

    def retrain(self, state: State, context: Context, key: Key) -> State:
        """The state after a retraining, which `context` already counts."""
        return state

    @abc.abstractmethod
    def step(self, state: State, context: Context, arm: Array, key: Key) -> tuple[State, Feedback]:
        """Play `arm` for one round."""

    @abc.abstractmethod
    def regret(self, state: State, tally: Tally) -> tuple[Array, Array]:
        """The choice regret and the delay regret so far, against the environment's own benchmark."""

    def safety_rewards(self, state: State, context: Context) -> PerArm:
        """What each arm is worth this round for the safety constraint, shape (arms,)."""
        raise ValueError(f"safety needs {type(self).__name__} to define safety_rewards")

    def check(self, horizon: int, budget: int) -> None:
        """Raise a ValueError if this environment cannot run so long or with this budget."""

    def mean_range(self) -> tuple[float, float] | None:
        """The least and the greatest initial mean, or None if unknown. For input checks only."""
        return None

    def default_range(self) -> tuple[float, float] | None:
        """The same for arm 0 alone, or for its rewards on a table. For input checks only."""
        return self.mean_range()

    def reward_range(self) -> tuple[float, float] | None:
        """The least and the greatest observation, or None if unknown. For input checks only."""
        return None

    def centered(self) -> Self:
        """The same environment in a form that survives a cast to float32."""
        return self

    def needs_double(self, horizon: int) -> bool:
        """Whether float32 would round away what an agent has to learn."""
        return False

    @property
    def scalable(self) -> bool:
        """Whether `scaled` is defined, and with it the worst case."""
        return False

    def scaled(self, gap_scale: Numbers) -> Self:
        """The instance whose gaps are `gap_scale` times these, with arm 0's mean held fixed."""
        raise ValueError(f"the worst case needs fixed means whose gaps can be scaled; {self!r} has none")

    def gaps(self, state: State) -> PerArm:
        """Each arm's distance from the best mean, shape (arms,). Needed for the clock and the worst case."""
        raise ValueError(f"{type(self).__name__} does not define gaps")

    def why_no_clock(self) -> str | None:
        """None if observations are Gaussian with the problem's `variances`, and choice regret is
        pulls × `gaps`: then scores are Brownian in information time. Otherwise, what is missing."""
        return f"{type(self).__name__} has no information clock"


class Agent(Part):
    """A bandit algorithm. Subclasses define `init`, `act` and `update`; the rest is optional."""

    @abc.abstractmethod
    def init(self, problem: Problem, key: Key) -> State:
        """The state before round 1."""

    def wants_retraining(self, state: State, context: Context) -> Array:
        """Whether to retrain before this round; by default, when the plan says so."""
        return context.due

    def retrain(self, state: State, context: Context, key: Key) -> State:
        """The state after a retraining, which `context` already counts."""
        return state

    @abc.abstractmethod
    def act(self, state: State, context: Context, key: Key) -> tuple[State, Array]:
        """The new state and the arm to play."""

    @abc.abstractmethod
    def update(self, state: State, context: Context, feedback: Feedback) -> State:
        """The state after seeing the round's feedback."""

    def check(self, environment: Environment, problem: Problem) -> None:
        """Raise a ValueError if this agent cannot run there. Numbers may be tracers."""

    @property
    def waits_for_plan(self) -> bool:
        """A promise never to retrain unless one is due, which spares the engine asking in every round."""
        return type(self).wants_retraining is Agent.wants_retraining


class Schedule(Part):
    """A rule that plans retraining times."""

    @abc.abstractmethod
    def times(self, environment: Environment, horizon: int) -> Numbers:
        """The planned, real-valued times t̃, shape (retrainings,)."""


def planned_times(schedule: Any, environment: Environment, horizon: int) -> Numbers:
    """The checked times of a schedule, an optimiser's result, a plain sequence or None. Whether they fit
    the budget is for the caller to check."""
    if isinstance(schedule, type):
        checks.instance("schedule", schedule, Schedule)
    times = getattr(schedule, "times", schedule)
    if callable(times):
        times = times(environment, horizon)
    return checked_times(times)


def select(condition: Array, chosen: State, otherwise: State) -> State:
    """`chosen` if `condition`, else `otherwise`, for two states of one structure."""
    return jax.tree.map(lambda a, b: b if a is b else jnp.where(condition, a, b), chosen, otherwise)
