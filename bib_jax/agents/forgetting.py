"""A short memory for any agent that keeps its data in `SampleMeans`."""

import abc
from collections.abc import Callable
from typing import ClassVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.index import UCB
from bib_jax.agents.restart import Restart
from bib_jax.inputs import checks
from bib_jax.inputs.parts import derived_field, field
from bib_jax.memory.estimators import SampleMeans, has_sample_means, is_sample_means
from bib_jax.memory.recent import RecentRounds, capacity_field, room_for_window, window_field
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.model.traits import Traits
from bib_jax.model.wrapper import Wrapper
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import as_arrays, replace
from bib_jax.numerics.types import Key, PerArm, Scalar, State
from bib_jax.theory.models import has_closed_form

_LONGEST_IN_FLOAT32 = 10**4
"""With a longer memory, rounding would change the discount by over a thousandth of 1 − discount."""


class _Forgetting(Wrapper):
    """It keeps the inner agent's `SampleMeans` itself. To learn what a row adds to them, it shows that row to
    a copy of the state in which they are empty. So the agent may store whatever it likes there."""

    order_matters: ClassVar[bool] = True

    @property
    def traits(self) -> Traits:
        refuses = {
            "wraps": f"{type(self).__name__} works on an agent's own data, so it goes inside other wrappers",
            "retrains_its_data": "it needs an agent that leaves its data alone when it retrains, as UCB does",
            "keeps_promise": "a promise of safety needs all the agent's pulls",
        }
        return super().traits.changed(refuses=refuses)

    @abc.abstractmethod
    def _including(
        self, learn: Callable[..., State], state: State, context: Context, feedback: Feedback
    ) -> State:
        """The state with this row added and old rows forgotten. The inner agent takes the row by `learn`."""

    def check(self, environment: Environment, problem: Problem) -> None:
        super().check(environment, problem)
        own, inner = type(self).__name__, type(self.inner).__name__
        if not has_sample_means(jax.eval_shape(lambda: self.inner.init(problem, jax.random.key(0)))):
            raise ValueError(
                f"{own} shortens the memory of an agent's SampleMeans, but {inner} has none (the linear "
                "agents take a `discount` of their own)"
            )
        if self.inner.traits.weighs_epochs and (is_traced(problem.profile) or has_closed_form(problem)):
            plain = repr(Restart(replace(self, inner=UCB()))).replace("(inner=", "(")
            raise ValueError(
                f"{own} cannot shorten the memory of {inner} where a retraining changes the arms, since that "
                f"agent then merges its past epochs. Use {plain}."
            )

    def retrain(self, state: State, context: Context, key: Key) -> State:
        """A retraining changes nothing here, so a weighted agent may keep all its rows in one epoch."""
        return state

    def update(self, state: State, context: Context, feedback: Feedback) -> State:
        if self.inner.traits.needs_prompt_feedback:  # Then it has no separate `fit`.
            return self._including(self.inner.update, state, context, feedback)
        return self.fit(self.accumulate(state, context, feedback), context)

    def accumulate(self, state: State, context: Context, feedback: Feedback) -> State:
        return self._including(cast(LateFeedback, self.inner).accumulate, state, context, feedback)

    def _added(self, state: State, context: Context, feedback: Feedback) -> list[SampleMeans]:
        empty = _map_samples(lambda samples: SampleMeans.empty(len(samples.counts)), state)
        return _samples_in(self.inner.update(empty, context, feedback))


class WindowSums(eqx.Module):
    """Each arm's `counts` and sums. Whatever rounding takes from `rounded` is added to `lost`, so a huge
    reward leaves nothing behind when it is taken out again."""

    counts: PerArm
    rounded: PerArm
    lost: PerArm

    def plus(self, samples: SampleMeans, times: int | Array) -> "WindowSums":
        term = real(times) * real(samples.counts) * samples.means
        rounded = self.rounded + term
        taken = rounded - self.rounded
        lost = self.lost + ((self.rounded - (rounded - taken)) + (term - taken))
        return WindowSums(self.counts + times * samples.counts, rounded, lost)

    def as_samples(self) -> SampleMeans:
        sums = jnp.where(self.counts > 0, self.rounded + self.lost, 0)
        return SampleMeans(self.counts, jnp.zeros_like(sums), sums)


class WindowState(eqx.Module):
    """The inner agent's state, the `sums` for each `SampleMeans` in that, and the `recent` rounds."""

    inner: State
    sums: list[WindowSums]
    recent: RecentRounds


class SlidingWindow(_Forgetting, LateFeedback):
    """Shows an agent only the last `window` rounds, with its clock at min(t, window).

    A round takes the same time whatever the window, and memory grows in proportion to the capacity.

    Args:
        inner: an agent that keeps its data in `SampleMeans`, such as `UCB`, `KLUCB` or your own. A
            weighted agent will do wherever a retraining does not change the arms.
        window: how many rounds it remembers.
        capacity: the longest window that runs without compiling again. By default it is the window, and a
            sweep or a search takes the largest that it needs. Give it if the window is traced.

    Examples:
        >>> environment, agent = bib.Stationary([0.1, 0.9]), bib.SlidingWindow(bib.UCB(), 30)
        >>> int(bib.rollout(environment, agent, None, 100, jax.random.key(0)).agent_state.inner.counts.sum())
        30

    References:
        Garivier and Moulines, *On upper-confidence bound policies for switching bandit problems*, 2011.
    """

    window: int = window_field()
    capacity: int | None = capacity_field()
    room: int = derived_field(0)
    """The capacity in use. Without one given, it is the longest window that this agent has had."""

    def validate(self) -> None:
        super().validate()
        object.__setattr__(self, "room", room_for_window(self.window, self.capacity, self.room))

    def inner_state(self, state: WindowState) -> State:
        return state.inner

    def with_inner_state(self, state: WindowState, inner: State) -> WindowState:
        return replace(state, inner=inner)

    def inner_context(self, state: WindowState, context: Context) -> Context:
        return context.with_clock(jnp.minimum(context.round, self._rounds))

    @property
    def _rounds(self) -> Array:
        return jnp.asarray(self.window).astype(int)

    def init(self, problem: Problem, key: Key) -> WindowState:
        inner = as_arrays(self.inner.init(problem, key))
        sums = [
            WindowSums(one.counts, real(one.counts) * one.means, 0 * one.means) for one in _samples_in(inner)
        ]
        return WindowState(inner, sums, RecentRounds.empty(problem, self.room))

    def act(self, state: WindowState, context: Context, key: Key) -> tuple[WindowState, Array]:
        state, arm = super().act(state, context, key)
        fits = (self._rounds >= 1) & (self._rounds <= self.room)  # A traced window could not be checked.
        return state, jnp.where(fits, arm, context.problem.arms)

    def _including(
        self, learn: Callable[..., State], state: WindowState, context: Context, feedback: Feedback
    ) -> WindowState:
        now, (then, old) = self.inner_context(state, context), state.recent.recalled(context, self._rounds)
        entering = self._added(state.inner, now, feedback)
        leaving = self._added(state.inner, self.inner_context(state, then), old)
        is_full = then.round >= 1
        sums = [
            kept.plus(jax.tree.map(lambda leaf: jnp.where(is_full, leaf, 0), gone), -1).plus(new, 1)
            for kept, gone, new in zip(state.sums, leaving, entering, strict=True)
        ]
        inner = _with_samples(learn(state.inner, now, feedback), [one.as_samples() for one in sums])
        return WindowState(inner, sums, state.recent.including(context, feedback))


class Discounted(_Forgetting, LateFeedback):
    """Multiplies an agent's counts and sums by `discount` before each update, so that old rounds fade.

    It remembers about 1/(1 − discount) rounds. The agent's clock is the discounted number of rounds,
    1 + g + … + g^(t−1). Its counts are real numbers, and may be under 1.

    Args:
        inner: an agent that keeps its data in `SampleMeans`, such as `UCB`, `KLUCB` or your own. A
            weighted agent will do wherever a retraining does not change the arms.
        discount: g, in (0, 1].

    Examples:
        >>> environment, agent = bib.Stationary([0.1, 0.9]), bib.Discounted(bib.UCB(), 0.9)
        >>> run = bib.rollout(environment, agent, None, 100, jax.random.key(0))
        >>> print(f"{run.agent_state.counts.sum():.1f}")
        10.0

    References:
        Garivier and Moulines, *On upper-confidence bound policies for switching bandit problems*, 2011.
    """

    discount: Scalar = field(checks.number, 0, 1, above=True)

    def needs_float64(self, environment: Environment, horizon: int) -> bool:
        is_long = horizon > _LONGEST_IN_FLOAT32 and self.discount > 1 - 1 / _LONGEST_IN_FLOAT32
        return bool(is_long) or super().needs_float64(environment, horizon)

    def inner_context(self, state: State, context: Context) -> Context:
        rounds, rate = real(context.round), jnp.log(real(self.discount))
        discounted = jnp.maximum(jnp.expm1(rounds * rate) / jnp.expm1(rate), 1)  # Round 1 may round down.
        return context.with_clock(jnp.where(rate < 0, discounted, rounds))

    def init(self, problem: Problem, key: Key) -> State:
        return _map_samples(lambda one: replace(one, counts=real(one.counts)), self.inner.init(problem, key))

    def _including(
        self, learn: Callable[..., State], state: State, context: Context, feedback: Feedback
    ) -> State:
        def faded(old: SampleMeans, new: SampleMeans) -> SampleMeans:
            # The mean is kept as it is, since a sum would vanish with its count.
            counts = self.discount * old.counts + real(new.counts)
            share = jnp.where(new.counts > 0, real(new.counts) / counts, 0)
            return SampleMeans(counts, old.means + share * (new.means - old.means), jnp.zeros_like(counts))

        now = self.inner_context(state, context)
        samples = list(map(faded, _samples_in(state), self._added(state, now, feedback)))
        return _with_samples(learn(state, now, feedback), samples)


def _map_samples(function: Callable[[SampleMeans], SampleMeans], state: State) -> State:
    return jax.tree.map(
        lambda node: function(node) if is_sample_means(node) else node, state, is_leaf=is_sample_means
    )


def _samples_in(state: State) -> list[SampleMeans]:
    return list(filter(is_sample_means, jax.tree.leaves(state, is_leaf=is_sample_means)))


def _with_samples(state: State, samples: list[SampleMeans]) -> State:
    remaining = iter(samples)
    return _map_samples(lambda _: next(remaining), state)
