"""The change detector with its defaults, and the forced exploration that it needs."""

import jax
import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import recorded

ROWS = np.random.default_rng(0).normal(size=(3000, 2))
MODEL = bib.Batched(bib.LinUCB(0, discount=0.98))


def table(flips):
    return bib.ClassificationArms(
        ROWS, (ROWS[:, 0] > 0) ^ (flips & (np.arange(3000) >= 1500)), "given", "full"
    )


def test_a_long_still_run_in_float32_raises_no_alarm():
    still = bib.Stationary([0.5], sigma=0.1, noise="rademacher")
    result = bib.simulate(still, bib.UCB(), bib.ChangeDetector(1), horizon=5 * 10**6, runs=8)
    assert (result.retrain_times > 5 * 10**6).all()


@pytest.mark.crossing
@pytest.mark.parametrize("wrappers", [(bib.Restart, bib.Exploring), (bib.Exploring, bib.Restart)])
def test_with_exploring_it_sees_an_idle_arm_improve(wrappers):
    world = bib.PiecewiseArms([[0.7, 0.1, 0.1], [0.7, 0.9, 0.1]], [10_001], noise="bernoulli")
    agent = wrappers[0](wrappers[1](bib.KLUCB()))
    result = bib.simulate(world, agent, bib.ChangeDetector(2), horizon=20_000, runs=256)
    assert result.mean == pytest.approx(473, rel=0.1)


def test_exploring_plays_each_arm_in_its_turn_and_more_often_in_later_epochs():
    noiseless, rounds = bib.Stationary([0, 0, 1], sigma=0), np.arange(1, 1001)
    played = recorded(noiseless, bib.Exploring(bib.UCB()), [501], 1000, lambda r: r.feedback.arm, 1).records[
        0
    ]
    periods = np.floor(3 / np.sqrt(np.where(rounds > 500, 2, 1) * 3 * np.log(1000) / 1000))
    np.testing.assert_array_equal(played[3:], np.minimum(rounds % periods, 2)[3:])


@pytest.mark.parametrize("inner", [bib.Exp3IX(), bib.Restart(bib.ConservativeUCB(0.1))], ids=repr)
def test_exploring_refuses_an_agent_that_must_choose_its_own_arms(inner):
    with pytest.raises(ValueError, match="on arms that the agent did not choose"):
        bib.Exploring(inner)


def test_a_batched_model_is_fitted_after_one_batch_and_then_left_alone():
    times = bib.simulate(
        table(flips=False), MODEL, bib.ChangeDetector(4), horizon=3000, runs=16
    ).retrain_times
    assert (times == [np.ceil(bib.MinimaxSchedule(4).times(table(False), 3000)[0]), *[3001] * 3]).all()


@pytest.mark.parametrize("budget", [2, 4])
def test_a_flip_of_every_label_is_noticed_and_learned(budget):
    result = bib.simulate(table(flips=True), MODEL, bib.ChangeDetector(budget), horizon=3000, runs=16)
    assert result.mean < 400
    assert (result.retrain_times[:, 1] > 1500).all()


def test_a_model_that_gets_better_by_learning_raises_no_alarm():
    arms = bib.ClassificationArms(np.eye(40)[np.arange(3000) % 40], np.arange(3000) % 40 % 5, "given")
    result = bib.simulate(arms, bib.Restart(bib.LinUCB()), bib.ChangeDetector(1), horizon=3000, runs=16)
    assert (result.retrain_times == 3001).all()


def test_an_agent_of_the_user_s_own_gets_its_batches_by_name():
    world, rule = bib.PiecewiseArms([[1], [0]], [101], noise="bernoulli"), bib.ChangeDetector(3, batch=20)
    first, alarm, refit = bib.rollout(world, bib.UCB(), rule, 200, jax.random.key(0)).retrain_times.tolist()
    assert (first, refit) == (21, alarm + 20)
    assert 101 < alarm < 110
