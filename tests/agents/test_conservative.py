from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import bib_jax as bib
from bib_jax import theory
from bib_jax.simulation.experiment import Experiment
from tests.helpers import z_score

MEANS = [0.5, 0.6, 0.4, 0.4, 0.4]
RISKY = [0.5, 0.1, 0.1, 0.1, 0.1]


def run(environment, agent, times=None, horizon=10**4, runs=1024, **options):
    return bib.simulate(environment, agent, times, horizon=horizon, runs=runs, safety=True, **options)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("agent", "regret", "stderr"),
    [
        (bib.UCB(), 258.7, 3.5),
        (bib.ConservativeUCB(0.1, 0.5), 914.5, 4.7),
        (bib.ConservativeUCB(0.5, 0.5), 357.1, 3.8),
        (bib.ConservativeUCB(0.1), 956.7, 2.8),
        (bib.ConservativeUCB(0.5), 428.9, 4.4),
        (bib.BudgetFirst(0.1, 0.5), 1000, 0),
        (bib.BudgetFirst(0.5, 0.5), 749.9, 2.9),
        (bib.UnbalancedMOSS(0.1, 0.5), 254.6, 6.0),
        (bib.UnbalancedMOSS(0.5, 0.5), 224.4, 3.8),
    ],
    ids=repr,
)
def test_regret_is_that_of_the_authors_code(agent, regret, stderr):
    assert z_score(run(bib.Stationary(MEANS), agent).regret, regret, stderr) < 4


class NeverExplores(bib.Wrapper):
    def act(self, state, context, key):
        return state, 0


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize("default_mean", [0.5, None])
def test_regret_is_under_theorems_2_and_5_where_never_exploring_is_not(default_mean):
    means, agent = [0.5, 0.9, 0.4], bib.ConservativeUCB(0.5, default_mean)
    ours, idle = (run(bib.Stationary(means), one, None, 10**5, 64) for one in (agent, NeverExplores(agent)))
    bound = theory.conservative_upper_bound(means, 0.5, 10**5, known_default=bool(default_mean))
    assert ours.regret.max() < bound < idle.regret.min()


def test_intervals_without_their_factor_two_miss_that_regret():
    assert (
        z_score(run(bib.Stationary(MEANS, sigma=0.5**0.5), bib.ConservativeUCB(0.5, 0.5)).regret, 357.1, 3.8)
        > 10
    )


def test_exploring_starts_at_the_round_where_the_test_is_met_exactly():
    for allowed in (0.1, 0.2, 1 / 3, 0.02):
        before, at = (
            run(bib.Stationary(MEANS), bib.ConservativeUCB(allowed, 0.5), horizon=round(1 / allowed) - early)
            for early in (1, 0)
        )
        assert not before.pulls[:, 1:].any()
        assert (at.pulls[:, 1:].sum(axis=1) == 1).all()
        assert (at.pulls[:, 1:].mean(axis=0) > 0.19).all()


def test_the_form_in_expectation_spends_one_round_less_of_the_default():
    options = {"confidence": "simple"}
    ours = run(
        bib.Stationary(MEANS), bib.ConservativeUCB(0.1, 0.5, in_expectation=True, **options), horizon=100
    )
    same = run(bib.Stationary(MEANS), bib.ConservativeUCB(0.09 / 0.99, 0.5, **options), horizon=100)
    np.testing.assert_array_equal(ours.pulls, same.pulls)
    assert (ours.pulls[:, 0] == 91).mean() > 0.99  # A lucky run has a lower bound above 0 by then.


DELTA = 1e-3
INCREASING = bib.ImprovableArms([0.5, 0.1, 0.3, 0.55, 0.0], sigma=0.3, increments=0.2)
BIASED = bib.DecreasingBiases(RISKY, phi=0.1)


def breaks_too_often(result):
    """Whether more runs broke the constraint than δ explains, at the 0.1% level."""
    return (result.worst_loss > 0.1).sum() > stats.binom.ppf(0.999, len(result.worst_loss), DELTA)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("environment", "agent", "times"),
    [
        (bib.Stationary([0.5, 0.55, 0.1, 0.3, 0], sigma=0.2), bib.ConservativeUCB(0.1, 0.5, DELTA), None),
        (bib.Stationary([0.5, 0.55, 0.1, 0.3, 0], sigma=0.2), bib.ConservativeUCB(0.1, None, DELTA), None),
        (INCREASING, bib.ConservativeGuard(bib.Restart(bib.UCB()), 0.1, None, DELTA), [30, 100, 300]),
        (BIASED, bib.ConservativeGuard(bib.UCB(), 0.1, 0.5, DELTA), [30, 100, 300]),
    ],
)
def test_the_constraint_breaks_no_more_often_than_delta_allows(environment, agent, times):
    result = run(environment, agent, times, horizon=2000, runs=10**4)
    assert not breaks_too_often(result)
    assert result.pulls[:, 1:].sum(axis=1).mean() > 100, "it must also explore"


@pytest.mark.parametrize(
    ("environment", "agent"),
    [(bib.Stationary(RISKY), bib.UCB()), (BIASED, bib.ConservativeUCB(0.1, 0.5, check_promise=False))],
)
def test_no_guard_and_a_guard_that_ignores_the_bias_both_break_it(environment, agent):
    times = bib.ClosedFormSchedule(3) if environment is BIASED else None
    assert (run(environment, agent, times).worst_loss > 0.1).mean() > 0.5


COINS = bib.Stationary([0.5, 0.2], noise="bernoulli")


@pytest.mark.parametrize(
    ("environment", "make", "cause"),
    [
        (BIASED, partial(bib.ConservativeUCB, 0.1, 0.5), "under a bias; use ConservativeGuard"),
        (INCREASING, partial(bib.ConservativeUCB, 0.1), "under increments; use ConservativeGuard"),
        (INCREASING, partial(bib.BudgetFirst, 0.1, 0.5), "under increments"),
        (COINS, partial(bib.ConservativeUCB, 0.1, 0.25), "default_mean is 0.25, but arm 0's mean is 0.5"),
        (COINS, partial(bib.ConservativeGuard, bib.UCB(), 0.1, 0.25), "arm 0's mean is 0.5"),
        (COINS, partial(bib.ConservativeUCB, 0.1, noise_scale=0.1), "the noise needs 0.5"),
        (COINS, partial(bib.SafePlay, bib.Exp3IX(), 0.1, 0.5), "rewards vary, .* use ConservativeGuard"),
        (bib.RewardTable([[0.5, 0]] * 9), partial(bib.SafePlay, bib.Exp3IX(), 0.1, 0.3), "mean is 0.5"),
        (bib.RewardTable([[0.5, 0]] * 9), partial(bib.ConservativeUCB, 0.1), "use SafePlay"),
        (bib.Stationary(bib.UniformPrior(2)), partial(bib.ConservativeUCB, 0.1, 0.5), "varies from 0 to 1"),
    ],
)
def test_a_void_promise_is_refused_unless_it_is_being_studied(environment, make, cause):
    with pytest.raises(ValueError, match=f"cannot keep its promise: .*{cause}.*check_promise=False"):
        run(environment, bib.Wrapper(make()), horizon=9)
    assert Experiment.of(environment, make(check_promise=False), None, 9).horizon == 9


def test_the_guard_keeps_it_on_the_closed_form_s_times():
    guard = bib.ConservativeGuard(bib.UCB(), 0.1, 0.5, 1e-4)
    ours, idle = (run(BIASED, one, bib.ClosedFormSchedule(3)) for one in (guard, NeverExplores(guard)))
    assert idle.worst_loss.max() < np.median(ours.worst_loss) <= ours.worst_loss.max() <= 0.1


def test_under_increments_the_guard_s_regret_grows_like_a_logarithm():
    environment = bib.ImprovableArms([0.5, 0.6, 0.4], sigma=0.3, increments=0.1)
    short, long = (
        run(environment, bib.ConservativeGuard(bib.Restart(bib.UCB()), 0.1), [100, 200, 300], T, 64)
        for T in (10**4, 2 * 10**5)
    )
    assert short.choice_regret.mean() == pytest.approx(40, rel=0.1)
    assert short.choice_regret.mean() < long.choice_regret.mean() < 60


def test_the_guard_retrains_on_schedule_and_elimination_discards_the_broken_loop():
    environment = bib.ImprovableArms([0.5, 0.5, 0.5], sigma=0, increments=10.0)
    guard = bib.ConservativeGuard(bib.SuccessiveElimination(), 1.0, 0.5)
    result = bib.rollout(environment, guard, [5], 10, bib.run_key(0, 0), record=lambda r: r.feedback.arm)
    assert result.retrain_times.tolist() == [5]
    assert result.records.tolist() == [0, 1, 2, 0, 0, 1, 2, 0, 1, 2]
    assert result.agent_state.inner.active.all()


def test_the_engine_measures_safety_from_the_true_means():
    environment, agent = (
        bib.ImprovableArms([0.5, 0.1, 0.7], increments=0.2),
        bib.ConservativeUCB(0.4, 0.5, check_promise=False),
    )
    arms = bib.rollout(
        environment, agent, [20], 60, bib.run_key(0, 0), record=lambda r: r.feedback.arm
    ).records
    raised = 0.2 * (np.arange(1, 61) >= 20)
    earned, default = np.cumsum(environment.means[arms] + raised), np.cumsum(0.5 + raised)
    result = run(environment, agent, [20], 60, 1, checkpoints=range(1, 61))
    assert result.worst_loss[0] == pytest.approx((1 - earned / default).max(), abs=1e-6)
    assert result.worst_loss[0] > 0
    np.testing.assert_allclose(result.safety_budget[0], earned - 0.6 * default, atol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays(float, (60, 3), elements=st.floats(0, 1) | st.sampled_from([0.0, 1.0])),
    st.integers(1, 100),
    st.floats(0.01, 1),
)
def test_safe_play_never_breaks_its_realised_constraint(rewards, percent, default):
    rewards[:, 0] = default
    result = run(
        bib.RewardTable(rewards), bib.SafePlay(bib.Exp3IX(), percent / 100, default), horizon=60, runs=64
    )
    assert result.worst_loss.max() <= percent / 100


@pytest.mark.parametrize("name", ["switching", "trap", "drifting"])
def test_safe_play_stays_under_theorem_7(name):
    horizon, table = 50_000, bib.RewardTable.adversary(name, horizon=50_000, arms=3, default_mean=0.6)
    result = run(table, bib.SafePlay(bib.Exp3IX(), 0.2, 0.6), horizon=horizon, runs=64)
    assert result.worst_loss.max() <= 0.2
    # The bound exceeds T at any size that a test can run, so the learner's own term is held to a tighter one.
    assert (
        result.regret.max()
        < 4 * np.sqrt(3 * horizon * np.log(3))
        < theory.safe_play_upper_bound(3, 0.2, 0.6, horizon)
    )


def test_safe_play_pauses_the_learner_s_clock_and_the_learner_alone_is_unsafe():
    table = bib.RewardTable(np.tile([0.5, 0, 0], (60, 1)))
    result = bib.rollout(
        table,
        bib.SafePlay(bib.Exp3IX(), 0.1, 0.5),
        None,
        60,
        bib.run_key(0, 0),
        record=lambda r: r.agent_state.free,
    )
    assert not result.records[:9].any()
    assert result.records[9]
    assert result.agent_state.round == 1 + result.records.sum()
    assert run(table, bib.Exp3IX(), horizon=60, runs=64).worst_loss.min() > 0.1
