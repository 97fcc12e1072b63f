"""What a grid and a store cost, in time and memory."""

import tempfile

import numpy as np

import bib_jax as bib
from benchmarks.measure import goal, in_new_process, peak_mebibytes, race, timed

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
    for runs in (128, 1024):
        print(
            f"A grid of 1,000 points with {runs:,} runs each has {kept(runs):.2f} of simulate's throughput.\n"
        )
    (small_time, small_peak), (large_time, large_peak) = (
        in_new_process("sweeps", f"stored({n})") for n in (10**5, 10**6)
    )
    print(
        f"Stored: 1e5 runs, {small_time:.1f} s and {small_peak:.0f} MiB; "
        f"1e6, {large_time:.1f} s and {large_peak:.0f} MiB"
    )
    goal("peak memory at ten times the runs", large_peak / small_peak, at_most=1.2)
    goal("time at ten times the runs", large_time / small_time, at_most=10)
