"""The search for costly runs. It fits a `Surface` to all the runs so far, and makes more where that is low.

A descent forgets each step's runs, and needs some 40,000 of them. This needs a few thousand.
"""

import numpy as np

from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.changes import at_changes
from bib_jax.optimization.smoothing import SmoothedGradient
from bib_jax.optimization.solution import Solution
from bib_jax.optimization.surface import Surface
from bib_jax.optimization.tasks import Task
from bib_jax.simulation.progress import Progress

_STAGES, _FIRST_POINTS, _POINTS = 12, 64, 16
"""The first stage screens some points, and each later stage adds some."""
_SEARCH_SHARE = 0.6
"""Of the affordable runs. The race has the others."""
_PAIRED = 8
"""So many of the first points share their runs, which shows whether they all tie."""
_POOL, _DRAWS, _STEPS = 600, 256, (0.03, 0.1, 0.3, 0.8)
"""New points are chosen from a pool, which lies about these steps in log time from the best points."""
_TOLERANCE, _NEAR = 0.05, 0.1
"""A converged search expects to miss the best by at most the first share. The second defines near points."""


class SurfaceValues(SmoothedGradient):
    """The runs behind that search. It serves an instance whose retrainings are costly."""

    name = "surface"

    @classmethod
    def serves(cls, task: Task) -> bool:
        return task.settings.optimizer is None and task.affordable_runs is not None

    def __init__(self, task: Task, seed: int, factor: int = 1) -> None:
        super().__init__(task, seed, factor)
        self.effort = self.effort._replace(starts=1, steps=task.settings.steps or _STAGES)
        usual = _SEARCH_SHARE * (task.affordable_runs or 0) / (_FIRST_POINTS + _STAGES * _POINTS)
        self.samples = max(task.settings.samples or round(usual), 2)


def search_on_surface(task: Task, seed: int, work: Progress) -> Solution:
    """The candidate at which the fitted surface is lowest."""
    return _SurfaceSearch(task, seed, work).solution()


class _SurfaceSearch:
    """It has a surface for each environment of the task, and its objective is the highest of those."""

    def __init__(self, task: Task, seed: int, work: Progress) -> None:
        self._task, self._seed, self._work = task, seed, work
        self._simulators = [SurfaceValues(one, seed) for one in task.scored_in]
        self._generator = np.random.default_rng(seed)
        self._coordinates = task.coordinates
        self._stages = self._simulators[0].effort.steps
        work.total = _FIRST_POINTS + self._stages * _POINTS

    def solution(self) -> Solution:
        known = at_changes(self._task, _POINTS, self._task.count, self._generator)
        screened = self._task.screened(_FIRST_POINTS - len(known.times), self._task.count, self._generator)
        tried = self._coordinates.whole(Candidate.joined(screened, known))
        totals = self._simulated(tried, np.maximum(np.arange(_FIRST_POINTS) - _PAIRED + 1, 0))
        if not np.ptp(totals[:, :_PAIRED], axis=1).any():
            value = float(self._objective(totals[:, :1].mean(axis=-1))[0])
            return Solution(self._task, tried.at(0), value, value, tied=True)
        # A metric may be 0 or negative, and a surface needs positive values.
        self._shift = 0.0 if totals.min() > 0 else totals.std() - totals.min()
        path, values = [], []
        for stage in range(self._stages + 1):
            surfaces = [
                Surface(tried.log_coordinates(), np.maximum(one + self._shift, 1e-300)) for one in totals
            ]
            pool = self._pool_near(tried, self._fitted(surfaces, tried))
            fitted, drawn = self._fitted(surfaces, pool), self._drawn(surfaces, pool)
            best = int(fitted.argmin())
            path.append(pool.times[best])
            values.append(fitted[best])
            if stage < self._stages:  # Each draw from the posterior names the point that is best for it.
                more = pool.at(drawn[:, :_POINTS].argmin(axis=0))
                streams = len(tried.times) + np.arange(_POINTS)
                tried = Candidate.joined(tried, more)
                totals = np.concatenate([totals, self._simulated(more, streams)], axis=1)
        at_tried, size = self._fitted(surfaces, tried), abs(values[-1])
        return Solution(
            self._task,
            pool.at(best),
            float(values[-1]),
            start_value=float(at_tried[0]),
            converged=bool(np.mean(drawn[best] - drawn.min(axis=0)) <= _TOLERANCE * size),
            path_times=np.array([path[1:]]),
            path_values=np.array([values[1:]]),
            run_variance=0.0
            if self._task.robust
            else _variance(totals[0, at_tried <= at_tried.min() + _NEAR * size]),
        )

    def _simulated(self, candidates: Candidate, streams: np.ndarray) -> np.ndarray:
        """Each run's total, shape (environments, candidates, runs)."""
        totals = []
        for one in self._simulators:
            with self._work.part(len(streams) / len(self._simulators)):
                totals.append(one.totals(candidates, streams, one.samples, self._seed))
        return np.array(totals)

    def _objective(self, means: np.ndarray) -> np.ndarray:
        """From the means in each environment, which are on the first axis."""
        return means[0] if self._task.least is None else (means.T / self._task.least).T.max(axis=0)

    def _fitted(self, surfaces: list[Surface], candidates: Candidate) -> np.ndarray:
        return self._objective(
            np.exp([one.mean(candidates.log_coordinates()) for one in surfaces]) - self._shift
        )

    def _drawn(self, surfaces: list[Surface], candidates: Candidate) -> np.ndarray:
        logs = [one.draws(candidates.log_coordinates(), _DRAWS, self._generator) for one in surfaces]
        return self._objective(np.exp(logs) - self._shift)

    def _pool_near(self, tried: Candidate, values: np.ndarray) -> Candidate:
        """Moves from the best points so far. In a sixth of them, one time goes to anywhere in the horizon."""
        generator, count = self._generator, self._task.count
        ranks = np.minimum(generator.geometric(0.15, _POOL) - 1, len(values) - 1)
        starts = tried.at(values.argsort()[ranks])
        steps = generator.normal(size=starts.log_coordinates().shape)
        steps[:, :count] += generator.normal(size=(_POOL, 1))  # Times tend to be best moved together.
        pool = starts.moved(steps * generator.choice(_STEPS, (_POOL, 1)) / 2**0.5)
        if count:
            relocated = np.arange(_POOL // 6)
            places = generator.uniform(1, 1.1 * self._task.case.horizon, len(relocated))
            pool.times[relocated, generator.integers(count, size=len(relocated))] = places
        return self._coordinates.whole(pool)


def _variance(totals: np.ndarray) -> float:
    """Of one run, from points that are nearly alike. It allows for one more run as costly as the worst."""
    distances = totals - totals.mean()
    return float((np.sum(distances**2) + np.max(distances**2)) / distances.size)
