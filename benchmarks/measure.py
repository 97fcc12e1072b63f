"""Timing, tables, and fresh processes."""

import json
import os
import platform
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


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


class Goal(NamedTuple):
    """A figure, and the least or the most that it should be."""

    measure: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self):
        return self.value >= (self.at_least or 0) if self.at_most is None else self.value <= self.at_most

    @property
    def verdict(self):
        if self.at_least is None and self.at_most is None:
            return "none"
        limit = f"≥ {self.at_least:g}" if self.at_most is None else f"≤ {self.at_most:g}"
        return limit + ("" if self.is_met else ", missed")

    def __str__(self):
        return f"- {self.measure}: {_digits(self.value)} (goal {self.verdict})"


class Versus(NamedTuple):
    """The seconds for one `item` of a workload, such as a round: ours, and each baseline's by its name."""

    workload: str
    item: str
    ours: float
    baselines: dict[str, float]
    at_least: float | None

    def __str__(self):
        best = min(self.baselines, key=self.baselines.get)
        lead = Goal(self.workload, self.baselines[best] / self.ours, self.at_least)
        unit, size = next(one for one in _UNITS.items() if self.ours >= one[1] or one[0] == "ns")
        ours, theirs = (f"{_digits(seconds / size)} {unit}" for seconds in (self.ours, self.baselines[best]))
        cells = self.workload, f"{ours} a {self.item}", f"{theirs}, {best}", f"{lead.value:.2f}", lead.verdict
        return f"| {' | '.join(cells)} |"


def table(rows):
    """The `Versus` among these rows, in Markdown."""
    head = ["| workload | bib_jax | the best baseline | speed ÷ the baseline's | goal |", "| --- " * 5 + "|"]
    return "\n".join(head + [str(row) for row in rows if isinstance(row, Versus)])


def _digits(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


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
