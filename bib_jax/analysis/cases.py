"""Experiments whose retraining times are still to be chosen."""

from typing import Any

import numpy as np

from bib_jax.model import checks, limits
from bib_jax.model.parts import field
from bib_jax.model.protocols import Environment, Schedule
from bib_jax.model.records import checked_times
from bib_jax.numerics.types import PerRetraining
from bib_jax.schedules import STANDARD
from bib_jax.simulation.experiment import Experiment
from bib_jax.theory.schedules import closed_form_times

REGRETS = ("worst_case", "instance")
"""The objectives that a simulation can measure."""


class _Placeholder(Schedule):
    """The closed form, without `ClosedFormSchedule`'s warning: here it is only a place to start from."""

    retrainings: int = field(checks.integer, 0, limits.MAX_RETRAININGS, static=True)

    def times(self, environment: Environment, horizon: int) -> PerRetraining:
        return closed_form_times(environment.problem(horizon), self.retrainings)


def checked_case(environment: Any, agent: Any, retrainings: Any, horizon: Any, objective: Any) -> Experiment:
    """A case: an experiment that holds the closed-form times, as many as there are to choose."""
    case = Experiment.of(environment, agent, _Placeholder(retrainings), horizon)
    if objective == "worst_case" and not case.environment.scalable:
        raise ValueError("objective='worst_case' needs fixed means whose gaps can be scaled; use 'instance'")
    return case.reviewed()


def plain_times(case: Experiment, count: int) -> dict[str, PerRetraining]:
    """By name, the schedules to try beside the closed form: the plain ones, and those of the agent."""
    kinds = {name: kind for name, kind in STANDARD.items() if name != "closed_form"}
    plain = {name: kind(count).times(case.environment, case.horizon) for name, kind in kinds.items()}
    suggested = case.agent.suggested_times(case.problem, count)
    return plain | {name: checked_times(times) for name, times in suggested.items()}


def padded(times: PerRetraining, slots: int, horizon: int) -> np.ndarray:
    """Times in `slots` places, with T + 1 for never, so that schedules of any length fit one array."""
    return np.minimum(np.append(times, np.full(slots - len(times), np.inf)), horizon + 1.0)
