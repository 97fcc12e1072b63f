"""Which engine and back end run an experiment."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, cast

import jax

from bib_jax.backends.backend import Backend
from bib_jax.backends.devices import local_devices
from bib_jax.backends.retracing import Trace, retraced
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.declarations import overridden, why_undeclared
from bib_jax.model.capabilities.leaping import Leaping, why_no_leaps
from bib_jax.model.capabilities.many_rounds import moves_in_leaps
from bib_jax.model.context import Tally
from bib_jax.model.metrics import Metric
from bib_jax.simulation import rounds
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.engine import Engine
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.leap import LeapEngine
from bib_jax.simulation.request import Request
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Layout, batch_key


def resolve_engine(request: Request, experiments: Sequence[Experiment]) -> Request:
    """The request with one engine named for all these experiments, so that their runs are paired."""
    if request.engine not in ("auto", "leap"):
        return request
    reason = next(filter(None, map(_why_no_leaps, experiments)), None)
    reason = reason or next(filter(None, map(_why_metrics_cannot_leap, with_metrics(experiments))), None)
    if reason and request.engine == "leap":
        raise ValueError(f"engine='leap' cannot run this: {reason}; use engine='step'")
    long = (one.horizon >= cast(Leaping, one.agent).leaps_pay_from(one.problem) for one in experiments)
    leaps = request.engine == "leap" or (not reason and any(long))
    return dataclasses.replace(request, engine="leap" if leaps else "step")


def engine_for(request: Request) -> Engine:
    """The engine of a resolved request."""
    return LeapEngine(float(request.tolerance)) if request.engine == "leap" else StepEngine()


def driver_for(request: Request, code: Trace | None) -> Driver:
    """The driver for a resolved request, on this machine's devices. `code` is from `code_of`."""
    return Driver(engine_for(request), Backend(request.backend, local_devices()[0].platform), code)


def in_double(request: Request, experiment: Experiment) -> bool:
    """Whether a resolved request runs this experiment in float64."""
    return request.engine == "leap" or experiment.needs_double


def why_not_leaping(experiment: Experiment) -> str | None:
    """None if the experiment can leap, else why not."""
    return _why_no_leaps(experiment) or _why_metrics_cannot_leap(experiment)


def _why_no_leaps(experiment: Experiment) -> str | None:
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
    return None


def _why_metrics_cannot_leap(experiment: Experiment) -> str | None:
    try:
        metric_names(experiment, LeapEngine())
    except (AttributeError, TypeError) as error:
        agent = type(experiment.agent).__name__
        return f"a metric cannot read the state that {agent} has when it leaps ({error})"
    return None


def with_metrics(experiments: Iterable[Experiment]) -> list[Experiment]:
    """Of the experiments that have metrics, one of each structure, since tracing each would be slow."""
    return list({batch_key(one.setup): one for one in experiments if one.metrics.metrics}.values())


def metric_names(experiment: Experiment, engine: Engine) -> list[str]:
    """The names of the numbers that the experiment's metrics give. Nothing is run."""
    if not experiment.metrics.metrics:
        return []
    with jax.enable_x64(True):
        layout, *leaves = Layout.split(experiment.setup)
        arguments = leaves, experiment.horizon, layout, engine
        return list(_first_values.current(*arguments).eval_shape(*arguments))


@retraced(static=(2, 3))
def _first_values(leaves: Any, horizon: Any, layout: Layout, engine: Engine) -> Any:
    setup = layout.join(*leaves)
    epoch = rounds.Epoch.first(setup, horizon, jax.random.key(0))
    run, times = engine.start(setup, epoch), epoch.context.retrain_times
    return rounds.metric_values(setup, run, Tally(horizon, engine.pulls(run, horizon), times))
