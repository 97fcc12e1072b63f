"""The built-in metrics, and the values of all of a run's metrics."""

import collections
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.metrics import Metric, Round, RunSoFar
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.gradients import outputs_that_depend
from bib_jax.numerics.precision import real
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import State


class Reward(Metric, AveragedFeedback):
    """The realised reward."""

    def init(self, problem: Problem) -> Total:
        return Total.zero()

    def update(self, state: Total, round: Round) -> Total:
        return state.plus(real(round.feedback.rounds) * real(round.feedback.reward))

    def value(self, state: Total, run: RunSoFar) -> dict[str, Array]:
        return {"reward": state.value}


class SafetyState(eqx.Module):
    """The `sums` of arm 0's reward and of the shortfall from it, shape (2,), and the worst ratio of the two.
    The latest `round` added `each_round` to them."""

    sums: Total
    worst_loss: Array
    round: Array
    each_round: Array


class Safety(Metric, AveragedFeedback):
    """How far a run falls below always playing arm 0."""

    exact_within_leaps: ClassVar[bool] = True

    environment: Any = None

    def with_parts(self, environment: Environment, agent: Agent) -> Self:
        return replace(self, environment=environment)

    def init(self, problem: Problem) -> SafetyState:
        return SafetyState(Total.zero((2,)), jnp.zeros(()), jnp.zeros((), int), jnp.zeros(2))

    def update(self, state: SafetyState, round: Round) -> SafetyState:
        """Over many rounds of one arm the ratio is monotone, so only the last of them counts."""
        rewards = real(self.environment.safety_rewards(round.environment_state_before, round.context))
        each_round = jnp.stack([rewards[0], rewards[0] - value_at(rewards, round.feedback.arm)])
        sums = state.sums.plus(real(round.feedback.rounds) * each_round)
        default, shortfall = sums.rounded
        loss = jnp.where(shortfall > 0, shortfall / default, 0)
        return SafetyState(sums, jnp.maximum(state.worst_loss, loss), round.context.round, each_round)

    def value(self, state: SafetyState, run: RunSoFar) -> dict[str, Array]:
        beyond = real(state.round.astype(int) - run.round)
        default, shortfall = state.sums.value - beyond * real(state.each_round)
        worst_loss = jnp.where(beyond > 0, jnp.nan, real(state.worst_loss))
        return {"worst_loss": worst_loss, "default": default, "shortfall": shortfall}


class Outcome(Metric):
    """When a `Stopping` agent stopped, and what it recommends."""

    agent: Any = None

    def with_parts(self, environment: Environment, agent: Agent) -> Self:
        return replace(self, agent=agent)

    def value(self, state: State, run: RunSoFar) -> dict[str, Array]:
        return {"stop_round": run.round, "recommended_arm": self.agent.recommend(run.agent_state)}


class Metrics(eqx.Module):
    """A run's `metrics`, in order, and their `names`. A built-in has none, so its keys stand alone."""

    metrics: tuple[Metric, ...] = ()
    names: tuple[str, ...] = eqx.field(static=True, default=())

    @classmethod
    def of(cls, own: Mapping[str, Metric], *, reward: bool, safety: bool, stops: bool) -> Self:
        built_in = [kind() for kind, asked in ((Reward, reward), (Safety, safety), (Outcome, stops)) if asked]
        return cls((*built_in, *own.values()), ("",) * len(built_in) + tuple(own))

    @property
    def safety(self) -> bool:
        return any(isinstance(metric, Safety) for metric in self.metrics)

    def with_parts(self, environment: Environment, agent: Agent) -> Self:
        return replace(self, metrics=tuple(one.with_parts(environment, agent) for one in self.metrics))

    def values(
        self, states: tuple[State, ...], run: RunSoFar, passed: Array | None = None
    ) -> dict[str, Array]:
        """Each number by its name. If a leap has `passed` the run's round, the states are those of a later
        round, so what depends on them is NaN."""
        values = collections.OrderedDict[str, Array]()
        for name, metric, state in zip(self.names, self.metrics, states, strict=True):
            found = _named(name, metric.value(state, run))
            if passed is not None and not metric.exact_within_leaps:
                for key in _depending_on_states(name, metric, state, run):
                    found[key] = jnp.where(passed, jnp.nan, real(found[key]))
            values |= found
        return values


def _named(name: str, value: Any) -> dict[str, Array]:
    prefix = f"{name}." if name else ""
    values = (
        {f"{prefix}{key}": one for key, one in value.items()} if isinstance(value, Mapping) else {name: value}
    )
    for key, one in values.items():
        if not eqx.is_array_like(one) or jnp.shape(one) != ():
            found = f"shape {jnp.shape(one)}" if eqx.is_array_like(one) else f"a {type(one).__name__}"
            raise ValueError(f"the metric {key!r} must be one number, or a dict of them, got {found}")
    return {key: jnp.asarray(one) for key, one in values.items()}


def _depending_on_states(name: str, metric: Metric, state: State, run: RunSoFar) -> list[str]:
    """The names of a metric's numbers that are computed from a state, as its traced program shows."""

    def values(state: State, agent_state: State, environment_state: State) -> dict[str, Array]:
        now = replace(run, agent_state=agent_state, environment_state=environment_state)
        return _named(name, metric.value(state, now))

    program, shapes = jax.make_jaxpr(values, return_shape=True)(state, run.agent_state, run.environment_state)
    return [key for key, depends in zip(sorted(shapes), outputs_that_depend(program), strict=True) if depends]
