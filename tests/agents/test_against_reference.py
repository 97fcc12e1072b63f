"""Algorithms 2 and 3 against the plain NumPy version: pull for pull, and in distribution."""

import functools

import jax
import numpy as np
import pytest

import bib_jax as bib
from tests import reference
from tests.helpers import LEADER, z_between

MEANS, HORIZON, TIMES = np.array([0.1, 0.9, 0.5, 0.8]), 600, [60.5, 62.0, 300.0]
SIGMA, PHI, ALPHA, INCREMENT, BOUND = 1.1, 0.2, 1.0, 0.05, 0.06


def environment(biased, feedback="bandit"):
    if biased:
        return bib.DecreasingBiases(MEANS, SIGMA, PHI, ALPHA, feedback)
    return bib.ImprovableArms(MEANS, SIGMA, ALPHA, INCREMENT, feedback)


def world(biased, generator, replay=None):
    return reference.World(
        MEANS, biased, SIGMA, ALPHA, HORIZON, generator, PHI, 0 if biased else INCREMENT, replay
    )


@functools.cache
def recorded(biased, radius):
    agent = LEADER if radius is None else bib.SuccessiveElimination(radius, observation_bound=BOUND)

    def run(key):
        played = environment(biased, "full" if radius is None else "bandit")
        return bib.rollout(played, agent, TIMES, HORIZON, key, record=lambda round: round.feedback)

    return jax.tree.map(np.asarray, jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 12)))


def replays(biased, radius, fault=None):
    """For each recorded run, whether the reference makes the same decisions from its observations."""
    runs = recorded(biased, radius)
    for index, arms in enumerate(runs.records.arm):
        played = world(biased, np.random.default_rng(0), runs.records.observations[index])
        if radius is None:
            reference.follow_the_leader(played, TIMES, arms[0], fault)
        else:
            reference.elimination(played, TIMES, radius, BOUND, fault)
        same = (
            played.played == arms.tolist() and played.retrain_times(3) == runs.retrain_times[index].tolist()
        )
        yield same and played.regret(3) == pytest.approx(runs.regret[index], rel=1e-5)


@pytest.mark.crossing
@pytest.mark.parametrize("radius", ["paper", "tight", 1.0, None])
@pytest.mark.parametrize("biased", [False, True])
def test_every_decision_is_the_reference_s(biased, radius):
    assert all(replays(biased, radius))
    assert (recorded(biased, radius).pulls.min(axis=1) < HORIZON / 5).any(), "no arm was ever given up"


@pytest.mark.parametrize(
    ("radius", "fault"),
    [("tight", "latest weight"), (None, "latest weight"), ("paper", "no cap"), (1.0, "half width")],
)
def test_a_faulty_reference_is_told_apart(radius, fault):
    assert not all(replays(True, radius, fault))


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize("biased", [False, True])
def test_elimination_s_regret_is_the_reference_s_within_four_standard_errors(biased):
    ours = bib.simulate(
        environment(biased), bib.SuccessiveElimination(3.0), TIMES, horizon=HORIZON, runs=2048
    ).regret
    generator = np.random.default_rng(1)
    right, wrong = (
        [
            reference.elimination(world(biased, generator), TIMES, 3.0, fault=fault).regret(3)
            for _ in range(100)
        ]
        for fault in (None, "half width")
    )
    assert z_between(right, ours) < 4 < z_between(wrong, ours)
