"""Thompson sampling, as it is and with a temperature for each batch."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from bib_jax.agents.allocation.allocator import Allocator
from bib_jax.agents.index import IndexAgent, chances
from bib_jax.agents.thinning import beta_start, gaussian_start
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import SampleMeans
from bib_jax.model.capabilities.declarations import overridden
from bib_jax.model.context import Context
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.gamma import gamma_pairs
from bib_jax.numerics.largest import largest_of_betas, largest_of_normals
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, PerRetraining, Scalar

_COLDEST, _COLDEST_WITH_A_SLOPE = 1e-3, 0.05
"""Greedy play is this cold on Bernoulli arms. The second is for the relaxation, which needs slopes."""


class ThompsonSampling(IndexAgent, Allocator):
    """A Bayesian agent: it draws a mean for each arm from its posterior, and plays the largest.

    For Bernoulli arms the posterior is Beta(1 + successes, 1 + failures). For others the prior is flat, so it
    is N(mean, noise_scale²/T_i), after one pull each. Increments mislead its plain means: see `Restart`.

    It is an `Allocator`, so inside `Batched` it leaps a batch at a time, and has a gradient.

    Args:
        noise_scale: the noise's standard deviation; by default σ, or φ under decreasing biases.

    Examples:
        >>> environment = bib.Stationary([0.1, 0.9], sigma=0.1)
        >>> int(bib.rollout(environment, bib.ThompsonSampling(), None, 200, jax.random.key(0)).pulls.argmax())
        1

    References:
        Thompson, *On the likelihood that one unknown probability exceeds another*, 1933.
    """

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        if context.problem.noise == "bernoulli":
            successes, failures = gamma_pairs(key, *self._beta_posterior(state, context))
            return successes / (successes + failures)
        centres = jnp.where(state.counts > 0, state.means, jnp.inf)
        return centres + self._deviations(state, context) * random.normal(key, centres.shape)

    def start_hold(
        self, state: SampleMeans, context: Context, lengths: PerArm, key: Key
    ) -> tuple[SampleMeans, Array]:
        def act() -> Array:
            return self.act(state, context, key)[1]

        if context.problem.noise == "bernoulli":
            return state, beta_start(*self._beta_posterior(state, context), lengths, key, act)
        deviations = jnp.where(state.counts > 0, self._deviations(state, context), jnp.inf)
        return state, gaussian_start(state.means, deviations, lengths, key, act)

    def probabilities(self, state: SampleMeans, context: Context) -> PerArm:
        """The chance that each arm has the largest draw, by numerical integration.

        It is None for a subclass that draws in another way.
        """
        if overridden(type(self), ThompsonSampling, ("index", "act")):
            return None  # type: ignore[return-value]
        if context.problem.noise == "bernoulli":
            return largest_of_betas(*self._beta_posterior(state, context))
        unseen = real(state.counts <= 0)
        deviations = jnp.where(unseen.any(), 1, self._deviations(state, context))
        evenly = unseen / jnp.maximum(unseen.sum(), 1)
        return jnp.where(unseen.any(), evenly, largest_of_normals(state.means, deviations))

    def _temperature(self, context: Context) -> Scalar:
        return 1.0

    def _deviations(self, state: SampleMeans, context: Context) -> PerArm:
        return self._temperature(context) * self.scale(context.problem) * lax.rsqrt(state.divisors)

    def _beta_posterior(self, state: SampleMeans, context: Context) -> tuple[PerArm, PerArm]:
        counts = real(state.counts) / jnp.maximum(self._temperature(context), _COLDEST) ** 2
        successes = chances(state, context.problem) * counts
        return 1 + successes, jnp.maximum(1 + counts - successes, 1)


class TemperedThompson(ThompsonSampling):
    """Thompson sampling whose posteriors are wider or narrower after each retraining. It is for `Batched`.

    After retraining j, each posterior's deviation is multiplied by `temperatures[j − 1]`. On Bernoulli arms,
    the successes and the failures are divided by its square. So 1 is Thompson sampling, and 0 is greedy. The
    best designs are hotter than 1 at first, and nearly greedy in the last batch. To find them, pass
    `tune={"agent.inner.temperatures": (0.05, 4)}` to `optimize_schedule`.

    Args:
        temperatures: one for each retraining in the budget, each at least 0.
        noise_scale: as for `ThompsonSampling`.

    Examples:
        >>> state = bib.SampleMeans.of(counts=[100, 100], sums=[50, 40])
        >>> context = bib.Context.start(bib.Stationary([0, 0]).problem(1000), [201]).at(201).retrained()
        >>> for temperature in (1, 0.5, 0):
        ...     print(f"{bib.TemperedThompson([temperature]).probabilities(state, context)[0]:.2f}")
        0.76
        0.92
        1.00
    """

    temperatures: PerRetraining = field(checks.array, (1,), 0, 1e6)

    def with_slopes(self) -> Self:
        """The nearly equal agent whose chances do not jump. Its deviations are at most 0.05 wider."""
        return replace(self, temperatures=jnp.maximum(self.temperatures, _COLDEST_WITH_A_SLOPE))

    def _temperature(self, context: Context) -> Any:
        if len(self.temperatures) != (budget := len(context.retrain_times)):
            allowed = f"one for each of the {budget} retrainings"
            checks.refuse("the number of temperatures", len(self.temperatures), allowed)
        return value_at(jnp.append(real(1), real(self.temperatures)), context.retrainings)
