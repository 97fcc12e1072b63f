"""Where a run stands: its round, its epoch and its plan."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.model.plans import Plan, budget_for, checked_times
from bib_jax.model.problem import Problem
from bib_jax.model.profiles import RetimedProfile
from bib_jax.numerics.arms import one_hot, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerArm


class Context(eqx.Module):
    """Where a run stands. Environments and agents are given one in every round.

    A run is cut into epochs: epoch 0 starts at round 1, and each retraining starts the next.

    Attributes:
        problem: what the agent may know.
        plan: the planned retraining times.
        round: the current round, from 1.
        due: whether the plan asks for a retraining now.
        retrainings: how many have been done.
        last_retraining: the round of the latest one, or 0.
        retrain_times: their rounds, with T + 1 for those still to come; shape (budget,).
        next_due: the round at which the next one falls due, or T + 1.
        planned_length: the planned length of the current epoch j, t̃_{j+1} − t̃_j.
        features: what `observe` showed, in `act`, `step` and every `update`; elsewhere None.
        choice: the agent's `retraining_choice`, in every `retrain`; elsewhere None.
        rule_is_spent: under a `ScheduleRule`, whether that has had all its retrainings; otherwise None.

    Examples:
        >>> context = bib.Context.start(bib.ImprovableArms([0.5, 0.4]).problem(100), [10, 50])
        >>> bool(context.at(9).due), bool(context.at(10).due)
        (False, True)
        >>> context.at(10).retrained().retrain_times.tolist()
        [10, 101]
    """

    problem: Problem
    plan: Plan
    round: Array
    due: Array
    retrainings: Array
    last_retraining: Array
    retrain_times: Array
    next_due: Array
    planned_length: Array
    features: Any = None
    choice: Any = None
    rule_is_spent: Any = None

    @classmethod
    def start(cls, problem: Problem, times: Any = None) -> Self:
        """The context of round 1, for planned `times` of shape (retrainings,)."""
        times = checked_times(times)
        return cls.following(problem, Plan.of(times, budget_for(problem, len(times)), problem.horizon))

    @classmethod
    def following(cls, problem: Problem, plan: Plan) -> Self:
        """The context of round 1, for a plan."""
        plan = Plan(jnp.asarray(plan.edges, dtype=float), jnp.asarray(plan.due, dtype=int))
        zero = jnp.zeros((), int)
        return cls(
            problem=replace(problem, budget=plan.budget),
            plan=plan,
            round=zero + 1,
            due=plan.due[0] <= 1,
            retrainings=zero,
            last_retraining=zero,
            retrain_times=jnp.full(plan.budget, plan.never),
            next_due=plan.due[0],
            planned_length=plan.edges[1] - plan.edges[0],
        )

    @property
    def budget_left(self) -> Array:
        """How many retrainings are still allowed."""
        return len(self.retrain_times) - self.retrainings

    @property
    def is_last_epoch(self) -> Array:
        """Whether the schedule has no retraining left before the horizon."""
        return self.next_due == self.plan.never if self.rule_is_spent is None else self.rule_is_spent

    def at(self, round: int | Array) -> Self:
        """The context of a round of the same epoch, with no features and no choice."""
        now = jnp.asarray(round, dtype=int)
        return replace(self, round=now, due=self.next_due <= round, features=None, choice=None)

    def with_features(self, features: Any) -> Self:
        """The context for `act`, `step` and `update`."""
        return replace(self, features=features)

    def with_choice(self, choice: Any) -> Self:
        """The context for `retrain`."""
        return replace(self, choice=choice)

    def with_clock(self, round: Array) -> Self:
        """The context for an inner agent that keeps its own time, in which this round has that number.

        Every other round in the context moves with it, so the time since the last retraining and the time
        until the next stay true. The last retraining is never put before round 1, and `problem.profile` and
        `problem.variances` still give its true quality. The horizon stays as it is.
        """
        clock = jnp.asarray(round)

        def moved(rounds: Any) -> Array:
            return clock + (rounds - self.round).astype(clock.dtype)

        last = jnp.where(self.last_retraining > 0, jnp.maximum(moved(self.last_retraining), 1), 0)
        profile = RetimedProfile(self.problem.profile, last, self.last_retraining)
        return replace(
            self,
            problem=replace(self.problem, profile=profile),
            plan=Plan(self.plan.edges + (real(clock) - real(self.round)), moved(self.plan.due)),
            round=clock,
            last_retraining=last,
            retrain_times=moved(self.retrain_times),
            next_due=moved(self.next_due),
        )

    def retrained(self) -> Self:
        """The context once a retraining has taken effect before this round."""
        done = self.retrainings + 1
        slot = one_hot(self.retrainings, len(self.retrain_times))
        return replace(
            self,
            due=jnp.zeros((), bool),
            retrainings=done,
            last_retraining=self.round,
            retrain_times=jnp.where(slot, self.round, self.retrain_times),
            next_due=value_at(jnp.asarray(self.plan.due), done),
            planned_length=value_at(jnp.diff(self.plan.edges), done),
        )


class Tally(eqx.Module):
    """What has been counted so far in a run. An environment computes regret from it.

    Attributes:
        round: the last round that was played.
        pulls: how often each arm was played, shape (arms,).
        retrain_times: shape (budget,). Those that had not happened by then exceed `round`.
    """

    round: Array
    pulls: PerArm
    retrain_times: Array
