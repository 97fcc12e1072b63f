"""File operations for a folder that many machines share.

A network file system fails now and then for a moment. So each operation is tried again, and one that keeps
failing raises: an error is never taken to mean that a file is absent.
"""

import contextlib
import errno
import os
import stat
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import filelock

T = TypeVar("T")

_PAUSES = (0.1, 0.5, 2.0)
"""Seconds between the tries of an operation."""
_LOCK_NOTICE_SECONDS = 5.0
_LOCK_LIMIT_SECONDS = 60.0
_UNFINISHED = "_writing-"
_ABANDONED_SECONDS = 3600
"""No write takes this long, so an older unfinished file has lost its writer."""


def patiently(operation: Callable[..., T], *arguments: Any) -> T:
    """Call an operation that is safe to repeat, with a few more tries if the file system fails."""
    for pause in _PAUSES:
        with contextlib.suppress(OSError):
            return operation(*arguments)
        time.sleep(pause)
    return operation(*arguments)


def is_folder(path: Path) -> bool:
    """As `Path.is_dir`, which would hide an error."""

    def attempt() -> bool:
        try:
            return stat.S_ISDIR(path.stat().st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return False

    return patiently(attempt)


def names_in(folder: Path) -> list[str]:
    """The folder's entries, in order. `Path.glob` would hide an error, and return too few."""
    return sorted(patiently(os.listdir, folder))


def read_if_there(path: Path) -> bytes | None:
    """A file's bytes, or None if there is no such file."""

    def attempt() -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    return patiently(attempt)


def write(path: Path, data: bytes) -> None:
    """Put the whole file in place or nothing, so that it survives a power cut."""

    def attempt() -> None:
        unfinished = path.with_name(_UNFINISHED + uuid.uuid4().hex)
        try:
            with unfinished.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    patiently(attempt)
    patiently(_sync, path.parent)


def rename(path: Path, name: str) -> None:
    """Give a file another name in its folder, unless another writer has moved it already."""
    with contextlib.suppress(FileNotFoundError):
        patiently(path.replace, path.with_name(name))
    patiently(_sync, path.parent)


def remove(path: Path) -> None:
    """Delete a file, unless another writer has done so already."""
    patiently(lambda: path.unlink(missing_ok=True))
    patiently(_sync, path.parent)


def create(folder: Path) -> None:
    """Make the folder if it is new, and clear away what killed writers left in it long ago."""
    patiently(lambda: folder.mkdir(parents=True, exist_ok=True))
    for name in names_in(folder):
        with contextlib.suppress(OSError):  # Such a file does no harm, and its writer may just have moved it.
            if name.startswith(_UNFINISHED) and time.time() - _modified(folder / name) > _ABANDONED_SECONDS:
                (folder / name).unlink()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock. Busy writers are waited for, but not one that has stopped writing."""
    # A lock that is a mere file would outlive a killed writer, and would not exclude a real lock.
    lock = filelock.FileLock(folder / "_lock", fallback_to_soft=False)

    def acquired() -> bool:
        try:
            lock.acquire(timeout=_LOCK_NOTICE_SECONDS)
        except filelock.Timeout:
            return False
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK):
                raise OSError(error.errno, "its file system gives no locks, which a store needs") from None
            raise
        return lock.is_locked

    last_change, deadline = None, 0.0
    while not patiently(acquired):
        if last_change is None:
            warnings.warn(f"waiting for another writer to release {lock.lock_file}", stacklevel=2)
        if (change := patiently(_modified, folder)) != last_change:
            last_change, deadline = change, time.monotonic() + _LOCK_LIMIT_SECONDS - _LOCK_NOTICE_SECONDS
        if time.monotonic() > deadline:
            stuck = f"its lock is held by a process that has written nothing for {_LOCK_LIMIT_SECONDS:g} s"
            raise TimeoutError(errno.ETIMEDOUT, f"{stuck}, perhaps a suspended job")
    try:
        yield
    finally:
        patiently(lock.release)


def _modified(path: Path) -> float:
    return path.stat().st_mtime


def _sync(folder: Path) -> None:
    """A rename lasts only once the folder itself is on the disk."""
    if os.name == "nt":  # Windows cannot open a folder.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have no such operation.
            raise
    finally:
        os.close(descriptor)
