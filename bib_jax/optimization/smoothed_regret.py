"""Regret under small random perturbations, which has a gradient for any agent."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from bib_jax.inputs import checks
from bib_jax.inputs.ranges import which_are_derived
from bib_jax.model.plans import Plan
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics import random
from bib_jax.numerics.gradients import antithetic, nan_with, only_first_order, without_gradient
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.sharding import allows_sharding
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Key, Scalar
from bib_jax.optimization.perturbations import Scaling, perturbations
from bib_jax.simulation.choice import driver_for
from bib_jax.simulation.code import code_of
from bib_jax.simulation.costs import batch_bytes, check_memory
from bib_jax.simulation.driver import Driver, final_regrets
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.request import Request
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Layout, Points, Tile

_SECOND = "smoothed_regret has no second derivative"
_MOST_IN_A_TABLE = 256
_REFUSAL = (
    "smoothed_regret has no gradient in its bandwidth, in a table of over 256 numbers, or in an agent's "
    "matrices; for the weights of a policy, use expected_regret"
)


@allows_sharding
def smoothed_regret(
    environment: Environment,
    agent: Agent,
    times: Any,
    horizon: int,
    key: Key,
    *,
    samples: int = 256,
    bandwidth: Scalar = 0.2,
) -> Array:
    """Regret under slightly random retraining times, which has a gradient for any agent. Pure.

    It estimates the mean regret at the times t · exp(bandwidth · ε), for standard normal ε.
    It simulates `samples` pairs of runs, each at opposite perturbations and on shared noise. Under
    `jax.grad` it gives an unbiased estimate of that expectation's gradient in the times, for any agent.

    It also has a gradient in the numbers of the agent, of a schedule rule and of the environment. For that,
    each number θ that is differentiated is smoothed too, as θ · exp(bandwidth · ε), so your own part must
    work a little beyond θ. A built-in's number stays within its range: for one in (0, 1], it is the odds
    θ/(1 − θ) that are so multiplied. At 0, or at an end of the range, the slope is that towards the inside.
    If σ is 0 too, an environment has no unit to move such a number by, and that slope is NaN.
    A mean is moved by bandwidth · ε times a quarter of its gap to the best mean, or of its lead. A linear
    bandit's θ and arms are moved so that the gaps move about as much. An agent that is told σ or α is told
    the moved value. Any other gradient raises an error.

    The gradient is random. It is noisiest in a number that is small beside the others, such as the mean of a
    nearly tied arm. Its spread over a few keys shows whether you need more samples.

    Args:
        environment: the bandit.
        agent: the algorithm.
        times: real-valued retraining times of shape (retrainings,), a schedule or a rule.
        horizon: the number of rounds, a static integer.
        key: a JAX key; use a new one at each step of an optimiser.
        samples: the number of pairs.
        bandwidth: the perturbations' deviation on a log scale. Smaller is less biased, and noisier.

    Examples:
        >>> environment, key = bib.ImprovableArms([0.5], increments=0.1), jax.random.key(0)
        >>> regret = lambda times: bib.smoothed_regret(environment, bib.UCB(), times, 200, key)
        >>> print(f"{jax.grad(regret)(jnp.array([50.0]))[0]:.1f}")  # Each round of delay loses the increment.
        0.1
    """
    samples = checks.integer("samples", samples, 1, 10**7)
    bandwidth = checks.number("bandwidth", bandwidth, 0, 10, above=True)
    experiment = Experiment.of(environment, agent, times, horizon)
    check_memory(f"{samples:,} samples", batch_bytes(experiment, 1, points=2 * samples), "ask for fewer")
    experiment.check_pure_runs()
    setup, times = experiment.setup_for_any_times, jnp.asarray(experiment.times, dtype=float)
    setup = replace(setup, plan=jax.tree.map(lax.stop_gradient, setup.plan))
    traced = [leaf for leaf in jax.tree.leaves(experiment.environment) if is_traced(leaf)]
    # Centring would turn the means into a best mean and gaps, which cannot be moved one by one.
    if not set(map(id, traced)) <= set(map(id, jax.tree.leaves(setup.environment))):
        setup = replace(setup, environment=experiment.environment)
    layout, own, shared = Layout.split(setup, [leaf for leaf in traced if leaf.size <= _MOST_IN_A_TABLE])
    fixed = lax.stop_gradient((shared, key, bandwidth))
    driver = driver_for(Request("step"), code_of(setup, StepEngine()))
    regret = _smoothed(_Static(layout, driver, experiment.horizon, samples), times, own, fixed)
    regret = nan_with(experiment.nan_if_out_of_range(regret), bandwidth)
    return only_first_order(without_gradient(regret, (shared, bandwidth), _REFUSAL), _SECOND)


class _Static(NamedTuple):
    layout: Layout
    driver: Driver
    horizon: int
    samples: int


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _smoothed(static: _Static, times: Array, own: list[Any], fixed: Any) -> Array:
    return _estimates(static, times, own, fixed, moved=(), in_times=True)[0]


@functools.partial(_smoothed.defjvp, symbolic_zeros=True)
def _smoothed_with_slope(static: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Only the numbers that are being differentiated are perturbed, and only for the slope."""
    given, primals = primals, lax.stop_gradient(primals)
    derived = static.layout.own_of(which_are_derived(static.layout.join(primals[1], primals[2][0])))
    moved = tuple(
        index
        for index, one in enumerate(tangents[1])
        if not (isinstance(one, SymbolicZero) or derived[index])
    )
    in_times = not isinstance(tangents[0], SymbolicZero)
    value, slopes = _estimates(static, *primals, moved=moved, in_times=in_times)
    pairs = zip(slopes, [tangents[0], *(tangents[1][index] for index in moved)], strict=True)
    changes = [
        jnp.sum(slope * one.astype(float)) for slope, one in pairs if not isinstance(one, SymbolicZero)
    ]
    # The value still depends on its inputs, so that `only_first_order` notices a second derivative.
    value = _smoothed(static, *primals) if moved else value
    return without_gradient(value, given, _SECOND), sum(changes, jnp.zeros(()))


def _estimates(
    static: _Static, times: Array, own: list[Any], fixed: Any, *, moved: tuple[int, ...], in_times: bool
) -> tuple[Array, list[Array]]:
    """The regret, and its slopes in the times and in the `moved` ones of a setup's `own` leaves."""
    (layout, driver, horizon, samples), (shared, key, bandwidth) = static, fixed
    setup, numbers = layout.join(own, shared), [jnp.asarray(own[index], dtype=float) for index in moved]
    ways = [Scaling.of(jnp.minimum(times, 1e30), None), *perturbations(layout, setup, horizon, moved)]
    edges = np.cumsum([times.size, *(one.size for one in numbers)])

    def in_shapes(flat: Array) -> list[Array]:
        pieces = zip(jnp.split(flat, edges[:-1], axis=-1), ways, strict=True)
        return [piece.reshape(*flat.shape[:-1], *way.numbers.shape) for piece, way in pieces]

    def measure(offsets: Array) -> Array:
        if not in_times:  # A pair then shares its times, whose effect would drown that of a small number.
            offsets = jnp.asarray(offsets).at[1, :, : times.size].set(offsets[0, :, : times.size])
        pieces = in_shapes(offsets.reshape(2 * samples, edges[-1]))
        tried_times, *tried_numbers = (way.tried(piece) for way, piece in zip(ways, pieces, strict=True))
        plans = Plan.of(jnp.sort(jnp.maximum(tried_times, 1), axis=-1), setup.plan.budget, horizon)
        repeated: list[AnyArray] = [
            jnp.broadcast_to(jnp.asarray(leaf)[..., None], (*np.shape(leaf), 2 * samples)) for leaf in own
        ]
        lanes = Points(layout, repeated, shared).under(plans, jnp.ones(2 * samples)).own
        for index, values in zip(moved, tried_numbers, strict=True):
            lanes[index] = jnp.moveaxis(values, 0, -1)
        keys = random.threefry(random.words_of(key), np.uint32(0), jnp.tile(lax.iota(np.uint32, samples), 2))
        tile = Tile(lanes, shared, keys, np.array([horizon]), layout)
        return final_regrets(tile, driver).reshape(2, samples)

    value, slope = antithetic(measure, random.normal(key, (samples, edges[-1])), bandwidth)
    return value, [piece / way.rate(bandwidth) for way, piece in zip(ways, in_shapes(slope), strict=True)]
