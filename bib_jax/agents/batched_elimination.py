"""Successive elimination that looks at its data only when it retrains."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.agents.index import ScaledAgent
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import SampleMeans
from bib_jax.model.capabilities.batch_draws import means_of_batch
from bib_jax.model.capabilities.guaranteed import Guaranteed
from bib_jax.model.capabilities.leaping import Leaping, Lookahead, Stretch
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.traits import Traits
from bib_jax.numerics.arms import argmax, first_arm, one_hot
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.theory.batches import minimax_exponent, minimax_times

_LOOPS_TO_PAY = 100


class Survivors(eqx.Module):
    """All the `samples`, the mask of `active` arms, and the `arm` whose turn it is."""

    samples: SampleMeans
    active: PerArm
    arm: Array

    @property
    def means(self) -> PerArm:
        """The sample means, and −∞ for an arm that was dropped or never seen."""
        return jnp.where(self.active & (self.samples.counts > 0), self.samples.means, -jnp.inf)


class BatchedElimination(ScaledAgent, Leaping, Guaranteed):
    """The batched bandit's textbook agent, BaSE. In each batch the active arms take turns, from the lowest.

    It retrains exactly when that is due. With m the sample means, and n the fewest observations of an active
    arm, it then drops each arm i for which

        max_j m_j − m_i ≥ noise_scale · √(gamma · log(TK) / n).

    After the schedule's last retraining it plays only the leader. It leaps under Gaussian or Bernoulli noise:
    a batch is one draw for each arm, so a run costs the same at any horizon.

    Args:
        gamma: how cautious it is in dropping an arm.
        noise_scale: by default σ, or φ under decreasing biases.

    Examples:
        >>> noiseless, agent = bib.Stationary([0.6, 0.5, 0.5], sigma=0), bib.BatchedElimination()
        >>> bib.rollout(noiseless, agent, [31], 100, jax.random.key(0)).pulls.tolist()
        [80, 10, 10]

    References:
        Gao, Han, Ren and Zhou, *Batched multi-armed bandits problem*, 2019.
    """

    sample_factor: ClassVar[int] = 32

    gamma: Scalar = field(checks.number, 0, default=1.0)

    @property
    def traits(self) -> Traits:
        reason = f"{type(self).__name__} moves on to the next arm in `update`"
        return super().traits.prompt_because(reason).changed(batched=True)

    def init(self, problem: Problem, key: Key) -> Survivors:
        return Survivors(SampleMeans.empty(problem.arms), jnp.ones(problem.arms, bool), jnp.int32(0))

    def act(self, state: Survivors, context: Context, key: Key) -> tuple[Survivors, Array]:
        return state, state.arm

    def update(self, state: Survivors, context: Context, feedback: Feedback) -> Survivors:
        later = state.active & (jnp.arange(len(state.active), dtype=jnp.int32) > state.arm)
        arm = first_arm(jnp.where(later.any(), later, state.active))
        return Survivors(state.samples.update(feedback), state.active, arm)

    def retrain(self, state: Survivors, context: Context, key: Key) -> Survivors:
        problem, best = context.problem, state.means.max()
        # An arm that has not had a turn yet may be the best, so it ties with the leader.
        leader = argmax(jnp.where(state.samples.counts == 0, best, state.means), key)
        fewest = jnp.where(state.active, real(state.samples.counts), jnp.inf).min()
        radius = self.scale(problem) * jnp.sqrt(self.gamma * jnp.log(problem.horizon * problem.arms) / fewest)
        close = state.active & ((best - state.means < radius) | (fewest == 0))
        active = one_hot(leader, problem.arms) | (close & ~context.is_last_epoch)
        return Survivors(state.samples, active, first_arm(active))

    def leaps_pay_from(self, problem: Problem) -> float:
        return _LOOPS_TO_PAY * problem.arms

    def leap(
        self, state: Survivors, context: Context, lookahead: Lookahead, key: Key
    ) -> tuple[Survivors, Stretch]:
        """A batch is two leaps: its whole loops over the active arms, and then the rest of a loop."""
        played = state.active & (jnp.cumsum(state.active) <= lookahead.rounds)
        loops = lookahead.rounds // jnp.maximum(played.sum(), 1)
        feedback, log_ratios = means_of_batch(lookahead, jnp.where(played, loops, 0), key)
        return replace(state, samples=state.samples.update(feedback)), Stretch(
            played, loops, None, log_ratios
        )

    def suggested_times(self, problem: Problem, retrainings: int) -> dict[str, Any]:
        return {"minimax": minimax_times(problem.horizon, retrainings)}

    def regret_exponent(self, problem: Problem, retrainings: int) -> float:
        return minimax_exponent(retrainings)

    def log_factor(self, problem: Problem) -> float:
        return float(np.sqrt(np.log(problem.horizon * problem.arms)))
