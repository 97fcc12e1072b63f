"""What a backtest advises: a rule for the future, and whether to retrain the model in service now."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from bib_jax.planning.ageing import Ageing, Estimate
from bib_jax.planning.forward import (
    History,
    gain_margin,
    is_stale,
    keeps_up,
    reacting,
    shortfall,
    spread_over,
)

_PERIODIC_DOUBT, _REACTIVE_DOUBT = 0.1, 0.025
"""The chance that a rule's true gain lies below its bound."""


@dataclasses.dataclass(frozen=True)
class Advice:
    """What to do from here on.

    Attributes:
        rule: `"periodic"` or `"reactive"`, if its gain on never retraining was beyond doubt; or `"never"`.
        every: for the periodic rule, its spacing in periods.
        retrain_now: whether to retrain the model in service now; None if it was not named, or
            is `"unmeasured"` in the last period.
        reason: why, or why not. It is `"behind"` if newer models do so much better that one retraining pays,
            whatever the rule, and `"due"` if the rule calls for one. A model to keep has `"sound"`, or
            `"risen"` if its loss has risen, but nothing yet shows that retraining would help.
        behind: for `"behind"`, how far its loss has lately been above the newest model's.
        gain, periods: what the rule gained on never retraining, after its costs, in so many periods.
        least_gain, confidence: a bound that the true gain exceeds, and with what probability. That holds for
            each spacing by itself, so it flatters the one that looked best.
        chosen: with `choose`, the value whose backtest this is.
    """

    rule: str
    every: int | None
    retrain_now: bool | None = None
    reason: str | None = None
    behind: float | None = None
    gain: float = 0.0
    periods: int = 0
    least_gain: float = 0.0
    confidence: float = 1 - _PERIODIC_DOUBT
    chosen: Any = None


class Rule(NamedTuple):
    """The `advice`, apart from the model in service; and the loss plus costs in a `period` under it."""

    advice: Advice
    period: Estimate


def best_rule(history: History, price: float, rivals: int = 1) -> Rule | None:
    """Several `rivals`, of which one backtest will be chosen, share the doubt among them. There is no rule
    if missing losses left one untried, and the other did not pass."""
    ageing = Ageing(history.losses, history.models, history.weights)
    periods, doubt = len(ageing.ages), _PERIODIC_DOUBT / rivals
    never = ageing.total(ageing.periodic(None, history.lag)[0])
    gains = _periodic_gains(ageing, history)
    proven = [spacing for spacing, gain in gains.items() if gain.lower_bound(doubt) > 0]
    spacing = max(proven, key=lambda spacing: gains[spacing].value, default=None)

    def rule(advice: Advice, gain: Estimate) -> Rule:
        total = never.less(gain)
        return Rule(advice, Estimate(total.value / periods, total.influences / periods))

    if spacing:
        gain = gains[spacing]
        bound: dict[str, Any] = {"least_gain": price * gain.lower_bound(doubt), "confidence": 1 - doubt}
        return rule(Advice("periodic", spacing, gain=price * gain.value, periods=periods, **bound), gain)
    future, doubt = history.halves()[1], _REACTIVE_DOUBT / rivals
    schedule = reacting(future)
    gained = future.total([]) - future.total(schedule)
    if (least := gained - gain_margin(future, schedule, doubt)) > 0:
        bound = {"least_gain": price * least, "confidence": 1 - doubt}
        advice = Advice("reactive", None, gain=price * gained, periods=history.ahead, **bound)
        return rule(advice, Estimate(gained * periods / history.ahead, 0 * never.influences))
    if np.isnan(gained) or (gains and np.isnan([gain.value for gain in gains.values()]).all()):
        return None
    advice = Advice("never", None, periods=periods, confidence=1 - _PERIODIC_DOUBT / rivals)
    return rule(advice, Estimate(0.0, 0 * never.influences))


def _periodic_gains(ageing: Ageing, history: History) -> dict[int, Estimate]:
    """For each spacing that the budget allows, its gain on never retraining, after costs."""
    never, gains = ageing.periodic(None, history.lag)[0], {}
    for spacing in range(spread_over(len(never), history.most), len(never) - history.lag):
        served, retrainings = ageing.periodic(spacing, history.lag)
        gain = ageing.total(never - served)
        gains[spacing] = gain._replace(value=gain.value - history.cost * retrainings)
    return gains


def for_today(advice: Advice, history: History, serving: int) -> Advice:
    """`serving` is the row of the model in service, or the number of rows for one trained just now."""

    def decided(retrain_now: bool | None, reason: str, behind: float | None = None) -> Advice:
        return dataclasses.replace(advice, retrain_now=retrain_now, reason=reason, behind=behind)

    if serving == len(history.models):
        return decided(False, "sound")
    # The rules were tried from a fresh model, so they say nothing of one that is out of date already.
    if behind := shortfall(history, serving):
        return decided(True, "behind", behind)
    has_risen = is_stale(history, serving, slice(history.starts[serving], None), history.ahead)
    age = history.end - history.models[serving]
    # One break makes old models look bad on average, but a model from after it may be as good as new.
    is_due = (
        advice.every and age >= advice.every and (has_risen or not keeps_up(history, serving, advice.every))
    )
    if is_due or (advice.rule == "reactive" and has_risen):
        return decided(True, "due")
    if not advice.every and np.isnan(history.losses[serving, -1]):
        return decided(None, "unmeasured")
    return decided(False, "risen" if has_risen else "sound")
