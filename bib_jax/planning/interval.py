"""An interval for one coefficient of a fit whose residuals are correlated to an unknown degree.

A learning curve's points share data, so they err together, and the textbook interval is far too narrow.
Here the errors are an Ornstein-Uhlenbeck process in log x plus independent noise. The interval averages
over the process's range and share, weighting each by its restricted likelihood.
"""

import numpy as np
from scipy import optimize, special

_MOST_POINTS = 200
_CORRELATED_SHARES = {0.5: 0.03, 0.9: 0.03, 0.99: 0.04, 1.0: 0.9}
"""With their prior weights."""
_RANGE_WEIGHTS = (3, *[1] * 10, 4)
"""For ranges evenly spaced on a log scale. The two ends stand for all that are shorter and longer."""


def coefficient_margin(
    positions: np.ndarray, jacobian: np.ndarray, residuals: np.ndarray, level: float = 0.95
) -> float:
    """Half the width of an interval around the last coefficient, for increasing `positions` and `residuals`
    of shape (points,) and a `jacobian` of shape (points, coefficients)."""
    if len(positions) > _MOST_POINTS:  # Neighbours are averaged, since the cost is cubic.
        starts = np.linspace(0, len(positions), _MOST_POINTS, endpoint=False).astype(int)
        sizes = np.diff(starts, append=len(positions))
        positions, jacobian, residuals = (
            (np.add.reduceat(a, starts).T / sizes).T for a in (positions, jacobian, residuals)
        )
    freedom, span = len(positions) - jacobian.shape[1], np.ptp(positions)
    distances = np.abs(positions[:, None] - positions)

    models = []
    ranges = np.geomspace(span / len(positions) / 4, 2 * span, len(_RANGE_WEIGHTS))
    for reach, range_weight in zip(ranges, _RANGE_WEIGHTS, strict=True):
        spectrum, basis = np.linalg.eigh(np.exp(-distances / reach))
        rotated = basis.T @ jacobian, basis.T @ residuals
        for share, share_weight in _CORRELATED_SHARES.items():
            variances = np.maximum(share * spectrum + 1 - share, 1e-12)
            evidence, shift, error = _refit(*rotated, variances)
            models.append((evidence + np.log(range_weight * share_weight), shift, error))

    evidences, centres, errors = np.array(models).T
    weights = np.exp(evidences - evidences.max())

    def excess(margin: float) -> float:
        above, below = (special.stdtr(freedom, (end - centres) / errors) for end in (margin, -margin))
        return np.average(above - below, weights=weights) - level

    widest = np.max(np.abs(centres) + 2 * errors * special.stdtrit(freedom, (1 + level) / 2))
    return optimize.brentq(excess, 0, widest, maxiter=500)


def _refit(jacobian: np.ndarray, residuals: np.ndarray, variances: np.ndarray) -> tuple[float, float, float]:
    """Weighted least squares on independent residuals: the restricted log likelihood, how far the last
    coefficient moves, and its standard error."""
    deviations, freedom = np.sqrt(variances), len(residuals) - jacobian.shape[1]
    q, r = np.linalg.qr(jacobian / deviations[:, None])
    projected = q.T @ (residuals / deviations)
    squares = max(np.sum((residuals / deviations - q @ projected) ** 2), 1e-24)
    pivots = np.maximum(np.abs(np.diag(r)), 1e-12)
    evidence = -np.log(deviations).sum() - np.log(pivots).sum() - freedom / 2 * np.log(squares)
    return evidence, projected[-1] * np.sign(r[-1, -1]) / pivots[-1], np.sqrt(squares / freedom) / pivots[-1]
