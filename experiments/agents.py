"""Which agent to choose, what the weighted ones gain, and how regret depends on K and M."""

import warnings

import numpy as np

import bib_jax as bib
from bib_jax.plots.style import GREY, looks
from experiments import pages
from experiments.optimization import ONE_BEST

TIGHT, MOSS, CLOSED_FORM = bib.SuccessiveElimination("tight"), bib.WeightedMOSS(), bib.ClosedFormSchedule(3)
MODELS = {"improvable arms": bib.ImprovableArms, "decreasing biases": bib.DecreasingBiases}


def cell(score):
    return pages.with_error({"regret": score.regret, "stderr": score.stderr})


def ranking():
    """The noise is uniform and small, so that rewards lie in [0, 1] and every agent can run."""
    means, shared = [0.45, 0.45, 0.45, 0.45, 0.55], {"sigma": 0.1, "noise": "uniform", "budget": 3}

    def environments(feedback):
        return {
            "improvable arms": bib.ImprovableArms(means, feedback=feedback, **shared),
            "with increments": bib.ImprovableArms(means, increments=0.002, feedback=feedback, **shared),
            "decreasing biases": bib.DecreasingBiases(means, phi=0.1, feedback=feedback, **shared),
        }

    plain = [bib.UCB(), bib.ThompsonSampling(), bib.MOSS(), bib.IMED(), bib.ExploreThenCommit()]
    others = [bib.EpochUCB(), MOSS, bib.WeightedUCB(), bib.WeightedThompson()]
    others += [bib.Exp3IX(), bib.TsallisINF()]
    # Only the guard keeps its promise in all three models.
    unchecked = {"allowed_loss": 0.1, "default_mean": 0.45, "check_promise": False}
    others += [bib.ConservativeUCB(**unchecked), bib.BudgetFirst(**unchecked), bib.UnbalancedMOSS(0.1, 0.45)]
    agents = {f"`{type(agent).__name__}`": agent for agent in plain + others} | {
        "`Restart(UCB)`": bib.Restart(bib.UCB()),
        "`Restart(ThompsonSampling)`": bib.Restart(bib.ThompsonSampling()),
        "`ConservativeGuard(WeightedMOSS)`": bib.ConservativeGuard(MOSS, 0.1, 0.45),
        "`SafePlay(Exp3IX)`": bib.SafePlay(bib.Exp3IX(), **unchecked),
        "`SuccessiveElimination`, tight": TIGHT,
        "`SuccessiveElimination`, paper": bib.SuccessiveElimination(),
        "`FollowTheLeader`, full feedback": bib.FollowTheLeader(),
    }
    agents["`UCB`, `KLUCB`"] = agents.pop("`UCB`")
    with warnings.catch_warnings(action="ignore"):
        scores = {
            name: {
                model: bib.worst_case_regret(environment, agent, CLOSED_FORM, horizon=10**5, runs=256)
                for model, environment in environments("full" if "full" in name else "bandit").items()
            }
            for name, agent in agents.items()
        }
    regrets = np.array([[score.regret for score in row.values()] for row in scores.values()])
    ranks, rows = regrets.argsort(axis=0).argsort(axis=0) + 1, []
    for index in np.log(regrets).sum(axis=1).argsort():
        name = list(scores)[index]
        cells = zip(scores[name].items(), ranks[index], strict=True)
        rows.append({"agent": name} | {model: f"{cell(score)} ({rank})" for (model, score), rank in cells})
    pages.insert("ranking", pages.table(rows))


def weighted():
    rows = []
    for model, kind in MODELS.items():
        environment = kind(ONE_BEST)
        best = bib.optimize_schedule(environment, TIGHT, retrainings=3, horizon=10**6)
        ours = bib.worst_case_regret(environment, bib.Hold(MOSS), CLOSED_FORM, horizon=10**6, runs=2048)
        rate = bib.measure_rate(environment, bib.Hold(MOSS), retrainings=3, runs=512)
        rows.append(
            {
                "model": model,
                "weighted MOSS, closed form": cell(ours),
                "its regret ÷ elimination's, optimised": f"{ours.regret / best.regret:.2f}",
                "its exponent": f"{rate.exponent:.3f} ± {np.ptp(rate.interval) / 2:.3f}",
                "theory": f"{rate.theory:.3f}",
            }
        )
    pages.insert("weighted", pages.table(rows))


def learned():
    rows, untold = [], bib.Hold(bib.WeightedMOSS(measure_noise=True))
    for alpha in (0.25, 0.5, 0.75, 1):
        environment, row = bib.ImprovableArms(ONE_BEST, alpha=alpha), {"α": alpha}
        for power, horizon in (("⁶", 10**6), ("¹²", 10**12)):
            task = {"horizon": horizon, "runs": 512}
            told = bib.worst_case_regret(environment, bib.Hold(MOSS), CLOSED_FORM, **task)
            ours = bib.worst_case_regret(environment, untold, bib.LearnedSchedule(3), **task)
            ratio = ours.regret / told.regret
            error = ratio * np.hypot(ours.stderr / ours.regret, told.stderr / told.regret)
            row[f"regret with α unknown ÷ with α known (T = 10{power})"] = f"{ratio:.2f} ± {error:.2f}"
        rows.append(row)
    pages.insert("learned", pages.table(rows))


def worst_cases(arms, retrainings):
    """Of each agent at its best schedule, and the lower bound."""
    environment = bib.ImprovableArms([1] + [0] * (arms - 1))
    task = {"retrainings": retrainings, "horizon": 10**6}
    scores = {"SuccessiveElimination": bib.optimize_schedule(environment, TIGHT, runs=256, **task)}
    # A search needs many runs and little precision, so it holds for longer. Fewer arms make a run noisier.
    runs = max(256, 4096 // arms)
    effort = {"starts": 1, "steps": 30, "samples": max(4, 160 // arms), "runs": runs // 2}
    found = bib.optimize_schedule(environment, bib.Hold(MOSS, 0.2), **effort, **task)
    scores["WeightedMOSS"] = bib.worst_case_regret(
        environment, bib.Hold(MOSS, 0.03), found, horizon=10**6, runs=runs, seed=1
    )
    print(f"K = {arms}, M = {retrainings}: MOSS has {scores['WeightedMOSS']} at {found.times}", flush=True)
    return scores, bib.theory.lower_bound(environment.problem(10**6), retrainings)


def dependence():
    settings = {
        "arms K": {arms: (arms, 3) for arms in (2, 4, 8, 16, 32, 64)},
        "retrainings M": {count: (5, count) for count in (0, 1, 2, 3, 6, 10)},
    }
    tables = []
    with pages.figure("dependence", 2) as axes:
        for ax, (axis, points) in zip(axes, settings.items(), strict=True):
            scores, bounds = zip(*(worst_cases(*point) for point in points.values()), strict=True)
            rows = []
            for name, look in looks(scores[0]).items():
                ax.plot(list(points), [one[name].regret for one in scores], label=name, **look)
                rows.append(
                    {axis: f"`{name}`"} | {x: cell(one[name]) for x, one in zip(points, scores, strict=True)}
                )
            ax.plot(list(points), bounds, color=GREY, label="lower bound")
            rows.append(
                {axis: "lower bound"} | {x: f"{one:.2f}" for x, one in zip(points, bounds, strict=True)}
            )
            ax.set(
                xscale="log" if "K" in axis else "linear",
                yscale="log",
                xlabel=axis,
                ylabel="worst-case regret, gaps up to 1",
            )
            ax.set_xticks(list(points), map(str, points))
            ax.xaxis.minorticks_off()
            tables.append(pages.table(rows))
        axes[1].legend(frameon=False)
    pages.insert("dependence", "\n\n".join(tables))
