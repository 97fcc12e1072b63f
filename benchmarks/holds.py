"""Held UCB's cost per run on one core, against a Numba loop that holds the same way, and its optimisation."""

import numba
import numpy as np

import bib_jax as bib
from benchmarks.measure import Goal, Versus, in_new_process, race, timed
from benchmarks.steps import check_same_regret

MEANS, GROWTH, RUNS = np.array([0.5, 0.4, 0.3, 0.2, 0.1]), 0.01, 2048


@numba.njit(error_model="numpy")
def held_ucb(means, horizon, runs, generator):
    """It caches each arm's mean and 1/√count, so a hold changes only one arm's."""
    arms, regrets = len(means), np.empty(runs)
    for run in range(runs):
        counts, roots, played = np.ones(arms), np.ones(arms), float(arms)
        estimates = np.array([mean + generator.standard_normal() for mean in means])
        while played < horizon:
            width, best, arm = np.sqrt(2 * np.log(played + 1)), -np.inf, 0
            for i in range(arms):
                index = estimates[i] + width * roots[i]
                if index > best:
                    arm, best = i, index
            rounds = min(max(1.0, np.floor(GROWTH * counts[arm])), horizon - played)
            observed = means[arm] + generator.standard_normal() / np.sqrt(rounds)
            counts[arm] += rounds
            estimates[arm] += (observed - estimates[arm]) * rounds / counts[arm]
            roots[arm] = 1 / np.sqrt(counts[arm])
            played += rounds
        regrets[run] = np.sum(counts * (means.max() - means))
    return regrets


def seconds_per_run():
    environment = bib.Stationary(MEANS)
    agent = bib.Hold(bib.UCB(), GROWTH)
    generator = np.random.default_rng(0)
    results = race(
        {
            "1e6": lambda: bib.simulate(environment, agent, horizon=10**6, runs=RUNS).regret,
            "1e12": lambda: bib.simulate(environment, agent, horizon=10**12, runs=RUNS).regret,
            "Numba": lambda: held_ucb(MEANS, 10**12, RUNS, generator),
        }
    )
    check_same_regret({"simulate": results["1e12"][2], "Numba": results["Numba"][2]})
    return {name: best / RUNS for name, (_, best, _) in results.items()}


def seconds_to_optimize():
    environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0]), bib.Hold(bib.Restart(bib.UCB()))
    return timed(lambda: bib.optimize_schedule(environment, agent, retrainings=3, horizon=10**9))[0]


def rows():
    cost = in_new_process("holds", "seconds_per_run()", cores=1)
    yield Versus("`Hold(UCB())`, T = 10¹²", "run", cost["1e12"], {"Numba": cost["Numba"]}, 1)
    yield Goal("time of `Hold` at T = 10¹² ÷ time at T = 10⁶", cost["1e12"] / cost["1e6"], at_most=4)
    seconds = in_new_process("holds", "seconds_to_optimize()", cores=2)
    yield Goal("seconds to optimise the worst case of `Hold(Restart(UCB()))`", seconds, at_most=120)
