"""Numbers of a user's own to measure in a run, and the records that they are computed from."""

import abc
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
from jax import Array

from bib_jax.inputs import checks
from bib_jax.inputs.parts import Part, rechecked
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.types import PerArm, Scalar, State

_TAKEN = re.compile(
    r"run|(choice_|delay_)?regret|delay|failed|pulls(_\d+)?|retrain_time(s|_\d+)|checkpoints|point|engine|device"
    r"|reward|worst_loss|safety_budget|default|shortfall|stop_round|recommended_arm"
    r"|environment|agent|schedule|horizon|budget|.*_curve|.*\..*|"
)
"""The columns that results have or may gain."""


class Round(eqx.Module):
    """One round that has been played. A `Metric` and `rollout`'s `record` are given it.

    Attributes:
        context: the round's, with its `features`.
        feedback: what it showed, with the true reward.
        agent_state, environment_state: the states after it.
        agent_state_before, environment_state_before: those that `act` and `step` were given.

    Examples:
        >>> environment, key = bib.Stationary([0.25, 0.5], sigma=0), jax.random.key(0)
        >>> run = bib.rollout(environment, bib.UCB(), None, 2, key, record=lambda r: r.feedback.reward)
        >>> sorted(run.records.tolist())
        [0.25, 0.5]
    """

    context: Context
    feedback: Feedback
    agent_state: State
    environment_state: State
    agent_state_before: State
    environment_state_before: State


class RunSoFar(eqx.Module):
    """A run after `round`, which is the last one played: its `pulls` of shape (arms,), its `retrain_times`
    with T + 1 for those still to come, and its states."""

    round: Array
    pulls: PerArm
    retrain_times: Array
    agent_state: State
    environment_state: State


class Metric(Part):
    """A number to measure in each run, at the end and at the checkpoints. A subclass defines `value`.

    To follow the rounds, also define `init` and `update`. Methods are pure and written for one run. Pass it
    by a name, as in `metrics={"switches": Switches()}`. A plain function of `run` will do for one that
    has no state.

    It can leap if it has no `update`, or declares `AveragedFeedback`. A leap may pass a checkpoint, and the
    curve is NaN there if the value depends on a state.

    Examples:
        >>> class Switches(bib.Metric):
        ...     def init(self, problem):
        ...         return jnp.int32(-1), -1
        ...
        ...     def update(self, state, round):
        ...         last_arm, count = state
        ...         return round.feedback.arm, count + (round.feedback.arm != last_arm)
        ...
        ...     def value(self, state, run):
        ...         return state[1]
        >>> metrics = {"switches": Switches(), "fewest": lambda run: run.pulls.min()}
        >>> noiseless, agent = bib.Stationary([0.1, 0.9], sigma=0), bib.SuccessiveElimination()
        >>> result = bib.simulate(noiseless, agent, horizon=10, runs=2, metrics=metrics)
        >>> result.metrics["switches"].tolist(), result.metrics["fewest"].tolist()
        ([1, 1], [1, 1])
    """

    round_methods: ClassVar[tuple[str, ...]] = ("init", "update")
    """As for `Environment`."""
    exact_within_leaps: ClassVar[bool] = False
    """A promise that `value` is right at `run.round`, even if the states are those of a later round."""

    def init(self, problem: Problem) -> State:
        """The state before round 1."""
        return ()

    def update(self, state: State, round: Round) -> State:
        """The state after a round. In a leap, that stands for `round.feedback.rounds` rounds of one arm."""
        return state

    @abc.abstractmethod
    def value(self, state: State, run: RunSoFar) -> Scalar | Mapping[str, Scalar]:
        """A number; or a dict of them, which are then named `name.key`.

        `run` has the last `round` played, `pulls`, `retrain_times`, `agent_state` and `environment_state`.
        """

    def with_parts(self, environment: Environment, agent: Agent) -> Self:
        """The metric for a run of these parts. Override it to keep one, if you need its methods."""
        return self


class FunctionMetric(Metric):
    """A metric that has no state."""

    function: Callable[[RunSoFar], Any] = eqx.field(static=True)

    def value(self, state: State, run: RunSoFar) -> Any:
        return self.function(run)


def checked_metrics(metrics: Any) -> dict[str, Metric]:
    """From a caller's mapping of names to metrics or functions."""
    if metrics is not None and not isinstance(metrics, Mapping):
        checks.refuse("metrics", metrics, "a mapping from names to metrics, such as {'switches': Switches()}")
    checked = {}
    for name, metric in (metrics or {}).items():
        if not isinstance(name, str) or _TAKEN.fullmatch(name):
            checks.refuse(
                "a metric's name", name, "text with no dot, that is not the name of a column or a curve"
            )
        if callable(metric) and not isinstance(metric, Metric | type):
            metric = FunctionMetric(metric)
        checked[name] = rechecked(checks.instance(f"the metric {name!r}", metric, Metric))
    return checked
