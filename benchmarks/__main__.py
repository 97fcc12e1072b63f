"""Run the CPU benchmarks: all of them, or those named."""

import importlib
import sys

from benchmarks.measure import Goal, machine, table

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
rows = []
for section in sys.argv[1:] or SECTIONS:
    print(f"Measuring {section}", file=sys.stderr)
    rows += importlib.import_module(f"benchmarks.{section}").rows()
print(machine(), table(rows), "\n".join(str(row) for row in rows if isinstance(row, Goal)), sep="\n\n")
