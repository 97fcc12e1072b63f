import csv
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.files.export import write_csv
from bib_jax.inputs import checks
from bib_jax.simulation import grid, progress
from bib_jax.sweeps import run
from bib_jax.sweeps.chunks import Workers
from bib_jax.sweeps.design import design
from bib_jax.sweeps.differences import paired_differences
from bib_jax.sweeps.report import make_report
from bib_jax.sweeps.run import SweepJob
from bib_jax.sweeps.summaries import summary_of
from tests.helpers import TIGHT, EpsilonGreedy, python

ENVIRONMENT = bib.ImprovableArms([0.5, 0.4, 0.1])


def sweep(over, agent=None, **options):
    return bib.sweep(
        ENVIRONMENT, agent or bib.UCB(), [5, 20], over=over, **{"horizon": 100, "runs": 10} | options
    )


def same(first, second):
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.quick
def test_a_thousand_points_compile_once_and_equal_simulate(compilations):
    over = {
        "environment.alpha": {"linear": [0, 1, 10]},
        "environment.sigma": {"log": [0.1, 10, 50]},
        "horizon": [100, 200],
    }
    table = sweep(over, runs=3, checkpoints=7)
    assert len(table) == 3000
    assert compilations.count("jit(_advance)") == 1
    alone = bib.simulate(
        bib.ImprovableArms([0.5, 0.4, 0.1], 10, 1), bib.UCB(), [5, 20], horizon=200, runs=3, checkpoints=7
    )
    np.testing.assert_array_equal(np.stack(table["regret_curve"][-3:]), alone.regret_curve)
    assert table.iloc[-1][list(over)].tolist() == [1, 10, 200]


def test_axes_zip_and_reach_inside_wrappers_and_skip_parts_that_lack_them():
    over = {
        "agent": [bib.UCB(), bib.Restart(EpsilonGreedy())],
        "zip": {"agent.inner.epsilon": [0.0, 1.0], "environment.sigma": [0, 0]},
    }
    summary = bib.summarize(sweep(over, runs=200))
    assert summary["agent"].tolist() == ["UCB()"] + ["Restart(inner=EpsilonGreedy())"] * 2
    np.testing.assert_array_equal(summary["agent.inner.epsilon"], [np.nan, 0, 1])
    assert summary["low"][2] - 0.1 < 100 * 0.5 / 3 < summary["high"][2] + 0.1


def test_a_part_s_label_omits_what_another_axis_sets():
    table = sweep({"agent": [bib.Restart(EpsilonGreedy(0.5))], "agent.inner.epsilon": [0.0]})
    assert set(table["agent"]) == {"Restart(inner=EpsilonGreedy())"}


def test_results_do_not_depend_on_chunks_or_shards(tmp_path):
    over = {"environment.sigma": [0.5, 1, 2]}
    whole = sweep(over, runs=700)
    same(whole, sweep(over, runs=700, chunk_runs=333))
    for shard in ((2, 3), (0, 3), (0, 2), (1, 3)):
        sharded = sweep(over, runs=700, out=tmp_path, shard=shard)
    same(whole, sharded)


@pytest.mark.crossing("agreements")
def test_results_do_not_depend_on_the_number_of_devices():
    code = (
        "import jax; jax.config.update('jax_num_cpu_devices', 2); from tests.sweeps.test_sweep import sweep;"
        "print(sweep({'environment.sigma': [1, 2]}, runs=1500).regret.tolist())"
    )
    assert python(code, check=True).stdout.strip() == str(
        sweep({"environment.sigma": [1, 2]}, runs=1500).regret.tolist()
    )


def test_one_engine_serves_all_points():
    assert set(sweep({"horizon": [100, 10**6]}, TIGHT)["engine"]) == {"leap"}
    assert set(sweep({"agent": [TIGHT, bib.UCB()]}, horizon=10**4)["engine"]) == {"step"}


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ({"environment.alpha": [0.5, 2]}, r"alpha must .* got 2.0 \(at environment.alpha = 2\)"),
        ({"environment.alpah": [0.5]}, "did you mean 'environment.alpha'"),
        ({"agents": [1]}, "did you mean 'agent'"),
        ({"agent": [bib.UCB(), bib.FollowTheLeader()]}, "'full' for FollowTheLeader"),
        ({"schedule": [[1, 2], [2, 1]]}, "increasing order"),
        ({"horizon": []}, "at least one value"),
        ({"horizon": {"log": [0, 10, 3]}}, "an end of the axis"),
        ({"environment.sigma": {"linear": [1e9, 1e9 + 1e-7, 50]}}, "values differ in float64"),
        ({"zip": {"horizon": [1, 2], "environment.alpha": [1]}}, "of equal length"),
        ({"environment.sigma": {"linear": [1, 2, 10**15]}, "horizon": range(1, 10**9)}, "at most 100,000"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(over, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sweep(over, out=tmp_path / "store")
    assert not (tmp_path / "store").exists()


class Fragile(EpsilonGreedy):
    def act(self, state, context, key):
        return state, bib.argmax(jnp.where(state.means > 1.5, jnp.nan, state.means), key)


def test_runs_that_give_nan_are_counted_and_leave_no_mean(tmp_path):
    with pytest.warns(UserWarning, match="runs gave NaN"):
        table = sweep({}, Fragile(), runs=100, out=tmp_path)
    assert 0 < table["failed"].sum() < 100
    assert table["regret"].isna().equals(table["failed"])
    report = make_report(tmp_path)
    assert report.summary["failed"][0] == table["failed"].sum() == 100 - report.summary["runs"][0]
    assert report.summary[["mean", "stderr", "median"]].isna().all(axis=None)
    assert np.isnan(report.with_curves["curve"][0][-1])


def test_differences_are_paired_on_shared_seeds():
    table = sweep({"schedule": [[5, 20], [5, 21]], "environment.increments": [0, 1]}, runs=200)
    differences = paired_differences(summary_of(table), "schedule")
    regrets = table["regret"].to_numpy().reshape(2, 2, 200)
    np.testing.assert_allclose(differences["mean"], (regrets[1] - regrets[0]).mean(axis=1))
    assert differences["stderr"][0] < 0.75 * np.sqrt(2) * bib.summarize(table)["stderr"][0]


def test_exported_text_stays_text(tmp_path):
    write_csv(
        pd.DataFrame({"name": ["=1+1", "@x", "-3", "007", "1/2", "TRUE", "UCB é"], "value": -1.5}),
        tmp_path / "out.csv",
    )
    lines = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert lines[1:] == [f"{cell},-1.5" for cell in ("'=1+1", "'@x", "'-3", "'007", "'1/2", "'TRUE", "UCB é")]


def test_control_characters_stay_inside_their_cell(tmp_path):
    cells = ["a\r=2+2", "b\n=2+2", "c\x1b[31m", 'd",=2']
    write_csv(pd.DataFrame({"=name": cells, "value": 1}), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["'=name", "value"], *([cell, "1"] for cell in cells)]


def test_a_narrow_range_keeps_its_points_and_an_array_s_number_is_a_number():
    table = sweep({"environment.sigma": {"linear": [1e9, 1e9 + 1e-3, 5]}}, runs=1)
    np.testing.assert_allclose(table["environment.sigma"] - 1e9, np.linspace(0, 1e-3, 5), atol=1e-6)
    table = sweep({"environment.sigma": [jnp.asarray(0.5), np.float32(2)]}, runs=1)
    assert table["environment.sigma"].tolist() == [0.5, 2]


def test_numpy_s_largest_seeds():
    assert checks.seed(np.uint64(2**64 - 1)) == 2**64 - 1
    with pytest.raises(ValueError, match="seed must be a whole number"):
        checks.seed(np.float64(2**64))


@pytest.mark.parametrize(("arms", "collect"), [(10_000, True), (10_000, False), (2, True)])
def test_a_sweep_too_large_for_memory_is_refused_before_its_points_are_built(
    arms, collect, monkeypatch, tmp_path
):
    monkeypatch.delattr(grid, "expand")
    environment, over = bib.Stationary(np.arange(arms)), {"environment.sigma": {"linear": [1, 2, 100_000]}}
    with pytest.raises(ValueError, match="to fit in memory"):
        bib.sweep(environment, bib.UCB(), horizon=9, runs=10_000, over=over, out=tmp_path, collect=collect)


def test_a_long_sweep_gives_its_time_during_its_first_chunk(monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "_EVIDENCE_SECONDS", 0.01)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"sweeping .* years"):
        sweep(
            {"environment.sigma": [1, 2]},
            horizon=10**9,
            runs=10**9,
            checkpoints=1,
            out=tmp_path,
            collect=False,
        )


def test_the_time_of_trials_is_scaled_up_to_the_sweep(monkeypatch):
    def at_a_nanosecond_a_round(chunk):
        tiles = -(-chunk.spans[0].stop // chunk.width)
        return 0.0, 1e-9 * tiles * chunk.width * chunk.points[0].experiment.horizon

    monkeypatch.setattr(run, "time_chunk", at_a_nanosecond_a_round)
    over = {"horizon": [10**6, 10**8, 10**9], "environment.sigma": [1, 2]}
    job = SweepJob(design(ENVIRONMENT, bib.UCB(), horizon=None, runs=10**6, over=over), Workers(), None)
    assert job.expected_seconds() == pytest.approx(2 * 1.101 * 10**6, rel=0.01)
