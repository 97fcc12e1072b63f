"""The search: screen candidates, descend from several, then polish the best on whole rounds.

It runs on a block of cases at once. Arrays have shape (cases, candidates, size) unless they say otherwise.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
import optax

from bib_jax.analysis.cases import padded
from bib_jax.numerics.trees import replace
from bib_jax.optimization.coordinates import ScheduleCoordinates, to_even, unit_steps
from bib_jax.optimization.descent import descent
from bib_jax.optimization.estimators import GradientEstimator
from bib_jax.optimization.tasks import Task
from bib_jax.schedules import EarliestSchedule, GeometricSchedule, UniformSchedule
from bib_jax.simulation.progress import progress
from bib_jax.theory.schedules import closed_form_times

_TOLERANCE = 2e-3


@dataclasses.dataclass(frozen=True)
class Found:
    """For one case: the best `candidate`, its `value`, and the paths of all starts, the best one first.

    `start_value` is the objective at the task's own start. `spread` is its range over the candidates that
    were compared, as a share of its size.
    """

    candidate: np.ndarray
    value: float
    start_value: float
    converged: bool
    spread: float
    paths: np.ndarray
    path_values: np.ndarray


def search(estimator: GradientEstimator, optimizer: Any, tasks: list[Task], seed: int) -> list[Found]:
    """The best candidate for each task, with whole times."""
    effort, generator = estimator.effort, np.random.default_rng(seed)
    slots, knobs = max(task.count for task in tasks), len(tasks[0].settings.knobs)
    horizons = np.array([float(task.case.horizon) for task in tasks])
    coordinates = ScheduleCoordinates(np.array([task.count for task in tasks]), horizons, slots)
    compared = effort.candidates * (effort.screenings + len(effort.polish_steps) + 1) + effort.starts + 2
    descent_cost = effort.starts * effort.steps * effort.gradient_cost

    def evaluate(candidates: np.ndarray) -> np.ndarray:
        with work.part(candidates.shape[1]):
            return np.nan_to_num(estimator.values(candidates), nan=np.inf, posinf=np.inf)

    def best_of(candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first candidate stays unless another is better by more than the noise."""
        candidates = coordinates.whole(candidates)
        values = evaluate(candidates)
        bar = np.column_stack([values[:, 0] * (1 - estimator.noise), values[:, 1:]])
        best = np.arange(len(values)), bar.argmin(axis=1)
        return candidates[best][:, None], values[best], values

    with progress("Optimising", compared + descent_cost) as work:
        draws = _draws(effort.candidates * effort.screenings, slots, knobs, generator)
        screened = np.stack([_candidates(task, draws, slots) for task in tasks])
        screened_values = evaluate(screened)
        pairs = zip(screened, np.argsort(screened_values[:, 1:], axis=1) + 1, strict=True)
        starts = np.stack(
            [one[_spread_out(to_even(one, slots), rank)[: effort.starts]] for one, rank in pairs]
        )

        with work.part(descent_cost), progress("Descending", effort.steps) as steps:
            objective = estimator.objective if optimizer else None  # The default has no line search.
            free, optimizer = coordinates.free(starts), optimizer or _default_optimizer(effort.steps)
            trace = descent(estimator.gradient, coordinates, free, optimizer, steps, objective)
            paths, path_values = (np.stack(column, axis=2) for column in zip(*trace, strict=True))

        # Noisy values are averaged over a path's last steps, to judge where it has ended.
        late = np.nan_to_num(path_values[..., -(effort.steps // 4 + 1) :].mean(axis=-1), nan=np.inf)
        order = np.arange(len(tasks))[:, None], late.argsort(axis=1)
        paths, path_values = paths[order], path_values[order]
        ends = np.nan_to_num(paths[:, :, -1], nan=1.0)
        best, _, values = best_of(np.concatenate([ends, screened[:, :1], starts[:, 1:2]], axis=1))
        for step in effort.polish_steps:
            best, _, _ = best_of(_neighbours(best, slots, step, effort.candidates, generator))
        last_step = max(effort.polish_steps) / 2
        best, final, probed = best_of(_neighbours(best, slots, last_step, effort.candidates, generator))

    with np.errstate(invalid="ignore"):
        converged = probed[:, 0] - final <= _TOLERANCE * np.abs(final)
        spreads = np.max([_spread(one) for one in (screened_values, values, probed)], axis=0)
    found = []
    for index, task in enumerate(tasks):
        used = np.r_[: task.count, slots : slots + knobs]
        heights = float(final[index]), float(values[index, effort.starts])
        ranked = paths[index][..., used], path_values[index]
        found.append(Found(best[index, 0, used], *heights, bool(converged[index]), spreads[index], *ranked))
    return found


def _spread(values: np.ndarray) -> np.ndarray:
    return np.ptp(values, axis=1) / np.maximum(np.abs(values).max(axis=1), np.finfo(float).tiny)


@functools.cache
def _default_optimizer(steps: int) -> Any:
    # Adam must forget old gradients soon, since they shrink a hundredfold as the peaks become level.
    return optax.adam(optax.cosine_decay_schedule(0.15, steps, alpha=0.005), b1=0.7, b2=0.9)


def _draws(count: int, slots: int, knobs: int, generator: np.random.Generator) -> np.ndarray:
    """Numbers in (0, 1), shape (count, slots + knobs). Each knob's are spread evenly, in a random order."""
    times = generator.random((count, slots))
    return np.column_stack([times, *((generator.permutation(count) + 0.5) / count for _ in range(knobs))])


def _candidates(task: Task, draws: np.ndarray, slots: int) -> np.ndarray:
    """The task's start, the other named schedules, then random ones; as many as `draws` has rows."""
    case, count = task.case, task.count
    named = [task.start[:count], closed_form_times(replace(case.problem, increment_bound=0.0), count)]
    plain = (GeometricSchedule, UniformSchedule, EarliestSchedule)
    named += [kind(count).times(case.environment, case.horizon) for kind in plain]
    # A third are even in log time, a third crowd late and a third early.
    shares = np.sort(draws[:, :count] ** np.resize([1, 0.3, 2], len(draws))[:, None], axis=1)
    times = [padded(one, slots, case.horizon) for one in [*named, *case.horizon**shares][: len(draws)]]
    return np.column_stack([times, [task.start[count:], *draws[1:, slots:]]])


def _spread_out(even: np.ndarray, ranked: np.ndarray) -> list[int]:
    """The task's start, then the best candidates that are far from each other, so in different basins."""
    chosen = [0, ranked[0]]
    for distance in (1.5, 0.0):
        for index in ranked:
            if np.abs(even[chosen] - even[index]).max(axis=1, initial=0).min() >= distance:
                chosen.append(index)
    return chosen


def _neighbours(
    best: np.ndarray, slots: int, step: float, count: int, generator: np.random.Generator
) -> np.ndarray:
    """`best` itself, then moves of `step` in log time and of at least one round: along each axis, and in
    random directions, which can follow a ridge where two peaks are level."""
    size = best.shape[-1]
    axes = generator.permutation(np.concatenate([np.eye(size), -np.eye(size)]))
    directions = np.concatenate([np.zeros((1, size)), axes, generator.normal(size=(count, size))])[:count]
    return best + directions * np.maximum(step * unit_steps(best, slots), np.arange(size) < slots)
