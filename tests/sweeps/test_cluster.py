"""Dask's failures. The workers here are threads; test_failures.py kills real ones."""

import itertools
import os
import threading

import pytest

from bib_jax.sweeps import cards, chunks, cluster, queue, run
from bib_jax.sweeps.machine import Machine
from tests.helpers import LOOPBACK
from tests.sweeps.test_store import SIGMAS, parts
from tests.sweeps.test_sweep import same, sweep

distributed = pytest.importorskip("distributed")


def threads(workers):
    return distributed.LocalCluster(
        n_workers=workers, threads_per_worker=1, processes=False, protocol="tcp://", **LOOPBACK
    )


@pytest.fixture(scope="module")
def address():
    with threads(1) as local:
        yield local.scheduler_address


def failing_at(calls, monkeypatch):
    start, call = chunks.Execution, itertools.count()
    monkeypatch.setattr(chunks, "Execution", lambda batch: 1 / 0 if next(call) in calls else start(batch))


def test_a_failed_chunk_is_tried_again(address, monkeypatch):
    whole = sweep(SIGMAS)
    failing_at({0, 1}, monkeypatch)
    same(sweep(SIGMAS, dask=address), whole)


def test_a_chunk_that_keeps_failing_is_one_line(address, monkeypatch):
    failing_at(range(99), monkeypatch)
    with pytest.raises(OSError, match=r"^a chunk failed on the workers with ZeroDivisionError.*$"):
        sweep(SIGMAS, dask=address)


def test_workers_with_other_versions_are_refused(address, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "VERSIONS", {"jax": "99"})
    with pytest.raises(ValueError, match="every Dask worker must be a cpu with jax 99, but one is"):
        sweep(SIGMAS, dask=address, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_workers_device_sizes_the_chunks_and_is_recorded(address, monkeypatch, tmp_path):
    def on_a_worker(there, here):
        return lambda: here if threading.current_thread() is threading.main_thread() else there

    monkeypatch.setattr("bib_jax.simulation.batch.usable_cores", on_a_worker(4, 1))
    gpu = type("Device", (), {"device_kind": "H100"})
    monkeypatch.setattr("bib_jax.sweeps.machine.local_devices", on_a_worker([gpu], queue.local_devices()))
    table = sweep({}, dask=address, out=tmp_path, runs=4 * 1024)
    assert len(parts(tmp_path)) == 1
    assert set(table["device"]) == {"H100"} != {Machine.here().device}


def test_each_worker_gets_its_own_cards():
    def shares(*workers):
        processes = [cards.Process(host, at, tuple(seen)) for at, (host, seen) in enumerate(workers)]
        variables = cards.shared_out(processes)
        return [tuple(variables.get(process, {}).values()) for process in processes]

    assert shares(("a", "01"), ("a", "01"), ("b", "01")) == [("0",), ("1",), ()]
    assert shares(("a", "4567"), ("a", "4567")) == [("4,6",), ("5,7",)]
    assert shares(*[("a", "01")] * 3) == [("0", "0.375"), ("1",), ("0", "0.375")]
    assert shares(("a", "0"), ("a", "1"), ("b", ""), ("b", "")) == [()] * 4


def test_real_workers_take_their_cards():
    options = {"n_workers": 2, "threads_per_worker": 1, "env": {"CUDA_VISIBLE_DEVICES": "2,3"}}
    with distributed.LocalCluster(**options, **LOOPBACK) as local, distributed.Client(local) as client:
        cluster.DaskWorkers(client)
        assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["2", "3"]


def test_a_long_sweep_says_so_before_its_first_chunk(address, monkeypatch):
    monkeypatch.setattr(run, "_WORTH_TIMING", 0)
    monkeypatch.setattr(run, "LONG_SECONDS", 0)
    with pytest.warns(UserWarning, match="this sweep will take about"):
        sweep(SIGMAS, dask=address)


def test_no_workers_is_one_line(monkeypatch):
    monkeypatch.setattr(cluster, "_SILENCE_SECONDS", 0.5)
    with threads(0) as local, pytest.raises(OSError, match=r"^the Dask scheduler has had no workers.*$"):
        sweep(SIGMAS, dask=local.scheduler_address)


def test_dask_s_own_limit_on_waiting_is_one_line_and_the_sweep_resumes(monkeypatch, tmp_path):
    waits = {"scheduler.no-workers-timeout": "200ms", "comm.timeouts.connect": "3s"}
    limit = distributed.client.dask.config.set({f"distributed.{name}": wait for name, wait in waits.items()})
    with limit, threads(1) as local, monkeypatch.context() as patch:
        patch.setattr(queue.Queue, "took", lambda *_: local.scale(0))
        with pytest.raises(OSError, match=r"^the Dask scheduler has had no workers.*$") as error:
            sweep(SIGMAS, dask=local.scheduler_address, out=tmp_path, chunk_runs=1)
    assert isinstance(error.value.__cause__, distributed.scheduler.NoWorkerError)
    same(sweep(SIGMAS, out=tmp_path), sweep(SIGMAS))


def test_a_lost_scheduler_is_one_line_and_loses_nothing(monkeypatch, tmp_path):
    with threads(1) as local, monkeypatch.context() as patch:
        patch.setattr(cluster, "_SILENCE_SECONDS", 1)
        patch.setattr(queue.Queue, "took", lambda *_: local.close())
        with pytest.raises(OSError, match=r"^the Dask scheduler was lost.*$"):
            sweep(SIGMAS, dask=local.scheduler_address, out=tmp_path, chunk_runs=2)
    assert 0 < len(parts(tmp_path)) < 10
    same(sweep(SIGMAS, out=tmp_path), sweep(SIGMAS))
