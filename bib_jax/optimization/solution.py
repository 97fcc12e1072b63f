"""What a search returns."""

from typing import NamedTuple

import numpy as np

from bib_jax.analysis.score import Score
from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.tasks import Task


class Solution(NamedTuple):
    """What a search found.

    Attributes:
        task, candidate, value: the task, its best candidate, and the objective there as the search saw it.
        start_value: the objective at the task's own start.
        converged: whether the search's last moves gained next to nothing.
        tied: whether there was a choice, and all the candidates were as good as each other.
        path_times, path_values: the descent from each start, the best one first.
        scores: once the race has chosen it, its measurement in each of the task's environments.
        heavy_tail: the measurement, if there is one, in which a few runs carried much of the mean.
        run_variance: that of one run near the candidate, if the search has seen enough runs there to say.
    """

    task: Task
    candidate: Candidate
    value: float
    start_value: float = np.nan
    converged: bool = True
    tied: bool = False
    path_times: np.ndarray = np.zeros((1, 0, 0))
    path_values: np.ndarray = np.zeros((1, 0))
    scores: tuple[Score, ...] = ()
    heavy_tail: Score | None = None
    run_variance: float = 0.0

    @property
    def totals(self) -> np.ndarray:
        """The measured regret plus cost, in each environment."""
        return np.array([score.regret + score.cost for score in self.scores])
