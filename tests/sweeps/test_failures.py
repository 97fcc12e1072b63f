"""Whatever stops a sweep, finished work survives, and a rerun gives every run exactly once."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.sweeps.cluster import workers_at
from bib_jax.sweeps.study import read_study
from tests.helpers import LOOPBACK, ROOT
from tests.sweeps.test_store import contents, parts
from tests.sweeps.test_sweep import same

STUDY = """
horizon = 4000
runs = 600
environment = { kind = "improvable_arms", means = [0.5, 0.4, 0.1] }
agent = { kind = "ucb" }
schedule = { times = [5, 20] }
sweep = { "environment.sigma" = [1, 2] }
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.toml"
    path.write_text(STUDY)
    return path


def sweep(study, **options):
    return bib.sweep(**read_study(study).sweep_arguments(), **options)


@contextlib.contextmanager
def running(study, out, chunk_runs=20, first="pass"):
    code = f"import resource; {first}; from bib_jax.cli import main; main()"
    command = [sys.executable, "-c", code, "run", study, "--out", out, "--chunk-runs", str(chunk_runs)]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_parts(folder, count):
    deadline = time.monotonic() + 120
    while len(parts(folder)) < count:
        assert time.monotonic() < deadline, "the sweep stored nothing"
        time.sleep(0.01)


def assert_complete(study, folder):
    same(bib.load(folder), sweep(study))
    assert len(pd.read_parquet(folder)) == 1200


def assert_resumes(study, folder):
    finished = {path.name: path.read_bytes() for path in parts(folder)}
    assert 0 < len(pd.read_parquet(folder)) < 1200
    sweep(study, out=folder)
    assert finished.items() <= contents(folder).items()
    assert_complete(study, folder)


@pytest.mark.crossing("failures")
@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_sweep_resumes(number, study, tmp_path):
    with running(study, tmp_path) as process:
        wait_for_parts(tmp_path, 3)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode != 0
    assert_resumes(study, tmp_path)


@pytest.mark.crossing("failures")
def test_a_full_disk_stops_the_sweep_cleanly(study, tmp_path):
    sweep(study, out=tmp_path, shard=(0, 10))
    # Room for the manifest, but only for the start of a part.
    with running(
        study, tmp_path, 1200, "resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))"
    ) as process:
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert "finished runs are kept" in errors
    assert "Traceback" not in errors
    assert not list(tmp_path.glob("_writing*"))
    assert_resumes(study, tmp_path)


@pytest.mark.crossing("failures")
def test_two_writers_store_each_run_once(study, tmp_path):
    with running(study, tmp_path, 20) as first, running(study, tmp_path, 33) as second:
        assert [first.wait(180), second.wait(180)] == [0, 0]
    assert_complete(study, tmp_path)


@pytest.mark.crossing("failures")
def test_dask_reruns_a_killed_worker_s_chunks(study, tmp_path):
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
    ):
        victim, stored_by_then = cluster.workers[0].pid, []

        def kill_a_worker():
            wait_for_parts(tmp_path, 3)
            os.kill(victim, signal.SIGKILL)
            stored_by_then.append(len(parts(tmp_path)))

        killer = threading.Thread(target=kill_a_worker)
        killer.start()
        sweep(study, out=tmp_path, dask=cluster.scheduler_address, chunk_runs=20)
        killer.join()
        with (
            workers_at(cluster.scheduler_address) as workers,
            pytest.raises(OSError, match=r"^a chunk killed every worker that ran it.*$"),
        ):
            workers.ask(os._exit, 1)
    assert stored_by_then[0] < len(parts(tmp_path)) == 60
    assert_complete(study, tmp_path)
