"""Reading a store: a folder of Parquet parts and a manifest. docs/sweeps.md gives the format."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bib_jax.sweeps import disk
from bib_jax.sweeps.manifest import MANIFEST, check_belongs, read_manifest
from bib_jax.sweeps.parts import DamagedError, part_paths, read_part
from bib_jax.sweeps.rows import schema_of
from bib_jax.sweeps.spans import Coverage, Span, count

if TYPE_CHECKING:
    import pandas as pd


class Reader:
    """A store, for reading only. `coverage` holds the runs that `tables` has yielded."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        manifest = read_manifest(self.folder) if disk.is_folder(self.folder) else None
        if manifest is None:
            raise ValueError(f"{self.folder} holds no sweep: its {MANIFEST} is missing or damaged")
        self.manifest, self.coverage = manifest, Coverage()

    def tables(self) -> Iterator[pa.Table]:
        """The rows of each part that is not damaged."""
        self.coverage = Coverage()
        for path in part_paths(self.folder):
            try:
                part = read_part(path)
            except DamagedError:
                warnings.warn(
                    f"{path} is damaged and was skipped; run the sweep again to replace it", stacklevel=3
                )
                continue
            if part is None:
                continue
            check_belongs(path, part.header, self.manifest)
            if self.coverage.overlaps(part.spans):
                raise ValueError(f"{path} repeats runs of another part; run the sweep again to mend that")
            self.coverage.add(part.spans)
            yield part.rows

    def missing_runs(self) -> int | None:
        """How many planned runs were not read; None if the plan is lost with the manifest."""
        wanted = [Span(point, 0, entry["runs"]) for point, entry in self.manifest["points"].items()]
        return count(self.coverage.missing(wanted)) if wanted else None


def to_frame(tables: list[pa.Table], points: list[str], header: dict[str, Any]) -> "pd.DataFrame":
    """The rows, in the order of `points` and then of runs."""
    table = pa.concat_tables(tables, promote_options="permissive")
    place = pc.index_in(table["point"], pa.array(points, pa.string())).fill_null(len(points)).to_numpy()
    name = pc.rank(table["point"], tiebreaker="dense").to_numpy() if (place == len(points)).any() else place
    order = np.lexsort((table["run"].to_numpy(), name, place))
    lists = [field.name for field in table.schema if pa.types.is_list(field.type)]
    frame = table.drop_columns(lists).take(order).to_pandas()
    for name in lists:
        frame.insert(table.column_names.index(name), name, _arrays(table[name])[order])
    frame.attrs["defaults"] = header.get("defaults", {})
    return frame


def _arrays(lists: pa.ChunkedArray) -> np.ndarray:
    """A read-only array for each row. Arrow's own conversion would take a tenth of a fast sweep's time."""
    pieces = [np.empty(0, object)]
    for chunk in filter(len, lists.chunks):
        values, lengths = chunk.flatten().to_numpy(), chunk.value_lengths().to_numpy()
        if (lengths != lengths[0]).any():
            pieces.append(chunk.to_numpy(zero_copy_only=False))
            continue
        rows = values.reshape(len(chunk), lengths[0])
        distinct = rows[:1] if (rows == rows[0]).all() else rows  # As the checkpoints are.
        pieces.append(np.broadcast_to(np.fromiter(distinct, object, len(distinct)), len(rows)))
    return np.concatenate(pieces)


def load(path: str | Path) -> "pd.DataFrame":
    """Read a stored sweep. It imports nothing that the study names.

    A warning says if the sweep is unfinished, or if one of its files is damaged.

    Args:
        path: the folder that was given to `sweep` as `out`.

    Returns:
        The table that `sweep` returns, a row for each run, in the grid's order. Its `attrs["manifest"]` has
        the study, the engine and the versions that began it.

    Examples:
        >>> environment, over = bib.Stationary([0.5, 0.4, 0.3]), {"agent.noise_scale": [0.5, 1.0]}
        >>> bib.sweep(environment, bib.UCB(), horizon=100, runs=10, over=over, out="runs", collect=False)
        >>> len(bib.load("runs"))
        20
    """
    reader = Reader(path)
    manifest, tables = reader.manifest, list(reader.tables())
    if missing := reader.missing_runs():
        warnings.warn(f"the sweep in {path} is unfinished: {missing:,} runs are missing", stacklevel=2)
    frame = to_frame(tables or [schema_of(manifest).empty_table()], list(manifest["points"]), manifest)
    frame.attrs["manifest"] = {name: value for name, value in manifest.items() if name != "points"}
    return frame
