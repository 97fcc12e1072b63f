"""An mkdocs hook that writes the reference: an entry for every public name and every command."""

import inspect
import subprocess
import sys
from collections import defaultdict
from typing import Any

from mkdocs.structure.files import File

import bib_jax as bib

TITLES = {
    "environments": "Environments",
    "agents": "Agents",
    "schedules": "Schedules",
    "simulation": "Simulation",
    "analysis": "Analysis",
    "optimization": "Optimisation",
    "minimax": "The best possible",
    "sweeps": "Sweeps",
    "comparisons": "Comparisons",
    "planning": "Planning",
    "plots": "bib.plots",
    "files": "Labels",
    "theory": "bib.theory",
    "model": "Protocols and records",
    "memory": "Running estimates",
    "numerics": "Array helpers",
    "testing": "bib.testing",
    "commands": "Commands",
}
PRIVATE = {
    "Context": "following",
    "Environment": "centered round_methods",
    "Agent": "round_methods",
    "Metric": "round_methods",
    "ScheduleRule": "round_methods",
    "Problem": "for_agent improves spread standard_variances unit",
    "SampleMeans": "divisors freedom",
    "SimulationResult": "of",
    "SuccessiveElimination": "can_drop is_capped",
    "Leaping": "leap_record",
    "Stretch": "none",
    "TemperedThompson": "with_slopes",
    "Traits": "prompt_because",
    "Wrapper": "in_hold",
}
"""Members that only the library calls, by their class. The reference leaves them out."""
INTRODUCTION = "The examples assume `import bib_jax as bib, jax, jax.numpy as jnp, numpy as np`.\n\n"


def on_config(config: Any) -> None:
    config.nav.insert(2, {"Reference": [{title: f"reference/{name}.md"} for name, title in TITLES.items()]})


def on_files(files: Any, config: Any) -> None:
    pages = {name: f"# {TITLES[name]}\n\n{INTRODUCTION}{text}" for name, text in entries().items()}
    for name, text in (pages | {"commands": commands()}).items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))


def entries() -> dict[str, str]:
    """mkdocstrings' directives, on a page for each package."""
    pages: dict[str, str] = defaultdict(str)
    modules = [bib, *filter(inspect.ismodule, (getattr(bib, name) for name in bib.__all__))]
    for module in modules:
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                hidden = ["!^_", *(f"!^{member}$" for member in ["validate", *PRIVATE.get(name, "").split()])]
                directive = f"::: {value.__module__}.{name}\n    options:\n      filters: {hidden}\n\n"
                pages[value.__module__.split(".")[1]] += directive
    return pages


def commands() -> str:
    """Typer's own account of the commands."""
    call = [sys.executable, "-m", "typer", "bib_jax.cli", "utils", "docs", "--name", "bib-jax"]
    return subprocess.run(call, stdout=subprocess.PIPE, text=True, check=True).stdout
