"""Which engine and back end run an experiment."""

import dataclasses
from collections.abc import Sequence
from typing import cast

from bib_jax.backends.backend import Backend
from bib_jax.backends.devices import local_devices
from bib_jax.model.capabilities import why_undeclared
from bib_jax.model.holding import AveragedFeedback
from bib_jax.model.leaps import Leaping, why_no_leaps
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.leap import LeapEngine
from bib_jax.simulation.request import Request
from bib_jax.simulation.step import StepEngine


def resolve_engine(request: Request, experiments: Sequence[Experiment]) -> Request:
    """The request with one engine named for all these experiments, so that their runs are paired."""
    if request.engine not in ("auto", "leap"):
        return request
    reason = next(
        filter(None, (why_not_leaping(one, request.reward or request.safety) for one in experiments)), None
    )
    if reason and request.engine == "leap":
        raise ValueError(f"engine='leap' cannot run this: {reason}; use engine='step'")
    long = (one.horizon >= cast(Leaping, one.agent).leaps_pay_from(one.problem) for one in experiments)
    leaps = request.engine == "leap" or (not reason and any(long))
    return dataclasses.replace(request, engine="leap" if leaps else "step")


def driver_for(request: Request) -> Driver:
    """The driver for a resolved request, on this machine's devices."""
    backend = Backend(request.backend, local_devices()[0].platform)
    if request.engine == "leap":
        return Driver(LeapEngine(float(request.tolerance), request.reward, request.safety), backend)
    return Driver(StepEngine(request.reward, request.safety), backend)


def in_double(request: Request, experiment: Experiment) -> bool:
    """Whether a resolved request runs this experiment in float64."""
    return request.engine == "leap" or experiment.needs_double


def why_not_leaping(experiment: Experiment, rewards: bool = False) -> str | None:
    """None if the experiment can leap, else why not. `rewards` asks for safety or the realised reward too."""
    if reason := why_no_leaps(experiment.environment, experiment.agent, experiment.problem):
        return reason
    if cast(Leaping, experiment.agent).leaps_show_feedback:
        return why_undeclared(experiment.rule, AveragedFeedback) if experiment.rule else None
    blind = f"{type(experiment.agent).__name__}'s leaps show no feedback, so"
    if rewards:
        return f"{blind} it measures neither safety nor the realised reward"
    return f"{blind} it cannot follow {type(experiment.rule).__name__}" if experiment.rule else None
