"""The capability of an environment to draw many rounds of one arm at once."""

import abc
from typing import Any

import equinox as eqx
from jax import Array

from bib_jax.model.capabilities.declarations import overridden, why_features_forbid, why_undeclared
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.numerics.types import Key, State


class ManyRounds(eqx.Module):
    """A capability of environments: many rounds of one arm can be drawn at once. `Hold` needs it to leap.

    List it among the bases of an environment whose `step` does not change the state and does not depend on
    the round, and define `mean_of_rounds`. If it does either, also define `after_rounds`. The stochastic
    environments have it under Gaussian and Bernoulli noise.

    Examples:
        >>> environment, key = bib.Stationary([0.5, 0.4]), jax.random.key(0)
        >>> context = bib.Context.start(environment.problem(10**8))
        >>> feedback = environment.mean_of_rounds(environment.init(key), context, 1, 10**8, key)
        >>> print(f"{feedback.observation:.3f}")
        0.400
    """

    @abc.abstractmethod
    def mean_of_rounds(self, state: State, context: Context, arm: Array, rounds: Array, key: Key) -> Feedback:
        """The feedback of `rounds` pulls of `arm` within one epoch, averaged. `rounds` is at least 1.

        Also set its `spread` if agents and rules should be able to measure the noise.
        """

    def after_rounds(self, state: State, context: Context, arm: Array, rounds: Any) -> State:
        """The state after those pulls, from `context.round` on. `rounds` is an integer.

        `regret` may then be asked about any of those rounds, for a checkpoint.
        """
        return state

    def why_no_many_rounds(self) -> str | None:
        """None, or the reason why `mean_of_rounds` is not exact for these parameters."""
        return None


def moves_in_leaps(environment: Any) -> bool:
    """Whether it has an `after_rounds` of its own, so that the order of the pulls matters."""
    return isinstance(environment, ManyRounds) and bool(
        overridden(type(environment), ManyRounds, ["after_rounds"])
    )


def why_no_many_rounds(environment: Any) -> str | None:
    """None if the environment can draw many rounds at once, else what is missing."""
    reason = why_features_forbid(environment) or why_undeclared(environment, ManyRounds)
    return reason or environment.why_no_many_rounds()
