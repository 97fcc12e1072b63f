"""Choosing among a search's finalists, on many runs that it never saw."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bib_jax.analysis.cases import padded, plain_times
from bib_jax.analysis.score import Score
from bib_jax.model.plans import snapped
from bib_jax.optimization.choice import method_for
from bib_jax.optimization.robust import ratio
from bib_jax.optimization.search import NOISY_TOLERANCE
from bib_jax.optimization.solution import Solution
from bib_jax.optimization.tasks import Task
from bib_jax.optimization.trials import Trial, trial
from bib_jax.optimization.tuning import values_at

_SHARES = (1 / 16, 1 / 4, 1)
"""Of the runs, in a finalist's first trial and in its later ones."""
_CAUTION, _BENEFIT_OF_DOUBT = 2, -1
"""Standard errors that are added to a result after the last trial, and after the earlier ones."""
_EXTRA_RUNS, _EXTRA_RUNS_IF_TUNED = 4, 32
_RUNGS, _HALF_RUNGS = np.linspace(0, 1, 9), np.array([-1, 1]) / 16


def extra_runs(task: Task) -> int:
    """The most runs that a trial may spend on rare, costly runs, as a multiple of the usual number.

    A formula cannot be misled by rare runs. Tuning seeks out the edge of what is safe, so it needs the most.
    """
    if not method_for(task).simulates:
        return 0
    return _EXTRA_RUNS_IF_TUNED if task.parameters and task.affordable_runs is None else _EXTRA_RUNS


def finalists(found: list[Solution]) -> list[Solution]:
    """The entrants of the race, from the solutions for each number of retrainings.

    They are the two best solutions; the default times; the best times with the tuned numbers left as they
    were given; and every plain schedule.
    """
    best, *others = sorted(found, key=lambda one: one.value)
    task = best.task

    def entrant(times: np.ndarray, value: float = np.nan) -> Solution:
        whole = np.minimum(np.ceil(snapped(task.allowed(np.asarray(times, float)))), task.case.horizon + 1)
        return best._replace(candidate=task.start._replace(times=whole), value=value)

    start = entrant(task.start.times, best.start_value)
    if best.tied or not task.settings.objective_is_regret:
        return [start if best.tied else best]
    plain = (
        padded(times, task.count, task.case.horizon) for times in plain_times(task.case, task.count).values()
    )
    return _distinct([best, *others[:1], start, *map(entrant, [best.candidate.times, *plain])])


def judge(finalists: list[Solution], least: np.ndarray | None, seed: int) -> Solution:
    """The best finalist, with its scores. Under `robust_to`, `least` is the best total in each environment.

    If the search's tuned numbers lose, or owe their lead to rare runs that it missed, it has fooled itself.
    Then values of each number from one bound to the other join the finalists, and at last those
    halfway to the best one's neighbours.
    """
    race = _Race(least, seed)
    winner = race.run(finalists)
    if finalists[0].task.parameters and (winner != 0 or race.heavy_tail(0)):
        finalists = _distinct(finalists + _along_each_number(finalists[0], lambda _: _RUNGS))
        winner = race.run(finalists)
        finalists = _distinct(finalists + _along_each_number(finalists[winner], lambda at: at + _HALF_RUNGS))
        winner = race.run(finalists)
    chosen = finalists[winner]
    if race.clearly_beats(winner, 0):  # The search was misled, and nothing has searched around the winner.
        chosen = chosen._replace(converged=False)
    if np.isnan(chosen.value) and chosen.task.settings.objective_is_regret:
        chosen = chosen._replace(value=race.objective(winner, errors=0))
    scores = tuple(one.measured(seed) for one in race.trials[winner])
    # The search saw more runs, and so more of the rare ones.
    if winner == 0 and chosen.run_variance and scores[0].runs:
        least_error = math.sqrt(chosen.run_variance / scores[0].runs)
        scores = (dataclasses.replace(scores[0], stderr=max(scores[0].stderr, least_error)),)
    return chosen._replace(scores=scores, heavy_tail=race.heavy_tail(winner))


class _Race:
    """Whoever leads gets more runs, until the leader has had them all. So a clear loser costs little."""

    def __init__(self, least: np.ndarray | None, seed: int) -> None:
        self._least, self._seed = least, seed
        self.trials: dict[int, list[Trial]] = {}
        self._stages: dict[int, int] = {}
        self._first_entrants = 0

    def run(self, finalists: list[Solution]) -> int:
        """The winner's index. A later call may add finalists at the end."""
        last, self._first_entrants = len(_SHARES) - 1, self._first_entrants or len(finalists)
        is_decided = len(finalists) == 1 or all(task.scorer.exact for task in finalists[0].task.scored_in)
        for index in range(len(self.trials), len(finalists)):
            self._try(finalists, index, last if is_decided else 0)
        while self._stages[leader := min(self.trials, key=self._standing)] < last:
            # With only two finalists, a middle stage would save few runs.
            self._try(finalists, leader, last if len(finalists) == 2 else self._stages[leader] + 1)
        return leader

    def objective(self, index: int, errors: float) -> float:
        """As a finalist's latest trials found it, plus this many standard errors."""
        bounds = np.array([one.bound(errors) for one in self.trials[index]])
        return float((bounds if self._least is None else ratio(bounds, self._least)).max())

    def clearly_beats(self, winner: int, other: int) -> bool:
        """Whether the winner is better by more than a converged search may miss, and more than its error."""
        theirs = self.objective(other, errors=0)
        return winner != other and self.objective(winner, _CAUTION) < theirs - NOISY_TOLERANCE * abs(theirs)

    def heavy_tail(self, index: int) -> Score | None:
        return next(filter(None, (one.heavy_tail for one in self.trials[index])), None)

    def _try(self, finalists: list[Solution], index: int, stage: int) -> None:
        task, candidate = finalists[index][:2]
        self.trials[index] = [
            trial(one, candidate, extra_runs(task), _SHARES[stage], self._seed) for one in task.scored_in
        ]
        self._stages[index] = stage

    def _standing(self, index: int) -> float:
        if self._stages[index] < len(_SHARES) - 1:
            return self.objective(index, _BENEFIT_OF_DOUBT)
        # Later candidates get one more standard error, for multiple comparisons.
        return self.objective(index, _CAUTION + (index >= self._first_entrants))


def _along_each_number(finalist: Solution, positions: Callable[[float], np.ndarray]) -> list[Solution]:
    """The finalist with one tuned number at a time moved to the `positions` for its present one."""
    given = finalist.candidate.positions
    tried = (
        np.where(np.arange(len(given)) == place, position, given)
        for place, own in enumerate(given)
        for position in positions(own).clip(0, 1)
    )
    return [
        finalist._replace(candidate=finalist.candidate._replace(positions=one), value=np.nan) for one in tried
    ]


def _distinct(finalists: list[Solution]) -> list[Solution]:
    kept: dict[Any, Solution] = {}
    for one in finalists:
        (times, positions), parameters = one.candidate, one.task.parameters
        kept.setdefault((tuple(times), *values_at(parameters, positions).values()), one)
    return list(kept.values())
