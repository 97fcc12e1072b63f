"""Following long work: a bar in a terminal, and anywhere a warning if it will take over ten minutes.

The forecast comes from the pace of the first seconds, so it holds for any agent, back end and machine.
"""

import contextlib
import contextvars
import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import rich.console
import rich.progress

T = TypeVar("T")
LONG_SECONDS = 600.0
_EVIDENCE_SECONDS = 2.0
"""A forecast needs this much work behind it."""
_PATIENCE_SECONDS = 1.0
_UNITS = {"years": 365.25 * 86400, "days": 86400, "hours": 3600, "minutes": 60}

_current: contextvars.ContextVar["Progress | None"] = contextvars.ContextVar("progress", default=None)


class Progress:
    """How much of some work is done, out of `total`, and how long the rest will take.

    Call it with the amount done so far, or do each piece of the work inside `part`.
    """

    def __init__(self, description: str, total: float, parent: "Progress | None") -> None:
        self.description, self.total, self.done = description, total, 0.0
        self._parent = parent
        self._root: Progress = parent._root if parent else self
        self._part = (0.0, 0.0)
        self._busy, self._since = 0.0, time.perf_counter()
        # Only the root uses these.
        self._compiled_at, self._warned, self._advice = -math.inf, False, ""
        self._draw: Callable[[float], None] = lambda share: None

    def __call__(self, done: float) -> None:
        if (done := min(done, self.total)) <= self.done:  # A total may be only an estimate.
            return
        now = time.perf_counter()
        # Compiling is done once, so it says nothing about the pace.
        self._busy += max(now - max(self._since, self._root._compiled_at), 0)
        self.done, self._since = done, now
        self._draw(done / self.total)
        if self._parent:  # The whole goes first, so that its forecast is the one that is told.
            start, size = self._parent._part
            self._parent(start + size * done / self.total)
        if (left := self.seconds_left) and left > LONG_SECONDS and not self._root._warned:
            self._root._warned = True
            message = f"{self._root.description.lower()} will take about {duration(left)} at this pace"
            warnings.warn(message + self._root._advice, stacklevel=2)

    def advise(self, advice: str) -> None:
        """End the warning with this text, after any other advice."""
        if advice not in self._root._advice:
            self._root._advice += advice

    @contextlib.contextmanager
    def part(self, amount: float = 1.0) -> Iterator[None]:
        """The next `amount` of the work. A `progress` that is opened inside it advances this one."""
        start = self.done
        self._part = (start, amount)
        yield
        self._part = (0.0, 0.0)
        self(start + amount)

    @property
    def seconds_left(self) -> float | None:
        """At the pace so far, or None if it is too early to say."""
        return None if self._busy < _EVIDENCE_SECONDS else self._busy * (self.total / self.done - 1)

    def _note_compilation(self, event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            self._compiled_at = time.perf_counter()


@contextlib.contextmanager
def progress(description: str, total: float = 1.0) -> Iterator[Progress]:
    """Follow some work. Where one is opened inside another, only the outermost has a bar and a warning."""
    parent = _current.get()
    work = Progress(description, total, parent)
    with contextlib.ExitStack() as stack:
        stack.callback(_current.reset, _current.set(work))
        if parent is None:
            work._draw = stack.enter_context(_bar(description))
            jax.monitoring.register_event_duration_secs_listener(work._note_compilation)
            stack.callback(jax.monitoring.unregister_event_duration_listener, work._note_compilation)
        yield work


def each_part(description: str, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, as equal parts of some work."""
    results = []
    with progress(description, len(items)) as work:
        for item in items:
            with work.part():
                results.append(function(item))
    return results


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Work on the side, in another thread: it has no bar, and advances nothing."""
    token = _current.set(Progress("Working", 1.0, None))
    try:
        yield
    finally:
        _current.reset(token)


class _ForecastReadyError(Exception):
    """It stops work that was only begun to be timed."""


def forecast(work: Callable[[], Any]) -> tuple[float, float]:
    """The seconds that some work takes to compile, and to run. It is stopped once its pace is known."""

    def stop_if_ready(share: float) -> None:
        if timed.seconds_left is not None:
            raise _ForecastReadyError

    began = time.perf_counter()
    with progress("Timing") as timed, contextlib.suppress(_ForecastReadyError), timed.part():
        timed._draw = stop_if_ready
        work()
    compiling = max(timed._compiled_at - began, 0)
    return compiling, (time.perf_counter() - began - compiling) / timed.done


def duration(seconds: float) -> str:
    """Such as "40 minutes" or "1,300 years", to two digits."""
    unit = next((name for name, size in _UNITS.items() if seconds >= 2 * size), "seconds")
    return f"{float(f'{seconds / _UNITS.get(unit, 1):.2g}'):,.12g} {unit}"


@contextlib.contextmanager
def _bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that draws the share done. The bar appears after a second, and only in a terminal."""
    console = rich.console.Console(stderr=True)
    if not console.is_interactive:
        yield lambda share: None
        return
    bar = rich.progress.Progress(console=console, transient=True, speed_estimate_period=300)
    task, appear = bar.add_task(description, total=1.0), threading.Timer(_PATIENCE_SECONDS, bar.start)
    appear.start()
    try:
        yield lambda share: bar.update(task, completed=share)
    finally:
        appear.cancel()
        appear.join()
        bar.stop()
