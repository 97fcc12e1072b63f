"""A row of feedback is whole: it may come late, and only what it marks as seen counts."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import EpsilonGreedy

KEY = jax.random.key(0)
SWITCH = bib.PiecewiseArms([[0.3, 0.5, 0.9], [0.3, 0.5, 0.1]], [2001], noise="bernoulli")


class HidesOddRounds(bib.Stationary):
    """What it hides is NaN, so a part that learns from that fails."""

    def step(self, state, context, arm, key):
        state, shown = super().step(state, context, arm, key)
        hidden = context.round % 2 == 1
        values = jnp.where(hidden, jnp.nan, shown.observations), jnp.where(hidden, jnp.nan, shown.observation)
        return state, eqx.tree_at(
            lambda row: (row.observations, row.observation), shown.unless(hidden), values
        )


@pytest.mark.crossing
@pytest.mark.parametrize("feedback", ["bandit", "full"])
@pytest.mark.parametrize(
    ("agent", "rows"),
    [(bib.Delayed(bib.UCB(), 4), 18), (bib.SlidingWindow(bib.UCB(), 6), 3), (bib.Hold(bib.UCB(), 0), 20)],
    ids=repr,
)
def test_a_wrapper_passes_on_only_what_was_seen(agent, rows, feedback):
    environment = HidesOddRounds([0.2, 0.7], noise="bernoulli", feedback=feedback)
    run = bib.rollout(environment, agent, bib.ChangeDetector(1), 40, KEY)
    assert run.agent_state.inner.counts.sum() == rows * (2 if feedback == "full" else 1)
    assert np.isfinite(run.regret)
    assert np.isfinite(run.agent_state.inner.means).all()


def test_the_detector_sees_a_change_through_hidden_rounds():
    class Falls(HidesOddRounds):
        def step(self, state, context, arm, key):
            now = eqx.tree_at(lambda arms: arms.best, state, 1.0 * (context.round < 40))
            return state, super().step(now, context, arm, key)[1]

    run = bib.rollout(Falls([1], noise="bernoulli"), bib.UCB(), bib.ChangeDetector(1, 0.1), 99, KEY)
    assert 40 < run.retrain_times[0] < 50


class ReadsEveryArm(EpsilonGreedy):
    def update(self, state, context, feedback):
        return state.update(bib.Feedback.full(feedback.arm, feedback.observations))


class ReadsItsArm(EpsilonGreedy):
    def update(self, state, context, feedback):
        return state.update(bib.Feedback.bandit(feedback.arm, context.problem.arms, feedback.observation))


class ReadsItsArmLate(ReadsItsArm, bib.LateFeedback):
    pass


class TakesHiddenForZero(EpsilonGreedy, bib.LateFeedback):
    def update(self, state, context, feedback):
        reward = jnp.where(feedback.is_seen, feedback.observation, 0)
        return state.update(bib.Feedback.bandit(feedback.arm, context.problem.arms, reward))


@pytest.mark.crossing
@pytest.mark.parametrize("kind", [ReadsEveryArm, ReadsItsArmLate, TakesHiddenForZero])
@pytest.mark.usefixtures("back_ends_trusted")
def test_an_agent_that_learns_from_what_is_hidden_is_caught(kind):
    with pytest.raises(AssertionError, match=r"only from what `feedback\.seen` marks"):
        bib.testing.check_agent(kind(), horizon=14)


@pytest.mark.crossing("contracts")
@pytest.mark.usefixtures("back_ends_trusted")
def test_an_agent_that_assumes_that_its_own_arm_is_seen_gets_a_warning():
    with pytest.warns(UserWarning, match="hides some rounds"):
        bib.testing.check_agent(ReadsItsArm(), horizon=14)


@pytest.mark.quick
@pytest.mark.parametrize(
    "features", [2, (2,), np.zeros(2), jax.ShapeDtypeStruct((2,), jnp.float32)], ids=repr
)
def test_an_agent_is_driven_with_no_environment_and_learns_from_the_row_s_own_features(features):
    context = bib.Context.start(bib.Problem(arms=2, horizon=10, features=features))
    agent, then, now = bib.LinUCB(width=0), jnp.array([0.0, 1.0]), jnp.array([1.0, 0.0])
    row = bib.Feedback.bandit(1, 2, 1.0).in_round(context.with_features(then))
    state = agent.update(agent.init(context.problem, KEY), context.at(5).with_features(now), row)
    assert agent.means(state, context.with_features(then)).tolist() == pytest.approx([0, 0.5])


def test_a_problem_with_a_dict_of_features_goes_through_jit():
    problem = bib.Problem(2, 10, features={"x": jnp.zeros(3), "day": np.int32(0)})
    assert jax.jit(lambda problem: jnp.zeros(problem.features["x"].shape))(problem).shape == (3,)


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize(
    ("inner", "alarm"),
    [
        (bib.Restart(bib.Exploring(bib.KLUCB())), 0),
        (bib.Exploring(bib.Batched(bib.Discounted(bib.ThompsonSampling(), 0.97))), 1),
    ],
    ids=["restarted", "batched"],
)
def test_with_late_labels_the_detector_s_alarm_comes_late_and_only_once(inner, alarm):
    prompt, late = (
        bib.simulate(SWITCH, agent, bib.ChangeDetector(4), horizon=5000, runs=256)
        for agent in (inner, bib.Delayed(inner, 150))
    )
    shift = np.median(late.retrain_times, axis=0) - np.median(prompt.retrain_times, axis=0)
    assert shift.tolist() == pytest.approx([150, 150, 300, 0] if alarm else [150, 0, 0, 0], abs=6)
    assert np.mean(late.retrain_times[:, alarm] < 2151) < 0.03


def test_a_weighted_agent_leaves_out_only_the_rows_that_a_retraining_has_outdated():
    def information(environment):
        run = bib.rollout(environment, bib.Delayed(bib.WeightedUCB(), 5), [16], 30, KEY)
        return run.agent_state.inner.estimator.pooled.information.sum()

    assert information(bib.ImprovableArms([1, 0], alpha=0.5)) == pytest.approx(10 + 10 * 4)
    assert information(bib.Stationary([1, 0])) == pytest.approx(25)


@pytest.mark.parametrize(
    "forgetting", [lambda x: bib.SlidingWindow(x, 30), lambda x: bib.Discounted(x, 0.95)]
)
def test_a_weighted_agent_forgets_as_its_plain_twin_does_or_is_told_what_to_use(forgetting):
    world = bib.PiecewiseArms([[1, 0, 0.5], [0, 1, 0.5]], [70], sigma=0.4)
    weighted, plain = (
        bib.simulate(world, forgetting(agent), [40, 90], horizon=150, runs=32).pulls
        for agent in (bib.WeightedMOSS(), bib.MOSS(2.0))
    )
    assert (weighted == plain).all(axis=1).mean() > 0.9
    with pytest.raises(ValueError, match="merges its past epochs") as error:
        bib.rollout(bib.ImprovableArms([1, 0]), forgetting(bib.WeightedMOSS()), [9], 20, KEY)
    advised = eval(
        str(error.value).split(" Use ")[1][:-1], {name: getattr(bib, name) for name in bib.__all__}
    )
    assert np.isfinite(bib.rollout(bib.ImprovableArms([1, 0]), advised, [9], 20, KEY).regret)
