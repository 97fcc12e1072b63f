"""The worst ratio to the best, over several environments."""

import numpy as np
from scipy.special import logsumexp, softmax

from bib_jax.analysis.cases import checked_case
from bib_jax.inputs import checks
from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.estimators import SOFTNESS, GradientEstimator, Slope, annealed, scaled
from bib_jax.optimization.settings import SearchSettings
from bib_jax.optimization.worst_case import LEAST_VALUE
from bib_jax.simulation import grid
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.progress import each_part

_MOST_SOFTNESS, _MOST_ENVIRONMENTS = 0.02, 256


def ratio(value: np.ndarray, least: np.ndarray) -> np.ndarray:
    """A regret over the least attainable. No regret, where there need be none, is a ratio of 1."""
    return (value + LEAST_VALUE) / (least + LEAST_VALUE)


def robust_cases(case: Experiment, settings: SearchSettings) -> list[tuple[grid.GridPoint, Experiment]]:
    """The points that `robust_to` names, each with the case in its environment."""
    base, found = {"environment": case.environment}, []
    try:
        if (size := grid.sample(base, settings.robust_to or {})[0]) > _MOST_ENVIRONMENTS:
            checks.refuse("the number of environments", size, f"at most {_MOST_ENVIRONMENTS}")
        for point in grid.expand(base, settings.robust_to) if settings.robust_to else ():
            with grid.naming(point):
                parts = point.values["environment"], case.agent, len(case.times), case.horizon
                found.append((point, checked_case(*parts, settings.objective).under(case.budget)))
    except ValueError as error:
        raise ValueError(f"in robust_to, {error}") from None
    return found


class WorstRatio(GradientEstimator):
    """max_θ R(candidate, θ) / R*(θ), from an estimator of R for each θ and the `least` regrets R*."""

    def __init__(self, estimators: list[GradientEstimator], least: np.ndarray) -> None:
        self._estimators, self._least, self.effort = estimators, least[:, None], estimators[0].effort

    def bytes_needed(self) -> int:
        return max(estimator.bytes_needed() for estimator in self._estimators)

    def values(self, candidates: Candidate) -> np.ndarray:
        values = each_part("Evaluating", lambda one: one.values(candidates), self._estimators)
        self.noise = max(estimator.noise for estimator in self._estimators)
        return ratio(np.array(values), self._least).max(axis=0)

    def gradient(self, candidates: Candidate, step: int, share: float) -> Slope:
        losses, values, gradients = zip(
            *(one.gradient(candidates, step, share) for one in self._estimators), strict=True
        )
        # Estimates that are noisy cannot tell which environment is the worst, unless it is clearly so.
        softness = max(annealed(SOFTNESS, share), min(self.noise, _MOST_SOFTNESS))
        logs = (np.array(losses) - np.log(self._least + LEAST_VALUE)) / softness
        gradient = Candidate(*map(sum, zip(*map(scaled, gradients, softmax(logs, axis=0)), strict=True)))
        return Slope(
            softness * logsumexp(logs, axis=0), ratio(np.array(values), self._least).max(axis=0), gradient
        )
