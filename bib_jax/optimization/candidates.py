"""What the search chooses, and coordinates in which a descent can go anywhere and still name a choice."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.inputs import checks
from bib_jax.model.plans import checked_times
from bib_jax.numerics.types import AnyArray, Scalar

SPAN = 4.0
"""Going from one bound of a tuned number to the other counts as this much in log time."""
_SEED_SHARE = 3e-3
"""Of log(T + 1). An epoch of no length starts with this much, to grow from."""


def constrain_times(free: Any, horizon: Scalar) -> Array:
    """Ordered times in [1, horizon + 1], from any real vector with an entry for each epoch. Pure.

    The epochs share log(horizon + 1) in proportion to softmax(`free`). So an optimiser can move `free`
    anywhere, and a step of 0.1 means about as much at any horizon.

    Examples:
        >>> bib.constrain_times(jnp.zeros(3), 999).round().tolist()
        [10.0, 100.0]
    """
    end = checks.real_horizon(horizon) + 1
    shares = jax.nn.softmax(jnp.asarray(checks.array("free", free, (1,), -np.inf, np.inf), float))
    times = end ** jnp.cumsum(shares)[:-1]
    ordered = lax.cummax(jnp.clip(lax.stop_gradient(times), 1, lax.stop_gradient(end)))  # Against rounding.
    return jnp.where(times == ordered, times, ordered)


def unconstrain_times(times: Any, horizon: Scalar) -> Array:
    """The inverse of `constrain_times`, with one entry more than `times`. Pure.

    Examples:
        >>> bib.constrain_times(bib.unconstrain_times([20, 300], 1000), 1000).round().tolist()
        [20.0, 300.0]
    """
    end = checks.real_horizon(horizon) + 1
    edges = jnp.log(jnp.minimum(jnp.asarray(checked_times(times, horizon), float), end)) / jnp.log(end)
    return jnp.log(jnp.maximum(jnp.diff(edges, prepend=0.0, append=1.0), 1e-15))


class Candidate(NamedTuple):
    """Retraining `times`, and the `positions` of tuned numbers between their bounds. Several are stacked on
    the first axes. A schedule that is shorter than the array ends in T + 1, for never."""

    times: Any
    positions: Any

    @classmethod
    def joined(cls, *batches: Self) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def at(self, index: Any) -> Self:
        """Both arrays at this index. So `at(None)` makes a row of one candidate."""
        return type(self)(self.times[index], self.positions[index])

    def log_coordinates(self) -> np.ndarray:
        """As a vector on which a step means about as much along every axis."""
        return np.concatenate([np.log(self.times), SPAN * self.positions], axis=-1)

    def moved(self, steps: np.ndarray) -> Self:
        """The nearest valid candidates to those that lie these `steps` away, in `log_coordinates`."""
        times, positions = np.split(self.log_coordinates() + steps, [self.times.shape[-1]], axis=-1)
        return type(self)(np.sort(np.exp(np.maximum(times, 0))), (positions / SPAN).clip(0, 1))


class Coordinates(eqx.Module):
    """Coordinates that are the candidate itself, such as a network's weights."""

    def free(self, candidate: Any) -> Any:
        return candidate

    def candidate(self, free: Any) -> Any:
        return free

    def projected(self, free: Any) -> Any:
        """The nearest coordinates that are within bounds."""
        return free


class ScheduleCoordinates(Coordinates):
    """For a `Candidate` with `count` times. The count is data, so that all counts share a compilation."""

    count: Any
    horizon: Any
    period: Any = 1

    def free(self, candidate: Candidate) -> Candidate:
        times = jnp.maximum(unconstrain_times(candidate.times, self.horizon), np.log(_SEED_SHARE))
        return Candidate(times, SPAN * candidate.positions)

    def candidate(self, free: Candidate) -> Candidate:
        epochs = jnp.arange(len(free.times))
        times = constrain_times(jnp.where(epochs <= self.count, free.times, -jnp.inf), self.horizon)
        return Candidate(jnp.where(epochs[:-1] < self.count, times, self.horizon + 1), free.positions / SPAN)

    def projected(self, free: Candidate) -> Candidate:
        return free._replace(positions=jnp.clip(free.positions, 0, SPAN))

    def whole(self, candidates: Candidate) -> Candidate:
        """The nearest candidates with increasing allowed rounds and numbers within bounds, on the host."""
        is_used = np.arange(candidates.times.shape[-1]) < self.count
        times = np.where(is_used, candidates.times.round(), np.inf)
        return Candidate(on_period(times, self.period, self.horizon), candidates.positions.clip(0, 1))


def on_period(times: AnyArray, period: int, horizon: float) -> np.ndarray:
    """The nearest increasing times among 1, 1 + period, 1 + 2 period, and so on; or T + 1, for never."""
    slots = np.arange(np.shape(times)[-1])
    periods = np.where(times > horizon, np.inf, np.maximum((np.asarray(times) - 1) / period, 0).round())
    periods = np.maximum.accumulate(np.sort(periods) - slots, axis=-1) + slots
    return np.minimum(1 + period * periods, horizon + 1)
