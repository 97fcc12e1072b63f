"""Which of the paper's two models a problem falls under. No other formula asks."""

from bib_jax.model.problem import Problem
from bib_jax.theory.decreasing_biases import DecreasingBiasesTheorems
from bib_jax.theory.improvable_arms import ImprovableArmsTheorems
from bib_jax.theory.theorems import Theorems


def has_closed_form(problem: Problem) -> bool:
    """Whether a retraining improves the environment, as the closed forms assume."""
    return problem.improves or bool(problem.alpha > 0)


def theorems_for(problem: Problem) -> Theorems:
    """Those of decreasing biases if there is a bias. Any other bandit is a case of improvable arms."""
    return DecreasingBiasesTheorems(problem) if problem.biased else ImprovableArmsTheorems(problem)
