import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bib_jax as bib
from bib_jax.backends.backend import Backend
from bib_jax.numerics import elementary, random
from bib_jax.numerics.arms import draw_arm

pytestmark = pytest.mark.quick
N = 200_000


def consecutive_keys():
    """Keys as an engine makes them: unhashed neighbours."""
    return jax.vmap(lambda t: random.key_at((jnp.uint32(0), jnp.uint32(0)), t))(jnp.arange(N))


def test_the_cipher_is_jax_s_own():
    ours, theirs = bib.run_key(3, 7), jax.random.fold_in(jax.random.key(3), 7)
    np.testing.assert_array_equal(jax.random.key_data(ours), jax.random.key_data(theirs))


def test_all_bits_of_a_seed_count():
    assert bib.normal(bib.run_key(5, 0)) != bib.normal(bib.run_key(2**32 + 5, 0))


def test_normals_from_neighbouring_keys_are_normal_and_independent():
    draws = np.asarray(jax.vmap(bib.normal)(consecutive_keys()), float)
    assert stats.kstest(draws, "norm").pvalue > 0.001
    assert stats.kstest(1.02 * draws, "norm").pvalue < 0.001
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 4 / np.sqrt(N)


def test_a_compiled_draw_is_the_same_alone_and_in_a_batch():
    keys = consecutive_keys()[:64]
    alone = list(map(jax.jit(bib.normal), keys))
    np.testing.assert_allclose(alone, jax.vmap(bib.normal)(keys), rtol=1e-6)


@pytest.mark.parametrize("name", random.NOISES)
def test_noise_is_centred_with_unit_variance(name):
    draws = np.asarray(random.NOISES[name](jax.random.key(1), (N,)), float)
    assert abs(draws.mean()) < 4 / np.sqrt(N)
    assert abs(draws.var() - 1) < 4 * np.sqrt(2 / N)
    assert np.abs(draws).max() <= random.NOISE_REACH[name]


def test_the_logarithm_and_the_sine_have_float32_s_precision():
    x = np.append(np.geomspace(2**-9, 2**30, 10**5), 2**31 - np.geomspace(2**7, 2**30, 10**4)).astype("f")
    np.testing.assert_allclose(elementary.minus_two_log(x, 31), -2 * np.log(x.astype(float) / 2**31), 4e-7)
    assert elementary.minus_two_log(np.float32(2**31), 31) == 0
    x = np.linspace(-0.5, 0.5, 10**4, dtype="f")
    np.testing.assert_allclose(elementary.sine_pi(jnp.asarray(x)), np.sin(np.pi * x.astype(float)), 4e-7)


@pytest.mark.parametrize("arms", [1, 7, 43, 523])
def test_arms_are_drawn_exactly_in_proportion_to_their_weights(arms):
    weights = np.random.default_rng(0).integers(0, 4, arms, np.int32) + (np.arange(arms) == 0)
    arm, total = jax.jit(jax.vmap(lambda level: draw_arm(weights, lambda _: level)))(
        jnp.arange(weights.sum())
    )
    np.testing.assert_array_equal(np.bincount(arm, minlength=arms), weights)
    assert (total == weights.sum()).all()


@pytest.mark.parametrize("arms", [5, 43, 200])
def test_argmax_breaks_ties_evenly_and_never_picks_a_nan(arms):
    values = jnp.zeros(arms).at[jnp.array([0, 1, arms - 1])].set(jnp.inf)
    picks = jax.jit(jax.vmap(bib.argmax, (None, 0)))(values, consecutive_keys()[:30_000])
    chosen, counts = np.unique(picks, return_counts=True)
    assert chosen.tolist() == [0, 1, arms - 1]
    assert stats.chisquare(counts).pvalue > 0.001
    assert bib.argmax(values.at[2].set(jnp.nan), jax.random.key(0)) == arms


@pytest.mark.parametrize("backend", ["kernel", "xla"])
@pytest.mark.parametrize("arms", [1, 2, 5, 14])
def test_argmax_picks_a_best_arm_among_any_values(arms, backend):
    generator, key = np.random.default_rng(arms), jax.random.key(0)
    odds = generator.dirichlet(np.full(6, 0.3), 512)
    pool = np.array([np.nan, -np.inf, -1, 0, 1, np.inf], np.float32)
    values = np.stack([generator.choice(pool, arms, p=chances) for chances in odds], -1)
    each = Backend(backend, jax.default_backend()).map
    picks = np.asarray(jax.jit(lambda own: each(lambda _, one: bib.argmax(one, key), (), own)[0])(values))
    sound = ~np.isnan(values).any(0)
    assert (picks[~sound] == arms).all()
    np.testing.assert_array_equal(values[picks[sound], sound], values.max(0)[sound])


def test_argmax_is_right_where_the_tied_arms_numbers_overflow():
    arms, tied = 2**17, np.arange(1, 29_460)
    assert tied[-1] < ((arms + tied).sum() - arms) % 2**32 < arms  # The sum would name an arm that is worse.
    assert bib.argmax(jnp.zeros(arms).at[tied].set(1), jax.random.key(0)) in tied
