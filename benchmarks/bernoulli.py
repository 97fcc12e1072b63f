"""Thompson sampling and KL-UCB on ten Bernoulli arms, beside UCB and the best Numba loops."""

import functools

import numpy as np

import bib_jax as bib
from benchmarks.measure import goal, in_new_process, race
from benchmarks.steps import check_same_regret

AGENTS = {"thompson": bib.ThompsonSampling(), "klucb": bib.KLUCB()}
MEANS, HORIZON, RUNS = (np.arange(10) + 0.5) / 10, 10**4, 1024


def one_agent(name):
    """Pulls a second for each contender."""
    from benchmarks import numba_bernoulli, numba_noise

    def simulate(agent):
        return bib.simulate(
            bib.Stationary(MEANS, noise="bernoulli"), agent, horizon=HORIZON, runs=RUNS
        ).regret

    results = race(
        {
            "simulate": functools.partial(simulate, AGENTS[name]),
            "Numba": lambda: getattr(numba_bernoulli, name)(MEANS, HORIZON, RUNS, None, numba_noise.same),
            "UCB": functools.partial(simulate, bib.UCB()),
        }
    )
    check_same_regret({who: results[who][2] for who in ("simulate", "Numba")})
    return {who: HORIZON * RUNS / best for who, (_, best, _) in results.items()}


def main():
    rates = {name: in_new_process("bernoulli", f"one_agent({name!r})", cores=1) for name in AGENTS}
    print(
        "Million pulls a second on one core:\n\n| agent | simulate | Numba | UCB's rate over it |\n"
        + "|---" * 4
        + "|"
    )
    for name, row in rates.items():
        ours, numba = row["simulate"], row["Numba"]
        print(f"| {name} | {ours / 1e6:.3g} | {numba / 1e6:.3g} | {row['UCB'] / ours:.3g} |")
    print()
    for name, row in rates.items():
        goal(f"{name} on Bernoulli arms, times Numba", row["simulate"] / row["Numba"], 1.5)
