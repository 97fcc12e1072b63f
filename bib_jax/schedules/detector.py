"""Retraining when the data changes."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import field
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.model.rules import ScheduleRule
from bib_jax.numerics.divergence import divergence
from bib_jax.numerics.precision import is_double, is_traced, real
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import Key, Scalar
from bib_jax.theory.batches import minimax_exponent


class Splits(eqx.Module):
    """A stream's `count` of observations in this epoch, and their sums, measured from an `origin`.

    Cut the stream into blocks of 2^j. Then `blocks[j]` sums the latest one that is complete, and the split
    that is tried is where that block starts. Each block is made from shorter ones, so even float32 adds up
    a long stream accurately.
    """

    count: Array
    origin: Array
    blocks: Array

    def including(self, observation: Array, is_centred: bool) -> Self:
        origin = jnp.where((self.count == 0) & is_centred, observation, self.origin)
        count = self.count + 1
        is_complete = count & (self._sizes - 1) == 0
        completed = observation - origin + _sums_before(self.blocks)
        return type(self)(count, origin, jnp.where(is_complete, completed, self.blocks))

    def evidence(self, variance: Array | None, only_falls: bool) -> Array:
        """The largest s · kl(left, all) + (n − s) · kl(right, all). Bernoulli arms need no `variance`."""
        split = (self.count & -self._sizes) - self._sizes
        left, right = real(jnp.maximum(split, 1)), real(self.count - split)
        # The blocks at the count's binary digits hold each observation once.
        digits = jnp.where(self.count & self._sizes > 0, self.blocks, 0)
        total, since_split = digits.sum(), self.blocks + _sums_before(digits)
        mean, before, after = total / real(self.count), (total - since_split) / left, since_split / right

        def kl(x: Array) -> Array:
            return divergence(x, mean) if variance is None else (x - mean) ** 2 / (2 * variance)

        counts = (split > 0) & (variance is not None or (mean > 0) & (mean < 1))
        counts &= not only_falls or after < before
        return jnp.where(counts, left * kl(before) + right * kl(after), 0).max()

    @property
    def _sizes(self) -> Array:
        return 1 << jnp.arange(len(self.blocks))


def _sums_before(terms: Array) -> Array:
    return jnp.pad(jnp.cumsum(terms[:-1]), (1, 0))


class Watch(eqx.Module):
    """The `splits` of every stream, stacked; the round after the first `alarm` of this epoch; and the round
    of a `fit` that is planned whatever happens. Both are infinite for none."""

    splits: Splits
    alarm: Array
    fit: Array


class ChangeDetector(ScheduleRule):
    """Retrains when the rewards seem to have changed. It suits `Restart` and `Batched(Discounted(...))`.

    It sees only the arms that are played. Put the agent inside `Exploring`, or an idle arm may improve
    unnoticed.

    With n observations of an arm in this epoch, a retraining is due once some split s of them has

        s · kl(left, all) + (n − s) · kl(right, all) > log(n^1.5/δ),

    where left, right and all are means. kl is Bernoulli's, or else (x − y)²/2σ². For each j it tries only the
    second-latest multiple of 2^j, so its time and memory grow as log T. Where there are features, an arm's
    mean says little, so it watches for a fall in the reward that the agent earns.

    A `Batched` agent knows nothing of a world until it is fitted to data from that world. So it is also
    retrained one batch after the start, and one batch after each alarm. The last retraining of the budget
    is kept for that second fit. Under `Delayed`, each such fit waits until its batch has arrived.

    Args:
        retrainings: the most that it asks for, M.
        delta: δ. A smaller one gives fewer false alarms, and later true ones. By default it is 1/√T for
            Bernoulli arms. For others it is half that, since they give twice the false alarms.
        batch: the rounds in such a batch. For a `Batched` agent the default is the first batch of
            `MinimaxSchedule`. Give it for an agent of your own that learns only when it retrains.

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
    batch: Scalar | None = field(checks.number, 1, limits.MAX_HORIZON, default=None, kw_only=True)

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
        zeros = jnp.zeros(problem.arms if problem.features is None else 1)
        splits, batch = (
            Splits(zeros.astype(int), zeros, jnp.zeros((len(zeros), levels))),
            self._batch(problem),
        )
        return Watch(splits, real(jnp.inf), real(jnp.inf if batch is None else 1 + batch + problem.delay))

    def retrain(self, state: Watch, context: Context, key: Key) -> Watch:
        batch = self._batch(context.problem)
        fit = real(jnp.inf) if batch is None else state.alarm + batch + context.problem.delay
        return Watch(jax.tree.map(jnp.zeros_like, state.splits), real(jnp.inf), fit)

    def update(self, state: Watch, context: Context, feedback: Feedback) -> Watch:
        problem, is_bernoulli = context.problem, context.problem.noise == "bernoulli"
        variance = None if is_bernoulli else problem.variances(context.last_retraining).noise
        if variance is not None and problem.separate:  # An arm may still have the noise that it began with.
            variance = problem.variances(0).noise
        delta = (1 if is_bernoulli else 0.5) * problem.horizon**-0.5 if self.delta is None else self.delta
        watches_earnings = problem.features is not None

        if problem.delay:  # A late row may be from before the last retraining.
            feedback = feedback.unless(context.round < context.last_retraining)

        def watched(splits: Splits, observation: Array, seen: Array) -> tuple[Splits, Array]:
            longer = splits.including(real(problem.as_share(observation)), is_centred=not is_bernoulli)
            threshold = 1.5 * jnp.log(real(longer.count)) - jnp.log(delta)
            changed = longer.evidence(variance, only_falls=watches_earnings) > threshold
            return select(seen, longer, splits), seen & changed

        if problem.feedback == "full" and not watches_earnings:
            splits, changed = jax.vmap(watched)(state.splits, feedback.observations, feedback.seen)
        else:
            stream = 0 if watches_earnings else feedback.arm
            own = jax.tree.map(lambda stack: stack[stream], state.splits)
            new, changed = watched(own, feedback.observation, feedback.is_seen)
            splits = jax.tree.map(lambda stack, one: stack.at[stream].set(one), state.splits, new)
        alarm = jnp.where(changed.any(), real(context.round + 1 + problem.delay), jnp.inf)
        return replace(state, splits=splits, alarm=jnp.minimum(state.alarm, alarm))

    def next_time(self, state: Watch, context: Context) -> Scalar:
        if (batch := self._batch(context.problem)) is None:
            return state.alarm
        is_last = context.retrainings == self.retrainings - 1
        return jnp.minimum(state.fit, state.alarm + jnp.where(is_last, batch, 0))

    def _batch(self, problem: Problem) -> Scalar | None:
        if self.batch is None and problem.batched:
            return problem.horizon ** minimax_exponent(self.retrainings)
        return self.batch
