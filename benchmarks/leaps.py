"""The leap engine's cost per run, on one core."""

import numpy as np

import bib_jax as bib
from benchmarks.measure import goal, in_new_process, race, show, versus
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


def main():
    (short, short_numba), (long, long_numba) = (
        in_new_process("leaps", f"seconds_per_run(10**{power})", cores=1) for power in (6, 12)
    )
    show(
        "Milliseconds for a run on one core:",
        versus("elimination, T = 10⁶", 1e3 * short, {"Numba": 1e3 * short_numba}, 1),
        versus("elimination, T = 10¹²", 1e3 * long, {"Numba": 1e3 * long_numba}, 1),
    )
    show("", goal("time at T = 10¹² ÷ time at T = 10⁶", long / short, at_most=8))
