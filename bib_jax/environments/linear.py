"""Arms whose rewards are linear in their features."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.environments.means import Prior, checked_means, trial_draws
from bib_jax.environments.stochastic import budget_field
from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import field
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import FEEDBACKS, Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.numerics.units import Magnitudes


class LinearWorld(eqx.Module):
    """The present `theta`, the `length` that it had at first, and the `regret` so far."""

    theta: Array
    length: Array
    regret: Total


class LinearArms(Environment):
    """A contextual bandit. In each round every arm shows new features x from N(0, I/d), and pays xᵀθ + σξ.

    Regret is against each round's best arm. Retraining changes nothing here: it is `Batched` that makes it
    the moment when the agent learns.

    Args:
        theta: θ, shape (d,); or a `Prior`, whose number of arms is then d.
        arms: the number of arms.
        sigma: the noise's standard deviation.
        drift: after each round, θ becomes √(1 − drift²) θ + drift · ‖θ₀‖ ξ/√d. So it keeps its size, and
            forgets its direction in about 2/drift² rounds.
        feedback, budget: as for `Stationary`.

    Examples:
        >>> bib.LinearArms([1, 0, 0], arms=5).problem_with_features(100).features.shape
        (5, 3)
    """

    theta: Any = field(checked_means)
    arms: int = field(checks.integer, 1, limits.MAX_ARMS, static=True)
    sigma: Scalar = field(checks.number, 0, default=1.0)
    drift: Scalar = field(checks.number, 0, 1, default=0.0)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True, kw_only=True)
    budget: int | None = budget_field()

    def problem(self, horizon: Scalar) -> Problem:
        return Problem(self.arms, horizon, "moving", self.feedback, budget=self.budget, sigma=self.sigma)

    def init(self, key: Key) -> LinearWorld:
        theta = real(self.theta.sample(key) if isinstance(self.theta, Prior) else self.theta)
        return LinearWorld(theta, jnp.sqrt(jnp.sum(theta**2)), Total.zero())

    def observe(self, state: LinearWorld, context: Context, key: Key) -> tuple[LinearWorld, Array]:
        size = len(state.theta)
        draws = jnp.concatenate(random.normal_pair(key, (-(-self.arms // 2), size)))
        return state, draws[: self.arms] * size**-0.5

    def step(
        self, state: LinearWorld, context: Context, arm: Array, key: Key
    ) -> tuple[LinearWorld, Feedback]:
        means = self.safety_rewards(state, context)
        mean = value_at(means, arm)
        if self.feedback == "full":
            feedback = Feedback.full(arm, means + self.sigma * random.normal(key, means.shape))
        else:
            feedback = Feedback.bandit(arm, self.arms, mean + self.sigma * random.normal(key))
        theta = lax.cond(self.drift > 0, lambda: self._drifted(state, key), lambda: state.theta)
        return LinearWorld(theta, state.length, state.regret.plus(means.max() - mean)), feedback

    def _drifted(self, state: LinearWorld, key: Key) -> Array:
        draws = random.normal(random.branch(key, 0), state.theta.shape) * len(state.theta) ** -0.5
        shrink = self.drift**2 / (1 + jnp.sqrt(1 - self.drift**2))  # 1 − √(1 − drift²), for a tiny drift too.
        return state.theta + (self.drift * state.length * draws - shrink * state.theta)

    def regret(self, state: LinearWorld, tally: Tally) -> tuple[Array, Array]:
        return state.regret.value, jnp.zeros(())

    def safety_rewards(self, state: LinearWorld, context: Context) -> PerArm:
        return jnp.matmul(context.features, state.theta, precision="highest")

    def mean_range(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def reward_range(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        if is_traced(self):
            return None
        size = float(np.abs(trial_draws(self.theta) if isinstance(self.theta, Prior) else self.theta).max())
        return Magnitudes(size, float(self.sigma), size, features=1.0)

    def with_arms(self, arms: int) -> Self:
        return replace(self, arms=arms)
