"""Checking what a caller gave, once, and putting it in the form that runs need."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array

from bib_jax.inputs import checks
from bib_jax.inputs.parts import rechecked
from bib_jax.inputs.ranges import checked_leaves
from bib_jax.model.capabilities.baselines import baseline_of
from bib_jax.model.capabilities.declarations import defining_class, is_built_in
from bib_jax.model.combinations import layers
from bib_jax.model.metrics import checked_metrics
from bib_jax.model.plans import Plan, budget_for, checked_times
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment, Schedule
from bib_jax.model.rules import ScheduleRule, unwrap_schedule
from bib_jax.numerics import units
from bib_jax.numerics.gradients import nan_with
from bib_jax.numerics.precision import is_double, is_traced
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerRetraining, Scalar
from bib_jax.simulation.metrics import Metrics

FLOAT32_ROUNDS = 2**24
"""Host functions work in float64 beyond this horizon, where float32 cannot tell rounds apart."""
_INT32_ROUNDS = 2**31 - 2
_USE_FLOAT64 = "use float64, by setting jax_enable_x64"


class Setup(eqx.Module):
    """The pytree that compiled code is given. With a horizon and a key, it defines one run.

    `tilted` is None, except in a search for rare runs. There it says whether this run is a tilted one.
    """

    environment: Environment
    agent: Agent
    plan: Plan
    gap_scale: Scalar = 1.0
    rule: ScheduleRule | None = None
    metrics: Metrics = eqx.field(default_factory=Metrics)
    rows_needed: int | None = eqx.field(static=True, default=None)
    tilted: Any = None

    @property
    def waits_for_plan(self) -> bool:
        """Whether no retraining comes before the round that the plan names."""
        return self.rule is None and self.agent.traits.waits_for_plan

    @property
    def scaled_environment(self) -> Environment:
        """The environment at this gap scale."""
        return self.environment.scaled(self.gap_scale) if self.environment.scalable else self.environment

    @property
    def bound_metrics(self) -> Metrics:
        """The metrics, once they have been given these parts."""
        return self.metrics.with_parts(self.scaled_environment, self.agent)


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """An environment, an agent, planned times and a horizon, which have been checked against each other.

    Under a `rule`, the planned times are all infinite, and only say how many there may be.
    """

    environment: Environment
    agent: Agent
    times: PerRetraining
    horizon: int
    problem: Problem
    budget: int
    rule: ScheduleRule | None = None
    metrics: Metrics = dataclasses.field(default_factory=Metrics)

    @classmethod
    def of(
        cls, environment: Any, agent: Any, schedule: Any, horizon: Any, traced_horizon: bool = False
    ) -> Self:
        """From a caller's arguments, whose numbers may be tracers. So may the horizon, for a formula."""
        horizon = (
            checks.real_horizon(horizon) if traced_horizon and is_traced(horizon) else checks.horizon(horizon)
        )
        environment = rechecked(checks.instance("environment", environment, Environment))
        agent = rechecked(checks.instance("agent", agent, Agent))
        problem = environment.problem_with_features(horizon)
        if schedule is None and problem.budget is None and not agent.traits.waits_for_plan:
            raise ValueError(
                f"{type(agent).__name__} picks its own retraining times, but nothing says how many; give the "
                "environment a `budget`, or pass a schedule of that length, such as [] for none"
            )
        carried, schedule, rule = carried_budget(schedule), rechecked(unwrap_schedule(schedule)), None
        if isinstance(schedule, ScheduleRule):
            schedule.check(environment, problem)
            schedule, rule = np.full(schedule.retrainings, np.inf), schedule
        times = planned_times(schedule, environment, horizon)
        budget = budget_for(problem, max(len(times), carried if problem.budget is None else 0))
        environment.check(1 if is_traced(horizon) else horizon, budget)
        experiment = cls(environment, agent, times, horizon, problem, budget, rule)
        agent.check(environment, replace(problem, rows_needed=experiment.rows_needed))
        return experiment.measuring()

    def measuring(self, metrics: Any = None, *, reward: bool = False, safety: bool = False) -> Self:
        """The experiment with a caller's metrics, and those of its flags."""
        reward, safety = checks.flag("reward", reward), checks.flag("safety", safety)
        # A loss is a share of arm 0's reward, which means nothing if that is negative.
        if safety and (default := self.environment.default_range()) and default[0] < 0:
            checks.refuse("arm 0's mean", default[0], "at least 0 for safety=True")
        measured = Metrics.of(
            checked_metrics(metrics), reward=reward, safety=safety, stops=self.agent.traits.can_stop
        )
        return dataclasses.replace(self, metrics=measured)

    def under(self, budget: int) -> Self:
        """The experiment with at least this budget, unless its environment sets one."""
        if self.problem.budget is not None or budget <= self.budget:
            return self
        self.environment.check(self.horizon, budget)
        return dataclasses.replace(self, budget=budget)

    @property
    def schedule(self) -> ScheduleRule | PerRetraining:
        """The rule, or else the times."""
        return self.times if self.rule is None else self.rule

    @property
    def has_increments(self) -> bool:
        """Whether a retraining may raise the means. The benchmark then depends on the budget."""
        return bool(self.problem.increment_bound > 0)

    @property
    def commonest_class_mistakes(self) -> float:
        """Of always guessing the commonest class; or NaN, if the environment has no classes."""
        return baseline_of(self.environment, self.horizon)

    def fixed_times(self) -> PerRetraining:
        """The times, for a function that cannot follow a rule."""
        return planned_times(self.schedule, self.environment, self.horizon)

    @functools.cached_property
    def setup(self) -> Setup:
        plan = Plan.of(self.times, self.budget, self.horizon)
        # A power of two, so that most plans share a compilation.
        rows = self.horizon if self.rows_needed is None else 1 << max(self.rows_needed - 1, 0).bit_length()
        rows_needed = min(rows, self.horizon) if self.agent.traits.stores_rows else None
        return Setup(self.environment.centered(), self.agent, plan, 1.0, self.rule, self.metrics, rows_needed)

    @functools.cached_property
    def setup_for_any_times(self) -> Setup:
        """The setup for a caller that will put other plans into it."""
        return self.setup if self.setup.rows_needed is None else replace(self.setup, rows_needed=self.horizon)

    @property
    def rows_needed(self) -> int | None:
        """For an agent that stores rows, the most rounds before its last retraining; or None if unknown."""
        if not self.agent.traits.stores_rows or is_traced(self.times, self.horizon):
            return None
        deciders = (defining_class(type(one), "wants_retraining") for one in layers(self.agent))
        if self.rule is not None or not all(map(is_built_in, deciders)):
            return self.horizon - 1
        last = 0
        for due in (due for due in Plan.of(self.times, self.budget, self.horizon).due if due <= self.horizon):
            last = max(int(due), last + 1)  # A round has at most one retraining.
        return max(min(last, self.horizon) - 1, 0)

    @functools.cached_property
    def magnitudes(self) -> units.Magnitudes:
        """The environment's, or sizes that any precision holds if it does not know them."""
        horizon = 1 if is_traced(self.horizon) else self.horizon
        return self.environment.magnitudes(horizon, self.budget) or units.Magnitudes(0, 0, 0)

    @property
    def needs_double(self) -> bool:
        """Whether a host function must play single rounds in float64."""
        numbers = jax.tree.leaves((self.agent, self.environment, self.rule, self.metrics))
        return (
            self.horizon > FLOAT32_ROUNDS
            or not self.magnitudes.runs_fit(*units.FLOAT32_AMPLE)
            or self.agent.needs_float64(self.environment, self.horizon)
            or self._field_beyond(np.int32) is not None
            or any(map(_is_beyond_float32, numbers))
        )

    def _field_beyond(self, dtype: type[np.integer]) -> str | None:
        """The path of a field with an integer that this type cannot hold. JAX would wrap it round."""
        parts = {"environment": self.environment, "agent": self.agent, "schedule": self.rule}
        info = np.iinfo(dtype)
        for path, leaf in jax.tree.leaves_with_path(parts):
            is_wide = type(leaf) is int or (
                isinstance(leaf, np.ndarray | np.integer) and leaf.dtype in (np.int64, np.uint64)
            )
            if is_wide and np.any((leaf < info.min) | (leaf > info.max)):
                return jax.tree_util.keystr(path, simple=True, separator=".")
        return None

    def _check_integers(self, double: bool) -> None:
        if path := self._field_beyond(np.int64 if double else np.int32):
            advice = "make it a float" + ("" if double else ", or set jax_enable_x64")
            raise ValueError(f"{path} is too large for an integer of {64 if double else 32} bits; {advice}")

    def reviewed(self) -> Self:
        """The experiment, checked as far as a host function can: its numbers are concrete."""
        self._check_integers(double=True)
        if self.rule is None and (review := self.agent.traits.review_plan):
            review(self.environment, self.problem, self.setup.plan)
        self._check_precision(double=True)
        return self

    def nan_if_out_of_range(self, result: Array) -> Array:
        """A pure function's result; but NaN if a traced number is one that a check would have refused."""
        return nan_with(result, (checked_leaves((self.environment, self.agent, self.rule)), self.times))

    def check_pure_runs(self) -> None:
        """Refuse what the caller's precision cannot play round by round."""
        self._check_integers(is_double())
        if not is_double() and self.horizon > _INT32_ROUNDS:
            checks.refuse("horizon", self.horizon, f"at most {_INT32_ROUNDS:,} unless jax_enable_x64 is set")
        self._check_precision(is_double())

    def check_pure_gaps(self) -> None:
        """Refuse a formula on the gaps and variances, if the caller's precision cannot hold those."""
        self._check_integers(is_double())
        if not is_double() and not self.magnitudes.gaps_fit(*units.FLOAT32_FOR_GAPS):
            raise ValueError(f"float32 cannot resolve the gaps of {self.environment!r}; {_USE_FLOAT64}")

    def _check_precision(self, double: bool) -> None:
        sizes = self.magnitudes
        if not sizes.runs_fit(*(units.FLOAT64_ENOUGH if double else units.FLOAT32_ENOUGH)):
            advice = "choose another origin or unit for the rewards" if double else _USE_FLOAT64
            raise ValueError(
                f"float{64 if double else 32} cannot resolve differences of {sizes.finest:.2g} in rewards "
                f"near {sizes.level:.2g}; {advice}"
            )


def carried_budget(schedule: Any) -> int:
    """That of an optimiser's result, which may leave some of it unspent; and otherwise 0."""
    return 0 if isinstance(schedule, Schedule) else getattr(schedule, "budget", 0)


def shared_budget(experiments: Sequence[Experiment]) -> int:
    """The budget that gives experiments one benchmark, or 0 if their own budgets do.

    Regret is measured against a player who collects every increment in the budget. So under increments, all
    those whose environment sets no budget get the largest.
    """
    unset = [one for one in experiments if one.problem.budget is None]
    budgets = {one.budget for one in unset}
    if len(budgets) < 2 or not any(one.has_increments for one in unset):
        return 0
    self_timed = [one for one in unset if one.budget < max(budgets) and not one.agent.traits.waits_for_plan]
    if self_timed:
        raise ValueError(
            f"under increments, regrets compare only under one budget, and "
            f"{type(self_timed[0].agent).__name__} picks its own times, so it could spend all of that; give "
            "the environment a `budget`"
        )
    return max(budgets)


def _is_beyond_float32(leaf: Any) -> bool:
    """Whether a number would become 0 or infinite."""
    return isinstance(leaf, float) and leaf != 0 and math.isfinite(leaf) and not 1e-37 < abs(leaf) < 1e38


def planned_times(schedule: Any, environment: Environment, horizon: int) -> PerRetraining:
    """The checked times of a schedule, an optimiser's result, a plain sequence or None."""
    if isinstance(schedule, type):
        checks.instance("schedule", schedule, Schedule)
    if isinstance(schedule, int):
        checks.refuse("schedule", schedule, "a list of times, or a schedule such as UniformSchedule(3)")
    times = getattr(schedule, "times", schedule)
    return checked_times(times(environment, horizon) if callable(times) else times, horizon)
