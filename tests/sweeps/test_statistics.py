import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bib_jax as bib
from bib_jax.sweeps.quantiles import quantile_interval
from tests.helpers import LEADER

ARMS, AGENTS = bib.Stationary([0.5, 0.4, 0.1]), {"UCB": bib.UCB(), "MOSS": bib.MOSS(), "IMED": bib.IMED()}
TASK = {"horizon": 300, "runs": 100, "checkpoints": [10, 100, 300]}


@pytest.fixture(scope="module")
def results():
    return {name: bib.simulate(ARMS, agent, **TASK) for name, agent in AGENTS.items()}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def test_differences_agree_with_scipy_s_paired_test(results):
    found = bib.differences(results, baseline="MOSS")
    assert found["agent"].tolist() == ["UCB", "IMED"]
    for row in found.to_dict("records"):
        test = stats.ttest_rel(results[row["agent"]].regret, results["MOSS"].regret)
        assert (row["low"], row["high"]) == pytest.approx(test.confidence_interval())
        assert (row["mean"] / row["stderr"], row["p_value"]) == pytest.approx((test.statistic, test.pvalue))
    assert "regret less that of MOSS" in bib.latex_table(found)


def test_a_difference_is_bold_only_if_it_also_beats_the_baseline():
    scales = {"good": 0.3, "bad": 5, "worst": 50}
    runs = {
        name: bib.simulate(ARMS, bib.UCB(noise_scale=one), reward=True, **TASK)
        for name, one in scales.items()
    }

    def bold(baseline, metric=None):
        lines = bib.latex_table(bib.differences(runs, baseline=baseline, metric=metric)).splitlines()
        return [line.split()[0] for line in lines if "boldmath" in line]

    assert bold("good") == bold("good", "reward") == []
    assert bold("bad") == bold("worst") == bold("worst", "reward") == ["good"]


def test_a_table_of_one_difference_names_both_sides_as_they_are_written(results):
    for name, shown in ((bib.Latex(r"$\alpha_1$"), r"$\alpha_1$"), ("my_base", r"my\_base")):
        table = bib.latex_table(bib.differences({name: results["UCB"], "rival": results["MOSS"]}))
        assert f"agent & regret less that of {shown} " in table
        assert "\nrival & " in table


def test_a_result_that_lacks_the_curve_or_the_metric_is_refused_by_name(results):
    plain = bib.simulate(ARMS, bib.MOSS(), horizon=300, runs=100, reward=True)
    both = {"UCB": results["UCB"], "plain": plain}
    with pytest.raises(ValueError, match="plain has no curve"):
        bib.plots.regret_curves(both)
    with pytest.raises(ValueError, match="'reward' was not measured for UCB"):
        bib.summarize(both, metric="reward")


def test_a_sweep_s_differences_hold_its_other_axes_equal(results):
    over = {"agent": list(AGENTS.values())[:2], "environment.sigma": [0.5, 1]}
    table = bib.sweep(ARMS, bib.UCB(), over=over, **TASK)
    found = bib.differences(table, "agent", bib.MOSS())
    assert found["environment.sigma"].tolist() == [0.5, 1]
    assert found["mean"][1] == pytest.approx(results["UCB"].mean - results["MOSS"].mean)
    assert len(bib.differences(table, "environment.sigma", 1)) == 2
    assert bib.plots.response(found, "environment.sigma").get_ylabel().startswith("regret less")
    assert "Each cell is the regret less that of MOSS." in bib.latex_table(found)


def test_differences_refuse_what_cannot_be_paired(results):
    shorter = bib.simulate(ARMS, bib.UCB(), horizon=100, runs=100)
    for table, options, cause in [
        (results, {"baseline": "ucb1"}, "one of 'UCB', 'MOSS'"),
        (results, {"between": "sigma"}, "one of the table's axes"),
        (results | {"short": shorter}, {}, "different rounds"),
        (bib.summarize(results), {}, "need the runs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            bib.differences(table, **options)


def test_results_of_simulate_are_summarised_and_drawn_with_their_curves(results):
    assert bib.summarize(results)["mean"].tolist() == pytest.approx([one.mean for one in results.values()])
    assert bib.summarize(results["UCB"])["stderr"][0] == pytest.approx(results["UCB"].stderr)
    finer = results | {"finer": bib.simulate(ARMS, bib.UCB(), **TASK | {"checkpoints": 9})}
    for line, (name, result) in zip(bib.plots.regret_curves(finer).lines, finer.items(), strict=True):
        assert line.get_label() == name
        np.testing.assert_allclose(line.get_ydata(), result.regret_curve.mean(axis=0))
    with pytest.raises(ValueError, match="with `checkpoints`"):
        bib.plots.regret_curves(bib.simulate(ARMS, bib.UCB(), horizon=100, runs=100))


@pytest.mark.parametrize(("level", "runs"), [(0.5, 101), (0.9, 400), (0.01, 3000)])
def test_a_quantile_s_interval_covers_at_its_stated_rate(level, runs):
    found = quantile_interval(np.random.default_rng(0).lognormal(0, 2, size=(runs, 3000)), level)
    truth = stats.lognorm(2).ppf(level)
    assert 0.94 < np.mean((found["low"] <= truth) & (truth <= found["high"])) < 0.975


def test_a_quantile_can_be_the_number_in_a_table_or_a_figure(results):
    wanted = [np.quantile(one.regret, 0.9) for one in results.values()]
    summary = bib.summarize(results, quantile=0.9)
    assert summary["estimate"].tolist() == pytest.approx(wanted)
    assert "mean" not in summary
    for ax in (bib.plots.response(results, "agent", quantile=0.9), bib.plots.response(summary, "agent")):
        assert ax.get_ylabel() == "90% quantile of regret"
        order = np.argsort(ax.lines[0].get_xdata())
        assert ax.lines[0].get_ydata()[order].tolist() == pytest.approx(wanted)
        ends = np.array(ax.collections[0].get_segments())[order, :, 1]
        np.testing.assert_allclose(ends, summary[["low", "high"]])
    curves = bib.plots.overview(results, quantile=0.9).axes[0].lines
    assert [line.get_ydata()[-1] for line in curves] == pytest.approx(wanted)
    assert rf"${wanted[0]:.1f}\ [{summary['low'][0]:.1f}, " in bib.latex_table(results, quantile=0.9)
    with pytest.raises(ValueError, match="at least 368 runs"):
        bib.summarize(results, quantile=0.99)


def test_a_label_is_latex_only_if_the_user_says_so(results):
    named = {bib.Latex(r"UCB$_\alpha$"): results["UCB"], "$5 or $6": results["MOSS"]}
    labels = {"regret": bib.Latex(r"$R_T$")}
    table = bib.latex_table(named, labels=labels)
    assert all(text in table for text in (r"UCB$_\alpha$ &", r"\$5 or \$6 &", r"& $R_T$ \\"))
    ax = bib.plots.regret_curves(named, labels=labels)
    assert [line.get_label() for line in ax.lines] == [r"UCB$_\alpha$", r"\$5 or \$6"]
    assert ax.get_ylabel() == "$R_T$"
    assert bib.plots.response(named, "agent", label="$1 to $2").get_ylabel() == r"\$1 to \$2"


def test_an_exact_row_shows_no_runs_and_no_interval():
    table = bib.compare(bib.ImprovableArms([1, 0], feedback="full"), LEADER, retrainings=1, horizon=10**4)
    for stored in (table, table.assign(runs=512)):
        assert bib.summarize(stored)[["runs", "low", "high"]].isna().all(axis=None)
    assert pd.isna(table["runs"]).all()
    assert r"\pm" not in bib.latex_table(table)
