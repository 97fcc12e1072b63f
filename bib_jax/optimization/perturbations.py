"""How `smoothed_regret` moves each number, so that it stays valid and its unit does not matter."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from bib_jax.inputs import limits
from bib_jax.inputs.ranges import Range, leaf_ranges
from bib_jax.model.capabilities.declarations import overridden, shows_features
from bib_jax.model.context import Context
from bib_jax.model.protocols import Environment
from bib_jax.numerics.precision import real, standard_promotion
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.tiles import Layout

_SHARE_OF_A_GAP = 0.25
"""Regret bends sharply with a gap, which two means move at once. A whole gap would bias a slope by 20%."""
_TRIAL_ROUNDS = 32


class Scaling(NamedTuple):
    """Multiplies `numbers` that lie between `low` and `high`. One that may have either sign has a `low` of 0
    and no `high`, and so keeps its sign. One that equals `low` moves by a multiple of `first_step`."""

    numbers: Array
    low: float
    high: float
    first_step: Scalar

    @classmethod
    def of(cls, numbers: Array, allowed: Range | None, first_step: Scalar = 1.0) -> Self:
        low, high = allowed if allowed and allowed[0] >= 0 else (0, np.inf)
        return cls(numbers, float(low), float(high), first_step)

    @property
    def _share(self) -> Array:
        return (self.numbers - self.low) / (self.high - self.low)

    @standard_promotion()
    def tried(self, offsets: Array) -> Array:
        """Within the range, an offset is added to the log odds. From one of its ends, only one side moves."""
        factors, width = jnp.exp(offsets), self.high - self.low
        within = (self.numbers - self.low) * factors / (1 + self._share * (factors - 1))
        from_low = self.first_step * jnp.maximum(offsets, 0)
        from_an_end = jnp.where(self.numbers == self.low, from_low, width * factors)
        is_at_an_end = (self.numbers == self.low) | (self.numbers == self.high)
        return jnp.minimum(self.low + jnp.where(is_at_an_end, from_an_end, within), self.high)

    def rate(self, bandwidth: Scalar) -> Array:
        """How fast each number moves with its offset, on average."""
        within = (self.numbers - self.low) * (1 - self._share)
        from_high = jnp.where(self.numbers == self.high, (self.high - self.low) / 2, within)
        return jnp.where(self.numbers == self.low, self.first_step / 2, from_high)


class Shifting(NamedTuple):
    """Adds to means, whose origin says nothing. Each moves by a multiple of its `step`, within two ends."""

    numbers: Array
    step: Array
    low: float
    high: float

    @standard_promotion()
    def tried(self, offsets: Array) -> Array:
        return jnp.clip(self.numbers + self.step * offsets, self.low, self.high)

    def rate(self, bandwidth: Scalar) -> Array:
        """How fast each number moves with its offset, on average. At an end it stands still."""
        below, above = (
            norm.cdf((end - self.numbers) / (self.step * bandwidth)) for end in (self.low, self.high)
        )
        return self.step * (above - below)


def perturbations(
    layout: Layout, setup: Setup, horizon: int, moved: tuple[int, ...]
) -> list[Scaling | Shifting]:
    """How to move each of these per-lane leaves. An environment's numbers that may be negative set its means,
    and are shifted. Other numbers are multiplied."""
    leaves, ranges = (layout.own_of(listed) for listed in (jax.tree.leaves(setup), leaf_ranges(setup)))
    paths = layout.own_of([path for path, _ in jax.tree.leaves_with_path(setup)])
    in_environment = [path[0].name == "environment" for path in paths]
    means = [index for index, ends in enumerate(ranges) if in_environment[index] and ends and ends[0] < 0]
    environment = setup.environment
    problem = environment.problem(float(horizon))
    least_felt_gap = jnp.where(problem.spread > 0, problem.spread, 1) / np.sqrt(horizon)
    # Single numbers, such as the two ends of a prior, are each other's rivals.
    singles = real([leaves[index] for index in means if np.ndim(leaves[index]) == 0])

    def shifting(index: int, numbers: Array) -> Shifting:
        if shows_features(environment) and overridden(type(environment), Environment, ["safety_rewards"]):
            sizes = _sizes_through_features(environment, paths[index][1:], numbers, horizon, least_felt_gap)
            return Shifting(numbers, _SHARE_OF_A_GAP * sizes, -np.inf, np.inf)
        step = _SHARE_OF_A_GAP * _gaps(numbers, numbers if numbers.ndim else singles, least_felt_gap)
        if problem.noise != "bernoulli":
            return Shifting(numbers, step, -np.inf, np.inf)
        # Near 0 or 1, regret bends with the chance of the rare outcome.
        rare = jnp.maximum(jnp.minimum(numbers, 1 - numbers), 1 / horizon)
        return Shifting(numbers, jnp.minimum(step, rare), 0.0, 1.0)

    def way(index: int) -> Scaling | Shifting:
        numbers, allowed = real(leaves[index]), ranges[index]
        if index in means and numbers.size:
            return shifting(index, numbers)
        if not (in_environment[index] and allowed):
            return Scaling.of(numbers, allowed)
        # From 0, a drift or an increment must move little, since its effect adds up over the rounds.
        unit = problem.spread if allowed[1] >= limits.MAX_MAGNITUDE else 1
        return Scaling.of(numbers, allowed, unit / horizon)

    return [way(index) for index in moved]


def _gaps(means: Array, rivals: Array, if_tied: Scalar) -> Array:
    """Each mean's gap to the largest rival, along their last axis. The largest has its lead as its gap."""
    best = rivals.max(axis=-1, keepdims=True)
    next_best = jnp.where(rivals < best, rivals, -jnp.inf).max(axis=-1, keepdims=True)
    gaps = jnp.where(means < best, best - means, best - next_best).reshape(means.shape)
    return jnp.where(jnp.isfinite(gaps), gaps, if_tied)


@standard_promotion()
def _sizes_through_features(
    environment: Environment, path: tuple[Any, ...], numbers: Array, horizon: int, if_tied: Scalar
) -> Array:
    """For each of the `numbers` at this path, such as θ, the least change that moves some arm's gap by its
    own size. A gap that several numbers move is shared among them. Gaps are averaged by rank over some
    rounds."""

    def ranked_means(values: Array, key: Key) -> PerArm:
        changed = jax.tree.map_with_path(
            lambda at, leaf: values.reshape(numbers.shape) if at == path else leaf, environment
        )
        context, keys = Context.start(changed.problem(float(horizon))), jax.random.split(key)
        state, features = changed.observe(changed.init(keys[0]), context, keys[1])
        return jnp.sort(changed.safety_rewards(state, replace(context, features=features)))

    keys = jax.random.split(jax.random.key(0), _TRIAL_ROUNDS)
    means = jax.vmap(ranked_means, (None, 0))(numbers.ravel(), keys)  # (rounds, arms)
    slopes = jax.vmap(jax.jacfwd(ranked_means), (None, 0))(numbers.ravel(), keys)  # (rounds, arms, numbers)
    gaps = (means[:, -1:] - means).mean(axis=0)
    gaps = jnp.where(gaps > 0, gaps, if_tied)
    effects = jnp.sqrt(((slopes[:, -1:] - slopes) ** 2).mean(axis=0))
    sharing = jnp.sqrt(jnp.maximum((effects > 0).sum(axis=1) / 2, 1))  # Two plain means move each gap.
    sizes = ((gaps / sharing)[:, None] / effects).min(axis=0)
    # An intercept moves no gap. It may move the means by as much as the widest gap.
    largest = jnp.abs(slopes).max(axis=(0, 1))
    sizes = jnp.minimum(sizes, gaps.max() / largest)
    return jnp.where(jnp.isfinite(sizes), sizes, 1).reshape(numbers.shape)
