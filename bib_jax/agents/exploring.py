"""Forced exploration, so that a change detector sees every arm."""

import jax.numpy as jnp
from jax import Array

from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.traits import Traits
from bib_jax.model.wrapper import Wrapper
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Key, State


class Exploring(Wrapper, LateFeedback):
    """Now and then plays each arm in turn, so that a `ChangeDetector` can see an idle arm improve.

    In epoch k, counted from 1, a share a = √(kK log T / T) of the rounds explores: round t plays arm
    t mod ⌊K/a⌋, if there is such an arm. The inner agent plays the other rounds, and learns from all.

    Args:
        inner: an agent that declares `LateFeedback`, as every index agent does.

    Examples:
        >>> noiseless, agent = bib.Stationary([0.1, 0.9], sigma=0), bib.Exploring(bib.UCB())
        >>> bib.rollout(noiseless, agent, None, 1000, jax.random.key(0)).pulls.tolist()
        [59, 941]

    References:
        Besson, Kaufmann, Maillard and Seznec, *Efficient change-point detection for tackling
        piecewise-stationary bandits*, 2022.
    """

    @property
    def traits(self) -> Traits:
        refuses = {
            "needs_prompt_feedback": "it gives its agent feedback on arms that the agent did not choose",
            "guards": "its forced rounds would break that agent's promise",
        }
        return super().traits.changed(refuses=refuses)

    def act(self, state: State, context: Context, key: Key) -> tuple[State, Array]:
        arms, horizon = context.problem.arms, context.problem.horizon
        share = jnp.sqrt(real(context.retrainings + 1) * arms * jnp.log(jnp.maximum(horizon, 2)) / horizon)
        period = jnp.maximum(arms / share, arms).astype(int)
        turn = (context.round % period).astype(jnp.int32)
        state, arm = super().act(state, context, key)
        has_chosen = arm < arms  # An agent that met a NaN names no arm, which must not be hidden.
        return state, jnp.where((turn < arms) & has_chosen, turn, jnp.asarray(arm, jnp.int32))
