import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

import bib_jax as bib
from bib_jax import plots
from bib_jax.files.labels import short_names
from bib_jax.plots import style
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
    assert drawn["closed form"][0] == 10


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


AGENTS = ["UCB()", "Restart(inner=UCB())", "Restart(inner=UCB(noise_scale=2.0))"]
ALPHA, M, SIGMA = "environment.alpha", "schedule.retrainings", "environment.sigma"


def summary(axes):
    """A sweep's summary, in which each point has a mean of its own."""
    table = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
    return table.assign(runs=5, failed=0, mean=100.0 + table.index, stderr=1.0)


def drawn_means(figure):
    return sorted(value for ax in figure.axes for line in ax.lines for value in line.get_ydata())


def texts(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text) if text.get_visible()).split())


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("axes", "panels"),
    [
        ({ALPHA: [0.25, 0.5, 1]}, 1),
        ({"agent": AGENTS}, 1),
        ({"agent": AGENTS, ALPHA: [0.25, 0.5, 0.75, 1], M: [1, 2, 4]}, 3),
        ({"agent": AGENTS, ALPHA: [0.25, 0.5, 1], M: [1, 2], SIGMA: [1, 2]}, 4),
        ({"agent": AGENTS, "schedule": ["[1]", "[2]", "[3]"], ALPHA: [0.5, 1]}, 3),
    ],
)
def test_an_overview_draws_every_point_once(axes, panels):
    table = summary(axes)
    figure = plots.overview(table)
    assert drawn_means(figure) == table["mean"].tolist()
    assert len(figure.axes) == panels
    assert figure.get_figwidth() == (3.25 if panels == 1 else 6.75)
    assert "mean over" not in texts(figure)


def test_an_overview_says_what_it_leaves_out():
    table = summary({"agent": AGENTS[:2], ALPHA: np.linspace(0, 1, 30), SIGMA: range(25)})
    table.insert(0, "environment.phi", 2 * table[ALPHA])
    written = texts(plots.overview(table.assign(failed=table.index == 0), x=ALPHA, note="Unfinished."))
    assert "Unfinished. 1 runs gave NaN" in written
    assert "φ changes with α. Only 24 of the 25 values of σ are drawn." in written
    schedules = [f"[{time}]" for time in range(20)]
    crowded = plots.overview(summary({"schedule": schedules, ALPHA: [0, 1]}))
    assert "Only 16 of the 20 values of schedule" in texts(crowded)
    assert len(drawn_means(plots.overview(summary({"schedule": schedules})))) == 20
    many = plots.overview(summary({ALPHA: range(10), SIGMA: range(9)}))
    assert many.axes[0].images[0].get_size() == (9, 10)


def test_a_part_that_lacks_an_axis_is_in_every_panel_and_cell():
    table = summary({"agent": AGENTS[:2], "agent.radius": [1, 2], ALPHA: [0.5, 1]})[2:]
    table.loc[table["agent"] == AGENTS[0], "agent.radius"] = np.nan
    panels = plots.response(table, ALPHA, col="agent.radius")
    assert [[line.get_ydata()[0] for line in ax.lines] for ax in panels.flat] == [[102, 104], [102, 106]]
    maps = plots.heat_map(table, "agent.radius", ALPHA, col="agent")
    assert maps[0, 0].images[0].get_array().tolist() == [[102, 102], [103, 103]]


def test_averages_over_different_points_are_refused():
    table = summary({ALPHA: [0.5, 1], M: [1, 2]})[1:]
    with pytest.raises(ValueError, match=f"over different values of '{M}'"):
        plots.response(table, ALPHA)
    assert len(plots.response(table, ALPHA, by=M).lines) == 2


def test_a_band_is_the_interval_of_the_tables():
    table = bib.sweep(bib.Stationary([0.5, 0.3]), bib.UCB(), horizon=50, runs=5, over={"horizon": [50, 99]})
    band = plots.response(table, "horizon").collections[0].get_paths()[0].vertices
    expected = bib.summarize(table).loc[0, ["low", "high"]].tolist()
    assert np.unique(band[band[:, 0] == 50, 1]) == pytest.approx(expected)


def test_an_average_is_labelled_and_agents_are_kept_apart():
    table = summary({"agent": AGENTS, ALPHA: [0.5, 1], M: [1, 2]})
    ax = plots.response(table, ALPHA, labels={"UCB": "$ours$", M: "budget"})
    assert ax.get_ylabel() == "regret, mean over budget"
    assert ax.lines[0].get_ydata().tolist() == [100.5, 102.5]
    names = [r"\$ours\$", *(f"Restart(UCB), noise scale = {value}" for value in ("default", 2))]
    assert [text.get_text() for text in ax.get_legend().texts] == names
    assert "regret, mean over agent" in texts(plots.heat_map(table, ALPHA, M).figure)
    with pytest.raises(ValueError, match=r"col must be one of the table's axes .* did you mean"):
        plots.response(table, ALPHA, col="agents")
    with pytest.raises(ValueError, match="ax must be an array of 2"):
        plots.response(table, ALPHA, col=M, ax=ax)


@pytest.mark.parametrize(
    "names",
    [
        {"ClosedFormSchedule(retrainings=3)": "Closed form", "UniformSchedule(retrainings=3)": "Uniform"},
        {"UniformSchedule(retrainings=3)": "Uniform, M = 3", "Mine(retrainings=5)": "Mine, M = 5"},
        {"A(x=1, y='p')": "A, y = p", "A(x=1, y='q')": "A, y = q", "F(x)": "F(x)", "G(": "G("},
        {"T(r=<9×9 values, ab>)": "T, r = <9×9 values, ab>", "T()": "T, r = default"},
        {1.00001: "1.00001", 1.00002: "1.00002", 2.0: "2"},
    ],
)
def test_short_names_show_only_what_differs(names):
    assert short_names(names) == names


@pytest.mark.parametrize("count", [8, 64])
def test_every_series_can_be_told_apart_in_grey(count):
    looks = style.looks(["UCB()", "UCB(2)", "uniform", "even", *range(count - 4)]).values()
    assert len({(look["marker"], look["linestyle"]) for look in looks}) == count
    assert all(len({look[name] for look in looks}) == 8 for name in ("color", "marker", "linestyle"))


def test_a_pdf_embeds_truetype_fonts(tmp_path):
    plots.response(summary({ALPHA: [0.5, 1]}), ALPHA).figure.savefig(tmp_path / "a.pdf")
    written = (tmp_path / "a.pdf").read_bytes()
    assert b"/FontFile2" in written
    assert b"/Type3" not in written


def test_the_marked_peak_is_the_worst_case(ax):
    environment, schedules = bib.ImprovableArms(ONE_BEST, feedback="full"), {"a": [10, 100], "b": [99, 999]}
    plots.gap_scales(bib.regret_by_gap(environment, LEADER, schedules, horizon=10**4), ax=ax)
    for line, times in zip(ax.lines, schedules.values(), strict=True):
        scale, regret = line.get_xydata()[line.get_markevery()[0]]
        worst = bib.worst_case_regret(environment, LEADER, times, horizon=10**4)
        assert (regret, scale) == (
            pytest.approx(worst.regret, rel=0.01),
            pytest.approx(worst.gap_scale, rel=0.2),
        )
