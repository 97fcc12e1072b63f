"""A schedule that learns α as it goes. It is in neither paper, and has no proof."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.memory.estimators import SampleMeans, pooled_variance
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.model.rules import ScheduleRule
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Key

_LEAST_FREEDOM = 8
"""A variance from fewer degrees of freedom is not acted on."""


class Noise(eqx.Module):
    """This epoch's `samples`, and their `variance` round each arm's own mean, in the standard unit."""

    samples: SampleMeans
    variance: Array


class LearnedSchedule(ScheduleRule, AveragedFeedback):
    """The closed form for improvable arms, with α measured during the run. It is told only σ and T.

    It retrains first at t₁ = (T/M²)^(1/(M+1)), which is right for α = 1 and early for any other α. In a later
    epoch, begun at round t̂, the noise's sample variance v gives α̂ = −log(v/σ²)/log t̂, clipped to [0, 1].
    With r retrainings left, the next is then due at λ t̂^α̂, where

        λ^β · t̂^(α̂^(r+1)) = T/M²,    β = 1 + α̂ + … + α̂^r.

    That time is worked out afresh as data arrive. It takes no account of increments. Pair it with an agent
    that has `measure_noise=True`, and nothing reads α. It was checked by simulation, and has no proof.

    Args:
        retrainings: how many times, M.

    Examples:
        >>> environment = bib.ImprovableArms([0.5, 0.4], alpha=1)
        >>> agent = bib.Hold(bib.WeightedMOSS(measure_noise=True))
        >>> result = bib.simulate(environment, agent, bib.LearnedSchedule(2), horizon=4 * 10**9, runs=8)
        >>> result.engine, int(result.retrain_times[0, 0])
        ('leap', 1000)
    """

    def check(self, environment: Environment, problem: Problem) -> None:
        if problem.separate:
            raise ValueError("LearnedSchedule gives all arms one variance, and here each has its own")
        if problem.biased:
            raise ValueError(
                "LearnedSchedule cannot learn α from a bias, which is drawn only once for each arm and "
                "epoch; use optimize_schedule with robust_to"
            )

    def init(self, problem: Problem, key: Key) -> Noise:
        return Noise(SampleMeans.empty(problem.arms), jnp.zeros(()))

    def retrain(self, state: Noise, context: Context, key: Key) -> Noise:
        return self.init(context.problem, key)

    def update(self, state: Noise, context: Context, feedback: Feedback) -> Noise:
        feedback = feedback.unless(feedback.outdated)
        variance = pooled_variance(state.variance, state.samples, feedback, context.problem.unit)
        return Noise(state.samples.update(feedback), variance)

    def next_time(self, state: Noise, context: Context) -> Array:
        problem, count = context.problem, max(self.retrainings, 1)
        log_rounds = jnp.log(real(problem.horizon) / count**2)
        # A retraining at round 1 would leave the noise as it was, and so say nothing of α.
        first = jnp.maximum(jnp.exp(log_rounds / (count + 1)), 2)

        log_last = jnp.log(real(jnp.maximum(context.last_retraining, 2)))
        shrinkage = jnp.where(state.variance > 0, state.variance / (problem.sigma / problem.unit) ** 2, 0)
        # Just short of 1, so that β is a ratio of two numbers that are not 0.
        alpha = jnp.clip(-jnp.log(shrinkage) / log_last, 0, 1 - 1e-6)
        tail = jnp.expm1(real(count - context.retrainings + 1) * jnp.log(alpha))
        beta = tail / (alpha - 1)
        later = jnp.exp((log_rounds - (1 + tail) * log_last) / beta + alpha * log_last)
        later = jnp.where(state.samples.freedom >= _LEAST_FREEDOM, later, jnp.inf)
        return jnp.where(context.retrainings == 0, first, later)
