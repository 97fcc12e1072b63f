"""Index agents on the information-weighted estimate. They are in neither paper, and have no proof."""

import abc
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.agents.balanced import BelievingAgent
from bib_jax.agents.thinning import gaussian_start
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import Pooled, SampleMeans, WeightedEstimator, pooled_variance
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.declarations import overridden
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem, Variances
from bib_jax.model.protocols import Environment
from bib_jax.model.traits import Traits
from bib_jax.numerics import random
from bib_jax.numerics.arms import argmax, one_hot
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.numerics.units import least_variance

_PRIOR_OBSERVATIONS = 4
"""When the noise is measured, the last epoch's variance counts as this many observations."""


class Estimates(eqx.Module):
    """What a weighted agent knows of each arm. Every attribute has shape (arms,).

    Attributes:
        means: the estimate m of the arm's current mean.
        deviations: its standard deviation, 1/√I for information I. It is infinite for an arm never seen.
        pulls: I · v, where v is this epoch's noise variance: how many fresh observations it is worth.
    """

    means: PerArm
    deviations: PerArm
    pulls: PerArm

    @property
    def information(self) -> PerArm:
        """I, the estimate's inverse variance."""
        return self.deviations**-2


class WeightedState(eqx.Module):
    """The `estimator`, and the variance `measured` in this epoch. Both are in the problem's standard unit.

    While the noise is being measured, the estimator's own variances are those of the epoch before.
    """

    estimator: WeightedEstimator
    measured: Array | None

    @classmethod
    def opening(cls, past: Pooled, variances: Variances, measures: bool) -> Self:
        estimator = WeightedEstimator(past, SampleMeans.empty(len(past.estimate)), variances)
        return cls(estimator, jnp.zeros(()) if measures else None)

    def variances(self, trusted: bool | Array) -> Variances:
        """This epoch's. If the stated ones are `trusted`, measurements are ignored."""
        stated = self.estimator.variances
        if self.measured is None:
            return stated
        freedom = jnp.where(trusted, 0, self.estimator.epoch.freedom)
        noise = (freedom * self.measured + _PRIOR_OBSERVATIONS * stated.noise) / (
            freedom + _PRIOR_OBSERVATIONS
        )
        return Variances(stated.bias, jnp.maximum(noise, least_variance()))

    def pooled(self, problem: Problem, variances: Variances) -> Pooled:
        """Each arm's current mean, from all epochs."""
        past, epoch = self.estimator.past, self.estimator.epoch
        fresh = Pooled(epoch.means, variances.information(epoch.counts))
        if problem.means_rise:
            past = replace(past, estimate=past.estimate + shared_increment(past, fresh, problem))
        return past.including(fresh.estimate, fresh.information)


def shared_increment(past: Pooled, fresh: Pooled, problem: Problem) -> Array:
    """ĉ: how far all means have risen since the `past` epochs, under a prior of c̄/2 ± c̄/2."""
    total, half = past.information + fresh.information, real(problem.increment_bound) / 2
    weights = fresh.information * (past.information / jnp.where(total > 0, total, 1))
    precision = (problem.unit / half) ** 2 + weights.sum()
    surprise = jnp.sum(weights * (fresh.estimate - past.estimate - half))
    return half + surprise / jnp.where(precision > 0, precision, 1)


class WeightedAgent(BelievingAgent, AveragedFeedback, LateFeedback):
    """The base class of index agents that know about retraining. A subclass defines `index`.

    It weighs each epoch's sample mean by its information, as `WeightedEstimator` does, so it accounts for
    shrinking noise and for a bias. Under increments, arms that were pulled at different times would carry
    different offsets. So it also estimates the increment that all arms share, and adds that to the older
    data. With m_i and I_i from the earlier epochs, x_i and J_i from this one, and w_i = 1/(1/I_i + 1/J_i),

        ĉ = (2/c̄ + Σ w_i (x_i − m_i)) / (4/c̄² + Σ w_i),
        estimate_i = (I_i (m_i + ĉ) + J_i x_i) / (I_i + J_i).

    `index` is given `estimates`, with each arm's `means`, `deviations`, `information`, and the fresh `pulls`
    that those are worth. These agents were found by simulation, and have no proof.

    Under `Delayed`, it leaves out a row that arrives only after a retraining has changed the arms.

    Args:
        measure_noise: measure each epoch's noise, and never read α. With Q the squared deviations from each
            arm's own mean, on d degrees of freedom, it weighs epoch j by v_j = (Q + 4 v_{j−1})/(d + 4), from
            v₀ = σ². It is refused under decreasing biases, where an epoch shows too few biases to measure.
        sigma, phi, alpha: what the agent believes; by default the environment's values.

    Examples:
        >>> class ThreeSigma(bib.WeightedAgent):
        ...     def index(self, estimates, context, key):
        ...         return estimates.means + 3 * estimates.deviations
        >>> environment = bib.ImprovableArms([0.1, 0.9], increments=1.0)
        >>> int(bib.rollout(environment, ThreeSigma(), [20], 200, jax.random.key(0)).pulls.argmax())
        1
    """

    measure_noise: bool = field(checks.flag, default=False, static=True, kw_only=True)

    @abc.abstractmethod
    def index(self, estimates: Estimates, context: Context, key: Key) -> PerArm:
        """Each arm's index, shape (arms,). Arms never seen go first, whatever it gives them."""

    @property
    def traits(self) -> Traits:
        only_weighs = not (self.measure_noise or overridden(type(self), WeightedAgent, ["retrain"]))
        return super().traits.changed(weighs_epochs=only_weighs, retrains_its_data=not only_weighs)

    def check(self, environment: Environment, problem: Problem) -> None:
        if self.measure_noise and problem.biased:
            raise ValueError(
                "measure_noise cannot measure a bias, which is drawn only once for each arm and epoch; "
                "leave it out, and give the agent an `alpha` to believe"
            )
        if self.measure_noise and problem.separate:
            raise ValueError(
                "measure_noise gives all arms one variance, and here each has its own; leave it out"
            )

    def init(self, problem: Problem, key: Key) -> WeightedState:
        problem, zeros = self.believed(problem), jnp.zeros(problem.arms)
        if self.measure_noise:
            noise = jnp.maximum(real(problem.sigma / problem.unit) ** 2, least_variance())
            return WeightedState.opening(Pooled(zeros, zeros), Variances(jnp.zeros(()), noise), True)
        variances = problem.standard_variances(zeros if problem.separate else 0)
        return WeightedState.opening(Pooled(zeros, zeros), variances, False)

    def retrain(self, state: WeightedState, context: Context, key: Key) -> WeightedState:
        problem, closing = self.believed(context.problem), state.variances(context.retrainings == 1)
        opening = closing if self.measure_noise else problem.standard_variances(context.last_retraining)
        past = state.pooled(problem, closing)
        if problem.separate:
            is_retrained = one_hot(context.choice, problem.arms)
            opening = jax.tree.map(lambda new, old: jnp.where(is_retrained, new, old), opening, closing)
            has_moved = is_retrained & (problem.increment_bound > 0)
            past = jax.tree.map(lambda known: jnp.where(has_moved, 0, known), past)
        return WeightedState.opening(past, opening, self.measure_noise)

    def estimates(self, state: WeightedState, context: Context) -> Estimates:
        """What the agent knows of each arm now."""
        problem, variances = self.believed(context.problem), state.variances(context.retrainings == 0)
        pooled = state.pooled(problem, variances)
        deviations = problem.unit * lax.rsqrt(pooled.information)
        return Estimates(pooled.estimate, deviations, pooled.information * variances.noise)

    def act(self, state: WeightedState, context: Context, key: Key) -> tuple[WeightedState, Array]:
        estimates = self.estimates(state, context)
        return state, argmax(
            jnp.where(estimates.pulls == 0, jnp.inf, self.index(estimates, context, key)), key
        )

    def update(self, state: WeightedState, context: Context, feedback: Feedback) -> WeightedState:
        feedback = feedback.unless(feedback.outdated)
        measured, unit = state.measured, self.believed(context.problem).unit
        if measured is not None:
            measured = pooled_variance(measured, state.estimator.epoch, feedback, unit)
        return WeightedState(state.estimator.update(feedback), measured)


class WeightedUCB(WeightedAgent):
    """UCB that knows about retraining. It plays the largest m_i + √(2 log t / I_i).

    m_i is `WeightedAgent`'s estimate, and I_i is its information. It has no proof.

    Args:
        measure_noise, sigma, phi, alpha: as for `WeightedAgent`.

    Examples:
        >>> environment = bib.ImprovableArms([0.1, 0.9], increments=1.0)
        >>> int(bib.rollout(environment, bib.WeightedUCB(), [20], 200, jax.random.key(0)).pulls.argmax())
        1
    """

    def index(self, estimates: Estimates, context: Context, key: Key) -> PerArm:
        return estimates.means + estimates.deviations * jnp.sqrt(2 * jnp.log(real(context.round)))


class WeightedMOSS(WeightedAgent):
    """MOSS that knows about retraining. It plays the largest m_i + √(bonus · log⁺(T/(K I_i v)) / I_i).

    m_i is `WeightedAgent`'s estimate, I_i is its information, and v is this epoch's noise variance. It has no
    proof.

    Args:
        bonus: how much to explore. A small one lowers the typical regret, but now and then loses the best
            arm for a long time, which a mean over a few hundred runs misses.
        measure_noise, sigma, phi, alpha: as for `WeightedAgent`.

    Examples:
        >>> environment = bib.ImprovableArms([0.1, 0.9], increments=1.0)
        >>> int(bib.rollout(environment, bib.WeightedMOSS(), [20], 200, jax.random.key(0)).pulls.argmax())
        1
    """

    bonus: Scalar = field(checks.number, 0, default=2.0)

    def index(self, estimates: Estimates, context: Context, key: Key) -> PerArm:
        fair_share = context.problem.horizon / context.problem.arms
        rarity = jnp.log(jnp.maximum(fair_share / estimates.pulls, 1))
        return estimates.means + estimates.deviations * jnp.sqrt(self.bonus * rarity)


class WeightedThompson(WeightedAgent):
    """Thompson sampling that knows about retraining. It plays the largest m_i + z_i/√I_i, for normal z_i.

    m_i is `WeightedAgent`'s estimate, and I_i is its information. It has no proof.

    Args:
        measure_noise, sigma, phi, alpha: as for `WeightedAgent`.

    Examples:
        >>> environment = bib.ImprovableArms([0.1, 0.9], increments=1.0)
        >>> int(bib.rollout(environment, bib.WeightedThompson(), [20], 200, jax.random.key(0)).pulls.argmax())
        1
    """

    def index(self, estimates: Estimates, context: Context, key: Key) -> PerArm:
        return estimates.means + estimates.deviations * random.normal(key, estimates.means.shape)

    def start_hold(
        self, state: WeightedState, context: Context, lengths: PerArm, key: Key
    ) -> tuple[WeightedState, Array]:
        estimates = self.estimates(state, context)
        posterior = estimates.means, estimates.deviations
        return state, gaussian_start(*posterior, lengths, key, lambda: self.act(state, context, key)[1])
