"""Advice without hindsight, and plans for traffic that changes."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bib_jax as bib
from bib_jax.cli import app
from tests.helpers import ROOT, real_data

X = np.geomspace(100, 10_000, 12)
EXAMPLE = ROOT / "examples" / "backtest.csv"


def as_table(losses):
    """From a square matrix of periods × periods."""
    trained, evaluated = np.triu_indices(len(losses), 1)
    return pd.DataFrame({"trained": trained, "evaluated": evaluated, "loss": losses[trained, evaluated]})


def ageing(periods=24, seed=0):
    ages = np.arange(periods) - np.arange(periods)[:, None]
    return 1 + 0.1 * ages + 0.05 * np.random.default_rng(seed).normal(size=ages.shape)


@pytest.mark.parametrize(
    ("name", "cost", "totals", "trained"),
    [
        ("reviews_ffn", 0.005, (7.2789, 7.0910, 7.0310), ["2020-H2", "2021-H2", "2022-H2"]),
        ("yearbook_cnn", 20, (1012.84, 554.12, 471.58), [1970, 1973, 1977, 1996, 2006]),
    ],
)
def test_the_known_totals_on_real_backtests(name, cost, totals, trained):
    rules = bib.replay_retraining(real_data(f"backtests/{name}.csv"), cost=cost).forward
    assert [rules[one]["total"] for one in ("never", "reactive", "hindsight")] == pytest.approx(
        totals, rel=1e-5
    )
    assert rules["reactive"]["trained"] == trained
    assert rules["reactive"]["gain_interval"][0] > 0


@pytest.mark.parametrize("lag", [0, 2])
def test_no_rule_sees_a_loss_that_it_could_not_have_known(lag):
    def decisions(losses):
        rules = bib.replay_retraining(as_table(losses), cost=0.2, lag=lag).forward
        return {name: rules[name]["trained"] for name in ("periodic", "reactive", "hindsight")}

    losses, periods = ageing(), np.arange(24)
    before = decisions(losses)
    assert before["periodic"]
    assert before["reactive"]
    models = np.array([12, *before["reactive"]])
    serving = models[np.searchsorted(models[1:] + lag, periods)]
    is_known = (periods <= 12) | (periods[:, None] == serving)
    junk = np.random.default_rng(1).uniform(0, 5, losses.shape)
    after = decisions(np.where(is_known, losses, junk))
    assert [after[name] == before[name] for name in before] == [True, True, False]
    first = before["reactive"][0]  # Nor does a decision depend on what comes after it.
    assert decisions(np.where(periods <= first, losses, junk))["reactive"][0] == first


def test_under_steady_drift_it_advises_retraining_and_knows_when_a_model_is_due():
    def advice(serving):
        return bib.replay_retraining(as_table(ageing()), cost=0.5, serving=serving).advice

    assert advice(None).rule != "never"
    assert [advice(one).retrain_now for one in (None, 15, 22, 23)] == [None, True, False, False]
    with pytest.raises(ValueError, match="serving must be a period from 0 to 23"):
        advice(99)


def with_a_break(at, seed=0):
    """From that period on, the models that were trained before it lose 0.4 in place of 0.1."""
    periods, noise = np.arange(24), 0.003 * np.random.default_rng(seed).normal(size=(24, 24))
    return np.where((periods[:, None] < at) & (at <= periods), 0.4, 0.1) + noise


@pytest.mark.parametrize("at", [7, 12, 17, 22])
def test_a_model_from_before_a_break_is_replaced_whether_or_not_a_rule_passed(at):
    old, new, dear = (
        bib.replay_retraining(as_table(with_a_break(at)), cost=cost, serving=serving).advice
        for cost, serving in ((0.1, 5), (0.1, at), (4, 5))
    )
    assert (old.retrain_now, old.reason, old.behind) == (True, "behind", pytest.approx(0.3, abs=0.015))
    assert (new.retrain_now, dear.retrain_now) == (False, False)


def test_a_break_that_no_model_has_seen_is_not_called_sound():
    advice = bib.replay_retraining(as_table(with_a_break(23)), cost=0.1, serving=5).advice
    assert (advice.retrain_now, advice.reason) == (False, "risen")


def test_noise_seldom_puts_a_model_behind():
    reasons = [
        bib.replay_retraining(as_table(with_a_break(99, seed)), cost=1e-4, serving=seed % 20).advice.reason
        for seed in range(60)
    ]
    assert reasons.count("behind") <= 3


@pytest.mark.filterwarnings("ignore:the backtest has no")
def test_there_is_no_advice_that_missing_losses_or_a_lag_leave_untried():
    table = as_table(ageing())
    assert bib.replay_retraining(table.query("evaluated - trained <= 6"), cost=0.5).advice is None
    assert [bib.replay_retraining(table, cost=0.5, lag=lag).advice is None for lag in (9, 10)] == [
        False,
        True,
    ]
    lacking = as_table(with_a_break(99)).query("trained != 5 or evaluated < 20")
    assert bib.replay_retraining(lacking, cost=0.5, serving=5).advice.retrain_now is None


def test_under_a_lag_no_rival_trains_a_model_that_never_serves_and_the_figure_waits_too():
    replay = bib.replay_retraining(as_table(ageing()), retrainings=9, lag=6)
    assert max(max(one["trained"], default=0) for one in replay.schedules.values()) == 22 - 6
    drawn = bib.plots.backtest(replay).lines[0].get_xdata()
    assert drawn[1] + 0.5 == replay.trained[0] + 6
    fit = bib.fit_profile(X, 0.03 + 2 * X**-0.6)
    plan = bib.plan_retraining(fit, days=180, per_day=50, launch=150, retrainings=6, lag=40)
    assert plan.schedules["even"]["days"] == [21, 41, 61, 81, 101, 121]


def test_a_price_only_changes_the_unit():
    plain, priced = (bib.replay_retraining(EXAMPLE, cost=0.05 * one, price=one) for one in (1, 2000))
    assert (priced.trained, priced.advice.every) == (plain.trained, plain.advice.every)
    assert priced.advice.least_gain == pytest.approx(2000 * plain.advice.least_gain)
    assert priced.forward["reactive"]["total"] == pytest.approx(2000 * plain.forward["reactive"]["total"])
    assert [row["gain"] / 2000 for row in priced.counts] == pytest.approx(
        [row["gain"] for row in plain.counts]
    )


def test_under_a_lag_the_old_model_serves_meanwhile():
    ages = np.arange(8) - np.arange(8)[:, None]
    replay = bib.replay_retraining(as_table(ages), retrainings=1, lag=2)
    assert (replay.trained, replay.schedules["best"]["losses"]) == ([2], [1, 2, 3, 4, 3, 4, 5])
    assert [(row["retrainings"], row["gain"]) for row in replay.counts[:2]] == [(0, 0), (1, pytest.approx(6))]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_the_command_leads_with_the_decision_or_says_that_nothing_beat_never(tmp_path):
    options = "--cost", 0.5, "--figure", tmp_path / "replay.png"
    as_table(ageing()).to_csv(tmp_path / "ageing.csv", index=False)
    as_table(np.ones((9, 9))).to_csv(tmp_path / "flat.csv", index=False)
    printed = command("replay", tmp_path / "ageing.csv", "--serving", 15, *options)
    assert printed.startswith("From here on: retrain ")
    assert ("Retrain now." in printed, "needs no hindsight" in printed) == (True, False)
    assert command("replay", tmp_path / "flat.csv", *options).startswith("From here on: do not retrain by")
    found = json.loads(command("replay", tmp_path / "ageing.csv", "--json", *options))
    assert found["forward"][found["advice"]["rule"]]["trained"]


@pytest.mark.parametrize(
    ("options", "days", "total"),
    [
        ({"per_day": np.linspace(2, 38, 365)}, [61, 133, 233], 423.8),
        ({"per_day": 20, "lag": 14}, [15, 55, 151], 454.7),
    ],
)
def test_the_known_plans(options, days, total):
    plan = bib.plan_retraining(
        bib.fit_profile(X, 0.03 + 2 * X**-0.6), days=365, launch=100, retrainings=3, **options
    )
    assert (plan.days, plan.total_loss) == (days, pytest.approx(total, abs=0.06))


@pytest.mark.crossing("coverage")
@pytest.mark.filterwarnings("ignore:alpha is", "ignore:the curve")
def test_the_saving_s_interval_and_the_band_cover_the_truth():
    generator, truth, savings, points = np.random.default_rng(0), 0.03 + 2 * X**-0.6, [], []
    for _ in range(40):
        fit = bib.fit_profile(X, truth * np.exp(0.03 * generator.normal(size=12)))
        plan = bib.plan_retraining(fit, days=365, per_day=20, launch=100, retrainings=3)
        losses = 0.03 + 2 * np.array([100, *plan.data]) ** -0.6
        true = 1 - losses @ np.diff([1, *plan.days, 366]) / (365 * losses[0])
        savings.append(plan.saving_interval[0] < true < plan.saving_interval[1] < true + 0.2)
        low, high = np.quantile(fit.plausible(X), [0.025, 0.975], axis=0)
        points.append((low < fit.y) & (fit.y < high))
    assert min(np.mean(savings), np.mean(points)) > 0.9


def test_the_help_shows_each_job_s_options_apart_and_leaves_none_out():
    import typer.main

    text = command("plan", "--help")
    days, rounds = text.split("A plan in days")[1].split("A plan in rounds")
    assert ("--lag" in days, "--horizon" in days, "--horizon" in rounds) == (True, False, True)
    options = [one.opts[0] for one in typer.main.get_command(app).commands["plan"].params[1:]]
    assert [one for one in options if f"  {one} " not in text] == []
