"""One search's tasks, and the gradient estimator that serves them."""

from typing import Any, NamedTuple

import numpy as np

from bib_jax.optimization.estimators import GradientEstimator
from bib_jax.optimization.pathwise import ClockGradient, DirectGradient
from bib_jax.optimization.robust import WorstRatio
from bib_jax.optimization.score_function import ScoreGradient
from bib_jax.optimization.smoothing import SmoothedGradient
from bib_jax.optimization.tasks import Task

ESTIMATORS = (DirectGradient, ClockGradient, ScoreGradient, SmoothedGradient)
"""The best comes first."""


class Goal(NamedTuple):
    """A candidate's objective is the largest, over `tasks`, of its value there over `least`.

    Without `robust_to`, the only task is `given`, and `least` is None. `kind` is one of `ESTIMATORS`.
    """

    given: Task
    tasks: list[Task]
    kind: Any
    least: np.ndarray | None = None

    @classmethod
    def of(cls, given: Task, tasks: list[Task]) -> "Goal":
        return cls(given, tasks, next(kind for kind in ESTIMATORS if all(map(kind.serves, tasks))))

    def estimator(self, seed: int, factor: int = 1) -> GradientEstimator:
        """With this `factor` on its samples."""
        estimators = [self.kind(task, seed, factor) for task in self.tasks]
        return estimators[0] if self.least is None else WorstRatio(estimators, self.least)
