import numpy as np
import pytest

import bib_jax as bib
from bib_jax import theory
from tests.helpers import LEADER, ONE_BEST, TIGHT

SETTINGS = [
    (bib.ImprovableArms, {}, 3, 4 / 15),
    (bib.ImprovableArms, {"alpha": 1}, 1, 1 / 4),
    (bib.ImprovableArms, {"increments": 0.1}, 3, 2 / 5),
    (bib.DecreasingBiases, {}, 3, 64 / 85),
    (bib.DecreasingBiases, {"alpha": 1}, 1, 2 / 3),
]


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize(("feedback", "agent"), [("bandit", TIGHT), ("full", LEADER)])
@pytest.mark.parametrize(("model", "options", "retrainings", "exponent"), SETTINGS)
def test_measured_exponents_are_the_paper_s(model, options, retrainings, exponent, feedback, agent):
    environment = model(ONE_BEST, feedback=feedback, **options)
    rate = bib.measure_rate(environment, agent, retrainings=retrainings, horizons=[1e8, 1e10, 1e12], runs=128)
    assert rate.theory == pytest.approx(exponent)
    assert rate.adjusted_exponent == pytest.approx(exponent, abs=0.02)
    assert rate.interval[0] < rate.exponent < rate.interval[1]
    assert rate.table.eval("lower_bound < regret < upper_bound").all()


@pytest.mark.crossing
@pytest.mark.parametrize("horizon", [10**4, 10**9])
@pytest.mark.parametrize(("model", "options", "retrainings", "_"), SETTINGS)
def test_regret_lies_between_the_bounds(model, options, retrainings, _, horizon):
    schedule, paper = bib.ClosedFormSchedule(retrainings), bib.SuccessiveElimination()
    worst = 0
    for means in theory.hard_instances(5):
        environment = model(means, **options)
        score = bib.worst_case_regret(environment, paper, schedule, horizon=horizon, runs=16)
        scaled = model(means * score.gap_scale, **options)
        runs = bib.simulate(scaled, paper, schedule, horizon=horizon, runs=256).regret
        assert runs.max() < theory.elimination_upper_bound(
            scaled.problem(horizon), retrainings, scaled.means.max() - scaled.means
        )
        worst = max(worst, score.regret)
    assert worst > theory.lower_bound(environment.problem(horizon), retrainings)


def test_the_leader_s_bound_holds_where_the_printed_one_fails():
    environment = bib.ImprovableArms([1, 0], sigma=1e-4, alpha=1, increments=0.0527, feedback="full")
    times = np.ceil(bib.ClosedFormSchedule(3).times(environment, 10**6))
    worst = bib.worst_case_regret(environment, LEADER, times, horizon=10**6).regret
    assert worst < theory.leader_upper_bound(environment.problem(10**6), times, [0, 1]) < 3 * worst


def test_the_leader_s_bound_is_its_sum():
    problem = bib.ImprovableArms([1, 0], alpha=1, increments=0.1, feedback="full").problem(1000)
    information = np.cumsum([1] * 9 + [10] * 990)
    total = 0.1 * 9 + 1 + np.minimum(1, 2 * np.sqrt(2 * np.log(2e6) / information)).sum()
    assert theory.leader_upper_bound(problem, [10], [0, 1]) == pytest.approx(total, rel=1e-3)
