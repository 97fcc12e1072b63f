"""Finding the worst gap scale from noisy runs, and saying how far short that choice may fall.

This is Bayesian optimisation in one dimension. Mean regret is modelled as a smooth function of the log scale:
a smoothing spline (Wahba, 1978). Where runs are noisy the model pools many scales, and where they are precise
it follows each sharp peak. New runs go where curves drawn from the posterior have their maximum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

BLOCK = 4
"""The runs that are made at one scale together."""
NEAR_THE_PEAK = 0.95
"""The range ends at a peak if the regret there is this share of the worst."""
HEAVY_EFFORT = 8
"""The factor on the number of runs, once one has cost `_HEAVY` times the typical peak."""
_HEAVY, _STRAYS = 50, 32
_FIRST_STEP, _NARROWEST_PEAK, _FINEST_STEP = 0.25, 0.04, 0.002
"""Distances in log scale."""
_ROUGHNESS = (0.5, 1.2, 3.0, 8.0, 20.0, 50.0)
"""By how many heights the slope changes over a unit of log scale, as a deviation. The data choose one."""
_CURVES, _EXTRA_STAGES = 128, 3


class WorstScale(NamedTuple):
    """A `log_scale`, the `variance` of a run there, and the root mean square `shortfall` from the true peak.
    `at_end` says that the regret at scale 1 is about as high."""

    log_scale: float
    variance: float = 0.0
    shortfall: float = 0.0
    at_end: bool = False


def first_scan(lowest: float, runs: int) -> np.ndarray:
    """A log scale for each block: about `runs` runs, spread evenly from `lowest` to 0."""
    grid = np.linspace(lowest, 0, int(-lowest / _FIRST_STEP) + 2)
    return grid.repeat(max(round(runs / BLOCK / len(grid)), 2))


def find_worst_scale(
    simulate: Callable[[np.ndarray, int], np.ndarray], lowest: float, runs: int, stages: int
) -> WorstScale:
    """Scan all scales, then add half of `runs` in each of some `stages`. It stops sooner if nothing is left
    to find, and goes on for longer while the shortfall exceeds the standard error of `runs` runs.

    `simulate(log_scales, stage)` gives independent regrets, of shape (log scales, `BLOCK`).
    """
    generator, scales = np.random.default_rng(0), first_scan(lowest, runs * (stages + 2) // 4)
    regrets = simulate(scales, 0)
    typical = np.median(regrets.reshape(len(np.unique(scales)), -1), axis=1).max() - regrets.min()
    effort, stage = runs, 0
    while True:
        curve = _Curve(scales, regrets, effort, generator)
        worst, stage = curve.worst(), stage + 1
        doubt = worst.shortfall if stage > stages else 2 * curve.shortfall(curve.rougher_curves)
        if effort == runs and np.ptp(regrets) > _HEAVY * typical > 0:
            effort, stages = HEAVY_EFFORT * runs, stages + stage
            more = first_scan(lowest, effort)
        elif stage > stages + _EXTRA_STAGES or (stage > 2 and doubt**2 <= worst.variance / runs):
            return worst
        else:
            more = curve.promising(max(effort // 2 // BLOCK, 8))
        scales, regrets = np.append(scales, more), np.concatenate([regrets, simulate(more, stage)])


class _Curve:
    """The posterior of mean regret, on a `grid` of the scales that were tried and of those between them."""

    def __init__(
        self, scales: np.ndarray, regrets: np.ndarray, runs: int, generator: np.random.Generator
    ) -> None:
        from scipy import linalg

        tried = np.unique(scales)
        self.grid = grid = np.union1d(tried, (tried[:-1] + np.diff(tried) / 2)[np.diff(tried) > _FINEST_STEP])
        place, self._runs = np.searchsorted(grid, scales), runs
        self._counts = BLOCK * np.bincount(place, minlength=len(grid))
        self._sums_of_squares = np.bincount(place, BLOCK * regrets.var(axis=1, ddof=1), len(grid))
        # A run that strayed so far at one scale may do so at others, though none has been seen to.
        strays = np.ptp(regrets, axis=1)
        far = strays.argsort()[-_STRAYS:]
        self._strays = (strays[far] * np.exp(-np.abs(grid[:, None] - scales[far]))).max(axis=1)
        means = np.bincount(place, regrets.sum(axis=1), len(grid)) / np.maximum(self._counts, 1)
        floor = means[place].min()
        height = means[place].max() - floor or 1.0

        # In units of the height. Even runs without noise get a little, to keep the equations solvable.
        weights = self._counts / np.maximum(self._variances(runs / 4) / height**2, 1e-10)
        heights, penalty, fits = (means - floor) / height, _roughness_penalty(grid), []
        for roughness in _ROUGHNESS:
            root = linalg.cholesky_banded(penalty / roughness**2 + np.outer([0, 0, 1], weights))
            fitted = linalg.cho_solve_banded((root, False), weights * heights)
            misfit = (weights * heights * (heights - fitted)).sum() / 2
            log_evidence = -misfit - np.log(root[-1]).sum() - (len(grid) - 2) * np.log(roughness)
            fits.append((log_evidence, root, fitted))
        normals = generator.normal(size=(len(grid), _CURVES))

        def posterior(index: int) -> tuple[np.ndarray, np.ndarray]:
            _, root, fitted = fits[min(index, len(fits) - 1)]
            mean = floor + height * fitted
            return mean, mean[:, None] + height * linalg.solve_banded((0, 2), root, normals)

        best = int(np.argmax([log_evidence for log_evidence, *_ in fits]))
        self.mean, self.curves = posterior(best)
        # One peak may be much sharper than the rest of the curve, so the search assumes a rougher one.
        self.rougher_curves = posterior(best + 1)[1]

    def _variances(self, nearest: float) -> np.ndarray:
        """Of one run at each scale, from about the `nearest` runs. A few alone would miss the rare ones."""
        edges, squares = (np.append(0, np.cumsum(one)) for one in (self._counts, self._sums_of_squares))
        reach = np.maximum(self._counts, nearest) / 2
        low, high = ((edges[:-1] + self._counts / 2 + side * reach).clip(0, edges[-1]) for side in (-1, 1))
        seen = np.interp(high, edges, squares) - np.interp(low, edges, squares)
        return (seen + self._strays**2) / (high - low)

    def shortfall(self, curves: np.ndarray) -> float:
        """How far these curves' peaks lie above their values at the best scale, as a root mean square."""
        return float(np.sqrt(np.mean((curves.max(axis=0) - curves[self.mean.argmax()]) ** 2)))

    def worst(self) -> WorstScale:
        best, shortfall = self.mean.argmax(), self.shortfall(self.curves)
        variance = float(self._variances(self._runs)[best])
        at_end = bool(self.mean[-1] >= NEAR_THE_PEAK * self.mean[best] > 0)
        return WorstScale(float(self.grid[best]), variance, shortfall, at_end)

    def promising(self, count: int) -> np.ndarray:
        """Log scales at which the peak may lie. Up to half go where a sharp one could hide between two that
        were tried. That is not everywhere, since regret grows at most in proportion to the gaps."""
        widths = self.grid[2:] - self.grid[:-2]
        could_hide = (self._counts[1:-1] == 0) & (widths > _NARROWEST_PEAK)
        ceilings = np.where(could_hide, self.mean[:-2] * np.exp(widths), -np.inf)
        highest = np.argsort(-ceilings)[: (ceilings > self.mean.max()).sum()]
        hidden = np.tile(highest + 1, 4)[: count // 2]
        likely = np.resize(self.rougher_curves.argmax(axis=0), count - len(hidden))
        return self.grid[np.append(hidden, likely)]


def _roughness_penalty(grid: np.ndarray) -> np.ndarray:
    """The matrix of ∫ f″², as its three upper diagonals."""
    steps = np.diff(grid)
    left, right = 1 / steps[:-1], 1 / steps[1:]
    changes_of_slope = np.array([left, -left - right, right]) / np.sqrt((steps[:-1] + steps[1:]) / 2)
    bands = np.zeros((3, len(grid)))
    for row in range(3):
        for column in range(row, 3):
            bands[2 + row - column, column : len(grid) - 2 + column] += (
                changes_of_slope[row] * changes_of_slope[column]
            )
    return bands
