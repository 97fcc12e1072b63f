"""What an environment, an agent and a schedule must do. All methods are pure and written for one run."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array

from bib_jax.inputs.parts import Part
from bib_jax.model.capabilities.declarations import defining_class, overridden, shows_features, why_undeclared
from bib_jax.model.capabilities.information_clock import InformationClock
from bib_jax.model.capabilities.stopping import Stopping
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.plans import Plan
from bib_jax.model.problem import Problem
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, PerRetraining, Scalar, State
from bib_jax.numerics.units import Magnitudes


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
        """`problem`, with the shapes of what `observe` shows. A run is given this one."""
        problem = self.problem(horizon)
        if not shows_features(self):
            return problem
        shapes = jax.eval_shape(
            lambda: self.observe(self.init(key := jax.random.key(0)), Context.start(problem), key)[1]
        )
        leaves, structure = jax.tree.flatten(shapes)
        plain = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return replace(problem, flat_features=(structure, plain))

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

    def feature_size(self) -> float | None:
        """About the largest length of a vector of features, by which a precision is chosen; or None."""
        return None

    def centered(self) -> Self:
        """The same environment in a form that survives a cast to float32."""
        return self

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        """The sizes of its numbers over a run, from which a precision is chosen; or None if unknown."""
        return None

    def is_resolved(self, state: State, horizon: int) -> bool | Array:
        """Whether this precision held a run's rewards well enough. If not, `rollout` gives NaN. It stands in
        for `magnitudes` where the environment's numbers are traced."""
        return True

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

    def why_no_clock(self) -> str | None:
        """None if this environment follows the `InformationClock`; otherwise, the reason why not."""
        return why_undeclared(self, InformationClock)


class Agent(Part):
    """A bandit algorithm: it picks an arm in each round, and learns from what it sees.

    A subclass defines `init`, `act` and `update`; the rest is optional. Parameters go in fields, and
    whatever changes during a run goes in the state. Methods are pure and written for one run.
    `testing.check_agent` checks a new one. For long horizons see `AveragedFeedback` and `Leaping`, and for
    gradients `Relaxing`. To end a run early, see `Stopping`, and for batches and delays `LateFeedback`.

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
    why_feedback_must_be_prompt: ClassVar[str] = ""
    """For an agent without `LateFeedback`, the reason that a refusal gives after its name."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if overridden(cls, defining_class(cls, "waits_for_plan"), ["wants_retraining"]):
            cls.waits_for_plan = False  # type: ignore[method-assign, assignment]
        if overridden(cls, defining_class(cls, "retrains_when_due"), ["wants_retraining"]):
            cls.retrains_when_due = property(lambda self: self.waits_for_plan)  # type: ignore[method-assign, assignment]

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
        """The state after seeing the round's feedback."""

    def check(self, environment: Environment, problem: Problem) -> None:
        """Raise a ValueError if this agent cannot run there. Numbers may be tracers."""

    def check_schedule(self, environment: Environment, schedule: Any) -> None:
        """Raise a ValueError if it cannot follow this `ScheduleRule` there, or these times."""

    def needs_float64(self, environment: Environment, horizon: int) -> bool:
        """Whether host functions should run it in float64 there, since float32 may lose its digits."""
        return False

    def review_plan(self, environment: Environment, problem: Problem, plan: Plan) -> None:
        """Warn of what the user may want to know about this plan. Numbers are never tracers."""

    def suggested_times(self, problem: Problem, retrainings: int) -> dict[str, Any]:
        """Schedules that suit this agent, by name. The search starts from them, and `compare` scores them."""
        return {}

    @property
    def waits_for_plan(self) -> bool:
        """A promise to retrain only when the plan says that one is due, so that nobody need ask in between.

        It is false in a subclass that overrides `wants_retraining`, unless that subclass sets it again.
        """
        return True

    @property
    def retrains_when_due(self) -> bool:
        """Whether it wants every retraining that the plan asks for, even if it also picks its own times."""
        return self.waits_for_plan

    @property
    def can_stop(self) -> bool:
        """Whether it declares `Stopping`, or wraps an agent that does."""
        return isinstance(self, Stopping)

    @property
    def promised_loss(self) -> Scalar:
        """The loss that its safety budget allows for. By default it is the field `allowed_loss`, or 0."""
        return vars(self).get("allowed_loss", 0.0)

    @property
    def feedback_delay(self) -> int:
        """How many rounds late its feedback arrives."""
        return 0

    def is_holding(self, state: State) -> bool | Array:
        """Whether it is in the middle of a hold. Until that ends, a `ScheduleRule` cannot move its time."""
        return False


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
