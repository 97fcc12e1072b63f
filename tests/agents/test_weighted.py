"""The weighted agents, against a plain NumPy version and against independent simulations."""

import functools

import jax
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.agents import weighted
from tests import reference
from tests.helpers import FIVE, z_score

KINDS = {"ucb": bib.WeightedUCB, "moss": bib.WeightedMOSS, "thompson": bib.WeightedThompson}
MEANS, HORIZON, TIMES = np.array([0.1, 0.9, 0.5, 0.8]), 150, [3, 30.5, 32, 90]
SIGMA, PHI, INCREMENT = 1.1, 0.4, 0.7


@functools.cache
def recorded(kind, biased, measure_noise):
    agent = KINDS[kind](measure_noise=measure_noise)
    environment = (
        bib.DecreasingBiases(MEANS, SIGMA, PHI, 1.0)
        if biased
        else bib.ImprovableArms(MEANS, SIGMA, 1.0, INCREMENT)
    )

    def record(round):
        return round.feedback, agent.estimates(round.agent_state, round.context)

    run = bib.rollout(environment, agent, TIMES, HORIZON, jax.random.key(1), record=record)
    return jax.tree.map(np.asarray, run.records)


def assert_agrees(kind, biased, measure_noise, fault=None):
    feedback, estimates = recorded(kind, biased, measure_noise)
    increment, generator = 0 if biased else INCREMENT, np.random.default_rng(0)
    world = reference.World(
        MEANS, biased, SIGMA, 1.0, HORIZON, generator, PHI, increment, feedback.observations
    )
    rounds = reference.weighted_indices(world, feedback.arm, TIMES, kind, measure_noise, fault)
    means, information, indices = map(np.array, zip(*rounds, strict=True))
    if kind != "thompson":
        np.testing.assert_allclose(indices[range(HORIZON), feedback.arm], indices.max(axis=1), atol=1e-5)
    # What the agent knew after a round is what it knows before the next, unless it retrains in between.
    kept = np.setdiff1d(range(5, HORIZON), np.ceil(TIMES).astype(int) - 1)
    np.testing.assert_allclose(estimates.means[kept - 1], means[kept], atol=1e-5)
    np.testing.assert_allclose(estimates.information[kept - 1], information[kept], rtol=1e-4)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("kind", "biased", "measure_noise"),
    [*((kind, biased, False) for kind in KINDS for biased in (False, True)), ("moss", False, True)],
)
def test_every_decision_is_the_reference_s(kind, biased, measure_noise):
    assert_agrees(kind, biased, measure_noise)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reference_without_the_increment_is_told_apart(kind):
    with pytest.raises(AssertionError):
        assert_agrees(kind, False, False, "no increment")


def choice_regrets(environment, agent, horizon=20_000, runs=512):
    return bib.simulate(environment, agent, [200, 2000, 8000], horizon=horizon, runs=runs).choice_regret


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize(
    ("kind", "plain", "rising", "biased"),
    [
        ("ucb", (45.4, 0.2), (44.8, 0.2), (334.2, 3.0)),
        ("moss", (42.9, 0.2), (42.3, 0.2), (229.3, 3.2)),
        ("thompson", (39.9, 0.4), (40.8, 0.8), (297.6, 3.8)),
    ],
)
def test_regret_is_that_of_an_independent_simulator(kind, plain, rising, biased):
    assert z_score(choice_regrets(bib.ImprovableArms(FIVE), KINDS[kind]()), *plain) < 4
    assert z_score(choice_regrets(bib.ImprovableArms(FIVE, increments=0.5), KINDS[kind]()), *rising) < 4
    assert z_score(choice_regrets(bib.DecreasingBiases(FIVE, alpha=1), KINDS[kind]()), *biased) < 4


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("kind", "short", "long"),
    [("ucb", 44.8, (48.8, 0.2)), ("moss", 42.3, (61.4, 0.2)), ("thompson", 40.8, (44.1, 0.5))],
)
def test_under_increments_regret_barely_grows_with_the_horizon(kind, short, long):
    regrets = choice_regrets(bib.ImprovableArms(FIVE, increments=0.5), bib.Hold(KINDS[kind]()), 10**8)
    assert z_score(regrets, *long) < 4
    assert regrets.mean() < 2 * short


def test_without_the_increment_s_estimate_regret_is_far_higher(monkeypatch):
    class Naive(bib.WeightedMOSS):
        """A class of its own, so that it is traced afresh."""

    monkeypatch.setattr(weighted, "shared_increment", lambda past, fresh, problem: 0.0)
    assert choice_regrets(bib.ImprovableArms(FIVE, increments=0.5), Naive(), runs=64).mean() > 5 * 42.3


@pytest.mark.parametrize("measure_noise", [False, True])
def test_no_noise_and_tiny_units_are_no_trouble(measure_noise):
    @jax.jit
    def pulls(unit, sigma):
        environment = bib.ImprovableArms(MEANS * unit, sigma * unit, increments=INCREMENT * unit)
        agent = bib.WeightedMOSS(measure_noise=measure_noise)
        return bib.rollout(environment, agent, [10, 50], HORIZON, jax.random.key(0)).pulls

    assert pulls(1.0, 0.0).tolist() == [1, HORIZON - 3, 1, 1]
    assert pulls(2.0**-70, 1.0).tolist() == pulls(1.0, 1.0).tolist()


def test_a_bias_cannot_be_measured():
    with pytest.raises(ValueError, match="measure_noise cannot measure a bias"):
        bib.simulate(bib.DecreasingBiases(FIVE), bib.WeightedUCB(measure_noise=True), horizon=10, runs=1)
