"""`Refit`, with users' models and with `Network`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import bib_jax as bib
from benchmarks import plain_network
from bib_jax.sweeps.design import design
from bib_jax.sweeps.study import read_study
from tests.helpers import real_data, z_between

KEY, TIMES = jax.random.key(0), [31, 90]
POINTS = np.random.default_rng(0).normal(size=(3000, 3))
LABELS = (POINTS[:, 0] * POINTS[:, 1] > 0) + (POINTS[:, 2] > 0.5).astype(int)
TABLE, FULL = (bib.ClassificationArms(POINTS, LABELS, feedback=one) for one in ("bandit", "full"))
SMALL = {"width": 16, "steps": 60}


class Ridge(bib.Model):
    """A model for each arm; or one for all, if each arm has its own features."""

    def init(self, problem, key):
        return jnp.zeros((problem.arms, problem.features.shape[-1]))

    def fit(self, parameters, rows, key):
        def solved(x, weights, rewards):
            return jnp.linalg.solve((x.T * weights) @ x + jnp.eye(x.shape[1]), (x.T * weights) @ rewards)

        if rows.features.ndim == 2:
            return jax.vmap(solved, (None, 1, 1))(rows.features, rows.weights, rows.observations)
        x = rows.features.reshape(rows.weights.size, -1)
        return jnp.broadcast_to(solved(x, rows.weights.ravel(), rows.observations.ravel()), parameters.shape)

    def predict(self, parameters, features):
        return (parameters * features).sum(axis=1)


class Spy(bib.Model):
    """Its parameters are the first 12 rows that it was last given, and the number of its fits."""

    def init(self, problem, key):
        return {"fits": 0, "rounds": jnp.zeros(12), "weights": jnp.zeros(12)}

    def fit(self, parameters, rows, key):
        rounds, weights = (jnp.pad(one, (0, 12))[:12] for one in (rows.features[:, 0], rows.weights.sum(1)))
        return {
            "fits": parameters["fits"] + 1,
            "rounds": jnp.where(weights > 0, rounds, 0),
            "weights": weights,
        }

    def predict(self, parameters, features):
        return jnp.zeros(2)


NUMBERED = bib.ClassificationArms(np.arange(1.0, 41)[:, None], [0, 1] * 20, "given", prepare=False)


@pytest.mark.crossing
@pytest.mark.parametrize("discount", [None, 0.97])
@pytest.mark.parametrize(
    "environment",
    [TABLE, FULL, bib.LinearArms([1, 0, 0], 4), bib.LinearArms([1, 0, 0], 4, feedback="full")],
    ids=["table", "labels", "linear", "full linear"],
)
def test_a_users_ridge_model_plays_as_the_built_in_one(environment, discount):
    agents = bib.Refit(Ridge(), discount=discount), bib.Batched(bib.LinUCB(0, discount=discount))
    with jax.enable_x64(True):
        run = jax.vmap(lambda agent, key: bib.rollout(environment, agent, TIMES, 200, key).pulls, (None, 0))
        ours, theirs = (run(agent, jax.random.split(KEY, 16)).tolist() for agent in agents)
    assert ours == theirs


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "delay", "rounds", "weights"),
    [
        ({}, 0, range(1, 11), [1] * 10),
        ({"window": 3}, 0, [8, 9, 10], [1] * 3),
        ({"window": 3, "capacity": 7}, 0, [8, 9, 10], [1] * 3),
        ({"window": 30}, 0, range(1, 11), [1] * 10),
        ({"window": 3, "discount": 0.5}, 0, [8, 9, 10], [0.25, 0.5, 1]),
        ({"window": 3}, 4, [4, 5, 6], [1] * 3),
        ({}, 4, range(1, 7), [1] * 6),
    ],
)
def test_a_fit_gets_the_rows_that_have_arrived_and_no_others(options, delay, rounds, weights):
    run = bib.rollout(NUMBERED, bib.Delayed(bib.Refit(Spy(), **options), delay), [6, 11], 40, KEY)
    seen = run.agent_state.inner.parameters
    assert seen["fits"] == 2
    assert np.trim_zeros(np.asarray(seen["rounds"])).tolist() == list(rounds)
    assert np.trim_zeros(np.asarray(seen["weights"])).tolist() == weights


@pytest.mark.quick
def test_the_store_is_as_long_as_the_plan_needs():
    def length(agent, times):
        state = jax.eval_shape(lambda: bib.rollout(TABLE, agent, times, 3000, KEY)).agent_state
        return len(getattr(state, "inner", state).store.arm)

    class Postpones(bib.Wrapper):
        waits_for_plan = True

        def wants_retraining(self, state, context):
            return context.due & (context.round > 2000)

    agent = bib.Refit(Ridge())
    assert [length(agent, times) for times in ([], [65], [66], [65, 65], [65, 5000])] == [1, 64, 128, 128, 64]
    assert length(agent, bib.ChangeDetector(1)) == length(Postpones(agent), [65]) == 3000
    assert length(bib.Refit(Ridge(), window=50), [2000]) == 50


@pytest.mark.quick
def test_no_row_is_dropped_in_silence():
    with pytest.raises(ValueError, match=r"after 89 rounds, but the capacity is 50.*`window`"):
        bib.simulate(TABLE, bib.Refit(Ridge(), capacity=50), TIMES, horizon=200, runs=1)
    endless = bib.LinearArms([1, 0, 0], 4)
    with pytest.raises(ValueError, match=r"would store 999,999,999 rows.*`window`"):
        bib.simulate(endless, bib.Refit(Ridge()), [10**9], horizon=10**10, runs=1)
    traced = jax.jit(
        lambda time: bib.rollout(NUMBERED, bib.Refit(Spy(), capacity=8), time[None], 40, KEY).regret
    )
    assert np.isfinite(traced(9.0))
    assert np.isnan(traced(10.0))


@pytest.mark.crossing("refit")
def test_a_network_agrees_with_plain_jax_that_plays_a_batch_at_a_time():
    agent = bib.Refit(bib.Network(**SMALL))
    ours = bib.simulate(TABLE, agent, [101, 301], horizon=1000, runs=400)
    theirs, hurried = (
        plain_network.mistakes(TABLE.features, TABLE.labels[:, 0], [101, 301], 1000, 400, rate=rate, **SMALL)
        for rate in (0.03, 0.01)
    )
    assert ours.backend == "kernel"
    assert z_between(ours.regret, theirs) < 3.5 < z_between(ours.regret, hurried)


@pytest.mark.crossing("refit")
def test_the_known_mistakes_of_a_network_on_the_shuttle_data():
    table = bib.ClassificationArms(pd.read_csv(real_data("tables/shuttle.csv.gz")), "label")
    result = bib.simulate(table, bib.Refit(bib.Network()), [301, 751, 3001], horizon=43_500, runs=500)
    assert result.mean < 700


@pytest.mark.crossing("refit")
def test_a_network_learns_alike_in_any_unit_of_reward():
    def regret(unit):
        arms, agent = bib.LinearArms([unit, 0, 0], 4, sigma=0.3 * unit), bib.Refit(bib.Network(**SMALL))
        return (
            bib.simulate(arms, agent, [101], horizon=1000, runs=64, checkpoints=[100, 1000]).regret_curve
            / unit
        )

    (guessing, total), *others = (regret(unit).mean(axis=0) for unit in (1, 1e-4, 1e4))
    assert (total - guessing) / 900 < 0.1 * guessing / 100
    np.testing.assert_allclose(others, [[guessing, total]] * 2, rtol=0.02)


class Equinox(bib.Network):
    def init(self, problem, key):
        return eqx.nn.MLP(problem.features.shape[0], problem.arms, 16, 1, lambda x: jnp.tanh(x), key=key)

    def predict(self, parameters, features):
        return parameters(features)


class Classifier(bib.Model):
    """Supervised learning as it is usually written."""

    def init(self, problem, key):
        return jnp.zeros((*problem.features.shape, problem.arms))

    def fit(self, parameters, rows, key):
        def loss(matrix):
            logs, labels = jax.nn.log_softmax(rows.features @ matrix), rows.observations.argmax(axis=1)
            once = jnp.take_along_axis(logs, labels[:, None], axis=1)[:, 0]
            return -jnp.mean(rows.weights[:, 0] * (once + logs[jnp.arange(len(logs)), labels]))

        return jax.lax.fori_loop(0, 20, lambda _, matrix: matrix - jax.grad(loss)(matrix), parameters)

    def predict(self, parameters, features):
        return features @ parameters


@pytest.mark.crossing("refit")
@pytest.mark.parametrize(
    "model",
    [
        Equinox(steps=100),
        bib.Network(depth=2, warm=True, **SMALL),
        bib.Network(optimizer="adamw", **SMALL),
        bib.Network(optimizer=optax.lookahead(optax.adam(0.05), 3, 0.8), **SMALL),
        bib.Network(optimizer=optax.contrib.schedule_free_adamw(0.05), **SMALL),
    ],
    ids=["equinox", "deep and warm", "named", "lookahead", "schedule-free"],
)
def test_other_networks_guess_evenly_at_first_and_then_learn(model):
    result = bib.simulate(TABLE, bib.Refit(model), [301], horizon=1000, runs=32, checkpoints=[300, 1000])
    first, total = result.regret_curve.mean(axis=0)
    assert result.backend == "kernel"
    assert first == pytest.approx(200, abs=5)
    assert total - first < 0.5 * 700 * 2 / 3  # That is half the mistakes of guessing.


@pytest.mark.quick
def test_an_ordinary_loss_stays_on_the_kernel():
    kernel, xla = (
        bib.simulate(FULL, bib.Refit(Classifier()), [101], horizon=300, runs=16, backend=backend)
        for backend in ("kernel", "xla")
    )
    np.testing.assert_allclose(kernel.regret, xla.regret, atol=1)


@pytest.mark.crossing("refit")
@pytest.mark.parametrize("model", [Ridge(), Equinox(steps=20)], ids=["ridge", "equinox"])
def test_a_users_model_keeps_the_contract(model):
    bib.testing.check_agent(bib.Refit(model))


@pytest.mark.quick
def test_a_minibatch_is_drawn_in_proportion_to_the_discount():
    weights = jnp.array([0.25, 0.5, 1, 0])[:, None]
    batch = bib.Rows(jnp.arange(4), weights, weights, count=3, discount=0.5).sample(KEY, 7000)
    np.testing.assert_allclose(np.bincount(batch.features), [1000, 2000, 4000], atol=130)
    np.testing.assert_allclose(batch.weights, 1, rtol=1e-6)


@pytest.mark.quick
def test_exploring_plays_any_arm_with_that_chance():
    class Stubborn(Spy):
        def predict(self, parameters, features):
            return jnp.array([1.0, 0.0])

    result = bib.simulate(NUMBERED, bib.Refit(Stubborn(), explore=0.5), horizon=40, runs=400)
    assert result.pulls[:, 1].mean() == pytest.approx(10, abs=0.5)


@pytest.mark.crossing("refit")
def test_windows_and_discounts_can_be_swept_and_tuned():
    turned = bib.ClassificationArms(POINTS[:400], (POINTS[:400, 0] > 0) ^ (np.arange(400) >= 200), "given")
    task = {"environment": turned, "agent": bib.Refit(Ridge()), "schedule": [21, 231], "horizon": 400}
    for path, values in {"agent.window": [None, 25, 300], "agent.discount": [None, 0.9, 1.0]}.items():
        never, short, long = (
            bib.sweep(**task, over={path: values}, runs=16)["regret"].to_numpy().reshape(3, -1)
        )
        assert never.tolist() == long.tolist()
        assert short.mean() < 0.6 * never.mean()
    best = bib.optimize_schedule(**task, retrainings=0, tune={"agent.window": (2, 300)}, steps=8, runs=64)
    assert 10 < best.agent.window < 45


def test_a_network_can_be_named_in_a_study(tmp_path):
    (path := tmp_path / "study.toml").write_text(
        'horizon = 50\nruns = 1\nenvironment = { kind = "linear_arms", theta = [1, 0], arms = 3 }\n'
        '[agent]\nkind = "refit"\nwindow = 20\nmodel = { kind = "network", width = 8, optimizer = "sgd" }\n'
        '[sweep]\n"agent.model.rate" = [0.1, 0.2]'
    )
    agents = [point.experiment.agent for point in design(**read_study(path).sweep_arguments()).points]
    assert agents == [bib.Refit(bib.Network(8, rate=rate, optimizer="sgd"), window=20) for rate in (0.1, 0.2)]


def changed_ridge(**methods):
    return bib.Refit(type("Mine", (Ridge,), methods)())


@pytest.mark.quick
@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (
            changed_ridge(predict=lambda self, theta, x: theta * x),
            r"Mine.predict .* \(3,\), got shape \(3, 4\)",
        ),
        (changed_ridge(predict=lambda self, theta, x: [1, 2, 3]), "got a list"),
        (changed_ridge(fit=lambda self, theta, *_: theta.T), r"went from float32\[3, 4\] to float32\[4, 3\]"),
        (
            changed_ridge(fit=lambda self, theta, *_: (theta, 0)),
            "Mine.fit must return parameters with the struc",
        ),
        (changed_ridge(fit=lambda self, theta, *_: None), "to nothing"),
        (
            changed_ridge(fit=lambda self, theta, *_: theta / 0),
            "in 2 of 2 runs, Mine.fit gave NaN at retraining 1",
        ),
    ],
)
def test_a_faulty_model_gets_a_clear_error(agent, message):
    with pytest.raises(ValueError, match=message):
        bib.simulate(TABLE, agent, TIMES, horizon=100, runs=2)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bib.Refit(bib.Network), r"add \(\) to make an instance"),
        (lambda: bib.Network(optimizer=optax.sgd), "an optax optimiser"),
        (lambda: bib.Network(optimizer=optax.sgd(0.1), rate=0.1), "`rate` would do nothing"),
        (lambda: bib.SlidingWindow(bib.Refit(Ridge()), 5), "takes a `window` and a `discount` of its own"),
        (
            lambda: bib.rollout(bib.Stationary([0, 1]), bib.Refit(bib.Network()), [5], 9, KEY),
            "features of a Net",
        ),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.quick
def test_a_refit_with_no_rows_is_harmless():
    class Means(Spy):
        def init(self, problem, key):
            return jnp.array([0.0, 1.0])

        def fit(self, parameters, rows, key):
            return parameters + rows.observations.sum() / rows.weights.sum()

        def predict(self, parameters, features):
            return parameters

    assert bib.rollout(NUMBERED, bib.Refit(Means()), [1], 40, KEY).pulls.tolist() == [0, 40]
