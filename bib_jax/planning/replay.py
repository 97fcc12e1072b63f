"""From a backtest: when it would have been best to retrain, and what to do from here on."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bib_jax.files.layout import without_totals
from bib_jax.files.table import Table
from bib_jax.files.tables import all_rows
from bib_jax.inputs import plain_checks
from bib_jax.planning.advice import Rule, best_rule, for_today
from bib_jax.planning.backtests import Backtest, read_backtest
from bib_jax.planning.forward import History, scored_rules
from bib_jax.planning.replay_report import Replay, Terms
from bib_jax.planning.solver import checked_allowance, spread

_FEWEST_PERIODS, _MOST_COUNTED, _MOST_CHOICES = 4, 5, 50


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
    choose: str | None = None,
) -> Replay:
    """Find the schedule that would have been best on past data, which may drift.

    The model that is trained through one period serves from the next. The mean loss over the periods served
    is minimised exactly, among the schedules that need no missing loss. That is hindsight: it bounds what
    any rule could have gained, and is not a forecast. With a cost, it also advises a rule that needs no
    hindsight, if one beats never retraining: a fixed spacing, which is judged from every model in the
    backtest, or else retraining when the loss rises. Whatever the rule, a model in service that has fallen
    far behind newer ones is to be retrained now. Print the result for a report.

    Args:
        backtest: a file or a data frame with the columns `trained`, `evaluated`, and a loss or a score; or
            a matrix, with `trained` and a column for each period. Periods are numbers, dates, or labels in
            the order in which they first appear.
        retrainings: the most that are allowed. A rule then spreads them over half as many periods as the
            backtest has. It may be left out if there is a cost.
        cost: of one retraining, in units of the loss summed over periods, or in money if there is a price.
        y: the column with the loss; by default the only one that could be.
        measure: `"loss"`, `"accuracy"` or `"score"`; by default as the name says, or a loss if it does
            not say. That is refused if older models would then be the better ones.
        decimal, where, sheet: as in `read_curve`.
        trained, evaluated: the columns with those periods.
        weight: the column with each period's size, or `"none"` for equal weights. It must be given if the
            table has such a column, and that would change the answer.
        launch: the period whose model is launched; by default the earliest.
        price: the money that one unit of loss costs in one period. Totals and gains are then in money.
        lag: the periods that pass before a retrained model serves.
        serving: the period through which the model now in service was trained.
        choose: a column, such as the months of history that a model was trained on. Each of its values has a
            backtest, and the result is for the one whose advice has the least loss plus costs.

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
    if choose is not None and not cost:
        raise ValueError("which backtest is the best depends on the cost of a retraining; give that")
    weighed_by = None if weight == "none" else weight
    wanted = [trained, evaluated, *filter(None, [y, choose])]
    table = all_rows(backtest, decimal, wanted, sheet).where(where or {})
    tables = {None: table} if choose is None else _by_value(table, choose)
    reads = [
        read_backtest(without_totals(one), y, measure, trained, evaluated, weighed_by, launch)
        for one in tables.values()
    ]
    reads = reads if choose is None else [read.within(reads) for read in reads]
    periods = len(reads[0].periods)
    terms = cost / price, plain_checks.integer("lag", lag, 0, periods - 1), retrainings
    histories = [
        History(
            one.losses,
            one.first_served,
            next(iter(one.sizes.values())) if weighed_by else np.ones(periods),
            *terms,
        )
        for one in reads
    ]
    can_try_rules = bool(cost) and periods >= _FEWEST_PERIODS + 2 * histories[0].lag

    def rule_for(history: History) -> Rule | None:
        return best_rule(history, price, len(reads)) if can_try_rules else None

    rules = list(map(rule_for, histories))
    choices = [] if choose is None else _choices(choose, list(tables), rules, price)
    place = list(tables).index(choices[0]["value"]) if choices else 0
    read, history, rule = reads[place], histories[place], rules[place]
    best = _best_in_hindsight(read, history)
    for name, sizes in read.sizes.items() if weight is None else ():
        weighted = dataclasses.replace(history, weights=sizes)
        hindsight = weighted.timeline().best(history.most, history.cost)
        if hindsight != best or _plan_of(rule_for(weighted)) != _plan_of(rule):
            raise ValueError(
                f"weighing each period by {name!r} would change the answer; give --weight {name}, or "
                "--weight none"
            )
    advice = rule and dataclasses.replace(rule.advice, chosen=list(tables)[place])
    in_service = None if serving is None else read.place_of("serving", serving)
    return Replay(
        **_in_hindsight(read, history, best, price),
        backtest=read,
        forward=scored_rules(read, history, price) if can_try_rules else None,
        advice=advice if advice is None or in_service is None else for_today(advice, history, in_service),
        lag=history.lag,
        choices=choices,
        terms=Terms(cost, price, retrainings, serving, choose),
    )


def _by_value(table: Table, name: str) -> dict[Any, Table]:
    """A table for each value of this column."""
    column = table.column(name, "--choose")
    texts = (table := table.filled([column])).distinct(column)
    if not 1 <= len(texts) <= _MOST_CHOICES:
        plain_checks.refuse(f"the number of values of {name!r}", len(texts), f"from 1 to {_MOST_CHOICES}")
    values: list[Any] = (
        [int(text) if text == str(int(text)) else text for text in texts]
        if all(map(str.isdecimal, texts))
        else texts
    )
    return {value: table.where({name: text}) for value, text in zip(values, texts, strict=True)}


def _choices(name: str, values: list[Any], rules: list[Rule | None], price: float) -> list[dict[str, Any]]:
    """`Replay.choices`."""
    known = {
        value: rule
        for value, rule in zip(values, rules, strict=True)
        if rule and np.isfinite(rule.period.value)
    }
    for value in (value for value in values if value not in known):
        raise ValueError(
            f"where {name!r} is {value!r}, the backtest has too few periods or losses to try the rules"
        )
    ranked = sorted(known.items(), key=lambda pair: pair[1].period.value)
    return [
        {
            "value": value,
            "rule": rule.advice.rule,
            "every": rule.advice.every,
            "per_period": price * rule.period.value,
            "is_close": bool(rule.period.less(ranked[0][1].period).lower_bound(0.025) <= 0),
        }
        for value, rule in ranked
    ]


def _plan_of(rule: Rule | None) -> tuple[str, int | None] | None:
    return rule and (rule.advice.rule, rule.advice.every)


def _in_hindsight(read: Backtest, history: History, best: list[int], price: float) -> dict[str, Any]:
    """The fields of a `Replay` that need hindsight."""
    periods = history.end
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
    counts = [
        {"retrainings": count, **row, "gain": price * periods * (never - row["mean_loss"])}
        for count, row in sorted(counted.items())
    ]
    even_share = (never - even) / gain if gain > 0 else np.nan
    return scored(best) | {"schedules": schedules, "even_share": even_share, "counts": counts}


def _best_in_hindsight(read: Backtest, history: History) -> list[int]:
    best = history.timeline().best(history.most, history.cost)
    if missing := read.missing:
        lacks = "no {!r} for trained {}, evaluated {}".format(read.measure.name, *missing[0])
        lacks += f", nor for {len(missing) - 1:,} more pairs" * (len(missing) > 1)
        if np.isnan(history.total(best)):
            raise ValueError(f"the backtest has {lacks}; every schedule that is allowed needs a missing one")
        warnings.warn(f"the backtest has {lacks}; this is the best schedule that needs none", stacklevel=3)
    return best


def _rivals(history: History, best: list[int]) -> dict[str, list[int]]:
    """None of them pays for a model that would come too late to serve."""
    models, periods = int((history.starts < history.end).sum()), history.end - history.lag
    fractions = np.arange(1, len(best) + 1) / (len(best) + 1)

    def after(served: np.ndarray) -> list[int]:
        return spread(np.interp(served, history.models[:models], np.arange(models)), models)

    always, even, geometric = list(range(1, models)), after(fractions * periods), after(periods**fractions)
    return {"best": best, "never": [], "always": always, "even": even, "geometric": geometric}
