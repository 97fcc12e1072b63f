"""When it would have been best to retrain, from a backtest."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bib_jax.planning.backtests import Backtest, read_backtest
from bib_jax.planning.solver import Timeline, checked_allowance, spread


@dataclasses.dataclass(frozen=True)
class Replay:
    """The result of `replay_retraining`.

    Attributes:
        trained: the periods after which it was best to retrain.
        mean_loss: the loss of that schedule, averaged over the periods served.
        schedules: the `trained` and `mean_loss` of that schedule, under `"best"`, and of `"never"`,
            `"always"`, `"even"` and `"geometric"`. The last two have as many retrainings as the best.
        even_share: how much of the best schedule's gain over never retraining even spacing gets, or NaN if
            there is no gain.
        mean: `mean_loss` in the file's own terms, so a score if it has one. Each schedule has one too. Both
            are NaN for a schedule that needs a missing loss.
        backtest: the `losses` of its `models` in its `periods`, and the `meaning` of a loss.
    """

    trained: list[Any]
    mean_loss: float
    schedules: dict[str, dict[str, Any]]
    even_share: float
    backtest: Backtest = dataclasses.field(repr=False)
    mean: float = np.nan


def replay_retraining(
    backtest: str | Path | pd.DataFrame,
    *,
    retrainings: int | None = None,
    cost: float = 0.0,
    y: str | None = None,
    measure: str | None = None,
    decimal: str | None = None,
    where: Mapping[str, Any] | None = None,
    trained: str = "trained",
    evaluated: str = "evaluated",
    weight: str | None = None,
    launch: Any = None,
    sheet: str | None = None,
) -> Replay:
    """Find the schedule that would have been best on past data, which may drift.

    The model that is trained through one period serves from the next. The mean loss over the periods served
    is minimised exactly, among the schedules that need no missing loss. That is hindsight: it bounds what
    any rule could have gained, and is not a forecast.

    Args:
        backtest: a file or a data frame with the columns `trained`, `evaluated`, and a loss or a score; or
            a matrix, with `trained` and a column for each period. Periods are numbers, dates, or labels in
            the order in which they first appear.
        retrainings: the most that are allowed. It may be left out if there is a cost.
        cost: of one retraining, in units of the loss summed over periods.
        y: the column with the loss; by default the only one that could be.
        measure: `"loss"`, `"accuracy"` or `"score"`; by default as the name says. A name that does not say
            is taken for a loss, and refused if older models would then be the better ones.
        decimal, where, sheet: as in `read_curve`.
        trained, evaluated: the columns with those periods.
        weight: the column with each period's size, or `"none"` for equal weights. It must be given if the
            table has such a column, and that would change the answer.
        launch: the period whose model is launched; by default the earliest.

    Returns:
        A `Replay`, with `trained` and `mean_loss`.

    Examples:
        >>> import pandas as pd
        >>> rows = [(i, j, 1.0 if i < 3 < j else 0.1) for i in range(6) for j in range(i + 1, 7)]
        >>> backtest = pd.DataFrame(rows, columns=["trained", "evaluated", "loss"])
        >>> replay = bib.replay_retraining(backtest, retrainings=2)
        >>> replay.trained, round(replay.mean_loss, 3), round(replay.schedules["never"]["mean_loss"], 3)
        ([3], 0.1, 0.55)
    """
    retrainings, cost = checked_allowance(retrainings, cost)
    weighed_by = None if weight == "none" else weight
    read = read_backtest(backtest, y, measure, decimal, where, trained, evaluated, weighed_by, launch, sheet)
    models, periods = read.losses.shape
    timeline = _timeline(read, next(iter(read.sizes.values())) if weighed_by else np.ones(periods))
    best = timeline.best(retrainings, cost)
    if missing := read.missing:
        lacks = "no {!r} for trained {}, evaluated {}".format(read.name, *missing[0])
        lacks += f", nor for {len(missing) - 1:,} more pairs" * (len(missing) > 1)
        if not np.isfinite(timeline.total(best)):
            raise ValueError(f"the backtest has {lacks}; every schedule that is allowed needs a missing one")
        warnings.warn(f"the backtest has {lacks}; this is the best schedule that needs none", stacklevel=2)
    for name, sizes in read.sizes.items() if weight is None else ():
        if _timeline(read, sizes).best(retrainings, cost) != best:
            raise ValueError(
                f"weighing each period by {name!r} would change the answer; give --weight {name}, or "
                "--weight none"
            )
    fractions = np.arange(1, len(best) + 1) / (len(best) + 1)

    def after(served: np.ndarray) -> list[int]:
        return spread(np.interp(served, read.first_served, np.arange(models)), models)

    rivals = {
        "best": best,
        "never": [],
        "always": list(range(1, models)),
        "even": after(fractions * periods),
        "geometric": after(periods**fractions),
    }
    schedules: dict[str, dict[str, Any]] = {}
    for name, places in rivals.items():
        loss = float(np.nan_to_num(timeline.total(places) / periods, posinf=np.nan))
        mean = loss if read.ceiling is None else read.ceiling - loss
        schedules[name] = {"trained": [read.models[one] for one in places], "mean_loss": loss, "mean": mean}
    gains = {
        name: schedules["never"]["mean_loss"] - schedules[name]["mean_loss"] for name in ("even", "best")
    }
    share = gains["even"] / gains["best"] if gains["best"] > 0 else np.nan
    return Replay(**schedules["best"], schedules=schedules, even_share=share, backtest=read)


def _timeline(read: Backtest, weights: np.ndarray) -> Timeline:
    models, periods = read.losses.shape
    is_served = np.arange(periods) >= read.first_served[:, None]
    losses = np.where(is_served, np.nan_to_num(read.losses * weights, nan=np.inf), 0)
    # so_far[i, j] is model i's loss from its first period until model j takes over.
    so_far = np.cumsum(np.pad(losses, ((0, 0), (1, 0))), axis=1)[:, [*read.first_served, periods]]
    return Timeline(lambda i, j: so_far[i, j], models)
