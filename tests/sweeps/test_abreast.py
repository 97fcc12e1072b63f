"""Points that play a run together, and draw its noise only once."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.backends.backend import Backend
from bib_jax.simulation.driver import Driver, final_regrets
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Tile
from bib_jax.sweeps import chunks, timing
from bib_jax.sweeps.design import design
from bib_jax.sweeps.run import SweepJob

KERNEL = Backend("kernel", "cpu")
FIXED = bib.ImprovableArms([0.5, 0.4, 0.1])
OVER = {"environment.sigma": {"log": [0.1, 2, 4 * KERNEL.group - 1]}}

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU's runs go in groups")


class Sorting(bib.UCB):
    """The kernel cannot sort, so this runs on XLA."""

    def index(self, state, context, key):
        return super().index(state, context, key) + 0 * jnp.sort(state.means)


@pytest.fixture
def shared(monkeypatch):
    """For each batch that a sweep runs, whether it shares noise."""
    flags, execute = [], chunks.execute
    monkeypatch.setattr(
        chunks, "execute", lambda batch: flags.append(batch.driver.shares_noise) or execute(batch)
    )
    return flags


@pytest.mark.filterwarnings("ignore:this sweep runs on XLA")
@pytest.mark.parametrize(
    ("environment", "agent", "times", "horizon"),
    [
        (bib.ImprovableArms(bib.NormalPrior(3)), bib.ThompsonSampling(), None, 200),
        (bib.DecreasingBiases([0.5, 0.4, 0.1]), bib.SuccessiveElimination(1.0), [50], 2000),
        (FIXED, Sorting(), None, 50),
    ],
)
def test_every_run_is_that_of_simulate(environment, agent, times, horizon, shared):
    table = bib.sweep(
        environment, agent, times, horizon=horizon, runs=5, over=OVER, engine="step", checkpoints=1
    )
    assert set(shared) == {True}
    for sigma, rows in list(table.groupby("environment.sigma"))[::6]:
        point = dataclasses.replace(environment, sigma=sigma)
        alone = bib.simulate(point, agent, times, horizon=horizon, runs=5, engine="step")
        np.testing.assert_array_equal(np.stack(rows["pulls"]), alone.pulls)


def test_a_store_that_other_shards_began_is_completed(shared, tmp_path):
    def sweep(**options):
        return bib.sweep(FIXED, bib.UCB(), horizon=50, over=OVER, **options)

    sweep(runs=7, out=tmp_path, shard=(1, 3), chunk_runs=100)
    sweep(runs=9, out=tmp_path, chunk_runs=100)
    shared.clear()
    stored = sweep(runs=20, out=tmp_path, chunk_runs=100)
    assert len(shared) > 3
    assert all(shared)
    pd.testing.assert_frame_equal(stored, sweep(runs=20, chunk_runs=KERNEL.group - 1), check_exact=True)
    assert not shared[-1]


@pytest.mark.parametrize(("points", "times"), [(KERNEL.group + 1, None), (KERNEL.group, [5, 20])])
def test_idle_lanes_or_frequent_retraining_keep_points_apart(points, times, shared):
    bib.sweep(
        FIXED, bib.UCB(), times, horizon=50, runs=2, over={"environment.sigma": {"log": [1, 2, points]}}
    )
    assert shared == [False]


def test_a_trial_wastes_no_lanes(monkeypatch):
    trials = []
    monkeypatch.setattr(timing, "run_chunk", lambda chunk: trials.append(chunk) or (None, 1.0))
    SweepJob(
        design(FIXED, bib.UCB(), horizon=50, runs=99, over=OVER), chunks.Workers(), None
    ).expected_seconds()
    assert {len(trial.spans) for trial in trials} == {KERNEL.group}


def test_the_kernel_draws_a_group_s_noise_once():
    tile = Tile.of(Experiment.of(FIXED, bib.UCB(), None, 200).setup, 200, KERNEL.group)
    apart, together = (final_regrets(tile, Driver(StepEngine(), KERNEL, shares)) for shares in (False, True))
    assert len(np.unique(together)) == 1 < len(np.unique(apart))
