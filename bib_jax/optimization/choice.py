"""Choosing the gradient estimator for a task."""

from typing import Any

from bib_jax.optimization.batch_gradient import BatchGradient
from bib_jax.optimization.estimators import GradientEstimator
from bib_jax.optimization.pathwise import ClockGradient, DirectGradient
from bib_jax.optimization.robust import WorstRatio
from bib_jax.optimization.score_function import ScoreGradient
from bib_jax.optimization.smoothing import SmoothedGradient
from bib_jax.optimization.surface_search import SurfaceValues
from bib_jax.optimization.tasks import Task

ESTIMATORS = (DirectGradient, BatchGradient, ClockGradient, ScoreGradient, SurfaceValues, SmoothedGradient)
"""The best comes first."""


def method_for(task: Task) -> Any:
    """The first of the `ESTIMATORS` that can serve the task in all its environments."""
    return next(method for method in ESTIMATORS if all(map(method.serves, task.scored_in)))


def estimator_for(task: Task, seed: int, factor: int = 1) -> GradientEstimator:
    """An estimator of the task's objective, with this `factor` on its samples."""
    estimators = [method_for(task)(one, seed, factor) for one in task.scored_in]
    return estimators[0] if task.least is None else WorstRatio(estimators, task.least)
