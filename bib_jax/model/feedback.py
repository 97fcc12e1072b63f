"""What one round showed."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.model.context import Context
from bib_jax.numerics.arms import as_arm, one_hot, value_at
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Elementwise, PerArm


class Feedback(eqx.Module):
    """One row of data: all that a round showed. Make one with `Feedback.bandit` or `Feedback.full`.

    A part learns from the row alone, and only where `seen` is true. So it does not matter when a row arrives.

    Attributes:
        arm: the arm that was played.
        observation: what was seen of that arm, if `is_seen`. It is NaN if there is no such arm.
        observations: what was seen of each arm, shape (arms,). Only the entries where `seen` is true count.
        seen: which arms were observed, shape (arms,). Under bandit feedback it is at most the played arm.
        reward: what the round paid. It differs from the observation only under a bias. An agent must not
            learn that bias, so in the feedback that it gets, `reward` is the observation.
        rounds: how many rounds the observations and the reward are the mean of. It is 1 except under `Hold`.
        spread: for each arm seen, the root mean square of those rounds' distances from their mean. It is
            None if the environment drew many rounds at once, and did not say.
        features: what was on show when the arm was played. The simulation fills this in.
        round: the round in which the arm was played. The simulation fills this in too.
        outdated: whether the row is so late that a retraining has changed the arms since it was played.

    Examples:
        >>> feedback = bib.Feedback.bandit(arm=1, arms=3, observation=0.5)
        >>> feedback.seen.tolist(), feedback.observations.tolist()
        ([False, True, False], [0.0, 0.5, 0.0])
    """

    arm: Array
    observation: Array
    observations: PerArm
    seen: PerArm
    reward: Array
    rounds: int | Array = 1
    spread: Elementwise | None = 0.0
    features: Any = None
    round: int | Array | None = None
    outdated: bool | Array = False

    @classmethod
    def bandit(cls, arm: Array, arms: int, observation: Array, reward: Array | None = None) -> Self:
        """Only the played arm is seen."""
        seen = one_hot(arm, arms)
        paid = observation if reward is None else reward
        observations = jnp.where(seen, observation, 0)
        return cls(arm, _if_played(observation, arm, arms), observations, seen, _if_played(paid, arm, arms))

    @classmethod
    def full(cls, arm: Array, observations: PerArm, reward: Array | None = None) -> Self:
        """Every arm is seen."""
        observation, arms = value_at(observations, arm), len(observations)
        paid, seen = observation if reward is None else reward, jnp.ones(arms, bool)
        return cls(arm, _if_played(observation, arm, arms), observations, seen, _if_played(paid, arm, arms))

    @property
    def is_seen(self) -> Array:
        """Whether the played arm was observed."""
        return (self.seen & one_hot(self.arm, len(self.seen))).any()

    def in_round(self, context: Context) -> Self:
        """The whole row. If it lacks its features or its round, it gets those of the context."""
        features = context.features if self.features is None else self.features
        return replace(self, features=features, round=context.round if self.round is None else self.round)

    def unless(self, hidden: bool | Array) -> Self:
        """The same row; but if `hidden` is true, with no arm marked as seen."""
        return self if hidden is False else replace(self, seen=self.seen & jnp.logical_not(hidden))

    def as_observed(self) -> Self:
        """The same round as an agent may see it, with the observation in place of the reward."""
        return replace(self, reward=self.observation)

    def played_only(self) -> Self:
        """The same round under bandit feedback."""
        seen = self.seen & one_hot(self.arm, len(self.seen))
        return replace(self, observations=jnp.where(seen, self.observation, 0), seen=seen)


def _if_played(value: Array, arm: Array, arms: int) -> Array:
    """NaN in place of a real number, if there is no such arm."""
    is_real = jnp.issubdtype(jnp.result_type(value), jnp.floating)
    return jnp.where(as_arm(arm).astype(jnp.uint32) < arms, value, jnp.nan) if is_real else value
