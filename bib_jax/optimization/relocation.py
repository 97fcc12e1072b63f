"""Moving one time at once: to anywhere in the horizon, and then to the very round.

A descent sees only the slope where it stands. Where the world jumps, a time is worth nothing until it is near
a change, and is then best to the round.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bib_jax.optimization.candidates import Candidate, ScheduleCoordinates

MOST_TIMES = 40
"""Of a longer schedule, so many times are drawn to be moved."""
_ALL_PLACES, _FEWEST_PLACES = 192, 8
_OFFSETS = np.array([0, -4, -3, -2, -1, 1, 2, 3, 4])
_FIRST_STEP, _STEEP = 0.015, 0.02
"""If steps of this share of a time change the objective by the second share, smaller steps are tried."""

Measure = Callable[[Candidate], tuple[np.ndarray, float]]
"""From candidates to their values, and the share by which the best may beat the first by luck."""


class Relocation(NamedTuple):
    """Each method takes one candidate, in a row of its own, and returns one.

    Attributes:
        coordinates: they say how many times there are, and give the horizon.
        measure: the objective.
        places: the most rounds at which to try a time.
        precise: the objective on more runs. It is None unless a time can be best to the round.
    """

    coordinates: ScheduleCoordinates
    generator: np.random.Generator
    measure: Measure
    places: int
    precise: Measure | None = None

    def anywhere(self, best: Candidate, tolerance: float) -> tuple[Candidate, bool]:
        """Try each time all over the horizon, and unspent. Also says whether that gained over `tolerance`."""
        has_gained = False
        for time in self._drawn_times(best):
            places, steps = self._spread_places()
            values, _ = self.measure(self._moved(best, time, np.append(time, places)))
            is_near = (np.abs(places - time) < steps) & (values[1:] >= values[0])
            chosen = np.where(is_near, np.inf, values[1:]).argmin()
            place = places[chosen]
            if self.precise and place <= self.coordinates.horizon:
                place, _ = self._zoomed(best, time, place, steps[chosen] / 4, self.measure)
            elif values[1 + chosen] >= values[0]:
                continue
            # The best of many was lucky, so it must win again on new runs.
            both = self._moved(best, time, np.array([time, place]))
            (old, new), noise = self.measure(both)
            if new < old - noise * abs(old):
                best, has_gained = both.at([1]), has_gained or new < old - (noise + tolerance) * abs(old)
        return best, bool(has_gained)

    def to_the_round(self, best: Candidate) -> Candidate:
        """Move each time in ever smaller steps, for as long as those matter."""
        for time in self._drawn_times(best) if self.precise else ():
            if time > self.coordinates.horizon:
                continue
            place, step = self._zoomed(best, time, time, _FIRST_STEP * time, self.measure)
            if step is not None and self.precise:
                place, _ = self._zoomed(best, time, place, step, self.precise)
            best = self._moved(best, time, np.array([place]))
        return best

    def _zoomed(
        self, best: Candidate, time: float, place: float, step: float, measure: Measure
    ) -> tuple[float, float | None]:
        """The best round near `place` to move `time` to; and the last step that mattered, if any did."""
        mattered = None
        while True:
            step = max(round(step), int(self.coordinates.period))
            places = np.clip(place + step * _OFFSETS, 1, self.coordinates.horizon)
            values, noise = measure(self._moved(best, time, places))
            if not np.ptp(values) > (_STEEP + noise) * abs(values[0]):
                return place, mattered
            place, mattered = places[values.argmin()], step
            if step == self.coordinates.period:
                return place, mattered
            step /= 3

    def _drawn_times(self, best: Candidate) -> np.ndarray:
        return self.generator.permutation(best.times[0, : self.coordinates.count])[:MOST_TIMES]

    def _spread_places(self) -> tuple[np.ndarray, np.ndarray]:
        """Rounds that are even in time or in log time, and then T + 1; and how far apart they are."""
        horizon, shift = self.coordinates.horizon, self.generator.random()
        count = np.clip(_ALL_PLACES // self.coordinates.count, _FEWEST_PLACES, self.places)
        logarithmic = count // (4 if self.precise else 2)
        even = horizon * (np.arange(count - logarithmic) + shift) / (count - logarithmic)
        early = horizon ** ((np.arange(logarithmic) + shift) / logarithmic)
        spacing = horizon / len(even)
        steps = [
            np.full(len(even), spacing),
            np.minimum(early * horizon ** (1 / logarithmic) / 2, spacing),
            [0],
        ]
        return np.concatenate([np.ceil(even), np.ceil(early), [horizon + 1]]), np.concatenate(steps)

    def _moved(self, best: Candidate, time: float, places: np.ndarray) -> Candidate:
        """A candidate for each place, which has that in the stead of `time`."""
        times, positions = (one.repeat(len(places), axis=0) for one in best)
        times[:, np.abs(best.times[0] - time).argmin()] = places
        return self.coordinates.whole(Candidate(times, positions))
