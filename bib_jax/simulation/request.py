"""Which engine a caller asks for, and at which rounds to measure."""

import dataclasses
from typing import Any

import numpy as np

from bib_jax.backends.backend import BACKENDS
from bib_jax.inputs import checks, limits

_ENGINES = ("auto", "step", "leap")


@dataclasses.dataclass(frozen=True)
class Request:
    """The engine and the back end that a caller asks for."""

    engine: str = "auto"
    tolerance: float = 1e-6
    backend: str = "auto"

    def __post_init__(self) -> None:
        checks.choice("engine", self.engine, _ENGINES)
        checks.choice("backend", self.backend, BACKENDS)
        checks.number("leap_tolerance", self.tolerance, 0, 1, above=True)


def checked_checkpoints(checkpoints: Any, horizon: int) -> np.ndarray:
    """Increasing rounds, shape (checkpoints,)."""
    if checkpoints is None:
        return np.array([horizon])
    if np.isscalar(checkpoints):
        count = checks.integer("checkpoints", checkpoints, 1, limits.MAX_CHECKPOINTS)
        count = min(count, horizon)
        spaced = np.geomspace(horizon, 1, count)[::-1].round().astype(int)
        return np.maximum(spaced, np.arange(1, count + 1))
    rounds = checks.array("checkpoints", checkpoints, (1,), 1, horizon)
    if not 1 <= len(rounds) <= limits.MAX_CHECKPOINTS or (rounds % 1).any() or (np.diff(rounds) <= 0).any():
        checks.refuse("checkpoints", checkpoints, f"1 to {limits.MAX_CHECKPOINTS:,} increasing whole rounds")
    return rounds.astype(int)
