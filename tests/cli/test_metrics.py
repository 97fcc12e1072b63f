"""A metric, from a study to a table and a figure; and as the optimiser's objective."""

import json

import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import LEADER
from tests.simulation.test_open_round import AfterRounds, Switches

STUDY = """horizon = 60
runs = 30
environment = { kind = "stationary", means = [0.5, 0.1] }
agent = [{ kind = "ucb" }, { kind = "tests.simulation.test_open_round:AfterRounds" }]
sweep = { "environment.sigma" = [0.5, 1] }

[metrics]
switches = { kind = "tests.simulation.test_open_round:Switches" }
fewest = "tests.cli.test_metrics:fewest"
"""


def fewest(run):
    return run.pulls.min()


def test_a_study_s_metrics_reach_the_report(command, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    assert command("run", "study.toml", "--out", "runs")[0] == 0
    table = bib.load(tmp_path / "runs")
    np.testing.assert_array_equal(table["fewest"], np.stack(table["pulls"]).min(axis=1))
    status, out, _ = command("report", "runs", "--metric", "stop_round", "--latex", "a.tex", "--json")
    assert (status, [row["mean"] for row in json.loads(out)["summary"]]) == (0, [60, 60, 25, 25])
    assert r"$60$ & {\boldmath $25$}" in (tmp_path / "a.tex").read_text()
    status, _, errors = command("report", "runs", "--metric", "switchs")
    assert (status, "did you mean 'switches'" in errors) == (2, True)


@pytest.fixture(scope="module")
def table():
    over = {"agent.rounds": [20.0, 40.0], "environment.sigma": [0.5, 1]}
    options = {"horizon": 60, "runs": 30, "checkpoints": range(10, 61, 10), "reward": True}
    return bib.sweep(
        bib.Stationary([0.5, 0.1]), AfterRounds(), over=over, metrics={"n": Switches()}, **options
    )


def test_summaries_and_figures_take_a_metric(table):
    summary = bib.summarize(table, metric="n")
    np.testing.assert_allclose(summary["mean"], table.groupby("point", sort=False)["n"].mean())
    assert bib.plots.response(summary, "agent.rounds", by="environment.sigma").get_ylabel() == "n"
    ax = bib.plots.response(table, "agent.rounds", metric="stop_round")
    assert (ax.get_ylabel(), ax.lines[0].get_ydata().tolist()) == ("stop round, mean over σ", [20, 40])
    cells = bib.plots.heat_map(table, "agent.rounds", "environment.sigma", metric="stop_round").images[0]
    assert cells.get_array().tolist() == [[20, 40]] * 2
    assert bib.plots.overview(table, metric="n").axes[0].get_ylabel() == "n"
    with pytest.raises(ValueError, match="a summary of 'n'"):
        bib.plots.response(summary, "agent.rounds", metric="stop_round")


def test_curves_are_linear_for_even_checkpoints_and_take_marks(table):
    ax = bib.plots.regret_curves(table, metric="stop_round", marks=[15])
    assert (ax.get_xscale(), ax.lines[0].get_xdata()[0]) == ("linear", 15)
    assert ax.lines[1].get_ydata().tolist() == [10, 20, 20, 20, 20, 20]
    assert bib.plots.regret_curves(table, xscale="log").get_xscale() == "log"


def test_the_highest_reward_is_the_best(table):
    def bold(**options):
        lines = bib.latex_table(table, metric="reward", **options).splitlines()
        return ["bold" in cell for cell in lines[5].split(" & ")[1:]]

    assert bold(by="agent.rounds") == [False, False]  # Those agents do not play the same number of rounds.
    over = {"environment.sigma": [2, 0.01], "schedule": [[], [9]]}
    table = bib.sweep(bib.Stationary([1, 0]), bib.UCB(), over=over, horizon=60, runs=99, reward=True)
    assert bold(by="environment.sigma") == [False, True]
    assert bold(by="environment.sigma", best="lowest") == [True, False]


def test_a_store_notices_an_edited_metric_and_keeps_its_identity_without_one(tmp_path):
    def sweep(out, **options):
        return bib.sweep(bib.Stationary([0, 1]), bib.UCB(), horizon=9, runs=2, over={}, out=out, **options)

    sweep(tmp_path / "a", metrics={"a": lambda run: run.round, "b": lambda run: 2 * run.round})
    with pytest.raises(ValueError, match="<lambda>, or something that it uses, has been edited"):
        sweep(tmp_path / "a", metrics={"a": lambda run: run.round, "b": lambda run: 3 * run.round})
    sweep(tmp_path / "b")
    assert "metrics" not in (tmp_path / "b" / "_study.json").read_text()


@pytest.mark.crossing("searches")
def test_the_optimiser_minimises_a_metric():
    environment = bib.ImprovableArms([0.5, 0.1], increments=0.1, feedback="full")

    def distance(run):
        return abs(run.retrain_times[0] - 60) + 1

    best = bib.optimize_schedule(
        environment, LEADER, retrainings=1, horizon=200, objective="instance", metric=distance
    )
    assert abs(best.times[0] - 60) <= 3
    assert best.value == abs(best.times[0] - 60) + 1
    assert best.regret == pytest.approx(float(bib.expected_regret(environment, LEADER, best, 200)), rel=1e-3)


@pytest.mark.crossing("searches")
def test_tune_reaches_the_environment():
    task = {"retrainings": 0, "horizon": 200, "objective": "instance", "steps": 20}
    environment = bib.Stationary([0.5, 0.1], feedback="full")
    table = bib.compare(environment, LEADER, tune={"environment.sigma": (0.3, 3)}, **task)
    assert table["environment.sigma"][0] < 0.4 < table["environment.sigma"][1] == 1
    assert table["regret"][0] < table["regret"][1] / 3
