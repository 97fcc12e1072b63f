"""Confidence widths. Each works with log(1/δ), because δ itself underflows."""

from typing import Any

import numpy as np

from bib_jax.model.problem import Problem
from bib_jax.numerics.precision import namespace
from bib_jax.numerics.types import AnyArray, Elementwise, Scalar
from bib_jax.numerics.units import least_variance

CONFIDENCES = ("default", "simple")


def tight_radius(problem: Problem, log_inverse_delta: Scalar | None = None) -> Scalar:
    """ρ = √(2 log(2KT/δ)), with δ = 1/T by default: valid for subgaussian noise with probability 1 − δ."""
    xp = namespace(problem, log_inverse_delta)
    log_horizon = xp.log(problem.horizon * 1.0)
    confidence = log_horizon if log_inverse_delta is None else log_inverse_delta
    return xp.sqrt(2 * (np.log(2 * problem.arms) + log_horizon + confidence))


def improvable_arms_radius(problem: Problem) -> Scalar:
    """Equation 5: ρ = 2√(log(1/δ)), with δ = 1/(4K T^(5+α))."""
    xp = namespace(problem)
    return 2 * xp.sqrt(np.log(4 * problem.arms) + (5 + problem.alpha) * xp.log(problem.horizon * 1.0))


def decreasing_biases_radius(problem: Problem, cap: Elementwise, observation_bound: Scalar | None) -> Any:
    """Equation 9: ρ = R√(32 log(4γ/δ)/(σ² + φ²)), with δ = 1/(K²T⁴) and by default R² = σ² + φ²."""
    xp = namespace(problem, cap, observation_bound)
    logarithm = xp.log(4 * cap) + 2 * np.log(problem.arms) + 4 * xp.log(problem.horizon * 1.0)
    if observation_bound is None:
        return xp.sqrt(32 * logarithm)
    unit = problem.unit
    variance = xp.maximum((problem.sigma / unit) ** 2 + (problem.phi / unit) ** 2, least_variance())
    return observation_bound / unit * xp.sqrt(32 * logarithm / variance)


def observation_cap(planned_length: AnyArray, arms: int) -> AnyArray:
    """γ_j = max(1, ⌊(t̃_{j+1} − t̃_j)/K − 1⌋): how many of an arm's observations equation 8 uses."""
    xp = namespace(planned_length)
    # The 10⁻³ keeps a multiple of K whole even if the division is done by a reciprocal.
    quotient = (planned_length + 1e-3) / arms
    return xp.maximum(quotient.astype(int) - 1, 1).astype(float)


def confidence_function(pulls: Elementwise, arms: int, delta: Scalar, kind: str = "default") -> Any:
    """Conservative UCB's ψ. After s pulls, an arm's confidence interval has the half-width √(ψ(s)/s).

    With x = log((K+1)/δ), the default is ψ(s) = 2[log max(3, x) + log 2 + 2 + x + c log log(1 + s)], where
    c = x(1 + log x)/((x − 1) log x). That has a pole at x = 1, so x is taken to be at least 2.

    Args:
        pulls: s, at least 1.
        arms: K + 1, counting the default arm.
        delta: the probability δ that some interval ever fails.
        kind: `"default"`, or `"simple"` for ψ(s) = 2 log(Ks³/δ).

    Examples:
        >>> print(f"{bib.theory.confidence_function(100, arms=5, delta=0.01):.2f}")
        27.11

    References:
        Wu, Shariff, Lattimore and Szepesvári, *Conservative Bandits*, 2016.
    """
    xp = namespace(pulls, delta)
    if kind == "simple":
        return 2 * (np.log(max(arms - 1, 1)) - xp.log(delta) + 3 * xp.log(pulls * 1.0))
    x = xp.maximum(np.log(arms) - xp.log(delta), 2.0)
    growth = x * (1 + xp.log(x)) / ((x - 1) * xp.log(x))
    return 2 * (xp.log(xp.maximum(3.0, x)) + np.log(2) + 2 + x + growth * xp.log(xp.log(1.0 + pulls)))
