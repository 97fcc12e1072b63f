"""The search: screen candidates, descend from several, polish the best, relocate its times, and refine it."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from bib_jax.analysis.cases import padded
from bib_jax.inputs import checks
from bib_jax.numerics.precision import standard_promotion
from bib_jax.optimization.batch_gradient import BatchGradient
from bib_jax.optimization.candidates import SPAN, Candidate
from bib_jax.optimization.changes import at_changes
from bib_jax.optimization.choice import estimator_for, method_for
from bib_jax.optimization.descent import CosineAdam, Descent
from bib_jax.optimization.estimators import GradientEstimator
from bib_jax.optimization.relocation import MOST_TIMES, Relocation
from bib_jax.optimization.solution import Solution
from bib_jax.optimization.surface_search import SurfaceValues, search_on_surface
from bib_jax.optimization.tasks import Task
from bib_jax.simulation.progress import Progress, progress
from bib_jax.simulation.streams import derived_seed

NOISY_TOLERANCE = 0.02
"""The most that a simulated search which has converged may gain from moving a time, or from more samples."""
_MORE_SAMPLES, _MOST_AT_CHANGES = (3, 9), 256
_PLACES, _PLACES_IF_SHARP, _SHARP_SAMPLES, _MOST_ROUNDS_OF_MOVES = 16, 48, 8, 5
"""A simulated instance may be a world that jumps. So there a time is tried at more places, and its last moves
are measured on more samples."""


def search(task: Task, seed: int) -> Solution:
    """The best candidate, with whole times."""
    with jax.enable_x64(True), standard_promotion(), progress("Optimising") as work:
        if task.size and method_for(task) is SurfaceValues:
            return search_on_surface(task, seed, work)
        if task.size:
            return _Search(task, seed, work).solution()
        is_compared = task.settings.cost or task.settings.robust_to
        value = value_of(estimator_for(task, seed), task.start, task.case.horizon) if is_compared else np.nan
        return Solution(task, task.start, value, value)


def value_of(estimator: GradientEstimator, candidate: Candidate, horizon: int) -> float:
    """The objective at one candidate."""
    times = padded(candidate.times, estimator.effort.slots, horizon)
    return estimator.values(candidate._replace(times=times).at(None)).item()


class _Search:
    def __init__(self, task: Task, seed: int, work: Progress) -> None:
        self._task, self._method, self._seed, self._work = task, method_for(task), seed, work
        self._estimator, self._generator = estimator_for(task, seed), np.random.default_rng(seed)
        self._effort = effort = self._estimator.effort
        self._coordinates = task.coordinates
        self._factors = _MORE_SAMPLES if self._task.parameters and self._method.simulates else ()
        compared = effort.candidates * (effort.screenings + len(effort.polish_steps) + 1) + effort.starts + 2
        self._at_changes = at_changes(task, _MOST_AT_CHANGES, effort.slots, self._generator)
        compared += len(self._at_changes.times)
        self._is_sharp = self._method.simulates and self._task.settings.objective == "instance"
        self._places = _PLACES_IF_SHARP if self._is_sharp else _PLACES
        compared += min(self._task.count, MOST_TIMES) * self._places * (1 + self._is_sharp)
        work.total = compared + effort.steps * effort.gradient_cost * (effort.starts + sum(self._factors))
        self._spread = 0.0

    def solution(self) -> Solution:
        effort = self._effort
        screened = self._task.screened(effort.candidates * effort.screenings, effort.slots, self._generator)
        screened = Candidate.joined(screened, self._coordinates.whole(self._at_changes))
        ranked = np.argsort(self._values(screened)[1:]) + 1
        starts = screened.at(_spread_out(screened.log_coordinates(), ranked)[: effort.starts])
        ends, path_times, path_values = self._descended(starts, self._estimator)
        # Noisy values are averaged over a path's last steps, to judge where it has ended.
        late = path_values[:, -(effort.steps // 4 + 1) :].mean(axis=1)
        order = np.nan_to_num(late, nan=np.inf).argsort()
        contenders = Candidate.joined(ends.at(order), screened.at([0]), starts.at(slice(1, 2)))
        best, _, values = self._best_of(contenders)
        best, value, converged = self._polished(best)
        if not np.isfinite(value):
            checks.refuse("the objective", value, "finite for some schedule")
        has_settled = True
        if self._task.count:
            best, value, converged, has_settled = self._relocated(best, value, converged)
        tied = self._spread <= self._method.own_error
        for factor in () if tied else self._factors:
            best, value, converged = self._refined(best, factor)
            if converged:
                break
        converged &= has_settled
        count = self._task.count
        chosen = Candidate(best.times[0, :count], best.positions[0])
        if isinstance(self._estimator, BatchGradient) and not self._estimator.holds_at(chosen):
            return _Search(
                dataclasses.replace(self._task, trusts_relaxation=False), self._seed, self._work
            ).solution()
        paths = path_times[order, :, :count], path_values[order]
        return Solution(self._task, chosen, value, values[effort.starts], converged, tied, *paths)

    def _values(self, candidates: Candidate) -> np.ndarray:
        return self._measured(self._estimator, candidates)[0]

    def _measured(self, estimator: GradientEstimator, candidates: Candidate) -> tuple[np.ndarray, float]:
        with self._work.part(len(candidates.times)), np.errstate(invalid="ignore"):
            values = np.nan_to_num(estimator.values(candidates), nan=np.inf, posinf=np.inf)
            self._spread = np.maximum(self._spread, np.ptp(values) / (np.abs(values).max() or 1))
        return values, estimator.noise

    def _best_of(self, candidates: Candidate) -> tuple[Candidate, float, np.ndarray]:
        """The first candidate stays unless another is better by more than the noise."""
        values = self._values(candidates := self._coordinates.whole(candidates))
        best = np.append(values[0] * (1 - self._estimator.noise), values[1:]).argmin()
        return candidates.at([best]), float(values[best]), values

    def _descended(self, starts: Candidate, estimator: GradientEstimator, factor: int = 1) -> tuple[Any, ...]:
        """Where each start ends, and its times and values on the way."""
        effort, own, times, values = self._effort, self._task.settings.optimizer, [], []
        optimizer, formula = (own, estimator.formula) if own else (_default_optimizer(effort.steps), None)
        descent = Descent(starts, self._coordinates, optimizer, formula)
        for step, share in enumerate(np.linspace(0, 1, effort.steps)):
            with self._work.part(len(starts.times) * effort.gradient_cost * factor):
                slope = estimator.gradient(descent.candidates, step, share)
            times.append(descent.candidates.times)
            values.append(slope.value)
            descent.step(slope, share)
        ends = jax.tree.map(lambda one: np.nan_to_num(one, nan=1.0), descent.answers)
        return ends, np.stack(times, axis=1), np.stack(values, axis=1)

    def _neighbours(self, best: Candidate, step: float) -> Candidate:
        """`best` itself, then moves of `step` in log time and of at least one period: along each axis, and in
        random directions, which can follow a ridge where two peaks are level."""
        used = np.r_[: self._task.count, self._effort.slots : best.log_coordinates().size]
        axes, count = np.eye(best.log_coordinates().size)[used], self._effort.candidates
        drawn = self._generator.normal(size=(count, len(used))) @ axes
        directions = np.vstack([0 * axes[0], self._generator.permutation(np.vstack([axes, -axes])), drawn])
        times, positions = np.split(directions[:count], [self._effort.slots], axis=1)
        times = best.times + times * np.maximum(step * best.times, self._coordinates.period)
        return Candidate(times, best.positions + positions * step / SPAN)

    def _polished(self, best: Candidate) -> tuple[Candidate, float, bool]:
        """The best whole candidate nearby, its value, and whether the last moves gained next to nothing."""
        for step in (*self._effort.polish_steps, max(self._effort.polish_steps) / 2):
            best, value, probed = self._best_of(self._neighbours(best, step))
        with np.errstate(invalid="ignore"):
            return best, value, bool(probed[0] - value <= self._method.tolerance * abs(value))

    def _relocated(
        self, best: Candidate, value: float, converged: bool
    ) -> tuple[Candidate, float, bool, bool]:
        """Move single times anywhere, until that gains nothing. The last result says if it came to that."""
        measure, precise = functools.partial(self._measured, self._estimator), None
        if self._is_sharp:
            estimator = estimator_for(self._task, derived_seed(self._seed, 0, 0, 0), _SHARP_SAMPLES)
            precise = functools.partial(self._measured, estimator)
        relocation = Relocation(self._coordinates, self._generator, measure, self._places, precise)
        tolerance, given = (
            NOISY_TOLERANCE if self._method.simulates else self._method.tolerance,
            best,
        )
        for _ in range(_MOST_ROUNDS_OF_MOVES):
            best, has_gained = relocation.anywhere(best, tolerance)
            if self._is_sharp:
                best, converged = relocation.to_the_round(best), True
            elif has_gained:  # It is in another basin, whose bottom a descent can find.
                end = self._descended(best, self._estimator)[0]
                best, _, converged = self._polished(self._best_of(Candidate.joined(best, end))[0])
            if not has_gained:
                break
        if best is not given:
            value = (precise or measure)(best)[0].item()
        return best, value, converged, not has_gained

    def _refined(self, best: Candidate, factor: int) -> tuple[Candidate, float, bool]:
        """Descend again on more samples, since noise hides the slope along a flat valley. The answer is
        stable if a comparison on as many runs shows that this gained next to nothing."""
        seed = derived_seed(self._seed, factor, 0, 0)
        end = self._descended(best, estimator_for(self._task, seed, factor), factor)[0]
        both = Candidate.joined(best, self._coordinates.whole(end))
        referee = estimator_for(self._task, seed, factor * self._effort.steps)
        old, new = values = referee.values(both)
        is_stable = max(old - new, 0) <= (NOISY_TOLERANCE - referee.noise) * abs(old)
        return both.at([values.argmin()]), float(values.min()), bool(is_stable)


def _default_optimizer(steps: int) -> CosineAdam:
    # Adam must forget old gradients soon, since they shrink a hundredfold as the peaks become level.
    return CosineAdam(0.15, steps, last=0.005, b1=0.7, b2=0.9)


def _spread_out(places: np.ndarray, ranked: np.ndarray) -> list[int]:
    """The task's start, then the best candidates that are far from each other, so in different basins."""
    chosen = [0, ranked[0]]
    for distance in (1.5, 0.0):
        for index in ranked:
            if np.abs(places[chosen] - places[index]).max(axis=1, initial=0).min() >= distance:
                chosen.append(index)
    return chosen
