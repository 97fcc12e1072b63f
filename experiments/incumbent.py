"""Replacing a model in service by a network, safely: what the promise costs, and how it moves the best times.

Set the environment variable SHUTTLE to a CSV file of UCI's Statlog Shuttle, with its classes under `label`.
"""

import os

import numpy as np
import pandas as pd

import bib_jax as bib
from bib_jax.plots import style
from experiments import pages

HORIZON, ALLOWED_LOSS, RUNS = 40_000, 0.05, 512


def table_with_incumbent():
    from sklearn.linear_model import RidgeClassifier

    frame = pd.read_csv(os.environ["SHUTTLE"])
    rows, earlier = frame[:HORIZON], frame[HORIZON:]
    in_service = RidgeClassifier().fit(earlier.drop(columns="label"), earlier["label"])
    return bib.ClassificationArms(rows, "label", incumbent=in_service.predict(rows.drop(columns="label")))


def incumbent():
    if "SHUTTLE" not in os.environ:
        print("incumbent: skipped, since the environment variable SHUTTLE names no file")
        return
    table, learner = table_with_incumbent(), bib.Refit(bib.Network())
    safe = bib.SafePlay(learner, ALLOWED_LOSS, table.default_mean, delta=0.05)
    alone, guarded = (
        bib.optimize_schedule(table, one, retrainings=3, horizon=HORIZON) for one in (learner, safe)
    )
    settings = {
        "no promise": (learner, alone),
        "promise, same times": (safe, alone),
        "promise, its own times": (safe, guarded),
    }
    rows, rounds = [], np.geomspace(10, HORIZON, 80).round()
    with pages.figure("incumbent", 2) as (left, right):
        style.axes(left, "round", "mistakes").set_xticks(np.arange(0, HORIZON + 1, 10_000))
        style.axes(right, "round", "reward ÷ the incumbent's", xscale="log").set_ylim(0.8, 1.15)
        for (label, (agent, times)), look in zip(
            settings.items(), style.looks(settings).values(), strict=True
        ):
            result = bib.simulate(
                table, agent, times, horizon=HORIZON, runs=RUNS, safety=True, checkpoints=rounds
            )
            look |= {"marker": ""}
            left.plot(result.checkpoints, result.regret_curve.mean(axis=0), label=label, **look)
            shortfall = result.shortfall_curve.mean(axis=0) / result.default_curve.mean(axis=0)
            right.plot(result.checkpoints, 1 - shortfall, **look)
            rows.append(
                {"network": label, "refits at": pages.rounds(times.times)}
                | {"mistakes": pages.with_error({"regret": result.mean, "stderr": result.stderr})}
                | {"runs that lost over 5%": f"{np.mean(result.worst_loss > ALLOWED_LOSS):.1%}"}
            )
        mistakes = HORIZON * (1 - table.default_mean)
        left.plot([0, HORIZON], [0, mistakes], color=style.GREY, label="the incumbent alone")
        right.axhline(1 - ALLOWED_LOSS, color=style.BLACK, linewidth=0.8, label="the promise")
        style.legend(left)
        style.legend(right, loc="upper left")
    note = f"The incumbent, which is {table.default_mean:.1%} right, makes {mistakes:,.0f} mistakes alone."
    pages.insert("incumbent", f"{pages.table(rows)}\n\n{note}")


def guarded_test():
    """Five variants, 20,000 rounds a day for 28 days, and four updates."""
    rates, day = bib.Stationary([0.030, 0.033, 0.031, 0.029, 0.027], noise="bernoulli"), 20_000
    times, inner, rows = [1 + day * days for days in (3, 7, 12, 19)], bib.Batched(bib.ThompsonSampling()), []
    for label, delta in {"1/T": None, "0.05": 0.05}.items():
        guard, row = bib.ConservativeGuard(inner, 0.05, 0.03, delta), {"δ": label}
        for name, agent in {"no delay": guard, "a delay of two days": bib.Delayed(guard, 2 * day)}.items():
            result = bib.simulate(rates, agent, times, horizon=28 * day, runs=512)
            row[f"regret with {name}"] = f"{result.mean:.0f} ± {result.stderr:.0f}"
        rows.append(row)
    pages.insert("guarded test", pages.table(rows))
