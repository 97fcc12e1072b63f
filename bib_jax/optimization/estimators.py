"""What the search needs from a gradient estimator.

`pathwise.py`, `score_function.py` and `smoothing.py` give them, and `robust.py` combines several.
"""

import abc
from concurrent.futures import Executor
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.tasks import Task

SOFTNESS = (0.1, 0.002)
"""Of a maximum, at the first step of a descent and at the last."""


class Effort(NamedTuple):
    """How much searching an estimator can afford.

    Attributes:
        starts, steps: of the descent.
        candidates: how many to evaluate at a time.
        screenings: how many times that number to evaluate when choosing where to start.
        polish_steps: the sizes of the last moves, in log time.
        gradient_cost: how many candidates' `values` cost as much as one candidate's `gradient`.
        slots: the length of a candidate's times, which is at least their number.
    """

    starts: int
    steps: int
    candidates: int
    screenings: int
    polish_steps: tuple[float, ...]
    gradient_cost: float
    slots: int


class Slope(NamedTuple):
    """The `loss` to descend, the objective's `value`, and the loss's `gradient` in the candidate."""

    loss: Any
    value: Any
    gradient: Any


class GradientEstimator(abc.ABC):
    """An objective and its gradient, at a row of candidates. It is made from a task, a seed, and a factor
    on its samples; that computes nothing yet.

    For a regret, the loss is the logarithm of the objective, so that units do not matter.
    """

    name: ClassVar[str]
    simulates: ClassVar[bool] = False
    own_error: ClassVar[float] = 0.0
    """The share by which its values may differ between candidates that are truly alike."""
    tolerance: ClassVar[float] = 2e-3
    """The most that a search which has converged may gain from its last probes."""
    effort: Effort
    samples: int
    """The runs or draws behind a value."""
    noise = 0.0
    """In the latest `values`, the share by which the best of the others may beat the first by luck."""
    formula: Any = None
    """The objective as a JAX function, for an optimiser's line search, if it is one."""

    @classmethod
    def serves(cls, task: Task) -> bool:
        """Whether the task's objective and parts have what it needs."""
        return True

    @abc.abstractmethod
    def bytes_needed(self) -> int:
        """The most memory that a call of `values` or `gradient` can need."""

    def compile_with_trials(self, aside: Executor) -> None:  # noqa: B027
        """Compile now, if the simulator that will judge the answer can be compiled `aside` meanwhile."""

    @abc.abstractmethod
    def values(self, candidates: Candidate) -> np.ndarray:
        """The objective at each."""

    @abc.abstractmethod
    def gradient(self, candidates: Candidate, step: int, share: float) -> Slope:
        """The slope at each, after this `share` of the steps."""


def annealed(ends: tuple[float, float], share: float) -> Any:
    """A value that falls geometrically from one end to the other as `share` goes from 0 to 1."""
    return np.float64(ends[0] ** (1 - share) * ends[1] ** share)


def scaled(gradient: Candidate, factors: np.ndarray) -> Candidate:
    """Each candidate's gradient times its own factor."""
    return Candidate(*(slopes * factors[..., None] for slopes in gradient))
