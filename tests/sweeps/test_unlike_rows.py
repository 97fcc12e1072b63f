"""No table mixes, or ranks, rows that cannot be compared."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.sweeps.report import make_report
from bib_jax.sweeps.summaries import UNLIKE

ARMS, SIZE = bib.Stationary([0.5, 0.4, 0.3]), {"horizon": 300, "runs": 40}
RISING, SIGMAS = bib.ImprovableArms([0.5, 0.4, 0.3], increments=0.1), {"environment.sigma": [0.5, 1]}


class GivesUp(bib.UCB, bib.Stopping):
    def is_done(self, state, context):
        return context.round >= 5

    def recommend(self, state):
        return jnp.argmax(state.means)


def swept(noise_scale=1, **options):
    return bib.sweep(ARMS, bib.UCB(noise_scale=noise_scale), **SIZE | {"over": SIGMAS} | options)


@pytest.mark.parametrize("column", ["agent", "method of mine"])
@pytest.mark.parametrize("shape", [lambda table: table, bib.summarize], ids=["runs", "summaries"])
def test_a_column_that_tells_joined_tables_apart_is_an_axis(shape, column):
    tables = {"bold": swept(2), "shy": swept(0.5)}
    joined = pd.concat(shape(table).assign(**{column: name}) for name, table in tables.items())
    summary = bib.summarize(joined)
    assert list(summary)[:3] == [column, "environment.sigma", "runs"]
    assert summary["mean"].tolist() == [
        mean for one in tables.values() for mean in bib.summarize(one)["mean"]
    ]
    assert [line.get_label() for line in bib.plots.overview(joined).axes[0].lines] == list(tables)
    assert all(name in bib.latex_table(joined) for name in tables)


def test_so_it_is_for_the_tables_of_single_simulations():
    results = {name: bib.simulate(ARMS, bib.UCB(noise_scale=name), **SIZE) for name in (1, 2)}
    summary = bib.summarize(pd.concat(one.to_frame().assign(scale=name) for name, one in results.items()))
    assert summary[["scale", "mean"]].to_numpy().tolist() == [
        [name, one.mean] for name, one in results.items()
    ]
    with pytest.raises(ValueError, match="no column tells apart"):
        bib.summarize(pd.concat(one.to_frame() for one in results.values()))


def test_a_column_that_was_worked_out_from_others_is_no_axis():
    table = swept()
    table = table.assign(precision=1 / table["environment.sigma"], doubled=2 * table["regret"])
    assert list(bib.summarize(table))[:2] == ["environment.sigma", "runs"]


def test_settings_that_nothing_tells_apart_are_refused():
    with pytest.raises(ValueError, match=r"no column tells apart, at environment\.sigma = 0\.5.*assign"):
        bib.summarize(pd.concat([swept(2), swept(0.5)]))


def test_other_seeds_are_pooled_or_kept_apart_and_the_same_runs_are_refused():
    seeds = [swept(seed=seed) for seed in (0, 1)]
    assert bib.summarize(pd.concat(seeds))["runs"].tolist() == [80, 80]
    labelled = pd.concat(table.assign(seed=seed) for seed, table in enumerate(seeds))
    assert bib.summarize(labelled)["seed"].tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match="the same runs twice"):
        bib.summarize(pd.concat([seeds[0], seeds[0]]))


def test_an_agent_that_gives_up_does_not_win(tmp_path):
    table = bib.sweep(ARMS, None, **SIZE, over={"agent": [bib.UCB(), GivesUp()]}, out=tmp_path)
    assert bib.summarize(table)["rounds"].tolist() == [300, 5]
    for one in (table, bib.summarize(table)):
        assert "boldmath" not in bib.latex_table(one)
        assert UNLIKE in bib.latex_table(one)
    assert "cannot be" in bib.plots.overview(table).get_supxlabel().replace("\n", " ")
    assert "boldmath" in bib.latex_table(table, metric="stop_round")
    assert make_report(tmp_path).differences["agent"].empty
    assert len(make_report(tmp_path, metric="stop_round").differences["agent"]) == 1


def test_nor_does_a_shorter_horizon():
    short, long = (swept(horizon=horizon).assign(agent=str(horizon)) for horizon in (20, 300))
    assert "boldmath" not in bib.latex_table(pd.concat([short, long]))
    assert "boldmath" not in bib.latex_table(swept(over={"horizon": [20, 300]}), by="horizon")


def test_nor_does_a_smaller_budget():
    def under(budget):
        return bib.sweep(RISING, bib.UCB(), bib.UniformSchedule(budget), **SIZE, over={})

    joined = pd.concat(under(budget).assign(schedule=f"M = {budget}") for budget in (0, 3))
    assert bib.summarize(joined)["budget"].tolist() == [0, 3]
    assert "boldmath" not in bib.latex_table(joined)
    shared = bib.sweep(
        RISING, bib.UCB(), bib.UniformSchedule(0), **SIZE, over={"schedule.retrainings": [0, 3]}
    )
    assert "boldmath" in bib.latex_table(shared)
    assert np.argmin(bib.summarize(shared)["mean"]) == 1


def test_a_result_names_its_budget_where_that_matters():
    assert "against a budget of 0 retrainings" in repr(bib.simulate(RISING, bib.UCB(), [], **SIZE))
    assert "budget" not in repr(bib.simulate(ARMS, bib.UCB(), [], **SIZE))
    parts = bib.ImprovableArms([1, 0], increments=0.1, feedback="full"), bib.FollowTheLeader()
    assert "against a budget of 1 retraining " in repr(bib.worst_case_regret(*parts, [5], horizon=99))
