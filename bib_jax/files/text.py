"""From a path to bytes, and from bytes to text."""

from pathlib import Path

from bib_jax.inputs import limits

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def read_bytes(path: Path) -> bytes:
    """A file within the limit of size."""
    try:
        with path.open("rb") as file:  # A pipe has no size until it has been read.
            fits = path.stat().st_size <= limits.MAX_FILE_BYTES
            data = file.read(limits.MAX_FILE_BYTES + 1) if fits else b""
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if not fits or len(data) > limits.MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {limits.MAX_FILE_BYTES // 2**20} MiB")
    return data


def encoding_of(data: bytes) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a mark."""
    import chardet  # Late, so that a machine without it can still simulate.

    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def decoded(data: bytes, path: Path) -> str:
    """As text, with `\\n` for any line end."""
    if "\0" in (text := data.decode(encoding_of(data), errors="replace")):
        raise ValueError(f"{path} is not a text file; from a spreadsheet, save it as CSV or .xlsx")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def read_text(path: Path) -> str:
    """A text file, as `decoded` gives it."""
    return decoded(read_bytes(path), path)
