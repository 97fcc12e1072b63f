"""Run the CPU benchmarks: all of them, or those named."""

import importlib
import sys

from benchmarks.measure import machine

SECTIONS = (
    "steps",
    "bernoulli",
    "linear",
    "refits",
    "scaling",
    "host",
    "edits",
    "leaps",
    "holds",
    "batches",
    "optimizer",
    "sweeps",
)

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
print(machine())
for section in sys.argv[1:] or SECTIONS:
    print(f"\n## {section}\n", flush=True)
    importlib.import_module(f"benchmarks.{section}").main()
