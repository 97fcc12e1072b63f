"""Policy gradients, and training."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit

import bib_jax as bib
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.tiles import Tile
from tests.helpers import z_score

COINS = bib.Stationary(bib.UniformPrior(2), noise="bernoulli")
KEY = jax.random.key(0)


class Leaky(bib.SoftmaxAgent):
    """Its weights also act through its state, as a recurrent network's do."""

    weights: jax.Array

    def init(self, problem, key):
        return jnp.zeros(problem.arms)

    def logits(self, state, context):
        return self.weights[0] * state

    def update(self, state, context, feedback):
        return self.weights[1] * state + jnp.where(feedback.seen, feedback.observation - self.weights[2], 0)


class Network(bib.SoftmaxAgent):
    network: eqx.nn.MLP

    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms)

    def logits(self, state, context):
        count = state.counts + 2.0
        mean = (state.means * state.counts + 1) / count
        left = jnp.full_like(mean, 1 - context.round / context.problem.horizon)
        return 10 * jax.vmap(self.network)(jnp.stack([4 * mean - 2, 2 * count**-0.5, left], axis=1))

    def update(self, state, context, feedback):
        return state.update(feedback)


class Biased(bib.SoftmaxAgent):
    """Plays arm 1 with probability sigmoid(`odds`), and after a retraining sigmoid(−`odds`)."""

    odds: float = 0.0

    def init(self, problem, key):
        return ()

    def logits(self, state, context):
        return jnp.array([0, jnp.where(context.retrainings, -self.odds, self.odds)])

    def update(self, state, context, feedback):
        return state


def network(seed=0):
    return Network(eqx.nn.MLP(3, "scalar", 16, 1, jnp.tanh, key=jax.random.key(seed)))


def enumerated_regret(weights, horizon):
    """Of `Leaky` on `COINS`, over every sequence of arms and rewards. The better mean averages 2/3."""

    def expected_reward(history):
        state, wins, pulls, chance = jnp.zeros(2), jnp.zeros(2), jnp.zeros(2), 1.0
        for arm, win in history:
            heads = (wins[arm] + 1) / (pulls[arm] + 2)
            chance *= jax.nn.softmax(weights[0] * state)[arm] * jnp.where(win, heads, 1 - heads)
            state = (weights[1] * state).at[arm].add(win - weights[2])
            wins, pulls = wins.at[arm].add(win), pulls.at[arm].add(1)
        return chance * wins.sum()

    histories = jnp.array(list(itertools.product(itertools.product((0, 1), (0, 1)), repeat=horizon)))
    return 2 / 3 * horizon - jax.vmap(expected_reward)(histories).sum()


@pytest.mark.crossing("training")
def test_the_policy_gradient_is_the_exact_one():
    weights = jnp.array([2.0, 0.6, 0.2])
    value, slopes = jax.jit(jax.value_and_grad(enumerated_regret), static_argnums=1)(weights, 4)
    estimate = jax.jit(
        jax.value_and_grad(
            lambda w, key: bib.expected_regret(COINS, Leaky(w), None, 4, key=key, samples=8192)
        )
    )
    values, estimates = zip(*(estimate(weights, key) for key in jax.random.split(KEY, 100)), strict=True)
    assert z_score(values, value) < 4
    for column, slope in zip(np.array(estimates).T, slopes, strict=True):
        assert z_score(column, slope) < 4 < z_score(column, 1.1 * slope)


def test_it_follows_retrainings_and_counts_their_delay():
    environment = bib.ImprovableArms([1, 0], increments=0.5)
    value, slope = jax.value_and_grad(
        lambda odds: bib.expected_regret(environment, Biased(odds), [3], 10, gap_scale=0.5, samples=40_000)
    )(1.0)
    chance = expit(1)
    assert value == pytest.approx(0.5 * (2 * chance + 8 * (1 - chance)) + 0.5 * 2, rel=0.01)
    assert slope == pytest.approx(0.5 * (2 - 8) * chance * (1 - chance), rel=0.05)


@pytest.mark.crossing("training")
def test_a_user_s_own_optax_loop_lowers_the_regret():
    optimizer, agent = optax.adam(0.3), Leaky(jnp.array([0.0, 0.9, 0.5]))

    @jax.jit
    def step(agent, state, key):
        regret, slopes = jax.value_and_grad(lambda one: bib.expected_regret(COINS, one, None, 4, key=key))(
            agent
        )
        updates, state = optimizer.update(slopes, state)
        return optax.apply_updates(agent, updates), state, regret

    state = optimizer.init(agent)
    for key in jax.random.split(KEY, 40):
        agent, state, _ = step(agent, state, key)
    assert enumerated_regret(agent.weights, 4) < 0.75 * 4 / 6  # Random play loses 1/6 a round.


@pytest.mark.crossing("training")
def test_a_network_comes_within_three_percent_of_the_bayes_optimal_regret():
    trained = bib.train_agent(COINS, network(), horizon=60, samples=256, runs=50_000)
    assert trained.regret + 2 * trained.stderr < 1.03 * 1.4377 < trained.initial_regret
    assert trained.trace.shape == (1000,)


def test_a_trained_agent_is_saved_and_swept_like_any_other(tmp_path):
    trained = bib.train_agent(COINS, network(), horizon=60, steps=20, samples=256, runs=0).agent
    eqx.tree_serialise_leaves(tmp_path / "agent.eqx", trained)
    loaded = eqx.tree_deserialise_leaves(tmp_path / "agent.eqx", network(seed=1))
    task = {"horizon": 60, "runs": 512, "checkpoints": 1}
    bib.sweep(COINS, loaded, over={"agent": [loaded, network()]}, out=tmp_path / "runs", **task)
    better, worse = sorted(bib.load(tmp_path / "runs").groupby("agent")["regret"].mean())
    assert worse > better == pytest.approx(bib.simulate(COINS, trained, **task).mean)


def test_weights_are_stored_once_and_not_once_a_run():
    def size(agent):
        tile = Tile.of(Experiment.of(COINS, agent, None, 10).setup, 10, width=1000)
        return sum(np.size(leaf) for leaf in jax.tree.leaves(tile))

    assert size(Leaky(jnp.zeros(5000))) - size(Leaky(jnp.zeros(3))) == 4997
    assert size(bib.Restart(network())) - size(Leaky(jnp.zeros(3))) == (3 * 16 + 16 + 16 + 1) - 3


@pytest.mark.crossing("training")
def test_tune_follows_the_policy_gradient():
    best = bib.optimize_schedule(
        bib.Stationary([0, 1]),
        Biased(),
        retrainings=0,
        horizon=5,
        objective="instance",
        tune={"agent.odds": (-1, 2)},
        runs=0,
    )
    assert (best.method, best.agent) == ("score_function", Biased(2.0))
    assert best.trace[:, -5:].mean() == pytest.approx(5 * expit(-2), rel=0.1)


def test_training_that_does_harm_returns_the_agent_as_given():
    with pytest.warns(UserWarning, match="training raised the regret"):
        trained = bib.train_agent(
            bib.Stationary([0, 1]), Biased(), horizon=5, steps=5, optimizer=optax.sgd(-1.0)
        )
    assert (trained.agent, trained.improved, trained.regret) == (Biased(), False, trained.initial_regret)
    assert "no better" in repr(trained)


class Stubborn(Biased):
    def act(self, state, context, key):
        return state, 0


class Flat(Biased):
    def logits(self, state, context):
        return jnp.zeros(3)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bib.train_agent(COINS, bib.UCB(), horizon=5), "UCB has no logits"),
        (lambda: bib.train_agent(COINS, Leaky(jnp.ones(3, int)), horizon=5), "no floating-point number"),
        (lambda: bib.train_agent(COINS, Biased(np.nan), horizon=5, runs=0), "NaN in step 1"),
        (lambda: bib.train_agent(COINS, Biased(), horizon=10**7), "fewer samples or a shorter horizon"),
        (lambda: bib.expected_regret(COINS, Stubborn(), None, 5), "Stubborn overrides act"),
        (lambda: bib.expected_regret(COINS, Flat(), None, 5), "one real number for each of the 2 arms"),
        (lambda: bib.expected_regret(COINS, Biased(), None, 5, gap_scale=0.5), "needs fixed means"),
        (
            lambda: jax.grad(lambda t: bib.expected_regret(COINS, Biased(), t, 5))(jnp.array([2.0])),
            "only in the agent's numbers",
        ),
        (
            lambda: jax.grad(lambda w: bib.smoothed_regret(COINS, Leaky(w), [], 5, KEY))(jnp.ones(3)),
            "use expected_regret",
        ),
    ],
)
def test_what_cannot_be_trained_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
