"""The order of an LLVM function's instructions: its branches, its loops, and work that is spread out."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

_BARRIER_EVERY = 8
"""A scheduling barrier is inserted after every eighth eligible instruction."""


class Blocks:
    """Lines of IR. A finished branch or loop counts as one line, so that nothing is spread into it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names = itertools.count()
        self._results: dict[str, str] = {}
        """The instructions that are eligible for a barrier, each with its result as an operand."""

    def put(self, instruction: str) -> str:
        """Write an instruction, and return the name of its result."""
        name = f"%v{next(self._names)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _label(self) -> str:
        return f"b{next(self._names)}"

    def _close(self, first_label: str, after: str) -> None:
        first = self._lines.index(f"{first_label}:") - 1
        self._lines[first:] = ["\n".join([*self._lines[first:], f"{after}:"])]

    def loop_start(self) -> str:
        label = self._label()
        self._lines += [f"br label %{label}", f"{label}:"]
        return label

    @contextlib.contextmanager
    def only_if(self, flag: str, then_to: str | None = None) -> Iterator[None]:
        """What is written inside runs if the scalar `flag` is set, and may then go back to a `loop_start`."""
        inside, after = self._label(), self._label()
        self._lines += [f"br i1 {flag}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self._lines.append(f"br label %{then_to or after}")
        self._close(then_to or inside, after)

    def interleave(self, spread: Sequence[Callable[[], None]], main: Callable[[], None]) -> None:
        """Mix the instructions of the `spread` functions evenly into those of `main`. All are independent.

        A processor looks only a little way ahead, so while it waits it can do only work that is near.
        """
        edges = [len(self._lines)]
        for write in (*spread, main):
            write()
            edges.append(len(self._lines))
        lines, (*counts, mains) = self._lines[edges[0] :], np.diff(edges).tolist()
        # LLVM's scheduler would undo the order, but it moves nothing past a fake use.
        for at in [at for at in range(sum(counts)) if lines[at] in self._results][::-_BARRIER_EVERY]:
            lines[at] += f"\ncall void (...) @llvm.fake.use({self._results[lines[at]]})"
        # One function at a time needs fewer registers, but then `main` must be long enough to fill its waits.
        counts = counts if sum(counts) > mains else [sum(counts)]
        places = np.concatenate([np.linspace(0, 1, count) for count in (*counts, mains)])
        self._lines[edges[0] :] = [lines[at] for at in np.argsort(places, kind="stable")]
