"""Running chunks of work and keeping their rows, for a sweep and for a comparison alike."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from bib_jax.simulation.progress import progress
from bib_jax.sweeps import store
from bib_jax.sweeps.chunks import Workers
from bib_jax.sweeps.contents import Contents
from bib_jax.sweeps.spans import Span
from bib_jax.sweeps.writer import Writer, header_for

if TYPE_CHECKING:
    import pandas as pd


class Job:
    """Some `contents` to compute, whose rows go to the store `out` or else stay in memory.

    Making a job changes nothing on disk.
    """

    def __init__(self, contents: Contents, workers: Workers, out: str | Path | None) -> None:
        self.writer = None if out is None else Writer(out, contents, workers.machine)
        self.contents = self.writer.design if self.writer else contents
        self.header = self.writer.header if self.writer else header_for(contents, workers.machine)
        self._workers, self._tables = workers, list[pa.Table]()

    def begin(self, source: str | None, shard: list[Span] | None) -> None:
        """Create the store, or join it. Another writer may have begun it, so the header may change."""
        if self.writer:
            self.writer.begin(source, shard)
            self.header = self.writer.header

    def missing(self, spans: list[Span]) -> list[Span]:
        """Those of these runs that are not stored yet."""
        return self.writer.missing(spans) if self.writer else spans

    def run(
        self,
        description: str,
        chunks: Iterator[Any],
        total: float,
        after_each: Callable[..., None] | None = None,
    ) -> None:
        """Run chunks whose work sums to `total`. `after_each` gets each chunk, its rows and its seconds."""
        with progress(description, total) as work:
            for chunk, table, seconds in self._workers.run(chunks, work):
                if self.writer:
                    self.writer.commit(table, chunk.spans)
                    pa.default_memory_pool().release_unused()
                else:
                    self._tables.append(table)
                if after_each:
                    after_each(chunk, table, seconds)

    def collected(self) -> "pd.DataFrame":
        """All the rows of the contents."""
        return store.collected(self.writer and self.writer.folder, self._tables, self.contents, self.header)
