"""Thompson sampling and KL-UCB on ten Bernoulli arms, beside the best Numba loops."""

import functools

import numpy as np

import bib_jax as bib
from benchmarks.measure import in_new_process, race, show, versus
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
        }
    )
    check_same_regret({who: results[who][2] for who in ("simulate", "Numba")})
    return {who: HORIZON * RUNS / best for who, (_, best, _) in results.items()}


def main():
    rows = []
    for name, title in {"thompson": "Thompson sampling", "klucb": "KL-UCB"}.items():
        rates = in_new_process("bernoulli", f"one_agent({name!r})", cores=1)
        rows.append(versus(title, rates["simulate"] / 1e6, {"Numba": rates["Numba"] / 1e6}, 1.5, rates=True))
    show("Million pulls a second on one core:", *rows)
