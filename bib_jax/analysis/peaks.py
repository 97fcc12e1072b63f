"""Finding the worst gap scale. Regret has up to M + 1 sharp peaks in log scale, which a grid alone misses."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.model.protocols import Environment
from bib_jax.numerics.precision import namespace
from bib_jax.numerics.types import PerArm, Scalar
from bib_jax.simulation.streams import run_key

LOWEST_LOG_SCALE = -40
_ZOOM_OFFSETS = np.array([0, -1, 1, -2, 2])
ZOOM_POINTS = len(_ZOOM_OFFSETS)
RegretByScale = Callable[[Any], Any]
"""From log scales of shape (..., n) to regrets of the same shape."""


def initial_gaps(environment: Environment) -> PerArm:
    """The gaps at full scale, for an environment with fixed means."""
    return environment.gaps(environment.init(run_key(0, 0)))


def lowest_log_scale(environment: Environment, budget: int, horizon: Scalar) -> Array:
    """Below this, no amount of play could tell the arms apart, so regret only shrinks with the gaps."""
    problem = environment.problem(horizon)
    rounds = horizon ** np.linspace(0, 1, 9)
    information = (budget + 1) * problem.standard_variances(rounds).information(horizon).max()
    widest = initial_gaps(environment).max() / problem.unit
    return jnp.clip(-jnp.log(3 * widest * jnp.sqrt(information)), LOWEST_LOG_SCALE, -2)


def find_peaks(
    coarse: RegretByScale, fine: RegretByScale, grid: np.ndarray, peaks: int, zooms: int
) -> tuple[np.ndarray, np.ndarray]:
    """The log scales of the highest peaks and their regrets, each of shape (..., at most `peaks`).

    `coarse` is scanned over an even `grid`, of shape (..., points), that ends at 0. Each zoom then
    narrows every peak threefold on `fine`.
    """
    values = coarse(grid)
    # A simulation is costly, and a peak under half the top's height cannot overtake it.
    contenders = _is_peak(values) & (2 * values >= values.max(axis=-1, keepdims=True))
    best = _highest(grid, values, min(peaks, contenders.sum(axis=-1).max() + 1))
    for level in range(zooms):
        tried = _round_about(best[0], grid, level)
        best = _best_of_each(tried, fine(tried))
    return best


def traced_peaks(regret: RegretByScale, lowest: Array, points: int, peaks: int, zooms: int) -> Array:
    """The same log scales as a pure function, from a grid of about `points` that starts at `lowest`.

    The scan and the zooms share one loop, so that `regret`, which is slow to compile, appears only once.
    """
    width = ZOOM_POINTS * peaks
    scans = max(round(points / width), 1)
    grid = lowest * np.linspace(1, 0, scans * width)

    def one_pass(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        scanned, centres = state
        part = grid.reshape(scans, width)[jnp.minimum(number, scans - 1)]
        tried = jnp.where(number < scans, part, _round_about(centres, grid, number - scans))
        values = regret(tried)
        scanned = scanned.at[number].set(values, mode="drop")
        found = _highest(grid, scanned.ravel(), peaks)[0], _best_of_each(tried, values)[0]
        return scanned, jnp.where(number < scans, *found)

    return lax.fori_loop(0, scans + zooms, one_pass, (jnp.zeros((scans, width)), jnp.zeros(peaks)))[1]


def _is_peak(values: Any) -> Any:
    padded = namespace(values).concatenate([values[..., :1], values, values[..., -1:]], axis=-1)
    return (values >= padded[..., :-2]) & (values >= padded[..., 2:])


def _highest(grid: Any, values: Any, peaks: int) -> tuple[Any, Any]:
    """Spare places go to the highest other points, in case two peaks lie within a step of each other."""
    xp = namespace(values)
    rank = values - xp.where(_is_peak(values), 0, xp.ptp(values, axis=-1, keepdims=True))
    chosen = xp.argsort(-rank, axis=-1)[..., :peaks]
    return xp.take_along_axis(grid, chosen, axis=-1), xp.take_along_axis(values, chosen, axis=-1)


def _round_about(centres: Any, grid: Any, level: int | Array) -> Any:
    """The log scales that a zoom tries, shape (..., peaks × `ZOOM_POINTS`)."""
    step = (grid[..., 1] - grid[..., 0])[..., None, None] / 3.0 ** (level + 1)
    tried = namespace(centres).minimum(centres[..., None] + step * _ZOOM_OFFSETS, 0)
    return tried.reshape(*centres.shape[:-1], -1)


def _best_of_each(tried: Any, values: Any) -> tuple[Any, Any]:
    tried, values = (array.reshape(*array.shape[:-1], -1, ZOOM_POINTS) for array in (tried, values))
    best = values.argmax(axis=-1)[..., None]
    return namespace(values).take_along_axis(tried, best, axis=-1)[..., 0], values.max(axis=-1)
