import dataclasses

import numpy as np
import pytest
from scipy import optimize, stats

import bib_jax as bib
from tests.helpers import LEADER, TIGHT, EpsilonGreedy

STILL, IMPROVING = bib.Stationary([1, 0]), bib.ImprovableArms([1, 0])
BATCHES, TIMES = [171, 1470, 3520], [261, 1744, 5130]


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("environment", "horizon", "retrainings", "known", "times"),
    [
        (STILL, 10**4, 1, 185.1, [371]),
        (STILL, 10**4, 2, 102.5, [206, 2089]),
        (STILL, 10**4, 3, 85.4, BATCHES),
        (STILL, 10**4, 4, 78.2, [156, 1233, 2803, 4961]),
        (IMPROVING, 20_000, 3, 13.65, TIMES),
        (IMPROVING, 10**6, 3, 37.5, [1938, 45688, 233531]),
    ],
)
def test_the_known_values_are_met_at_their_times_and_by_the_search(
    environment, horizon, retrainings, known, times
):
    task = {"horizon": horizon, "batched": environment is STILL}
    given = bib.best_possible(environment, times=times, **task)
    assert given.regret == pytest.approx(known, rel=0.01)
    assert 0 < given.error < 0.01 * known
    assert bib.best_possible(environment, retrainings=retrainings, **task).regret == pytest.approx(
        known, rel=0.01
    )


@pytest.mark.crossing
@pytest.mark.parametrize(("batches", "constant"), [(None, 0.637), (50, 0.651)])
def test_kolnogorovs_constants(batches, constant):
    horizon = 10**6
    if batches:
        times = 1 + np.arange(1, batches) * horizon // batches
        best = bib.best_possible(bib.Stationary([0.016, 0]), horizon=horizon, times=times, batched=True)
    else:
        best = bib.best_possible(STILL, horizon=horizon)
        assert best.gap_scale * 1000 == pytest.approx(3.15, rel=0.06)
    assert best.regret / 1000 == pytest.approx(constant, rel=0.01)


def test_one_batch_of_exploring_agrees_with_the_formula():
    first, horizon, gaps = 200, 10**4, np.linspace(0, 1, 10_001)
    formula = gaps * (first / 2 + (horizon - first) * stats.norm.cdf(-gaps * np.sqrt(first) / 2))
    best = bib.best_possible(STILL, horizon=horizon, times=[first + 1], batched=True)
    assert best.regret == pytest.approx(formula.max(), abs=2 * best.error)
    assert best.gap_scale == pytest.approx(gaps[formula.argmax()], rel=0.05)
    assert best.prior.sum() == pytest.approx(1)
    assert best.prior @ np.interp(best.gaps, gaps, formula) == pytest.approx(best.regret, rel=0.005)


def test_under_full_feedback_it_is_the_optimum_of_following_the_leader():
    arms, task = bib.ImprovableArms([1, 0], feedback="full"), {"horizon": 10**6, "retrainings": 3}
    best = bib.best_possible(arms, **task)
    assert best.agent == LEADER
    assert best.regret == pytest.approx(bib.optimize_schedule(arms, LEADER, **task).regret, rel=0.005)


def test_full_feedback_in_two_batches_agrees_with_the_formula():
    def loss(gap):
        return -gap * (50 + 900 * stats.norm.cdf(-gap * np.sqrt(50)))

    peak = -optimize.minimize_scalar(loss, bounds=(0, 0.3)).fun
    arms = bib.Stationary([0.3, 0], feedback="full")
    best = bib.best_possible(arms, horizon=1000, times=[101], batched=True)
    assert best.regret == pytest.approx(peak, rel=0.003)
    result = bib.simulate(arms.scaled(best.gap_scale), best.agent, best.times, horizon=1000, runs=20_000)
    assert result.mean == pytest.approx(peak, abs=4 * result.stderr)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("environment", "times", "batched", "engine"),
    [
        (bib.Stationary([3, 0], sigma=3), [40, 200], True, "leap"),
        (bib.ImprovableArms([0, 1]), [30, 200], True, "step"),
        (bib.ImprovableArms([5, 5.5], sigma=0.5), [30, 200], False, "step"),
        (bib.ImprovableArms([1, 0], alpha=1), [6, 60], False, "step"),
    ],
)
def test_its_agent_earns_it_whichever_arm_is_best(environment, times, batched, engine):
    best = bib.best_possible(environment, horizon=1000, times=times, batched=batched)
    means = environment.means[0] + best.gap_scale * (environment.means - environment.means[0])
    for ordered in (means, means[::-1]):
        hardest = dataclasses.replace(environment, means=ordered)
        result = bib.simulate(hardest, best.agent, best.times, horizon=1000, runs=40_000, engine=engine)
        assert result.mean == pytest.approx(best.regret, abs=0.03 * best.regret + 3 * result.stderr)


RIVALS = [
    bib.EpochUCB(),
    bib.WeightedMOSS(1.3),
    bib.WeightedThompson(),
    bib.WeightedUCB(),
    bib.MOSS(),
    bib.UCB(),
    bib.KLUCB(),
    bib.IMED(),
    bib.ThompsonSampling(),
    bib.ExploreThenCommit(),
    bib.SuccessiveElimination(1.5),
    TIGHT,
    bib.BatchedElimination(0.2),
    bib.Batched(bib.ThompsonSampling(noise_scale=0.7)),
]


@pytest.mark.crossing
@pytest.mark.parametrize("agent", RIVALS, ids=repr)
def test_no_agent_beats_it(agent):
    for alpha, horizon, times in [
        (0, 300, [30, 100]),
        (0.5, 2000, [60, 400]),
        (1, 500, [20]),
        (0.25, 1000, []),
    ]:
        arms = bib.ImprovableArms([1, 0], alpha=alpha)
        best = bib.best_possible(arms, horizon=horizon, times=times, batched=agent.traits.batched)
        score = bib.worst_case_regret(arms, agent, times, horizon=horizon, runs=4000)
        assert score.regret > best.regret - best.error - 3 * score.stderr
        if isinstance(agent, bib.EpochUCB) and alpha in (0.25, 0.5):  # So the floor is not merely low.
            assert score.regret < 1.1 * best.regret + 3 * score.stderr


def test_the_unit_of_reward_only_scales_it():
    small = bib.best_possible(bib.Stationary([7e-6, 6e-6], 1e-6), horizon=10**4, times=BATCHES, batched=True)
    plain = bib.best_possible(STILL, horizon=10**4, times=BATCHES, batched=True)
    assert small.regret == pytest.approx(1e-6 * plain.regret, rel=1e-3)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("environment", "options", "cause"),
    [
        (bib.Stationary([1, 0, 0]), {}, "3 arms"),
        (bib.ImprovableArms([1, 0], increments=0.1), {}, "increments"),
        (bib.DecreasingBiases([1, 0]), {}, "bias"),
        (bib.Stationary([1, 0], noise="bernoulli"), {}, "'bernoulli'"),
        (bib.DriftingArms([1, 0], 0.1), {}, "stay the same"),
        (bib.Stationary(bib.NormalPrior(2)), {}, "no fixed means"),
        (bib.Stationary([1, 1]), {}, "means are equal"),
        (bib.Stationary([1, 0], sigma=0), {}, "too small"),
        (STILL, {"times": [5], "retrainings": 1}, "either"),
        (STILL, {"times": [2], "batched": True}, "at least 3"),
        (IMPROVING, {"times": bib.LearnedSchedule(2)}, "fixed in advance"),
        (bib.ImprovableArms([1, 0], budget=1), {"retrainings": 2}, "budget"),
    ],
)
def test_what_it_does_not_cover_is_refused(environment, options, cause):
    with pytest.raises(ValueError, match=cause):
        bib.best_possible(environment, horizon=100, **options)


def test_a_comparison_stores_its_floor_and_never_sets_it_in_bold(tmp_path):
    arms, task = bib.ImprovableArms([1, 0], feedback="full"), {"retrainings": 1, "horizon": 10**4}
    table = bib.compare(arms, LEADER, floor=True, out=tmp_path, **task).set_index("schedule", drop=False)
    assert table["regret"]["best_possible"] == pytest.approx(table["regret"]["optimized"], rel=0.01)
    again = bib.compare(arms, LEADER, floor=True, out=tmp_path, **task)
    assert again["regret"].tolist() == table["regret"].tolist()
    assert "best_possible" not in set(bib.compare(arms, LEADER, **task)["schedule"])
    again.loc[again["schedule"] == "best_possible", "regret"] = 1.0
    lines = {line.split(" & ")[0]: line for line in bib.latex_table(again).splitlines()}
    assert "boldmath" in lines["optimized"]
    assert "boldmath" not in lines["best possible"]

    scan = bib.regret_by_gap(arms, LEADER, {"early": [10]}, horizon=10**4, floor=True)
    floor = bib.plots.gap_scales(scan).lines[-1]
    assert floor.get_ydata()[0] == pytest.approx(table["regret"]["best_possible"], rel=0.01)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("agent", "schedule", "cause"),
    [
        (bib.Hold(bib.ConservativeUCB(0.1)), [10], "favours an arm"),
        (bib.ConservativeGuard(bib.UCB(), 0.1), [10], "favours an arm"),
        (bib.UnbalancedMOSS(0.1, 1.0), [10], "favours an arm"),
        (EpsilonGreedy(), bib.LearnedSchedule(1), "during a run"),
    ],
)
def test_there_is_no_floor_under_an_agent_that_it_does_not_bound(agent, schedule, cause):
    with pytest.raises(ValueError, match=cause):
        bib.regret_by_gap(IMPROVING, agent, {"one": schedule}, horizon=100, floor=True)
    with pytest.raises(ValueError, match=cause):
        bib.compare(IMPROVING, agent, retrainings=1, horizon=100, schedules={"one": schedule}, floor=True)


def test_no_neighbouring_round_is_better_at_a_tiny_horizon():
    arms = bib.ImprovableArms([1, 0], feedback="full")
    each = [bib.best_possible(arms, horizon=4, times=[time]).regret for time in (1, 2, 3)]
    assert bib.best_possible(arms, horizon=4, retrainings=1).regret == min(each)


def test_the_floor_keeps_its_digits_and_its_error():
    arms, task = bib.ImprovableArms([1, 0], feedback="full", alpha=1), {"retrainings": 2, "horizon": 10**6}
    table = bib.compare(arms, bib.FollowTheLeader(), floor=True, **task).set_index("schedule")
    floor, exact = table.loc["best_possible"], table.loc["optimized", "regret"]
    assert 0 < floor["stderr"] < 0.01
    assert floor["regret"] == pytest.approx(exact, abs=floor["stderr"])


def test_scales_that_miss_the_hardest_gap_have_no_floor():
    parts = bib.Stationary([1, 0]), bib.EpochUCB(), {"none": None}
    with pytest.raises(ValueError, match=r"miss the hardest one, 0\.1"):
        bib.regret_by_gap(*parts, horizon=1000, scales=[0.5, 1], floor=True)
    table = bib.regret_by_gap(*parts, horizon=1000, scales=[0.1, 1], floor=True)
    assert table["regret"].max() > 0.9 * table["best_possible"][0]
