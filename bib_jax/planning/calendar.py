"""On which days to retrain, so that the examples served meet the least loss."""

import dataclasses
import datetime
from typing import Any

import numpy as np

from bib_jax.inputs import plain_checks
from bib_jax.planning.fit import ProfileFit
from bib_jax.planning.solver import Timeline, checked_allowance, spread
from bib_jax.planning.traffic import MAX_DAYS, checked_traffic


@dataclasses.dataclass(frozen=True)
class Calendar:
    """The result of `plan_retraining`. Day 1 is the day of the launch.

    Attributes:
        days: the days before which training starts. Each model serves from `lag` days later.
        dates: their dates, if a start was given.
        data: the amount of data that each retraining uses.
        losses: the loss per example of the model launched, and then of each retrained one.
        total_loss: the expected loss, summed over all examples served.
        last_day, examples: the last day served, and the examples served in all.
        saving, saving_interval: the share of never retraining's loss that the plan saves, and a 95% interval
            for that, from the uncertainty of the fit.
        schedules: the `days`, `losses` and `total_loss` of this plan, under `"best"`, and of `"never"`,
            `"even"` and `"closed_form"`. The last two have as many retrainings as the plan. Each also has
            the plan's `saving` and `saving_interval` against it.
        one_more: the best `days` with one more retraining, their `total_loss`, and the loss `saved`.
        alphas: for each end of α's interval, the best `days` there and their `total_loss`, this plan's
            `plan_loss` there, and the share `lost` by following it. Empty unless the plan follows the law.
    """

    days: list[int]
    dates: list[datetime.date] | None
    data: list[float]
    losses: list[float]
    total_loss: float
    last_day: int
    schedules: dict[str, dict[str, Any]]
    one_more: dict[str, Any]
    alphas: list[dict[str, Any]]
    lag: int
    examples: float
    saving: float
    saving_interval: tuple[float, float]


def plan_retraining(
    fit: ProfileFit,
    *,
    days: int | None = None,
    per_day: Any,
    launch: float,
    retrainings: int | None = None,
    cost: float = 0.0,
    start: datetime.date | str | None = None,
    lag: int = 0,
) -> Calendar:
    """Choose the days on which to retrain a model that gains data as it serves.

    Each day the model serves `per_day` examples, which then join its data. A retraining starts before its
    day, on the data of the days before. The model's loss on an example is `fit.expected` at the data
    that it was last trained on, so a curve that shows no gain gets no days. The sum of those losses is
    minimised exactly. For data that drifts, use `replay_retraining`.

    Args:
        fit: from `fit_profile`.
        days: how many days the model will serve, up to 10,000; by default the length of `per_day`.
        per_day: the examples that it serves and gains each day, in the units of the curve's x. It is one
            number, or a list with one for each day.
        launch: the data that the first model was trained on.
        retrainings: the most that are allowed. It may be left out if there is a cost.
        cost: of one retraining, in units of the total loss: for an error rate, in mistakes.
        start: the date of day 1, such as `"2027-01-01"`.
        lag: the days that training takes. The old model serves meanwhile.

    Returns:
        A `Calendar`, with `days` and `total_loss`.

    Examples:
        >>> x = np.geomspace(100, 10_000, 12)
        >>> fit = bib.fit_profile(x, 0.03 + 2 * x**-0.6)
        >>> plan = bib.plan_retraining(fit, days=365, per_day=20, launch=100, retrainings=3)
        >>> plan.days, round(plan.total_loss), round(plan.schedules["never"]["total_loss"])
        ([16, 58, 157], 424, 1140)
    """
    if not isinstance(fit, ProfileFit):
        plain_checks.refuse("fit", fit, "a result of fit_profile")
    traffic = checked_traffic(per_day, days)
    days, lag = len(traffic), plain_checks.integer("lag", lag, 0, MAX_DAYS)
    launch = plain_checks.number("launch", launch, 0, 1e30, above=True)
    retrainings, cost = checked_allowance(retrainings, cost)
    first_date = None if start is None else _date(start)
    so_far = np.cumsum([0, *traffic])
    data, losses = launch + so_far[:-1], fit.expected(launch + so_far[:-1])
    # The examples that have been served when the model of each place takes over.
    handover = so_far[np.minimum(np.arange(days + 1) + lag * (np.arange(days + 1) > 0), days)]
    fit.warn_if_far(launch, data[-1])

    def timeline(losses: np.ndarray) -> Timeline:
        """It may be searched only if the losses never rise."""
        return Timeline(lambda i, j: losses[i] * (handover[j] - handover[i]), days, ordered=True)

    def scored(schedule: list[int], losses: np.ndarray) -> dict[str, Any]:
        own, total = losses[[0, *schedule]].tolist(), timeline(losses).total(schedule)
        return {"days": [place + 1 for place in schedule], "losses": own, "total_loss": total}

    # A model that is worse than an earlier one is never worth training, so the search sees the best so far.
    fitted, searched = timeline(losses), timeline(np.minimum.accumulate(losses))
    best = searched.best(retrainings, cost)
    count, in_time = len(best), max(days - lag, 1)  # A later model would never serve.
    rivals = {
        "best": best,
        "never": [],
        "even": spread(np.arange(1, count + 1) * in_time / (count + 1), in_time),
        "closed_form": spread(
            np.interp(_closed_form(min(fit.alpha, 1), count, so_far[-1]), so_far, range(days + 1)), in_time
        ),
    }
    more = scored(searched.best(count + 1), losses)
    savings = _savings(fit, data, handover, rivals)
    alphas = []
    for alpha in fit.alpha_interval if fit.follows == "law" else ():
        other = timeline(curve := fit.with_alpha(alpha)(data))
        own = other.best(retrainings, cost)
        lost = (other.total(best) + cost * count) / (other.total(own) + cost * len(own)) - 1
        alphas.append(
            {"alpha": alpha, **scored(own, curve), "plan_loss": other.total(best), "lost": max(lost, 0)}
        )
    return Calendar(
        **scored(best, losses) | savings["never"],
        dates=None if first_date is None else [first_date + datetime.timedelta(place) for place in best],
        data=data[best].tolist(),
        last_day=days,
        schedules={name: scored(schedule, losses) | savings[name] for name, schedule in rivals.items()},
        one_more=more | {"saved": fitted.total(best) - more["total_loss"]},
        alphas=alphas,
        lag=lag,
        examples=float(so_far[-1]),
    )


def _savings(
    fit: ProfileFit, data: np.ndarray, handover: np.ndarray, rivals: dict[str, list[int]]
) -> dict[str, dict[str, Any]]:
    """The share of each rival's loss that the best saves: by the fit, and over the plausible curves.

    The points cannot tell whether they stray from the law by errors of measuring, or because the truth does.
    So the interval covers both cases.
    """
    places = np.unique([0, *(place for schedule in rivals.values() for place in schedule)])
    plausible = [fit.plausible(data[places], truth_strays=strays) for strays in (True, False)]
    curves = np.vstack([fit.expected(data[places]), *plausible])
    totals = {
        name: curves[:, np.searchsorted(places, [0, *schedule])] @ np.diff(handover[[0, *schedule, -1]])
        for name, schedule in rivals.items()
    }
    shares = {name: 1 - totals["best"] / total for name, total in totals.items()}
    ends = {name: np.quantile(share[1:].reshape(2, -1), [0.025, 0.975], 1) for name, share in shares.items()}
    return {
        name: {
            "saving": float(share[0]),
            "saving_interval": (float(ends[name].min()), float(ends[name].max())),
        }
        for name, share in shares.items()
    }


def _closed_form(alpha: float, count: int, examples: float) -> np.ndarray:
    """`theory.closed_form_times` without increments, with an example for a round.

    It is written again here because importing JAX would take as long as all the rest of the command.
    """
    sums = np.cumsum(alpha ** np.arange(count + 1))
    return max(examples / max(count, 1) ** 2, 1) ** (sums[:-1] / sums[-1])


def _date(start: Any) -> datetime.date:
    try:
        date = start if isinstance(start, datetime.date) else datetime.date.fromisoformat(start)
        date + datetime.timedelta(MAX_DAYS)
    except (TypeError, ValueError, OverflowError):
        plain_checks.refuse("start", start, "a date such as 2027-01-31")
    return date
