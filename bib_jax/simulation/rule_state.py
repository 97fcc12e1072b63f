"""Following a `ScheduleRule` through a run. Both engines use it."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.plans import Plan
from bib_jax.model.rules import ScheduleRule
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import as_arrays, replace, select
from bib_jax.numerics.types import State


class RuleState(eqx.Module):
    """A rule's `state`, and the round `next_due` that it last named. It is `valid` until it names a NaN, and
    `spent` once it has had all its retrainings."""

    state: State
    next_due: Array
    valid: Array
    spent: Array

    @classmethod
    def of(cls, rule: ScheduleRule, state: State, context: Context, valid: bool | Array = True) -> Self:
        """Ask the rule, before `context.round`."""
        time = real(rule.next_time(state, context))
        if time.shape != ():
            raise ValueError(f"{type(rule).__name__}.next_time must return one time, got shape {time.shape}")
        spent = context.retrainings >= rule.retrainings
        time = jnp.where(spent, jnp.inf, time)
        due = Plan.of(jnp.where(time > 1, time, 1)[None], 1, context.problem.horizon).due[0]
        return as_arrays(cls(state, due, valid & ~jnp.isnan(time), spent))

    def applied(self, context: Context) -> Context:
        """The context, with the rule's time in place of the plan's."""
        end = jnp.minimum(real(self.next_due), context.problem.horizon)
        length = end - real(jnp.maximum(context.last_retraining, 1))
        planned = replace(context, next_due=self.next_due, planned_length=length, rule_is_spent=self.spent)
        return planned.at(context.round)

    def after(self, rule: ScheduleRule, context: Context, feedback: Feedback, holding: bool | Array) -> Self:
        """Once the rule has seen the feedback up to `context.round`. During a hold it is not heeded."""
        state = rule.update(self.state, context, feedback.as_observed())
        asked = self.of(rule, state, context.at(context.round + 1), self.valid)
        return select(jnp.asarray(holding), replace(self, state=asked.state), asked)
