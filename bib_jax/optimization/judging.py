"""Choosing among a search's finalists, on many runs that it never saw."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bib_jax.analysis.cases import REGRETS
from bib_jax.analysis.scoring import Score
from bib_jax.model.records import snapped
from bib_jax.optimization.robust import ratio
from bib_jax.optimization.search import Found
from bib_jax.optimization.tasks import Goal
from bib_jax.optimization.trials import Probe, Rigour, Trial, trial

_SHARES = (1 / 16, 1 / 4, 1)
"""Of the runs, in a finalist's first trial and in its later ones."""
_CAUTION, _BENEFIT_OF_DOUBT = 2, -1
"""Standard errors that are added to a result after the last trial, and after the earlier ones."""
_RUNGS, _HALF_RUNGS = np.linspace(0, 1, 9), np.array([-1, 1]) / 16
_NEGLIGIBLE = 1e-3
"""A relaxation's own error can move it by this share between schedules that are truly alike."""


class Finalist(NamedTuple):
    """A `candidate` for the `goal` whose search `found` something, and the `value` that it saw, or NaN."""

    goal: Goal
    found: Found
    candidate: np.ndarray
    value: float


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The `winner`, its `scores` in its goal's tasks, and any scale at which it has a `heavy_tail`."""

    winner: Finalist
    scores: list[Score]
    heavy_tail: Probe | None = None

    @property
    def totals(self) -> np.ndarray:
        return np.array([score.regret + score.cost for score in self.scores])


def is_tied(found: Found, method: str) -> bool:
    """Whether there was a choice, and all candidates were as good as each other."""
    return len(found.candidate) > 0 and bool(found.spread <= (_NEGLIGIBLE if method == "clock" else 0))


def finalists(goals: Sequence[Goal], found: Sequence[Found], method: str) -> list[Finalist]:
    """The search's answer; then its answer with the next best number of retrainings, its times with the
    numbers as they were given, and the closed form with those numbers."""
    pairs = zip(goals, found, strict=True)
    best, *others = sorted((Finalist(*pair, pair[1].candidate, pair[1].value) for pair in pairs), key=_value)
    task = best.goal.given
    times, positions = np.split(task.start, [task.count])
    times = np.minimum(np.ceil(snapped(times)), task.case.horizon + 1)
    start = best._replace(candidate=np.append(times, positions), value=best.found.start_value)
    if is_tied(best.found, method):
        return [start]
    untuned = best._replace(candidate=np.append(best.candidate[: task.count], positions), value=np.nan)
    return [best] if method == "direct" else _distinct([best, *others[:1], start, untuned])


def judge(finalists: list[Finalist], least: np.ndarray | None, rigour: Rigour, seed: int) -> Verdict:
    """The best finalist. For a robust goal, `least` is the best total that was measured in each task.

    If the search's tuned numbers lose, or owe their lead to rare runs that it missed, it has fooled itself.
    Then values of each number from one bound to the other join the finalists, and at last those
    halfway to the best one's neighbours.
    """
    race = _Race(least, rigour, seed)
    winner = race.run(finalists)
    if finalists[0].goal.given.settings.knobs and (winner != 0 or race.heavy_tail(0)):
        finalists = _distinct(finalists + _along_each_number(finalists[0], lambda _: _RUNGS))
        winner = race.run(finalists)
        finalists = _distinct(finalists + _along_each_number(finalists[winner], lambda at: at + _HALF_RUNGS))
        winner = race.run(finalists)
    chosen = finalists[winner]
    if np.isnan(chosen.value) and chosen.goal.given.settings.objective in REGRETS:
        chosen = chosen._replace(value=race.objective(winner, errors=0))
    return Verdict(chosen, [one.measured(seed) for one in race.trials[winner]], race.heavy_tail(winner))


class _Race:
    """Whoever leads gets more runs, until the leader has had them all. So a clear loser costs little."""

    def __init__(self, least: np.ndarray | None, rigour: Rigour, seed: int) -> None:
        self._least, self._rigour, self._seed = least, rigour, seed
        self.trials: dict[int, list[Trial]] = {}
        self._stages: dict[int, int] = {}
        self._first_entrants = 0

    def run(self, finalists: list[Finalist]) -> int:
        """The winner's index. A later call may add finalists at the end."""
        last, self._first_entrants = len(_SHARES) - 1, self._first_entrants or len(finalists)
        is_decided = len(finalists) == 1 or all(task.scorer.exact for task in finalists[0].goal.tasks)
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

    def heavy_tail(self, index: int) -> Probe | None:
        return next(filter(None, (one.heavy_tail for one in self.trials[index])), None)

    def _try(self, finalists: list[Finalist], index: int, stage: int) -> None:
        goal, _, candidate, _ = finalists[index]
        self.trials[index] = [
            trial(task, candidate, self._rigour, _SHARES[stage], self._seed) for task in goal.tasks
        ]
        self._stages[index] = stage

    def _standing(self, index: int) -> float:
        if self._stages[index] < len(_SHARES) - 1:
            return self.objective(index, _BENEFIT_OF_DOUBT)
        # Later candidates get one more standard error, for multiple comparisons.
        return self.objective(index, _CAUTION + (index >= self._first_entrants))


def _along_each_number(finalist: Finalist, positions: Callable[[float], np.ndarray]) -> list[Finalist]:
    """The finalist with one tuned number at a time moved to the `positions` for its present one."""
    candidate, places = finalist.candidate, np.arange(len(finalist.candidate))
    return [
        finalist._replace(candidate=np.where(places == place, position, candidate), value=np.nan)
        for place in places[finalist.goal.given.count :]
        for position in positions(candidate[place]).clip(0, 1)
    ]


def _value(finalist: Finalist) -> float:
    return finalist.value


def _distinct(finalists: list[Finalist]) -> list[Finalist]:
    kept: dict[tuple[float, ...], Finalist] = {}
    for finalist in finalists:
        kept.setdefault(tuple(finalist.candidate), finalist)
    return list(kept.values())
