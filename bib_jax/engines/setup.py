"""A checked pairing of an environment, an agent and a plan."""

import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from bib_jax.agents.elimination import SuccessiveElimination
from bib_jax.core import checks
from bib_jax.core.parts import rechecked
from bib_jax.core.protocols import Agent, Environment, planned_times
from bib_jax.core.records import Plan
from bib_jax.core.types import Numbers

FLOAT32_ROUNDS = 2**24
"""Host functions work in float64 beyond this horizon, where float32 cannot tell rounds apart."""


class Setup(eqx.Module):
    """All that defines a run, apart from its horizon and its key."""

    environment: Environment
    agent: Agent
    plan: Plan
    gap_scale: Numbers = 1.0

    @property
    def arms(self) -> int:
        """The number of arms."""
        return self.environment.problem(1).arms

    @property
    def instance(self) -> Environment:
        """The environment at this gap scale."""
        return self.environment.scaled(self.gap_scale) if self.environment.scalable else self.environment


def checked_pair(
    environment: Any, agent: Any, horizon: int, recheck: Callable[[Any], Any] = rechecked
) -> tuple[Environment, Agent]:
    """The two parts, checked alone and against each other. A grid passes a `recheck` that remembers."""
    environment = recheck(checks.instance("environment", environment, Environment))
    agent = recheck(checks.instance("agent", agent, Agent))
    agent.check(environment, environment.problem(horizon))
    return environment, agent


def checked_budget(environment: Environment, retrainings: int, horizon: int) -> int:
    """The budget under which a schedule of this length runs."""
    budget = environment.problem(horizon).budget
    if budget is not None and retrainings > budget:
        checks.refuse("retrainings", retrainings, f"at most the environment's budget of {budget}")
    budget = retrainings if budget is None else budget
    environment.check(horizon, budget)
    return budget


def set_up(environment: Environment, agent: Agent, schedule: Any, horizon: int) -> Setup:
    """The setup of a checked pair under a schedule."""
    times = planned_times(rechecked(schedule), environment, horizon)
    budget = checked_budget(environment, len(times), horizon)
    return Setup(environment.centered(), agent, Plan.of(times, budget, horizon))


def needs_double(environment: Environment, horizon: int) -> bool:
    """Whether a host function must take single steps in float64."""
    return horizon > FLOAT32_ROUNDS or environment.needs_double(horizon)


def warn_if_nothing_drops(setup: Setup, horizon: int) -> None:
    """Say so when the paper's radius is too wide to do anything."""
    agent = setup.agent
    if not isinstance(agent, SuccessiveElimination):
        return
    problem, means = setup.environment.problem(horizon), setup.environment.mean_range()
    if not (agent.is_capped(problem) and means):
        return
    spread = means[1] - means[0]
    with jax.enable_x64(True):
        if spread > 0 and not agent.can_drop(problem, setup.plan, spread):
            warnings.warn(
                f"radius='paper' is too wide to drop any arm within {horizon:,} rounds; try radius='tight'",
                stacklevel=3,
            )
