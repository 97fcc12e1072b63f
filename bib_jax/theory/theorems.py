"""What *Budgeted Improving Bandits* proves about each of its two models."""

import abc
import dataclasses
from typing import ClassVar

import numpy as np

from bib_jax.model.problem import Problem
from bib_jax.numerics.precision import namespace
from bib_jax.numerics.types import AnyArray, PerRetraining, Scalar


def partial_sums(ratio: Scalar, count: int) -> AnyArray:
    """Σ_{p<j} ratio^p for j = 1, …, count: the paper's β(j) at ratio α, and κ(j) at α/2."""
    xp = namespace(ratio)
    return xp.cumsum(xp.cumprod(xp.where(np.arange(count) == 0, 1.0, ratio)))


@dataclasses.dataclass(frozen=True)
class Theorems(abc.ABC):
    """One model's formulas, for one problem. The public functions check their arguments, then call these."""

    problem: Problem

    caps_observations: ClassVar[bool] = False
    """Whether the paper's elimination uses only an epoch's first observations."""

    @abc.abstractmethod
    def times(self, retrainings: int) -> PerRetraining:
        """The closed-form times, for at least one retraining."""

    @abc.abstractmethod
    def bound_objective(self, starts: AnyArray, ends: AnyArray) -> Scalar:
        """The sum that the proofs bound regret by, for epochs with these edges."""

    @abc.abstractmethod
    def bound_powers(self) -> tuple[float, int]:
        """The r and p for which that sum's terms are (t_{j+1}/t_j^r)^(1/p)."""

    @abc.abstractmethod
    def exponent(self, retrainings: int) -> float:
        """The power of T in the worst-case regret."""

    def log_factor_of_delay(self, retrainings: int) -> float | None:
        """Where delay sets the rate, the logarithmic factor that the closed-form times put in it."""
        return None

    def covers_elimination(self, retrainings: int) -> bool:
        """Whether the bound on elimination holds for this number of retrainings."""
        return True

    @abc.abstractmethod
    def elimination_bound(self, retrainings: int, bound: float | None) -> float:
        """The bound on elimination's regret, apart from each arm's first pull."""

    @abc.abstractmethod
    def lower_bound(self, retrainings: int) -> float:
        """The regret that no agent avoids on every instance."""
