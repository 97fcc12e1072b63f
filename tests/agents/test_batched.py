"""Batches and delays: against plain NumPy loops, known values, and the agents that they must refuse."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import bib_jax as bib
from bib_jax.cli import app
from bib_jax.sweeps.study import read_study
from tests.helpers import EpsilonGreedy, recorded, z_score

ARMS, ONE_BEST = bib.Stationary([0.6, 0.5, 0.5]), bib.Stationary([1, 0, 0])
WIDE, TIMES, HORIZON = bib.Stationary([0.2, 0.9, 0.5, 0.8], sigma=0.7), [30.5, 90, 200], 300
MINIMAX = bib.MinimaxSchedule(3)


def is_ucb(arms, observations, known):
    """Whether each arm had the largest index, on the first `known(t)` rounds' data."""
    for t, arm in enumerate(arms, 1):
        own = [observations[: known(t)][arms[: known(t)] == one] for one in range(4)]
        index = [x.mean() + 0.7 * np.sqrt(2 * np.log(t) / len(x)) if len(x) else np.inf for x in own]
        if index[arm] < max(index) - 1e-5:
            return False
    return True


def last_retraining(t):
    return max([1, *(int(np.ceil(time)) for time in TIMES if time <= t)])


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("agent", "known"),
    [
        (bib.Batched(bib.UCB()), lambda t: last_retraining(t) - 1),
        (bib.Delayed(bib.UCB(), 17), lambda t: max(t - 18, 0)),
        (bib.Batched(bib.Delayed(bib.UCB(), 17)), lambda t: max(last_retraining(t) - 18, 0)),
        (bib.Delayed(bib.Batched(bib.UCB()), 17), lambda t: max(last_retraining(t) - 18, 0)),
    ],
    ids=["batched", "delayed", "batched outside", "delayed outside"],
)
def test_every_decision_is_a_numpy_loop_s_and_not_that_of_one_that_always_learns(agent, known):
    seen = recorded(WIDE, agent, TIMES, HORIZON, lambda round: round.feedback).records
    for arms, observations in zip(seen.arm, seen.observation, strict=True):
        assert is_ucb(arms, observations, known)
        assert not is_ucb(arms, observations, lambda t: t - 1)


def eliminating(observations, times):
    """The arms that BaSE plays, if those are what it sees."""
    active, played, turn = [0, 1, 2, 3], [], 0
    for t in range(1, HORIZON + 1):
        if t in times:
            own = {arm: observations[: t - 1][np.array(played) == arm] for arm in active}
            means, fewest = {arm: x.mean() for arm, x in own.items()}, min(map(len, own.values()))
            radius = 1e-12 if t == times[-1] else 0.7 * np.sqrt(0.5 * np.log(HORIZON * 4) / fewest)
            active, turn = [arm for arm in active if max(means.values()) - means[arm] < radius], 0
        played.append(active[turn % len(active)])
        turn += 1
    return played


def test_every_decision_of_batched_elimination_is_a_numpy_loop_s():
    seen = recorded(WIDE, bib.BatchedElimination(0.5), TIMES, HORIZON, lambda round: round.feedback).records
    for arms, observations in zip(seen.arm, seen.observation, strict=True):
        assert eliminating(observations, [31, 90, 200]) == arms.tolist()
        assert eliminating(observations, list(range(5, 201))) != arms.tolist()


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("times", "references"),
    [
        ([1358.21], [(649, 4), (649, 4), (1232, 12)]),
        ([485.31, 10659.32], [(686.9, 0.4), (641.3, 1.0), (580, 5)]),
        ([321.71, 5744.49, 24306.54], [(759.0, 1.2), (513.5, 1.4), (434.5, 3.8)]),
    ],
)
def test_the_known_regrets_on_the_minimax_grid(times, references):
    schedule = bib.MinimaxSchedule(len(times))
    assert schedule.times(ARMS, 50_000) == pytest.approx(times, abs=0.01)
    agents = bib.BatchedElimination(), bib.BatchedElimination(0.5), bib.Batched(bib.ThompsonSampling())
    padded = [*schedule.times(ARMS, 50_000), np.inf, np.inf][:3]  # One compilation serves them all.
    for agent, runs, reference in zip(agents, (50_000, 50_000, 1024), references, strict=True):
        assert z_score(bib.simulate(ARMS, agent, padded, horizon=50_000, runs=runs).regret, *reference) < 4


def test_a_first_batch_is_binomial():
    pulls = bib.simulate(bib.Stationary([0, 1]), bib.Batched(bib.UCB()), [101], horizon=100, runs=4096).pulls
    counts = np.bincount(pulls[:, 0].clip(40, 60), minlength=61)[40:]
    chances = np.diff(stats.binom(100, 0.5).cdf(np.arange(40, 60)), prepend=0, append=1)
    assert stats.chisquare(counts, 4096 * chances).pvalue > 1e-3


@pytest.mark.crossing
@pytest.mark.parametrize("inner", [bib.ThompsonSampling(), bib.WeightedMOSS()], ids=repr)
def test_no_delay_and_batches_of_one_round_are_the_agent_itself(inner):
    environment = bib.ImprovableArms([0.5, 0.4, 0.3], increments=0.01)
    plain, *others = (
        bib.simulate(environment, agent, np.arange(1, 61), horizon=60, runs=64, backend="kernel")
        for agent in (inner, bib.Delayed(inner, 0), bib.Batched(inner))
    )
    for other in others:
        np.testing.assert_array_equal(other.pulls, plain.pulls)


def test_held_batches_share_a_tie_evenly_however_long_it_lasts():
    result = bib.simulate(ARMS, bib.Hold(bib.Batched(bib.UCB())), [], horizon=10**10, runs=64)
    assert result.engine == "leap"
    np.testing.assert_allclose(result.pulls, 10**10 / 3, rtol=0.1)


@pytest.mark.crossing("statistics")
def test_a_guard_keeps_its_promise_around_batches():
    environment, inner = bib.Stationary([0.5, 0.1, 0.6], sigma=0.3), bib.Batched(bib.WeightedThompson())
    guarded, free = (
        bib.simulate(environment, agent, MINIMAX, horizon=3000, runs=64, safety=True, backend="kernel")
        for agent in (bib.ConservativeGuard(inner, 0.05, 0.5), inner)
    )
    assert guarded.worst_loss.max() <= 0.05 < free.worst_loss.max()
    assert guarded.pulls[:, 2].mean() > 1000


class EveryHundred(bib.ScheduleRule):
    def init(self, problem, key):
        return 0

    def update(self, state, context, feedback):
        return state + 1

    def next_time(self, state, context):
        return jnp.where(state >= 100 * (context.retrainings + 1), context.round, jnp.inf)


@pytest.mark.crossing
@pytest.mark.parametrize("agent", [bib.Batched(bib.UCB()), bib.BatchedElimination()], ids=repr)
def test_a_rule_gives_the_runs_of_its_times_even_with_budget_to_spare(agent):
    environment = bib.Stationary([0.6, 0.5, 0.5], budget=4)
    ruled, planned = (
        bib.simulate(environment, agent, schedule, horizon=290, runs=64, engine="step")
        for schedule in (EveryHundred(2), [101, 201])
    )
    np.testing.assert_array_equal(ruled.pulls, planned.pulls)
    assert (np.ptp(ruled.pulls, axis=1) > 60).all()


def test_elimination_favours_no_arm_for_having_the_first_turn():
    pulls = bib.simulate(ONE_BEST, bib.BatchedElimination(), [2], horizon=1000, runs=3000).pulls
    assert stats.chisquare(np.bincount(pulls.argmax(axis=1))).pvalue > 1e-3


@pytest.mark.crossing("contracts")
@pytest.mark.parametrize("noise", ["gaussian", "bernoulli"])
@pytest.mark.usefixtures("back_ends_trusted")
def test_elimination_s_leaps_have_the_law_of_its_rounds(noise):
    environment = bib.Stationary([0.6, 0.5, 0.55, 0.3], sigma=0.5, noise=noise)
    bib.testing.check_agent(bib.BatchedElimination(0.2), environment, times=(1.03, 5.01))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: bib.Delayed(bib.UCB(), -1), "rounds"),
        (lambda: run(bib.Stationary([1, 0], budget=1), bib.BatchedElimination(), [3, 9]), "budget of 1"),
    ],
)
def test_what_would_be_wrong_is_refused_with_the_reason(make, reason):
    with pytest.raises(ValueError, match=reason):
        make()


@pytest.mark.quick
def test_every_index_and_weighted_agent_can_be_batched_delayed_and_held():
    classic = (
        bib.UCB(),
        bib.KLUCB(),
        bib.ThompsonSampling(),
        bib.MOSS(),
        bib.IMED(),
        bib.UnbalancedMOSS(0.3, 1),
    )
    for agent in (*classic, bib.WeightedUCB(), bib.WeightedMOSS(), bib.WeightedThompson()):
        assert bib.Hold(bib.Batched(agent)).inner.inner is bib.Delayed(agent, 1).inner


def run(environment, agent, schedule):
    return bib.simulate(environment, agent, schedule, horizon=20, runs=1)


class SaysSoExp3(bib.Exp3IX, bib.LateFeedback):
    pass


class IgnoresTheArm(EpsilonGreedy, bib.LateFeedback):
    def update(self, state, context, feedback):
        assumed = jnp.argmax(state.means)
        return state.update(bib.Feedback.bandit(assumed, context.problem.arms, feedback.observation))


class WeighsByItsChances(bib.SoftmaxAgent, bib.LateFeedback):
    def init(self, problem, key):
        return jnp.zeros(problem.arms)

    def logits(self, state, context):
        return 0.1 * state

    def update(self, state, context, feedback):
        chance = bib.value_at(self.probabilities(state, context), feedback.arm)
        return bib.add_at(state, feedback.arm, feedback.observation / chance)


class NeverFits(EpsilonGreedy, bib.LateFeedback):
    def accumulate(self, state, context, feedback):
        return state


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("agent", "breach"),
    [
        (SaysSoExp3(), "act must leave the state"),
        (IgnoresTheArm(), "must read the arm"),
        (WeighsByItsChances(), "order of its feedback"),
        (NeverFits(), "must equal update"),
    ],
    ids=lambda one: type(one).__name__,
)
@pytest.mark.usefixtures("back_ends_trusted")
def test_a_false_declaration_is_caught(agent, breach):
    with pytest.raises(AssertionError, match=breach):
        bib.testing.check_agent(agent, bib.Stationary([0.5, 0.6, 0.3], noise="bernoulli"), horizon=14)


def test_a_delay_hands_over_the_round_and_the_features_of_the_feedback():
    class Shows(bib.Stationary):
        def observe(self, state, context, key):
            return state, {"twice": 2 * context.round}

    class Notes(bib.Agent, bib.LateFeedback):
        def init(self, problem, key):
            return 0, 0

        def act(self, state, context, key):
            return state, 0

        def update(self, state, context, feedback):
            return context.round, context.features["twice"]

    result = bib.rollout(Shows([0, 1]), bib.Delayed(Notes(), 7), None, 30, jax.random.key(0))
    assert result.agent_state.inner == (23, 46)


@pytest.mark.crossing("searches")
def test_optimised_times_come_within_3_percent_of_the_best_known_and_the_minimax_grid_is_a_row():
    table = bib.compare(ONE_BEST, bib.BatchedElimination(), retrainings=2, horizon=50_000, runs=20_000)
    regrets = table.set_index("schedule")["regret"]
    assert list(regrets.index) == ["optimized", "uniform", "geometric", "earliest", "minimax"]
    assert regrets["minimax"] == pytest.approx(1205, rel=0.02)
    assert regrets["optimized"] < 1.03 * 506


def test_the_search_starts_from_the_minimax_grid():
    options = {"retrainings": 2, "horizon": 50_000, "steps": 1, "samples": 2, "runs": 0}
    best = bib.optimize_schedule(ONE_BEST, bib.BatchedElimination(), **options)
    assert any(start == pytest.approx([485.31, 10659.32], rel=1e-4) for start in best.trace_times[:, 0])


def test_a_measured_rate_follows_the_minimax_grid_and_its_theory():
    rate = bib.measure_rate(ONE_BEST, bib.BatchedElimination(), retrainings=2, runs=256)
    assert rate.theory == 4 / 7
    assert abs(rate.adjusted_exponent - rate.theory) < 0.03


STUDY = """
horizon = 200
runs = 8
environment = { kind = "stationary", means = [0.6, 0.5], budget = 2 }
schedule = { kind = "minimax", retrainings = 2 }
[[agent]]
kind = "batched"
inner = { kind = "delayed", rounds = 5, inner = { kind = "ucb" } }
[[agent]]
kind = "batched_elimination"
gamma = 0.5
"""


def test_a_study_names_them_all(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    arguments = ["run", str(tmp_path / "study.toml"), "--out", str(tmp_path / "runs"), "--json"]
    assert json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert read_study(tmp_path / "study.toml").compare_arguments()["schedules"] == {}  # It is a row already.
    table = bib.load(tmp_path / "runs")
    agent = bib.Batched(bib.Delayed(bib.UCB(), 5))
    direct = bib.simulate(bib.Stationary([0.6, 0.5]), agent, bib.MinimaxSchedule(2), horizon=200, runs=8)
    np.testing.assert_allclose(table[table["agent"] == repr(agent)]["regret"], direct.regret)
