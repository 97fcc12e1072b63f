"""A world that moves: its environments, short memories and the change detector."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import rel_entr

import bib_jax as bib
from tests.environments.test_contextual import Always
from tests.helpers import EpsilonGreedy, recorded, z_score

KEY, CHANGES = jax.random.key(0), [1001, 2001, 3001, 4001]
PROBLEMS = [
    bib.PiecewiseArms(means, CHANGES, noise="bernoulli")
    for means in (
        [(0.3, 0.5, 0.9), (0.3, 0.2, 0.9), (0.3, 0.2, 0.1), (0.7, 0.2, 0.1), (0.7, 0.5, 0.1)],
        [(0.4, 0.5, 0.9), (0.5, 0.4, 0.7), (0.6, 0.3, 0.5), (0.7, 0.2, 0.3), (0.8, 0.1, 0.1)],
    )
]
SWAPS = bib.PiecewiseArms([[1, 0, 0.5], [0, 1, 0.5], [0.5, 0, 1.5]], [70, 140], sigma=0.4)
RESTARTED = bib.Restart(bib.KLUCB())


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize(
    ("agent", "schedule", "references"),
    [
        (bib.KLUCB(), None, (270, 162)),
        (bib.ThompsonSampling(), None, (493, 388)),
        (bib.SlidingWindow(bib.KLUCB(), 206), None, (177, 182)),
        (bib.Discounted(bib.KLUCB(), 0.99293), None, (214, 218)),
        (RESTARTED, bib.ChangeDetector(4), (42.5, 76.7)),
    ],
    ids=["KL-UCB", "Thompson", "window", "discount", "detector"],
)
def test_the_known_regrets(agent, schedule, references):
    for problem, reference in zip(PROBLEMS, references, strict=True):
        result = bib.simulate(problem, agent, schedule, horizon=5000, runs=2048, backend="kernel")
        assert result.mean == pytest.approx(reference, rel=0.04)


def test_regret_is_against_each_round_s_best_arm():
    assert bib.simulate(bib.PiecewiseArms([[1, 0], [0, 1]], [4]), Always(), horizon=5, runs=1).mean == 2
    environment = bib.DriftingArms([0.5, 0, 0.2], drift=0.1, sigma=0.3)

    def record(one):
        return environment.safety_rewards(one.environment_state_before, one.context), one.feedback.reward

    run = recorded(environment, Always(1), None, 3000, record, runs=1)
    means, rewards = (one[0].astype(float) for one in run.records)
    assert means[0] == pytest.approx([0.5, 0, 0.2])
    assert run.regret[0] == pytest.approx((means.max(axis=1) - means[:, 1]).sum(), rel=1e-5)
    assert (
        z_score(np.diff(means, axis=0).ravel() ** 2, 0.01) < 4 > z_score((rewards - means[:, 1]) ** 2, 0.09)
    )


class AlwaysHeld(Always, bib.AveragedFeedback):
    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms)

    def update(self, state, context, feedback):
        return state.update(feedback)


def test_a_hold_that_spans_changes_has_the_exact_mean_and_regret_at_each_checkpoint():
    changes, rounds = [10**11, 10**11 + 5, 7 * 10**11], [10**11 - 1, 10**11 + 2, 5 * 10**11, 10**12]
    environment = bib.PiecewiseArms([[1, 0], [0, 3], [0.5, 1], [2, 0]], changes, sigma=0)
    metrics = {"mean": lambda run: run.agent_state.inner.means[0]}
    agent, options = bib.Hold(AlwaysHeld(), growth=1), {"checkpoints": rounds, "metrics": metrics}
    result = bib.simulate(environment, agent, horizon=10**12, runs=1, backend="kernel", **options)
    assert result.engine == "leap"
    assert result.regret_curve[0].tolist() == [0, 9, 15 + (4e11 - 4) / 2, 15 + (6e11 - 5) / 2]
    assert result.metrics["mean"][0] == pytest.approx(
        (1e11 - 1 + (6e11 - 5) / 2 + 2 * (3e11 + 1)) / 1e12, rel=1e-13
    )


def test_only_a_hold_leaps_over_a_change_and_not_if_safety_is_measured():
    assert bib.simulate(SWAPS, bib.BatchedElimination(), [50], horizon=5000, runs=1).engine == "step"
    with pytest.raises(ValueError, match="safety would miss it"):
        bib.simulate(SWAPS, bib.Hold(bib.UCB()), horizon=100, runs=1, safety=True, engine="leap")


def is_ucb(seen, weights):
    """Whether each arm had the largest index, if a round that lies `age` back has that weight."""
    for t, arm in enumerate(seen.arm):
        weighed = weights(np.arange(t)[::-1])[:, None] * seen.seen[:t]
        counts, clock = weighed.sum(axis=0), weights(np.arange(t + 1)).sum()
        with np.errstate(all="ignore"):
            index = (weighed * seen.observations[:t]).sum(axis=0) / counts + 0.4 * np.sqrt(
                2 * np.log(clock) / counts
            )
        index = np.where(counts > 0, index, np.inf)
        if index[arm] < index.max() - 1e-4:
            return False
    return True


@pytest.mark.parametrize(
    ("agent", "weights"),
    [
        (bib.SlidingWindow(bib.UCB(), 25, capacity=31), lambda age: age < 25),
        (bib.Discounted(bib.UCB(), 0.9), lambda age: 0.9**age),
    ],
    ids=["window", "discount"],
)
def test_every_decision_is_a_numpy_loop_s(agent, weights):
    runs = recorded(SWAPS, agent, None, 200, lambda one: one.feedback, runs=3).records
    for run in range(3):
        seen = jax.tree.map(lambda leaf, run=run: leaf[run], runs)
        assert is_ucb(seen, weights)
        assert not is_ucb(seen, lambda age: age < 26)


def taught(agent, rounds):
    context = bib.Context.start(bib.Problem(2, 100))
    state = agent.init(context.problem, KEY)
    for t, (arm, reward) in enumerate(rounds, 1):
        state = jax.jit(agent.update)(state, context.at(t), bib.Feedback.bandit(arm, 2, jnp.float32(reward)))
    return state


class AlsoSquares(EpsilonGreedy):
    def init(self, problem, key):
        return {"plain": super().init(problem, key), "squares": super().init(problem, key), "rounds": 0}

    def update(self, state, context, feedback):
        squared = bib.Feedback.bandit(feedback.arm, 2, feedback.observation**2)
        plain, squares = state["plain"].update(feedback), state["squares"].update(squared)
        return {"plain": plain, "squares": squares, "rounds": state["rounds"] + 1}


@pytest.mark.quick
def test_statistics_that_were_worked_out_by_hand():
    samples = taught(bib.Discounted(bib.UCB(), 0.5), [(0, 1), (1, 0), (1, 0), (1, 1)])
    assert (*samples.counts, *samples.means) == pytest.approx((0.125, 1.75, 1, 0.571), abs=1e-3)
    assert taught(bib.SlidingWindow(bib.UCB(), 2), [(0, 1e8), (0, 1), (0, 1), (0, 1)]).inner.means[0] == 1
    state = taught(bib.SlidingWindow(AlsoSquares(), 2), [(0, 9), (0, 1), (0, 3)]).inner
    assert (state["plain"].means[0], state["squares"].means[0], state["rounds"]) == (2, 5, 3)


def test_a_mean_outlives_its_count():
    assert taught(bib.Discounted(bib.UCB(), 0.01), [(0, 0.7)] + [(1, 0)] * 40).means[0] == pytest.approx(0.7)


def test_windows_and_discounts_are_swept_without_compiling_again(compilations):
    def swept(agent, path, values):
        return bib.sweep(SWAPS, agent, horizon=200, runs=32, over={path: values})

    for agent, path, values in [
        (bib.SlidingWindow(bib.UCB(), 5), "agent.window", [7, 60, 25]),
        (bib.Discounted(bib.UCB(), 0.5), "agent.discount", [0.8, 1.0, 0.9]),
    ]:
        compilations.clear()
        table = swept(agent, path, values)
        assert sum("_advance" in name for name in compilations) <= 1
        alone = bib.simulate(SWAPS, type(agent)(bib.UCB(), values[2]), horizon=200, runs=32)
        np.testing.assert_allclose(table[table[path] == values[2]]["regret"], alone.regret, rtol=1e-5)


@pytest.mark.crossing("searches")
def test_a_window_is_tuned_beyond_the_one_given():
    agent, tune = bib.SlidingWindow(bib.UCB(), 4), {"agent.window": (3, 150)}
    best = bib.optimize_schedule(SWAPS, agent, retrainings=0, horizon=200, tune=tune, steps=10, runs=32)
    assert isinstance(best.agent.window, int)
    assert best.regret < 0.7 * bib.simulate(SWAPS, agent, horizon=200, runs=64).mean


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bib.SlidingWindow(bib.UCB(), 9, capacity=5), "at most the capacity of 5"),
        (lambda: jax.jit(lambda window: bib.SlidingWindow(bib.UCB(), window))(5), "needs a `capacity`"),
        (lambda: bib.Discounted(bib.Exp3IX(), 0.9), "has none"),
        (lambda: bib.ConservativeUCB(0.1), "gaps stay the same"),
        (lambda: bib.PiecewiseArms([[1, 0], [0, 1]], [4, 9]), "one round fewer"),
        (lambda: bib.PiecewiseArms([[1], [0], [1]], [9, 4]), "increasing order"),
        (lambda: bib.PiecewiseArms([[1], [2]], [4], noise="bernoulli"), r"within \[0, 1\]"),
    ],
)
def test_what_would_be_wrong_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        bib.simulate(PROBLEMS[0], make(), horizon=5, runs=1)


def first_alarm(seen, kl, delta):
    """The round after the first in which a split of some arm's observations passes the threshold."""
    for t, arm in enumerate(seen.arm, 1):
        x = seen.observation[:t][seen.arm[:t] == arm].astype(float)
        splits = [split for j in range(20) if (split := (len(x) // 2**j - 1) * 2**j) > 0]
        sides = ([x[:split], x[split:]] for split in splits)
        evidence = [sum(len(side) * kl(side.mean(), x.mean()) for side in both) for both in sides]
        if max(evidence, default=0) > np.log(len(x) ** 1.5 / delta):
            return t + 1
    return len(seen.arm) + 1


@pytest.mark.parametrize(
    ("noise", "kl"),
    [
        ("gaussian", lambda x, y: (x - y) ** 2 / 0.5),
        ("bernoulli", lambda x, y: rel_entr([x, 1 - x], [y, 1 - y]).sum()),
    ],
    ids=["gaussian", "bernoulli"],
)
def test_the_detector_s_alarms_are_a_numpy_loop_s(noise, kl):
    environment = bib.PiecewiseArms([[0.9, 0.5], [0.2, 0.5]], [120], 0.5, noise)
    runs = recorded(environment, bib.UCB(), bib.ChangeDetector(1, 1 / 16), 256, lambda one: one.feedback)
    each = [jax.tree.map(lambda leaf, run=run: leaf[run], runs.records) for run in range(6)]
    assert [first_alarm(seen, kl, 1 / 16) for seen in each] == runs.retrain_times.ravel().tolist()
    assert [first_alarm(seen, kl, 1 / 256) for seen in each] != runs.retrain_times.ravel().tolist()


@pytest.mark.parametrize(("second", "times"), [(1, [49, 49]), (0, [12, 49])])
def test_the_detector_on_constant_rewards(second, times):
    environment = bib.PiecewiseArms([[1], [second]], [9], noise="bernoulli")
    run = bib.rollout(environment, bib.UCB(), bib.ChangeDetector(2, delta=0.1), 48, KEY)
    assert (run.retrain_times.tolist(), run.regret) == (times, 0)


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize("noise", ["bernoulli", "gaussian"])
def test_where_nothing_changes_it_fires_in_under_two_runs_in_a_hundred(noise):
    environment = bib.Stationary([0.3, 0.5, 0.6], noise=noise)
    result = bib.simulate(environment, RESTARTED, bib.ChangeDetector(4), horizon=5000, runs=2048)
    assert 0 < np.mean(result.retrain_times[:, 0] <= 5000) < 0.02


@pytest.mark.quick
def test_its_memory_grows_as_log_t():
    states = (bib.ChangeDetector(1).init(bib.Problem(3, 2**power), KEY) for power in (10, 15, 20))
    sizes = [sum(leaf.size for leaf in jax.tree.leaves(eqx.filter(state, eqx.is_array))) for state in states]
    assert np.diff(sizes).tolist() == [15, 15]


@pytest.mark.crossing("searches")
def test_the_search_finds_a_late_change_to_the_round_and_spares_a_retraining_that_would_do_harm():
    best = bib.optimize_schedule(PROBLEMS[0], RESTARTED, retrainings=2, horizon=5000)
    found, known = (
        bib.simulate(PROBLEMS[0], RESTARTED, one, horizon=5000, runs=4096) for one in (best, [1, 2001])
    )
    assert found.mean < 1.03 * known.mean


@pytest.mark.crossing("statistics")
def test_a_detector_keeps_a_batched_and_discounted_agent_fresh():
    environment = bib.PiecewiseArms([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9]], [2, 1500], noise="bernoulli")
    agent = bib.Batched(bib.Discounted(bib.ThompsonSampling(), 0.9))
    watched, never = (
        bib.simulate(environment, agent, one, horizon=4000, runs=64) for one in (bib.ChangeDetector(3), [])
    )
    assert 1500 < np.median(watched.retrain_times[:, 1]) < 1530  # The first retraining is the first fit.
    assert watched.mean < 0.7 * never.mean


def test_a_constant_discount_gives_a_number():
    run = bib.rollout(
        bib.Stationary([0.1, 0.9]), bib.Discounted(bib.UCB(), 0.99), None, 20, jax.random.key(0)
    )
    assert run.regret == pytest.approx(4)


def test_imed_gives_a_number_when_a_discount_has_worn_a_mean_down_to_almost_nothing():
    coins, agent = (
        bib.Stationary([0.3, 0.5, 0.9], noise="bernoulli"),
        bib.Batched(bib.Discounted(bib.IMED(), 0.1)),
    )
    result = bib.simulate(coins, agent, [30, 100, 200, 300, 1000, 2500, 3200], horizon=4000, runs=64)
    assert np.isfinite(result.regret).all()
