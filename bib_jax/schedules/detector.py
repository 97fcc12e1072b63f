"""Retraining when the data changes."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlog1py

from bib_jax.model import checks, limits
from bib_jax.model.parts import field
from bib_jax.model.protocols import Environment
from bib_jax.model.records import Context, Feedback, Problem
from bib_jax.model.rules import ScheduleRule
from bib_jax.numerics.precision import is_double, is_traced, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, Scalar


class Splits(eqx.Module):
    """One arm's `count` of observations in this epoch, and their `total`, measured from an `origin`.

    For each j, `latest[j]` sums those since the count was last a multiple of 2^j, and `earlier[j]` those
    since the multiple before. That one is the split that is tried.
    """

    count: Array
    origin: Array
    total: Array
    latest: Array
    earlier: Array

    def including(self, observation: Array, is_centred: bool) -> Self:
        origin = jnp.where((self.count == 0) & is_centred, observation, self.origin)
        count, value = self.count + 1, observation - origin
        is_multiple, latest = count & (self._steps - 1) == 0, self.latest + value
        earlier = jnp.where(is_multiple, latest, self.earlier + value)
        return type(self)(count, origin, self.total + value, jnp.where(is_multiple, 0, latest), earlier)

    def evidence(self, variance: Array | None) -> Array:
        """The largest s · kl(left, all) + (n − s) · kl(right, all). Bernoulli arms need no `variance`."""
        split = (self.count & -self._steps) - self._steps
        left = real(jnp.maximum(split, 1))
        right = real(self.count - split)
        mean = self.total / real(self.count)

        def kl(x: Array) -> Array:
            if variance is not None:
                return (x - mean) ** 2 / (2 * variance)
            return xlog1py(x, (x - mean) / mean) + xlog1py(1 - x, (mean - x) / (1 - mean))

        both = left * kl((self.total - self.earlier) / left) + right * kl(self.earlier / right)
        has_varied = variance is not None or (mean > 0) & (mean < 1)
        return jnp.where((split > 0) & has_varied, both, 0).max()

    @property
    def _steps(self) -> Array:
        return 1 << jnp.arange(len(self.latest))


class Watch(eqx.Module):
    """Every arm's `splits`, stacked, and whether the `alarm` has gone off."""

    splits: Splits
    alarm: Array


class ChangeDetector(ScheduleRule):
    """Retrains when an arm's mean seems to have changed. It suits `Restart`.

    It never fires while the world stands still, and a `Batched` agent learns nothing until it does. So for
    `Batched(Discounted(...))`, override `next_time` to fix the first retraining.

    With n observations of an arm in this epoch, a retraining is due once some split s of them has

        s · kl(left, all) + (n − s) · kl(right, all) > log(n^1.5/δ),

    where left, right and all are means. kl is Bernoulli's, or else (x − y)²/2σ². For each j it tries only the
    second-latest multiple of 2^j, so its time and memory grow as log T.

    Args:
        retrainings: the most that it asks for, M.
        delta: δ. A smaller one gives fewer false alarms, and later true ones. By default it is 1/√T for
            Bernoulli arms. For others it is half that, since they give twice the false alarms.

    Examples:
        >>> environment = bib.PiecewiseArms([[1], [0]], changes=[9], noise="bernoulli")
        >>> rule = bib.ChangeDetector(2, delta=0.1)
        >>> bib.rollout(environment, bib.UCB(), rule, 48, jax.random.key(0)).retrain_times.tolist()
        [12, 49]

    References:
        Besson, Kaufmann, Maillard and Seznec, *Efficient change-point detection for tackling
        piecewise-stationary bandits*, 2022.
    """

    delta: Scalar | None = field(checks.number, 0, 1, above=True, default=None)

    def check(self, environment: Environment, problem: Problem) -> None:
        if problem.features is not None and problem.noise != "bernoulli":
            raise ValueError(
                "ChangeDetector would take the spread that features add to the rewards for a change; it "
                "needs arms without features, or rewards of 0 and 1"
            )

    def init(self, problem: Problem, key: Key) -> Watch:
        # A compiled run serves every horizon, so it has room for the longest that its precision allows.
        longest = limits.MAX_HORIZON if is_double() else 2**30
        levels = int(
            longest if is_traced(problem.horizon) else min(float(problem.horizon), longest)
        ).bit_length()
        zeros, sums = jnp.zeros(problem.arms), jnp.zeros((problem.arms, levels))
        return Watch(Splits(zeros.astype(int), zeros, zeros, sums, sums), jnp.zeros((), bool))

    def retrain(self, state: Watch, context: Context, key: Key) -> Watch:
        return jax.tree.map(jnp.zeros_like, state)

    def update(self, state: Watch, context: Context, feedback: Feedback) -> Watch:
        problem, is_bernoulli = context.problem, context.problem.noise == "bernoulli"
        variance = None if is_bernoulli else problem.variances(context.last_retraining).noise
        if variance is not None and problem.separate:  # An arm may still have the noise that it began with.
            variance = problem.variances(0).noise
        delta = (1 if is_bernoulli else 0.5) * problem.horizon**-0.5 if self.delta is None else self.delta

        def watched(splits: Splits, observation: Array) -> Watch:
            splits = splits.including(real(observation), is_centred=not is_bernoulli)
            return Watch(
                splits, splits.evidence(variance) > 1.5 * jnp.log(real(splits.count)) - jnp.log(delta)
            )

        if problem.feedback == "full":
            new = jax.vmap(watched)(state.splits, feedback.observations)
        else:
            new = watched(jax.tree.map(lambda stack: stack[feedback.arm], state.splits), feedback.observation)
            stacks = jax.tree.map(
                lambda stack, one: stack.at[feedback.arm].set(one), state.splits, new.splits
            )
            new = replace(new, splits=stacks)
        return Watch(new.splits, state.alarm | new.alarm.any())

    def next_time(self, state: Watch, context: Context) -> Scalar:
        return jnp.where(state.alarm, real(context.round), jnp.inf)
