"""Reading a store: a folder of Parquet parts and a manifest. docs/contributing.md gives the format."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bib_jax.model.capabilities import baselines
from bib_jax.sweeps import comparisons, disk
from bib_jax.sweeps.contents import Contents
from bib_jax.sweeps.manifest import MANIFEST, check_belongs, read_manifest
from bib_jax.sweeps.parts import DamagedError, part_paths, read_footer, read_part
from bib_jax.sweeps.rows import schema_of
from bib_jax.sweeps.spans import Coverage, Span, count


class Reader:
    """A store, for reading only. `coverage` holds the runs that `tables` has yielded."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        manifest = read_manifest(self.folder) if disk.is_folder(self.folder) else None
        if manifest is None:
            raise ValueError(f"{self.folder} holds no sweep: its {MANIFEST} is missing or damaged")
        self.manifest, self.coverage = manifest, Coverage()

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows of each part that is not damaged: all columns, or some."""
        self.coverage = Coverage()
        for path in part_paths(self.folder):
            try:
                part = read_part(path, columns)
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


def first_rows(folder: Path, points: list[str], most: int) -> tuple[pa.Table | None, list[Span]]:
    """Up to `most` of the stored rows of each of these points, and their spans."""
    wanted, taken, tables, spans = dict.fromkeys(points, most), Coverage(), [], []
    for path in part_paths(folder):
        with contextlib.suppress(DamagedError):
            footer = read_footer(path)
            if not (footer and any(wanted.get(span.point) for span in footer.spans)):
                continue
            if not (part := read_part(path)):
                continue
            kept = []
            for point, start, stop in taken.missing(part.spans):
                if size := min(stop - start, wanted.get(point, 0)):
                    kept.append(Span(point, start, start + size))
                    wanted[point] -= size
            rows = part.without(Coverage(Coverage(kept).missing(part.spans))).rows
            tables.append(rows.drop_columns(list(part.header["axes"])))  # Their types may differ by part.
            taken.add(kept)
            spans += kept
    return pa.concat_tables(tables) if tables else None, spans


def collected(
    folder: Any, tables: list[pa.Table], contents: Contents, header: dict[str, Any]
) -> pd.DataFrame:
    """The rows of these contents: from a store, which may hold others as well, or else from `tables`."""
    ids = [point.id for point in contents.points]
    if folder:
        asked = pc.field("point").isin(ids) & (pc.field("run") < contents.runs)
        tables = [table.filter(asked) for table in Reader(folder).tables()]
    return to_frame(
        tables or [schema_of(header).empty_table()], {one.id: one.facts for one in contents.points}, header
    )


def to_frame(
    tables: list[pa.Table], points: dict[str, dict[str, Any]], header: dict[str, Any]
) -> pd.DataFrame:
    """The rows, in the order of `points` and then of runs. Each point has its entry in the manifest.

    It empties `tables`, to free their memory.
    """
    table = pa.concat_tables(tables, promote_options="permissive")
    tables.clear()
    names = pc.unique(table["point"]).cast(pa.string()).to_pylist()
    ranked = pa.array([*points, *sorted(set(names) - set(points))], pa.string())
    order = np.lexsort((table["run"].to_numpy(), pc.index_in(table["point"], ranked).to_numpy()))
    if any(baselines.COLUMN in entry for entry in points.values()):
        guessing = pa.array(
            [points.get(name, {}).get(baselines.COLUMN) for name in ranked.to_pylist()], pa.float64()
        )
        table = table.append_column(baselines.COLUMN, guessing.take(pc.index_in(table["point"], ranked)))
    if comparisons.is_comparison(header):
        frame = comparisons.to_table(table.take(order), list(header["axes"]))
    else:
        table, columns, is_in_order = _with_budget(table, header), {}, (np.diff(order) == 1).all()
        for name in table.column_names:  # One at a time, so that only one is ever held twice.
            column, table = table[name], table.drop_columns(name)
            columns[name] = (column if is_in_order else column.take(order)).to_pandas()
            pa.default_memory_pool().release_unused()
        frame = pd.DataFrame(columns, copy=False)
    frame.attrs["defaults"] = header.get("defaults", {})
    return frame


def _with_budget(table: pa.Table, header: dict[str, Any]) -> pa.Table:
    """With one more axis, if the runs have different benchmarks and no axis says so. A store that grew by a
    larger budget has its earlier points under the earlier one too."""
    times = table["retrain_times"]
    budgets = times if pa.types.is_integer(times.type) else pc.list_value_length(times)
    differ = len(pc.unique(budgets)) > 1 and pc.any(pc.not_equal(table["delay_regret"], 0)).as_py()
    if not differ or "environment.budget" in header["axes"]:
        return table
    return table.add_column(len(header["axes"]), "budget", budgets.cast(pa.int64()))


def load(path: str | Path) -> pd.DataFrame:
    """Read a stored sweep or comparison. It imports nothing that the study names.

    A warning says if the sweep is unfinished, or if one of its files is damaged.

    Args:
        path: the folder that was given to `sweep` or `compare` as `out`.

    Returns:
        The table that the call returns, in the grid's order. Its `attrs["manifest"]` has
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
        what, units = ("comparison", "points") if comparisons.is_comparison(manifest) else ("sweep", "runs")
        warnings.warn(f"the {what} in {path} is unfinished: {missing:,} {units} are missing", stacklevel=2)
    frame = to_frame(tables or [schema_of(manifest).empty_table()], manifest["points"], manifest)
    frame.attrs["manifest"] = {name: value for name, value in manifest.items() if name != "points"}
    return frame
