"""The capability that `Batched` and `Delayed` need: learning from arms that an earlier state chose."""

from typing import Any, ClassVar

import equinox as eqx

from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.numerics.types import State


class LateFeedback(eqx.Module):
    """A capability of agents: `update` is right for any row of feedback, whichever state chose that arm.

    So `act` must leave the state as it is. `update` must read the arm from the feedback, and learn only from
    what that marks as `seen`. An agent that weighs a reward by its own chance of playing the arm, as Exp3
    does, cannot promise this. List this class among an agent's bases, and the agent works inside `Batched`,
    `Delayed` and `Exploring`. `testing.check_agent` checks the promise.

    If learning is costly, split `update` into `accumulate` and `fit`. `Batched` calls `fit` only at a
    retraining.

    Examples:
        >>> class Greedy(bib.Agent, bib.LateFeedback):
        ...     def init(self, problem, key):
        ...         return bib.SampleMeans.empty(problem.arms)
        ...
        ...     def act(self, state, context, key):
        ...         return state, bib.argmax(state.means, key)
        ...
        ...     def update(self, state, context, feedback):
        ...         return state.update(feedback)
        >>> noiseless = bib.Stationary([0.1, 0.9], sigma=0)
        >>> run = bib.rollout(noiseless, bib.Batched(Greedy()), [21], 100, jax.random.key(0))
        >>> int(run.pulls[1]) > 80
        True
    """

    order_matters: ClassVar[bool] = False
    """Set it if the state depends on the order of the feedback, as when old feedback counts for less."""

    def accumulate(self: Any, state: State, context: Context, feedback: Feedback) -> State:
        """Add the feedback to the agent's data. It need not be ready to act until `fit`."""
        return self.update(state, context, feedback)

    def fit(self, state: State, context: Context) -> State:
        """Get ready to act on all the data. `accumulate` and then `fit` must equal `update`."""
        return state
