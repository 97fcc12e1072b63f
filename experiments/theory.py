"""Measured exponents, the price of safety, and the coverage of a fitted exponent's interval."""

import itertools
import warnings

import numpy as np

import bib_jax as bib
from experiments import pages
from experiments.optimization import AGENTS, ONE_BEST

SETTINGS = [
    ("improvable arms", bib.ImprovableArms, 3, {"alpha": 0.5}),
    ("improvable arms", bib.ImprovableArms, 1, {"alpha": 1}),
    ("improvable arms, c̄ = 0.1", bib.ImprovableArms, 3, {"alpha": 0.5, "increments": 0.1}),
    ("decreasing biases", bib.DecreasingBiases, 3, {"alpha": 0.5}),
    ("decreasing biases", bib.DecreasingBiases, 1, {"alpha": 1}),
]


def optimized_rates():
    rows = []
    for (model, kind, count, options), (name, (agent, feedback)) in itertools.product(
        SETTINGS, AGENTS.items()
    ):
        environment = kind(ONE_BEST, feedback=feedback, **options)
        given, best = (
            bib.measure_rate(environment, agent, retrainings=count, runs=256, schedule=schedule)
            for schedule in ("closed_form", "optimized")
        )
        shares = best.table["regret"] / given.table["regret"]
        row = {"model": model, "M": count, "α": options["alpha"], "agent": name}
        row |= {"change in the exponent": f"{best.exponent - given.exponent:+.3f}"}
        rows.append(
            row
            | {
                "regret ÷ closed form's, T = 10⁸": f"{shares.iloc[0]:.2f}",
                "the same, T = 10¹²": f"{shares.iloc[-1]:.2f}",
            }
        )
    pages.insert("optimized rates", pages.table(rows))


def rates():
    rows, measured = [], []
    for model, kind, count, options in SETTINGS:
        environments = {
            name: kind(ONE_BEST, feedback=feedback, **options) for name, (_, feedback) in AGENTS.items()
        }
        measured.append(
            {
                name: bib.measure_rate(environments[name], AGENTS[name][0], retrainings=count, runs=256)
                for name in AGENTS
            }
        )
        row = {
            "model": model,
            "M": count,
            "α": options["alpha"],
            "theory": f"{measured[-1]['elimination'].theory:.3f}",
        }
        for name, rate in measured[-1].items():
            margin = np.ptp(rate.adjusted_interval) / 2
            row |= {name: f"{rate.adjusted_exponent:.3f} ± {margin:.3f} ({rate.exponent:.3f})"}
        rows.append(row)
    pages.insert("rates", pages.table(rows))
    with pages.figure("rates", 2) as axes:
        for ax, index in zip(axes, (0, 3), strict=True):
            bib.plots.rates({"SuccessiveElimination": measured[index]["elimination"]}, ax=ax).set_title(
                SETTINGS[index][0]
            )


def safety():
    means, task = [0.5, 0.7, 0.3, 0.2], {"retrainings": 2, "horizon": 3000, "objective": "instance"}
    models = {
        "improvable arms": bib.ImprovableArms(means, alpha=1, increments=0.01),
        "decreasing biases": bib.DecreasingBiases(means, phi=0.3, alpha=1),
    }
    rows, inner = [], bib.Restart(bib.UCB())
    for model, environment in models.items():
        for allowed in (None, 0.1, 0.02):
            agent = bib.ConservativeGuard(inner, allowed, 0.5) if allowed else inner
            best = bib.optimize_schedule(environment, agent, **task, runs=0)
            result = bib.simulate(environment, agent, best, horizon=task["horizon"], runs=2048, safety=True)
            regret = pages.with_error({"regret": result.mean, "stderr": result.stderr})
            found = {
                "best times": pages.rounds(best.times),
                "regret": regret,
                "largest loss": f"{result.worst_loss.max():.3f}",
            }
            rows.append({"model": model, "allowed loss": allowed or "no guard", **found})
    pages.insert("safety", pages.table(rows))


def coverage():
    x, generator, rows = np.geomspace(16, 40_000, 40), np.random.default_rng(1), []
    for correlation in (0.0, 0.5, 0.8, 0.9, 0.98):
        covariance = 0.02**2 * correlation ** np.abs(np.subtract.outer(range(40), range(40)))
        with warnings.catch_warnings(action="ignore"):
            fits = [
                bib.fit_profile(x, (0.1 + 0.9 * x**-0.5) * np.exp(e))
                for e in generator.multivariate_normal(0 * x, covariance, 500)
            ]
        low, high = np.array([fit.alpha_interval for fit in fits]).T
        covered = np.mean((low <= 0.5) & (high >= 0.5))
        rows.append(
            {
                "correlation of neighbours": correlation,
                "covered": f"{covered:.1%}",
                "median width": f"{np.median(high - low):.3f}",
            }
        )
    pages.insert("coverage", pages.table(rows))
