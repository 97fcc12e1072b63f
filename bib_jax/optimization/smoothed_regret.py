"""Regret under small random perturbations, which has a gradient for any agent."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from bib_jax.inputs import checks
from bib_jax.inputs.ranges import Range, leaf_ranges
from bib_jax.model.plans import Plan
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics import random
from bib_jax.numerics.gradients import antithetic, nan_with, only_first_order, without_gradient
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.sharding import allows_sharding
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, Scalar
from bib_jax.simulation.choice import driver_for
from bib_jax.simulation.code import code_of
from bib_jax.simulation.costs import batch_bytes, check_memory
from bib_jax.simulation.driver import Driver, final_regrets
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.request import Request
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Layout, Points, Tile

_SECOND = "smoothed_regret has no second derivative"
_REFUSAL = (
    "smoothed_regret has a gradient only in the times, and in the numbers of an agent or a rule; for "
    "the weights of a policy, use expected_regret"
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

    It also has a gradient in the numbers of the agent and of a schedule rule. For that, each number θ that is
    differentiated is smoothed too, as θ · exp(bandwidth · ε), so your own agent must work a little beyond θ.
    A built-in's number stays within its range: for one in (0, 1], it is the odds θ/(1 − θ) that are so
    multiplied. At 0, or at an end of the range, the slope is that towards the inside. Any other gradient
    raises an error.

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
    layout, own, shared = Layout.split(replace(setup, plan=jax.tree.map(lax.stop_gradient, setup.plan)))
    fixed = lax.stop_gradient((shared, key, bandwidth))
    driver = driver_for(Request("step"), code_of(setup, StepEngine()))
    regret = _smoothed(_Static(layout, driver, experiment.horizon, samples), times, own, fixed)
    regret = nan_with(experiment.nan_if_out_of_range(regret), bandwidth)
    return only_first_order(without_gradient(regret, (environment, shared, bandwidth), _REFUSAL), _SECOND)


class _Static(NamedTuple):
    layout: Layout
    driver: Driver
    horizon: int
    samples: int


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _smoothed(static: _Static, times: Array, own: list[Any], fixed: Any) -> Array:
    return _estimates(static, times, own, fixed, moved=())[0]


@functools.partial(_smoothed.defjvp, symbolic_zeros=True)
def _smoothed_with_slope(static: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Only the numbers that are being differentiated are perturbed, and only for the slope."""
    moved = tuple(index for index, one in enumerate(tangents[1]) if not isinstance(one, SymbolicZero))
    given, primals = primals, lax.stop_gradient(primals)
    value, slopes = _estimates(static, *primals, moved=moved)
    pairs = zip(slopes, [tangents[0], *(tangents[1][index] for index in moved)], strict=True)
    changes = [
        jnp.sum(slope * one.astype(float)) for slope, one in pairs if not isinstance(one, SymbolicZero)
    ]
    # The value still depends on its inputs, so that `only_first_order` notices a second derivative.
    value = _smoothed(static, *primals) if moved else value
    return without_gradient(value, given, _SECOND), sum(changes, jnp.zeros(()))


def _estimates(
    static: _Static, times: Array, own: list[Any], fixed: Any, *, moved: tuple[int, ...]
) -> tuple[Array, list[Array]]:
    """The regret, and its slopes in the times and in the `moved` ones of a setup's `own` leaves."""
    (layout, driver, horizon, samples), (shared, key, bandwidth) = static, fixed
    setup, numbers = layout.join(own, shared), [jnp.asarray(own[index], dtype=float) for index in moved]
    arrays = [jnp.minimum(times, 1e30), *numbers]
    edges = np.cumsum([one.size for one in arrays])
    flat = jnp.concatenate([one.ravel() for one in arrays])
    own_ranges = layout.own_of(leaf_ranges(setup))
    spread = _Spread.of(flat, [None, *(own_ranges[index] for index in moved)], [one.size for one in arrays])

    def measure(offsets: Array) -> Array:
        tried = spread.tried(offsets.reshape(2 * samples, len(flat)))
        tried_times, *tried_numbers = jnp.split(tried, edges[:-1], axis=1)
        plans = Plan.of(jnp.sort(jnp.maximum(tried_times, 1), axis=-1), setup.plan.budget, horizon)
        lanes = Points.repeating(setup, 2 * samples, jnp).under(plans, jnp.ones(2 * samples)).own
        for index, columns in zip(moved, tried_numbers, strict=True):
            lanes[index] = columns.T.reshape(lanes[index].shape)
        keys = random.threefry(random.words_of(key), np.uint32(0), jnp.tile(lax.iota(np.uint32, samples), 2))
        tile = Tile(lanes, shared, keys, np.array([horizon]), layout)
        return final_regrets(tile, driver).reshape(2, samples)

    value, slope = antithetic(measure, random.normal(key, (samples, len(flat))), bandwidth)
    slopes = jnp.split(slope / spread.rate, edges[:-1])
    return value, [slope.reshape(one.shape) for slope, one in zip(slopes, arrays, strict=True)]


class _Spread(NamedTuple):
    """How to perturb some `numbers`, each between its `low` and `high`. One that may have either sign has a
    `low` of 0 and no `high`, and so keeps its sign."""

    numbers: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, numbers: Array, ranges: list[Range | None], sizes: list[int]) -> Self:
        ends = [one if one and one[0] >= 0 else (0, np.inf) for one in ranges]
        return cls(numbers, *jnp.asarray(np.repeat(ends, sizes, axis=0).T, float))

    @property
    def _share(self) -> Array:
        return (self.numbers - self.low) / (self.high - self.low)

    @standard_promotion()
    def tried(self, offsets: Array) -> Array:
        """Within the range, an offset is added to the log odds. From one of its ends, only one side moves."""
        factors, width = jnp.exp(offsets), self.high - self.low
        within = (self.numbers - self.low) * factors / (1 + self._share * (factors - 1))
        from_an_end = jnp.where(self.numbers == self.low, jnp.maximum(offsets, 0), width * factors)
        is_at_an_end = (self.numbers == self.low) | (self.numbers == self.high)
        return jnp.minimum(self.low + jnp.where(is_at_an_end, from_an_end, within), self.high)

    @property
    def rate(self) -> Array:
        """How fast each number moves with its offset, on average."""
        within = (self.numbers - self.low) * (1 - self._share)
        from_high = jnp.where(self.numbers == self.high, (self.high - self.low) / 2, within)
        return jnp.where(self.numbers == self.low, 0.5, from_high)
