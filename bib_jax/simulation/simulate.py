"""`simulate`: check the experiment, choose a driver, run a batch, and wrap up the result."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from bib_jax.inputs import checks
from bib_jax.model.protocols import Agent, Environment
from bib_jax.simulation.batch import Batch, execute
from bib_jax.simulation.choice import driver_for, engine_for, in_double, resolve_engine
from bib_jax.simulation.code import code_of
from bib_jax.simulation.costs import batch_bytes, check_memory
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.request import Request, checked_checkpoints
from bib_jax.simulation.result import SimulationResult, raise_faults
from bib_jax.simulation.tiles import Points


def simulate(
    environment: Environment,
    agent: Agent,
    schedule: Any = None,
    *,
    horizon: int,
    runs: int,
    seed: int = 0,
    engine: str = "auto",
    checkpoints: Any = None,
    safety: bool = False,
    reward: bool = False,
    leap_tolerance: float = 1e-6,
    backend: str = "auto",
    metrics: Mapping[str, Any] | None = None,
) -> SimulationResult:
    """Simulate independent runs on all local cores or devices.

    Run i depends only on the arguments and on i, not on `runs`. Two calls with one seed and one engine
    share their noise, so their runs are paired.

    Args:
        environment: the bandit.
        agent: the algorithm.
        schedule: a `Schedule`, a sequence of times, an optimiser's result, or None for no retraining.
        horizon: rounds per run, up to 10¹².
        runs: how many runs.
        seed: an integer below 2⁶⁴.
        engine: `"step"`, `"leap"`, or `"auto"` for the fastest exact one.
        checkpoints: the rounds at which to measure curves, or how many to space on a log scale. By
            default only the horizon.
        safety: also measure `worst_loss` and the safety budget, against always playing arm 0.
        reward: also measure the realised reward.
        leap_tolerance: the total variation per run that leaping may differ from stepping by.
        backend: `"kernel"`, `"xla"`, or `"auto"` for the kernel wherever it can run the parts.
        metrics: more to measure, by name: each a `Metric`, or a function of the run so far.

    Examples:
        >>> environment, agent = bib.ImprovableArms([0.5, 0.4, 0.3]), bib.SuccessiveElimination("tight")
        >>> result = bib.simulate(environment, agent, bib.ClosedFormSchedule(3), horizon=10**12, runs=50)
        >>> result.engine, result.pulls.shape, result.retrain_times.shape
        ('leap', (50, 3), (50, 3))
    """
    checks.on_host("simulate", "rollout", environment, agent, schedule, horizon, seed)
    runs, seed, request = checks.runs(runs), checks.seed(seed), Request(engine, leap_tolerance, backend)
    experiment = Experiment.of(environment, agent, schedule, horizon)
    experiment = experiment.measuring(metrics, reward=reward, safety=safety)
    rounds = checked_checkpoints(checkpoints, experiment.horizon)
    advice = "ask for fewer runs or checkpoints, or store them with sweep(out=..., collect=False)"
    check_memory(f"{runs:,} runs", batch_bytes(experiment, runs, len(rounds)), advice)
    request = resolve_engine(request, [experiment.reviewed()])

    double = in_double(request, experiment)
    batch = Batch(
        driver_for(request, code_of(experiment.setup, engine_for(request), double)),
        double,
        Points.of([experiment.setup]),
        point=np.zeros(runs, int),
        run=np.arange(runs),
        seed=seed,
        checkpoints=np.union1d(rounds, experiment.horizon),
    )
    raise_faults(results := execute(batch), experiment.agent)
    result = SimulationResult.of(
        results,
        rounds,
        horizon=experiment.horizon,
        seed=seed,
        engine=request.engine,
        allowed_loss=float(experiment.agent.traits.promised_loss),
        has_increments=experiment.has_increments,
        commonest_class_mistakes=experiment.commonest_class_mistakes,
    )
    if failed := np.isnan(result.regret).sum():
        warnings.warn(
            f"{failed:,} of {runs:,} runs gave NaN: the agent or rule gave NaN, or no arm was named",
            stacklevel=2,
        )
    return result
