"""The mean of noisy runs as a smooth function of where they were made: a Gaussian process for its logarithm.

Runs have heavy tails, so the mean of their logarithms would hide the rare, costly ones. The fit is therefore
that of a generalised linear model with a log link, which estimates the logarithm of the mean.
"""

import numpy as np
from scipy import linalg, optimize, spatial

_MOST_LENGTHS = 8
"""With more coordinates than this, all of them share one length scale."""
_USUAL_LENGTH, _LEAST_NOISE = 2.0, 1e-5


class Surface:
    """Fitted to positive `totals` of shape (points, runs), at `places` of shape (points, coordinates)."""

    def __init__(self, places: np.ndarray, totals: np.ndarray) -> None:
        self._places, means = places, totals.mean(axis=1)
        self._targets = np.log(means)
        # How noisy a run is, relative to its mean, matters most among the better points.
        is_good = means <= 2 * np.quantile(means, 0.25)
        relative_variance = np.mean(totals[is_good].var(axis=1, ddof=1) / means[is_good] ** 2)
        self._noise = relative_variance / totals.shape[1] + _LEAST_NOISE
        lengths = places.shape[1] if places.shape[1] <= _MOST_LENGTHS else 1
        usual = np.log([1.0, *[_USUAL_LENGTH] * lengths])
        found = optimize.minimize(
            lambda logs: self._condition(logs) + np.sum((logs - usual) ** 2) / 2,
            usual,
            bounds=[(-4, 3)] * len(usual),
            options={"maxiter": 20},
        )
        for _ in range(2):
            self._condition(found.x)
            fitted = self.mean(places)
            self._targets = fitted + np.minimum(means / np.exp(fitted) - 1, 3)
        self._condition(found.x)

    def mean(self, places: np.ndarray) -> np.ndarray:
        """The posterior mean of the logarithm."""
        return self._level + self._covariance(places, self._places) @ self._weights

    def draws(self, places: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
        """Logarithms from the posterior, shape (places, count)."""
        explained = linalg.solve_triangular(self._root, self._covariance(self._places, places), lower=True)
        left = self._covariance(places, places) - explained.T @ explained
        root = linalg.cholesky(left + 1e-8 * self._scale**2 * np.eye(len(places)), lower=True)
        return self.mean(places)[:, None] + root @ generator.normal(size=(len(places), count))

    def _covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Matérn's, of order 5/2."""
        distances = 5**0.5 * spatial.distance.cdist(first / self._lengths, second / self._lengths)
        return self._scale**2 * (1 + distances + distances**2 / 3) * np.exp(-distances)

    def _condition(self, logs: np.ndarray) -> float:
        """Fit with these logarithms of the scale and the lengths. Returns minus the log likelihood."""
        self._scale, self._lengths = np.exp(logs[0]), np.exp(logs[1:])
        # A place that is far from all the runs is taken to be poor, so that the search does not chase it.
        self._level = np.quantile(self._targets, 0.9)
        matrix = self._covariance(self._places, self._places) + self._noise * np.eye(len(self._places))
        self._root = linalg.cholesky(matrix, lower=True)
        self._weights = linalg.cho_solve((self._root, True), self._targets - self._level)
        return float((self._targets - self._level) @ self._weights / 2 + np.log(np.diag(self._root)).sum())
