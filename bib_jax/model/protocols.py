"""What an environment, an agent and a schedule must do. All methods are pure and written for one run."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array

from bib_jax.inputs.parts import Part
from bib_jax.model.capabilities.averaged_feedback import why_not_averaging
from bib_jax.model.capabilities.declarations import (
    defining_class,
    overridden,
    refuse_removed_hooks,
    shows_features,
    why_undeclared,
)
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.capabilities.stopping import Stopping
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem, feature_shapes
from bib_jax.model.traits import Traits
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, PerRetraining, Scalar, State
from bib_jax.numerics.units import Magnitudes

_REMOVED_FROM_ENVIRONMENTS = {
    "feature_size": "return that length from `magnitudes`, as its field `features`",
    "is_resolved": "delete it, and set jax_enable_x64 where float32 is too coarse",
}
_REMOVED_FROM_AGENTS = {
    "can_stop": "list bib_jax.Stopping among its bases",
    "check_schedule": "make that check in `check`, or in the rule's `check`",
    "feedback_delay": "state `delay` in its `traits`",
    "is_holding": "wrap it in bib_jax.Hold",
    "promised_loss": "state `promised_loss` in its `traits`",
    "retrains_when_due": "state `retrains_when_due` in its `traits`",
    "review_plan": "state `review_plan` in its `traits`",
    "why_feedback_must_be_prompt": "state `needs_prompt_feedback` in its `traits`",
}


class Environment(Part):
    """A bandit: what each arm pays, what a retraining changes, and how regret is counted.

    A subclass defines `problem`, `init`, `step` and `regret`; the rest is optional. Parameters go in fields,
    and whatever changes during a run goes in the state. Methods are pure and written for one run.
    `testing.check_environment` checks a new one. To allow leaps, see `ManyRounds` and `InformationClock`.

    Examples:
        >>> class Coins(bib.Environment):
        ...     edge: float = 0.1
        ...
        ...     def problem(self, horizon):
        ...         return bib.Problem(arms=2, horizon=horizon, noise="bernoulli")
        ...
        ...     def init(self, key):
        ...         return ()
        ...
        ...     def step(self, state, context, arm, key):
        ...         heads = bib.uniform(key) < 0.5 + self.edge * arm
        ...         return state, bib.Feedback.bandit(arm, 2, heads.astype(float))
        ...
        ...     def regret(self, state, tally):
        ...         return self.edge * tally.pulls[0], 0.0
        >>> int(bib.rollout(Coins(), bib.UCB(), None, 100, jax.random.key(0)).pulls.sum())
        100
    """

    round_methods: ClassVar[tuple[str, ...]] = (
        "problem",
        "init",
        "retrain",
        "observe",
        "step",
        "regret",
        "gaps",
    )
    """The methods that decide what happens in a round. A subclass that overrides one loses the capabilities
    that it would inherit. Add the names of your own helpers, if others may override them."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        refuse_removed_hooks(cls, _REMOVED_FROM_ENVIRONMENTS)

    @abc.abstractmethod
    def problem(self, horizon: Scalar) -> Problem:
        """What agents and schedules may know."""

    @abc.abstractmethod
    def init(self, key: Key) -> State:
        """The state before round 1."""

    def retrain(self, state: State, context: Context, key: Key) -> State:
        """The state after a retraining, which `context` already counts. It has the agent's `choice`."""
        return state

    def observe(self, state: State, context: Context, key: Key) -> tuple[State, Any]:
        """The new state, and any pytree to show the agent before it acts. That becomes `context.features`."""
        return state, None

    def problem_with_features(self, horizon: Scalar) -> Problem:
        """`problem`, with the shapes of the features that `observe` shows. Every run is given this one."""
        problem = self.problem(horizon)
        if not shows_features(self):
            if problem.features is not None:
                raise ValueError(f"{type(self).__name__}'s problem has features, so it must define `observe`")
            return problem

        def first_features(key: Key) -> Any:
            return self.observe(self.init(key), Context.start(problem), key)[1]

        shapes = jax.eval_shape(lambda: first_features(jax.random.key(0)))
        return replace(problem, features=feature_shapes(shapes))

    @abc.abstractmethod
    def step(self, state: State, context: Context, arm: Array, key: Key) -> tuple[State, Feedback]:
        """Play `arm` for one round. Returns the new state and what the round showed."""

    @abc.abstractmethod
    def regret(self, state: State, tally: Tally) -> tuple[Array, Array]:
        """The choice regret and the delay regret so far, against the environment's own benchmark."""

    def safety_rewards(self, state: State, context: Context) -> PerArm:
        """What each arm is worth in this round, shape (arms,); usually its mean. `safety=True` needs it."""
        raise ValueError(f"safety needs {type(self).__name__} to define safety_rewards")

    def check(self, horizon: int, budget: int) -> None:
        """Raise a ValueError if this environment cannot run so long or with this budget."""

    def mean_range(self) -> tuple[float, float] | None:
        """The least and the greatest initial mean, or None if unknown. Agents check their input by it."""
        return None

    def default_range(self) -> tuple[float, float] | None:
        """The same for arm 0 alone. On a table of rewards, it is the range of arm 0's rewards."""
        return self.mean_range()

    def reward_range(self) -> tuple[float, float] | None:
        """The least and the greatest observation, or None if unknown."""
        return None

    def centered(self) -> Self:
        """The same environment in a form that survives a cast to float32."""
        return self

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        """The sizes of its numbers over a run, from which a precision is chosen; or None if unknown."""
        return None

    @property
    def scalable(self) -> bool:
        """Whether `scaled` is defined, and with it the worst case."""
        return False

    def scaled(self, gap_scale: Scalar) -> Self:
        """The instance whose gaps are `gap_scale` times these, with arm 0's mean held fixed."""
        raise ValueError(f"a worst case or a gap_scale needs fixed means to scale, and {self!r} has none")

    def with_arms(self, arms: int) -> Self:
        """The same environment with this many arms, for the axis `environment.arms`."""
        raise ValueError(f"{type(self).__name__} does not define with_arms, so its arms cannot be an axis")

    def gaps(self, state: State) -> PerArm:
        """Each arm's distance from the best mean, shape (arms,). The worst case and the clock need it."""
        raise ValueError(f"{type(self).__name__} does not define gaps")


class Agent(Part):
    """A bandit algorithm: it picks an arm in each round, and learns from what it sees.

    A subclass defines `init`, `act` and `update`; the rest is optional. Parameters go in fields, and
    whatever changes during a run goes in the state. Methods are pure and written for one run.
    `testing.check_agent` checks a new agent. For long horizons see `AveragedFeedback` and `Leaping`, and for
    gradients see `Relaxing`. To end a run early see `Stopping`, and for batches and delays `LateFeedback`.

    Examples:
        >>> class Greedy(bib.Agent):
        ...     def init(self, problem, key):
        ...         return bib.SampleMeans.empty(problem.arms)
        ...
        ...     def act(self, state, context, key):
        ...         return state, bib.argmax(state.upper(0.0), key)
        ...
        ...     def update(self, state, context, feedback):
        ...         return state.update(feedback)
        >>> noiseless = bib.Stationary([0.1, 0.9], sigma=0)
        >>> bib.rollout(noiseless, Greedy(), None, 10, jax.random.key(0)).pulls.tolist()
        [1, 9]
    """

    round_methods: ClassVar[tuple[str, ...]] = (
        "init",
        "wants_retraining",
        "retraining_choice",
        "retrain",
        "act",
        "update",
    )
    """As for `Environment`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        refuse_removed_hooks(cls, _REMOVED_FROM_AGENTS)

    @abc.abstractmethod
    def init(self, problem: Problem, key: Key) -> State:
        """The state before round 1."""

    def wants_retraining(self, state: State, context: Context) -> Array:
        """Whether to retrain before this round, as one boolean; by default, when the plan says so."""
        return context.due

    def retraining_choice(self, state: State, context: Context, key: Key) -> Any:
        """Any pytree that says what to retrain, or how hard. It is asked just before a retraining, with the
        context from before that, and every part's `retrain` reads it as `context.choice`."""
        return None

    def retrain(self, state: State, context: Context, key: Key) -> State:
        """The state after a retraining, which `context` already counts."""
        return state

    @abc.abstractmethod
    def act(self, state: State, context: Context, key: Key) -> tuple[State, Array]:
        """The new state and the arm to play."""

    @abc.abstractmethod
    def update(self, state: State, context: Context, feedback: Feedback) -> State:
        """The state after one row of feedback. Learn only from the arms that `feedback.seen` marks."""

    def check(self, environment: Environment, problem: Problem) -> None:
        """Raise a ValueError if this agent cannot run there. Numbers may be tracers."""

    def needs_float64(self, environment: Environment, horizon: int) -> bool:
        """Whether host functions should run it in float64 there, since float32 may lose its digits."""
        return False

    def suggested_times(self, problem: Problem, retrainings: int) -> dict[str, Any]:
        """Schedules that suit this agent, by name. The search starts from them, and `compare` scores them."""
        return {}

    @property
    def traits(self) -> Traits:
        """What the simulation and any wrapper need to know about this agent.

        Most of it follows from the capabilities that the class declares. A field `allowed_loss` gives the
        `promised_loss`, and says that it `favours_an_arm`. A class that overrides `wants_retraining` is taken
        to pick its own times, unless it also sets `waits_for_plan = True`.
        """
        return Traits(
            waits_for_plan=bool(promise_to_wait(self)),
            can_stop=isinstance(self, Stopping),
            promised_loss=vars(self).get("allowed_loss", 0.0),
            favours_an_arm="allowed_loss" in vars(self),
            retrains_its_data=bool(overridden(type(self), Agent, ["retrain"])),
            needs_prompt_feedback=why_undeclared(self, LateFeedback) or "",
            needs_single_rounds=why_not_averaging(self) or "",
        )


def promise_to_wait(agent: Any, unchanged: type = Agent) -> bool | None:
    """The `waits_for_plan` that goes with an agent's `wants_retraining`, or None if that comes with none.

    It is true if the agent still has the `wants_retraining` of the class `unchanged`.
    """
    kind = type(agent)
    decider = defining_class(kind, "wants_retraining")
    if any("waits_for_plan" in vars(base) for base in kind.__mro__[: kind.__mro__.index(decider) + 1]):
        return agent.waits_for_plan
    return decider is unchanged or None


def checked_flag(agent: Agent, method: str, flag: Any) -> Any:
    """What one of an agent's methods returned, which must be one boolean."""
    if np.shape(flag) != () or getattr(flag, "dtype", type(flag)) != np.dtype(bool):
        found = jax.typeof(flag).str_short() if eqx.is_array(flag) else repr(flag)
        raise ValueError(f"{type(agent).__name__}.{method} must return one boolean, got {found}")
    return flag


def checked_wish(agent: Agent, wish: Any) -> Any:
    """The same, for `wants_retraining`."""
    return checked_flag(agent, "wants_retraining", wish)


class Schedule(Part):
    """A plan of when to retrain. A subclass defines `times`; for one that reacts to data, see `ScheduleRule`.

    The schedule proposes times, the agent decides whether to retrain, and the simulation enforces the budget.
    A plain list of times can be passed wherever a schedule can.

    Examples:
        >>> class Halfway(bib.Schedule):
        ...     def times(self, environment, horizon):
        ...         return [horizon / 2]
        >>> run = bib.rollout(bib.ImprovableArms([0.5, 0.4]), bib.UCB(), Halfway(), 10, jax.random.key(0))
        >>> run.retrain_times.tolist()
        [5]
    """

    @abc.abstractmethod
    def times(self, environment: Environment, horizon: int) -> PerRetraining:
        """The planned, real-valued times t̃, shape (retrainings,)."""
