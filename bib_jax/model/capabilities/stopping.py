"""The capability to end a run before its horizon."""

import abc

import equinox as eqx
from jax import Array

from bib_jax.model.context import Context
from bib_jax.numerics.types import State


class Stopping(eqx.Module):
    """A capability of agents: the run ends once `is_done`, and then costs nothing more.

    List it among an agent's bases. Regret is then that of the rounds played, and results gain the metrics
    `stop_round`, which is the last of those rounds, and `recommended_arm`. An agent that is never done stops
    at the horizon.

    Examples:
        >>> class UntilConfident(bib.UCB, bib.Stopping):
        ...     def is_done(self, state, context):
        ...         return state.counts.max() >= 20
        ...
        ...     def recommend(self, state):
        ...         return jnp.argmax(state.counts)
        >>> result = bib.simulate(bib.Stationary([0, 1], sigma=0), UntilConfident(), horizon=10**6, runs=2)
        >>> result.metrics["stop_round"].tolist(), result.metrics["recommended_arm"].tolist()
        ([21, 21], [1, 1])
    """

    @abc.abstractmethod
    def is_done(self, state: State, context: Context) -> Array:
        """Whether `context.round` was the last round, as one boolean. It is asked after each `update`."""

    def recommend(self, state: State) -> int | Array:
        """The arm that it takes for the best; by default −1, for none."""
        return -1
