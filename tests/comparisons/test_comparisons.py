"""Comparisons in a store, the axes that they share with sweeps, and every table's way to a paper."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bib_jax as bib
from bib_jax.analysis.scoring import Scorer
from bib_jax.cli import app
from bib_jax.comparisons.rows import Comparison
from bib_jax.simulation.experiment import Experiment
from tests.helpers import LEADER, ONE_BEST
from tests.sweeps.test_cluster import threads

FULL = bib.ImprovableArms(ONE_BEST, feedback="full")
OVER = {"environment.alpha": [0.25, 0.5, 1], "retrainings": [1, 2]}


def compare(over=OVER, environment=FULL, **options):
    task = {"retrainings": 2, "horizon": 10**4, "steps": 10, "starts": 2}
    return bib.compare(environment, LEADER, over=over, **task | options)


@pytest.fixture(scope="module")
def whole():
    return compare(checkpoints=4)


@pytest.mark.crossing("searches")
def test_shards_that_are_stopped_and_resumed_give_the_table_of_one_call(whole, tmp_path, monkeypatch):
    rows, made = Comparison.rows, []

    def stopping_at_the_third(self, case):
        made.append(case)
        return 1 / 0 if len(made) == 3 else rows(self, case)

    monkeypatch.setattr(Comparison, "rows", stopping_at_the_third)
    with pytest.raises(ZeroDivisionError):
        compare(checkpoints=4, out=tmp_path, shard=(1, 2))
    with pytest.warns(UserWarning, match="comparison in .* is unfinished: 4 points are missing"):
        assert len(bib.load(tmp_path)) == 10
    compare(checkpoints=4, out=tmp_path, shard=(0, 2))
    pd.testing.assert_frame_equal(compare(checkpoints=4, out=tmp_path), whole, check_exact=True)
    pd.testing.assert_frame_equal(bib.load(tmp_path), whole, check_exact=True)
    assert len(made) == 7
    assert len(compare(OVER | {"environment.alpha": [1, 0.75]}, checkpoints=4, out=tmp_path)) == 20
    assert len(made) == 9


def test_dask_gives_the_same_table(whole):
    with threads(1) as cluster:
        pd.testing.assert_frame_equal(compare(checkpoints=4, dask=cluster.scheduler_address), whole)


def test_another_study_is_refused(tmp_path):
    compare({}, out=tmp_path)
    for change in ({"seed": 1}, {"steps": 9}, {"cost": 1}, {"horizon": 99}, {"schedules": {"mine": [5]}}):
        with pytest.raises(ValueError, match="holds another study"):
            compare({}, out=tmp_path, **change)
    with pytest.raises(ValueError, match="holds another study: its comparison is True"):
        bib.sweep(FULL, LEADER, horizon=9, runs=1, over={}, out=tmp_path)


def test_a_store_that_gains_a_larger_budget_tells_its_benchmarks_apart(tmp_path):
    rising = bib.ImprovableArms(ONE_BEST, increments=0.01, feedback="full")
    for counts in ([1], [1, 2]):
        assert set(compare({"retrainings": counts}, rising, out=tmp_path)["budget"]) == {max(counts)}
    summary = bib.summarize(bib.load(tmp_path))
    assert list(summary)[:3] == ["retrainings", "budget", "schedule"]


def test_an_agent_s_own_schedule_is_a_row_and_may_be_the_baseline():
    class Late(bib.UCB):
        def suggested_times(self, problem, retrainings):
            return {"late": np.full(retrainings, 37.0)}

        def act(self, state, context, key):
            return state, (context.last_retraining != 37).astype(int)

    task = {"retrainings": 1, "horizon": 100, "objective": "instance", "steps": 2, "runs": 4}
    table = bib.compare(bib.Stationary([1, 0]), Late(), **task)
    assert table["times"][0] == [37]
    assert set(table["baseline"]) == {"late"}


def test_arms_gaps_and_single_means_are_axes():
    over = {"environment.arms": [2, 5], "environment.gap_scale": [1, 0.5], "environment.means[0]": [2]}
    table = bib.sweep(bib.Stationary([1, 0.5, 0], sigma=0), bib.UCB(), horizon=9, runs=1, over=over)
    assert table["regret"].tolist() == [1.5, 0.75, 7.5, 3.75]
    prior = bib.sweep(
        bib.Stationary(bib.UniformPrior(2)), bib.UCB(), horizon=9, runs=1, over={"environment.arms": [3]}
    )
    assert len(prior["pulls"][0]) == 3
    assert compare({"environment.gap_scale": [0.5]})["largest_gap"][0] == 0.5


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ({"arms": [2]}, "such as 'environment.arms'"),
        ({"environment.arms": [2.5]}, "arms must be a whole number"),
        ({"environment.gap_scale": [9]}, r"within \[0, 1\]"),
        ({"environment.means[2]": [0]}, "the path of a field"),
    ],
)
def test_bad_axes_are_refused(over, message):
    with pytest.raises(ValueError, match=message):
        bib.sweep(bib.Stationary([0.5, 0.3], noise="bernoulli"), bib.UCB(), horizon=9, runs=1, over=over)


TABLES = {
    "compare": lambda: compare(),
    "value": lambda: bib.value_of_retraining(FULL, LEADER, retrainings=2, horizon=10**4),
    "gaps": lambda: bib.regret_by_gap(
        FULL, bib.UCB(), {"a": [5], "b": [9]}, horizon=50, scales=[0.1, 1], runs=8
    ),
    "landscape": lambda: bib.regret_landscape(FULL, LEADER, retrainings=2, horizon=10**4, points=3),
    "rate": lambda: bib.measure_rate(FULL, LEADER, retrainings=2).table,
    "runs": lambda: bib.simulate(FULL, bib.UCB(), [5], horizon=50, runs=8).to_frame(),
}


@pytest.mark.crossing
@pytest.mark.parametrize("name", TABLES)
def test_every_table_reaches_a_summary_latex_a_figure_and_a_report(name, tmp_path, monkeypatch):
    table = TABLES[name]()
    summary = bib.summarize(table)
    means, errors = (
        (table["regret"].mean(), table["regret"].sem())
        if name == "runs"
        else (table["regret"], table["stderr"])
    )
    np.testing.assert_allclose(summary[["mean", "stderr"]], np.column_stack([means, errors]))
    assert ((summary["high"] > summary["mean"]) == (summary["stderr"] > 0)).all()
    assert bib.latex_table(table).count("$") == bib.latex_table(summary).count("$") == 2 * len(summary)
    assert (r"\pm" in bib.latex_table(table)) == (name in ("gaps", "runs"))
    assert bib.plots.overview(table).axes[0].has_data()
    monkeypatch.chdir(tmp_path)
    table.to_parquet("table.parquet")
    printed = CliRunner().invoke(app, ["report", "table.parquet", "--json"], catch_exceptions=False).stdout
    assert [row["mean"] for row in json.loads(printed)["summary"]] == pytest.approx(summary["mean"].tolist())


@pytest.mark.parametrize(
    ("options", "objective"),
    [({"cost": 10}, "regret_plus_cost"), ({"robust_to": {"environment.alpha": [0.25, 1]}}, "worst_ratio")],
)
def test_tables_and_figures_show_what_was_optimised(options, objective, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = compare(None, bib.ImprovableArms([1, 0, 0], feedback="full"), checkpoints=4, out="c", **options)
    assert table["regret"].idxmin() != table[objective].idxmin() == 0
    assert bib.summarize(table)["mean"].tolist() == table[objective].tolist()
    assert bib.summarize(table, metric="regret")["mean"].tolist() == table["regret"].tolist()
    assert r"optimized & {\boldmath" in bib.latex_table(table)
    assert r"optimized & {\boldmath" not in bib.latex_table(table, metric="regret")
    assert objective.replace("_", " ") in bib.plots.overview(table).axes[0].get_ylabel()
    assert bib.plots.regret_curves(table).lines[0].get_ydata()[-1] == pytest.approx(table["regret"][0])
    printed = CliRunner().invoke(app, ["report", "c", "--json"], catch_exceptions=False).stdout
    assert json.loads(printed)["metric"] == objective


def test_the_error_of_regret_plus_cost_counts_a_cost_that_differs_between_runs():
    parts, task = (bib.Stationary([0.5, 0.4]), bib.UCB()), {"horizon": 200, "runs": 64}
    jumpy = bib.ChangeDetector(1, delta=1)
    runs = bib.simulate(*parts, jumpy, **task)
    totals = runs.regret + 100 * (runs.retrain_times[:, 0] <= 200)
    score = Scorer(Experiment.of(*parts, jumpy, 200), price=100).score(np.array([[201.0]]), False, 64, 0)[0]
    assert score.total_stderr == pytest.approx(totals.std(ddof=1) / 8, rel=0.02)
    assert score.total_stderr > 2 * score.stderr


def test_a_row_with_tuned_numbers_says_so(whole):
    assert "optimized, with tuned bonus" in bib.latex_table(whole.assign(**{"agent.inner.bonus": 2.0}))
    assert "tuned" not in bib.latex_table(whole)


def test_only_a_clear_winner_among_means_is_bold():
    table = pd.DataFrame(
        {"x": [1, 1, 2, 2], "schedule": ["a", "b"] * 2, "regret": [1, 2, 1, 1.2], "stderr": 0.1, "runs": 99}
    )
    assert [r"\boldmath" in line for line in bib.latex_table(table).splitlines()[5:7]] == [True, False]


def test_a_gain_is_drawn_on_a_linear_axis(whole):
    table = whole.assign(gain=np.geomspace(0.001, 0.9, len(whole)))
    assert bib.plots.gain(table, "environment.alpha").get_yscale() == "linear"
    assert bib.summarize(whole, metric="gain")["mean"].tolist() == whole["gain"].tolist()


@pytest.mark.crossing("searches")
def test_a_rate_can_be_of_any_schedule_and_its_legend_leaves_the_data_free():
    horizons = [10**8, 10**10, 10**12]
    rates = {
        name: bib.measure_rate(FULL, LEADER, retrainings=2, horizons=horizons, schedule=name)
        for name in ("optimized", "closed_form", "uniform")
    }
    assert (rates["optimized"].table["regret"] < 0.9 * rates["closed_form"].table["regret"]).all()
    assert rates["optimized"].exponent == pytest.approx(rates["closed_form"].exponent, abs=0.01)
    assert rates["uniform"].exponent == pytest.approx(0.5, abs=0.01)
    ax = bib.plots.rates(rates)
    ax.figure.draw_without_rendering()
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_tightbbox(bbox_extra_artists=[]))
