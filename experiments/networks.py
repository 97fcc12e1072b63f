"""A refitted network on two real tables: what the best times save, and what a fourth refit is worth.

Set the environment variable SHUTTLE to a CSV file of UCI's Statlog Shuttle, with its classes under `label`.
"""

import os
import warnings

import numpy as np
import pandas as pd

import bib_jax as bib
from bib_jax.plots import style
from experiments import pages

AGENT, HELD_OUT = bib.Refit(bib.Network()), 700


def tables():
    from sklearn.datasets import load_digits

    yield "Shuttle", bib.ClassificationArms(pd.read_csv(os.environ["SHUTTLE"]), "label"), 43_500, 8000
    yield "digits", bib.ClassificationArms(*load_digits(return_X_y=True)), 1797, 1000


def measured_alpha(table, most_rounds):
    """The exponent of the learning curve, from models that were fitted after so many rounds of guessing."""
    sizes, errors = np.geomspace(most_rounds / 16, most_rounds, 7).astype(int), []
    agent = bib.Refit(AGENT.model, capacity=most_rounds)
    for size in sizes:
        ends = [size, size + HELD_OUT]
        result = bib.simulate(table, agent, [size + 1], horizon=ends[1], runs=64, checkpoints=ends)
        errors.append(np.diff(result.regret_curve).mean() / HELD_OUT)
    with warnings.catch_warnings(action="ignore"):  # Seven points leave α imprecise.
        return min(bib.fit_profile(sizes, errors).alpha, 1)


def networks():
    if "SHUTTLE" not in os.environ:
        print("networks: skipped, since the environment variable SHUTTLE names no file")
        return
    rows, notes = [], []
    with pages.figure("networks", 2) as axes:
        for ax, (name, table, horizon, most_rounds) in zip(axes, tables(), strict=True):
            alpha = measured_alpha(table, most_rounds)
            three, four = (
                bib.optimize_schedule(table, AGENT, retrainings=count, horizon=horizon) for count in (3, 4)
            )
            schedules = {
                "optimised": three,
                "closed form": bib.ClosedFormSchedule(3, alpha=alpha).times(
                    bib.ImprovableArms([0, 0]), horizon
                ),
                "minimax": bib.MinimaxSchedule(3),
                "even spacing": bib.UniformSchedule(3),
                "optimised, four refits": four,
            }
            style.axes(ax, "round", "mistakes", xscale="log", yscale="log").set(
                title=name, xlim=(100, horizon)
            )
            means = {}
            for (label, schedule), look in zip(
                schedules.items(), style.looks(schedules).values(), strict=True
            ):
                runs = 1024 if label.startswith("optimised") else 256
                rounds = np.geomspace(100, horizon, 40).round()
                result = bib.simulate(table, AGENT, schedule, horizon=horizon, runs=runs, checkpoints=rounds)
                ax.plot(rounds, result.regret_curve.mean(axis=0), label=label, **look | {"marker": ""})
                means[label] = result.mean
                saving = f"{1 - means['optimised'] / result.mean:.0%}" * (not label.startswith("optimised"))
                rows.append(
                    {"table": name, "schedule": label, "times": pages.rounds(result.retrain_times[0])}
                    | {"mistakes": pages.with_error({"regret": result.mean, "stderr": result.stderr})}
                    | {"the optimised times save": saving}
                )
            style.write_out_log_ticks(ax)
            notes.append(
                f"On {name}, T is {horizon:,}, α is {alpha:.2f}, and always guessing the commonest class "
                f"makes {table.commonest_class_mistakes(horizon):,.0f} mistakes."
            )
            print(name, three, four, sep="\n", flush=True)
        options = style.legend_options(axes[0]) | {"loc": "outside upper center", "ncols": 5}
        axes[0].figure.legend(*axes[0].get_legend_handles_labels(), **options)
    pages.insert("networks", "\n".join([pages.table(rows), "", *notes]))
