"""Searches for agents that play in batches: their rare runs, their gradient, and whole periods."""

import numpy as np
import pytest
from scipy import stats

import bib_jax as bib
from bib_jax.analysis.scoring import Scorer
from bib_jax.simulation.experiment import Experiment
from tests.agents.test_allocators import DAY, THOMPSON, VARIANTS
from tests.helpers import LEADER, Impatient, z_score

COMMIT, TWO = bib.BatchedElimination(), bib.Stationary([1, 0])


def committing(time, horizon, gap=1.0):
    """The expected regret of exploring two Gaussian arms in turn, and then committing."""
    error = np.sqrt(1 / (time // 2) + 1 / ((time - 1) // 2))
    return gap * ((time - 1) // 2 + (horizon - time + 1) * stats.norm.cdf(-gap / error))


def totals(environment, time, horizon):
    scorer = Scorer(Experiment.of(environment, COMMIT, [time], horizon))
    return scorer.totals(np.array([[time]], float), np.zeros((1, 1)), 32_000, 0).ravel()


@pytest.mark.crossing("rare")
def test_weights_see_the_runs_that_plain_sampling_misses():
    truth = committing(101, 10**12)
    assert bib.simulate(TWO, COMMIT, [101], horizon=10**12, runs=32_000).mean < truth / 1000
    assert z_score(weighted := totals(TWO, 101, 10**12), truth) < 3
    assert weighted.mean() == pytest.approx(truth, rel=0.15)


@pytest.mark.crossing("rare")
def test_weights_see_rare_runs_on_bernoulli_arms():
    good, bad = (stats.binom(300, rate) for rate in (0.5, 0.3))
    wins = np.arange(301)
    truth = 0.2 * (300 + (10**12 - 600) * good.pmf(wins) @ (bad.sf(wins) + bad.pmf(wins) / 2))
    weighted = totals(bib.Stationary([0.5, 0.3], noise="bernoulli"), 601, 10**12)
    assert truth > 100 * 60
    assert z_score(weighted, truth) < 3
    assert weighted.mean() == pytest.approx(truth, rel=0.15)


@pytest.mark.crossing("rare")
def test_the_intervals_of_weighted_runs_cover():
    scorer, times = Scorer(Experiment.of(TWO, COMMIT, [101], 10**9)), np.array([[101.0]])
    scores = [scorer.score(times, False, 4096, seed)[0] for seed in range(200)]
    assert np.mean([abs(one.regret - committing(101, 10**9)) < 1.96 * one.stderr for one in scores]) >= 0.93


@pytest.mark.crossing("rare")
def test_without_noise_the_weights_change_nothing():
    np.testing.assert_allclose(totals(bib.Stationary([1, 0], sigma=0), 101, 10**6), 50)


@pytest.mark.crossing("rare")
def test_a_worst_case_that_rare_runs_decide_is_found():
    arms, gaps = bib.Stationary([1, 0]), np.linspace(0.01, 1, 2000)
    for time, horizon in [(2001, 10**5), (101, 10**9)]:
        worst = bib.worst_case_regret(arms, COMMIT, [time], horizon=horizon)
        assert (
            abs(worst.regret - committing(time, horizon, gaps).max())
            < 3 * worst.stderr + 0.005 * worst.regret
        )


@pytest.mark.crossing("rare")
@pytest.mark.parametrize(("horizon", "least"), [(10**9, 70), (10**12, 97)])
def test_the_search_is_not_misled_by_rare_runs(horizon, least):
    best = bib.optimize_schedule(TWO, COMMIT, retrainings=1, horizon=horizon, objective="instance")
    assert committing(best.times[0], horizon) < 1.1 * least
    assert best.regret == pytest.approx(committing(best.times[0], horizon), rel=0.05)


@pytest.mark.crossing("searches")
def test_five_variants_are_optimised_in_whole_days():
    agent = bib.Delayed(THOMPSON, 2 * DAY)
    best = bib.optimize_schedule(
        VARIANTS, agent, retrainings=4, horizon=28 * DAY, objective="instance", period=DAY
    )
    assert (best.method, set(best.times % DAY)) == ("pathwise", {1})
    assert best.regret < 435


@pytest.mark.crossing("searches")
def test_times_and_temperatures_are_tuned_together():
    agent, tune = bib.Batched(bib.TemperedThompson([1, 1, 1])), {"agent.inner.temperatures": (0.05, 4)}
    best = bib.optimize_schedule(TWO, agent, retrainings=3, horizon=10**4, tune=tune)
    first, _, last = best.agent.inner.temperatures
    assert last < 0.2 < 1 < first
    assert bib.worst_case_regret(TWO, best.agent, best, horizon=10**4, runs=200_000).regret < 88


@pytest.mark.crossing("searches")
def test_a_search_simulates_if_it_ends_where_the_relaxation_fails():
    arms = bib.Stationary([0.95, 0.05], noise="bernoulli")
    task = {
        "retrainings": 1,
        "horizon": 600,
        "objective": "instance",
        "steps": 20,
        "samples": 64,
        "runs": 500,
    }
    best = bib.optimize_schedule(arms, THOMPSON, **task)
    assert best.method == "smoothing"
    assert best.times[0] < 40


def test_a_period_holds_for_every_row_of_a_comparison():
    arms, task = bib.ImprovableArms([1, 0, 0], feedback="full"), {"retrainings": 2, "horizon": 2000}
    table = bib.compare(arms, LEADER, **task, period=150, schedules={"mine": [140, 160]}).set_index(
        "schedule"
    )
    assert {time % 150 for times in table["times"] for time in times} == {1}
    assert list(table.loc["mine", "times"]) == [151, 301]
    starts = np.arange(1, 2000, 150.0)
    pairs = [[first, second] for first in starts[:5] for second in starts[:8] if first < second]
    least = min(bib.worst_case_regret(arms, LEADER, pair, horizon=2000).regret for pair in pairs)
    assert table.loc["optimized", "regret"] == pytest.approx(least, rel=1e-3)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"period": 0}, "period must be a whole number"),
        ({"period": 100}, "shorter than the horizon"),
        ({"agent": Impatient()}, "picks its own retraining times"),
        ({"schedules": {"rule": bib.ChangeDetector(1)}}, "picks its times during a run"),
    ],
)
def test_what_cannot_keep_to_a_period_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        bib.compare(
            **{"environment": TWO, "agent": COMMIT, "retrainings": 1, "horizon": 100, "period": 10} | changes
        )
