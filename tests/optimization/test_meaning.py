"""An answer that means nothing says so."""

import math
import warnings

import jax
import pytest

import bib_jax as bib
from tests.helpers import LEADER, TIGHT, Impatient

THREE = bib.ImprovableArms([1, 0, 0])


@pytest.mark.parametrize("agent", [Impatient(), bib.Restart(Impatient())])
def test_an_agent_that_picks_its_own_times_is_told_to_have_a_budget(agent):
    calls = [
        lambda environment, times: bib.simulate(environment, agent, times, horizon=30, runs=1),
        lambda environment, times: bib.rollout(environment, agent, times, 30, jax.random.key(0)),
        lambda environment, times: bib.worst_case_regret(environment, agent, times, horizon=30),
    ]
    with warnings.catch_warnings(action="error"):
        for call in calls:
            with pytest.raises(ValueError, match="nothing says how many; give the environment a `budget`"):
                call(THREE, None)
        for budget, times, count in ((2, None, 2), (0, None, 0), (None, [1, 2], 2)):
            run = calls[1](bib.ImprovableArms([1, 0, 0], budget=budget), times)
            assert (run.retrain_times <= 30).sum() == count


@pytest.mark.crossing("searches")
@pytest.mark.parametrize(
    ("environment", "agent", "horizon"),
    [
        pytest.param(THREE, Impatient(), 30, id="it picks its own times"),
        pytest.param(bib.ImprovableArms([1e-3, 0, 0]), TIGHT, 1000, id="no arm can be dropped"),
    ],
)
def test_compare_says_when_the_times_make_no_difference(environment, agent, horizon):
    with pytest.warns(UserWarning, match="the times make no difference"):
        table = bib.compare(environment, agent, retrainings=2, horizon=horizon, objective="instance")
    assert table["times"][0] == table["times"][1]
    assert table["gain"][0] == 0


def test_a_small_change_in_a_large_function_still_matters():
    def optimized(weight):
        def cost(times):
            return 1e6 + weight * (times[0] - 7) ** 2

        return bib.optimize_schedule(THREE, TIGHT, retrainings=1, horizon=20, objective=cost, runs=0)

    assert optimized(1e-3).times.tolist() == [7]
    with pytest.warns(UserWarning, match="the times make no difference"):
        assert repr(optimized(0)).endswith("the times make no difference")


def test_compare_says_when_its_regret_is_not_the_objective():
    full = bib.ImprovableArms([1, 0, 0], feedback="full")
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="not of the objective"):
        bib.compare(full, LEADER, retrainings=1, horizon=100, objective="bound")


@pytest.mark.crossing("searches")
def test_eight_arms_compile():
    """XLA once took many minutes over the noise of 8 or 16 arms."""
    environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0, 0, 0, 0]), bib.SuccessiveElimination("tight")
    best = bib.optimize_schedule(environment, agent, retrainings=1, horizon=10**6, runs=0, steps=2)
    assert 10**3 < best.times[0] < 10**6


@pytest.mark.crossing
@pytest.mark.parametrize("options", [{}, {"cost": 1.0}, {"robust_to": {"environment.alpha": [0.5, 1]}}])
def test_with_no_retrainings_the_result_is_the_worst_case_without_any(options):
    full = bib.ImprovableArms([1, 0, 0], feedback="full")
    best = bib.optimize_schedule(full, LEADER, retrainings=0, horizon=1000, **options)
    assert len(best.times) == 0
    assert best.regret == pytest.approx(bib.worst_case_regret(full, LEADER, horizon=1000).regret)


def test_a_regret_is_never_given_as_the_value_of_another_objective():
    full = bib.ImprovableArms([1, 0, 0], feedback="full")
    best = bib.optimize_schedule(full, LEADER, retrainings=0, horizon=1000, objective="bound")
    assert math.isnan(best.relaxed_regret)
