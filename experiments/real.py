"""Models that are refitted: on real data, under drift, and one arm at a time."""

import warnings

import numpy as np

import bib_jax as bib
from bib_jax.plots import style
from experiments import pages

MODEL, HORIZON = bib.Batched(bib.LinUCB(0)), 1600
HELD_OUT = 1797 - HORIZON


def digits(feedback):
    from sklearn.datasets import load_digits
    from sklearn.decomposition import PCA

    pixels, labels = load_digits(return_X_y=True)
    return bib.ClassificationArms(PCA(10).fit_transform(pixels), labels, feedback=feedback)


def error_rate(table, rounds):
    """Of a model that was fitted after this many rounds of guessing."""
    ends = [rounds, rounds + HELD_OUT]
    result = bib.simulate(table, MODEL, [rounds + 1], horizon=ends[1], runs=256, checkpoints=ends)
    return np.diff(result.regret_curve).mean() / HELD_OUT


def real_data():
    rows, sizes = [], np.unique(np.geomspace(1, HORIZON, 25).round().astype(int))
    with pages.figure("real_data", 3) as (curves, *panels):
        style.axes(curves, "rounds of data", "error rate", xscale="log", yscale="log")
        looks = style.looks(["full", "bandit"])
        for ax, (feedback, look) in zip(panels, looks.items(), strict=True):
            table = digits(feedback)
            errors = np.array([error_rate(table, size) for size in sizes])
            with warnings.catch_warnings(action="ignore"):  # The curve starts flat, at the rate of guessing.
                whole, tail = (
                    bib.fit_profile(sizes[kept], errors[kept]) for kept in (errors > 0, errors < 0.6)
                )
                plan = bib.plan_retraining(whole, days=HORIZON, per_day=1, launch=1, retrainings=3)
            closed_form = bib.ClosedFormSchedule(3, alpha=min(tail.alpha, 1))
            own = {"closed form": closed_form.times(bib.ImprovableArms([0, 0]), HORIZON), "plan": plan.days}
            scores = bib.compare(
                table, MODEL, retrainings=3, horizon=HORIZON, schedules=own, runs=2048, checkpoints=40
            )
            scores = scores[~scores["schedule"].isin(["earliest", "geometric"])]
            rows += [
                {"feedback": feedback, "α": f"{tail.alpha:.2f}", "schedule": row["schedule"]}
                | {"times": pages.rounds(row["times"]), "mistakes": pages.with_error(row)}
                for row in scores.sort_values("regret").to_dict("records")
            ]
            curves.plot(sizes, errors, label=feedback, **look)
            curves.plot(tail.x, tail(tail.x), color=style.BLACK, linewidth=0.6)
            bib.plots.regret_curves(scores, ax=ax, xscale="linear").set(
                title=f"{feedback} feedback", ylabel="mistakes"
            )
            ax.get_legend().remove()
        options = style.legend_options(ax) | {"loc": "outside upper right", "ncols": 6}
        ax.figure.legend(*ax.get_legend_handles_labels(), **options)
        style.write_out_log_ticks(curves)
        style.legend(curves)
    guessing = (
        f"Always guessing the commonest digit makes {table.commonest_class_mistakes(HORIZON):,.0f} mistakes."
    )
    pages.insert("real data", f"{pages.table(rows)}\n\n{guessing}")


def drift():
    drifts = [0, 0.005, 0.01, 0.02, 0.03, 0.045, 0.06]
    parts = bib.LinearArms([1, 0, 0, 0], 4), bib.Batched(bib.LinUCB(0, discount=1.0))
    axis = {"environment.drift": drifts, "agent.inner.discount": [1 - one / 2 for one in drifts]}
    table = bib.compare(*parts, retrainings=3, horizon=2000, over={"zip": axis}, samples=48)
    times = np.array(table[table["schedule"] == "optimized"]["times"].tolist())
    print(table[["environment.drift", "schedule", "times", "regret", "stderr"]].to_string())
    with pages.figure("drift", 1) as (ax,):
        style.axes(ax, "drift", "best times").set_ylim(0, 2000)
        for (name, look), column in zip(
            style.looks(["first", "second", "third"]).items(), times.T, strict=True
        ):
            ax.plot(drifts, column, label=name, **look)
        ax.hlines([667, 1333], 0, drifts[-1], style.GREY, ":", label="even thirds", linewidth=0.8)
        style.legend(ax, ncols=4, loc="upper left", handlelength=1.6, columnspacing=0.7)


def changes():
    means = [(0.3, 0.5, 0.9), (0.3, 0.2, 0.9), (0.3, 0.2, 0.1), (0.7, 0.2, 0.1), (0.7, 0.5, 0.1)]
    planned, later = (
        bib.PiecewiseArms(means, np.arange(1001, 5000, 1000) + shift, noise="bernoulli") for shift in (0, 300)
    )
    agent, rows = bib.Restart(bib.KLUCB()), []
    best = bib.optimize_schedule(planned, agent, retrainings=2, horizon=5000)
    used = pages.rounds(best.times[best.times <= 5000])
    schedules = {"never": [], "even spacing": bib.UniformSchedule(2), f"optimised: round {used}": best}
    players = {name: (agent, schedule) for name, schedule in schedules.items()}
    players["`ChangeDetector(2)`, alone"] = agent, bib.ChangeDetector(2)
    players["`ChangeDetector(2)`, with `Exploring`"] = bib.Exploring(agent), bib.ChangeDetector(2)
    for name, player in players.items():
        results = (bib.simulate(world, *player, horizon=5000, runs=2048) for world in (planned, later))
        cells = (pages.with_error({"regret": one.mean, "stderr": one.stderr}) for one in results)
        rows.append({"schedule": name} | dict(zip(["regret", "with later changes"], cells, strict=True)))
    pages.insert("changes", pages.table(rows))


def separate():
    rows, inner = [], bib.WeightedMOSS()
    models = {"one arm": (bib.SeparateModels, bib.Targeted(inner)), "all arms": (bib.ImprovableArms, inner)}
    for increment in (0, 0.1):
        row = {"increment": increment}
        for name, (kind, agent) in models.items():
            parts = (kind([1, 0], increments=increment), bib.Hold(agent, 0.05))
            horizons = 10 ** np.arange(6, 13, 2)
            rate = bib.measure_rate(*parts, retrainings=2, horizons=horizons, schedule="optimized")
            row[f"exponent, {name} retrained"] = f"{rate.exponent:.3f} ± {np.ptp(rate.interval) / 2:.3f}"
            print(name, increment, rate.table.iloc[:, :7].to_string(), sep="\n", flush=True)
        rows.append(row | {"the paper's exponent, all arms retrained": f"{rate.theory:.3f}"})
    pages.insert("separate", pages.table(rows))
