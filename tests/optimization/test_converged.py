"""The search says `converged` only once it has looked everywhere, and its errors say what it tried."""

import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.optimization.changes import at_changes
from bib_jax.optimization.settings import SearchSettings
from bib_jax.optimization.tasks import Task, case_for

RESTARTING = bib.Restart(bib.ThompsonSampling())


@pytest.mark.crossing("searches")
def test_it_finds_the_changes_of_a_world_that_jumps():
    world = bib.PiecewiseArms([[1, 0], [0, 1], [1, 0], [0, 1]], [700, 1100, 1700], sigma=0.5)
    best = bib.optimize_schedule(world, RESTARTING, retrainings=3, horizon=2000)
    assert best.times.tolist() == [700, 1100, 1700]
    assert best.converged
    assert best.regret < 12.5


def test_it_finds_two_close_changes_where_a_retraining_at_either_alone_gains_nothing():
    world = bib.PiecewiseArms([[1, 0], [0, 1], [1, 0], [0, 1]], [327, 350, 809], sigma=0.5)
    best = bib.optimize_schedule(world, RESTARTING, retrainings=3, horizon=1000)
    assert best.times.tolist() == [327, 350, 809]


@pytest.mark.parametrize(("changes", "count", "expected"), [(0, 2, 0), (3, 0, 0), (3, 2, 6), (30, 4, 256)])
def test_the_schedules_at_changes_keep_to_the_budget_and_the_horizon(changes, count, expected):
    rounds = [*range(2, 2 + changes), 500]
    world = bib.PiecewiseArms(np.ones((changes + 2, 2)), rounds)
    settings = SearchSettings(objective="instance")
    task = Task(case_for(world, RESTARTING, count, 100, settings), count, settings)
    times = at_changes(task, 256, count, np.random.default_rng(0)).times
    assert times.shape == (expected, count)
    assert set(times.ravel()) <= {*rounds[:-1], 101}


def test_it_finds_a_narrow_basin_that_no_start_lies_in():
    def objective(times):
        return (
            2 - jnp.exp(-(((times[:, None] - jnp.array([150, 4000, 6500, 9000])) / 400) ** 2)).max(0).mean()
        )

    arms = bib.Stationary([1, 0])
    best = bib.optimize_schedule(arms, bib.UCB(), retrainings=4, horizon=10**4, objective=objective, runs=0)
    np.testing.assert_allclose(best.times, [150, 4000, 6500, 9000], atol=40)


@pytest.mark.crossing("searches")
@pytest.mark.filterwarnings("ignore:a few runs carry")
def test_a_search_that_loses_to_a_plain_schedule_returns_that_and_has_not_converged():
    parts, horizon = (bib.Stationary([1, 0]), bib.BatchedElimination()), 10**12
    best = bib.optimize_schedule(*parts, retrainings=1, horizon=horizon, objective="instance")
    plain = bib.simulate(*parts, bib.GeometricSchedule(1), horizon=horizon, runs=100).mean
    assert best.regret <= 1.001 * plain
    assert best.regret < 200 or not best.converged


def test_an_error_names_the_times_that_gave_nan():
    class Fragile(bib.UCB):
        def retrain(self, state, context, key):
            return state.update(bib.Feedback.bandit(0, 2, jnp.where(context.round == 1, jnp.nan, 0)))

    with pytest.raises(
        ValueError, match=r"Fragile\(\) produced NaN or named no arm under the times \[1, \d+\]"
    ):
        bib.optimize_schedule(
            bib.Stationary([1, 0]), Fragile(), retrainings=2, horizon=50, objective="instance"
        )


def test_a_search_makes_fewer_runs_if_each_fit_takes_more_steps():
    points = np.random.default_rng(0).normal(size=(200, 9))
    table, settings = bib.ClassificationArms(points, points[:, 0] > 0), SearchSettings(objective="instance")

    def affordable(steps):
        case = case_for(table, bib.Refit(bib.Network(steps=steps)), 3, 200, settings)
        return Task(case, 3, settings).affordable_runs

    assert affordable(500) == pytest.approx(2 * affordable(1000), rel=0.1)
