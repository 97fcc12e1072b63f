"""What the commands share: options, tables, JSON and figures."""

import contextlib
import datetime
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from bib_jax.cli.cache import mend_cache
from bib_jax.files.escaping import printable
from bib_jax.files.text_tables import table_lines

Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Figure = Annotated[Path, typer.Option(help="Where to save the figure: .png, .pdf or .svg.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, if the file leaves it open.")]
Where = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Use only these rows. It may be repeated.")
]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook that has several.")]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Do only share I of N; I counts from 0.")]
Dask = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
Seed = Annotated[int, typer.Option(help="The random seed.")]
_SUFFIXES = {
    "--figure": (".png", ".pdf", ".svg"),
    "--csv": (".csv",),
    "--runs-csv": (".csv",),
    "--latex": (".tex",),
}


def show_warning(message: Any, *_: Any, **__: Any) -> None:
    """In place of `warnings.showwarning`: one line, without the place in the code."""
    if not mend_cache(str(message)):
        print(f"warning: {printable(message)}", file=sys.stderr)


@contextlib.contextmanager
def doubts() -> Iterator[list[str]]:
    """Yields a list that gains each warning, for `--json`. Each is shown once too."""
    seen: list[str] = []

    def note(message: Any, *_: Any, **__: Any) -> None:
        if not mend_cache(str(message)) and str(message) not in seen:
            seen.append(str(message))
            show_warning(message)

    with warnings.catch_warnings():
        warnings.showwarning = note
        yield seen


def conditions(where: list[str] | None, option: str = "--where") -> dict[str, str]:
    """The values that `--where` gives for columns."""
    chosen: dict[str, str] = {}
    for condition in where or ():
        column, equals, value = condition.partition("=")
        if not equals or column in chosen:
            raise ValueError(f"{option} must be COLUMN=VALUE, once for each column, got {condition!r}")
        chosen[column] = value
    return chosen


def parsed_shard(shard: str | None) -> tuple[int, int] | None:
    """The index and the count of `--shard`."""
    if shard is None:
        return None
    if not (share := re.fullmatch(r"([0-9]+)/([0-9]+)", shard)):
        raise ValueError(f"--shard must be I/N, such as 0/4, got {shard!r}")
    return int(share[1]), int(share[2])


def check_outside(store: Path, outputs: dict[str, Path | None]) -> None:
    """Refuse a file that would make a store's folder unreadable."""
    for option, path in outputs.items():
        if path and path.resolve().parent == store.resolve() and not path.name.startswith("_"):
            raise ValueError(f"{option} must be outside the store, or start with '_', got {str(path)!r}")


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before the work, a path that cannot be written, that is an input, or that is given twice."""
    taken = {Path(path): "an input" for path in inputs if path and os.path.exists(path)}
    for option, path in outputs.items():
        if path is None:
            continue
        _check_output(option, path, _SUFFIXES[option])
        for other, use in taken.items():
            both_exist = path.exists() and other.exists()
            if path.resolve() == other.resolve() or (both_exist and path.samefile(other)):
                raise ValueError(f"{option} would replace {str(path)!r}, which is {use}; give another path")
        taken[path] = f"given for {option} too"


def _check_output(option: str, path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{option} must end in {' or '.join(suffixes)}, got {str(path)!r}")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(
            f"{option} must be a file in a folder that exists and can be written to, got {str(path)!r}"
        )


@contextlib.contextmanager
def figure_at(path: Path, rows: int, columns: int, *, wide: bool = False) -> Iterator[Any]:
    """Yields a flat array of axes, and saves their figure."""
    import matplotlib

    from bib_jax.plots import style

    with matplotlib.rc_context(style.PAPER):
        axes = style.grid(rows, columns, wide=wide, managed=False).ravel()
        yield axes
        axes[0].figure.savefig(path)


def save_figure(path: Path, draw: Callable[[], Any]) -> None:
    """Save the new figure that `draw` makes, or that of the axes which it returns. No window opens."""
    import numpy as np
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = np.ravel(draw())[0].figure
    figure.savefig(path)
    pyplot.close(figure)


def print_json(data: Any) -> None:
    """Strict JSON, with null for NaN and infinity."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return None
        return str(value) if isinstance(value, Path | datetime.date) else value

    print(json.dumps(plain(data), indent=2))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Aligned columns, under the first row's keys."""
    for line in table_lines(rows):
        print(line)
