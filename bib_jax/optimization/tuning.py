"""The numbers that `tune=` names. The search sees each as a position, from 0 to 1 between its bounds."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from bib_jax.model import checks, grid
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.types import AnyArray, Scalar

_MOST_KNOBS = 32


class Knob(NamedTuple):
    """The number at a `path`, and its bounds. Positions are even in its logarithm, if it is positive."""

    path: str
    low: float
    high: float

    def value(self, position: Scalar) -> Scalar:
        if self.low > 0:
            value = self.low * (self.high / self.low) ** position
        else:
            value = self.low + (self.high - self.low) * position
        if is_traced(position):
            return value
        return min(max(float(f"{value:.14g}"), self.low), self.high)  # So that a given 2 stays 2.

    def position(self, value: Any) -> float:
        """The position nearest to `value`, or the middle if that is a name or None."""
        if not eqx.is_array_like(value):
            return 0.5
        scale = np.log if self.low > 0 else np.asarray
        low, value, high = scale([self.low, np.clip(float(value), self.low, self.high), self.high])
        return float((value - low) / (high - low))

    def read(self, parts: Mapping[str, Any]) -> Any:
        part, *fields = self.path.split(".")
        return functools.reduce(getattr, fields, parts[part])


def checked_knobs(tune: Any) -> tuple[Knob, ...]:
    """From a caller's `tune`."""
    if tune is not None and not (isinstance(tune, Mapping) and len(tune) <= _MOST_KNOBS):
        example = "such as {'agent.bonus': (0.25, 8)}"
        checks.refuse("tune", tune, f"a mapping from at most {_MOST_KNOBS} paths to their bounds, {example}")
    knobs = []
    for path, written in (tune or {}).items():
        if not (isinstance(path, str) and path.startswith(("agent.", "schedule.", "environment."))):
            checks.refuse(
                "a path in tune", path, "text that starts with 'agent.', 'schedule.' or 'environment.'"
            )
        bounds = checks.array(f"the bounds of {path!r}", written, (1,))
        if len(bounds) != 2 or bounds[0] >= bounds[1]:
            checks.refuse(f"the bounds of {path!r}", written, "two numbers, the lower one first")
        knobs.append(Knob(path, *bounds.tolist()))
    return tuple(knobs)


def check_knobs_fit(knobs: tuple[Knob, ...], parts: Mapping[str, Any]) -> None:
    """Refuse a path that names no real number of these parts, or bounds that the number does not allow."""
    for knob in knobs:
        if parts[knob.path.split(".")[0]] is None:
            raise ValueError(f"to tune {knob.path!r}, pass the schedule that has it, as `schedule=`")
        try:
            points = grid.expand(parts, {knob.path: [knob.low, knob.high, knob.value(1 / np.pi)]})
        except ValueError as error:
            raise ValueError(f"cannot tune {knob.path!r}: {error}") from None
        given = knob.read(parts)
        is_number = eqx.is_array_like(given) and np.ndim(given) == 0
        if isinstance(given, bool) or not (is_number or isinstance(given, str | None)):
            checks.refuse(f"what is tuned at {knob.path!r}", given, "one real number")
        if len({jax.tree.structure(point.values) for point in points}) > 1:
            raise ValueError(f"cannot tune {knob.path!r}: it is a static field")


def values_at(knobs: tuple[Knob, ...], positions: AnyArray) -> dict[str, Any]:
    """Each path's value, from positions of shape (knobs,), which may be traced."""
    return {knob.path: knob.value(positions[index]) for index, knob in enumerate(knobs)}


def tuned_agent(agent: Any, knobs: tuple[Knob, ...], positions: AnyArray) -> Any:
    """The agent at these positions, for knobs that are all the agent's."""
    return grid.changed({"agent": agent}, values_at(knobs, positions))["agent"]
