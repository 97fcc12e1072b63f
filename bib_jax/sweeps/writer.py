"""Writing a store, so that any number of writers, killed at any moment, store each run exactly once.

Every change is made under a lock, after a look at what others have stored.
"""

import contextlib
import textwrap
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from bib_jax.sweeps import disk, rows
from bib_jax.sweeps.contents import Contents, digest
from bib_jax.sweeps.machine import Machine
from bib_jax.sweeps.manifest import MANIFEST, check_belongs, read_manifest, write_manifest
from bib_jax.sweeps.parts import DamagedError, Footer, PartFile, is_part, part_paths, read_footer, read_part
from bib_jax.sweeps.resuming import Maker, Record, checked_record
from bib_jax.sweeps.spans import Coverage, Span

_LATEST = "_latest"
"""A file with the name of the latest part. While that is its own, a writer need not list the folder."""
_GROWING = ("axes", "defaults")
"""What a later call may add to."""


def header_for(design: Contents, machine: Machine, manifest: dict[str, Any] | None = None) -> dict[str, Any]:
    """What the manifest and every part say about the sweep, given what is stored already."""
    known = manifest["axes"] if manifest else {}

    def kind(path: str) -> str:
        return rows.axis_type(
            (point.labels[path] for point in design.points), *[known[path]] if known else []
        )

    return {
        **design.method(manifest),
        "study": design.identity,
        "axes": {path: kind(path) for path in known or design.points[0].labels},
        **machine._asdict(),
        "defaults": (manifest or {}).get("defaults", {}) | design.defaults,
    }


class Writer:
    """A store for one design. Make one, `check` it, and then `begin`, which is the first change on disk.

    Attributes:
        design: the design, under the names that this store knows it by.
        header: what this writer's parts will say.
    """

    def __init__(self, folder: str | Path, design: Contents, machine: Machine) -> None:
        self.folder, self._machine = Path(folder), machine
        self._coverage, self._seen = Coverage(), set[str]()
        self._last_commit: bytes | None = None
        with self._explained():
            self._exists = disk.is_folder(self.folder)
            if not self._exists and disk.patiently(self.folder.exists):
                raise ValueError(f"{self.folder} is a file; give a folder to store the sweep in")
            manifest = read_manifest(self.folder) if self._exists else None
            self.design = design.as_stored(manifest) if manifest else design
            self.header = self._header_beside(manifest)
        self._manifest, self._record = manifest, Record()
        if manifest and (began := Machine(manifest["device"], manifest["versions"])) != machine:
            warnings.warn(
                f"this sweep began on {began}, and continues on {machine}; "
                "their runs agree in law, but perhaps not bit for bit",
                stacklevel=2,
            )

    def check(self, maker: Maker) -> None:
        """Refuse to reuse, or to add to, runs that other code has made."""
        lacking = self.missing([Span(point.id, 0, self.design.runs) for point in self.design.points])
        growing = {span.point for span in lacking}
        with self._explained():
            self._record = checked_record(self.design, maker, self._manifest, self.folder, growing)

    def missing(self, spans: list[Span]) -> list[Span]:
        """What the store still lacks of these spans."""
        with self._explained():
            return self._missing(spans)

    def begin(self, source: str | None, share: list[Span] | None) -> None:
        """Record the plan, and mend the parts. A shard checks whole only those with runs of its `share`."""
        with self._explained():
            disk.create(self.folder)
            self._exists = True
            with disk.locked(self.folder):
                self._record_plan(source)
            self._coverage, self._seen, self._last_commit = Coverage(), set(), None
            own, sound = Coverage(share or ()), Coverage()
            for path in part_paths(self.folder):
                # Reading needs no lock, so other writers wait only while a part is changed.
                if (share is None or self._concerns(path, own)) and not self._is_sound(path, sound):
                    with disk.locked(self.folder):
                        self._mend(path, sound)

    def commit(self, table: pa.Table, spans: list[Span]) -> None:
        """Store the rows of these spans, less any that another writer has stored meanwhile."""
        with self._explained(), disk.locked(self.folder):
            if self._missing(spans):
                part = PartFile(self.header, spans, table).without(self._coverage)
                name = f"part-{uuid.uuid4().hex}.parquet"
                disk.patiently((self.folder / _LATEST).write_bytes, name.encode())
                disk.write(self.folder / name, part.to_bytes())
                self._coverage.add(part.spans)
                self._seen.add(name)
                self._last_commit = name.encode()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"{error.strerror or error}" + (f" ({error.filename})" if error.filename else "")
            advice = "finished runs are kept, so run the same sweep again once that is mended"
            raise OSError(error.errno, f"cannot write to {self.folder}: {cause}; {advice}") from None

    def _missing(self, spans: list[Span]) -> list[Span]:
        is_current = self._last_commit and disk.read_if_there(self.folder / _LATEST) == self._last_commit
        names = set(disk.names_in(self.folder)) - self._seen if self._exists and not is_current else ()
        for name in filter(is_part, names):
            with contextlib.suppress(DamagedError):
                if footer := read_footer(self.folder / name):
                    self._coverage.add(footer.spans)
                    self._seen.add(name)
        return self._coverage.missing(spans)

    def _header_beside(self, manifest: dict[str, Any] | None) -> dict[str, Any]:
        """The header, once it is sure that the folder holds this study or nothing."""
        if manifest is None:
            names = disk.names_in(self.folder) if self._exists else []
            # Another writer may be starting now, so its parts do not count as foreign.
            for name in names:
                if not (name.startswith(("_", ".")) or (is_part(name) and MANIFEST in names)):
                    raise ValueError(
                        f"{self.folder} holds other files, such as {name}; give a new or empty folder"
                    )
        else:
            ours, stored = self.design.identity, manifest["study"]
            for name in ["comparison", "axes", *ours, *stored]:
                if digest(ours.get(name)) != digest(stored.get(name)):
                    difference = _difference(name, stored.get(name), ours.get(name))
                    raise ValueError(
                        f"{self.folder} holds another study: its {difference}; give a new folder"
                    )
        return header_for(self.design, self._machine, manifest)

    def _record_plan(self, source: str | None) -> None:
        stored = read_manifest(self.folder)
        self.header = self._header_beside(stored)
        self._record.check_traces(stored, self.folder)  # Another writer may have begun meanwhile.
        manifest = self.header | (stored or {"points": {}}) | {name: self.header[name] for name in _GROWING}
        for point in self.design.points:
            entry = manifest["points"].setdefault(point.id, {"labels": point.labels, "runs": 0})
            entry |= {"runs": max(entry["runs"], self.design.runs)} | point.facts
        for name, mark in self._record.marks.items():
            manifest["points"][name]["mark"] = mark
        if self._record.traces:
            manifest["traces"] = manifest.get("traces", {}) | self._record.traces
        write_manifest(self.folder, manifest | ({"source": source} if source else {}))

    def _is_sound(self, path: Path, sound: Coverage) -> bool:
        """Whether a part needs no mending. `sound` has the runs of the parts before it, and gains its own."""
        try:
            part = read_part(path)
        except DamagedError:
            return False
        if part:
            check_belongs(path, part.header, self.header)
            if sound.overlaps(part.spans) or self._is_outgrown(part):
                return False
            sound.add(part.spans)
        return True

    def _concerns(self, path: Path, share: Coverage) -> bool:
        """Whether a shard must read this part whole."""
        try:
            footer = read_footer(path)
        except DamagedError:
            return True
        return footer is not None and (share.overlaps(footer.spans) or self._is_outgrown(footer))

    def _mend(self, path: Path, sound: Coverage) -> None:
        try:
            part = read_part(path)
        except DamagedError:
            disk.rename(path, f"_damaged-{path.name}")
            warnings.warn(
                f"{path} was damaged; it is set aside, and its runs will be made again", stacklevel=2
            )
            return
        if part is None:
            return
        # Of two parts with the same run, the first by name keeps it, so writers never both give it up.
        kept = part.without(sound)
        if kept.spans:
            disk.write(path, kept.with_axes(self._axes_with(part)).to_bytes())
            sound.add(kept.spans)
        else:
            disk.remove(path)
        if kept is not part:
            warnings.warn(f"{path} repeated runs of another part; each is now stored once", stacklevel=2)

    def _is_outgrown(self, part: Footer) -> bool:
        return self._axes_with(part) != part.header["axes"]

    def _axes_with(self, part: Footer) -> dict[str, str]:
        """The types that hold both the part's labels and this design's. All parts share one schema."""
        ours = self.header["axes"]
        return {
            path: rows.axis_type((), kind, ours.get(path, kind)) for path, kind in part.header["axes"].items()
        }


def _difference(name: str, stored: Any, ours: Any) -> str:
    """Two descriptions of one kind of part are told apart by the fields that differ."""
    if (
        all(isinstance(one, dict) and "kind" in one for one in (stored, ours))
        and stored["kind"] == ours["kind"]
    ):
        fields = [field for field in stored | ours if digest(stored.get(field)) != digest(ours.get(field))]
        return ", and its ".join(
            _difference(f"{name}.{field}", *(one.get(field, "its default") for one in (stored, ours)))
            for field in fields
        )
    was, now = (textwrap.shorten(str(one), 120) for one in (stored, ours))
    return f"{name} is {was}, not {now}" if was != now else f"{name} differs, further into {was}"
