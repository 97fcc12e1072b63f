"""Elimination, many loops at a time.

The noise of n loops is one Gaussian draw for each arm. A run leaps as far as it can while no arm could
plausibly be dropped on the way, and applies the exact test where it lands. So cost grows with log T.
"""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.elimination.scores import brownian_step, drop_margin, safe_information
from bib_jax.model.capabilities.leaping import Lookahead, Stretch
from bib_jax.model.context import Context
from bib_jax.model.problem import Variances
from bib_jax.numerics import random
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar


class LeapState(eqx.Module):
    """A run between two loops. Counts are floats, which in float64 are exact far beyond any horizon.

    Scores and information are in the problem's standard unit.

    Attributes:
        scores: each active arm's score less the best one's, shape (arms,).
        active: which arms are left, shape (arms,).
        loops: how many this epoch has had. Only the first `cap` of them add information.
        past_information: that of the earlier epochs.
        variances, rho, cap: this epoch's.
    """

    scores: PerArm
    active: PerArm
    loops: Array
    past_information: Array
    variances: Variances
    rho: Array
    cap: Array

    @classmethod
    def first(cls, context: Context, rho: Scalar, cap: Scalar) -> Self:
        arms, zero = context.problem.arms, jnp.zeros(())
        variances = context.problem.standard_variances(context.last_retraining)
        return cls(jnp.zeros(arms), jnp.ones(arms, bool), zero, zero, variances, zero + rho, zero + cap)

    def next_epoch(self, context: Context, rho: Scalar, cap: Scalar) -> Self:
        information = self.past_information + self.variances.information(jnp.minimum(self.loops, self.cap))
        fresh = self.first(context, rho, cap)
        return replace(fresh, scores=self.scores, active=self.active, past_information=information)

    def leap(self, context: Context, lookahead: Lookahead, key: Key) -> tuple[Self, Stretch]:
        arms, count = len(self.active), self.active.sum(dtype=float)
        gaps = lookahead.gaps / context.problem.unit
        bias, noise = self.variances.bias, self.variances.noise
        used = jnp.minimum(self.loops, self.cap)
        variance = used * bias + noise
        information = self.past_information + used / variance

        # Any of K(K − 1) ordered pairs of arms could cause a drop.
        z = lookahead.deviations(arms * max(arms - 1, 1))
        margin = drop_margin(self.rho, jnp.sqrt(information))
        safe = safe_information(self.scores, gaps, self.active, margin, z)
        # Convert the gain in information to loops directly. Near the limit that a bias sets, a difference
        # of two totals would lose its digits.
        room = noise - safe * variance * bias
        safe_loops = jnp.where(room > 0, safe * variance**2 / room, jnp.inf)
        settled = (count == 1) | ((safe > 0) & (used + safe_loops >= self.cap))
        loops = jnp.minimum(
            jnp.where(settled, jnp.inf, jnp.floor(safe_loops) + 1), _most_loops(context, count)
        )

        counted = jnp.minimum(loops, self.cap - used)
        gained = counted / (variance + counted * bias) * (noise / variance)
        scores = brownian_step(self.scores, gaps, self.active, gained, random.normal(key, (arms,)))
        dropped = -scores > drop_margin(self.rho, jnp.sqrt(information + gained))
        after = replace(self, scores=scores, active=self.active & ~dropped, loops=self.loops + loops)
        return after, Stretch(self.active, loops)


def _most_loops(context: Context, count: Array) -> Array:
    """The loops that reach the next retraining, or that fit before the horizon; but at least one."""
    # Half a round keeps these exact even if the division is done by a reciprocal.
    to_retraining = jnp.ceil((real(context.next_due - context.round) - 0.5) / count)
    to_horizon = jnp.floor((context.problem.horizon + 1.5 - real(context.round)) / count)
    return jnp.maximum(jnp.minimum(to_retraining, to_horizon), 1)
