"""Rules that plan retraining times."""

import warnings

import numpy as np

from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import field
from bib_jax.model.plans import snapped
from bib_jax.model.profiles import PowerLaw
from bib_jax.model.protocols import Environment, Schedule
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerRetraining, Scalar
from bib_jax.theory.batches import minimax_times
from bib_jax.theory.models import has_closed_form
from bib_jax.theory.schedules import closed_form_times


class _Counted(Schedule):
    retrainings: int = field(checks.integer, 0, limits.MAX_RETRAININGS, static=True)

    @property
    def _fractions(self) -> np.ndarray:
        return np.arange(1, self.retrainings + 1) / (self.retrainings + 1)


class ClosedFormSchedule(_Counted):
    """The paper's retraining times, for the environment's model and feedback.

    They balance the terms of the paper's bound on worst-case regret; `theory.closed_form_times` has the
    formulas. `optimize_schedule` usually finds better ones. They are refused for an environment that a
    retraining does not improve, unless you give an `alpha`.

    Args:
        retrainings: how many times, M.
        alpha: the exponent to plan for; by default the environment's. For a profile that is not a power law,
            that is its fitted exponent, capped at 1, and a warning says so.

    Examples:
        >>> bib.ClosedFormSchedule(3).times(bib.DecreasingBiases([1, 0], alpha=1), 10**5).round().tolist()
        [464.0, 10000.0, 46416.0]

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Theorems 1, 3, 5 and 6.
    """

    alpha: Scalar | None = field(checks.number, 0, 1, default=None, kw_only=True)

    def times(self, environment: Environment, horizon: int) -> PerRetraining:
        problem = environment.problem(checks.real_horizon(horizon))
        if self.alpha is not None:
            problem = replace(problem, profile=PowerLaw(self.alpha))
        elif self.retrainings and not (is_traced(problem.profile) or has_closed_form(problem)):
            raise ValueError(
                f"the closed form is for arms that a retraining improves, unlike {type(environment).__name__}"
                f"; use MinimaxSchedule({self.retrainings}) for an agent that learns in batches, "
                f"UniformSchedule({self.retrainings}) for one that restarts, or optimize_schedule"
            )
        elif not isinstance(problem.profile, PowerLaw) and not is_traced(problem):
            warnings.warn(
                "the closed form assumes a power law, so it uses the profile's fitted exponent, capped at 1: "
                f"alpha = {float(problem.alpha):.3g}",
                stacklevel=2,
            )
        return closed_form_times(problem, self.retrainings)


class UniformSchedule(_Counted):
    """Retrain at even intervals: t̃_j = 1 + jT/(M+1).

    Args:
        retrainings: how many times, M.

    Examples:
        >>> bib.UniformSchedule(3).times(bib.ImprovableArms([1, 0]), 10_000).tolist()
        [2501.0, 5001.0, 7501.0]
    """

    def times(self, environment: Environment, horizon: int) -> PerRetraining:
        return snapped(1 + self._fractions * checks.real_horizon(horizon))


class GeometricSchedule(_Counted):
    """Retrain at times that are evenly spaced on a log scale: t̃_j = T^(j/(M+1)).

    Args:
        retrainings: how many times, M.

    Examples:
        >>> bib.GeometricSchedule(3).times(bib.ImprovableArms([1, 0]), 10_000).tolist()
        [10.0, 100.0, 1000.0]
    """

    def times(self, environment: Environment, horizon: int) -> PerRetraining:
        return snapped(checks.real_horizon(horizon) ** self._fractions)


class MinimaxSchedule(_Counted):
    """The batched bandit's grid with the best worst-case rate: t̃_j = 1 + T^((1 − 2^−j)/(1 − 2^−(M+1))).

    With it the worst case of `BatchedElimination` grows as T^(1/(2 − 2^−M)), up to logarithms.

    Args:
        retrainings: how many times, M. They make M + 1 batches.

    Examples:
        >>> bib.MinimaxSchedule(2).times(bib.Stationary([1, 0]), 10**7).tolist()
        [10001.0, 1000001.0]

    References:
        Gao, Han, Ren and Zhou, *Batched multi-armed bandits problem*, 2019.
    """

    def times(self, environment: Environment, horizon: int) -> PerRetraining:
        return minimax_times(checks.real_horizon(horizon), self.retrainings)


class EarliestSchedule(_Counted):
    """Retrain as soon as possible, t̃_j = j. That has no delay, and the least data.

    Args:
        retrainings: how many times, M.

    Examples:
        >>> bib.EarliestSchedule(3).times(bib.ImprovableArms([1, 0]), 10_000).tolist()
        [1.0, 2.0, 3.0]
    """

    def times(self, environment: Environment, horizon: int) -> PerRetraining:
        return np.arange(1.0, self.retrainings + 1)


STANDARD: dict[str, type[_Counted]] = {
    "closed_form": ClosedFormSchedule,
    "uniform": UniformSchedule,
    "geometric": GeometricSchedule,
    "earliest": EarliestSchedule,
}
"""The schedules that an optimised one is set against."""
