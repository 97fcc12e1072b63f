"""The base class of agents that change how another agent behaves."""

import dataclasses
from typing import Any, cast

from jax import Array

from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.declarations import defining_class, overridden
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.capabilities.stopping import Stopping
from bib_jax.model.combinations import check_combination
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment, checked_wish, promise_to_wait
from bib_jax.model.traits import Traits
from bib_jax.numerics.types import Key, PerArm, State


class Wrapper(Agent):
    """An agent around an `inner` agent. It forwards every method that a subclass does not override.

    Its state is the inner agent's. To keep more, override `init`, `inner_state` and `with_inner_state`. To
    show the inner agent another clock, override `inner_context`. To state a property, or to refuse inner
    agents that have one, override `traits`.

    A wrapper stops when the inner agent does. It has none of that agent's other capabilities until it lists
    them among its own bases, since it may play other arms.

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

    def validate(self) -> None:
        check_combination(self)

    @property
    def traits(self) -> Traits:
        """The inner agent's traits, together with what this class declares."""
        own, inner = super().traits, self.inner.traits
        waits = promise_to_wait(self, unchanged=Wrapper)
        follows_inner = not overridden(type(self), Wrapper, ["wants_retraining"])
        return dataclasses.replace(
            inner,
            waits_for_plan=bool(waits) and (inner.waits_for_plan or not follows_inner),
            retrains_when_due=inner.retrains_when_due and waits is not None,
            can_stop=own.can_stop or inner.can_stop,
            promised_loss=vars(self).get("allowed_loss", inner.promised_loss),
            favours_an_arm=own.favours_an_arm or inner.favours_an_arm,
            wraps=True,
            needs_prompt_feedback=own.needs_prompt_feedback or inner.needs_prompt_feedback,
            needs_single_rounds=own.needs_single_rounds or inner.needs_single_rounds,
            refuses={},
        )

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

    def is_done(self, state: State, context: Context) -> Array:
        """As in `Stopping`."""
        return cast(Stopping, self.inner).is_done(self.inner_state(state), self.inner_context(state, context))

    def recommend(self, state: State) -> int | Array:
        """As in `Stopping`."""
        return (
            cast(Stopping, self.inner).recommend(self.inner_state(state))
            if self.inner.traits.can_stop
            else -1
        )

    def in_hold(self, state: State) -> Array:
        """Whether an agent with the trait `holds` is in the middle of a hold."""
        return cast(Wrapper, self.inner).in_hold(self.inner_state(state))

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

    def accumulate(self, state: State, context: Context, feedback: Feedback) -> State:
        """As in `LateFeedback`. A wrapper with its own `update` calls that, unless it overrides this too."""
        if overridden(type(self), Wrapper, ["update"]):
            return self.update(state, context, feedback)
        seen = self.inner_state(state), self.inner_context(state, context)
        return self.with_inner_state(state, cast(LateFeedback, self.inner).accumulate(*seen, feedback))

    def fit(self, state: State, context: Context) -> State:
        """As in `LateFeedback`."""
        if overridden(type(self), defining_class(type(self), "accumulate"), ["update"]):
            return state  # Its `accumulate` has called `update`, which has fitted already.
        seen = self.inner_state(state), self.inner_context(state, context)
        return self.with_inner_state(state, cast(LateFeedback, self.inner).fit(*seen))

    def check(self, environment: Environment, problem: Problem) -> None:
        self.inner.check(environment, problem)

    def needs_float64(self, environment: Environment, horizon: int) -> bool:
        return self.inner.needs_float64(environment, horizon)

    def suggested_times(self, problem: Problem, retrainings: int) -> dict[str, Any]:
        return self.inner.suggested_times(problem, retrainings)
