"""Linear arms, and tables as bandits: their rounds, and the order of their rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bib_jax as bib
from bib_jax.numerics.shuffle import shuffled
from tests.helpers import recorded, z_score


class Always(bib.Agent):
    arm: int = 0

    def init(self, problem, key):
        return ()

    def act(self, state, context, key):
        return state, jnp.int32(self.arm)

    def update(self, state, context, feedback):
        return state


def test_regret_is_the_number_of_mistakes():
    environment = bib.ClassificationArms(np.ones((4, 1)), [3, 5, 5, 3], order="given")
    result = bib.simulate(environment, Always(1), horizon=4, runs=1, checkpoints=[1, 3, 4])
    assert (environment.classes, result.regret_curve.tolist()) == ((3, 5), [[1, 1, 2]])


def test_rows_are_drawn_evenly_and_with_their_own_labels():
    environment = bib.ClassificationArms(np.arange(7.0)[:, None], np.arange(7) % 2, "random", prepare=False)
    seen = recorded(
        environment, Always(1), None, 7000, lambda one: (one.context.features, one.feedback.reward), 1
    )
    rows, rewards = (one.ravel() for one in seen.records)
    np.testing.assert_array_equal(rows % 2, rewards)
    assert np.abs(np.bincount(rows.astype(int)) - 1000).max() < 120


def test_linear_arms_follow_their_definition():
    environment = bib.LinearArms([3, 0, 4], 5, sigma=0.5, drift=0.2)
    run = recorded(
        environment,
        Always(2),
        None,
        4000,
        lambda one: (one.context.features, one.environment_state_before.theta, one.feedback.reward),
        runs=1,
    )
    x, theta, rewards = (one[0].astype(float) for one in run.records)
    means = np.einsum("tad,td->ta", x, theta)
    assert run.regret[0] == pytest.approx((means.max(axis=1) - means[:, 2]).sum(), rel=1e-5)
    np.testing.assert_allclose(np.cov(x.reshape(4000, -1).T), np.eye(15) / 3, atol=0.03)
    assert z_score((rewards - means[:, 2]) ** 2, 0.25) < 4
    assert z_score((theta[1:] - np.sqrt(0.96) * theta[:-1]).ravel() ** 2, 0.04 * 25 / 3) < 4


@pytest.mark.crossing
@pytest.mark.parametrize("count", [1, 2, 5, 17, 1025, 70_001])
def test_a_shuffle_takes_each_row_once(count):
    words = np.uint32(7), np.uint32(count)
    order = jax.vmap(lambda place: shuffled(place, count, words))(jnp.arange(count))
    assert sorted(order.tolist()) == list(range(count))


@pytest.mark.parametrize("count", [5, 1500])
def test_each_run_has_its_own_order_and_all_pairs_of_rows_are_alike(count):
    table = bib.ClassificationArms(np.arange(count)[:, None], np.zeros(count), prepare=False)
    rows = recorded(table, Always(), None, 2, lambda one: one.context.features[0], runs=20_000).records
    first, second = (rows.astype(int) * 5 // count).T
    pairs = np.bincount(5 * first + second, minlength=25).reshape(5, 5)
    assert stats.chisquare(pairs[~np.eye(5, dtype=bool)] if count == 5 else pairs.ravel()).pvalue > 1e-3


@pytest.mark.quick
@pytest.mark.parametrize("order", [None, "given"])
def test_a_horizon_past_the_end_of_the_table_is_refused(order):
    with pytest.raises(ValueError, match=r'at most the table.s 4 rows.*order="random"'):
        bib.simulate(bib.ClassificationArms(np.eye(4), [0, 1, 1, 0], order), Always(), horizon=5, runs=1)


@pytest.mark.crossing
@pytest.mark.parametrize("shape", [(60, 40, 2), (400, 3, 4)], ids=str)
@pytest.mark.parametrize(
    "agent",
    [bib.Batched(bib.LinUCB(0)), bib.LinUCB(), bib.LinearThompson(), bib.UCB(), bib.ThompsonSampling()],
    ids=repr,
)
def test_random_labels_give_chance(agent, shape):
    (rows, columns, classes), generator = shape, np.random.default_rng(0)

    def mistakes(order):
        features, labels = generator.normal(size=(rows, columns)), generator.integers(classes, size=rows)
        table = bib.ClassificationArms(features, labels, order, "full")
        return bib.simulate(table, agent, [rows // 3], horizon=rows, runs=4).mean

    chance = rows * (1 - 1 / classes)
    assert z_score(np.array([mistakes("shuffled") for _ in range(30)]), chance) < 4
    if agent == bib.LinUCB() and columns > rows / 2:  # Rows that are seen again are remembered.
        assert np.mean([mistakes("random") for _ in range(30)]) < 0.8 * chance


def days_of_similar_rows(generator, days=40, each=25):
    features = np.repeat(generator.normal(size=(days, 30)), each, axis=0)
    return features + 0.1 * generator.normal(size=features.shape), np.repeat(
        generator.integers(2, size=days), each
    )


def test_rows_in_order_of_time_are_shuffled_only_if_the_user_says_so():
    features, labels = days_of_similar_rows(np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"order of time.*neighbouring.*order='given'.*order='shuffled'"):
        bib.ClassificationArms(features, labels)
    leaking, honest = (
        bib.simulate(
            bib.ClassificationArms(features, labels, order, "full"),
            bib.Batched(bib.LinUCB(0)),
            [301],
            horizon=1000,
            runs=8,
        ).mean
        for order in ("shuffled", "given")
    )
    assert leaking < 250 < 400 < honest
    dated = pd.DataFrame({"day": pd.date_range("2026", periods=50).astype(str), "x": features[:50, 0]})
    with pytest.raises(ValueError, match="'day' holds sorted dates"):
        bib.ClassificationArms(dated, np.arange(50) % 2, drop="day")
    assert bib.ClassificationArms(features, np.sort(labels)).order == "shuffled"


def test_mistakes_stand_beside_those_of_the_commonest_class(tmp_path):
    table = bib.ClassificationArms(np.ones((40, 1)), np.arange(40) % 4 == 1)
    assert str(bib.simulate(table, Always(), horizon=20, runs=2)).endswith("commonest class makes 5 mistakes")
    runs = bib.sweep(
        table, Always(), horizon=20, over={"horizon": [20, 40]}, runs=2, checkpoints=2, out=tmp_path
    )
    for one in (runs, bib.load(tmp_path)):
        assert bib.summarize(one)["commonest_class_mistakes"].tolist() == [5, 10]
    assert "commonest class: 5, 10" in bib.latex_table(runs, by="horizon")
    assert bib.plots.response(runs, "horizon").lines[-1].get_ydata().tolist() == [5, 10]
