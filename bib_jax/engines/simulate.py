"""Many runs of one setup."""

import warnings
from typing import Any

import numpy as np

from bib_jax.core import checks, limits
from bib_jax.core.protocols import Agent, Environment
from bib_jax.engines.batch import Batch, execute
from bib_jax.engines.choice import choose_engine, in_double
from bib_jax.engines.request import (
    Request,
    allowed_loss_of,
    check_safety_is_defined,
    checked_checkpoints,
    result_bytes,
)
from bib_jax.engines.result import SimulationResult
from bib_jax.engines.setup import checked_pair, set_up, warn_if_nothing_drops
from bib_jax.engines.tiles import Points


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
        engine: `"step"`, `"leap"`, the experimental `"fused"`, or `"auto"` for the fastest exact one.
        checkpoints: the rounds at which to measure curves, or how many to space on a log scale. By
            default only the horizon.
        safety: also measure `worst_loss` and the safety budget, against always playing arm 0.
        reward: also measure the realised reward.
        leap_tolerance: the total variation per run that leaping may differ from stepping by.
    """
    horizon, runs, seed = checks.horizon(horizon), checks.runs(runs), checks.seed(seed)
    request = Request(engine, reward, safety, leap_tolerance)
    setup = set_up(*checked_pair(environment, agent, horizon), schedule, horizon)
    rounds = checked_checkpoints(checkpoints, horizon)
    if runs > (most := limits.MAX_RESULT_BYTES // result_bytes(setup, len(rounds))):
        allowed = f"at most {most:,} to fit in memory"
        checks.refuse("runs", runs, allowed, "; sweep(out=...) has no such limit")
    if safety:
        check_safety_is_defined(setup.environment)
    chosen = choose_engine(request, [(setup, horizon)])
    warn_if_nothing_drops(setup, horizon)

    double, stops = in_double(chosen, setup, horizon), np.union1d(rounds, horizon)
    results = execute(
        Batch(chosen, double, Points.of([setup]), np.zeros(runs, int), np.arange(runs), seed, stops)
    )
    result = SimulationResult.of(
        results,
        rounds,
        horizon=horizon,
        seed=seed,
        engine=chosen.name,
        allowed_loss=allowed_loss_of(setup.agent),
    )
    if failed := np.isnan(result.regret).sum():
        warnings.warn(
            f"{failed:,} of {runs:,} runs gave NaN: the agent produced NaN or named no arm", stacklevel=2
        )
    return result
