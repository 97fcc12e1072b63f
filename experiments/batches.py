"""The batched bandit: the best grid against the textbook's, and the measured rates."""

import numpy as np

import bib_jax as bib
from bib_jax.plots import style
from experiments import pages

ARMS, GRIDS = bib.Stationary([1, 0, 0]), ["optimized", "minimax", "geometric", "uniform"]


def batches():
    table = bib.compare(ARMS, bib.BatchedElimination(), retrainings=3, horizon=50_000).set_index("schedule")
    rows = [
        {"grid": name, "times": pages.rounds(row["times"]), "worst case": pages.with_error(row)}
        for name, row in table.loc[GRIDS].iterrows()
    ]
    pages.insert("batches", pages.table(rows))

    agents = {
        "BatchedElimination": bib.BatchedElimination(),
        "Batched(ThompsonSampling)": bib.Batched(bib.ThompsonSampling()),
    }
    floor = bib.worst_case_regret(ARMS, bib.ThompsonSampling(), horizon=10_000).regret
    with pages.figure("batches", 2) as axes:
        for ax, (name, agent) in zip(axes, agents.items(), strict=True):
            table = bib.compare(
                ARMS, agent, retrainings=1, horizon=10_000, over={"retrainings": [1, 2, 3, 4]}
            )
            style.axes(ax, "batches", "worst-case regret", yscale="log").set(title=name, xticks=range(2, 6))
            for grid, look in style.looks(GRIDS).items():
                own = table[table["schedule"] == grid]
                margins = style.margins(own["stderr"], own["runs"])
                style.band(ax, own["retrainings"] + 1, own["regret"], margins, grid, look)
            ax.axhline(floor, color=style.BLACK, linewidth=0.8, label="learning in every round")
            style.write_out_log_ticks(ax)
            print(table[["retrainings", "schedule", "times", "regret", "stderr"]], flush=True)
        options = style.legend_options(axes[0]) | {"loc": "outside upper center", "ncols": 5}
        axes[0].figure.legend(*axes[0].get_legend_handles_labels(), **options)


def batched_rates():
    rows = []
    for count in (1, 2, 3):
        rate = bib.measure_rate(ARMS, bib.BatchedElimination(), retrainings=count)
        slopes = {
            "measured": (rate.exponent, rate.interval),
            "with √log T divided out": (rate.adjusted_exponent, rate.adjusted_interval),
        }
        cells = {name: f"{slope:.3f} ± {np.ptp(ends) / 2:.3f}" for name, (slope, ends) in slopes.items()}
        rows.append({"M": count, "theory": f"{rate.theory:.3f}", **cells})
    pages.insert("batched rates", pages.table(rows))
