"""Thompson sampling, KL-UCB and the guard on ten Bernoulli arms, beside the best Numba loops."""

import numpy as np

import bib_jax as bib
from benchmarks.measure import Versus, in_new_process, race
from benchmarks.steps import check_same_regret

MEANS, HORIZON, RUNS = (np.arange(10) + 0.5) / 10, 10**4, 1024
CASES = {
    "thompson": ("Thompson sampling", bib.ThompsonSampling(), MEANS, 1.5),
    "klucb": ("KL-UCB", bib.KLUCB(), MEANS, 1),
    "guard": (
        "`ConservativeGuard(UCB())`",
        bib.ConservativeGuard(bib.UCB(), 0.1, 0.55),
        np.roll(MEANS, 5),
        1,
    ),
}
"""Each one's title, agent, means and goal."""


def one_agent(name):
    """Seconds a round for each contender."""
    from benchmarks import numba_bernoulli

    _, agent, means, _ = CASES[name]
    arms = bib.Stationary(means, noise="bernoulli")
    results = race(
        {
            "simulate": lambda: bib.simulate(arms, agent, horizon=HORIZON, runs=RUNS).regret,
            "vector Numba": lambda: getattr(numba_bernoulli, name)(means, HORIZON, RUNS),
        }
    )
    check_same_regret({who: regrets for who, (_, _, regrets) in results.items()})
    return {who: best / (HORIZON * RUNS) for who, (_, best, _) in results.items()}


def rows():
    for name, (title, *_, goal) in CASES.items():
        seconds = in_new_process("bernoulli", f"one_agent({name!r})", cores=1)
        yield Versus(f"{title}, 10 Bernoulli arms", "round", seconds.pop("simulate"), seconds, goal)
