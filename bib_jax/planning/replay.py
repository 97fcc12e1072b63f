"""From a backtest: when it would have been best to retrain, and what to do from here on."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bib_jax.model import plain_checks
from bib_jax.planning.backtests import Backtest, read_backtest
from bib_jax.planning.forward import Advice, History, advised, scored_rules
from bib_jax.planning.solver import checked_allowance, spread

_FEWEST_PERIODS, _MOST_COUNTED = 4, 5


@dataclasses.dataclass(frozen=True)
class Replay:
    """The result of `replay_retraining`.

    Attributes:
        advice: with a cost, what to do from here on: the `rule`, its spacing `every`, and `retrain_now`
            with its `reason`.
        forward: with a cost, the second half of the backtest under the rules `"periodic"` and `"reactive"`,
            and under `"never"` and `"hindsight"`. Each has `trained`; its `total` with costs; its `gain` on
            never retraining, with a 95% `gain_interval`; its `share` of hindsight's gain; and the `losses`
            in each period. This and `advice` are None if fewer than 4 + 2 · `lag` periods are served.
            `advice` is None too if missing losses leave the rules untried.
        counts: for a few numbers of `retrainings`, the best `trained`, its `mean_loss`, and its `gain` in
            total on never retraining, before costs.
        trained: the periods after which it was best to retrain.
        mean_loss: the loss of that schedule, averaged over the periods served.
        schedules: the `trained`, `mean_loss` and `losses` of that schedule, under `"best"`, and of
            `"never"`, `"always"`, `"even"` and `"geometric"`. The last two have as many retrainings as the
            best.
        even_share: how much of the best schedule's gain over never retraining even spacing gets, or NaN if
            there is no gain.
        mean: `mean_loss` in the file's own terms, so a score if it has one. Each schedule has one too. Both
            are NaN for a schedule that needs a missing loss.
        backtest: the `losses` of its `models` in its `periods`, and the `meaning` of a loss.
        lag: the periods before a retrained model serves.
    """

    trained: list[Any]
    mean_loss: float
    schedules: dict[str, dict[str, Any]]
    even_share: float
    backtest: Backtest = dataclasses.field(repr=False)
    mean: float = np.nan
    counts: list[dict[str, Any]] = dataclasses.field(default_factory=list, repr=False)
    forward: dict[str, dict[str, Any]] | None = dataclasses.field(default=None, repr=False)
    advice: Advice | None = None
    lag: int = dataclasses.field(default=0, repr=False)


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
    price: float = 1.0,
    lag: int = 0,
    serving: Any = None,
) -> Replay:
    """Find the schedule that would have been best on past data, which may drift.

    The model that is trained through one period serves from the next. The mean loss over the periods served
    is minimised exactly, among the schedules that need no missing loss. That is hindsight: it bounds what
    any rule could have gained, and is not a forecast. With a cost, two rules that need no hindsight are also
    scored on the second half, and one is advised if it beat never retraining. Whatever the rule, a model in
    service that has fallen far behind newer ones is to be retrained now.

    Args:
        backtest: a file or a data frame with the columns `trained`, `evaluated`, and a loss or a score; or
            a matrix, with `trained` and a column for each period. Periods are numbers, dates, or labels in
            the order in which they first appear.
        retrainings: the most that are allowed. It may be left out if there is a cost.
        cost: of one retraining, in units of the loss summed over periods, or in money if there is a price.
        y: the column with the loss; by default the only one that could be.
        measure: `"loss"`, `"accuracy"` or `"score"`; by default as the name says. A name that does not say
            is taken for a loss, and refused if older models would then be the better ones.
        decimal, where, sheet: as in `read_curve`.
        trained, evaluated: the columns with those periods.
        weight: the column with each period's size, or `"none"` for equal weights. It must be given if the
            table has such a column, and that would change the answer.
        launch: the period whose model is launched; by default the earliest.
        price: the money that one unit of loss costs in one period. Totals and gains are then in money.
        lag: the periods that pass before a retrained model serves.
        serving: the period through which the model now in service was trained.

    Returns:
        A `Replay`, with `trained` and `mean_loss`; and with a cost, `advice` and `forward`.

    Examples:
        >>> import pandas as pd
        >>> rows = [(i, j, 1.0 if i < 3 < j else 0.1) for i in range(6) for j in range(i + 1, 7)]
        >>> backtest = pd.DataFrame(rows, columns=["trained", "evaluated", "loss"])
        >>> replay = bib.replay_retraining(backtest, retrainings=2)
        >>> replay.trained, round(replay.mean_loss, 3), round(replay.schedules["never"]["mean_loss"], 3)
        ([3], 0.1, 0.55)
    """
    retrainings, cost = checked_allowance(retrainings, cost)
    price = plain_checks.number("price", price, 0, 1e30, above=True)
    if serving is not None and not cost:
        raise ValueError(
            "whether to retrain the model in service depends on the cost of a retraining; give that"
        )
    weighed_by = None if weight == "none" else weight
    read = read_backtest(backtest, y, measure, decimal, where, trained, evaluated, weighed_by, launch, sheet)
    periods = len(read.periods)
    weights = next(iter(read.sizes.values())) if weighed_by else np.ones(periods)
    terms = cost / price, plain_checks.integer("lag", lag, 0, periods - 1), retrainings
    history = History(read.losses, read.first_served, weights, *terms)
    best = _best_in_hindsight(read, history, ask_for_weights=weight is None)
    timeline = history.timeline()

    def scored(schedule: list[int]) -> dict[str, Any]:
        loss = float(np.nan_to_num(timeline.total(schedule) / periods, posinf=np.nan))
        return {
            "trained": [read.models[one] for one in schedule],
            "mean_loss": loss,
            "mean": read.measure.flipped(loss),
        }

    rivals = _rivals(history, best)
    schedules = {name: scored(one) | {"losses": history.served(one).tolist()} for name, one in rivals.items()}
    never, even = (schedules[name]["mean_loss"] for name in ("never", "even"))
    gain = never - schedules["best"]["mean_loss"]
    counted = {
        len(one): scored(one)
        for one in [*(timeline.best(most, 0) for most in range(_MOST_COUNTED + 1)), best]
    }
    can_try_rules = periods >= _FEWEST_PERIODS + 2 * history.lag
    forward = scored_rules(read, history, price) if cost and can_try_rules else None
    in_service = None if serving is None else read.place_of("serving", serving)
    return Replay(
        **scored(best),
        schedules=schedules,
        even_share=(never - even) / gain if gain > 0 else np.nan,
        backtest=read,
        counts=[
            {"retrainings": count, **row, "gain": price * periods * (never - row["mean_loss"])}
            for count, row in sorted(counted.items())
        ],
        forward=forward,
        advice=advised(history, forward, in_service) if forward else None,
        lag=history.lag,
    )


def _best_in_hindsight(read: Backtest, history: History, ask_for_weights: bool) -> list[int]:
    best = history.timeline().best(history.most, history.cost)
    if missing := read.missing:
        lacks = "no {!r} for trained {}, evaluated {}".format(read.measure.name, *missing[0])
        lacks += f", nor for {len(missing) - 1:,} more pairs" * (len(missing) > 1)
        if np.isnan(history.total(best)):
            raise ValueError(f"the backtest has {lacks}; every schedule that is allowed needs a missing one")
        warnings.warn(f"the backtest has {lacks}; this is the best schedule that needs none", stacklevel=3)
    for name, sizes in read.sizes.items() if ask_for_weights else ():
        if dataclasses.replace(history, weights=sizes).timeline().best(history.most, history.cost) != best:
            raise ValueError(
                f"weighing each period by {name!r} would change the answer; give --weight {name}, or "
                "--weight none"
            )
    return best


def _rivals(history: History, best: list[int]) -> dict[str, list[int]]:
    """None of them pays for a model that would come too late to serve."""
    models, periods = int((history.starts < history.end).sum()), history.end - history.lag
    fractions = np.arange(1, len(best) + 1) / (len(best) + 1)

    def after(served: np.ndarray) -> list[int]:
        return spread(np.interp(served, history.models[:models], np.arange(models)), models)

    always, even, geometric = list(range(1, models)), after(fractions * periods), after(periods**fractions)
    return {"best": best, "never": [], "always": always, "even": even, "geometric": geometric}
