"""An agent that is only a rule for sharing the rounds among the arms."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.memory.estimators import SampleMeans
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.declarations import defining_class, is_built_in
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.traits import Traits
from bib_jax.numerics import random
from bib_jax.numerics.arms import draw_arm
from bib_jax.numerics.gradients import outputs_that_depend
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.types import Key, PerArm

_TOLERANCE = 1e-3
"""By how much the chances may miss a sum of 1."""


class Allocator(Agent, AveragedFeedback, LateFeedback):
    """An agent that draws each round's arm with given `probabilities`. A subclass defines only that method.

    Its state is a `SampleMeans`. Inside `Batched`, with or without `Delayed`, its chances are fixed for a
    whole batch. On Gaussian and Bernoulli arms a batch is then simulated by one draw, at any horizon. It also
    has `expected_regret`, with gradients in the times, in its own fields, and in the environment's numbers.
    So `optimize_schedule` follows a true gradient, and `train_agent` can fit a network that allocates.

    Examples:
        >>> class Softmax(bib.Allocator):
        ...     greed: float = 1.0
        ...
        ...     def probabilities(self, state, context):
        ...         return jax.nn.softmax(self.greed * state.means * jnp.sqrt(1 + state.counts.mean()))
        >>> arms, agent = bib.Stationary([0.5, 0.4]), bib.Batched(Softmax())
        >>> bib.simulate(arms, agent, [10**4, 10**6], horizon=10**12, runs=8).engine
        'leap'
    """

    @abc.abstractmethod
    def probabilities(self, state: SampleMeans, context: Context) -> PerArm:
        """Each arm's chance, shape (arms,). They must be at least 0, and sum to 1.

        It may read `context.retrainings` and the planned times, but not the round. The `state` may be empty.
        For a gradient, its `counts` are real numbers, and the chances must change smoothly with its `means`.
        """

    @property
    def traits(self) -> Traits:
        fault = f"{type(self).__name__}.probabilities gave chances that are negative, NaN or do not sum to 1"
        return super().traits.changed(nan_means=fault if is_users_rule(self) else "")

    def check(self, environment: Environment, problem: Problem) -> None:
        super().check(environment, problem)
        if not is_users_rule(self) or is_traced(self, problem):
            return
        with jax.ensure_compile_time_eval():
            context = Context.start(problem)
            for when, state in {"no data": self.init(problem, None), "some data": probe(problem)}.items():  # type: ignore[arg-type]
                chances = np.asarray(_shaped(self, state, context))
                if fault := _fault_in(chances):
                    raise ValueError(
                        f"{type(self).__name__}.probabilities must give chances that {fault}, but with "
                        f"{when} it gave {chances.round(4).tolist()}"
                    )

    def init(self, problem: Problem, key: Key) -> SampleMeans:
        return SampleMeans.empty(problem.arms)

    def act(self, state: SampleMeans, context: Context, key: Key) -> tuple[SampleMeans, Array]:
        arm, total = draw_arm(
            checked_chances(self, state, context), lambda total: random.uniform(key) * total
        )
        return state, jnp.where(total > 0, arm, context.problem.arms)  # No arm, after a NaN.

    def update(self, state: SampleMeans, context: Context, feedback: Feedback) -> SampleMeans:
        return state.update(feedback)


def is_users_rule(allocator: Allocator) -> bool:
    """Whether it acts on chances that a user has written, and which therefore need checking."""
    kind = type(allocator)
    return not is_built_in(defining_class(kind, "probabilities")) and defining_class(kind, "act") is Allocator


def checked_chances(allocator: Allocator, state: SampleMeans, context: Context) -> PerArm:
    """Its chances, or NaN if they are not valid. It refuses an allocator that reads the round."""
    if not is_users_rule(allocator):
        return allocator.probabilities(state, context)
    by_round = jax.make_jaxpr(lambda round: _shaped(allocator, state, context.at(round)))(context.round)
    if any(outputs_that_depend(by_round)):
        raise ValueError(
            f"{type(allocator).__name__}.probabilities reads the round, but an allocator's chances must stay "
            "the same throughout a batch; read context.retrainings or state.counts instead"
        )
    chances = _shaped(allocator, state, context)
    are_valid = (chances.min() >= 0) & (jnp.abs(chances.sum() - 1) <= _TOLERANCE)
    return jnp.where(are_valid, chances / chances.sum(), jnp.nan)


def probe(problem: Problem, lead: Any = 0.1) -> SampleMeans:
    """A made-up state, in which arm 0's mean is ahead of the others by about `lead`."""
    means = 0.5 + lead * (1 - 2 * jnp.arange(problem.arms, dtype=float) / problem.arms)
    return SampleMeans(jnp.full(problem.arms, 10.0), means, jnp.zeros(problem.arms))


def _shaped(allocator: Allocator, state: SampleMeans, context: Context) -> PerArm:
    chances, arms = allocator.probabilities(state, context), context.problem.arms
    if chances is None or real(chances).shape != (arms,):
        found = None if chances is None else f"shape {real(chances).shape}"
        raise ValueError(
            f"{type(allocator).__name__}.probabilities must return a chance for each of the {arms} arms, got "
            f"{found}"
        )
    return real(chances)


def _fault_in(chances: np.ndarray) -> str | None:
    if np.isnan(chances).any():
        return "are not NaN"
    if chances.min() < 0:
        return "are not negative"
    return "sum to 1" if abs(chances.sum() - 1) > _TOLERANCE else None
