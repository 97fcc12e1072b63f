"""The capability to say how likely each arm is, which gives an agent policy gradients."""

import abc
from typing import Any

import equinox as eqx

from bib_jax.model.capabilities.declarations import overridden
from bib_jax.model.context import Context
from bib_jax.numerics.types import PerArm, State


class Policy(eqx.Module):
    """A promise that `act` draws the arm from softmax(`logits`), and leaves the state as it is.

    The arrays of such an agent are weights: there may be many, and all runs of a batch share one copy.
    """

    @abc.abstractmethod
    def logits(self, state: State, context: Context) -> PerArm:
        """The arms' log probabilities, up to a constant; shape (arms,). −∞ rules an arm out."""


def why_no_policy(agent: Any) -> str | None:
    """None if the agent's numbers affect a run only through its logits, else the reason why not."""
    name = type(agent).__name__
    declarer = next((base for base in type(agent).__mro__ if Policy in base.__bases__), None)
    if declarer is None:
        return f"{name} has no logits (derive it from bib_jax.SoftmaxAgent)"
    if agent.traits.can_stop:
        return f"{name} can stop, and its logits do not account for that"
    if changed := overridden(type(agent), declarer, ("act", "wants_retraining", "retraining_choice")):
        return (
            f"{name} overrides {' and '.join(changed)}, so its logits do not account for all that it decides"
        )
    return None
