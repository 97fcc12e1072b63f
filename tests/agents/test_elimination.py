"""A loop of elimination, round by round."""

import jax
import numpy as np
import pytest

import bib_jax as bib

KEY = jax.random.key(0)


def played(agent, state, context, observations):
    """The state after these observations, and the arms that they were of."""
    arms = []
    for observation in observations:
        state, arm = agent.act(state, context, KEY)
        state = agent.update(state, context, bib.Feedback.bandit(arm, context.problem.arms, observation))
        arms.append(int(arm))
    return state, arms


def started(arms, radius):
    agent, context = (
        bib.SuccessiveElimination(radius),
        bib.Context.start(bib.ImprovableArms([0] * arms).problem(99), [9]),
    )
    return agent, agent.init(context.problem, KEY), context


def test_one_loop_drops_the_first_the_last_and_neighbours_at_once():
    agent, state, context = started(6, radius=1.0)
    state, _ = played(agent, state, context, [0.0, 5.0, 2.999, 1.0, 3.001, 0.0])
    assert state.active.tolist() == [False, True, False, False, True, False]
    assert played(agent, state, context, [0.0] * 4)[1] == [1, 4, 1, 4]


def test_a_retraining_within_a_loop_discards_that_loop():
    agent, state, context = started(3, radius=100.0)
    state, _ = played(agent, state, context, [1.0, 2.0, 0.0, 50.0, 60.0])
    state = agent.retrain(state, context.at(6).retrained(), KEY)
    np.testing.assert_allclose(state.estimates, [0, 1, -1])
    assert state.arm == 0


@pytest.mark.parametrize("place", range(3))
def test_a_nan_anywhere_in_a_loop_leaves_no_arm(place):
    agent, state, context = started(3, radius=100.0)
    state, _ = played(agent, state, context, np.where(np.arange(3) == place, np.nan, 0))
    assert state.arm == 3


@pytest.mark.parametrize("backend", ["kernel", "xla"])
def test_rounding_never_drops_the_best_estimate(backend):
    environment, agent = bib.ImprovableArms(np.arange(7) / 7, increments=0.3), bib.SuccessiveElimination(0.0)
    result = bib.simulate(environment, agent, [9, 20], horizon=50, runs=2000, engine="step", backend=backend)
    assert (result.pulls.max(axis=1) == 44).all()
