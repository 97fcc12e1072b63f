"""Allocators: their chances, their leaps and their relaxation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import bib_jax as bib
from bib_jax.model.capabilities.batch_draws import Mixture
from bib_jax.numerics.largest import largest_of_betas, largest_of_normals
from bib_jax.testing import laws
from tests.helpers import z_score

THOMPSON, KEY = bib.Batched(bib.ThompsonSampling()), jax.random.key(0)
ARMS, COINS = bib.Stationary([0.6, 0.5, 0.5]), bib.Stationary([0.3, 0.4, 0.35], noise="bernoulli")
VARIANTS, DAY = bib.Stationary([0.030, 0.033, 0.031, 0.029, 0.027], noise="bernoulli"), 20_000


class Softmax(bib.Allocator):
    greed: float = 1.0

    def probabilities(self, state, context):
        return jax.nn.softmax(self.greed * state.means * jnp.sqrt(1.0 + state.counts.mean()))


def allocator(function):
    return bib.Batched(
        type("Mine", (bib.Allocator,), {"probabilities": lambda self, *seen: function(*seen)})()
    )


@pytest.mark.quick
@pytest.mark.parametrize(
    ("function", "family", "first", "second"),
    [
        (largest_of_normals, stats.norm, [0, -0.5, -3], [1e-3, 1, 0.5]),
        (largest_of_normals, stats.norm, [0, -8, -8.5], [1, 1, 1]),
        (largest_of_normals, stats.norm, [0, -1], [0.1, 0.2]),
        (largest_of_betas, stats.beta, [1, 1, 2], [1, 9, 3]),
        (largest_of_betas, stats.beta, [3300, 2800, 4], [96_700, 97_200, 200]),
        (largest_of_betas, stats.beta, [96_700, 97_200, 200], [3300, 2800, 4]),
    ],
)
def test_even_tiny_chances_of_being_the_largest_are_right(function, family, first, second):
    posteriors = [family(*pair) for pair in zip(first, second, strict=True)]
    points = np.unique([one.ppf(stats.norm.cdf(np.linspace(-8, 8, 4000))) for one in posteriors])
    below = np.array([one.cdf(points) for one in posteriors])
    expected = [
        integrate.trapezoid(one.pdf(points) * np.delete(below, arm, 0).prod(axis=0), points)
        for arm, one in enumerate(posteriors)
    ]
    np.testing.assert_allclose(
        function(jnp.array(first, float), jnp.array(second, float)), expected, rtol=5e-3, atol=3e-12
    )


@pytest.mark.quick
@pytest.mark.parametrize("noise", ["gaussian", "bernoulli"])
def test_a_temperature_of_one_is_thompson_sampling_and_of_zero_is_greedy(noise):
    state = bib.SampleMeans.of([100, 200, 400], [50, 100, 160])
    context = (
        bib.Context.start(bib.Stationary([0.5] * 3, noise=noise).problem(1000), [701]).at(701).retrained()
    )
    plain, greedy = (bib.TemperedThompson([one]).probabilities(state, context) for one in (1, 0))
    np.testing.assert_allclose(plain, bib.ThompsonSampling().probabilities(state, context), rtol=1e-5)
    np.testing.assert_allclose(greedy, [0.5, 0.5, 0], atol=0.01)


def runs_of(environment, agent, engine, times=(100, 160, 161, 161, 400)):
    result = bib.simulate(
        environment, agent, times, horizon=900, runs=4096, engine=engine, checkpoints=[50, 130, 600, 700, 900]
    )
    curves = dict(enumerate(np.diff(result.regret_curve, prepend=0).round(3).T))
    return curves | {f"arm {arm}": pulls for arm, pulls in enumerate(result.pulls.T)}


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("environment", "agent"),
    [
        (bib.Stationary([0.6, 0.5, 0.3]), THOMPSON),
        (COINS, bib.Delayed(THOMPSON, 80)),
        (COINS, bib.Batched(bib.Delayed(bib.TemperedThompson([2, 1, 1, 0.5, 0]), 120))),
        (bib.ImprovableArms([0.6, 0.5, 0.3], increments=0.05), bib.Delayed(bib.Batched(Softmax()), 30)),
        (bib.DecreasingBiases([0.6, 0.5, 0.3], 0.2, feedback="full"), bib.Batched(Softmax())),
    ],
    ids=["gaussian", "late coins", "tempered", "improving", "biased"],
)
def test_leaps_have_the_law_of_steps(environment, agent):
    leaps = runs_of(environment, agent, "leap")
    laws.assert_same_law(runs_of(environment, agent, "step"), leaps)
    with pytest.raises(AssertionError, match="round by round"):
        laws.assert_same_law(runs_of(environment, agent, "leap", (100, 160, 161, 161, 680)), leaps)


@pytest.mark.quick
def test_a_leap_sees_the_data_up_to_its_cut():
    agent, times = bib.Delayed(bib.Batched(Softmax()), 30), [20, 50, 50]
    with jax.enable_x64(True):
        leapt, stepped = (bib.rollout(ARMS, agent, times, 99, KEY, engine=one) for one in ("leap", "step"))
        assert leapt.agent_state.frozen.counts.sum() == stepped.agent_state.inner.frozen.counts.sum() == 20


@pytest.mark.quick
def test_all_the_cuts_of_a_mixture_belong_to_one_random_order():
    def orders(word):
        mixture = Mixture(jnp.array([3.0, 0, 2]), (word, word))
        return jnp.diff(jax.vmap(mixture.pulls_without_last)(jnp.arange(5.0, -1, -1)), axis=0)

    rounds = np.asarray(jax.jit(jax.vmap(orders))(jnp.arange(2000, dtype=jnp.uint32)))
    assert set(rounds.ravel()) == {0, 1}
    counts = np.unique(rounds[..., 0], axis=0, return_counts=True)[1]
    assert len(counts) == 10
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.crossing("relaxed")
@pytest.mark.parametrize(("count", "known", "error"), [(1, 1232, 12), (2, 580, 5), (3, 434.5, 3.8)])
def test_the_known_regrets_on_the_minimax_grid(count, known, error):
    grid = bib.MinimaxSchedule(count)
    assert z_score(bib.simulate(ARMS, THOMPSON, grid, horizon=50_000, runs=20_000).regret, known, error) < 3.5
    assert bib.expected_regret(ARMS, THOMPSON, grid, 50_000) == pytest.approx(known, rel=0.025)


@pytest.mark.crossing("relaxed")
@pytest.mark.parametrize(("delay", "known"), [(0, [357, 355]), (2, [442, 431])])
def test_the_known_regrets_of_five_variants(delay, known):
    agent = bib.Delayed(THOMPSON, delay * DAY)
    for days, regret in zip([[3, 7, 12, 19], [3, 5, 8, 14]], known, strict=True):
        times = 1 + DAY * np.array(days)
        assert (
            z_score(bib.simulate(VARIANTS, agent, times, horizon=28 * DAY, runs=8000).regret, regret, 1) < 3.5
        )
        assert bib.expected_regret(VARIANTS, agent, times, 28 * DAY) == pytest.approx(regret, rel=0.015)


@pytest.mark.crossing("relaxed")
@pytest.mark.parametrize("kind", ["gaussian", "prior"])
def test_gradients_agree_with_differences_of_exact_runs(kind):
    def parts(x):
        if kind == "gaussian":
            arms = bib.Stationary([0.1 * x[3], 0.0], sigma=x[4])
        else:
            arms = bib.Stationary(bib.UniformPrior(2, low=0.3 * x[3], high=0.5 * x[4]), noise="bernoulli")
        return (
            arms,
            bib.Delayed(bib.Batched(bib.TemperedThompson([x[2], 0.5])), 100),
            [300 * x[0], 3000 * x[1]],
        )

    slopes = jax.grad(lambda x: bib.expected_regret(*parts(x), 10_000, samples=32_768))(jnp.ones(5))
    opposites_rejected = 0
    for slope, step in zip(slopes, 0.04 * np.eye(5), strict=True):
        above, below = (bib.simulate(*parts(1 + one), horizon=10_000, runs=200_000) for one in (step, -step))
        assert z_score((above.regret - below.regret) / 0.08, slope, 0.02 * abs(slope)) < 3.5
        opposites_rejected += z_score((above.regret - below.regret) / 0.08, -slope) > 3.5
    assert opposites_rejected >= 3  # A slope near zero cannot be told from its opposite.


@pytest.mark.crossing("relaxed")
@pytest.mark.parametrize("agent", [bib.Batched(Softmax()), bib.TemperedThompson([2, 0.5])], ids=repr)
@pytest.mark.usefixtures("back_ends_trusted")
def test_an_allocator_keeps_the_contract(agent):
    bib.testing.check_agent(agent)


@pytest.mark.crossing("relaxed")
def test_a_network_that_allocates_can_be_trained():
    class Learned(bib.Allocator):
        network: eqx.nn.MLP

        def probabilities(self, state, context):
            leads = (state.means - state.means.max()) * jnp.sqrt(state.counts + 1.0)
            return jax.nn.softmax(5 * jax.vmap(self.network)(leads[:, None]))

    agent = bib.Batched(Learned(eqx.nn.MLP(1, "scalar", 8, 1, key=KEY)))
    arms = bib.Stationary(bib.NormalPrior(3, deviation=0.2))
    trained = bib.train_agent(arms, agent, [200, 800], horizon=5000, steps=150, runs=1000)
    thompson = bib.simulate(arms, THOMPSON, [200, 800], horizon=5000, runs=8000).mean
    assert trained.regret < 1.1 * thompson < 0.5 * trained.initial_regret


@pytest.mark.quick
@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (allocator(lambda *_: jnp.array([1.5, -0.5, 0])), "are not negative, but with no data it gave"),
        (allocator(lambda state, _: state.counts / state.counts.sum()), "are not NaN, but with no data"),
        (allocator(lambda *_: jnp.ones(3)), "sum to 1"),
        (allocator(lambda *_: jnp.ones(2) / 2), "a chance for each of the 3 arms, got shape"),
        (
            allocator(lambda _, now: jnp.ones(3) / (3 + now.retrainings)),
            "in 2 of 2 runs, Mine.probabilities gave",
        ),
        (allocator(lambda _, now: jax.nn.one_hot(now.round % 3, 3)), "reads the round"),
        (bib.Batched(bib.TemperedThompson([1, 1])), "temperatures must be one for each of the 1 retrainings"),
    ],
)
@pytest.mark.parametrize("engine", ["step", "leap"])
def test_a_faulty_allocator_gets_a_clear_error(agent, message, engine):
    with pytest.raises(ValueError, match=message):
        bib.simulate(ARMS, agent, [50], horizon=100, runs=2, engine=engine)


class Taxed(bib.Stationary):
    def safety_rewards(self, state, context):
        return super().safety_rewards(state, context) - 0.1


class Optimistic(bib.ThompsonSampling):
    def index(self, state, context, key):
        return state.upper(1.0)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("environment", "agent", "time", "message"),
    [
        (VARIANTS, THOMPSON, 100, "only a few successes"),
        (ARMS, THOMPSON, 2, "only a few successes"),
        (ARMS, allocator(lambda state, _: jax.nn.one_hot(state.means.argmax(), 3)), 100, "jump"),
        (ARMS, bib.Batched(Optimistic()), 100, "Optimistic overrides index"),
        (ARMS, bib.Batched(bib.Exploring(Softmax())), 100, "Exploring"),
        (ARMS, bib.Delayed(Softmax(), 5), 100, "an Allocator that is batched"),
        (bib.ImprovableArms([1, 0], increments=0.1), THOMPSON, 100, "increments"),
        (Taxed([1, 0]), THOMPSON, 100, "are not its means"),
        (bib.DecreasingBiases([1, 0]), THOMPSON, 100, "bias"),
        (bib.Stationary([1, 0], noise="uniform"), THOMPSON, 100, "noise"),
    ],
)
def test_the_relaxation_refuses_where_it_does_not_hold(environment, agent, time, message):
    with pytest.raises(ValueError, match=message):
        bib.expected_regret(environment, agent, [time], 1000, samples=8)
