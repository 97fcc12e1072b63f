import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import LEADER, z_score

RUNS = 20_000
KEYS = jax.random.split(jax.random.key(0), RUNS)
MEANS = [0.5, 0.2]


def drive(environment, key, horizon=20, retrain_at=16):
    """Always play arm 1, in a hand-written scan."""

    def one_round(carry, key):
        state, context = carry
        retrain_key, step_key = jax.random.split(key)
        state, context = jax.lax.cond(
            context.due,
            lambda: (environment.retrain(state, context.retrained(), retrain_key), context.retrained()),
            lambda: (state, context),
        )
        state, feedback = environment.step(state, context, 1, step_key)
        return (state, context.at(context.round + 1)), feedback

    first = environment.init(key), bib.Context.start(environment.problem(horizon), [retrain_at])
    return jax.lax.scan(one_round, first, jax.random.split(key, horizon))[1]


def many(environment):
    return jax.tree.map(np.asarray, jax.jit(jax.vmap(lambda key: drive(environment, key)))(KEYS))


@pytest.mark.quick
@pytest.mark.parametrize("noise", ["gaussian", "uniform", "rademacher"])
def test_retraining_raises_the_means_and_shrinks_the_noise_from_its_round_on(noise):
    rewards = many(bib.ImprovableArms(MEANS, increments=0.3, noise=noise)).reward
    np.testing.assert_allclose(rewards.std(axis=0), [1] * 15 + [0.5] * 5, rtol=0.02)
    np.testing.assert_allclose(rewards.mean(axis=0), [0.2] * 15 + [0.5] * 5, atol=4 / np.sqrt(RUNS))


def test_bias_is_constant_within_an_epoch_and_independent_of_all_else():
    feedback = many(bib.DecreasingBiases(MEANS, sigma=2, phi=0.5, feedback="full"))
    bias, noise = feedback.observation - feedback.reward, feedback.reward - 0.2
    assert np.ptp(bias[:, :15], axis=1).max() < 1e-5
    assert np.ptp(bias[:, 15:], axis=1).max() < 1e-5
    np.testing.assert_allclose([bias[:, 0].std(), bias[:, 15].std(), noise.std()], [2, 1, 0.5], rtol=0.02)
    correlations = np.corrcoef(
        [bias[:, 0], bias[:, 15], noise[:, 0], noise[:, 15], feedback.observations[:, 0, 0]]
    )
    assert np.abs(correlations - np.eye(5)).max() < 4 / np.sqrt(RUNS)
    assert feedback.seen.all()


def test_bernoulli_arms_pay_zero_or_one_and_only_the_played_arm_is_seen():
    feedback = many(bib.Stationary(MEANS, noise="bernoulli"))
    assert set(np.unique(feedback.reward)) == {0, 1}
    assert z_score(feedback.reward.ravel(), 0.2) < 4
    assert (feedback.seen == [False, True]).all()
    assert not feedback.observations[..., 0].any()


def test_environments_can_be_built_under_vmap_and_grad():
    def last_reward(sigma, alpha):
        return drive(bib.ImprovableArms(jnp.array(MEANS), sigma, alpha), KEYS[0]).reward[-1]

    noise = last_reward(1.0, 0.0) - 0.2
    slopes = jax.vmap(jax.grad(last_reward), (None, 0))(2.0, jnp.array([0, 0.5, 1]))
    np.testing.assert_allclose(slopes, noise * np.array([1, 0.5, 0.25]), rtol=1e-4)


@pytest.mark.crossing("statistics")
def test_each_run_draws_its_own_means_from_a_prior():
    environment = bib.ImprovableArms(bib.UniformPrior(2), feedback="full")
    result = bib.simulate(environment, LEADER, [10], horizon=100, runs=8192, checkpoints=[1, 100])
    assert z_score(result.choice_curve[:, 0], 1 / 6) < 4  # Half the time, the gap between two uniforms.
    assert result.mean == pytest.approx(
        float(bib.expected_regret(environment, LEADER, [10], 100, samples=512)), rel=0.06
    )
    draws = jax.vmap(bib.NormalPrior(2, mean=[1, 2], deviation=3).sample)(KEYS)
    np.testing.assert_allclose([draws.mean(axis=0), draws.std(axis=0)], [[1, 2], [3, 3]], atol=0.09)


def test_a_table_s_regret_is_against_the_best_fixed_arm_so_far():
    rewards = np.random.default_rng(0).random((50, 3))
    run = bib.rollout(
        bib.RewardTable(rewards), bib.UCB(), None, 50, bib.run_key(0, 0), record=lambda r: r.feedback.arm
    )
    earned = np.cumsum(rewards[np.arange(50), run.records])
    result = bib.simulate(
        bib.RewardTable(rewards), bib.UCB(), horizon=50, runs=1, checkpoints=range(1, 51), reward=True
    )
    np.testing.assert_allclose(result.regret_curve[0], rewards.cumsum(axis=0).max(axis=1) - earned, atol=1e-5)
    assert result.reward[0] == pytest.approx(earned[-1])


@pytest.mark.parametrize("feedback", ["bandit", "full"])
@pytest.mark.parametrize("kind", [bib.Stationary, bib.ImprovableArms, bib.DecreasingBiases, bib.RewardTable])
def test_an_arm_that_does_not_exist_pays_nan_in_a_user_s_own_loop(kind, feedback):
    environment, key = (
        kind([[1.0, 0.0]] if kind is bib.RewardTable else [1, 0], feedback=feedback),
        jax.random.key(0),
    )
    context = bib.Context.start(environment.problem(1))
    with jax.enable_x64(True):
        for arm, exists in {1: True, 2: False, -1: False, 2**32: False}.items():
            _, seen = environment.step(environment.init(key), context, arm, key)
            assert np.isfinite([seen.observation, seen.reward]).tolist() == [exists] * 2


def test_a_round_past_the_end_of_a_table_pays_nan():
    table, key = bib.RewardTable([[1.0, 0.0]]), jax.random.key(0)
    assert np.isnan(table.step(table.init(key), bib.Context.start(table.problem(1)).at(2), 0, key)[1].reward)
