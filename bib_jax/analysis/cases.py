"""Experiments whose retraining times are still to be chosen."""

import dataclasses
from typing import Any

import numpy as np

from bib_jax.model.plans import checked_times
from bib_jax.numerics.types import PerRetraining
from bib_jax.schedules import STANDARD, EarliestSchedule
from bib_jax.simulation.experiment import Experiment
from bib_jax.theory.models import has_closed_form
from bib_jax.theory.schedules import closed_form_times

REGRETS = ("worst_case", "instance")
"""The objectives that a simulation can measure."""


def objective_for(objective: Any, *environments: Any) -> Any:
    """A caller's objective. None means the worst case if there are gaps to scale, and else the instance."""
    has_gaps = all(getattr(environment, "scalable", True) for environment in environments)
    return objective if objective is not None else "worst_case" if has_gaps else "instance"


def checked_case(environment: Any, agent: Any, retrainings: Any, horizon: Any, objective: Any) -> Experiment:
    """A case: an experiment that holds the default times, as many as there are to choose."""
    case = Experiment.of(environment, agent, EarliestSchedule(retrainings), horizon)
    case = dataclasses.replace(case, times=default_times(case, len(case.times)))
    if objective == "worst_case" and not case.environment.scalable:
        raise ValueError("objective='worst_case' needs fixed means whose gaps can be scaled; use 'instance'")
    return case.reviewed()


def default_times(case: Experiment, count: int) -> PerRetraining:
    """The closed form; or where that does not apply, the first schedule that the agent suggests, if any."""
    suggested = (
        () if has_closed_form(case.problem) else case.agent.suggested_times(case.problem, count).values()
    )
    return checked_times(next(iter(suggested), closed_form_times(case.problem, count)))


def plain_times(case: Experiment, count: int) -> dict[str, PerRetraining]:
    """By name, the schedules to try beside the closed form: the plain ones, and those of the agent."""
    kinds = {name: kind for name, kind in STANDARD.items() if name != "closed_form"}
    plain = {name: kind(count).times(case.environment, case.horizon) for name, kind in kinds.items()}
    suggested = case.agent.suggested_times(case.problem, count)
    return plain | {name: checked_times(times) for name, times in suggested.items()}


def padded(times: PerRetraining, slots: int, horizon: int) -> np.ndarray:
    """Times in `slots` places, with T + 1 for never, so that schedules of any length fit one array."""
    return np.minimum(np.append(times, np.full(slots - len(times), np.inf)), horizon + 1.0)
