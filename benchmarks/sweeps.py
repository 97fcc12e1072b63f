"""What a grid and a store cost, in time and memory."""

import tempfile

import numpy as np

import bib_jax as bib
from benchmarks.measure import Goal, Versus, in_new_process, peak_mebibytes, race, timed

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
    """Seconds a run in a grid, and for as many runs in `simulate`."""
    options = {"environment": ENVIRONMENT, "agent": bib.UCB(), "schedule": TIMES, "horizon": 10**4}
    contenders = {
        "simulate": lambda: bib.simulate(**options, runs=1000 * runs, checkpoints=16),
        "sweep": lambda: bib.sweep(**options, runs=runs, over=GRID),
    }
    results = race(contenders, repeats=2)
    return results["sweep"][1] / (1000 * runs), {"`simulate`": results["simulate"][1] / (1000 * runs)}


def wide(points):
    """For 16 short runs at each point: the seconds a point beyond what `simulate` takes, and peak memory."""
    options = {"environment": ENVIRONMENT, "agent": bib.UCB(), "schedule": [10, 30], "horizon": 50}
    over = {
        "environment.alpha": {"linear": [0, 1, 250]},
        "environment.sigma": {"log": [0.5, 2, points // 250]},
    }
    contenders = {
        "sweep": lambda: len(bib.sweep(**options, runs=16, over=over)),
        "simulate": lambda: bib.simulate(**options, runs=16 * points, checkpoints=16).mean,
    }
    results = race(contenders, repeats=1)
    return (results["sweep"][1] - results["simulate"][1]) / points, peak_mebibytes()


def rows():
    for runs in (128, 1024):
        yield Versus(f"a grid of 1,000 points × {runs:,} runs", "run", *kept(runs), 0.9)
    (_, narrow_peak), (seconds, wide_peak) = (
        in_new_process("sweeps", f"wide({count})") for count in (10**4, 10**5)
    )
    yield Goal("the host's milliseconds for each of 100,000 points × 16 runs", 1e3 * seconds, at_most=0.1)
    yield Goal("peak memory for 100,000 points ÷ that for 10,000", wide_peak / narrow_peak, at_most=10)
    (small_time, small_peak), (large_time, large_peak) = (
        in_new_process("sweeps", f"stored({runs})") for runs in (10**5, 10**6)
    )
    yield Goal("peak memory to store 10⁶ runs ÷ that for 10⁵", large_peak / small_peak, at_most=1.2)
    yield Goal("time to store 10⁶ runs ÷ time for 10⁵", large_time / small_time, at_most=10)
