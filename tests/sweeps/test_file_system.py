"""A store on a file system that fails now and then, and whose files get damaged."""

import contextlib
import errno
import fcntl
import io
import json
import os
import shutil
import stat
import time
import warnings
from unittest import mock

import filelock
import pandas as pd
import pyarrow.parquet as pq
import pytest

import bib_jax as bib
from bib_jax.sweeps import disk
from bib_jax.sweeps.parts import DamagedError, read_part
from tests.sweeps.test_store import SIGMAS, contents, parts
from tests.sweeps.test_sweep import same, sweep

OPERATIONS = [
    *((os, name) for name in ("stat", "listdir", "mkdir", "open", "fsync", "replace", "unlink")),
    (fcntl, "flock"),
    (io, "open"),
]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(disk, "_PAUSES", (0, 0))
    monkeypatch.setattr(disk, "_LOCK_NOTICE_SECONDS", 0.001)
    monkeypatch.setattr(disk, "_LOCK_LIMIT_SECONDS", 0.2)


def small(**options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sweep(SIGMAS, **{"runs": 2, "horizon": 30, "checkpoints": 1} | options)


@contextlib.contextmanager
def failing(fails):
    """The n-th file operation raises ESTALE where `fails(n)` says "before" or "after" it takes effect."""
    done = []

    def faulty(name, real):
        def call(*arguments, **options):
            when = fails(len(done))
            done.append(name)
            result = None if when == "before" else real(*arguments, **options)
            if when == "before" or (when == "after" and name in ("replace", "unlink", "mkdir", "write")):
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return result

        return call

    def opener(real):
        def opened(*arguments, **options):
            file = real(*arguments, **options)
            file.read, file.write = faulty("read", file.read), faulty("write", file.write)
            return file

        return opened

    with pytest.MonkeyPatch.context() as patch:
        for module, name in OPERATIONS:
            real = getattr(module, name)
            patch.setattr(module, name, faulty(name, opener(real) if module is io else real))
        yield done


@pytest.mark.crossing("failures")
@pytest.mark.parametrize("kind", ["once", "from then on", "after it took effect"])
def test_an_error_at_any_file_operation_ends_with_each_run_once(kind, tmp_path):
    # A store with a sound part, its copy and a damaged one, so that every path of the writer is taken.
    start, whole = tmp_path / "start", small()
    small(out=start, runs=1, chunk_runs=1)
    sound, damaged = parts(start)
    shutil.copy(sound, start / "part-z.parquet")
    damaged.write_bytes(damaged.read_bytes()[:100])
    folder = shutil.copytree(start, tmp_path / "counted")
    with failing(lambda _: None) as operations:
        small(out=folder, collect=False)
    assert {name for _, name in OPERATIONS} | {"read", "write"} == set(operations)

    stopped = 0
    for place, name in enumerate(operations):
        if kind == "after it took effect" and name not in ("replace", "unlink", "mkdir", "write"):
            continue
        folder = shutil.copytree(start, tmp_path / str(place))
        when = "after" if kind == "after it took effect" else "before"
        last = len(operations) ** 2 if kind == "from then on" else place
        try:
            with failing(lambda n, first=place, last=last, when=when: when if first <= n <= last else None):
                small(out=folder, collect=False)
        except OSError as error:
            assert "finished runs are kept" in str(error)  # noqa: PT017
            stopped += 1
        if kind == "from then on":
            small(out=folder, collect=False)
        same(bib.load(folder), whole)
        assert [path.name for path in folder.glob("_damaged*")] == [f"_damaged-{damaged.name}"], (place, name)
    assert stopped > len(operations) / 2 if kind == "from then on" else not stopped


def test_a_flipped_bit_in_any_byte_of_a_part_is_noticed(tmp_path):
    small(out=tmp_path)
    (path,) = parts(tmp_path)
    data = path.read_bytes()
    for place in range(0, len(data), 13):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        with pytest.raises(DamagedError):
            read_part(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.pop("points"),
        lambda manifest: manifest.update(format="1"),
        lambda manifest: manifest.update(points={"a": 3}),
        lambda manifest: manifest.update(axes={"a": "b"}),
        lambda manifest: manifest.update(digest="0" * 16),
    ],
)
def test_a_malformed_manifest_is_rebuilt_from_the_parts(change, tmp_path):
    whole, before = small(out=tmp_path), contents(tmp_path)
    manifest = json.loads(before["_study.json"])
    del manifest["digest"]
    change(manifest)
    (tmp_path / "_study.json").write_text(json.dumps(manifest))
    with pytest.warns(UserWarning, match="lost or damaged"):
        assert len(bib.load(tmp_path)) == 4
    same(small(out=tmp_path), whole)
    assert contents(tmp_path) == before


def test_runs_that_were_stored_twice_heal_on_a_rerun(tmp_path):
    small(out=tmp_path / "a", runs=3)
    whole = small(out=tmp_path / "b", runs=5)
    for name in ("part-0.parquet", "part-z.parquet"):
        shutil.copy(parts(tmp_path / "a")[0], tmp_path / "b" / name)
    same(small(out=tmp_path / "b", runs=5), whole)
    assert len(pd.read_parquet(tmp_path / "b")) == 10


def test_waiting_for_the_lock_has_a_message_and_a_limit(tmp_path):
    with (
        filelock.FileLock(tmp_path / "_lock"),
        pytest.warns(UserWarning, match="waiting for another writer"),
        pytest.raises(OSError, match="its lock is held by a process"),
    ):
        sweep(SIGMAS, out=tmp_path)


@pytest.mark.quick
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_refused(code, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(OSError, match="its file system gives no locks"):
        sweep(SIGMAS, out=tmp_path)
    assert not parts(tmp_path)


def test_a_lone_writer_does_not_list_the_folder_for_each_part(tmp_path):
    listings = []
    for runs in (2, 12):
        with mock.patch.object(os, "listdir", wraps=os.listdir) as listdir:
            small(out=tmp_path / str(runs), runs=runs, chunk_runs=1)
        listings.append(listdir.call_count)
    assert len(parts(tmp_path / "12")) == 24
    assert 0 < listings[0] == listings[1]


def test_parts_are_read_without_threads_which_could_abort_the_exit(tmp_path):
    small(out=tmp_path)
    with mock.patch.object(pq.ParquetFile, "read", autospec=True, side_effect=pq.ParquetFile.read) as read:
        small(out=tmp_path)
    assert {call.kwargs.get("use_threads") for call in read.call_args_list} == {False}


def test_a_shard_deletes_only_unfinished_files_that_were_abandoned(tmp_path):
    for name, age in (("_writing-live", 60), ("_writing-dead", 86_400)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    small(out=tmp_path, shard=(0, 2))
    assert [path.name for path in tmp_path.glob("_writing*")] == ["_writing-live"]


def test_each_rename_is_followed_by_a_sync_of_the_folder(tmp_path, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: events.append("rename") or replace(*paths))
    monkeypatch.setattr(
        os, "fsync", lambda file: events.append("folder" if stat.S_ISDIR(os.fstat(file).st_mode) else "file")
    )
    small(out=tmp_path)
    assert events == ["file", "rename", "folder"] * 2


def test_a_store_from_another_machine_goes_on_with_a_warning(tmp_path, monkeypatch):
    small(out=tmp_path)
    monkeypatch.setattr("bib_jax.sweeps.machine.VERSIONS", {"jax": "99"})
    with pytest.warns(UserWarning, match="continues on cpu with jax 99"):
        assert len(sweep(SIGMAS, out=tmp_path, runs=3, horizon=30, checkpoints=1)) == 6
