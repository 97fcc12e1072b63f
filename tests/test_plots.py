import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import bib_jax as bib
from bib_jax import plots
from tests.helpers import LEADER, ONE_BEST


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()
    assert axes.get_xlabel()


def test_a_schedule_keeps_its_colour_and_a_name_stays_text(ax):
    table = pd.DataFrame(
        {
            "schedule": ["_my $ \\plan$", "closed_form"],
            "checkpoints": [[1, 2]] * 2,
            "curve": [np.ones(2)] * 2,
            "curve_stderr": 0,
            "times": [[1], [2]],
        }
    )
    plots.regret_curves(table, ax=ax)
    other = plots.timeline(table[1:], horizon=2, ax=Figure().subplots())
    assert ax.lines[1].get_color().lower() == to_hex(other.collections[0].get_facecolor()[0])
    assert ax.lines[1].get_color() != ax.lines[0].get_color()
    assert len(ax.get_legend().texts) == 2


@pytest.mark.parametrize("retrainings", [1, 2])
def test_the_landscape_shows_the_optimiser_s_path(retrainings, ax):
    task = {
        "environment": bib.ImprovableArms(ONE_BEST, feedback="full"),
        "agent": LEADER,
        "retrainings": retrainings,
        "horizon": 10**4,
    }
    best = bib.optimize_schedule(**task, objective="bound")
    plots.landscape(
        bib.regret_landscape(**task, points=6), optimized=best, closed_form=[10, 100][:retrainings], ax=ax
    )
    drawn = {line.get_label(): line.get_xdata() for line in ax.lines}
    assert drawn["optimized"][0] == best.times[0]
    assert drawn["closed_form"][0] == 10


def test_safety_figures(ax):
    environment, agent = bib.Stationary([0.5, 0.6, 0.1]), bib.ConservativeUCB(0.1, 0.5)
    over = {"agent": [bib.UCB(), agent], "agent.allowed_loss": [0.1, 0.5]}
    table = bib.sweep(environment, agent, horizon=200, runs=16, over=over, safety=True)
    flat, falling = (line.get_ydata() for line in plots.safety_cost(table, ax=ax).lines)
    np.testing.assert_allclose([*flat, *falling], bib.summarize(table)["mean"][[0, 0, 1, 2]])
    assert len(plots.regret_curves(table, ax=Figure().subplots()).lines) == 3

    result = bib.simulate(environment, agent, horizon=200, runs=16, safety=True, checkpoints=16)
    median = plots.budget_paths(result, runs=0, ax=Figure().subplots()).lines[0].get_ydata()
    np.testing.assert_allclose(median, np.median(result.safety_budget, axis=0))


def test_a_heat_map_puts_each_mean_in_its_cell(ax):
    table = pd.DataFrame({"a": [1, 2, 1, 2], "b": [5, 5, 6, 6], "mean": [1.0, 2, 3, 4]})
    assert plots.heat_map(table, "a", "b", ax=ax).images[0].get_array().tolist() == [[1, 2], [3, 4]]
