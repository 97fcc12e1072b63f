"""What a grid and a store cost, in time and memory."""

import tempfile

import numpy as np

import bib_jax as bib
from benchmarks.measure import goal, in_new_process, peak_mebibytes, race, show, timed

ENVIRONMENT = bib.ImprovableArms(np.arange(10) / 10)
GRID = {"environment.alpha": {"linear": [0, 1, 25]}, "environment.sigma": {"log": [0.5, 2, 40]}}
TIMES = [100, 1000, 3000]


def stored(runs):
    """Seconds, after compiling, and peak memory for a stored sweep of 1,000 points."""

    def run(runs):
        with tempfile.TemporaryDirectory() as folder:
            bib.sweep(
                ENVIRONMENT,
                bib.UCB(),
                [10, 100],
                horizon=300,
                runs=runs,
                over=GRID,
                out=folder,
                collect=False,
            )

    run(1)
    return timed(lambda: run(runs // 1000))[0], peak_mebibytes()


def kept(runs):
    """A grid's throughput over that of as many runs in `simulate`."""
    options = {"environment": ENVIRONMENT, "agent": bib.UCB(), "schedule": TIMES, "horizon": 10**4}
    contenders = {
        "simulate": lambda: bib.simulate(**options, runs=1000 * runs, checkpoints=16),
        "sweep": lambda: bib.sweep(**options, runs=runs, over=GRID),
    }
    results = race(contenders, repeats=2)
    return results["simulate"][1] / results["sweep"][1]


def main():
    rows = [
        goal(f"speed of a grid of 1,000 points × {runs:,} runs ÷ speed of `simulate`", kept(runs), 0.9)
        for runs in (128, 1024)
    ]
    (small_time, small_peak), (large_time, large_peak) = (
        in_new_process("sweeps", f"stored({runs})") for runs in (10**5, 10**6)
    )
    show(
        f"Storing 10⁶ runs takes {large_time:.1f} s and {large_peak:.0f} MiB.",
        *rows,
        goal("peak memory to store 10⁶ runs ÷ that for 10⁵", large_peak / small_peak, at_most=1.2),
        goal("time to store 10⁶ runs ÷ time for 10⁵", large_time / small_time, at_most=10),
    )
