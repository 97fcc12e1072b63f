"""The best times to retrain, exactly, by dynamic programming.

Time is cut at places 0 to n. A schedule is an increasing list of places between those two ends, and its loss
is the sum of `loss(i, j)` over its stretches: the loss of serving the model of place i until place j.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bib_jax.inputs import limits, plain_checks

_TIE = 1e-12
"""A retraining must save more than this share of the loss, or it is rounding."""


@dataclasses.dataclass(frozen=True)
class Timeline:
    """`loss` takes arrays of places i < j ≤ `end`. It is infinite for a stretch that may not be used.

    With `ordered`, a later model is never worse in any period. Then each retraining saves no more than the
    one before it did, which allows a much quicker search.
    """

    loss: Callable[[Any, Any], Any]
    end: int
    ordered: bool = False

    def total(self, schedule: Sequence[int]) -> float:
        """The loss of a schedule."""
        places = np.array([0, *schedule, self.end])
        return float(np.sum(self.loss(places[:-1], places[1:])))

    def best(self, most: int, cost: float = 0.0) -> list[int]:
        """The schedule with the least loss plus `cost` a retraining, among those with at most `most`.

        Of equally good schedules it takes the shortest.
        """
        cost += _TIE * next(filter(np.isfinite, (abs(self.total([])), abs(self.loss(0, 1)))), 0)
        unlimited = self._best_of_any_length(cost)
        if len(unlimited) <= most:
            return unlimited
        return self._by_pricing(most, unlimited) if self.ordered else self._by_counting(most, cost)

    def _best_of_any_length(self, cost: float) -> list[int]:
        places = np.arange(self.end + 1)
        least, before = np.zeros(self.end + 1), [0]
        for place in range(1, self.end + 1):
            first = before[-1] if self.ordered else 0  # The best last retraining then never moves back.
            options = least[first:place] + self.loss(places[first:place], place)
            chosen = int(options.argmin())
            before.append(first + chosen)
            least[place] = options[chosen] + cost
        schedule = [self.end]
        while before[schedule[-1]]:
            schedule.append(before[schedule[-1]])
        return schedule[:0:-1]

    def _by_counting(self, most: int, cost: float) -> list[int]:
        """Add one retraining at a time."""
        starts, ends = np.triu_indices(self.end + 1, 1)
        stretches = np.full((self.end + 1, self.end + 1), np.inf)
        stretches[ends, starts] = self.loss(starts, ends)
        # least[j] is the least loss up to place j, with as many retrainings as there are steps in `previous`.
        least = stretches[:, 0]
        totals, previous = [least[-1]], list[np.ndarray]()
        for count in range(1, most + 1):
            before = (stretches + least).argmin(axis=1)
            least = least[before] + stretches[np.arange(self.end + 1), before]
            totals.append(least[-1] + cost * count)
            previous.append(before)
        schedule = [self.end]
        for before in reversed(previous[: np.argmin(totals)]):
            schedule.append(int(before[schedule[-1]]))
        return schedule[:0:-1]

    def _by_pricing(self, count: int, many: list[int]) -> list[int]:
        """Look for the cost at which the best schedule of any length has `count` retrainings."""
        few: list[int] = []
        while len(few) < count:
            found = self._best_of_any_length((self.total(few) - self.total(many)) / (len(many) - len(few)))
            if not len(few) < len(found) < len(many):
                # Both are best at this cost. So is the start of one with the end of the other, if they are
                # joined where a stretch of the longer lies inside a stretch of the shorter.
                extra, ends = count - len(few), [*few, self.end]
                join = next(index for index, end in enumerate(ends) if many[index + extra] <= end)
                return many[: join + extra] + few[join:]
            few, many = (found, many) if len(found) <= count else (few, found)
        return few


def spread(wanted: np.ndarray, end: int) -> list[int]:
    """The places nearest to these increasing ones, moved apart so that none is used twice."""
    ranks = np.arange(len(wanted))
    apart = np.maximum.accumulate(np.maximum(np.round(wanted), 1) - ranks) + ranks
    return np.minimum(apart, end - len(wanted) + ranks).astype(int).tolist()


def checked_allowance(retrainings: Any, cost: Any) -> tuple[int, float]:
    """The most retrainings, and the cost of each. With a cost alone, the most is the package's limit."""
    cost = plain_checks.number("cost", cost, 0, 1e30)
    if retrainings is None and not cost:
        raise ValueError("give the number of retrainings, or the cost of one, or both")
    most = limits.MAX_RETRAININGS if retrainings is None else retrainings
    return plain_checks.integer("retrainings", most, 0, limits.MAX_RETRAININGS), cost
