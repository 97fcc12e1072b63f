"""Rules that plan retraining times."""

import warnings

import numpy as np

from bib_jax.core import checks, limits
from bib_jax.core.parts import field, replace
from bib_jax.core.profiles import PowerLaw
from bib_jax.core.protocols import Environment, Schedule
from bib_jax.core.records import snapped
from bib_jax.core.types import Numbers, is_traced
from bib_jax.theory.schedules import closed_form_times


class _Counted(Schedule):
    retrainings: int = field(checks.integer, 0, limits.MAX_RETRAININGS, static=True)

    @property
    def _fractions(self) -> np.ndarray:
        return np.arange(1, self.retrainings + 1) / (self.retrainings + 1)


class ClosedFormSchedule(_Counted):
    """The paper's times for the environment's model and feedback: see `theory.closed_form_times`.

    `alpha` is the exponent to plan for, by default the environment's. For a profile that is not a power
    law that is its fitted exponent, capped at 1, and a warning says so.
    """

    alpha: Numbers = field(checks.number, 0, 1, default=None, kw_only=True)

    def times(self, environment: Environment, horizon: int) -> Numbers:
        problem = environment.problem(checks.horizon(horizon))
        if self.alpha is not None:
            problem = replace(problem, profile=PowerLaw(self.alpha))
        elif not isinstance(problem.profile, PowerLaw) and not is_traced(problem):
            warnings.warn(
                "the closed form assumes a power law, so it uses the profile's fitted exponent, capped at 1: "
                f"alpha = {float(problem.alpha):.3g}",
                stacklevel=2,
            )
        return closed_form_times(problem, self.retrainings)


class UniformSchedule(_Counted):
    """Evenly spaced: t̃_j = 1 + jT/(M+1)."""

    def times(self, environment: Environment, horizon: int) -> Numbers:
        return snapped(1 + self._fractions * checks.horizon(horizon))


class GeometricSchedule(_Counted):
    """Evenly spaced on a log scale: t̃_j = T^(j/(M+1))."""

    def times(self, environment: Environment, horizon: int) -> Numbers:
        return snapped(float(checks.horizon(horizon)) ** self._fractions)


class EarliestSchedule(_Counted):
    """As soon as possible: t̃_j = j."""

    def times(self, environment: Environment, horizon: int) -> Numbers:
        return np.arange(1.0, self.retrainings + 1)


STANDARD: dict[str, type[_Counted]] = {
    "closed_form": ClosedFormSchedule,
    "uniform": UniformSchedule,
    "geometric": GeometricSchedule,
    "earliest": EarliestSchedule,
}
"""The schedules that an optimised one is set against."""
