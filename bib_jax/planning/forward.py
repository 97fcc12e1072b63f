"""Two rules that need no hindsight, scored on the second half of a backtest, and the advice that they earn.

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
    def starts(self) -> np.ndarray:
        """The period in which each model would go into service."""
        return np.append(self.models[0], np.minimum(self.models[1:] + self.lag, self.end))

    def split(self, period: int) -> tuple[Self, Self]:
        """The periods before this one, and those from it on, which start with the latest model."""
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


def best_spacing(history: History) -> int | None:
    """None if no spacing beats never retraining."""
    spacings = [None, *range(history.end - 1, 0, -1)]
    return spacings[
        np.nan_to_num([history.total(every(history, one)) for one in spacings], nan=np.inf).argmin()
    ]


def is_stale(history: History, row: int, periods: slice, periods_left: float) -> bool:
    """The reactive rule, on one model's losses in these periods. A loss's excess is its height above the
    least so far. The excesses must have added up to the cost, and be set to do so again."""
    losses = history.losses[row, periods]
    is_known = ~np.isnan(losses)
    excesses = (losses - np.fmin.accumulate(losses))[is_known]
    has_paid = excesses @ history.weights[periods][is_known] >= history.cost
    return bool(has_paid and excesses[-_RECENT:].mean() * periods_left >= history.cost)


def reacting(history: History) -> list[int]:
    """The reactive rule's schedule. It sees only the losses of the model in service."""
    schedule, starts = [0], history.starts
    for row in range(1, len(history.models)):
        seen, periods_left = slice(starts[schedule[-1]], history.models[row]), history.end - starts[row]
        if len(schedule) <= history.most and is_stale(history, schedule[-1], seen, periods_left):
            schedule.append(row)
    return schedule[1:]


def gain_margin(history: History, schedule: list[int]) -> float:
    """Half of a 95% interval for the gain on never retraining. Each period has its noise, and each model its
    luck, which lasts for as long as it serves."""
    serving, weights = history.serving(schedule), history.weights[history.models[0] :]
    gains = ((history.served([]) - history.served(schedule)) * weights)[serving > 0]
    if len(gains) < 2:
        return np.inf if len(gains) else 0.0
    # Neighbouring models differ by their luck, and by a steady gain that the median takes out.
    steps = np.ma.masked_invalid(np.diff(history.losses, axis=0)).mean(axis=1).compressed()
    luck = np.median(np.abs(steps - np.median(steps))) / (0.6745 * np.sqrt(2)) if len(steps) else 0.0
    lengths = np.bincount(serving, weights)[1:]
    noise = np.mean(np.diff(gains) ** 2) / 2  # From neighbours, since a gain that grows is no noise.
    variance = len(gains) * noise + luck**2 * (lengths @ lengths + lengths.sum() ** 2)
    return float(special.stdtrit(len(gains) - 1, 0.975) * np.sqrt(variance))


def scored_rules(read: Backtest, history: History, price: float) -> dict[str, dict[str, Any]]:
    """`Replay.forward`."""
    past, future = history.split((history.end + 1) // 2)
    spacing, skipped = best_spacing(past), len(history.models) - len(future.models)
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


@dataclasses.dataclass(frozen=True)
class Advice:
    """What to do from here on.

    Attributes:
        rule: `"periodic"` or `"reactive"`, whichever had the larger gain, of those whose gain was beyond
            doubt; or else `"never"`.
        every: for the periodic rule, its spacing in periods.
        retrain_now: whether the rule would retrain the model in service now; None if that was not named.
    """

    rule: str
    every: int | None
    retrain_now: bool | None


def advised(history: History, rules: dict[str, dict[str, Any]], serving: int | None) -> Advice:
    """`serving` is the row of the model in service, or the number of rows for one trained just now."""
    proven = [name for name in ("periodic", "reactive") if rules[name]["gain_interval"][0] > 0]
    rule = max(proven, key=lambda name: rules[name]["gain"], default="never")
    spacing = rules["periodic"]["every"] if rule == "periodic" else None
    if serving is None or rule == "never" or serving == len(history.models):
        return Advice(rule, spacing, None if serving is None else False)
    if spacing:
        return Advice(rule, spacing, bool(history.end - history.models[serving] >= spacing))
    # The future is taken to be as long as the half on which the rule was scored.
    return Advice(
        rule, None, is_stale(history, serving, slice(history.starts[serving], None), history.end // 2)
    )
