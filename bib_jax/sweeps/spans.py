"""Ranges of runs: what is wanted, what is stored, and what is left."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bib_jax.inputs import checks


class Span(NamedTuple):
    """Runs `start` to `stop` − 1 of a point."""

    point: str
    start: int
    stop: int


def count(spans: Iterable[Span]) -> int:
    """The number of runs in the spans."""
    return sum(span.stop - span.start for span in spans)


def runs_in(spans: Sequence[Span]) -> tuple[np.ndarray, np.ndarray]:
    """For each run in turn, the index of its span and its own number."""
    index = np.repeat(np.arange(len(spans)), [span.stop - span.start for span in spans])
    return index, np.concatenate([np.arange(span.start, span.stop) for span in spans])


class Coverage:
    """A set of runs: those that are done."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._done: dict[str, list[tuple[int, int]]] = collections.defaultdict(list)
        self.add(spans)

    def add(self, spans: Iterable[Span]) -> None:
        """Count these runs as done."""
        for point, start, stop in spans:
            merged: list[tuple[int, int]] = []
            for first, end in sorted([*self._done[point], (start, stop)]):
                if merged and first <= merged[-1][1]:
                    first, end = merged[-1][0], max(end, merged.pop()[1])
                merged.append((first, end))
            self._done[point] = merged

    def overlaps(self, spans: list[Span]) -> bool:
        """Whether any run of these spans is done."""
        return self.missing(spans) != spans

    def missing(self, spans: Iterable[Span]) -> list[Span]:
        """What is left of these spans."""
        left = []
        for point, start, stop in spans:
            for first, end in [*self._done.get(point, ()), (stop, stop)]:
                if start < min(first, stop):
                    left.append(Span(point, start, min(first, stop)))
                start = max(start, end)
        return left


def checked_shard(shard: Any) -> tuple[int, int]:
    """A caller's index of a shard, and the number of shards."""
    if shard is None:
        return 0, 1
    if not (isinstance(shard, tuple | list) and len(shard) == 2):
        checks.refuse("shard", shard, "a pair (index, count)")
    shards = checks.integer("the number of shards", shard[1], 1, 10**6)
    return checks.integer("the shard's index, which counts from 0,", shard[0], 0, shards - 1), shards


def shard_of(points: Iterable[str], runs: int, index: int, shards: int) -> list[Span]:
    """Shard `index`'s slice of each point's runs, so that all shards cost the same. The slices rotate from
    point to point, in case there are fewer runs than shards."""
    slices = ((point, (index + int(point, 16)) % shards) for point in points)
    spans = (Span(point, runs * part // shards, runs * (part + 1) // shards) for point, part in slices)
    return [span for span in spans if span.start < span.stop]
