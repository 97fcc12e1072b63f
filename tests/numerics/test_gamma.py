"""Gamma and beta draws, and the Bernoulli agents that are built on `numerics`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import rel_entr

import bib_jax as bib
from bib_jax.backends.backend import Backend
from bib_jax.numerics import gamma
from bib_jax.numerics.divergence import leading_bounds, upper_bound

DRAWS = 100_000
KEYS = jax.random.split(jax.random.key(0), DRAWS)
SHAPES = np.array([(1, 1), (1, 30), (2.5, 4), (4e6, 6e6), (1, 1), (1.2, 1), (9, 1), (0.3, 2), (0.2, 0.5)])


def on_the_kernel(function, *own):
    runner = Backend("kernel", jax.default_backend())
    return np.asarray(jax.jit(lambda own: runner.map(lambda _, own: function(*own), (), own)[0])(own), float)


def fit(draws, a, b):
    return stats.kstest(draws, stats.beta(a, b).cdf).pvalue


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize("rows", [range(7), [*range(9)] * 3], ids=["few", "many, some under 1"])
def test_beta_draws_have_the_beta_law_and_are_independent(rows):
    shapes = SHAPES[list(rows)]
    draws = on_the_kernel(lambda key: bib.beta(key, *shapes.T), KEYS)
    for own, (a, b) in zip(draws, shapes, strict=True):
        assert fit(own, a, b) > 1e-4 > fit(own, 1.05 * a, b)
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4.5 / DRAWS**0.5


@pytest.mark.crossing("statistics")
def test_that_law_needs_the_rejections(monkeypatch):
    def fit_of_many():
        return fit(np.asarray(jax.jit(lambda key: bib.beta(key, 1, 1, (4 * DRAWS,)))(KEYS[0])), 1, 1)

    assert fit_of_many() > 1e-3
    monkeypatch.setattr(gamma, "_hazard", lambda d, y: jnp.where(y > -1, 0, jnp.inf))
    assert fit_of_many() < 1e-6


@pytest.mark.parametrize("a", [0.1, 1, 7.5])
def test_gamma_draws_have_the_gamma_law(a):
    draws = np.asarray(bib.gamma(KEYS[0], a, (DRAWS,)), float)
    assert stats.kstest(draws, stats.gamma(a).cdf).pvalue > 1e-3
    assert stats.kstest(draws, stats.gamma(1.05 * a).cdf).pvalue < 1e-3


@pytest.mark.crossing("statistics")
def test_tiny_shapes_give_numbers_and_bad_ones_give_nan():
    tiny = bib.beta(KEYS[0], 1e-4, 3e-4, (10_000,))
    assert tiny.mean() == pytest.approx(0.25, abs=0.02)
    shapes = jnp.array([2, 0, -1, np.nan, np.inf])
    for draws in (bib.gamma(KEYS[0], shapes), bib.beta(KEYS[0], 2, shapes), bib.beta(KEYS[0], shapes, 2)):
        assert np.isnan(draws).tolist() == [False] + [True] * 4
    assert bib.beta(KEYS[0], jnp.ones((2, 1)), jnp.ones(0)).shape == (2, 0)


@pytest.mark.parametrize("draw", [lambda a: bib.gamma(KEYS[0], a), lambda a: bib.beta(KEYS[0], 2, a)])
def test_their_gradient_is_refused(draw):
    with pytest.raises(ValueError, match="no gradient"):
        jax.grad(draw)(3.0)


def test_thompson_sampling_plays_each_arm_as_often_as_it_is_best():
    counts, wins, generator = np.array([1, 4, 30, 0]), np.array([1, 2, 18, 0]), np.random.default_rng(0)
    state = bib.SampleMeans(jnp.array(counts), jnp.array(wins / np.maximum(counts, 1)), jnp.zeros(4))
    context = bib.Context.start(bib.Stationary([0.5] * 4, noise="bernoulli").problem(99)).at(36)
    arms = on_the_kernel(lambda key: bib.ThompsonSampling().act(state, context, key)[1], KEYS).astype(int)

    def agreement(prior):
        best = generator.beta(prior + wins, prior + counts - wins, (10 * DRAWS, 4)).argmax(1)
        return stats.chi2_contingency([np.bincount(arms), np.bincount(best)]).pvalue

    assert agreement(1) > 1e-3 > agreement(1.2)


def test_an_upper_bound_solves_its_equation():
    def excess(q, p, allowed):
        return rel_entr(p, q) + rel_entr(1 - p, 1 - q) - allowed

    means, allowed = np.meshgrid([0, 1e-6, 0.01, 0.3, 0.5, 0.9, 0.999], np.geomspace(1e-9, 0.02, 9))
    means, allowed = np.append(means, [0, 0.1, 0.5, 0.8]), np.append(allowed, [9, 4, 1, 2])
    exact = [brentq(excess, p, 1 - 1e-15, (p, one), 1e-18) for p, one in zip(means, allowed, strict=True)]
    with jax.enable_x64(True):
        np.testing.assert_allclose(upper_bound(means, allowed) - means, exact - means, rtol=2e-6)
    assert upper_bound(jnp.array([1, 0.25]), jnp.array([2.0, 0])).tolist() == [1, 0.25]


@pytest.mark.parametrize("most", [3, 1000, 10**7])
def test_the_leading_bounds_include_all_the_largest(most):
    generator = np.random.default_rng(most)
    counts = generator.integers(most // 1000, most + 1, (6, 20_000))
    means = generator.binomial(counts, generator.random(20_000)) / np.maximum(counts, 1)

    def both(means, counts):
        every = jnp.where(counts > 0, upper_bound(means, 9 / counts), jnp.inf)
        return jnp.stack([leading_bounds(means, counts, jnp.float32(9)), every])

    leading, every = on_the_kernel(both, np.float32(means), np.float32(counts))
    np.testing.assert_array_equal(leading == leading.max(0), every == every.max(0))
    assert np.isneginf(leading).mean() > 0.1


def test_kl_ucb_plays_by_a_subclass_s_own_index():
    class Contrary(bib.KLUCB):
        def index(self, state, context, key):
            return jnp.array([1.0, 0.0])

    coins = bib.Stationary([0.1, 0.9], noise="bernoulli")
    assert bib.rollout(coins, Contrary(), None, 9, KEYS[0]).pulls.tolist() == [9, 0]
