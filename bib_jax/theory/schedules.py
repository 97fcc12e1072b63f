"""Closed-form retraining times, and the sums that they balance."""

from typing import Any

import numpy as np

from bib_jax.inputs import checks
from bib_jax.model.plans import snapped
from bib_jax.model.problem import Problem
from bib_jax.numerics.precision import namespace
from bib_jax.numerics.types import PerRetraining, Scalar
from bib_jax.theory.models import theorems_for
from bib_jax.theory.theorems import partial_sums


def closed_form_times(problem: Problem, retrainings: int) -> PerRetraining:
    """The paper's retraining times, as real numbers. `ClosedFormSchedule` calls this.

    With β(j) = Σ_{p<j} α^p and κ(j) = Σ_{p<j} (α/2)^p, they are t̃_j = T^(κ(j)/κ(M+1)) under decreasing
    biases. Otherwise t̃_j = λ^β(j), with λ = max(1, min{(T/M²)^(1/β(M+1)), (A²T/(c̄M)²)^(1/((2+α)β(M)))}).

    Args:
        problem: `environment.problem(horizon)`.
        retrainings: M.

    Examples:
        >>> bib.theory.closed_form_times(bib.ImprovableArms([0] * 5).problem(10**5), 3).round().tolist()
        [144.0, 1724.0, 5971.0]

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Theorems 1, 3, 5 and 6.
    """
    count = checks.retrainings(retrainings)
    return snapped(theorems_for(problem).times(count)) if count else np.zeros(0)


def bound_objective(problem: Problem, times: Any) -> Scalar:
    """The sum by which the proofs bound the regret of a schedule, up to a constant factor.

    With t₀ = 1 and t_{M+1} = T, it is Σ_j t_{j+1} s(t_j) under decreasing biases. Otherwise it is
    Σ_j √t_{j+1} s(t_j) + (c̄/σ) M t_M, whose last term is the delay.

    Args:
        problem: `environment.problem(horizon)`.
        times: shape (retrainings,). They may be traced.

    Examples:
        >>> float(bib.theory.bound_objective(bib.ImprovableArms([1, 0], alpha=1).problem(10_000), [100]))
        20.0

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, problems 18 and 26.
    """
    xp = namespace(problem, times)
    times = xp.asarray(times, dtype=float)
    return theorems_for(problem).bound_objective(xp.append(1.0, times), xp.append(times, problem.horizon))


def bound_minimizer(problem: Problem, retrainings: int) -> np.ndarray:
    """The times that minimise `bound_objective`, for a power law without increments.

    The theorems' times make that sum's terms equal. At the minimum each term is 1/r times the one before,
    so t_{j+1} = t₁ r^(−pj) t_j^r. Here r = α/2 and p = 1 under decreasing biases, and otherwise r = α and p =
    2.

    Args:
        problem: `environment.problem(horizon)`.
        retrainings: M.

    Raises:
        ValueError: if the horizon is so short that t₁ would be under 1.

    Examples:
        >>> bib.theory.bound_minimizer(bib.ImprovableArms([1, 0]).problem(10**6), 3).round().tolist()
        [68.0, 2265.0, 52117.0]
    """
    ratio, power = theorems_for(problem).bound_powers()
    if checks.retrainings(retrainings) == 0:
        return np.zeros(0)
    if ratio == 0:
        checks.refuse("alpha", 0.0, "positive for the bound to have an interior minimiser")
    offsets = [0.0]  # log t_j = β(j) log t₁ + offsets[j − 1]
    for epoch in range(1, retrainings + 1):
        offsets.append(ratio * offsets[-1] - power * epoch * np.log(ratio))
    sums = partial_sums(ratio, retrainings + 1)
    log_first = (np.log(problem.horizon) - offsets[-1]) / sums[-1]
    if log_first < 0:
        least = f"at least {np.exp(min(offsets[-1], 700)):.3g} for the minimiser to start at round 1 or later"
        checks.refuse("horizon", problem.horizon, least)
    return np.exp(sums * log_first + np.array(offsets))[:-1]
