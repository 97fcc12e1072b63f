"""Agents whose weights can be trained."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.model.capabilities.policy import Policy
from bib_jax.model.context import Context
from bib_jax.model.protocols import Agent
from bib_jax.numerics import random
from bib_jax.numerics.types import Key, PerArm, State


class SoftmaxAgent(Agent, Policy):
    """The base class of agents that draw each arm with probability softmax(`logits`).

    A subclass defines `init`, `logits` and `update`. Its fields may hold any Equinox module, such as a neural
    network. `expected_regret` then has an unbiased gradient in all of its numbers, and `train_agent` trains
    them. The gradient also flows through the state, so `update` may be a recurrent network.

    As anywhere in JAX, a weight gets no gradient through a comparison, a rounding or an `argmax`.

    Examples:
        >>> class Boltzmann(bib.SoftmaxAgent):
        ...     greed: float = 1.0
        ...
        ...     def init(self, problem, key):
        ...         return bib.SampleMeans.empty(problem.arms)
        ...
        ...     def logits(self, state, context):
        ...         return self.greed * state.means
        ...
        ...     def update(self, state, context, feedback):
        ...         return state.update(feedback)
        >>> environment = bib.Stationary([1, 0], sigma=0.1)
        >>> regret = lambda greed: bib.expected_regret(environment, Boltzmann(greed), None, 20)
        >>> bool(jax.grad(regret)(1.0) < 0)  # With so little noise, more greed is better.
        True

    References:
        Williams, *Simple statistical gradient-following algorithms for connectionist reinforcement learning*,
        1992.
    """

    def act(self, state: State, context: Context, key: Key) -> tuple[State, Array]:
        logits, arms = lax.stop_gradient(jnp.asarray(self.logits(state, context))), context.problem.arms
        if logits.shape != (arms,) or not jnp.issubdtype(logits.dtype, jnp.floating):
            raise ValueError(
                f"{type(self).__name__}.logits must return one real number for each of the {arms} arms, "
                f"got {jax.typeof(logits)}"
            )
        sums = jnp.cumsum(jnp.exp(logits - logits.max())).astype(float)
        arm = (sums[:-1] <= random.uniform(key) * sums[-1]).sum(dtype=jnp.int32)
        return state, jnp.where(sums[-1] > 0, arm, arms)  # No arm, after a NaN.

    def probabilities(self, state: State, context: Context) -> PerArm:
        """softmax(`logits`). With it, a subclass that declares `AveragedFeedback` can be held."""
        return jax.nn.softmax(self.logits(state, context))
