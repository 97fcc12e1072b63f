"""Fitting y = floor + scale · x^(−α) to a learning curve."""

import dataclasses
import functools
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import interpolate, ndimage, optimize, special

from bib_jax.inputs import limits, plain_checks
from bib_jax.planning.interval import Uncertainty

if TYPE_CHECKING:
    from bib_jax.model.profiles import FlooredPowerLaw

_FEWEST_POINTS = 5
_MOST_POINTS = 10_000
_STEEPEST = 10.0
_MISFIT = 0.08
"""A root-mean-square error in log y beyond this, and well beyond the noise, is not a power law."""
_FAR = 10.0
_BINS = 100


class Law(NamedTuple):
    """y = floor + excess · (x/x₀)^(−α), where x₀ is the curve's first x."""

    floor: float
    excess: float
    alpha: float

    def at(self, log_ratio: Any) -> Any:
        return self.floor + self.excess * np.exp(-self.alpha * log_ratio)


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ProfileFit:
    """A fitted learning curve, y = floor + scale · x^(−α). Calling it predicts y.

    Attributes:
        alpha, floor, scale: the fit.
        alpha_interval: a 95% interval that allows for correlated residuals.
        holdout_error: the relative error at the last point of a fit to the first half of the points;
            negative if it is too low, and NaN if there are fewer than eight.
        x, y: the points used, shape (points,), sorted and with repeats averaged.
        warnings: the reasons to doubt the fit.
        follows: what plans go by. It is the `"law"` if that fits, and else the `"measured"` curve, smoothed;
            or `"flat"`, the mean, if the points differ by no more than their noise.
    """

    alpha: float
    floor: float
    scale: float
    alpha_interval: tuple[float, float]
    holdout_error: float
    x: np.ndarray
    y: np.ndarray
    warnings: tuple[str, ...]
    follows: str = "law"

    def __call__(self, x: Any) -> Any:
        return self.floor + self.scale * np.asarray(x, float) ** -self.alpha

    def expected(self, x: Any) -> Any:
        """y, by what the curve `follows`. It refuses to go beyond a measured curve."""
        if self.follows != "measured":
            return self(x) if self.follows == "law" else np.full(np.shape(x), self.y.mean())
        if np.min(x) < self.x[0] * (1 - 1e-9) or np.max(x) > self.x[-1] * (1 + 1e-9):
            raise ValueError(
                f"{self.warnings[0]}. So nothing is known beyond the measured x, from {self.x[0]:,.6g} to "
                f"{self.x[-1]:,.6g}, but this needs {np.min(x):,.6g} to {np.max(x):,.6g}; plan for fewer "
                "days, or measure more"
            )
        return np.exp(self._smoothed(np.log(x)))

    def plausible(self, x: Any, *, truth_strays: bool = True) -> np.ndarray:
        """Curves that the data allow, at these amounts: shape (draws, amounts).

        They differ in all three of the law's numbers, and stray from a law as much as the points do. With
        `truth_strays=False` each is a law, and the points are taken to stray only by errors of measuring.
        """
        positions, wanted = np.log(self.x / self.x[0]), np.log(np.asarray(x, float) / self.x[0])
        if self.follows == "law":
            law = Law(self.floor, self.scale * self.x[0] ** -self.alpha, self.alpha)
            misses = _uncertainty(law, positions, self.y).misses(wanted, _jacobian(law, wanted), truth_strays)
        else:
            places, place = np.unique(wanted, return_inverse=True)
            misses = np.random.default_rng(0).normal(0, _noise_in(np.log(self.y)), (2000, len(places)))[
                :, place
            ]
        return self.expected(x) * np.exp(misses.clip(-30, 30))

    @functools.cached_property
    def _smoothed(self) -> Any:
        """A spline on log scales, as smooth as cross-validation finds the noise to need."""
        positions, logs, counts = _binned(np.log(self.x), np.log(self.y), 10 * _BINS)
        if len(positions) < _FEWEST_POINTS:
            return functools.partial(np.interp, xp=positions, fp=logs)
        ranks = np.arange(len(positions), dtype=float)  # Uneven steps would upset the cross-validation.
        return interpolate.PchipInterpolator(
            positions, interpolate.make_smoothing_spline(ranks, logs, counts)(ranks)
        )

    @property
    def profile(self) -> "FlooredPowerLaw":
        """For an environment that launches with the curve's first amount of data, and gains as much again
        each round. That needs no units; `profile_for` takes other amounts."""
        return self.profile_for(launch=self.x[0], per_round=self.x[0])

    def profile_for(
        self, *, launch: float, per_round: float, horizon: int | None = None
    ) -> "FlooredPowerLaw":
        """s(t)² = y(launch + per_round · (t − 1)) / y(launch), with amounts in the units of x.

        It warns if the launch, or the amount at `horizon`, is over ten times beyond the curve's ends. It
        refuses a curve that the law does not fit.
        """
        from bib_jax.model.profiles import FlooredPowerLaw  # Late, since a fit alone needs no JAX.

        if self.follows == "measured":
            raise ValueError(f"{self.warnings[0]}; plan in days, or give an environment a TabulatedProfile")
        launch = plain_checks.number("launch", launch, 0, 1e30, above=True)
        per_round = plain_checks.number("per_round", per_round, 0, 1e30, above=True)
        last = (
            launch
            if horizon is None
            else launch + per_round * (plain_checks.integer("horizon", horizon, 1, limits.MAX_HORIZON) - 1)
        )
        self.warn_if_far(launch, last)
        alpha = self.alpha if self.follows == "law" else 0.0
        return FlooredPowerLaw(alpha, self.floor / float(self(launch)), growth=per_round / launch)

    def warn_if_far(self, first: float, last: float) -> None:
        """Warn if these amounts of data reach over ten times beyond the curve's ends."""
        if first < self.x[0] / _FAR or last > self.x[-1] * _FAR:
            used, measured = f"{first:.3g} to {last:.3g}", f"{self.x[0]:.3g} to {self.x[-1]:.3g}"
            warnings.warn(
                f"the fit is used far beyond its data: x from {used}, measured from {measured}", stacklevel=3
            )

    def with_alpha(self, alpha: float) -> "ProfileFit":
        """The best fit to the same points that has this exponent."""
        law = _fit(np.log(self.x / self.x[0]), self.y, plain_checks.number("alpha", alpha, 0, _STEEPEST))
        return dataclasses.replace(self, **_parameters(law, self.x))

    def __repr__(self) -> str:
        low, high = self.alpha_interval
        return (
            f"y = {self.floor:.4g} + {self.scale:.4g} x^-{self.alpha:.3f}; alpha in [{low:.3f}, {high:.3f}]"
        )


def fit_profile(x: Any, y: Any) -> ProfileFit:
    """Fit y = floor + scale · x^(−α) by least squares on log y. The units of x do not affect α.

    It warns if the curve is not a power law, rises, shows no gain, or has α above 1. In the first three cases
    a plan does not go by the law: see `follows`.

    Args:
        x: positive amounts of data, shape (points,), in any order; at least five distinct ones.
        y: the positive variance or loss at each.

    Returns:
        A record with `alpha`, `floor`, `scale` and `alpha_interval`. Its `profile` can be given to an
        environment.

    Examples:
        >>> x = np.geomspace(100, 100_000, 12)
        >>> fit = bib.fit_profile(x, 0.03 + 2 * x**-0.6)
        >>> print(f"{fit.alpha:.2f} {fit.floor:.2f}")
        0.60 0.03
    """
    x, y = (
        plain_checks.array(name, values, (1,), 0, 1e30, above=True) for name, values in (("x", x), ("y", y))
    )
    if len(x) != len(y):
        plain_checks.refuse("y", f"{len(y)} values", f"as long as x ({len(x)})")
    x, repeat = np.unique(x, return_inverse=True)
    if len(x) < _FEWEST_POINTS:
        plain_checks.refuse("the number of distinct x", len(x), f"at least {_FEWEST_POINTS}")
    y = np.bincount(repeat, y) / np.bincount(repeat)

    positions = np.log(x / x[0])
    law = _fit(positions, y)
    half = len(x) // 2
    holdout = _fit(positions[:half], y[:half]).at(positions[-1]) / y[-1] - 1 if half >= 4 else np.nan
    follows, doubts = _judged(law, positions, y)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return ProfileFit(
        **_parameters(law, x),
        alpha_interval=_alpha_interval(law, positions, y),
        holdout_error=float(holdout),
        x=x,
        y=y,
        warnings=doubts,
        follows=follows,
    )


def misfit(x: np.ndarray, y: np.ndarray) -> float:
    """The root mean square error in log y of the best law."""
    positions = np.log(x / x.min())
    return float(np.sqrt(np.mean(np.log(y / _fit(positions, y).at(positions)) ** 2)))


def _uncertainty(law: Law, positions: np.ndarray, y: np.ndarray) -> Uncertainty:
    return Uncertainty(positions, _jacobian(law, positions), np.log(y / law.at(positions)))


def _alpha_interval(law: Law, positions: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """At each end, the best fit with that α misses the points by as much as the margin allows.

    The margin treats the law as linear in its numbers. Taken as it is, it could reach an α that fits only
    with a floor below zero, such as α = 0 for a curve that plainly falls.
    """
    margin = _uncertainty(law, positions, y).margin()
    allowed = (margin * np.linalg.qr(_jacobian(law, positions)).R[-1, -1]) ** 2

    def squares(alpha: float) -> float:
        return np.sum(np.log(y / _fit(positions, y, alpha).at(positions)) ** 2)

    most = squares(law.alpha) + allowed

    def end(limit: float) -> float:
        if squares(limit) <= most + 0.02 * allowed:
            return limit
        return optimize.brentq(lambda alpha: squares(alpha) - most, law.alpha, limit, xtol=1e-3 * margin)

    return end(max(law.alpha - margin, 0.0)), end(min(law.alpha + margin, _STEEPEST))


def _noise_in(values: np.ndarray) -> float:
    """Its deviation, from second differences, which neither a trend nor a few jumps affect."""
    return np.median(np.abs(np.diff(values, 2))) / (0.6745 * np.sqrt(6))


def _binned(
    positions: np.ndarray, values: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean position, the mean value and the count in each of some even bins. Few points stay whole."""
    if len(positions) <= bins:
        return positions, values, np.ones(len(positions))
    places = np.floor((positions - positions.min()) / np.ptp(positions) * bins)
    _, group, counts = np.unique(places, return_inverse=True, return_counts=True)
    return np.bincount(group, positions) / counts, np.bincount(group, values) / counts, counts


def _parameters(law: Law, x: np.ndarray) -> dict[str, Any]:
    return {"alpha": law.alpha, "floor": law.floor, "scale": float(law.excess * x[0] ** law.alpha)}


def _jacobian(law: Law, positions: np.ndarray) -> np.ndarray:
    """Of log y, in the law's three numbers."""
    decay = np.exp(-law.alpha * positions)
    return (
        np.stack([np.ones_like(decay), decay, -law.excess * positions * decay], axis=1)
        / law.at(positions)[:, None]
    )


def _fit(positions: np.ndarray, y: np.ndarray, alpha: float | None = None) -> Law:
    # Points so close that the law is straight between them are fitted as one.
    positions, logs, counts = _binned(positions, np.log(y), _MOST_POINTS)
    y, weights = np.exp(logs), np.sqrt(counts)
    unit, free = y.max(), 3 if alpha is None else 2

    def law(numbers: np.ndarray) -> Law:
        return Law(*numbers) if alpha is None else Law(numbers[0], numbers[1], alpha)

    fits = [
        optimize.least_squares(
            lambda numbers: weights * np.log(law(numbers).at(positions) * unit / y),
            [floor * y.min() / unit, 1.0, steepness][:free],
            lambda numbers: weights[:, None] * _jacobian(law(numbers), positions)[:, :free],
            bounds=([0, 1e-12, 0][:free], [np.inf, np.inf, _STEEPEST][:free]),
            x_scale="jac",
            ftol=1e-12,
            xtol=1e-12,
            gtol=1e-12,
        )
        for floor, steepness in ((0.1, 0.2), (0.9, 0.8))[: free - 1]  # With α given, one start is enough.
    ]
    best = law(min(fits, key=lambda fit: fit.cost).x)
    return Law(float(best.floor * unit), float(best.excess * unit), float(best.alpha))


def _judged(law: Law, positions: np.ndarray, y: np.ndarray) -> tuple[str, tuple[str, ...]]:
    """What a plan should follow, and the reasons to doubt the law."""
    logs = np.log(y)
    residuals = logs - np.log(law.at(positions))
    if not _changes(positions, logs, residuals):
        return "flat", ("the curve shows no gain: it hardly falls, or no more than its noise",)
    noise, error = _noise_in(residuals), np.sqrt(np.mean(residuals**2))
    _, means, counts = _binned(positions, logs, _BINS)
    smooth, margins = ndimage.median_filter(means, size=3, mode="nearest"), 3 * noise / np.sqrt(counts)
    rises = smooth - np.minimum.accumulate(smooth)
    rise = np.max(rises, where=smooth - margins > np.minimum.accumulate(smooth + margins), initial=0)
    doubts = []
    if error > _MISFIT and (error > 2 * noise or len(y) < 12):
        doubts.append(f"the curve is not a power law: the fit misses it by {error:.0%} on average")
    if rise > 0.05:
        doubts.append(f"the curve rises, by {np.expm1(rise):.0%} at most, so a retraining can hurt")
    follows = "measured" if doubts else "law"
    if law.alpha > 1 + 1e-6:
        doubts.append(f"alpha is {law.alpha:.2f}, above the 1 that the paper's theorems cover")
    return follows, tuple(doubts)


def _changes(positions: np.ndarray, logs: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether a curve differs from flat noise: by its slope, by the law's fit, or by how alike neighbours are
    (von Neumann's ratio). Together these tests take about one flat curve in twenty for a change."""
    count, total = len(logs), np.sum((logs - logs.mean()) ** 2)
    if np.ptp(logs) < 1e-3:
        return False

    def explains(share: float, terms: int) -> bool:
        freedom = count - 1 - terms
        return share * freedom > special.fdtri(terms, freedom, 0.97) * terms * (1 - share)

    likeness = (1 - np.sum(np.diff(logs) ** 2) / (2 * total)) / np.sqrt((count - 2) / (count**2 - 1))
    by_slope, by_law = np.corrcoef(positions, logs)[0, 1] ** 2, 1 - np.sum(residuals**2) / total
    return bool(explains(by_slope, 1) or explains(by_law, 2) or likeness > special.ndtri(0.995))
