"""`bib-jax run`."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from bib_jax.cli import cache, output


def run(
    study: Annotated[Path, typer.Argument(help="A TOML study.")],
    out: Annotated[Path, typer.Option(help="The folder to store runs in. Running again resumes.")],
    shard: output.Shard = None,
    dask: output.Dask = None,
    chunk_runs: Annotated[
        int | None, typer.Option(help="Runs per chunk; by default about 3 s of work.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan and its time, and stop.")
    ] = False,
    json: output.Json = False,
) -> None:
    """Run a study's sweep, and store a row for each run."""
    share = output.parsed_shard(shard)
    from bib_jax.simulation.progress import duration
    from bib_jax.sweeps.cluster import workers_at
    from bib_jax.sweeps.design import design
    from bib_jax.sweeps.run import SweepJob
    from bib_jax.sweeps.study import read_study

    parsed = read_study(study)
    planned = design(**parsed.sweep_arguments())
    with workers_at(None if dry_run else dask) as workers:
        job = SweepJob(planned, workers, out, share, chunk_runs)
        plan = job.plan()
        print(_described(plan), file=sys.stderr if json else sys.stdout, flush=True)
        began = time.monotonic()
        cache.use_compilation_cache()
        if dry_run:
            plan["expected_seconds"] = job.expected_seconds()
        else:
            job.make_runs(parsed.text)
    if json:
        output.print_json(plan | {"out": out, "dry_run": dry_run, "seconds": time.monotonic() - began})
    elif dry_run:
        print(f"Time: about {duration(plan['expected_seconds'])} on this machine.")
    else:
        print(f"Done in {time.monotonic() - began:,.1f} s. Next: bib-jax report {out}")


def _described(plan: dict[str, Any]) -> str:
    return (
        f"Plan: {plan['points']:,} points, {plan['runs']:,} runs, of which {plan['runs_left']:,} are left; "
        f"{plan['compilations']} compilation{'s' * (plan['compilations'] != 1)}; "
        f"{plan['engine']} engine on {plan['device']}.\n"
        f"Memory: about {plan['chunk_bytes'] / 2**20:,.1f} MiB of results per chunk, "
        f"and {plan['result_bytes'] / 2**20:,.1f} MiB in all if they are loaded as one table."
    )
