"""Record what this checkout promises, as a release: `python -m tests.release.record COMMIT`.

Write `programs_COMMIT.py` first.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np

from tests.release import surface
from tests.release.programs import simulated

if __name__ == "__main__":
    folder = Path(__file__).with_name(sys.argv[1])
    programs = importlib.import_module(f"tests.release.programs_{folder.name}")
    folder.mkdir()
    promised = {"names": surface.shown_names(), "flags": surface.flags()}
    sections = (
        f'"{title}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        + "\n}"
        for title, entries in promised.items()
    )
    (folder / "surface.json").write_text("{" + ",\n".join(sections) + "}\n")
    results = {name: simulated(*setting) for name, setting in programs.SIMULATIONS.items()}
    np.savez_compressed(folder / "results.npz", expectations=programs.expectations(), **results)
    programs.stored_sweeps(folder / "stores")
