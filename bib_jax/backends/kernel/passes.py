"""The switch for the compiler's passes. A pass only makes a kernel faster, and changes no result.

To add one:

1. Write a function that returns None where it has nothing to do, and mark it `@compiler_pass`. If it
   rewrites a `Loop`, put it in `loop_passes.py` and in `LOOP_PASSES`. `print(loop)` shows its input.
2. In `FIRES_FOR`, in `tests/backends/test_passes.py`, name an agent for which it fires. That file and the
   random loops of `test_programs.py` check that it changes no result.
3. Give it a row in `docs/contributing.md`.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
PASSES: list[str] = []
_switches = contextvars.ContextVar[tuple[tuple[str, ...], set[str]]]("switches")


def compiler_pass(function: Callable[P, T | None]) -> Callable[P, T | None]:
    """While it is switched off, the function returns None."""
    PASSES.append(function.__name__)

    @functools.wraps(function)
    def switched(*arguments: P.args, **options: P.kwargs) -> T | None:
        off, fired = _switches.get(((), set()))
        result = None if function.__name__ in off else function(*arguments, **options)
        if result is not None:
            fired.add(function.__name__)
        return result

    return switched


@contextlib.contextmanager
def without(*names: str) -> Iterator[set[str]]:
    """Kernels that this thread traces inside lack these passes. It yields the names of those that fire."""
    if unknown := set(names) - set(PASSES):
        raise ValueError(f"there is no pass {unknown.pop()!r}; the passes are {', '.join(PASSES)}")
    token = _switches.set((names, fired := set[str]()))
    try:
        yield fired
    finally:
        _switches.reset(token)
