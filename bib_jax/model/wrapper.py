"""The base class of agents that change how another agent behaves."""

from collections.abc import Iterator
from typing import Any, cast

from jax import Array

from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.stopping import Stopping
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.plans import Plan
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment, checked_wish
from bib_jax.numerics.types import Key, PerArm, Scalar, State


class Wrapper(Agent):
    """An agent around an `inner` agent. It forwards every method that a subclass does not override.

    Its state is the inner agent's. To keep more, override `init`, `inner_state` and `with_inner_state`. To
    show the inner agent another clock, override `inner_context`. A wrapper stops when the inner agent
    does. It has none of that agent's other capabilities, since it plays other rounds.

    Args:
        inner: any agent.

    Examples:
        >>> class StartsOnArmZero(bib.Wrapper):
        ...     def act(self, state, context, key):
        ...         state, arm = super().act(state, context, key)
        ...         return state, jnp.where(context.round <= 5, 0, arm)
        >>> agent = StartsOnArmZero(bib.UCB())
        >>> bib.rollout(bib.Stationary([0, 1], sigma=0), agent, None, 10, jax.random.key(0)).pulls.tolist()
        [5, 5]
    """

    inner: Agent = field(checks.instance, Agent)

    def inner_state(self, state: State) -> State:
        """The inner agent's part of the state."""
        return state

    def with_inner_state(self, state: State, inner: State) -> State:
        """The state with that part replaced."""
        return inner

    def inner_context(self, state: State, context: Context) -> Context:
        """The context as the inner agent should see it."""
        return context

    def init(self, problem: Problem, key: Key) -> State:
        return self.inner.init(problem, key)

    def wants_retraining(self, state: State, context: Context) -> Array:
        seen = self.inner_state(state), self.inner_context(state, context)
        return checked_wish(self.inner, self.inner.wants_retraining(*seen))

    def retraining_choice(self, state: State, context: Context, key: Key) -> Any:
        return self.inner.retraining_choice(self.inner_state(state), self.inner_context(state, context), key)

    @property
    def can_stop(self) -> bool:
        return super().can_stop or self.inner.can_stop

    def is_done(self, state: State, context: Context) -> Array:
        """As in `Stopping`."""
        return cast(Stopping, self.inner).is_done(self.inner_state(state), self.inner_context(state, context))

    def recommend(self, state: State) -> int | Array:
        """As in `Stopping`."""
        return cast(Stopping, self.inner).recommend(self.inner_state(state)) if self.inner.can_stop else -1

    @property
    def waits_for_plan(self) -> bool:
        return self.inner.waits_for_plan

    @property
    def retrains_when_due(self) -> bool:
        return self.inner.retrains_when_due

    @property
    def promised_loss(self) -> Scalar:
        return super().promised_loss or self.inner.promised_loss

    @property
    def feedback_delay(self) -> int:
        return self.inner.feedback_delay

    def is_holding(self, state: State) -> bool | Array:
        return self.inner.is_holding(self.inner_state(state))

    def retrain(self, state: State, context: Context, key: Key) -> State:
        inner = self.inner.retrain(self.inner_state(state), self.inner_context(state, context), key)
        return self.with_inner_state(state, inner)

    def act(self, state: State, context: Context, key: Key) -> tuple[State, Array]:
        inner, arm = self.inner.act(self.inner_state(state), self.inner_context(state, context), key)
        return self.with_inner_state(state, inner), arm

    def start_hold(self, state: State, context: Context, lengths: PerArm, key: Key) -> tuple[State, Array]:
        """As `act`, for a wrapper that declares `AveragedFeedback`."""
        seen = self.inner_state(state), self.inner_context(state, context)
        inner, arm = self.inner.start_hold(*seen, lengths, key)  # type: ignore[attr-defined]
        return self.with_inner_state(state, inner), arm

    def update(self, state: State, context: Context, feedback: Feedback) -> State:
        inner = self.inner.update(self.inner_state(state), self.inner_context(state, context), feedback)
        return self.with_inner_state(state, inner)

    def check(self, environment: Environment, problem: Problem) -> None:
        self.inner.check(environment, problem)

    def check_schedule(self, environment: Environment, schedule: Any) -> None:
        self.inner.check_schedule(environment, schedule)

    def needs_float64(self, environment: Environment, horizon: int) -> bool:
        return self.inner.needs_float64(environment, horizon)

    def suggested_times(self, problem: Problem, retrainings: int) -> dict[str, Any]:
        return self.inner.suggested_times(problem, retrainings)

    def review_plan(self, environment: Environment, problem: Problem, plan: Plan) -> None:
        self.inner.review_plan(environment, problem, plan)


def layers(agent: Agent) -> Iterator[Agent]:
    """The agent, and then each that it wraps, from the outside in."""
    yield agent
    if isinstance(agent, Wrapper):
        yield from layers(agent.inner)
