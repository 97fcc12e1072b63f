"""The result of replaying a backtest, and the report that it prints as."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from bib_jax.files.escaping import printable
from bib_jax.files.text_tables import cell, few, table_lines
from bib_jax.planning.advice import Advice
from bib_jax.planning.backtests import Backtest
from bib_jax.planning.forward import spread_over

_RIVALS = {
    "best": "best in hindsight",
    "never": "never retrain",
    "always": "always retrain",
    "even": "even spacing",
    "geometric": "geometric spacing",
}
_TODAY = {
    "behind": "Retrain now.\nIt has lately lost {behind} a period more than the newest model.",
    "due": "Retrain now.",
    "risen": "Keep it for now.\nIts loss is above its best, but no newer model has yet done enough better. "
    "Ask again after the next period.",
    "sound": "Keep it for now.",
    "unmeasured": "The backtest lacks its loss in the last period, so it cannot say whether to keep it.",
}


class Terms(NamedTuple):
    """The arguments of `replay_retraining` that the report speaks of."""

    cost: float
    price: float
    retrainings: int
    serving: Any
    choose: str | None


@dataclasses.dataclass(frozen=True, repr=False)
class Replay:
    """The result of `replay_retraining`. It prints as a report.

    Attributes:
        advice: with a cost, what to do from here on: the `rule`, its spacing `every`, its `gain` with a
            lower bound `least_gain`, `retrain_now` with its `reason`, and with `choose` the value `chosen`.
        choices: with `choose`, a row for each `value`, the best first: its `rule` and `every`, the loss plus
            costs `per_period` under that, and whether it `is_close` to the best, within noise.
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
        terms: the `cost`, `price`, `retrainings`, `serving` and `choose` that were given.
    """

    trained: list[Any]
    mean_loss: float
    schedules: dict[str, dict[str, Any]]
    even_share: float
    backtest: Backtest
    mean: float
    counts: list[dict[str, Any]]
    forward: dict[str, dict[str, Any]] | None
    advice: Advice | None
    lag: int
    choices: list[dict[str, Any]]
    terms: Terms

    def __repr__(self) -> str:
        return "\n".join(_report(self))


def _report(made: Replay) -> Iterator[str]:
    unit = printable(f"{made.backtest.meaning}, summed over periods") if made.terms.price == 1 else "money"
    if made.advice and made.forward:
        yield from _advice(made, made.advice, made.forward)
        yield from _choices(made) if made.choices else ()
        yield from _trial(made, made.forward, unit)
    elif made.forward:
        yield "The backtest lacks losses that are needed to try the rules, so there is no advice.\n"
    elif made.terms.cost:
        at_lag = " with this lag" if made.lag else ""
        yield f"There are too few periods to try a rule on{at_lag}, so there is no advice.\n"
    yield from _hindsight(made, unit)


def _advice(made: Replay, advice: Advice, rules: dict[str, dict[str, Any]]) -> Iterator[str]:
    cost, price, most, serving, choose = made.terms
    loss, ahead = printable(made.backtest.meaning), len(rules["never"]["losses"])
    plan = {
        "periodic": f"retrain {_every(advice.every)}.",
        "reactive": "retrain when the loss calls for it.\n"
        f"In each period, note how far the loss ({loss}) is above the least that this model has had.\n"
        f"Retrain once those excesses add up to {cell(cost / price)}, if the last three average "
        f"{cell(cost / price / ahead)} or more.",
        "never": "do not retrain by rule.",
    }
    chosen = printable(f"use {choose} = {advice.chosen}, and ") if choose else ""
    yield f"From here on: {chosen}{plan[advice.rule]}"
    if advice.rule == "reactive" and (shortest := spread_over(ahead, most)) > 1:
        yield f"Keep each model for at least {shortest} periods, so that the retrainings last."
    yield _sureness(advice, is_chosen=len(made.choices) > 1)
    if serving is None:
        yield "To learn whether to retrain the model in service now, name it with --serving PERIOD."
    else:
        now = _TODAY[str(advice.reason)].format(behind=cell((advice.behind or 0) * price))
        yield f"{printable(f'The model trained through {serving} is in service.')} {now}"
    if price == 1 and cost > abs(rules["never"]["total"]):
        yield "One retraining costs more than all the loss in the trial. If that is money, give --price too."


def _every(spacing: int | None) -> str:
    return "every period" if spacing == 1 else f"every {spacing} periods"


def _sureness(advice: Advice, is_chosen: bool) -> str:
    if advice.rule == "never":
        return "No rule beat never retraining by more than chance could, though a small gain may be unseen."
    evidence = "Over every start in the backtest" if advice.rule == "periodic" else "In the trial below"
    caveat = (
        "it was picked as the best" if advice.rule == "periodic" or is_chosen else "the past is no promise"
    )
    return (
        f"{evidence}, that gained {cell(advice.gain)} in {advice.periods} periods after its costs, and with "
        f"{100 * advice.confidence:.3g}% confidence over {cell(advice.least_gain)}; {caveat}, so expect "
        "somewhat less."
    )


def _choices(made: Replay) -> Iterator[str]:
    rules = {"reactive": "when the loss calls for it", "never": "never"}
    yield ""
    yield from table_lines(
        [
            {
                str(made.terms.choose): row["value"],
                "retrain": rules.get(row["rule"]) or _every(row["every"]),
                "loss plus costs, a period": row["per_period"],
                "beside the best": "" if not place else "within noise" if row["is_close"] else "worse",
            }
            for place, row in enumerate(made.choices)
        ]
    )


def _trial(made: Replay, rules: dict[str, dict[str, Any]], unit: str) -> Iterator[str]:
    first = made.backtest.periods[-len(rules["never"]["losses"])]
    tried = (
        f"In one trial, the rules were followed from {first} on, with a fresh model and without hindsight."
    )
    yield from ("", printable(tried), f"Totals are in {unit}.", "")
    spacing = rules["periodic"]["every"]
    names = {
        "periodic": f"periodic, every {spacing}" if spacing else "periodic, not worth it",
        "reactive": "reactive",
    }
    yield from table_lines(
        [
            {
                "rule": names.get(name) or _RIVALS["best" if name == "hindsight" else name],
                "retrain after": few(row["trained"]),
                "total with costs": row["total"],
                "gain": row["gain"],
                "95% interval": " to ".join(map(cell, row["gain_interval"]))
                if name in names and math.isfinite(row["gain_interval"][0])
                else None,
                "share": None if math.isnan(row["share"]) else f"{row['share']:.0%}",
            }
            for name, row in rules.items()
        ]
    )
    yield ""


def _hindsight(made: Replay, unit: str) -> Iterator[str]:
    cost, lag = made.terms.cost / made.terms.price, made.lag
    read, measure = made.backtest, made.backtest.measure
    served = f"{len(read.periods):,} periods, {read.periods[0]} to {read.periods[-1]}"
    yield printable(f"The model trained through {read.models[0]} is launched, and {served}, are served.")
    serves_from = f"{lag + 1} periods later" if lag else "the next"
    yield f"A model that is trained through one period serves from {serves_from}.\n"
    rows = []
    for name, schedule in made.schedules.items():
        trained = "every period" if name == "always" else few(schedule["trained"])
        row = {
            "schedule": _RIVALS[name],
            "retrain after": trained,
            f"mean of {read.meaning}": schedule["mean_loss"],
        }
        if measure.ceiling is not None:
            row[f"mean of {measure.name}"] = schedule["mean"]
        if cost:
            row["with costs"] = schedule["mean_loss"] + cost * len(schedule["trained"]) / len(read.periods)
        rows.append(row)
    yield from table_lines(rows)
    if missing := len(read.missing):
        yield f"\nLosses that are missing: {missing:,}. Only the schedules that need none were considered."
    if math.isnan(made.schedules["never"]["mean_loss"]):
        return
    yield f"\nThe most that each number of retrainings could have gained, in {unit}:\n"
    yield from table_lines(
        [
            {
                "retrainings": row["retrainings"],
                "after": few(row["trained"]),
                "gain before costs": row["gain"],
            }
            for row in made.counts
        ]
    )
    yield "\nThat is hindsight: it was chosen knowing every loss, so expect less in future."
    if not made.trained:
        yield f"No retraining {'was worth its cost' if cost else 'that was allowed would have helped'}."
    elif not cost and not math.isnan(made.even_share):
        share = f"{made.even_share:.0%}" if made.even_share > 0 else "none"
        yield f"Even spacing needs no hindsight, and gets {share} of the best schedule's gain."
        yield "For advice on what to do now, give the --cost of a retraining."
