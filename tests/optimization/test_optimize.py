import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bib_jax as bib
from tests.helpers import CLOSED_FORM, FIVE, LEADER, ONE_BEST, TIGHT, z_score

FULL = bib.ImprovableArms(ONE_BEST, feedback="full")


@pytest.mark.crossing("searches")
@pytest.mark.parametrize(
    ("environment", "agent", "closed_form", "best_known"),
    [
        pytest.param(FULL, LEADER, 56.4, 44.8, marks=pytest.mark.quick),
        (bib.ImprovableArms(ONE_BEST, increments=0.01, feedback="full"), LEADER, 682.1, 139.8),
        (bib.ImprovableArms(ONE_BEST, alpha=1, feedback="full"), LEADER, 10.5, 4.8),
        (bib.DecreasingBiases(ONE_BEST, feedback="full"), LEADER, 23449, 18534),
        (bib.ImprovableArms(ONE_BEST), bib.SuccessiveElimination(), 4172, 2830),
        (bib.ImprovableArms(ONE_BEST), TIGHT, 1750, 1211),
        (bib.ImprovableArms(ONE_BEST, increments=0.01), TIGHT, 2376, 2271),
        (bib.DecreasingBiases(ONE_BEST, alpha=1), TIGHT, 32670, 30238),
    ],
)
def test_the_worst_case_is_within_two_percent_of_the_best_known(environment, agent, closed_form, best_known):
    best = bib.optimize_schedule(environment, agent, retrainings=3, horizon=10**6, runs=0)
    ours, theirs = (
        bib.worst_case_regret(environment, agent, one, horizon=10**6, runs=512, seed=77)
        for one in (best, CLOSED_FORM)
    )
    assert best.converged
    assert best.times_matter
    assert best.measure == "worst_case"
    assert best.times.dtype == np.int64
    assert best.method == "clock"
    assert ours.regret < 1.02 * best_known
    assert ours.regret == pytest.approx(best.relaxed_regret, rel=0.03)
    assert theirs.regret == pytest.approx(closed_form, rel=0.015)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("model", "optimizer", "times"),
    [
        (bib.ImprovableArms, None, [68.44, 2264.9, 52117]),
        (bib.DecreasingBiases, None, [799.3, 16999.9, 146029.8]),
        (bib.ImprovableArms, optax.lbfgs(), [68.44, 2264.9, 52117]),
    ],
)
def test_the_bound_s_minimisers_are_found_within_one_percent(model, optimizer, times):
    best = bib.optimize_schedule(
        model(FIVE), TIGHT, retrainings=3, horizon=10**6, objective="bound", optimizer=optimizer, runs=0
    )
    np.testing.assert_allclose(best.times, times, rtol=0.01)


def test_a_user_s_function_of_either_sign_is_minimised_on_whole_rounds():
    def cost(times):
        return jnp.sum(jnp.log(times / jnp.array([7.2, 55.4, 300.0])) ** 2) - 0.5

    best = bib.optimize_schedule(FULL, LEADER, retrainings=3, horizon=1000, objective=cost)
    assert best.times.tolist() == [7, 55, 300]
    assert (best.objective, best.measure, best.times_matter) == ("function", "instance", True)
    assert "regret on the given instance, which is not the objective" in repr(best)
    assert best.trace.shape == best.trace_times.shape[:2]
    assert (np.diff(best.trace_times) >= 0).all()
    assert best.regret == pytest.approx(float(bib.expected_regret(FULL, LEADER, best, 1000)), rel=1e-4)


def test_a_search_cut_short_says_so():
    def cost(times):
        return 1e-3 + jnp.sum(jnp.log(times / 2.0 ** jnp.arange(4, 14)) ** 2)

    assert not bib.optimize_schedule(
        FULL, LEADER, retrainings=10, horizon=10**9, objective=cost, steps=1, runs=0
    ).converged


@pytest.mark.crossing("searches")
@pytest.mark.parametrize(
    ("environment", "agent", "retrainings", "horizon", "objective", "points"),
    [
        (bib.ImprovableArms(ONE_BEST, increments=0.01, feedback="full"), LEADER, 2, 10**4, "worst_case", 40),
        (bib.ImprovableArms(ONE_BEST), TIGHT, 1, 20_000, "worst_case", 60),
        (
            bib.DecreasingBiases([1, 0], sigma=0.3, phi=0.3, alpha=1),
            bib.SuccessiveElimination(),
            1,
            10**7,
            "worst_case",
            60,
        ),
        (bib.ImprovableArms([0.5, 0.3, 0.3], alpha=1), bib.Restart(bib.UCB()), 2, 1000, "instance", 16),
    ],
)
def test_it_is_within_three_percent_of_brute_force(
    environment, agent, retrainings, horizon, objective, points
):
    task = {"retrainings": retrainings, "horizon": horizon, "objective": objective}
    grid = bib.regret_landscape(
        environment, agent, points=points, runs=32 if objective == "worst_case" else 256, **task
    )
    brute = grid.nsmallest(1, "regret").filter(like="time_").iloc[0].tolist()
    best = bib.optimize_schedule(environment, agent, runs=0, **task)
    if objective == "worst_case":
        ours, theirs = (
            bib.worst_case_regret(environment, agent, one, horizon=horizon, runs=512).regret
            for one in (best, brute)
        )
    else:
        ours, theirs = (
            bib.simulate(environment, agent, one, horizon=horizon, runs=20_000, seed=1).mean
            for one in (best, brute)
        )
    assert ours < 1.03 * theirs < grid["regret"].median()


@pytest.mark.crossing("searches")
def test_a_guarded_agent_s_schedule_can_be_optimised():
    environment, guard = (
        bib.DecreasingBiases([0.5, 0.9], sigma=0.5, phi=0.1, alpha=1),
        bib.ConservativeGuard(bib.UCB(), 0.1, 0.5),
    )
    table = bib.compare(environment, guard, retrainings=1, horizon=1000, objective="instance").set_index(
        "schedule"
    )
    assert table["regret"].idxmin() == "optimized"
    assert table["gain"]["optimized"] > 0.05


@pytest.mark.crossing("searches")
def test_a_prior_s_mean_is_optimised():
    environment = bib.ImprovableArms(bib.UniformPrior(3), alpha=1, feedback="full")
    table = bib.compare(environment, LEADER, retrainings=1, horizon=1000, objective="instance", runs=8192)
    assert set(table["method"]) == {"step"}
    assert table["regret"][0] < 1.01 * table["regret"].min() < table["regret"][2]


@pytest.mark.crossing("searches")
def test_under_a_floor_the_optimised_plan_beats_the_closed_form_on_the_hard_simulator():
    environment = bib.ImprovableArms(ONE_BEST, feedback="full", profile=bib.FlooredPowerLaw(1, 0.003))
    best = bib.optimize_schedule(environment, LEADER, retrainings=3, horizon=10**4)
    with pytest.warns(UserWarning, match="fitted exponent"):
        theirs = bib.worst_case_regret(environment, LEADER, CLOSED_FORM, horizon=10**4)
    assert best.regret < 0.97 * theirs.regret
    worst = bib.ImprovableArms(
        best.gap_scale * environment.means, feedback="full", profile=environment.profile
    )
    assert z_score(bib.simulate(worst, LEADER, best, horizon=10**4, runs=2048).regret, best.regret) < 4


@pytest.mark.crossing("searches")
def test_compare_scores_on_the_caller_s_seed():
    environment = bib.ImprovableArms(ONE_BEST)
    table = bib.compare(
        environment, TIGHT, retrainings=3, horizon=10**12, seed=5, runs=32, schedules={"mine": [10**6]}
    )
    assert table["schedule"].tolist() == [
        "optimized",
        "closed_form",
        "uniform",
        "geometric",
        "earliest",
        "mine",
    ]
    assert table["regret"].idxmin() == 0
    assert set(table["objective"]) == {"worst_case"}
    assert table["times"][5] == [10**6]
    worst = bib.ImprovableArms(np.array(ONE_BEST) * table["gap_scale"][1])
    assert bib.simulate(worst, TIGHT, CLOSED_FORM, horizon=10**12, runs=32, seed=5).mean == pytest.approx(
        table["regret"][1]
    )


@pytest.mark.crossing("searches")
def test_a_grid_is_optimised_under_one_compilation(compilations):
    environment = bib.ImprovableArms(ONE_BEST, sigma=2, feedback="full", budget=3)
    over = {"environment.alpha": [0, 0.5, 1], "environment.increments": [0, 0.01]}
    table = bib.compare(environment, LEADER, retrainings=3, horizon=10**5, over=over)
    optimized = table[table["schedule"] == "optimized"]
    assert compilations.count("jit(value_and_slope)") == 1
    assert len(optimized) == 6
    assert (
        optimized["regret"].to_numpy() <= 1.001 * table.groupby(list(over))["regret"].min().to_numpy()
    ).all()
    alone = bib.optimize_schedule(
        bib.ImprovableArms(ONE_BEST, 2, 1, 0.01, "full"), LEADER, retrainings=3, horizon=10**5
    )
    assert optimized["regret"].iloc[-1] == pytest.approx(alone.regret, rel=2e-3)


def test_agents_with_one_kind_of_relaxation_share_the_search_s_compilation(compilations):
    for agent in (TIGHT, bib.SuccessiveElimination()):
        compilations.clear()
        bib.optimize_schedule(
            bib.ImprovableArms(ONE_BEST), agent, retrainings=3, horizon=10**6, steps=1, runs=0
        )
    assert "jit(value_and_slope)" not in compilations


@pytest.mark.crossing("searches")
def test_each_retraining_s_worth_is_under_one_budget():
    environment = bib.ImprovableArms(ONE_BEST, increments=0.001, feedback="full")
    table = bib.value_of_retraining(environment, LEADER, retrainings=3, horizon=10**5)
    assert table["retrainings"].tolist() == [0, 1, 2, 3]
    assert (table["saving"][1:] > 0).all()
    free = bib.worst_case_regret(environment, LEADER, horizon=10**5).regret
    assert table["regret"][0] == pytest.approx(free + 0.001 * (3 * 10**5 - 3))
