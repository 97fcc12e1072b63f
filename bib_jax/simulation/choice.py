"""Which engine and back end run an experiment."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import jax

from bib_jax.backends.backend import Backend
from bib_jax.backends.devices import local_devices
from bib_jax.model.capabilities import moves_in_leaps, overridden, why_undeclared
from bib_jax.model.holding import AveragedFeedback
from bib_jax.model.leaps import Leaping, why_no_leaps
from bib_jax.model.metrics import Metric
from bib_jax.model.records import Tally
from bib_jax.simulation import rounds
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.engine import Engine
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.leap import LeapEngine
from bib_jax.simulation.request import Request
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Layout


def resolve_engine(request: Request, experiments: Sequence[Experiment]) -> Request:
    """The request with one engine named for all these experiments, so that their runs are paired."""
    if request.engine not in ("auto", "leap"):
        return request
    reason = next(filter(None, map(why_not_leaping, experiments)), None)
    if reason and request.engine == "leap":
        raise ValueError(f"engine='leap' cannot run this: {reason}; use engine='step'")
    long = (one.horizon >= cast(Leaping, one.agent).leaps_pay_from(one.problem) for one in experiments)
    leaps = request.engine == "leap" or (not reason and any(long))
    return dataclasses.replace(request, engine="leap" if leaps else "step")


def driver_for(request: Request) -> Driver:
    """The driver for a resolved request, on this machine's devices."""
    backend = Backend(request.backend, local_devices()[0].platform)
    if request.engine == "leap":
        return Driver(LeapEngine(float(request.tolerance)), backend)
    return Driver(StepEngine(), backend)


def in_double(request: Request, experiment: Experiment) -> bool:
    """Whether a resolved request runs this experiment in float64."""
    return request.engine == "leap" or experiment.needs_double


def why_not_leaping(experiment: Experiment) -> str | None:
    """None if the experiment can leap, else why not."""
    agent, metrics = cast(Leaping, experiment.agent), experiment.metrics.metrics
    if reason := why_no_leaps(experiment.environment, experiment.agent, experiment.problem):
        return reason
    if experiment.metrics.safety and moves_in_leaps(experiment.environment):
        return f"{type(experiment.environment).__name__} may change within a leap, where safety would miss it"
    updated = (metric for metric in metrics if overridden(type(metric), Metric, ["update"]))
    for observer in filter(None, [*updated, experiment.rule]):
        if not agent.leaps_show_feedback:
            return f"{type(agent).__name__}'s leaps show no feedback, which {type(observer).__name__} needs"
        if reason := why_undeclared(observer, AveragedFeedback):
            return reason
    try:
        metric_names(experiment, LeapEngine())
    except (AttributeError, TypeError) as error:
        return f"a metric cannot read the state that {type(agent).__name__} has when it leaps ({error})"
    return None


def metric_names(experiment: Experiment, engine: Engine) -> list[str]:
    """The names of the numbers that the experiment's metrics give. Nothing is run."""
    if not experiment.metrics.metrics:
        return []
    with jax.enable_x64(True):
        layout, *leaves = Layout.split(experiment.setup)
        return list(_first_values.eval_shape(leaves, experiment.horizon, layout, engine))


@jax.jit(static_argnums=(2, 3))  # So that it is traced once for all of a grid's points.
def _first_values(leaves: Any, horizon: Any, layout: Layout, engine: Engine) -> Any:
    setup = layout.join(*leaves)
    epoch = rounds.Epoch.first(setup, horizon, jax.random.key(0))
    run, times = engine.start(setup, epoch), epoch.context.retrain_times
    return rounds.metric_values(setup, run, Tally(horizon, engine.pulls(run, horizon), times))
