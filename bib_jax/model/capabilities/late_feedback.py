"""The capability that `Batched` and `Delayed` need: learning from arms that an earlier state chose."""

from typing import Any, ClassVar

import equinox as eqx

from bib_jax.model.capabilities.declarations import why_undeclared
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent
from bib_jax.model.wrapper import layers
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import State


class LateFeedback(eqx.Module):
    """A capability of agents: `update` is right for any round's feedback, whichever state chose that arm.

    So `act` must leave the state as it is, and `update` must read the arm from the feedback. An agent that
    weighs a reward by its own chance of playing the arm, as Exp3 does, cannot promise this. List it among an
    agent's bases, and the agent works inside `Batched` and `Delayed`. `testing.check_agent` checks it.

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


class LearnsInBatches(eqx.Module):
    """It marks an agent that learns only when it retrains. A rule reads that as `Problem.batched`."""


def as_played_by(agent: Agent, problem: Problem) -> Problem:
    """The problem, which says whether this agent, or one that it wraps, learns in batches."""
    return replace(problem, batched=any(isinstance(one, LearnsInBatches) for one in layers(agent)))


def why_no_late_feedback(agent: Agent) -> str | None:
    """None if this agent, and each that it wraps, may get its feedback late; else the reason why not."""
    for one in layers(agent):
        if undeclared := why_undeclared(one, LateFeedback):
            own = one.why_feedback_must_be_prompt
            return f"{type(one).__name__} {own}" if own else undeclared
    return None
