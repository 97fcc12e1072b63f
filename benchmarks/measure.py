"""Timing, tables, and fresh processes."""

import json
import os
import platform
import resource
import subprocess
import sys
import time
from pathlib import Path


def timed(function):
    """The seconds that a call takes, and its result."""
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def race(contenders, repeats=3):
    """Each contender's first time, best later time and result. They take turns, so that a slow spell of
    the machine falls on all alike."""
    first = {name: timed(function) for name, function in contenders.items()}
    later = [{name: timed(function)[0] for name, function in contenders.items()} for _ in range(repeats)]
    return {
        name: (first[name][0], min(times[name] for times in later), first[name][1]) for name in contenders
    }


def goal(what, measured, at_least=None, at_most=None):
    """A table's row, with a figure beside its goal."""
    return {"measure": what, "value": measured, "goal": verdict(measured, at_least, at_most)}


def verdict(measured, at_least=None, at_most=None):
    """A goal, and whether the figure misses it."""
    met = measured >= at_least if at_most is None else measured <= at_most
    return (f"≥ {at_least:g}" if at_most is None else f"≤ {at_most:g}") + ("" if met else ", missed")


def versus(workload, ours, baselines, at_least, rates=False):
    """A table's row that sets our time, or our rate, beside the baselines'."""
    lead = ours / max(baselines.values()) if rates else min(baselines.values()) / ours
    row = {"workload": workload, "bib_jax": ours} | baselines
    return row | {"speed ÷ best baseline's": lead, "goal": verdict(lead, at_least) if at_least else "none"}


def show(caption, *rows):
    """Print dictionaries as a Markdown table, with numbers to three digits."""

    def text(value):
        return value if isinstance(value, str) else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"

    lines = [rows[0], ["---"] * len(rows[0]), *(map(text, row.values()) for row in rows)]
    print(
        f"{caption}\n\n" if caption else "",
        *(f"| {' | '.join(line)} |\n" for line in lines),
        sep="",
        flush=True,
    )


def peak_mebibytes():
    """This process's peak resident memory."""
    status = Path("/proc/self/status")
    if status.exists():  # `ru_maxrss` would include the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_new_process(module, call, cores=None):
    """The JSON result of `benchmarks.module.call`, in a fresh process on that many cores."""
    pin = ""
    if cores and hasattr(os, "sched_setaffinity"):
        pin = f"os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[:cores]}); "
    code = f"import json, os; {pin}from benchmarks import {module}; print(json.dumps({module}.{call}))"
    done = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def machine():
    """The hardware and software, in a line."""
    import jax

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    versions = f"Python {platform.python_version()}, JAX {jax.__version__}"
    return f"{name}, {os.cpu_count()} cores, device {jax.devices()[0].device_kind}; {versions}"
