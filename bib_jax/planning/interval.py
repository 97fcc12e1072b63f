"""The uncertainty of a fit whose residuals are correlated to an unknown degree.

A learning curve's points share data, so they err together, and the textbook interval is far too narrow.
Here the errors are an Ornstein-Uhlenbeck process in log x plus independent noise. We average
over the process's range and share, weighting each by its restricted likelihood.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

_MOST_POINTS = 200
_CORRELATED_SHARES = {0.5: 0.03, 0.9: 0.03, 0.99: 0.04, 1.0: 0.9}
"""With their prior weights."""
_RANGE_WEIGHTS = (3, *[1] * 10, 4)
"""For ranges evenly spaced on a log scale. The two ends stand for all that are shorter and longer."""
_DRAWS = 2000


class _Model(NamedTuple):
    """One model of the errors. Under it, a refit moves the last coefficient by `shift` ± `error`."""

    evidence: float
    reach: float
    share: float
    deviation: float
    shift: float
    error: float


class Uncertainty:
    """For increasing `positions` and their `residuals`, and a `jacobian` of shape (points, coefficients)."""

    def __init__(self, positions: np.ndarray, jacobian: np.ndarray, residuals: np.ndarray) -> None:
        if len(positions) > _MOST_POINTS:  # Neighbours are averaged, since the cost is cubic.
            starts = np.linspace(0, len(positions), _MOST_POINTS, endpoint=False).astype(int)
            sizes = np.diff(starts, append=len(positions))
            positions, jacobian, residuals = (
                (np.add.reduceat(a, starts).T / sizes).T for a in (positions, jacobian, residuals)
            )
        self._positions, self._jacobian = positions, jacobian
        self._freedom, span = len(positions) - jacobian.shape[1], np.ptp(positions)
        distances, models = np.abs(positions[:, None] - positions), []
        ranges = np.geomspace(span / len(positions) / 4, 2 * span, len(_RANGE_WEIGHTS))
        for reach, range_weight in zip(ranges, _RANGE_WEIGHTS, strict=True):
            spectrum, basis = np.linalg.eigh(np.exp(-distances / reach))
            rotated = basis.T @ jacobian, basis.T @ residuals
            for share, share_weight in _CORRELATED_SHARES.items():
                evidence, *fitted = _refit(*rotated, np.maximum(share * spectrum + 1 - share, 1e-12))
                models.append([evidence + np.log(range_weight * share_weight), reach, share, *fitted])
        self._models: Any = _Model(*np.array(models).T)
        self._weights = special.softmax(self._models.evidence)

    def margin(self, level: float = 0.95) -> float:
        """Half the width of an interval around the last coefficient."""
        shifts, errors, freedom = self._models.shift, self._models.error, self._freedom

        def excess(margin: float) -> float:
            above, below = (special.stdtr(freedom, (end - shifts) / errors) for end in (margin, -margin))
            return self._weights @ (above - below) - level

        widest = np.max(np.abs(shifts) + 2 * errors * special.stdtrit(freedom, (1 + level) / 2))
        return optimize.brentq(excess, 0, widest, maxiter=500)

    def misses(self, positions: np.ndarray, jacobian: np.ndarray, truth_strays: bool) -> np.ndarray:
        """Draws of how far the truth lies from the fit at these positions, shape (draws, positions).

        Each draws errors along the whole curve, less what a fit to the measured points would absorb. Unless
        the `truth_strays` from the law, the errors are those of measuring, and only the fit has them.
        """
        generator = np.random.default_rng(0)
        chosen = generator.choice(len(self._weights), _DRAWS, p=self._weights)
        reach, share, deviation = (one[chosen] for one in self._models[1:4])
        everywhere, place = np.unique(np.append(self._positions, positions), return_inverse=True)
        process, noise = generator.normal(size=(2, len(everywhere), _DRAWS))
        for at, step in enumerate(np.diff(everywhere), 1):
            kept = np.exp(-step / reach)
            process[at] = kept * process[at - 1] + np.sqrt(1 - kept**2) * process[at]
        deviation *= np.sqrt(self._freedom / generator.chisquare(self._freedom, _DRAWS))
        errors = (deviation * (np.sqrt(share) * process + np.sqrt(1 - share) * noise))[place]
        measured, wanted = np.split(errors, [len(self._positions)])
        return (truth_strays * wanted - jacobian @ np.linalg.lstsq(self._jacobian, measured)[0]).T


def _refit(jacobian: np.ndarray, residuals: np.ndarray, variances: np.ndarray) -> tuple[float, ...]:
    """Weighted least squares on independent residuals: the restricted log likelihood, the errors' deviation,
    how far the last coefficient moves, and its standard error."""
    deviations, freedom = np.sqrt(variances), len(residuals) - jacobian.shape[1]
    q, r = np.linalg.qr(jacobian / deviations[:, None])
    projected = q.T @ (residuals / deviations)
    squares = max(np.sum((residuals / deviations - q @ projected) ** 2), 1e-24)
    pivots = np.maximum(np.abs(np.diag(r)), 1e-12)
    evidence = -np.log(deviations).sum() - np.log(pivots).sum() - freedom / 2 * np.log(squares)
    deviation = np.sqrt(squares / freedom)
    return evidence, deviation, projected[-1] * np.sign(r[-1, -1]) / pivots[-1], deviation / pivots[-1]
