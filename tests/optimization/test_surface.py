"""The search for costly runs."""

import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.analysis import scoring
from bib_jax.optimization import tasks
from bib_jax.optimization.surface import Surface
from bib_jax.simulation import progress
from tests.simulation.test_waiting import Laborious

pytestmark = pytest.mark.crossing("surface")
TASK = {"agent": Laborious(bib.UCB()), "retrainings": 2, "horizon": 1000, "objective": "instance"}


class Bowl(bib.Environment):
    """Its mean regret is known. An early first retraining is best in most runs, and ruins the others."""

    second: float = 300.0

    def problem(self, horizon):
        return bib.Problem(arms=2, horizon=horizon)

    def init(self, key):
        return bib.uniform(key, (2,))

    def step(self, state, context, arm, key):
        return state, bib.Feedback.bandit(arm, 2, 0.0)

    def parts(self, times):
        first, second = jnp.log(jnp.asarray(times, float))
        typical = 100 + 12 * (first - np.log(8)) ** 2 + 60 * (second - jnp.log(self.second)) ** 2
        return typical, jnp.minimum(2 / jnp.exp(first), 1)

    def regret(self, state, tally):
        typical, chance = self.parts(tally.retrain_times)
        return typical * (0.5 + state[0]) + 600 * (state[1] < chance), 0.0

    def mean(self, times):
        typical, chance = self.parts(times)
        return float(typical + 600 * chance)


@pytest.fixture
def runs_made(monkeypatch):
    """These parts are taken to be as costly as a network. It lists the runs of each batch."""
    made, execute = [], scoring.execute
    monkeypatch.setattr(tasks, "_SEARCH_WORK", 7000 * 4.3e6)
    monkeypatch.setattr(scoring, "execute", lambda batch: made.append(len(batch.run)) or execute(batch))
    return made


def test_a_few_thousand_runs_find_the_least_mean(runs_made):
    best = bib.optimize_schedule(Bowl(), **TASK)
    least = min(Bowl().mean([first, 300]) for first in range(2, 200))
    assert Bowl().mean([8, 300]) > 1.5 * least  # That is where the median is least.
    assert Bowl().mean(best.times) < 1.05 * least
    assert abs(best.regret - Bowl().mean(best.times)) < 3 * best.stderr
    assert (best.method, best.converged) == ("surface", True)
    assert sum(runs_made) <= 8000


def test_a_robust_schedule_lies_between_the_best_ones(runs_made):
    best = bib.optimize_schedule(Bowl(), **TASK, robust_to={"environment.second": [150, 600]}, steps=4)
    assert 220 < best.times[1] < 410


def test_times_that_change_nothing_are_said_to_tie(runs_made):
    with pytest.warns(UserWarning, match="make no difference"):
        assert not bib.optimize_schedule(bib.Stationary([0.5, 0.4]), **TASK, runs=8).times_matter


def test_a_forecast_says_what_would_shorten_the_search(runs_made, monkeypatch):
    monkeypatch.setattr(progress, "_EVIDENCE_SECONDS", 1e-9)
    monkeypatch.setattr(progress, "LONG_SECONDS", 0)
    with pytest.warns(
        UserWarning, match=r"will take.*lower `steps` from 1, `samples` from 2 or `runs` from 8"
    ):
        bib.optimize_schedule(Bowl(), **TASK, steps=1, samples=2, runs=8)


def test_a_surface_estimates_the_mean_of_skewed_runs():
    generator = np.random.default_rng(0)
    places = generator.uniform(-1, 1, (300, 1))
    totals = np.exp(places**2 + generator.normal(size=(300, 4)) - 0.5)
    assert np.log(totals.mean(axis=1)).mean() < (places**2).mean() - 0.1
    errors = Surface(places, totals).mean(places) - places[:, 0] ** 2
    assert abs(errors.mean()) < 0.07
