"""Advice from every start of a backtest, and the choice among several backtests."""

import json

import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.planning.advice import best_rule
from bib_jax.planning.ageing import Ageing
from bib_jax.planning.forward import History, every, reacting
from tests.helpers import real_data
from tests.planning.test_decisions import ageing, as_table, command

IS_SERVED = np.arange(23) >= np.arange(23)[:, None]


def noise(generator, sizes=(0.02, 0.01, 0.01)):
    """With these deviations for each period, each model and each cell."""
    shapes = 23, (23, 1), (23, 23)
    total = sum(size * generator.normal(size=shape) for size, shape in zip(sizes, shapes, strict=True))
    return np.where(IS_SERVED, 0.2 + total, np.nan)


def test_the_fit_is_least_squares_and_its_error_is_the_spread_of_fits():
    generator, (model, period) = np.random.default_rng(0), np.nonzero(IS_SERVED)
    kept, contrast = period - model < 12, np.eye(12)[7] - np.eye(12)[1]
    design = np.hstack([np.eye(23)[period[kept]], np.eye(12)[(period - model)[kept]]])
    backtests = [noise(generator) for _ in range(200)]
    fits = [Ageing(losses, np.arange(23), np.ones(23)).total(contrast) for losses in backtests]
    by_age = np.linalg.lstsq(design, backtests[0][IS_SERVED][kept])[0][23:]
    assert fits[0].value == pytest.approx(contrast @ by_age)
    spread = np.std([fit.value for fit in fits])
    assert np.sqrt(np.mean([fit.stderr**2 for fit in fits])) == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize(
    "sizes", [(0.02, 0.01, 0.01), (0, 0, 0.01), (0, 0.01, 0.003), (0.01, 0, 0.003)], ids=str
)
def test_on_noise_it_advises_a_rule_at_most_one_time_in_ten(sizes):
    generator = np.random.default_rng(0)
    histories = (
        History(noise(generator, sizes), np.arange(23), np.ones(23), 0.005, 0, 99) for _ in range(200)
    )
    assert sum(best_rule(history, 1).advice.rule != "never" for history in histories) <= 20


def test_so_it_does_when_it_chooses_among_three():
    generator = np.random.default_rng(0)

    def rule():
        squares = (np.pad(noise(generator), ((0, 1), (1, 0))) for _ in range(3))
        table = pd.concat([as_table(losses).assign(window=place) for place, losses in enumerate(squares)])
        return bib.replay_retraining(table, cost=0.005, choose="window").advice.rule

    assert sum(rule() != "never" for _ in range(60)) <= 6


@pytest.mark.parametrize(("window", "most"), [("1", 0.85), ("3", 0.85), ("all", 1.01)])
def test_following_the_advice_saves_on_later_data(window, most):
    table = pd.read_csv(real_data("backtests/electricity_boosting.csv"), dtype={"window": str})
    table, totals = table[table["window"] == window].drop(columns="window"), []
    square = table.pivot(index="trained", columns="evaluated", values="error")
    for cut in ("1997-10", "1997-11", "1998-01", "1998-03"):
        advice = bib.replay_retraining(table[table["evaluated"] <= cut], cost=0.025).advice
        later = square.loc[square.index >= cut, square.columns > cut].to_numpy()
        future = History(later, np.arange(len(later)), np.ones(len(later)), 0.025, 0, 99)
        followed = reacting(future) if advice.rule == "reactive" else every(future, advice.every)
        totals.append([future.total(followed), future.total([])])
    assert np.divide(*np.sum(totals, axis=0)) < most


def test_a_budget_is_spread_over_the_periods():
    replay = bib.replay_retraining(as_table(ageing()), cost=0.01, retrainings=2)
    assert replay.advice.every == 4
    assert [replay.forward[rule]["trained"] for rule in ("periodic", "reactive")] == [[16, 20]] * 2


def windows():
    """The short window gains most from retraining, but the long one loses least."""
    return pd.concat(
        [as_table(ageing()).assign(window="3"), as_table(0.9 + 0 * ageing()).assign(window="all")]
    )


def test_it_chooses_the_least_total_and_not_the_largest_gain(tmp_path):
    replay = bib.replay_retraining(windows(), cost=0.2, choose="window")
    assert [(row["value"], row["rule"]) for row in replay.choices] == [("all", "never"), ("3", "periodic")]
    assert (replay.choices[0]["per_period"], replay.choices[1]["is_close"]) == (pytest.approx(0.9), False)
    windows().to_csv(path := tmp_path / "backtest.csv", index=False)
    arguments = "replay", path, "--cost", 0.2, "--choose", "window", "--figure", tmp_path / "replay.png"
    assert command(*arguments).startswith(f"{replay}\n")
    assert str(replay).startswith("From here on: use window = all, and do not retrain")
    assert json.loads(command(*arguments, "--json"))["advice"]["chosen"] == "all"


@pytest.mark.filterwarnings("error")
def test_a_group_that_is_called_all_is_no_total():
    three = pd.concat([as_table(ageing()).assign(window="1"), windows()])[
        ["window", "trained", "evaluated", "loss"]
    ]
    assert bib.replay_retraining(three, retrainings=1, where={"window": "all"}).mean_loss == pytest.approx(
        0.9
    )


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        *((name, 1) for name in ("error", "neg_log_likelihood", "false_neg_rate", "accuracy_drop")),
        *((name, -1) for name in ("negative_mse", "neg_log_loss", "brier_skill_score")),
    ],
)
def test_a_column_s_name_does_not_reverse_the_advice(name, sign):
    def advice(sign):
        table = as_table(sign * ageing() / 10).rename(columns={"loss": name})
        return bib.replay_retraining(table, cost=0.05, serving=0).advice

    assert advice(sign).retrain_now
    with pytest.raises(ValueError, match="--measure"):
        advice(-sign)


def test_long_labels_do_not_widen_the_report():
    table, names = (
        as_table(ageing()),
        [f"weekly production snapshot of the model, number {n:02}" for n in range(24)],
    )
    named = table.assign(**{end: [names[one] for one in table[end]] for end in ("trained", "evaluated")})
    replay = bib.replay_retraining(named, cost=0.2)
    assert max(len(line) for line in str(replay).splitlines() if "  " in line) < 140
    assert max(len(tick.get_text()) for tick in bib.plots.backtest(replay).get_xticklabels()) < 20
