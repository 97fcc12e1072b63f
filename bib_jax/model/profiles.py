"""Profiles s(t): the factor by which a retraining at round t scales the noise or the bias."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bib_jax.inputs import checks
from bib_jax.inputs.parts import Part, field
from bib_jax.numerics.precision import is_traced, namespace, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Elementwise, Scalar


class Profile(Part):
    """How much better a model gets by waiting: a retraining at round t scales the noise or the bias by s(t).

    A subclass defines `scale`. Pass a profile to an environment as `profile=`, or call it for its values.

    Examples:
        >>> class Logarithmic(bib.Profile):
        ...     def scale(self, time):
        ...         return 1 / (1 + jnp.log10(time))
        >>> print(f"{Logarithmic()(1000):.2f}")
        0.25
    """

    @abc.abstractmethod
    def scale(self, time: Elementwise) -> Elementwise:
        """s(time), a factor on a standard deviation, elementwise for times of at least 1."""

    def __call__(self, time: Elementwise) -> Elementwise:
        """s(max(time, 1))."""
        xp = namespace(time)
        return self.scale(xp.where(xp.asarray(time) > 1, xp.asarray(time, dtype=float), 1.0))

    def exponent(self, horizon: Scalar) -> Scalar:
        """The α of the power law t^(−α/2) that fits best, on log scales, over rounds 1 to `horizon`."""
        xp = namespace(self, horizon)
        log_times = np.linspace(0, 1, 33) * xp.log(xp.maximum(horizon, 2.0))
        with jax.ensure_compile_time_eval():
            scales = self(xp.exp(log_times))
        centred = log_times - log_times.mean()
        return -2 * xp.sum(centred * xp.log(xp.maximum(scales, 1e-30))) / xp.sum(centred**2)


class PowerLaw(Profile):
    """The paper's profile, s(t) = t^(−α/2): the variance falls as t^(−α).

    Args:
        alpha: the exponent α, in [0, 1]. At 0 retraining gains nothing; 1 is the rate of a sample mean.

    Examples:
        >>> float(bib.PowerLaw(0.5)(16))
        0.5
    """

    alpha: Scalar = field(checks.number, 0, 1)

    def scale(self, time: Elementwise) -> Elementwise:
        return time ** (-self.alpha / 2)

    def exponent(self, horizon: Scalar) -> Scalar:
        return self.alpha


class FlooredPowerLaw(Profile):
    """A power law that levels off, as measured learning curves do. `fit_profile` finds one from data.

    s(t)² = floor + (1 − floor) · (1 + growth · (t − 1))^(−α).

    Args:
        alpha: the exponent α, in [0, 10].
        floor: the share of the initial variance that no amount of data removes.
        growth: the data that a round adds, as a share of the data at launch.

    Examples:
        >>> print(f"{bib.FlooredPowerLaw(alpha=1.0, floor=0.25)(10**6):.3f}")
        0.500
    """

    alpha: Scalar = field(checks.number, 0, 10)
    floor: Scalar = field(checks.number, 0, 1)
    growth: Scalar = field(checks.number, 0, above=True, default=1.0, kw_only=True)

    def scale(self, time: Elementwise) -> Elementwise:
        return (self.floor + (1 - self.floor) * (1 + self.growth * (time - 1)) ** -self.alpha) ** 0.5

    def exponent(self, horizon: Scalar) -> Scalar:
        return self.alpha


class TabulatedProfile(Profile):
    """A profile given by a table: s(times[i]) = scales[i], and constant beyond both ends.

    Between points it is a cubic on log scales, with a continuous slope and no overshoot. So a monotone table
    gives a monotone profile.

    Args:
        times: increasing rounds, shape (points,), at least two.
        scales: the positive factor on the standard deviation at each.

    Examples:
        >>> print(f"{bib.TabulatedProfile([1, 100], [1.0, 0.25])(10):.2f}")
        0.50

    References:
        Fritsch and Butland, *A method for constructing local monotone piecewise cubic interpolants*, 1984.
    """

    times: AnyArray = field(checks.array, (1,), 0, 1e18, above=True)
    scales: AnyArray = field(checks.array, (1,), 0, above=True)

    def validate(self) -> None:
        if not 2 <= len(self.times) == len(self.scales):
            checks.refuse("scales", self.scales, f"one per time ({len(self.times)}), and at least two")
        is_increasing = (self.times[1:] > self.times[:-1]).all()
        if is_traced(self.times):
            object.__setattr__(self, "times", checks.nan_unless(is_increasing, self.times))
        elif not is_increasing:
            checks.refuse("times", self.times, "strictly increasing")

    def scale(self, time: Elementwise) -> Elementwise:
        xp = namespace(self, time)
        x, y = xp.log(self.times), xp.log(self.scales)
        widths = xp.diff(x)
        chords = xp.diff(y) / widths
        before, after = chords[:-1], chords[1:]
        share = (2 * widths[1:] + widths[:-1]) / (3 * (widths[1:] + widths[:-1]))
        agree = before * after > 0
        inner = xp.where(agree, before * after / xp.where(agree, share * after + (1 - share) * before, 1), 0)
        slopes = xp.concatenate([chords[:1], inner, chords[-1:]])

        at = xp.clip(xp.log(time), x[0], x[-1])
        cell = xp.clip(xp.searchsorted(x, at) - 1, 0, len(x) - 2)
        u = (at - x[cell]) / widths[cell]
        bend = (1 - u) * (slopes[cell] - chords[cell]) - u * (slopes[cell + 1] - chords[cell])
        return xp.exp(y[cell] + widths[cell] * u * (chords[cell] + (1 - u) * bend))


class _FunctionProfile(Profile):
    function: Callable[[Scalar], Scalar] = eqx.field(static=True)

    def validate(self) -> None:
        checks.array("the profile's values at rounds 1 to 1e12", self._probed(), (1,), 0)

    def scale(self, time: Elementwise) -> Elementwise:
        return jnp.vectorize(self.function)(time).astype(float)

    def fingerprint(self) -> dict[str, Any]:
        """Two lambdas have one name, so a function is known by its values."""
        return {"kind": "function", "values": [float(f"{value:.4g}") for value in self._probed()]}

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "function")

    def _probed(self) -> Any:
        with jax.ensure_compile_time_eval():
            return self.scale(np.logspace(0, 12, 25))


def as_profile(name: str, value: Any) -> Profile:
    """A profile, from a profile or from a JAX function of one round."""
    if isinstance(value, Profile):
        return value
    if not callable(value) or isinstance(value, type):
        checks.refuse(name, value, "a Profile, or a function from a round to a scale")
    return _FunctionProfile(value)


class RetimedProfile(Profile):
    """A profile for an agent on a clock of its own, whose round `shown` is the run's round `true`."""

    profile: Profile
    shown: Any
    true: Any

    def scale(self, time: Elementwise) -> Elementwise:
        return self(time)

    def __call__(self, time: Elementwise) -> Elementwise:
        return self.profile(real(time) - real(self.shown) + real(self.true))

    def exponent(self, horizon: Scalar) -> Scalar:
        return self.profile.exponent(horizon)

    def __getattr__(self, name: str) -> Any:
        """The fields of the true profile, such as `alpha`, can still be read."""
        if name.startswith("_") or name == "profile":
            raise AttributeError(name)
        return getattr(self.profile, name)


def on_same_clock(profile: Profile, like: Profile) -> Profile:
    """The profile, for an agent that was shown the profile `like` in its place."""
    is_retimed = isinstance(like, RetimedProfile)
    return replace(like, profile=on_same_clock(profile, like.profile)) if is_retimed else profile  # type: ignore[attr-defined]
