"""Two rules that need no hindsight, scored on the second half of a backtest.

Here a period is its place among those served, from 0. A model is known by the period that it could serve
first, so model p was trained through period p − 1, and model 0 is the one launched.
"""

import dataclasses
from typing import Any, Self

import numpy as np
from scipy import special

from bib_jax.planning.backtests import Backtest
from bib_jax.planning.solver import Timeline

_RECENT = 3


@dataclasses.dataclass(frozen=True)
class History:
    """The `losses` of some `models` in each period, the periods' `weights`, and the terms of a retraining:
    its `cost`, the `lag` before its model serves, and the `most` that are allowed.

    A schedule is a list of rows of `losses`. Row 0 serves from period `models[0]`, at no cost.
    """

    losses: np.ndarray
    models: np.ndarray
    weights: np.ndarray
    cost: float
    lag: int
    most: int

    @property
    def end(self) -> int:
        return len(self.weights)

    @property
    def ahead(self) -> int:
        """The periods that a model trained today is taken to serve: as many as the rules are tried on."""
        return self.end // 2

    @property
    def starts(self) -> np.ndarray:
        """The period in which each model would go into service."""
        return np.append(self.models[0], np.minimum(self.models[1:] + self.lag, self.end))

    def halves(self) -> tuple[Self, Self]:
        """The first half of the periods, and the second, which starts with the latest model."""
        period = (self.end + 1) // 2
        before, latest = self.models < period, np.searchsorted(self.models, period, "right") - 1
        past = {
            "losses": self.losses[before, :period],
            "models": self.models[before],
            "weights": self.weights[:period],
        }
        future = {"losses": self.losses[latest:], "models": np.append(period, self.models[latest + 1 :])}
        return dataclasses.replace(self, **past), dataclasses.replace(self, **future)  # type: ignore[arg-type]

    def timeline(self) -> Timeline:
        """For the best schedule in hindsight."""
        is_served = np.arange(self.end) >= self.starts[:, None]
        losses = np.where(is_served, np.nan_to_num(self.losses * self.weights, nan=np.inf), 0)
        # so_far[i, j] is model i's loss from its first period until model j takes over.
        so_far = np.cumsum(np.pad(losses, ((0, 0), (1, 0))), axis=1)[:, [*self.starts, self.end]]
        return Timeline(lambda i, j: so_far[i, j], len(self.models))

    def serving(self, schedule: list[int]) -> np.ndarray:
        """The row in service in each period."""
        rows = np.array([0, *schedule])
        return np.repeat(rows, np.diff(self.starts[rows], append=self.end))

    def served(self, schedule: list[int]) -> np.ndarray:
        """The loss in each period."""
        return self.losses[self.serving(schedule), np.arange(self.models[0], self.end)]

    def total(self, schedule: list[int]) -> float:
        """With its costs; NaN if it needs a missing loss."""
        return float(self.served(schedule) @ self.weights[self.models[0] :] + self.cost * len(schedule))


def every(history: History, spacing: int | None) -> list[int]:
    """The periodic rule: retrain once this many periods have passed since the last time, or never."""
    schedule = [0]
    while spacing and len(schedule) <= history.most:
        row = int(np.searchsorted(history.models, history.models[schedule[-1]] + spacing))
        if row == len(history.models) or history.starts[row] == history.end:
            break
        schedule.append(row)
    return schedule[1:]


def best_spacing(history: History, shortest: int) -> int | None:
    """None if no spacing beats never retraining."""
    spacings = [None, *range(history.end - 1, shortest - 1, -1)]
    return spacings[
        np.nan_to_num([history.total(every(history, one)) for one in spacings], nan=np.inf).argmin()
    ]


def spread_over(periods: int, retrainings: int) -> int:
    """The shortest spacing at which so many retrainings last for so many periods."""
    return max(-(-periods // (retrainings + 1)), 1)


def is_stale(history: History, row: int, periods: slice, periods_left: float) -> bool:
    """The reactive rule, on one model's losses in these periods. A loss's excess is its height above the
    least so far. The excesses must have added up to the cost, and be set to do so again."""
    losses = history.losses[row, periods]
    is_known = ~np.isnan(losses)
    excesses = (losses - np.fmin.accumulate(losses))[is_known]
    has_paid = excesses @ history.weights[periods][is_known] >= history.cost
    return bool(has_paid and excesses[-_RECENT:].mean() * periods_left >= history.cost)


def reacting(history: History) -> list[int]:
    """The reactive rule's schedule. It sees only the losses of the model in service, and keeps each model
    long enough for its budget to last."""
    schedule, starts = [0], history.starts
    for row in range(1, len(history.models)):
        seen, periods_left = slice(starts[schedule[-1]], history.models[row]), history.end - starts[row]
        since, left = history.models[schedule[-1]], history.most + 1 - len(schedule)
        may_retrain = left > 0 and history.models[row] - since >= spread_over(history.end - since, left)
        if may_retrain and is_stale(history, schedule[-1], seen, periods_left):
            schedule.append(row)
    return schedule[1:]


def gain_margin(history: History, schedule: list[int], doubt: float = 0.025) -> float:
    """How far the gain on never retraining may be too high, but for this `doubt`. Each period has its noise,
    and each model its luck, which lasts for as long as it serves."""
    serving, weights = history.serving(schedule), history.weights[history.models[0] :]
    gains = ((history.served([]) - history.served(schedule)) * weights)[serving > 0]
    if len(gains) < 2:
        return np.inf if len(gains) else 0.0
    luck, lengths = _luck(history), np.bincount(serving, weights)[1:]
    noise = np.mean(np.diff(gains) ** 2) / 2  # From neighbours, since a gain that grows is no noise.
    variance = len(gains) * noise + luck**2 * (lengths @ lengths + lengths.sum() ** 2)
    return float(special.stdtrit(len(gains) - 1, 1 - doubt) * np.sqrt(variance))


def _luck(history: History) -> float:
    """The deviation of a model's own level. Neighbouring models differ by that, and by a steady gain."""
    steps = np.ma.masked_invalid(np.diff(history.losses, axis=0)).mean(axis=1)
    return _deviation(steps.compressed()) / np.sqrt(2)


def _deviation(values: np.ndarray) -> float:
    """From medians, so that neither a steady trend nor a few breaks count."""
    return float(np.median(np.abs(values - np.median(values))) / 0.6745) if len(values) else 0.0


def _gaps(history: History, row: int) -> tuple[np.ndarray, float]:
    """This model's loss less the newest model's, in each period that has both; and one such gap's noise."""
    periods = np.arange(history.end)
    newest = np.searchsorted(history.models, periods, "right") - 1
    gaps = history.losses[row] - history.losses[newest, periods]
    # Differences between models, and then between periods, leave the noise of four losses.
    twice = np.ma.masked_invalid(np.diff(np.diff(history.losses, axis=0))).compressed()
    return gaps[(newest > row) & ~np.isnan(gaps)], np.sqrt(_deviation(twice) ** 2 / 2 + _luck(history) ** 2)


def keeps_up(history: History, row: int, periods: int) -> bool:
    """Whether this model is surely so near the newest that a retraining cannot pay in so many periods."""
    gaps, deviation = _gaps(history, row)
    if len(gaps) < _RECENT or np.isnan(history.losses[row, -1]):
        return False
    margin = special.stdtrit(history.end - 1, 0.99) * deviation / np.sqrt(_RECENT)
    return bool((max(gaps[-_RECENT:].mean(), gaps[-1]) + margin) * periods < history.cost)


def shortfall(history: History, row: int) -> float:
    """How much more than the newest model this one has lately lost in a period.

    It is 0 unless that is beyond chance, and would pay for a retraining. The last period alone shows a sudden
    break, and the last three a slow drift.
    """
    gaps, deviation = _gaps(history, row)
    for recent in (gaps[-1:], gaps[-_RECENT:]) if len(gaps) else ():
        margin = special.stdtrit(history.end - 1, 0.99) * deviation / np.sqrt(len(recent))
        least_gain = min(recent.mean() - margin, gaps[-1])  # A gap that has closed is no reason.
        if least_gain * history.ahead >= history.cost:
            return float(recent.mean())
    return 0.0


def scored_rules(read: Backtest, history: History, price: float) -> dict[str, dict[str, Any]]:
    """`Replay.forward`."""
    past, future = history.halves()
    spacing = best_spacing(past, spread_over(history.ahead, history.most))
    skipped = len(history.models) - len(future.models)
    schedules = {
        "periodic": every(future, spacing),
        "reactive": reacting(future),
        "never": [],
        "hindsight": future.timeline().best(history.most, history.cost),
    }
    gains = {name: future.total([]) - future.total(schedule) for name, schedule in schedules.items()}
    rows = {}
    for name, schedule in schedules.items():
        margin = gain_margin(future, schedule)
        rows[name] = {
            "trained": [read.models[skipped + row] for row in schedule],
            "total": price * future.total(schedule),
            "gain": price * gains[name],
            "gain_interval": (price * (gains[name] - margin), price * (gains[name] + margin)),
            "share": gains[name] / gains["hindsight"] if gains["hindsight"] > 0 else np.nan,
            "losses": future.served(schedule).tolist(),
        }
    rows["periodic"]["every"] = spacing
    return rows
