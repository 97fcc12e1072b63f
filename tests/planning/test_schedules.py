"""Plans from a curve, and replays of a backtest."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bib_jax as bib
from bib_jax.planning.solver import Timeline
from tests.helpers import real_data

pytestmark = pytest.mark.quick
X = np.geomspace(100, 10_000, 12)
YEAR = {"days": 365, "per_day": 20, "launch": 100}
ALLOWANCES = {"most": st.integers(0, 4), "cost": st.sampled_from([0, 0.01, 0.3]), "seed": st.integers(0, 999)}


@pytest.fixture(scope="module")
def fit():
    return bib.fit_profile(X, 0.03 + 2 * X**-0.6)


def brute_force(places, most, score):
    return min(score(chosen) for count in range(most + 1) for chosen in itertools.combinations(places, count))


@pytest.mark.parametrize(
    ("allowance", "days", "total"),
    [
        ({"retrainings": 0}, [], 1140.2),
        ({"retrainings": 1}, [53], 533.7),
        ({"retrainings": 3}, [16, 58, 157], 423.8),
        ({"cost": 20}, [16, 58, 157], 423.8),
        ({"cost": 20, "retrainings": 1}, [53], 533.7),
    ],
)
def test_reference_plans(fit, allowance, days, total):
    plan = bib.plan_retraining(fit, **YEAR, **allowance)
    assert (plan.days, plan.total_loss) == (days, pytest.approx(total, abs=0.05))


def test_a_plan_s_dates_rivals_and_next_retraining(fit):
    plan = bib.plan_retraining(fit, **YEAR, retrainings=2, start="2027-12-31")
    assert plan.dates == [datetime.date(2027, 12, 30) + datetime.timedelta(day) for day in plan.days]
    assert plan.data == [100 + 20 * (day - 1) for day in plan.days]
    assert plan.schedules["even"]["days"] == [123, 244]
    assert plan.total_loss - plan.one_more["saved"] == pytest.approx(423.8, abs=0.05)
    rounds = bib.ClosedFormSchedule(2).times(bib.ImprovableArms([1, 0], alpha=0.6), 365 * 20)
    assert plan.schedules["closed_form"]["days"] == (np.round(rounds / 20) + 1).tolist()


def test_a_plan_says_what_a_wrong_alpha_would_lose():
    fit = bib.fit_profile(X, (0.03 + 2 * X**-0.6) * np.random.default_rng(0).lognormal(0, 0.05, 12))
    plan = bib.plan_retraining(fit, **YEAR, retrainings=3)
    for row, alpha in zip(plan.alphas, fit.alpha_interval, strict=True):
        there = fit.with_alpha(alpha)
        followed = 20 * np.diff([1, *plan.days, 366]) @ there([100, *plan.data])
        best = bib.plan_retraining(there, **YEAR, retrainings=3)
        assert row["days"] == best.days != plan.days
        assert row["lost"] == pytest.approx(followed / best.total_loss - 1)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(days=st.integers(1, 12), **ALLOWANCES)
def test_a_plan_equals_brute_force(fit, days, most, cost, seed):
    per_day, launch = np.random.default_rng(seed).uniform(10, 200, 2)

    def score(chosen):
        trained = [max(one for one in (1, *chosen) if one <= day) for day in range(1, days + 1)]
        return per_day * fit(launch + per_day * (np.array(trained) - 1)).sum() + 10 * cost * len(chosen)

    plan = bib.plan_retraining(
        fit, days=days, per_day=per_day, launch=launch, retrainings=most, cost=10 * cost
    )
    assert len(plan.days) <= most
    assert score(plan.days) == pytest.approx(brute_force(range(2, days + 1), most, score))
    assert plan.total_loss == pytest.approx(score(plan.days) - 10 * cost * len(plan.days))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(end=st.integers(1, 130), **ALLOWANCES | {"most": st.integers(0, 12)})
def test_the_quick_search_equals_the_full_one(end, most, cost, seed):
    steps = np.random.default_rng(seed).integers(seed % 2, 2, end)  # Equal steps make many ties.
    daily = np.cumsum(steps)[::-1] / 4
    quick, full = (Timeline(lambda i, j: daily[i] * (j - i), end, ordered) for ordered in (True, False))
    first, second = quick.best(most, cost), full.best(most, cost)
    assert first == sorted(set(first))[:most]
    assert quick.total(first) + cost * len(first) == pytest.approx(full.total(second) + cost * len(second))


def backtest(losses, names=None, every=1):
    names = names or range(len(losses))
    pairs = [(i, j) for i in range(0, len(losses), every) for j in range(i + 1, len(losses))]
    rows = [(names[i], names[j], losses[i, j]) for i, j in pairs]
    return pd.DataFrame(rows, columns=["trained", "evaluated", "loss"])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(periods=st.integers(2, 9), every=st.integers(1, 2), **ALLOWANCES)
def test_a_replay_equals_brute_force(periods, every, most, cost, seed):
    losses = np.random.default_rng(seed).normal(size=(periods, periods))

    def score(chosen):
        served = [losses[max(i for i in (0, *chosen) if i < j), j] for j in range(1, periods)]
        return sum(served) + cost * len(chosen)

    replay = bib.replay_retraining(backtest(losses, every=every), retrainings=most, cost=cost)
    assert len(replay.trained) <= most
    assert score(replay.trained) == pytest.approx(brute_force(range(every, periods - 1, every), most, score))
    for row in replay.schedules.values():
        assert row["mean_loss"] * (periods - 1) == pytest.approx(
            score(row["trained"]) - cost * len(row["trained"])
        )


@pytest.mark.parametrize(
    ("name", "means", "one", "three"),
    [
        ("reviews_ffn", [1.0225, 0.8624, 0.8073, 0.7846], ["2016-H1"], ["2014-H2", "2016-H1", "2019-H2"]),
        ("yearbook_cnn", [55.263, 26.0, 13.467, 8.118], [1931], [1913, 1938, 1977]),
    ],
)
def test_real_backtests(name, means, one, three):
    first, second = (bib.replay_retraining(real_data(f"backtests/{name}.csv"), retrainings=m) for m in (1, 3))
    never, always = (first.schedules[rival]["mean_loss"] for rival in ("never", "always"))
    assert (first.trained, second.trained) == (one, three)
    assert [never, first.mean_loss, second.mean_loss, always] == pytest.approx(means, rel=1e-4)


DRIFT = np.array([[float(i < 2 < j) for j in range(5)] for i in range(5)])


@pytest.mark.parametrize(
    ("names", "shuffled"),
    [
        ([8, 9, 10, 11, 12], True),
        (["2026-11-01", "2026-12-01", "2027-01-01", "2027-02-01", "2027-03-01"], True),
        (["Nov", "Dec", "Jan", "Feb", "Mar"], False),
        (["2026.8", "2026.9", "2026.10", "2026.11", "2026.12"], False),
        (["11.2026", "12.2026", "01.2027", "02.2027", "03.2027"], False),
    ],
)
def test_periods_are_numbers_dates_or_labels(names, shuffled):
    table = backtest(DRIFT, names)
    table = table.iloc[[0, *range(len(table) - 1, 0, -1)]] if shuffled else table
    replay = bib.replay_retraining(table, retrainings=2)
    assert (replay.trained, replay.backtest.periods, replay.even_share) == ([names[2]], names[1:], 1)


def test_periods_follow_the_table_s_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("trained;evaluated;loss\n2.019;2.020;0,5")
    assert bib.replay_retraining(tmp_path / "a.csv", retrainings=1).backtest.periods == [2020]


def test_a_missing_cell_is_named_and_other_doubts_are_told():
    table = backtest(DRIFT)
    for lacking in (table.drop(index=7), table.assign(loss=table["loss"].mask(table.index == 7))):
        with pytest.warns(UserWarning, match="no 'loss' for trained 2, evaluated 3; this is the best"):
            assert bib.replay_retraining(lacking, retrainings=1).trained == [3]
    with pytest.raises(ValueError, match="every schedule that is allowed needs a missing one"):
        bib.replay_retraining(table.assign(loss=table["loss"].mask(table.index == 0)), retrainings=1)
    with pytest.warns(UserWarning, match="averaged repeats"):
        assert (
            bib.replay_retraining(pd.concat([table, table[:1].assign(loss=2)]), retrainings=1).mean_loss
            == 0.25
        )
    with pytest.warns(UserWarning, match="the earliest model, of 0, is launched"):
        bib.replay_retraining(table.iloc[[4, *range(4), *range(5, 10)]], retrainings=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"days": 10**6}, "days must be"),
        ({"per_day": 0}, "per_day must be"),
        ({"cost": -1}, "cost must be"),
        ({"retrainings": None}, "give the number of retrainings"),
        ({"start": "01/02/2027"}, "a date such as"),
    ],
)
def test_a_bad_plan_is_refused(fit, change, message):
    with pytest.raises(ValueError, match=message):
        bib.plan_retraining(fit, **YEAR | {"retrainings": 1} | change)


def test_a_long_curve_is_fitted_as_exactly_as_a_short_one():
    x = np.arange(1.0, 50_000)
    assert bib.fit_profile(x, 0.03 + 2 * x**-0.6).alpha == pytest.approx(0.6, abs=1e-5)
