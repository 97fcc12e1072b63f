"""The commands that the docs show, with what they print and draw."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from experiments import pages


def shown(name, *commands):
    """Run commands beside the examples, and keep the figure `name`. Returns them, and the last's output."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(pages.ROOT / "examples")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        options = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True, "check": True}
        for command in commands:
            printed = subprocess.run(shlex.split(command), stdout=subprocess.PIPE, **options).stdout
        (pages.FIGURES / f"{name}.png").write_bytes(Path(folder, f"{name}.png").read_bytes())
    return "```console\n" + "".join(f"$ {command}\n" for command in commands) + f"{printed}```"


def headline():
    pages.insert("headline", shown("demo", "python examples/demo.py"))


def report():
    run = "bib-jax run examples/sweep.toml --out runs"
    pages.insert("report", shown("report", run, "bib-jax report runs --latex table.tex", "head -8 table.tex"))


def comparison():
    compare, report = "bib-jax compare examples/compare.toml --out compared", "bib-jax report compared"
    commands = compare, f"{report} --latex table.tex --figure comparison.png", "head -8 table.tex"
    pages.insert("comparison", shown("comparison", *commands))


def planning():
    plan = "bib-jax plan examples/error_rate.csv --days 365 --per-day 20 --launch 100 --retrainings 3"
    pages.insert("plan", shown("plan", f"{plan} --start 2027-01-01"))
    replay = "bib-jax replay examples/backtest.csv --cost 500 --price 20000"
    pages.insert("replay", shown("replay", f"{replay} --serving 2026-02"))
