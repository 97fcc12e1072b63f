"""A gradient in the times for any agent, by smoothing the hard simulator."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.core import checks, random
from bib_jax.core.gradients import without_gradient
from bib_jax.core.protocols import Agent, Environment, planned_times
from bib_jax.core.records import Plan
from bib_jax.core.types import Key, Numbers, namespace
from bib_jax.engines.batch import local_devices
from bib_jax.engines.rollout import pure_setup
from bib_jax.engines.step import StepEngine
from bib_jax.engines.tiles import Points, Tile


def perturbed(times: Numbers, directions: Numbers, bandwidth: Numbers) -> Numbers:
    """t · exp(±bandwidth · ε), put in order: shape (2, ..., retrainings), the plus side first."""
    xp = namespace(times, directions, bandwidth)
    return xp.sort(xp.maximum(times * xp.exp(xp.stack([directions, -directions]) * bandwidth), 1), axis=-1)


def log_time_slope(values: Numbers, directions: Numbers, bandwidth: Numbers) -> Numbers:
    """The mean of (R₊ − R₋) ε / (2 · bandwidth) over pairs: an unbiased estimate of the smoothed regret's
    gradient in log time. `values` has shape (2, pairs, ...) and `directions` (pairs, ..., retrainings)."""
    return ((values[0] - values[1])[..., None] * directions).mean(axis=0) / (2 * bandwidth)


def smoothed_regret(
    environment: Environment,
    agent: Agent,
    times: Any,
    horizon: int,
    key: Key,
    *,
    samples: int = 256,
    bandwidth: Numbers = 0.2,
) -> Array:
    """An estimate of E[regret at times t · exp(bandwidth · ε)], for standard normal ε. Pure.

    It simulates `samples` pairs of runs, each at opposite perturbations and on shared noise. Under
    `jax.grad` it gives an unbiased estimate of that expectation's gradient in the times, for any agent.
    Any other gradient raises an error.

    Args:
        environment: the bandit.
        agent: the algorithm.
        times: real-valued retraining times of shape (retrainings,), or a schedule.
        horizon: the number of rounds, a static integer.
        key: a JAX key; use a new one at each step of an optimiser.
        samples: the number of pairs.
        bandwidth: the perturbations' deviation in log time. Smaller is less biased, and noisier.
    """
    horizon, samples = checks.horizon(horizon), checks.integer("samples", samples, 1, 10**7)
    bandwidth = checks.number("bandwidth", bandwidth, 0, 10, above=True)
    times = jnp.asarray(planned_times(times, environment, horizon), dtype=float)
    setup = pure_setup(environment, agent, times, horizon)

    directions = random.normal(key, (samples, len(times)))
    tried = perturbed(times, directions, bandwidth).reshape(2 * samples, len(times))
    plans = Plan.of(lax.stop_gradient(tried), setup.plan.budget, horizon)
    points = Points.varying(setup, plans, jnp.ones(2 * samples), jnp)
    keys = random.threefry(random.words_of(key), np.uint32(0), jnp.tile(lax.iota(np.uint32, samples), 2))
    tile = lax.stop_gradient(Tile(points.own, points.shared, keys, np.array([horizon]), points.layout))
    values = _regrets(tile, StepEngine(local_devices()[0].platform)).reshape(2, samples)

    slope = lax.stop_gradient(log_time_slope(values, directions, bandwidth))
    log_times = jnp.log(jnp.minimum(times, 1e30))
    regret = values.mean() + jnp.sum(slope * (log_times - lax.stop_gradient(log_times)))
    return without_gradient(
        regret, (environment, agent, bandwidth), "smoothed_regret has a gradient only in the times"
    )


@jax.jit(static_argnames="engine")
def _regrets(tile: Tile, engine: StepEngine) -> Array:
    results = engine.finish(tile, engine.advance(tile, engine.start(tile), tile.horizon)[0])
    return results["choice"][-1] + results["delay"][-1]
