"""The `bib-jax` command: arguments and printing. JAX is imported late, so help is instant."""

import os
import sys
import warnings
from typing import Annotated

import typer

from bib_jax import __version__
from bib_jax.cli import compare, output, plan, rates, replay, report, run
from bib_jax.files.escaping import printable

app = typer.Typer(
    help="Simulate Budgeted Improving Bandits and Conservative Bandits, and optimise retraining times.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (compare.compare, run.run, report.report, rates.rates, plan.plan, replay.replay):
    app.command(cls=plan.SectionedHelp if command is plan.plan else None)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bib-jax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command. Bad input ends it with one line and status 2."""
    # On a hit in the compilation cache, jaxlib 0.10 logs pages of false alarms about the processor.
    # Importing JAX sets the level to 1, and a command that is run from such a process inherits that.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    warnings.showwarning = output.show_warning
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="bib-jax")
    except (ValueError, OSError) as error:
        plain = isinstance(error, OSError) and error.strerror and not error.filename
        print(f"error: {printable(error.strerror if plain else error)}", file=sys.stderr)  # type: ignore[union-attr]
        sys.exit(2 if isinstance(error, ValueError) else 1)
    except SystemExit as stop:
        if stop.code == 130:  # Ctrl-C: do not wait for a thread that is compiling.
            sys.stdout.flush()
            print("interrupted", file=sys.stderr, flush=True)
            os._exit(130)
        raise
