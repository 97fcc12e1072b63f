"""The leap engine's cost per run, on one core."""

import numpy as np

import bib_jax as bib
from benchmarks.measure import Goal, Versus, in_new_process, race
from benchmarks.steps import SCHEDULE, check_same_regret

RUNS = 1024


def seconds_per_run(horizon):
    """The gaps are near their worst case, so that arms stay active for most of the horizon."""
    from benchmarks.numba_loops import leaping_elimination

    agent, unit, generator = bib.SuccessiveElimination("tight"), np.arange(10) / 10, np.random.default_rng(0)
    worst = bib.worst_case_regret(bib.ImprovableArms(unit), agent, SCHEDULE, horizon=horizon, runs=16)
    hard = bib.ImprovableArms(unit * worst.gap_scale)
    times = SCHEDULE.times(hard, horizon)
    results = race(
        {
            "simulate": lambda: bib.simulate(hard, agent, SCHEDULE, horizon=horizon, runs=RUNS).choice_regret,
            "Numba": lambda: leaping_elimination(hard.means, horizon, RUNS, times, generator),
        }
    )
    check_same_regret({name: regrets for name, (_, _, regrets) in results.items()})
    return [best / RUNS for _, best, _ in results.values()]


def rows():
    short, long = (in_new_process("leaps", f"seconds_per_run(10**{power})", cores=1) for power in (6, 12))
    for horizon, (ours, numba) in {"10⁶": short, "10¹²": long}.items():
        yield Versus(f"elimination, leaping, T = {horizon}", "run", ours, {"Numba": numba}, 1)
    yield Goal("time of elimination at T = 10¹² ÷ time at T = 10⁶", long[0] / short[0], at_most=8)
