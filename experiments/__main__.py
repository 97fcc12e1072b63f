"""Regenerate the docs' figures and tables: all of them, or those named."""

import subprocess
import sys
import time

from experiments import (
    agents,
    allocators,
    batches,
    commands,
    holding,
    incumbent,
    minimax,
    networks,
    optimization,
    pages,
    real,
    theory,
    tuning,
)


def output_of(*command):
    return subprocess.run(command, cwd=pages.ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def speed():
    machine, table, goals = output_of(sys.executable, "-m", "benchmarks").split("\n\n")
    missed = [line.replace(", missed", "") for line in goals.splitlines() if "missed" in line]
    pages.insert("speed", f"{machine}\n\n{table}")
    pages.insert("missed goals", "\n".join(missed))


STEPS = [commands.headline, optimization.gains, optimization.relaxation, optimization.floors]
STEPS += [holding.holding, holding.constants, holding.long_safety]
STEPS += [agents.ranking, agents.weighted, agents.learned, agents.dependence]
STEPS += [theory.rates, theory.optimized_rates, theory.safety, theory.coverage]
STEPS += [
    batches.batches,
    batches.batched_rates,
    networks.networks,
    real.real_data,
    real.drift,
    real.changes,
    real.separate,
]
STEPS += [minimax.best_possible, minimax.five_arms, incumbent.incumbent, incumbent.guarded_test]
STEPS += [allocators.designs, allocators.trained_allocators]
STEPS += [commands.planning, commands.report, commands.comparison, speed]
STEPS += [tuning.tuning, tuning.rare_runs, tuning.robust, tuning.training, tuning.stopping]
NAMED = {step.__name__: step for step in STEPS}

if unknown := set(sys.argv[1:]) - set(NAMED):
    sys.exit(f"unknown step {unknown.pop()!r}; choose from {', '.join(NAMED)}")
for name in sys.argv[1:] or NAMED:
    began = time.monotonic()
    NAMED[name]()
    print(f"{name}: {time.monotonic() - began:.0f} s\n", flush=True)
