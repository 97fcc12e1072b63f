"""Running chunks on a Dask cluster. Only the client writes, so workers need no shared disk."""

import concurrent.futures
import contextlib
import itertools
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import pyarrow as pa

from bib_jax.simulation.progress import Progress
from bib_jax.sweeps.cards import Process, shared_out, take_share
from bib_jax.sweeps.chunks import W, Workers, run_chunk
from bib_jax.sweeps.machine import VERSIONS, Machine

T = TypeVar("T")

_CHUNKS_PER_WORKER = 2
_RETRIES = 2
_POLL_SECONDS = 0.02
_SILENCE_SECONDS = 30
"""How long a scheduler may leave a question unanswered, or be without workers."""
_RESUME = "a stored sweep keeps its finished runs, so run it again once that is mended"


@contextlib.contextmanager
def workers_at(dask: Any) -> Iterator[Workers]:
    """Those of a scheduler's address; of the caller's client, which stays open; or for None, this process."""
    if dask is None:
        yield Workers()
        return
    try:
        import distributed
    except ImportError:
        raise ValueError(
            "running on Dask needs the `dask` extra: pip install '.[dask]' in the project"
        ) from None
    if isinstance(dask, distributed.Client):
        yield DaskWorkers(dask)
        return
    try:
        client = distributed.Client(dask, set_as_default=False)
    except OSError:
        raise ConnectionError(f"no Dask scheduler answers at {dask}") from None
    try:
        yield DaskWorkers(client)
    finally:
        with contextlib.suppress(OSError):  # A lost scheduler cannot be told goodbye.
            client.close(timeout=2)


class DaskWorkers(Workers):
    """A client's workers, which must have one kind of device and the client's versions."""

    def __init__(self, client: Any) -> None:
        self._client = client
        with self._scheduler():  # Before anything starts JAX on a worker.
            processes = client.run(Process.here, on_error="ignore").values()
            client.run(take_share, shared_out(processes), on_error="ignore")
        super().__init__()
        # The client's versions, since it decides what a point means. Its own device does not matter.
        self.machine = self.machine._replace(versions=VERSIONS)
        with self._scheduler():
            machines = client.run(Machine.here, on_error="ignore")
        for machine in machines.values():
            self.machine.require_equal(machine)

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._result(self._first_finished([self._submit(function, *arguments)]))

    def run(self, chunks: Iterator[W], work: Progress) -> Iterator[tuple[W, pa.Table, float]]:
        """The scheduler tries a failed chunk again, and gives a lost worker's chunks to others."""
        running: dict[Any, W] = {}
        try:
            while True:
                room = _CHUNKS_PER_WORKER * max(self.count(), 1) - len(running)
                for chunk in itertools.islice(chunks, max(room, 0)):
                    running[self._submit(run_chunk, chunk)] = chunk
                if not running:
                    return
                finished = self._first_finished(running)
                chunk, (table, seconds) = running.pop(finished), self._result(finished)
                work(work.done + chunk.work)
                yield chunk, table, seconds
        finally:
            for future in running:
                future.release()

    def count(self) -> int:
        with self._scheduler():
            return len(self._client.nthreads(callback_timeout=_SILENCE_SECONDS))

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._scheduler():
            return self._client.submit(function, *arguments, pure=False, retries=_RETRIES)

    def _first_finished(self, futures: Collection[Any]) -> Any:
        """Dask's own ways to wait have no end if there are no workers."""
        counted = had_workers = time.monotonic()
        while not (finished := [future for future in futures if future.done()]):
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - counted > 1:
                counted = time.monotonic()
                had_workers = counted if self.count() else had_workers
                if counted - had_workers > self._patience():
                    self._stop_unless_workers_are_queued()
        return finished[0]

    def _patience(self) -> float:
        import dask

        chosen = dask.config.get("distributed.scheduler.no-workers-timeout", None)
        return dask.utils.parse_timedelta(chosen or _SILENCE_SECONDS)

    def _stop_unless_workers_are_queued(self) -> None:
        if not getattr(self._client.cluster, "plan", None):
            raise self._no_workers()
        warnings.warn("the Dask cluster has asked for workers, and the sweep waits for them", stacklevel=1)

    def _no_workers(self) -> TimeoutError:
        return TimeoutError(f"the Dask scheduler has had no workers for too long; {_RESUME}")

    def _result(self, future: Any) -> Any:
        import distributed

        with self._scheduler():
            error = future.exception()
            if error is None:
                try:
                    return future.result()
                except distributed.scheduler.NoWorkerError as lost:  # Its worker left before we fetched it.
                    error = lost
        if isinstance(error, ValueError):  # Bad input, as it would be reported without Dask.
            raise error
        if isinstance(error, distributed.scheduler.NoWorkerError):  # Dask's own timeout fails waiting tasks.
            raise self._no_workers() from error
        if isinstance(error, distributed.KilledWorker):
            cause = "killed every worker that ran it, perhaps for lack of memory: try fewer runs in a chunk"
        else:
            cause = f"failed on the workers with {error!r}"
        raise ChildProcessError(f"a chunk {cause}; {_RESUME}") from error

    @contextlib.contextmanager
    def _scheduler(self) -> Iterator[None]:
        """A lost scheduler shows up in many ways, depending on what the client was doing."""
        try:
            yield
        except Exception as error:
            lost = isinstance(error, OSError | concurrent.futures.CancelledError)
            if lost or self._client.status != "running":
                raise ConnectionError(f"the Dask scheduler was lost; {_RESUME}") from error
            raise
