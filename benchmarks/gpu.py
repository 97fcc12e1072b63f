"""Both back ends, both engines and the optimiser on this machine's GPU, within a fixed time.

`--only tests` or `--only timings` gives all of that time to one half. With `--rehearse` it runs tiny sizes
on any device, to check the script itself.
"""

import argparse
import functools
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import bib_jax as bib
from benchmarks import scans
from benchmarks.linear import made_up_table
from benchmarks.measure import Goal, machine, timed
from benchmarks.steps import SCHEDULE, check_same_regret, setting
from bib_jax.backends.kernel import gpu

SECONDS, TEST_SECONDS, WORKLOAD_SECONDS, CUT_OFF_SECONDS = 530, 220, 150, 570
SIZES = ((10**5, 10**4), (10**5, 10**6), (10**3, 10**4), (10**7, 10**3))
"""Runs and rounds, the headline size first."""
REGISTERS = (128, 96)


def contenders(runs, horizon):
    """Each one's name, a function that gives regrets, and its pulls per run."""
    parts, hard = setting("ucb", 10), setting("elimination", 10)

    def simulate(parts, horizon, backend):
        return bib.simulate(*parts, horizon=horizon, runs=runs, backend=backend).regret

    def scan():
        return np.asarray(scans.ucb(parts[0].means, horizon, runs, SCHEDULE.times(hard[0], horizon)))

    yield "kernel", functools.partial(simulate, parts, horizon, "kernel"), horizon
    if horizon > 10**4:  # The others would take minutes.
        for cap in REGISTERS:
            jax.clear_caches()
            with mock.patch.object(gpu, "REGISTERS", cap):
                yield (
                    f"kernel, {cap} registers",
                    functools.partial(simulate, parts, horizon, "kernel"),
                    horizon,
                )
        jax.clear_caches()
        return
    yield "xla", functools.partial(simulate, parts, horizon, "xla"), horizon
    yield "tuned scan", scan, horizon
    if runs <= 10**5:
        yield "leaps (elimination)", functools.partial(simulate, hard, 10**9, "kernel"), 10**9


def workloads(rehearse):
    """Each one's name, and a function that runs it."""
    runs, horizon = (16, 200) if rehearse else (10**5, 10**4)
    coins = bib.Stationary([0.030, 0.033, 0.031], noise="bernoulli")
    table = bib.ClassificationArms(*made_up_table(9, 7, 58_000))
    settings = {
        "the guard under a delay": (
            coins,
            bib.Delayed(bib.ConservativeGuard(bib.UCB(), 0.05), 100),
            None,
            runs,
        ),
        "a batched allocator": (coins, bib.Batched(bib.ThompsonSampling()), [20, 100], runs),
        "three refits of a network": (table, bib.Refit(bib.Network()), [30, 100, 150], runs // 16),
        "LinUCB on 1,000 arms": (bib.LinearArms(np.ones(20) / 20, 1000), bib.LinUCB(), None, runs),
    }
    for name, (*parts, count) in settings.items():
        rounds = horizon // 100 if "LinUCB" in name else horizon
        yield (
            f"{name} | {count:,} × {rounds:,}",
            functools.partial(bib.simulate, *parts, horizon=rounds, runs=count),
        )
    grid = {"environment.sigma": {"log": [0.5, 2, runs // 16]}}
    sweep = functools.partial(bib.sweep, *setting("ucb", 10), horizon=horizon, runs=16, over=grid)
    yield f"a grid with 16 runs a point | {runs:,} × {horizon:,}", sweep
    task = {"retrainings": 3, "horizon": 10**6}
    yield "optimiser | ", functools.partial(bib.optimize_schedule, *setting("elimination", 5)[:2], **task)
    yield "best possible | ", functools.partial(bib.best_possible, bib.ImprovableArms([1, 0]), **task)


def tests_pass(seconds, rehearse):
    """Most of their time is spent compiling, so each file has a process of its own."""
    files = [path for path in Path("tests").glob("*/test_*.py") if "mark.device" in path.read_text("utf-8")]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--all",
        "-m",
        "device",
        *["--collect-only", "-q"] * rehearse,
    ]
    running, deadline = [subprocess.Popen([*command, path]) for path in files], time.monotonic() + seconds
    for path, process in zip(files, running, strict=True):
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            print(f"{path} ran out of time")
            process.kill()
    return not any(process.wait() for process in running)


def timings_run(deadline, rehearse):
    passed = True
    print("\n| contender | runs × rounds | first call (s) | then (s) | pulls a second |\n" + "|---" * 5 + "|")
    rates = {}
    for runs, horizon in ((128, 100), (16, 10**4 + 1)) if rehearse else SIZES:
        regrets = {}
        for name, function, pulls in contenders(runs, horizon):
            row = f"| {name} | {runs:,} × {pulls:,} |"
            if time.monotonic() > deadline - WORKLOAD_SECONDS:
                print(f"{row} out of time | | |")
                continue
            try:
                first = timed(function)[0]
                seconds, regrets[name] = timed(function)
            except (ValueError, NotImplementedError, jax.errors.JaxRuntimeError) as error:
                print(f"{row} failed: {str(error)[:200]} | | |")
                passed = False
                continue
            rates[name, runs, horizon] = runs * pulls / seconds
            print(f"{row} {first:.1f} | {seconds:.3f} | {runs * pulls / seconds:.3g} |", flush=True)
        if "xla" in regrets:
            regrets.pop("leaps (elimination)", None)
            check_same_regret({"simulate": regrets.pop("xla"), **regrets})

    for row, function in workloads(rehearse):
        is_late = time.monotonic() > deadline - 30
        cells = "out of time |" if is_late else f"{timed(function)[0]:.1f} | {timed(function)[0]:.3f}"
        print(f"| {row} | {cells} | |", flush=True)
    print()
    kernel, scan = (rates.get((name, *SIZES[0])) for name in ("kernel", "tuned scan"))
    if kernel and scan:
        print(Goal("the kernel's speed at 10⁵ runs ÷ the tuned scan's", kernel / scan, 10))
        fastest = max(rates.get(("kernel", *size), 0) for size in SIZES)
        print(Goal("the kernel's pulls a second", fastest, 5e10))
    return passed


def main(only, rehearse):
    if jax.default_backend() != "gpu" and not rehearse:
        sys.exit("JAX sees no GPU here. Install the `cuda` extra, or pass --rehearse.")
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("out of time; the rows above stand"))
    signal.alarm(CUT_OFF_SECONDS)
    deadline = time.monotonic() + SECONDS
    print(machine(), flush=True)
    passed = only == "timings" or tests_pass(SECONDS if only else TEST_SECONDS, rehearse)
    passed &= only == "tests" or timings_run(deadline, rehearse)
    sys.exit(0 if passed else "some tests or engines failed; see above")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("tests", "timings"))
    parser.add_argument("--rehearse", action="store_true")
    main(**vars(parser.parse_args()))
