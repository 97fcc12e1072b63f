"""Under increments regret depends on the budget, so whatever is compared must share one."""

import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import LEADER, Impatient

HORIZON, INCREMENT, M = 1000, 0.05, "schedule.retrainings"
RISING = bib.ImprovableArms([0.5, 0.4, 0.3], increments=INCREMENT, feedback="full")
IDEAL = HORIZON * 0.5 + sum(INCREMENT * (HORIZON + 1 - j) for j in range(1, 5))
"""The reward of the best arm, with four retrainings at once."""


def sweep(counts, environment=RISING, **options):
    task = {"horizon": HORIZON, "runs": 200, "reward": True, "over": {M: counts}}
    return bib.sweep(environment, LEADER, bib.ClosedFormSchedule(1), **task | options)


def test_a_sweep_has_the_benchmark_of_its_largest_budget():
    table = sweep([0, 1, 2, 4])
    means = table.groupby(M)[["regret", "reward"]].mean()
    np.testing.assert_allclose(means["regret"], IDEAL - means["reward"], atol=5)
    assert r"4 & {\boldmath" in bib.latex_table(table)


def test_a_budget_that_the_user_sets_is_kept():
    environment = bib.ImprovableArms([0.5, 0.4, 0.3], increments=INCREMENT, feedback="full", budget=4)
    means = sweep([1, 2], environment).groupby(M)[["regret", "reward"]].mean()
    np.testing.assert_allclose(means["regret"], IDEAL - means["reward"], atol=5)


def test_a_store_that_grows_by_a_larger_budget_keeps_its_benchmarks_apart(tmp_path):
    first = sweep([1], out=tmp_path)
    second = sweep([1, 4], out=tmp_path)
    stored = bib.summarize(bib.load(tmp_path)).set_index([M, "budget"])["mean"]
    assert stored[1, 1] == pytest.approx(first["regret"].mean())
    assert stored[1, 4] == pytest.approx(second.groupby(M)["regret"].mean()[1])
    assert stored[1, 4] > stored[1, 1] + 100


@pytest.mark.crossing("searches")
def test_compare_has_one_benchmark():
    table = bib.compare(RISING, LEADER, retrainings=1, horizon=HORIZON, over={"retrainings": [1, 4]})
    one, four = table.loc[table["schedule"] == "optimized", "regret"]
    assert set(table["budget"]) == {4}
    assert one > four + sum(INCREMENT * (HORIZON + 1 - j) for j in range(2, 5)) - 10


@pytest.mark.crossing("searches")
def test_a_result_carries_its_budget():
    best = bib.optimize_schedule(RISING, LEADER, retrainings=4, horizon=HORIZON, cost=60)
    assert len(best.times) < best.budget == 4
    assert bib.worst_case_regret(RISING, LEADER, best, horizon=HORIZON).regret == pytest.approx(best.regret)
    assert bib.simulate(RISING, LEADER, best, horizon=HORIZON, runs=200).budget == 4


def test_an_agent_that_times_itself_needs_a_budget():
    with pytest.raises(ValueError, match=r"picks its own retraining times.*give the environment a `budget`"):
        bib.simulate(RISING, Impatient(), horizon=HORIZON, runs=1)
    with pytest.raises(ValueError, match="give the environment a `budget`"):
        bib.sweep(RISING, Impatient(), bib.ClosedFormSchedule(1), horizon=9, runs=1, over={M: [1, 2]})
