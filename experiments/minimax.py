"""The best that any agent can do on two arms, and how far above it our agents are."""

import warnings

import bib_jax as bib
from experiments import pages
from experiments.agents import cell

HORIZON, GROWTH, BONUSES = 10**6, 0.02, (1.0, 1.4, 2.0)
SETTINGS = [(alpha, count) for alpha in (0.25, 0.5, 1) for count in (1, 2, 3, 4)]


def held(environment, agent, schedule, runs=8192, seed=0):
    task = {"horizon": HORIZON, "runs": runs, "seed": seed}
    return bib.worst_case_regret(environment, bib.Hold(agent, GROWTH), schedule, **task)


def row(alpha, count):
    arms, closed_form = bib.ImprovableArms([1, 0], alpha=alpha), bib.ClosedFormSchedule(count)
    best, paper = bib.best_possible(arms, horizon=HORIZON, retrainings=count), bib.SuccessiveElimination()
    bonus = min(BONUSES, key=lambda one: held(arms, bib.WeightedMOSS(one), best.times, 2048, seed=1).regret)
    scores = {
        "elimination, closed form": bib.worst_case_regret(arms, paper, closed_form, horizon=HORIZON),
        "elimination, optimised": bib.optimize_schedule(arms, paper, retrainings=count, horizon=HORIZON),
        "weighted MOSS, closed form": held(arms, bib.WeightedMOSS(), closed_form),
        "weighted MOSS, tuned": held(arms, bib.WeightedMOSS(bonus), best.times),
        "`EpochUCB`": held(arms, bib.EpochUCB(), best.times),
    }
    print({name: f"{score.stderr / score.regret:.1%}" for name, score in scores.items()}, flush=True)
    exponent = bib.theory.regret_exponent(arms.problem(HORIZON), count)
    longer = {T: bib.best_possible(arms, horizon=T, retrainings=count) for T in (10**9, 10**12)}
    constants = [one.regret / T**exponent for T, one in ({HORIZON: best} | longer).items()]
    return (
        {"α": alpha, "M": count, "best possible": f"{best.regret:.3g}"}
        | {name: f"{score.regret / best.regret:.3g}" for name, score in scores.items()}
        | {"C at 10⁶, 10⁹, 10¹²": ", ".join(f"{constant:.2f}" for constant in constants)}
    )


def best_possible():
    with warnings.catch_warnings(action="ignore"):
        pages.insert("best possible", pages.table([row(*setting) for setting in SETTINGS]))


def five_arms():
    """The times are those that are best for two arms, in a horizon with as many rounds for each arm."""
    rows = []
    for alpha in (0.25, 0.5, 1):
        two, five = (bib.ImprovableArms([1] + [0] * others, alpha=alpha) for others in (1, 4))
        times = 2.5 * bib.best_possible(two, horizon=HORIZON * 2 // 5, retrainings=3).times
        schedules = {"closed form": bib.ClosedFormSchedule(3), "times for two arms": times}
        agents = {"weighted MOSS": bib.WeightedMOSS(), "bonus 1.4": bib.WeightedMOSS(1.4)}
        agents["`EpochUCB`"] = bib.EpochUCB()
        rows += [
            {"α": alpha, "schedule": label}
            | {name: cell(held(five, agent, schedule, 2048)) for name, agent in agents.items()}
            for label, schedule in schedules.items()
        ]
    pages.insert("five arms", pages.table(rows))
