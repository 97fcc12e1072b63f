"""The formulas for improvable arms: Theorems 1, 2 and 5."""

import numpy as np

from bib_jax.inputs import checks
from bib_jax.model.problem import Problem
from bib_jax.numerics.precision import namespace
from bib_jax.numerics.types import AnyArray, PerRetraining, Scalar
from bib_jax.theory.theorems import Theorems, partial_sums


def noise_constant(problem: Problem) -> Scalar:
    """The constant A, by which the noise enters the closed-form times and bounds of improvable arms.

    A = 8σ√(K log(4K T^(5+α))) under bandit feedback, and 8σ√(2 log(KT²)) under full feedback.

    Args:
        problem: `environment.problem(horizon)`.

    Examples:
        >>> print(f"{bib.theory.noise_constant(bib.ImprovableArms([0] * 5).problem(10**5)):.1f}")
        145.7

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Theorems 1 and 5.
    """
    xp = namespace(problem)
    log_horizon = xp.log(problem.horizon * 1.0)
    if problem.feedback == "full":
        return 8 * problem.sigma * xp.sqrt(2 * (np.log(problem.arms) + 2 * log_horizon))
    logarithm = np.log(4 * problem.arms) + (5 + problem.alpha) * log_horizon
    return 8 * problem.sigma * xp.sqrt(problem.arms * logarithm)


def critical_increment(problem: Problem, retrainings: int) -> float:
    """The increment c* above which the delay, and not the choice of arms, sets the rate of regret.

    c* = A (T/M²)^((1/2 − β(M))/β(M+1)), where β(j) = 1 + α + … + α^(j−1) and A is `noise_constant`.

    Args:
        problem: `environment.problem(horizon)`.
        retrainings: M.

    Examples:
        >>> print(f"{bib.theory.critical_increment(bib.ImprovableArms([0] * 5).problem(10**5), 3):.3f}")
        0.293

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, Theorem 1.
    """
    if checks.retrainings(retrainings) == 0:
        return np.inf
    *_, beta, next_beta = partial_sums(problem.alpha, retrainings + 1)
    return float(noise_constant(problem) * (problem.horizon / retrainings**2) ** ((0.5 - beta) / next_beta))


class ImprovableArmsTheorems(Theorems):
    def times(self, retrainings: int) -> PerRetraining:
        problem, xp = self.problem, namespace(self.problem)
        alpha, bound = problem.alpha, problem.increment_bound
        beta, rounds = partial_sums(alpha, retrainings + 1), problem.horizon * 1.0 / retrainings**2
        with np.errstate(over="ignore"):
            ratio = noise_constant(problem) / xp.where(bound > 0, bound, 1.0)
            hurried = xp.where(bound > 0, (ratio**2 * rounds) ** (1 / ((2 + alpha) * beta[-2])), np.inf)
        return xp.maximum(1.0, xp.minimum(rounds ** (1 / beta[-1]), hurried)) ** beta[:-1]

    def bound_objective(self, starts: AnyArray, ends: AnyArray) -> Scalar:
        problem, xp = self.problem, namespace(self.problem, starts)
        # The first sum is in units of σ, so the delay must be too. Without noise, delay is nearly all.
        sigma = xp.maximum(problem.sigma, 1e-6 * problem.increment_bound)
        delay = problem.increment_bound / xp.where(sigma > 0, sigma, 1.0) * (len(starts) - 1) * starts[-1]
        return xp.sum(xp.sqrt(ends) * problem.profile(starts)) + delay

    def bound_powers(self) -> tuple[float, int]:
        return float(self.problem.alpha), 2

    def exponent(self, retrainings: int) -> float:
        alpha = float(self.problem.alpha)
        if self._delay_dominates(retrainings):
            return 1 / (2 + alpha)
        return float(1 / (2 * partial_sums(alpha, retrainings + 1)[-1]))

    def log_factor_of_delay(self, retrainings: int) -> float | None:
        if not self._delay_dominates(retrainings):
            return None
        return float(noise_constant(self.problem) ** (2 / (2 + self.problem.alpha)))

    def _delay_dominates(self, retrainings: int) -> bool:
        return bool(self.problem.increment_bound > critical_increment(self.problem, retrainings))

    def covers_elimination(self, retrainings: int) -> bool:
        return bool(1 <= retrainings**2 <= self.problem.horizon)

    def elimination_bound(self, retrainings: int, bound: float | None) -> float:
        problem, m, k = self.problem, retrainings, self.problem.arms
        horizon, alpha = float(problem.horizon), float(problem.alpha)
        a, c = noise_constant(problem), problem.increment_bound
        choice = a * m * (horizon / m**2) ** (1 / (2 * partial_sums(alpha, m + 1)[-1]))
        delay = a ** (2 / (2 + alpha)) * ((c * m) ** alpha * horizon) ** (1 / (2 + alpha))
        return float(3 * max(choice, delay) + m * (a * np.sqrt(m * k) + c * (m * k + 1)))

    def lower_bound(self, retrainings: int) -> float:
        problem, m, c = self.problem, retrainings, self.problem.increment_bound
        horizon, alpha = float(problem.horizon), float(problem.alpha)
        rivals = 1 if problem.feedback == "full" else problem.arms - 1
        constant = problem.sigma * np.sqrt(rivals) / (8 * np.sqrt(2) * np.e)
        bound = constant * horizon ** (1 / (2 * partial_sums(alpha, m + 1)[-1]))
        if c > 0 and 1 <= m <= horizon:
            last = np.clip((alpha * constant * np.sqrt(horizon) / (2 * c)) ** (2 / (2 + alpha)), m, horizon)
            bound = max(bound, constant * np.sqrt(horizon / last**alpha) + c * (last - m))
        return float(bound)
