"""The order of an LLVM function's instructions: its branches, its loops, and work that is spread out."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

_UNFENCED = 8
"""Of the spread lines that can serve as fences, one in so many does."""


class Blocks:
    """Lines of IR. A finished branch or loop counts as one line, so that nothing is spread into it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names = itertools.count()
        self._results: dict[str, str] = {}
        """Lines that can serve as fences, each with its result as an operand."""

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

    def either(self, flag: str, if_set: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Two branches, each written by a function."""
        first, second, after = self._label(), self._label(), self._label()
        self._lines.append(f"br i1 {flag}, label %{first}, label %{second}")
        for label, write in ((first, if_set), (second, otherwise)):
            self._lines.append(f"{label}:")
            write()
            self._lines.append(f"br label %{after}")
        self._close(first, after)

    def interleave(self, spread: Sequence[Callable[[], None]], main: Callable[[], None]) -> None:
        """Put what the `spread` functions write evenly among what `main` writes. None may need another.

        A processor looks only a little way ahead, so while it waits it can do only work that is near.
        """
        edges = [len(self._lines)]
        for write in (*spread, main):
            write()
            edges.append(len(self._lines))
        lines, (*counts, mains) = self._lines[edges[0] :], np.diff(edges).tolist()
        # LLVM's scheduler would undo the order, but it moves nothing past a fake use.
        for at in [at for at in range(sum(counts)) if lines[at] in self._results][::-_UNFENCED]:
            lines[at] += f"\ncall void (...) @llvm.fake.use({self._results[lines[at]]})"
        # One function at a time needs fewer registers, but then `main` must be long enough to fill its waits.
        counts = counts if sum(counts) > mains else [sum(counts)]
        places = np.concatenate([np.linspace(0, 1, count) for count in (*counts, mains)])
        self._lines[edges[0] :] = [lines[at] for at in np.argsort(places, kind="stable")]
