"""How a model's loss grows with its age, from every model in a backtest at once.

The loss of a model of age a in period j is fitted as level_j + g(a), by least squares. A model has age 1 in
the first period that it could serve. What a schedule loses is linear in g, so it has a standard error.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

_FEW_MODELS_ALLOWANCE = 1.3
"""The variance is summed over models, since a lucky model is lucky in every period. With as few models as a
backtest has, that comes out too small by about this factor."""


class Estimate(NamedTuple):
    """A `value`, and what each model's residuals add to its error. It is NaN if the data cannot tell it."""

    value: float
    influences: np.ndarray

    @property
    def stderr(self) -> float:
        return float(np.sqrt(_FEW_MODELS_ALLOWANCE * self.influences @ self.influences))

    def lower_bound(self, doubt: float) -> float:
        """The true value lies below this with probability `doubt`."""
        return self.value + float(special.stdtrit(max(len(self.influences) - 1, 1), doubt)) * self.stderr

    def less(self, other: "Estimate") -> "Estimate":
        """For two estimates from models that were trained through the same periods."""
        return Estimate(self.value - other.value, self.influences - other.influences)


class Ageing:
    """The fit, over the `ages` from 1 to half the backtest's length. Older ones rest on too few models.

    Args:
        losses: shape (models, periods), with NaN where there is none.
        first_served: each model's first period.
        weights: each period's.
    """

    def __init__(self, losses: np.ndarray, first_served: np.ndarray, weights: np.ndarray) -> None:
        self.ages = np.arange(1, (len(weights) + 1) // 2 + 1)
        age = np.arange(len(weights)) - first_served[:, None]
        is_used = (age >= 0) & (age < len(self.ages)) & ~np.isnan(losses)
        (model, period), age, values = np.nonzero(is_used), age[is_used], losses[is_used]
        counts = np.maximum(is_used.sum(axis=0), 1)

        # Each period's level is removed by taking that period's means from both sides.
        shares = np.zeros((len(weights), len(self.ages)))
        shares[period, age] = 1 / counts[period]
        weighted = shares * (weights * counts)[:, None]
        normal = np.diag(weighted.sum(axis=0)) - weighted.T @ shares
        means = np.bincount(period, values, len(weights)) / counts
        centred, inverse = values - means[period], np.linalg.pinv(normal, 1e-10, hermitian=True)
        self._by_age = inverse @ np.bincount(age, weights[period] * centred, len(self.ages))
        self._identified = inverse @ normal

        residuals, scores = np.zeros(losses.shape), np.zeros((len(losses), len(self.ages)))
        residuals[is_used] = weights[period] * (centred - self._by_age[age] + (shares @ self._by_age)[period])
        scores[model, age] = residuals[is_used]
        self._influences = (scores - residuals @ shares) @ inverse
        total = weights @ is_used.any(axis=0)
        self._mean = Estimate(weights @ means / total, residuals @ (1 / counts) / total)
        self._mean_shares = weights @ shares / total

    def total(self, periods_at_age: np.ndarray) -> Estimate:
        """The loss of serving so many ordinary periods at each age. A difference has negative counts."""
        count = periods_at_age.sum()
        contrast = periods_at_age - count * self._mean_shares
        is_known = np.allclose(self._identified @ contrast, contrast, atol=1e-6 * len(self.ages))
        value = count * self._mean.value + contrast @ self._by_age if is_known else np.nan
        return Estimate(float(value), count * self._mean.influences + self._influences @ contrast)

    def periodic(self, spacing: int | None, lag: int) -> tuple[np.ndarray, int]:
        """From a new model on, for as many periods as there are ages, retraining at this spacing or never:
        the periods that are served at each age, and the number of retrainings."""
        done = np.maximum(self.ages - 1 - lag, 0) // spacing if spacing else 0 * self.ages
        return np.bincount(self.ages - 1 - done * (spacing or 0), minlength=len(self.ages)), int(done[-1])

    @property
    def trend(self) -> Estimate:
        """It is positive if older models have the higher losses."""
        return self.total(self._identified @ (self.ages - self.ages.mean()))
