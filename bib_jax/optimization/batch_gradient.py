"""The gradient of a relaxation that samples whole runs, as an allocator's does.

A descent on fixed samples would fit their noise: with a greedy last batch, by a tenth of the regret. So each
row of candidates gets new samples, and a move must win by more than their noise.
"""

import itertools
from typing import Any

import numpy as np
from jax import Array

from bib_jax.analysis.cases import padded
from bib_jax.backends.compiling import loop_jit, quick_jit
from bib_jax.backends.devices import local_devices
from bib_jax.backends.retracing import Retraced, retraced
from bib_jax.numerics.trees import replace
from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.estimators import Effort, Slope
from bib_jax.optimization.pathwise import ClockGradient, Formula, on_device, value_and_slope
from bib_jax.optimization.tasks import Task
from bib_jax.optimization.worst_case import LEAST_VALUE
from bib_jax.simulation.streams import run_key

_SHARPEST = 0.4
"""The share of its usual annealing at which a soft maximum stops, since noise hides which peak is highest."""


def _value(formula: Formula, candidate: Candidate, softness: Array) -> Slope:
    return Slope(*formula(candidate, softness), None)


class BatchGradient(ClockGradient):
    """For the regret of an agent whose relaxation samples runs."""

    name, own_error, tolerance = "pathwise", 1e-6, 0.02
    for_gradients, for_values = Retraced(value_and_slope, loop_jit), Retraced(_value, loop_jit)

    @classmethod
    def serves(cls, task: Task) -> bool:
        return getattr(task.case.agent, "relaxation_samples_runs", False) and super().serves(task)

    def __init__(self, task: Task, seed: int, factor: int = 1) -> None:
        super().__init__(task, seed, factor)
        settings, candidates = task.settings, 2 * min(task.size, 8) + 1
        starts, steps = settings.starts or 2, settings.steps or (120 if task.parameters else 60)
        self.effort = Effort(starts, steps, candidates, 3, (0.1, 0.05), 2.0, self.effort.slots)
        # Fewer for more arms, since a run's cost grows with them.
        self.samples = settings.samples or {1: 32, 2: 2048, 3: 512}.get(task.case.problem.arms, 256)
        self._rows = itertools.count()

    def next_formula(self) -> Formula:
        return replace(self.formula, key=run_key(self._seed, next(self._rows)))

    def values(self, candidates: Candidate) -> np.ndarray:
        first, second = super().values(candidates), super().values(candidates)
        means, errors = (first + second) / 2, ((first - first[0]) - (second - second[0])) / 2
        is_close = np.isfinite(errors) & (means <= 1.2 * means[0])
        self.noise = 3 * float(np.sqrt(np.sum(errors[is_close] ** 2) / max(is_close.sum() - 1, 1)))
        self.noise /= abs(np.nan_to_num(means[0])) + LEAST_VALUE
        return means

    def gradient(self, candidates: Candidate, step: int, share: float) -> Slope:
        return super().gradient(candidates, step, _SHARPEST * share)

    def holds_at(self, candidate: Candidate) -> bool:
        """Whether the relaxation is near the truth there."""
        times = padded(candidate.times, self.effort.slots, self._task.case.horizon)
        with on_device(local_devices()[0]):
            return bool(_holds(self.formula, candidate._replace(times=times)))


@retraced(quick_jit)
def _holds(formula: Formula, candidate: Candidate) -> Any:
    relaxed = formula.relaxed_at(candidate)
    return relaxed.relaxation.holds(relaxed.environment.problem(relaxed.horizon), candidate.times, 1.0)
