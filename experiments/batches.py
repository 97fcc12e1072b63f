"""The batched bandit: the best grid against the textbook's, and the measured rates."""

import numpy as np

import bib_jax as bib
from experiments import pages

ARMS, GRIDS = bib.Stationary([1, 0, 0]), ["optimized", "minimax", "geometric", "uniform"]


def batches():
    table = bib.compare(ARMS, bib.BatchedElimination(), retrainings=3, horizon=50_000).set_index("schedule")
    rows = [
        {"grid": name, "times": pages.rounds(row["times"]), "worst case": pages.with_error(row)}
        for name, row in table.loc[GRIDS].iterrows()
    ]
    pages.insert("batches", pages.table(rows))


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
