"""The numbers that `tune=` names. The search sees each as a position, from 0 to 1 between its bounds."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bib_jax.inputs import checks
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.types import AnyArray, Scalar
from bib_jax.simulation import grid

_MOST_PARAMETERS = 32


class TunedParameter(NamedTuple):
    """The number at a `path`, and its bounds. Positions are even in its logarithm, if it is positive."""

    path: str
    low: float
    high: float
    whole: bool = False

    def value(self, position: Scalar) -> Scalar:
        if self.low > 0:
            value = self.low * (self.high / self.low) ** position
        else:
            value = self.low + (self.high - self.low) * position
        if is_traced(position):  # Rounding must not take it out of its field's range.
            return value + jax.lax.stop_gradient(jnp.clip(value, self.low, self.high) - value)
        if self.whole:
            return min(max(round(float(value)), math.ceil(self.low)), math.floor(self.high))
        return min(max(float(f"{value:.14g}"), self.low), self.high)  # So that a given 2 stays 2.

    def position(self, value: Any) -> float:
        """The position nearest to `value`, or the middle if that is a name or None."""
        if not eqx.is_array_like(value):
            return 0.5
        scale = np.log if self.low > 0 else np.asarray
        low, value, high = scale([self.low, np.clip(float(value), self.low, self.high), self.high])
        return float((value - low) / (high - low))


def checked_bounds(tune: Any) -> dict[str, tuple[float, float]]:
    """A caller's `tune`."""
    if not isinstance(tune, Mapping | None):
        checks.refuse(
            "tune", tune, "a mapping from paths to their bounds, such as {'agent.bonus': (0.25, 8)}"
        )
    checked = {}
    for path, written in (tune or {}).items():
        if not (isinstance(path, str) and path.startswith(("agent.", "schedule.", "environment."))):
            allowed = "text that starts with 'agent.', 'schedule.' or 'environment.'"
            checks.refuse("a path in tune", path, allowed)
        checked[path] = bounds = tuple(checks.array(f"the bounds of {path!r}", written, (1,)).tolist())
        if len(bounds) != 2 or bounds[0] >= bounds[1]:
            checks.refuse(f"the bounds of {path!r}", written, "two numbers, the lower one first")
    return checked


def tuned_parameters(
    tune: Mapping[str, tuple[float, float]], parts: Mapping[str, Any]
) -> tuple[TunedParameter, ...]:
    """One for each path, or for each element of a vector. The parts must accept the bounds."""
    parameters = []
    for path, bounds in tune.items():
        if parts[path.split(".")[0]] is None:
            raise ValueError(f"to tune {path!r}, pass the schedule that has it, as `schedule=`")
        given = grid.read(parts, path)
        is_vector = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 1
        paths = [f"{path}[{at}]" for at in range(len(given))] if is_vector else [path]
        parameters += [TunedParameter(one, *bounds, grid.holds_whole_numbers(parts, one)) for one in paths]
    if len(parameters) > _MOST_PARAMETERS:
        checks.refuse("the count of tuned numbers", len(parameters), f"at most {_MOST_PARAMETERS}")
    for parameter in parameters:
        try:
            points = grid.expand(parts, {parameter.path: list(map(parameter.value, (0, 1 / np.pi, 1)))})
        except ValueError as error:
            raise ValueError(f"cannot tune {parameter.path!r}: {error}") from None
        given = grid.read(parts, parameter.path)
        if isinstance(given, bool) or not (
            isinstance(given, str | None) or (np.shape(given) == () and eqx.is_array_like(given))
        ):
            checks.refuse(f"what is tuned at {parameter.path!r}", given, "a number or a vector of them")
        first, *others = (jax.tree.flatten(jax.tree.map(np.shape, point.values)) for point in points)
        if any(other != first for other in others):
            raise ValueError(
                f"cannot tune {parameter.path!r}: it is a static field, or sets a shape; sweep it"
            )
    return tuple(parameters)


def values_at(parameters: tuple[TunedParameter, ...], positions: AnyArray) -> dict[str, Any]:
    """Each path's value, from positions of shape (parameters,), which may be traced."""
    return {parameter.path: parameter.value(positions[index]) for index, parameter in enumerate(parameters)}


def tuned_agent(agent: Any, parameters: tuple[TunedParameter, ...], positions: AnyArray) -> Any:
    """The agent at these positions, for parameters that are all the agent's."""
    return grid.changed({"agent": agent}, values_at(parameters, positions))["agent"]
