"""Budgeted Improving Bandits: exponents, and upper and lower bounds on regret.

The bounds correct the printed ones, as docs/departures.md sets out. They are tested, not refereed.
"""

from typing import Any

import jax
import numpy as np

from bib_jax.inputs import checks, limits
from bib_jax.model.plans import Plan, budget_for, checked_times
from bib_jax.model.problem import Problem
from bib_jax.theory.models import theorems_for


def regret_exponent(problem: Problem, retrainings: int) -> float:
    """The power of T at which worst-case regret grows under the closed-form schedule.

    Improvable arms: 1/(2β(M+1)) if c̄ ≤ c*, else 1/(2+α). Decreasing biases: max{1/κ(M+1), 1/2}.

    Args:
        problem: `environment.problem(horizon)`.
        retrainings: M.

    Examples:
        >>> print(f"{bib.theory.regret_exponent(bib.ImprovableArms([1, 0]).problem(10**6), 3):.3f}")
        0.267

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Theorems 1 and 3.
    """
    return theorems_for(problem).exponent(checks.retrainings(retrainings))


def elimination_upper_bound(
    problem: Problem, retrainings: int, gaps: Any, *, observation_bound: float | None = None
) -> float:
    """A bound on the regret of successive elimination, with the paper's radius and closed-form schedule.

    It holds with probability 1 − 1/T. For improvable arms, with M ≥ 1 and T ≥ M², it is

    3 max{AM(T/M²)^(1/(2β(M+1))), A^(2/(2+α)) (c̄M)^(α/(2+α)) T^(1/(2+α))} + M(A√(MK) + c̄(MK+1)) + ΣΔ.

    For decreasing biases, with δ = 1/(K²T⁴), it is

    16R√(32 log(4T/(Kδ))/(σ²+φ²)) (M+1) (K(σT^(1/κ(M+1)) + φ√(KT)) + K^(5/2)(σ+φ)) + ΣΔ.

    Args:
        problem: `environment.problem(horizon)`.
        retrainings: M.
        gaps: each arm's distance Δ from the best mean, shape (arms,).
        observation_bound: R; by default √(σ² + φ²).

    Examples:
        >>> problem = bib.ImprovableArms([1, 0]).problem(10**6)
        >>> bib.theory.elimination_upper_bound(problem, 3, [0, 1]) > bib.theory.lower_bound(problem, 3)
        True

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Theorems 1 and 3, as corrected.
    """
    theorems, count = theorems_for(problem), checks.retrainings(retrainings)
    first_pulls = np.sum(_checked_gaps(gaps, problem))
    if not theorems.covers_elimination(count):
        checks.refuse("retrainings", count, "at least 1 and at most √horizon for Theorem 1")
    return float(theorems.elimination_bound(count, observation_bound) + first_pulls)


def leader_upper_bound(problem: Problem, times: Any, gaps: Any) -> float:
    """A bound on the regret of follow the leader, for any schedule. It holds with probability 1 − 1/T.

    It is c̄ Σ_j (t̂_j − j) + Σ_t min(Δ_max, 2√(2 log(KT²)/I_t)), with I_t the information before round t.
    Rounds are summed in blocks, each at its first term, which adds under 0.1%.

    Args:
        problem: `environment.problem(horizon)`.
        times: the planned times, shape (retrainings,).
        gaps: each arm's distance Δ from the best mean, shape (arms,).

    Examples:
        >>> problem = bib.ImprovableArms([1, 0], feedback="full").problem(10**6)
        >>> bounds = [bib.theory.leader_upper_bound(problem, times, [0, 1]) for times in ([], [1000])]
        >>> bounds[1] < bounds[0]
        True

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Theorems 5 and 6, as corrected.
    """
    times, horizon = checked_times(times), float(problem.horizon)
    due = Plan.of(times, budget_for(problem, len(times)), horizon).due[:-1]
    order = np.arange(1, len(due) + 1)
    starts = np.minimum(np.maximum.accumulate(due - order) + order, horizon + 1)
    total = problem.increment_bound * np.sum(starts - np.minimum(order, horizon + 1))
    widest, information = np.max(_checked_gaps(gaps, problem)), 0.0
    for start, end in zip([1.0, *starts], [*starts, horizon + 1], strict=True):
        pulls = np.unique(np.geomspace(1, end - start + 1, 20_000).round() - 1)
        with jax.enable_x64(True):
            before = information + np.asarray(problem.standard_variances(start).information(pulls))
            unit = problem.unit
        with np.errstate(divide="ignore"):
            width = 2 * unit * np.sqrt(2 * np.log(max(problem.arms * horizon**2, 2)) / before)
        total += np.minimum(widest, width[:-1]) @ np.diff(pulls)
        information = before[-1]
    return float(total)


def lower_bound(problem: Problem, retrainings: int) -> float:
    """The expected regret that any agent, on any fixed schedule, must have on some instance.

    Improvable arms, with C = σ√(K−1)/(8√2 e), or σ/(8√2 e) under full feedback: the larger of
    C T^(1/(2β(M+1))) and min_{M≤t≤T} C√(T/t^α) + c̄(t − M). The latter takes every increment to be c̄.

    Decreasing biases: max{σ T^(1/κ(M+1))/(8√2 e √(M+1)), φ√T/(16√2 e)}.

    Args:
        problem: `environment.problem(horizon)`, with at least two arms.
        retrainings: M.

    Examples:
        >>> print(f"{bib.theory.lower_bound(bib.ImprovableArms([1, 0]).problem(10**6), 0):.1f}")
        32.5

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Theorems 2 and 4, as corrected.
    """
    if problem.arms < 2:
        checks.refuse("the number of arms", problem.arms, "at least 2 for a lower bound")
    return theorems_for(problem).lower_bound(checks.retrainings(retrainings))


def hard_instances(arms: int, gap: float = 1.0, *, rival: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The two lists of means that are hardest to tell apart, and on which the lower bounds are proved.

    Args:
        arms: K, at least 2.
        gap: Δ. The first list is (Δ, 0, …, 0).
        rival: the arm whose mean is 2Δ in the second list.

    Examples:
        >>> [means.tolist() for means in bib.theory.hard_instances(3, 0.1)]
        [[0.1, 0.0, 0.0], [0.1, 0.2, 0.0]]
    """
    first = np.zeros(checks.integer("arms", arms, 2, limits.MAX_ARMS))
    first[0] = checks.number("gap", gap, 0, above=True)
    second = first.copy()
    second[checks.integer("rival", rival, 1, arms - 1)] = 2 * gap
    return first, second


def _checked_gaps(gaps: Any, problem: Problem) -> np.ndarray:
    if len(checked := checks.array("gaps", gaps, (1,), 0)) != problem.arms:
        checks.refuse("gaps", gaps, f"one per arm ({problem.arms})")
    return checked
