import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import norm

import bib_jax as bib
from bib_jax.numerics.trees import replace
from tests.helpers import z_score

BERNOULLI = bib.Stationary(np.arange(1, 10) / 10, noise="bernoulli")
KEYS = jax.random.split(jax.random.key(0), 20_000)


@pytest.mark.quick
def test_ucb_has_the_regret_of_four_independent_programs():
    environment = bib.Stationary(np.arange(10) / 10)
    right, wrong = (
        bib.simulate(environment, bib.UCB(noise_scale=s), horizon=10**4, runs=1024).regret for s in (1, 0.9)
    )
    assert z_score(right, 345, 2) < 4 < z_score(wrong, 345, 2)


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize(
    ("agent", "regret", "other"), [(bib.ThompsonSampling(), 28.8, 35.7), (bib.KLUCB(), 35.7, 28.8)]
)
def test_bernoulli_baselines_match_smpybandits(agent, regret, other):
    regrets = bib.simulate(BERNOULLI, agent, horizon=1000, runs=512).regret
    assert z_score(regrets, regret, 10 / np.sqrt(48)) < 4 < z_score(regrets, other, 10 / np.sqrt(48))


def index(agent, sigma, counts, round, key=KEYS[0]):
    context = bib.Context.start(bib.Stationary([0, 0], sigma).problem(1000)).at(round)
    return agent.index(replace(bib.SampleMeans.empty(2), counts=jnp.array(counts)), context, key)


def test_ucb_s_width_keeps_growing_for_an_idle_arm():
    assert index(bib.UCB(), 1, [4, 0], 100).tolist() == pytest.approx([1.5174, np.inf], abs=1e-4)
    assert index(bib.UCB(), 1, [4, 0], 200)[0] > 1.6
    assert index(bib.KLUCB(), 1, [4, 0], 100)[0] == pytest.approx(1.5174, abs=1e-4)


def test_thompson_s_posterior_deviation():
    draws = jax.vmap(lambda key: index(bib.ThompsonSampling(), 2, [16, 16], 33, key))(KEYS)
    np.testing.assert_allclose(draws.std(axis=0), 0.5, rtol=0.02)


@pytest.mark.crossing
@pytest.mark.parametrize(
    "agent",
    [bib.UCB(), bib.FollowTheLeader(), bib.SuccessiveElimination(), bib.ThompsonSampling(), bib.Exp3IX()],
)
def test_tied_arms_share_the_pulls(agent):
    result = bib.simulate(bib.Stationary([0.5] * 4, sigma=0, feedback="full"), agent, horizon=8, runs=4096)
    assert all(z_score(pulls, 2) < 4 for pulls in result.pulls.T)
    assert not result.regret.any()


def test_exp3_ix_follows_its_equations():
    rewards = np.random.default_rng(0).random((200, 3))
    run = bib.rollout(
        bib.RewardTable(rewards),
        bib.Exp3IX(),
        None,
        200,
        KEYS[0],
        record=lambda r: (r.feedback.arm, r.agent_state.probability),
    )
    losses = np.zeros(3)
    for t, (arm, probability) in enumerate(zip(*jax.tree.map(np.asarray, run.records), strict=True), 1):
        rate = np.sqrt(np.log(3) / (3 * t))
        weights = np.exp(-rate * losses)
        assert probability == pytest.approx(weights[arm] / weights.sum(), rel=1e-3)
        losses[arm] += (1 - rewards[t - 1, arm]) / (probability + rate / 2)


def test_restart_is_not_misled_by_increments():
    environment = bib.ImprovableArms([0.5, 0.6, 0.4], sigma=0.3, increments=1.0)
    plain, restarted = (
        bib.simulate(environment, agent, [100], horizon=10**4, runs=256)
        for agent in (bib.UCB(), bib.Restart(bib.UCB()))
    )
    assert 4 * restarted.choice_regret.mean() < plain.choice_regret.mean()


def moss_index(counts, means, horizon, bernoulli):
    rarity = np.maximum(np.log(horizon / (len(counts) * counts)), 0)
    return means + (np.sqrt(rarity / counts) if bernoulli else 0.5 * np.sqrt(4 * rarity / counts))


def imed_index(counts, means, horizon, bernoulli):
    best = means.max()
    kl = rel_entr(means, best) + rel_entr(1 - means, 1 - best) if bernoulli else (best - means) ** 2 / 0.5
    return -counts * kl - np.log(counts)


@pytest.mark.parametrize("bernoulli", [False, True])
@pytest.mark.parametrize(("agent", "index"), [(bib.MOSS(), moss_index), (bib.IMED(), imed_index)])
def test_every_choice_has_the_paper_s_best_index(agent, index, bernoulli):
    means = [0.3, 0.6, 0.5]
    environment = bib.Stationary(means, noise="bernoulli") if bernoulli else bib.Stationary(means, 0.5)
    seen = bib.rollout(environment, agent, None, 300, jax.random.key(3), record=lambda r: r.feedback).records
    counts, sums = (
        np.cumsum(np.asarray(seen.seen), axis=0),
        np.cumsum(np.asarray(seen.observations, float), 0),
    )
    assert counts[2].tolist() == [1, 1, 1]
    for before, arm in enumerate(np.asarray(seen.arm)[3:], 2):
        indices = index(counts[before], sums[before] / counts[before], 300, bernoulli)
        assert indices[arm] > indices.max() - 1e-4


def test_explore_then_commit_has_its_exact_regret():
    result = bib.simulate(bib.Stationary([0.5, 0.3]), bib.ExploreThenCommit(), horizon=2000, runs=4096)
    assert set(result.pulls[:, 1]) == {100, 1900}
    assert z_score(result.regret, 0.2 * (100 + 1800 * norm.cdf(-0.2 * np.sqrt(100 / 2)))) < 4


@pytest.mark.parametrize("reduced", [True, False])
def test_tsallis_inf_draws_with_the_paper_s_probabilities(reduced):
    def record(round):
        return round.feedback.arm, round.feedback.observation, round.agent_state.probability

    environment, losses = bib.Stationary([0.3, 0.7, 0.5], noise="bernoulli"), np.zeros(3)
    run = bib.rollout(environment, bib.TsallisINF(reduced), None, 300, jax.random.key(0), record=record)
    for t, (arm, reward, chance) in enumerate(zip(*map(np.asarray, run.records), strict=True), 1):
        rate = (4 if reduced else 2) / np.sqrt(t)

        def weights(x, rate=rate, losses=losses):
            return 4 / (rate * (losses - x)) ** 2

        chances = weights(brentq(lambda x: weights(x).sum() - 1, losses.min() - 1e3, losses.min() - 1e-6))
        assert chance == pytest.approx(chances[arm], rel=5e-3)
        baselines = reduced * (chances >= rate**2) / 2
        losses = losses + baselines + (np.arange(3) == arm) * (1 - reward - baselines) / chance


def test_kl_ucb_s_bonus_keeps_its_digits_in_float32_after_many_pulls():
    means, pulls = np.float32([0, 1e-5, 0.01, 0.3, 0.5, 0.9, 0.99]).astype(float), 10**7
    state = bib.SampleMeans(jnp.full(7, pulls), jnp.asarray(means, "float32"), jnp.zeros(7))
    context = bib.Context.start(bib.Stationary(means, noise="bernoulli").problem(pulls)).at(pulls)
    upper = np.asarray(bib.KLUCB().index(state, context, jax.random.key(0)), float)

    def excess(q, p):
        return rel_entr(p, q) + rel_entr(1 - p, 1 - q) - np.log(pulls) / pulls

    exact = np.array([brentq(excess, p, 1 - 1e-9, args=p, xtol=1e-15) for p in means])
    np.testing.assert_allclose(upper - means, exact - means, rtol=1e-3)
