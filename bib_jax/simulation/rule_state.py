"""Following a `ScheduleRule` through a run. Both engines use it."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.memory.recent import RecentRounds
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.plans import Plan
from bib_jax.model.rules import ScheduleRule
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import as_arrays, replace, select
from bib_jax.numerics.types import Key, State


class RuleState(eqx.Module):
    """A rule's `state`, and the round `next_due` that it last named.

    It is `valid` until the rule names a NaN, and `spent` once the rule has had all its retrainings. Under a
    delay, `pending` holds the rows of feedback that the rule has not yet been given.
    """

    state: State
    next_due: Array
    valid: Array
    spent: Array
    pending: RecentRounds | None

    @classmethod
    def first(cls, rule: ScheduleRule, context: Context, key: Key) -> Self:
        """Before round 1."""
        pending = (
            RecentRounds.empty(context.problem, context.problem.delay) if context.problem.delay else None
        )
        blank = cls(None, context.next_due, jnp.ones((), bool), jnp.zeros((), bool), pending)
        return blank.asked(rule, rule.init(context.problem, key), context)

    def asked(self, rule: ScheduleRule, state: State, context: Context) -> Self:
        """With this `state`, and with the time that the rule names before `context.round`."""
        time = real(rule.next_time(state, context))
        if time.shape != ():
            raise ValueError(f"{type(rule).__name__}.next_time must return one time, got shape {time.shape}")
        spent = context.retrainings >= rule.retrainings
        time = jnp.where(spent, jnp.inf, time)
        due = Plan.of(jnp.where(time > 1, time, 1)[None], 1, context.problem.horizon).due[0]
        return as_arrays(type(self)(state, due, self.valid & ~jnp.isnan(time), spent, self.pending))

    def applied(self, context: Context) -> Context:
        """The context, with the rule's time in place of the plan's."""
        end = jnp.minimum(real(self.next_due), context.problem.horizon)
        length = end - real(jnp.maximum(context.last_retraining, 1))
        planned = replace(context, next_due=self.next_due, planned_length=length, rule_is_spent=self.spent)
        return planned.at(context.round)

    def after(self, rule: ScheduleRule, context: Context, feedback: Feedback, holding: bool | Array) -> Self:
        """Once this round has been played. During a hold, the time that the rule names is not heeded."""
        feedback = feedback.as_observed()
        if self.pending is None:
            state, pending = rule.update(self.state, context, feedback), None
        else:
            state, pending = self.pending.delaying(rule.update, self.state, context, feedback)
        asked = replace(self, pending=pending).asked(rule, state, context.at(context.round + 1))
        return select(jnp.asarray(holding), replace(self, state=asked.state, pending=asked.pending), asked)
