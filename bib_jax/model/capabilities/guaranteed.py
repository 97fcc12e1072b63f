"""The capability to state what theory promises, which `measure_rate` sets beside what it measures."""

import equinox as eqx
import numpy as np

from bib_jax.model.problem import Problem


class Guaranteed(eqx.Module):
    """A capability of agents: a theorem bounds their regret, and `measure_rate` reports that bound.

    List it among an agent's bases, and override any of its methods.

    Examples:
        >>> problem = bib.ImprovableArms([1, 0]).problem(10**6)
        >>> print(f"{bib.SuccessiveElimination('tight').log_factor(problem):.2f}")
        7.62
    """

    def regret_bound(self, problem: Problem, times: np.ndarray, gaps: np.ndarray) -> float:
        """An upper bound on regret under the closed-form `times`, or NaN where none applies."""
        return np.nan

    def regret_exponent(self, problem: Problem, retrainings: int) -> float:
        """The power of T in its worst case, where a retraining does not improve the environment; or NaN."""
        return np.nan

    def log_factor(self, problem: Problem) -> float:
        """The factor in the regret that grows like a power of log T, to divide out of a measured rate."""
        return 1.0
