"""The agent that stores each round's row, and refits a model to them at each retraining."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.agents.refit.model import Model, Rows
from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import derived_field, field
from bib_jax.memory.recent import RecentRounds, capacity_field, room_for_window, window_field
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.faults import Fault
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.traits import Traits
from bib_jax.numerics import random
from bib_jax.numerics.arms import argmax
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import Split, as_arrays, replace, select
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.theory.batches import minimax_times

_COPIES = 16
"""A simulation needs memory for about this many copies of one run's store."""


class RefitState(eqx.Module):
    """The model's `parameters`, and whether they `are_fitted`; the `store`, and the `count` of rows that have
    arrived; and the two things that can go wrong in a fit."""

    split: Split
    are_fitted: Array
    store: RecentRounds
    count: Array
    gave_nan: Fault
    lost_rows: Fault

    @property
    def parameters(self) -> Any:
        return self.split.joined()


class Refit(Agent, LateFeedback):
    """Plays the arm that a model scores highest, and refits that model at each retraining.

    It stores each round's row, and calls `model.fit` at a retraining and at no other time. A retraining with
    no rows leaves the model as it is. Ties are broken evenly. After a run, the model's parameters are in
    `agent_state.parameters`.

    Args:
        model: a `Network`, or your own `Model`.
        explore: the chance that a round plays an arm drawn evenly from all the arms.
        window: fit only the latest rows, this many of them.
        discount: weigh each row by this number to the power of its age. A row's age is the number of rows
            that have arrived since.
        capacity: the length of the store. By default it has room for every round before the last planned
            retraining, or for the `window`. If the times are traced or come from a rule, that is every round.

    Examples:
        >>> points = np.random.default_rng(0).normal(size=(2000, 2))
        >>> quadrants = bib.ClassificationArms(points, points.prod(axis=1) > 0)  # Linear models fail here.
        >>> agent = bib.Refit(bib.Network(width=16, steps=100))
        >>> bool(bib.rollout(quadrants, agent, [101], 1000, jax.random.key(0)).regret < 150)
        True
    """

    order_matters: ClassVar[bool] = True

    model: Model = field(checks.instance, Model)
    explore: Scalar = field(checks.number, 0, 1, default=0.0)
    window: int | None = window_field(default=None)
    discount: Scalar | None = field(checks.number, 0, 1, above=True, default=None)
    capacity: int | None = capacity_field()
    room: int = derived_field(0)
    """The `capacity`; or without one, the longest window that this agent has had."""

    def validate(self) -> None:
        object.__setattr__(self, "room", room_for_window(self.window, self.capacity, self.room))

    @property
    def traits(self) -> Traits:
        forgets = f"{type(self).__name__} takes a `window` and a `discount` of its own"
        return super().traits.changed(batched=True, stores_rows=True, retrains_its_data=forgets)

    def check(self, environment: Environment, problem: Problem) -> None:
        if self.window is None and self.capacity and self.capacity < (problem.rows_needed or 0):
            raise ValueError(
                f"a retraining may come after {problem.rows_needed:,} rounds, but the capacity is "
                f"{self.capacity:,}; leave `capacity` out, or give a `window` to fit only the latest rows"
            )
        if problem.rows_needed is not None:
            self._store_length(problem)

    def suggested_times(self, problem: Problem, retrainings: int) -> dict[str, Any]:
        return {"minimax": minimax_times(problem.horizon, retrainings)}

    def init(self, problem: Problem, key: Key) -> RefitState:
        name = type(self.model).__name__
        return RefitState(
            as_arrays(Split.of(self.model.init(problem, key))),
            are_fitted=jnp.zeros((), bool),
            store=RecentRounds.empty(problem, self._store_length(problem)),
            count=jnp.zeros((), int),
            gave_nan=Fault.none(
                f"{name}.fit gave NaN at retraining {{retraining}}. Is its learning rate too high, or does "
                "it divide by the weight of an arm that was never seen?"
            ),
            lost_rows=Fault.none(
                "retraining {retraining} needed more rows than the `capacity`; leave that out, or give a "
                "`window` of at most the capacity"
            ),
        )

    def act(self, state: RefitState, context: Context, key: Key) -> tuple[RefitState, Array]:
        scores, explores = self._scores(state, context), random.uniform(key) < self.explore
        if getattr(self.model, "starts_afresh", False):  # Its first parameters are only a random start.
            explores |= ~state.are_fitted
        arm = argmax(jnp.where(explores & ~jnp.isnan(scores), 0, scores), key)
        return state, jnp.where(state.lost_rows.happened, context.problem.arms, arm)

    def update(self, state: RefitState, context: Context, feedback: Feedback) -> RefitState:
        # With a window the store is a ring. Without one, a row beyond its end comes after the last fit.
        place = state.count if self.window is None else state.count % len(state.store.arm)
        return replace(state, store=state.store.including(context, feedback, place), count=state.count + 1)

    def retrain(self, state: RefitState, context: Context, key: Key) -> RefitState:
        rows = self._rows(state, context.problem)
        fitted = as_arrays(Split.of(self.model.fit(state.parameters, rows, key)))
        _check_same_types(self.model, state.split, fitted)
        has_rows = (rows.weights > 0).any()
        numbers = select(has_rows, fitted.numbers, state.split.numbers)
        is_nan = jnp.array([jnp.isnan(one).any() for one in numbers if eqx.is_inexact_array(one)], bool)
        return replace(
            state,
            split=replace(state.split, numbers=numbers),
            are_fitted=state.are_fitted | has_rows,
            gave_nan=state.gave_nan.noting(is_nan.any(), context.retrainings),
            lost_rows=state.lost_rows.noting(rows.count > len(rows.weights), context.retrainings),
        )

    def _scores(self, state: RefitState, context: Context) -> PerArm:
        scores, arms = self.model.predict(state.parameters, context.features), context.problem.arms
        if not eqx.is_array(scores) or scores.shape != (arms,):
            found = f"shape {scores.shape}" if eqx.is_array(scores) else f"a {type(scores).__name__}"
            raise ValueError(
                f"{type(self.model).__name__}.predict must return one score for each of the {arms} arms, "
                f"shape ({arms},), got {found}"
            )
        return real(scores)

    def _rows(self, state: RefitState, problem: Problem) -> Rows:
        store, count, places = state.store, state.count, jnp.arange(len(state.store.arm))
        if self.window is not None:
            count = jnp.minimum(count, jnp.asarray(self.window).astype(int))
            oldest_first = (state.count - count + places) % len(places)
            store = jax.tree.map(lambda ring: ring[oldest_first], store)
        feedback = jax.vmap(RecentRounds.as_feedback, (0, None))(store, problem)
        weights = real(seen := feedback.seen & (places < count)[:, None])
        if self.discount is not None:
            weights *= (self.discount ** real(jnp.maximum(count - 1 - places, 0)))[:, None]
        observations = jnp.where(seen, feedback.observations, 0)
        return Rows(store.features, observations, weights, count, self.discount, problem)

    def _store_length(self, problem: Problem) -> int:
        """It refuses a store that would not fit in memory."""
        needed = problem.rows_needed
        if needed is None and not is_traced(problem.horizon):  # A user's own loop drives the agent.
            needed = int(problem.horizon)
        room = self.room if self.capacity or self.window is not None else None
        if needed is None and room is None:
            raise ValueError("the horizon is traced, so Refit needs a `capacity` or a `window`")
        length = max(min(one for one in (needed, room) if one is not None), 1)
        size, allowed = length * RecentRounds.row_bytes(problem), limits.allowed_bytes() / _COPIES
        if size > allowed:
            raise ValueError(
                f"each run would store {length:,} rows, which take {size / 2**20:,.0f} MiB, and at most "
                f"{allowed / 2**20:,.0f} MiB fit in memory; give Refit a shorter `window`, to fit only the "
                "latest rows"
            )
        return length


def _check_same_types(model: Model, before: Split, after: Split) -> None:
    def types(split: Split) -> dict[str, str]:
        arrays = jax.tree.leaves_with_path(eqx.filter(split.joined(), eqx.is_array))
        return {f"parameters{jax.tree_util.keystr(path)}": f"{x.dtype}{list(x.shape)}" for path, x in arrays}

    old, new = types(before), types(after)
    if changed := [path for path in old | new if old.get(path) != new.get(path)]:
        raise ValueError(
            f"{type(model).__name__}.fit must return parameters with the structure, shapes and types that "
            f"`init` gave, but `{changed[0]}` went from {old.get(changed[0], 'nothing')} to "
            f"{new.get(changed[0], 'nothing')}"
        )
