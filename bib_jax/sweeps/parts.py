"""A store's Parquet files: their bytes, and telling a damaged one from one that cannot be read just now."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bib_jax.sweeps import disk
from bib_jax.sweeps.rows import axis_column, schema_of
from bib_jax.sweeps.spans import Coverage, Span, runs_in

T = TypeVar("T")

_METADATA = b"bib_jax"
_SEAL = b"bib_jax_seal"
_BLANK_SEAL = b"sha256:" + b"0" * 64
"""Parquet's checksums cover neither its footer nor its pages' headers. So the footer holds a seal: the digest
of the whole file, taken while this blank stood in its place."""


class DamagedError(Exception):
    """The file was read, and its bytes are not those that were written."""


@dataclasses.dataclass(frozen=True)
class Footer:
    """What a part says of itself: the `header` that it repeats from the manifest, and its `spans` of runs."""

    header: dict[str, Any]
    spans: list[Span]


@dataclasses.dataclass(frozen=True)
class PartFile(Footer):
    """A whole part, with a row for each run of its spans in turn."""

    rows: pa.Table

    def without(self, done: Coverage) -> "PartFile":
        """The part, less the runs that are done."""
        spans, places, first_row = [], [np.zeros(0, int)], 0
        for span in self.spans:
            for left in done.missing([span]):
                spans.append(left)
                places.append(np.arange(left.start, left.stop) - span.start + first_row)
            first_row += span.stop - span.start
        return (
            self if spans == self.spans else PartFile(self.header, spans, self.rows.take(np.hstack(places)))
        )

    def with_axes(self, axes: dict[str, str]) -> "PartFile":
        """The part with these wider types for its axes."""
        header, rows = self.header | {"axes": axes}, self.rows
        schema = schema_of(header)
        for path in axes:
            column = axis_column(rows[path].to_pylist(), schema.field(path).type)
            rows = rows.set_column(rows.column_names.index(path), path, column)
        return PartFile(header, self.spans, rows)

    def to_bytes(self) -> bytes:
        """The sealed file."""
        about = json.dumps({"header": self.header, "spans": self.spans, "sealed": True})
        rows, sink = self.rows.replace_schema_metadata({_METADATA: about}), pa.BufferOutputStream()
        with pq.ParquetWriter(sink, rows.schema, compression="zstd", write_page_checksum=True) as writer:
            writer.write_table(rows)
            writer.add_key_value_metadata({_SEAL: _BLANK_SEAL})
        blank = sink.getvalue().to_pybytes()
        return _replaced(blank, _BLANK_SEAL, _seal_of(blank))


def part_paths(folder: Path) -> list[Path]:
    """The store's parts, damaged or not, in the order of their names."""
    return [folder / name for name in disk.names_in(folder) if is_part(name)]


def is_part(name: str) -> bool:
    """Whether a file of this name is a part."""
    return name.startswith("part-") and name.endswith(".parquet")


def read_part(path: Path, columns: Sequence[str] | None = None) -> PartFile | None:
    """The part or some `columns`, with every byte checked; or None if another writer has just removed it.

    Raises:
        DamagedError: if the file is at fault.
        OSError: if the file system is, which says nothing about the file.
    """
    return disk.patiently(_read, path, lambda file: _from_bytes(file.read(), columns))


def read_footer(path: Path) -> Footer | None:
    """As `read_part`, but quick: it cannot see damage to the rows."""
    return disk.patiently(_read, path, lambda file: _footer(pq.ParquetFile(file))[0])


def _read(path: Path, parse: Callable[[IO[bytes]], T]) -> T | None:
    try:
        with path.open("rb") as file:
            return parse(file)
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        if isinstance(error, FileNotFoundError) and path.name not in os.listdir(path.parent):
            return None
        # Arrow reports bad bytes as an OSError too, but only the system's errors have a number.
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise DamagedError(path) from error


def _footer(file: pq.ParquetFile) -> tuple[Footer, bool]:
    """The footer, and whether it says that the file is sealed."""
    text = file.metadata.metadata[_METADATA]
    if text != file.schema_arrow.metadata[_METADATA]:
        raise ValueError("Parquet's and Arrow's copies of the metadata differ")
    about = json.loads(text)
    return Footer(about["header"], [Span(*span) for span in about["spans"]]), "sealed" in about


def _from_bytes(data: bytes, columns: Sequence[str] | None) -> PartFile:
    file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    footer, sealed = _footer(file)
    if sealed:
        seal = file.metadata.metadata[_SEAL]
        if seal != _seal_of(_replaced(data, seal, _BLANK_SEAL)):
            raise ValueError("the seal is broken")
    # Arrow's threads may outlive a read, and then abort a process that is ending.
    rows = file.read(columns if sealed else None, use_threads=False).replace_schema_metadata()
    if not (sealed or _is_consistent(PartFile(footer.header, footer.spans, rows))):
        raise ValueError("the rows are not those that the footer describes")
    return PartFile(footer.header, footer.spans, rows.select(columns or rows.column_names))


def _is_consistent(part: PartFile) -> bool:
    """What can be checked of a part from the first release, which has no seal."""
    span, run = runs_in(part.spans)
    return (
        part.rows.schema.equals(schema_of(part.header))
        and np.array_equal(part.rows["run"], run)
        and np.array_equal(part.rows["point"], np.array([one.point for one in part.spans])[span])
    )


def _seal_of(data: bytes) -> bytes:
    return b"sha256:" + hashlib.sha256(data).hexdigest().encode()


def _replaced(data: bytes, old: bytes, new: bytes) -> bytes:
    """The last occurrence is the footer's; a label may hold any text."""
    return new.join(data.rsplit(old, 1))
