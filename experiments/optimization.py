"""What optimising gains, and how far the relaxation can be trusted."""

import itertools
import warnings

import numpy as np
import pandas as pd

import bib_jax as bib
from experiments import pages

ONE_BEST = [1, 0, 0, 0, 0]
TIGHT, LEADER = bib.SuccessiveElimination("tight"), bib.FollowTheLeader()
AGENTS = {"elimination": (TIGHT, "bandit"), "follow the leader": (LEADER, "full")}


def gains():
    alphas = [0.25, 0.5, 0.75, 1.0]
    grids = {
        "improvable arms": (bib.ImprovableArms, {"environment.increments": [0, 0.001, 0.01, 0.1]}),
        "decreasing biases": (bib.DecreasingBiases, {"environment.sigma": [0.1, 0.3, 1.0]}),
    }
    rows, tables = [], {}
    for gap, (model, (kind, axis)), name in itertools.product((1, 10), grids.items(), AGENTS):
        (agent, feedback), over = AGENTS[name], {"environment.alpha": alphas, **axis}
        environment = kind(gap * np.array(ONE_BEST), feedback=feedback)
        table = bib.compare(environment, agent, retrainings=3, horizon=10**6, over=over, runs=128)
        ours, theirs = (table[table["schedule"] == row].reset_index() for row in ("optimized", "closed_form"))
        worse = ours["regret"] > theirs["regret"] + 2 * np.hypot(ours["stderr"], theirs["stderr"])
        quantiles = {"least": 0, "median": 0.5, "most": 1}
        spread = {label: f"{ours['gain'].quantile(q):z.1%}" for label, q in quantiles.items()}
        counts = {"worse": worse.sum(), "peak at the largest gap": ours["peak_at_end"].sum()}
        rows.append(
            {"gaps up to": gap, "model": model, "agent": name, "settings": len(ours)} | spread | counts
        )
        tables[gap, model, name] = table
    pages.insert("gains", pages.table(rows))
    with pages.figure("gains", 2) as axes:
        for ax, name in zip(axes, AGENTS, strict=True):
            bib.plots.gain(
                tables[1, "improvable arms", name], "environment.alpha", "environment.increments", ax=ax
            )
            ax.set(title=name, xlabel="α", ylabel="increment c̄")


def relaxation():
    rows, means = [], np.array([0.5, 0.4, 0.3, 0.2, 0.1])
    for kind, alpha, horizon, scale, radius in itertools.product(
        (bib.ImprovableArms, bib.DecreasingBiases),
        (0.5, 1),
        (10**4, 10**6, 10**9),
        (0.01, 0.1, 1, 10, 100),
        ("tight", 4),
    ):
        environment, agent = kind(means * scale, alpha=alpha), bib.SuccessiveElimination(radius)
        times = np.ceil(bib.ClosedFormSchedule(3).times(environment, horizon))
        hard = bib.simulate(environment, agent, times, horizon=horizon, runs=1024, engine="leap")
        try:
            error = float(bib.expected_regret(environment, agent, times, horizon)) / hard.mean - 1
        except ValueError:
            error = np.nan
        where = f"α = {alpha}, T = {horizon:.0e}, gaps × {scale}"
        where += f": {hard.pulls[:, -1].mean():,.1f} pulls of the worst arm"
        rows.append(
            {
                "radius": str(radius),
                "model": kind.__name__,
                "error": error,
                "size": abs(error),
                "where": where,
            }
        )
    summary = [
        {"radius": radius, "model": model, "refused": group["error"].isna().sum()}
        | {"median": f"{group['size'].median():.1%}"}
        | {"worst": f"{(worst := group.loc[group['size'].idxmax()])['error']:+.1%}", "where": worst["where"]}
        for (radius, model), group in pd.DataFrame(rows).groupby(["radius", "model"], sort=False)
    ]
    pages.insert("relaxation", pages.table(summary))


def floors():
    rows = []
    for floor in (0.001, 0.01, 0.1):
        environment = bib.ImprovableArms(ONE_BEST, profile=bib.FlooredPowerLaw(0.5, floor))
        with warnings.catch_warnings(action="ignore"):
            ours, theirs = bib.compare(environment, TIGHT, retrainings=3, horizon=10**6, runs=512).to_dict(
                "records"
            )[:2]
        scores = {"closed form": pages.with_error(theirs), "optimised": pages.with_error(ours)}
        rows.append(
            {
                "floor": floor,
                **scores,
                "saved": f"{ours['gain']:.1%}",
                "optimised times": pages.rounds(ours["times"]),
            }
        )
    pages.insert("floors", pages.table(rows))
