"""A store's manifest: the study that it holds, and the runs that are planned."""

import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

from bib_jax.sweeps import disk
from bib_jax.sweeps.contents import digest
from bib_jax.sweeps.parts import DamagedError, part_paths, read_part
from bib_jax.sweeps.releases import release_of
from bib_jax.sweeps.rows import schema_of

FORMAT = 2
"""The latest that this release reads. A sweep is stored in format 1, and a comparison in 2."""
MANIFEST = "_study.json"
_FIELDS = {
    "format": int,
    "study": dict,
    "axes": dict,
    "engine": str,
    "device": str,
    "versions": dict,
    "points": dict,
}


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest. If it is lost or damaged, what a part repeats of it, with no points; or else None."""
    names = disk.names_in(folder)
    manifest = _parsed(disk.patiently((folder / MANIFEST).read_bytes), folder) if MANIFEST in names else None
    if manifest:
        return manifest
    headers = []
    for path in part_paths(folder):
        with contextlib.suppress(DamagedError):
            headers += [part.header] if (part := read_part(path)) else []
    if not headers:
        return None
    _check_format(headers[0], folder)
    warnings.warn(
        f"{folder / MANIFEST} is lost or damaged, so the study is taken from the parts; "
        "running the sweep again restores it",
        stacklevel=1,
    )
    return min(headers, key=release_of) | {"points": {}}


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Store the manifest with a digest of its content."""
    disk.write(folder / MANIFEST, json.dumps(manifest | {"digest": digest(manifest)}, indent=1).encode())


def check_belongs(path: Path, header: dict[str, Any], manifest: dict[str, Any]) -> None:
    """Refuse a part that was copied in from another study's store."""
    if digest([header["study"], header["engine"]]) != digest([manifest["study"], manifest["engine"]]):
        raise ValueError(f"{path} holds runs of another study; move it out of the folder")


def _parsed(data: bytes, folder: Path) -> dict[str, Any] | None:
    """None if it is damaged. A manifest from the first release has no digest."""
    try:
        manifest = dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        return None
    _check_format(manifest, folder)
    stored = manifest.pop("digest", None)
    return manifest if stored in (None, digest(manifest)) and _is_well_formed(manifest) else None


def _is_well_formed(manifest: dict[str, Any]) -> bool:
    try:
        schema_of(manifest)
        release_of(manifest)
        return all(isinstance(manifest[name], kind) for name, kind in _FIELDS.items()) and all(
            isinstance(entry["runs"], int) for entry in manifest["points"].values()
        )
    except (KeyError, TypeError, AttributeError, ValueError):
        return False


def _check_format(header: dict[str, Any], folder: Path) -> None:
    if isinstance(header.get("format"), int) and header["format"] > FORMAT:
        raise ValueError(
            f"{folder} has store format {header['format']}, but this reads up to {FORMAT}; upgrade bib_jax"
        )
