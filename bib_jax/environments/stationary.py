"""The classic bandit."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.environments.means import Gaps, checked_means, traced_chances
from bib_jax.environments.stochastic import ArmState, StochasticEnvironment, budget_field
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.information_clock import InformationClock
from bib_jax.model.capabilities.many_rounds import ManyRounds
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import FEEDBACKS, Problem
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, Scalar


class Stationary(StochasticEnvironment, InformationClock, ManyRounds):
    """The classic bandit: arm i pays μ_i + σ ξ, where ξ is noise. Retraining changes nothing.

    Args:
        means: shape (arms,), or a `Prior`.
        sigma: the noise's standard deviation.
        noise: `"gaussian"`, `"uniform"` or `"rademacher"`; or `"bernoulli"`, which pays 1 with
            probability μ_i. There `sigma` is only the scale of agents' confidence widths.
        feedback: `"bandit"` or `"full"`.
        budget: the most retrainings, M; by default the schedule's length.

    Examples:
        >>> bib.Stationary([0.5, 0.4], noise="bernoulli").reward_range()
        (0.0, 1.0)
    """

    means: Any = field(checked_means)
    sigma: Scalar = field(checks.number, 0, default=1.0)
    noise: str = field(checks.choice, (*random.NOISES, "bernoulli"), default="gaussian", static=True)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True, kw_only=True)
    budget: int | None = budget_field()

    def validate(self) -> None:
        if self.noise == "bernoulli" and is_traced(self.means):
            object.__setattr__(self, "means", traced_chances(self.means))
        limits = self.mean_range()
        if self.noise == "bernoulli" and limits and not (limits[0] >= 0 and limits[1] <= 1):
            shown = self.means.best - self.means.gaps if isinstance(self.means, Gaps) else self.means
            checks.refuse("means", shown, "within [0, 1] for noise='bernoulli'")

    def problem(self, horizon: Scalar) -> Problem:
        return Problem(self.arms, horizon, "stationary", self.feedback, self.noise, self.budget, self.sigma)

    def deviation(self, last_retraining: Scalar) -> Scalar:
        return self.sigma

    def _observe(self, state: ArmState, offsets: Array, key: Key) -> Array:
        if self.noise == "bernoulli":
            return random.bernoulli(key, state.best + offsets)
        return super()._observe(state, offsets, key)

    def mean_of_rounds(
        self, state: ArmState, context: Context, arm: Array, rounds: Array, key: Key
    ) -> Feedback:
        if self.noise != "bernoulli":
            return super().mean_of_rounds(state, context, arm, rounds, key)
        full, rounds = self.feedback == "full", real(rounds)
        offsets = state.offsets if full else value_at(state.offsets, arm)
        successes = lax.cond(
            rounds > 1,
            lambda: jax.random.binomial(key, rounds, jnp.clip(state.best + offsets, 0, 1), dtype=float),
            lambda: self._observe(state, offsets, key),
        )
        means = successes / rounds
        feedback = Feedback.full(arm, means) if full else Feedback.bandit(arm, self.arms, means)
        return replace(feedback, spread=jnp.sqrt(means * jnp.maximum(1 - means, 0)))

    def why_no_many_rounds(self) -> str | None:
        return self._why_not("drawing many rounds at once", "gaussian", "bernoulli")

    def reward_range(self) -> tuple[float, float] | None:
        return (0.0, 1.0) if self.noise == "bernoulli" else super().reward_range()
