"""The linear agents: hand-worked cases, a NumPy loop, known regrets, and what float32 can hold."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bib_jax as bib
from tests.helpers import real_data, recorded, z_score

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).normal(size=(300, 4))
LABELS = (ROWS @ np.random.default_rng(1).normal(size=(4, 3))).argmax(axis=1)


def taught(agent, arms, rounds):
    """The state after rounds of (features, arm, reward), and a function from features to a context."""
    features = jax.ShapeDtypeStruct(np.shape(rounds[0][0]), jnp.float32)
    problem = bib.Problem(arms, 1000, features=features)

    def showing(x):
        return bib.Context.start(problem).with_features(jnp.asarray(x, float))

    state, update = agent.init(problem, KEY), jax.jit(agent.update)
    for x, arm, reward in rounds:
        state = update(state, showing(x), bib.Feedback.bandit(arm, arms, jnp.float32(reward)))
    return state, showing


@pytest.mark.quick
def test_indexes_that_were_worked_out_by_hand():
    agent = bib.LinUCB(width=2, ridge=4)
    state, showing = taught(agent, 2, [(np.eye(2), 0, 3)])
    assert agent.index(state, showing(np.eye(2)), KEY) == pytest.approx([1.494, 1], abs=1e-3)

    agent, three = bib.LinUCB(), [[1, 0], [0, 1], [1, 1]]
    state, showing = taught(agent, 3, [(np.zeros((3, 2)), 0, 0)])
    assert agent.act(state, showing(three), KEY)[1] == 2

    state, showing = taught(agent, 2, [([0, 1], 0, 0), ([0, 1], 1, 1)])
    assert agent.index(state, showing([0, 1]), KEY) == pytest.approx([0.707, 1.207], abs=1e-3)


@pytest.mark.parametrize("shared", [True, False])
def test_thompson_sampling_plays_an_arm_as_often_as_its_posterior_says(shared):
    agent, x = bib.LinearThompson(width=3), [[1], [-1]] if shared else [1]
    state, showing = taught(agent, 2, [(x, 0, 1)] * 3)
    arms = jax.vmap(lambda key: agent.act(state, showing(x), key)[1])(jax.random.split(KEY, 40_000))
    chance = 0.691 if shared else stats.norm.cdf(0.75 / (3 * np.sqrt(1 / 4 + 1)))
    assert z_score(np.asarray(arms) == 0, chance) < 4


def test_float32_holds_features_on_which_a_cholesky_factorisation_fails():
    agent, x = bib.LinUCB(), [[3000, 3000], [1, -1]]
    state, showing = taught(agent, 2, [(x, 0, 1)] * 10)
    assert agent.deviations(state, showing(x)) ** 2 == pytest.approx([0.1, 2], rel=2e-3)


@pytest.mark.parametrize(("size", "discount"), [(3000, 1.0), (1e7, None)])
def test_what_float32_cannot_hold_names_no_arm(size, discount):
    agent, x = bib.LinUCB(discount=discount), [[size, size], [1, -1]]
    state, showing = taught(agent, 2, [(x, 0, 1)] * 10)
    assert agent.act(state, showing(x), KEY)[1] == 2


def test_a_discount_comes_once_a_round_and_leaves_the_ridge():
    agent = bib.LinUCB(discount=0.5)
    state, showing = taught(agent, 2, [(np.eye(2), 0, 1)] * 200)
    assert agent.deviations(state, showing(np.eye(2))) ** -2 == pytest.approx([3, 1], rel=1e-5)
    assert state.model.theta == pytest.approx([2 / 3, 0], abs=1e-6)
    state, showing = taught(agent, 3, [(np.ones((3, 1)), 0, 1), (np.ones((3, 1)), 2, 0)])
    assert (state.model.root.item() ** -2, state.model.theta.item()) == pytest.approx((2.5, 0.2))


def disagreements(seen, times=None, discount=1.0):
    """The rounds in which a NumPy LinUCB, on the same data, would not have played that arm."""
    (features, feedback), wrong = seen, 0
    shared, (arms, d) = features.ndim == 3, (feedback.seen.shape[1], features.shape[-1])
    gram, moment = np.zeros((arms, d, d)), np.zeros((arms, d))
    known = gram, moment
    for t, x in enumerate(np.broadcast_to(features.reshape(len(features), -1, d), (len(features), arms, d))):
        known = (gram, moment) if times is None or t + 1 in times else known
        matrices, sums = (np.array([one.sum(0)] * arms) if shared else one for one in known)
        solved = np.linalg.solve(matrices + 0.5 * np.eye(d), x[..., None].astype(float))[..., 0]
        index = (solved * sums).sum(1) + 0.7 * np.sqrt((solved * x).sum(1))
        wrong += index[feedback.arm[t]] < index.max() - 1e-4
        x = x * feedback.seen[t][:, None]
        gram = discount * gram + x[:, :, None] * x[:, None]
        moment = discount * moment + feedback.observations[t][:, None] * x
    return wrong


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("environment", "times", "discount"),
    [
        (bib.LinearArms([1, -1, 0.5], 5), None, None),
        (bib.LinearArms([1, -1, 0.5], 5, drift=0.1, feedback="full"), [20, 90], 0.95),
        (bib.ClassificationArms(ROWS, LABELS), [20, 90], None),
        (bib.ClassificationArms(ROWS, LABELS), None, 0.9),
        (bib.ClassificationArms(ROWS, LABELS, "given", "full"), [20, 90], None),
    ],
    ids=["shared", "shared, full, discounted", "batched", "discounted", "supervised"],
)
def test_every_decision_is_a_numpy_loop_s(environment, times, discount):
    agent = bib.LinUCB(0.7, 0.5, discount)
    agent = bib.Batched(agent) if times else agent
    runs = recorded(environment, agent, times, 200, lambda one: (one.context.features, one.feedback), runs=2)
    for run in range(2):
        seen = jax.tree.map(lambda leaf, run=run: leaf[run], runs.records)
        assert disagreements(seen, times, discount or 1.0) == 0
        assert disagreements(seen, None if times else [20, 90], discount or 1.0) > 0


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize(
    ("times", "references"),
    [
        ([], [(59.3, 1.1), (58.5, 1.1), (102.9, 1.3)]),
        ([40, 250, 1200], [(125.4, 2), (116.8, 2.5), (202.7, 2.8)]),
    ],
)
def test_the_known_regrets_on_linear_arms(times, references):
    for agent, reference in zip((bib.LinUCB(0), bib.LinUCB(), bib.LinearThompson()), references, strict=True):
        parts = bib.LinearArms(np.eye(8)[0], 5), bib.Batched(agent) if times else agent
        assert (
            z_score(bib.simulate(*parts, times, horizon=5000, runs=512, backend="kernel").regret, *reference)
            < 4
        )


def shuttle(order="random"):
    table = pd.read_csv(real_data("tables/shuttle.csv.gz"))
    return bib.ClassificationArms(table, "label", order)


@pytest.mark.crossing("statistics")
def test_the_known_mistakes_on_the_shuttle_data():
    known = {(5001, 10001, 15001): [(5981, 8), (5998, 8)], (300, 700, 1600): [(2456, 36), (2703, 36)]}
    for times, references in known.items():
        for width, reference in enumerate(references):
            result = bib.simulate(shuttle(), bib.Batched(bib.LinUCB(width)), times, horizon=20_000, runs=128)
            assert z_score(result.regret, *reference) < 4


class EachArmFirst(bib.Wrapper):
    def act(self, state, context, key):
        state, arm = super().act(state, context, key)
        return state, jnp.where(context.round <= 7, context.round - 1, arm)


def test_it_makes_mabwiser_s_210_mistakes():
    result = bib.simulate(
        shuttle("given"), EachArmFirst(bib.LinUCB()), horizon=2007, runs=2, checkpoints=[7, 2007]
    )
    assert np.diff(result.regret_curve).ravel().tolist() == [210, 210]


@pytest.mark.crossing("agreements")
@pytest.mark.parametrize("scale", [30, 1e4])
def test_features_of_very_different_scales_give_the_runs_of_float64(scale):
    environment = bib.ClassificationArms(ROWS * [scale, scale / 1e4, 1, 1], LABELS, "random", prepare=False)
    ours = bib.simulate(environment, bib.LinUCB(), horizon=3000, runs=64)
    with jax.enable_x64(True):
        keys = jax.vmap(lambda run: bib.run_key(0, run))(jnp.arange(64))
        wide = jax.jit(jax.vmap(lambda key: bib.rollout(environment, bib.LinUCB(), None, 3000, key).regret))(
            keys
        )
    assert ours.mean == pytest.approx(np.mean(np.asarray(wide)), rel=0.01)


@pytest.mark.crossing("contracts")
@pytest.mark.usefixtures("back_ends_trusted")
def test_they_keep_the_contract():
    bib.testing.check_agent(bib.LinUCB(discount=0.9), bib.ClassificationArms(ROWS, LABELS), horizon=13)
    bib.testing.check_agent(bib.LinearThompson(), bib.LinearArms([1, 0, 0.5], 3), horizon=13)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("d", "discount", "backend"), [(40, None, "kernel"), (32, 0.99, "kernel"), (33, 0.99, "xla")]
)
def test_many_features_stay_on_the_kernel_unless_they_must_be_factorised(d, discount, backend):
    agent = bib.Batched(bib.LinUCB(discount=discount))
    result = bib.simulate(
        bib.LinearArms(np.ones(d), 2), agent, [200], horizon=400, runs=16, checkpoints=[200, 400]
    )
    first, both = result.regret_curve.mean(axis=0)
    assert (result.backend, both - first < first / 2) == (backend, True)


@pytest.mark.quick
def test_an_environment_without_features_is_refused_and_so_is_a_promise_of_safety():
    with pytest.raises(ValueError, match=r"features that Stationary shows must be an array of shape \(d,\)"):
        bib.simulate(bib.Stationary([1, 0]), bib.LinUCB(), horizon=5, runs=1)
    with pytest.raises(ValueError, match="cannot keep its promise"):
        bib.simulate(
            bib.ClassificationArms(ROWS, LABELS), bib.ConservativeGuard(bib.LinUCB(), 0.1), horizon=5, runs=1
        )


@pytest.mark.crossing("searches")
def test_the_optimiser_takes_the_instance_where_there_are_no_gaps_to_scale():
    parts = bib.ClassificationArms(ROWS, LABELS), bib.Batched(bib.LinUCB())
    options = {"tune": {"agent.inner.width": (0, 2)}, "cost": 5, "steps": 8, "runs": 128}
    table = bib.compare(*parts, retrainings=1, horizon=300, **options).set_index("schedule")
    assert set(table["objective"]) == {"instance"}
    assert table["regret"]["optimized"] < 1.05 * table["regret"]["minimax"] < table["regret"]["uniform"]
