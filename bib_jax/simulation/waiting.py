"""The driver's loop for costly retrainings: the runs of a group wait for each other, and retrain together.

A group does one thing at a time. If its runs kept to one round, each run would pay for the retrainings of all
the others. Here each run counts its own rounds, and pauses at its next retraining until the whole group is
ready. So a group retrains at most M times. A run's results are the same as if it had never paused.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.backends.in_place import with_updates_in_place
from bib_jax.backends.interface import any_run
from bib_jax.backends.work import work_of
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import Key
from bib_jax.simulation import rounds
from bib_jax.simulation.carry import Carry, curves_with_checkpoint
from bib_jax.simulation.engine import Engine
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch
from bib_jax.simulation.step import StepEngine

_ROUNDS_TO_PAY, _LEAST_WORK_OF_A_ROUND = 1000, 50
"""Pauses cost time too, so they pay only if a retraining is as much work as this many rounds."""
_STEPS_OF_A_FIT = 100
"""Assumed for a loop in a retraining whose length is not known."""


def is_worth_waiting(engine: Engine, setup: Setup, epoch: Epoch, run: Any) -> bool:
    """Whether a retraining is much more work than a round. Nothing is run to find that out."""
    if engine.uneven or not setup.plan.budget:
        return False
    round = epoch.context.round
    retraining = work_of(lambda: rounds.retrain(setup, epoch, run, round), _STEPS_OF_A_FIT)
    return (
        retraining > _ROUNDS_TO_PAY * _LEAST_WORK_OF_A_ROUND  # That spares most agents a second trace.
        and retraining > _ROUNDS_TO_PAY * work_of(lambda: rounds.play(setup, epoch, run, round)[0])
    )


def work_if_retraining_is_costly(setup: Setup, horizon: int) -> float:
    """The operations in a stepped run that makes all its retrainings; or 0 if a retraining is cheap."""
    found = []

    # Whole numbers stay concrete, since they may be the lengths of loops, such as the steps of a fit.
    counts, others = eqx.partition(setup, lambda leaf: isinstance(leaf, int))

    def trace(others: Setup, key: Key) -> None:
        setup = eqx.combine(counts, others)
        epoch = Epoch.first(setup, horizon, key)
        run, round = rounds.start(setup, epoch), epoch.context.round
        if is_worth_waiting(StepEngine(), setup, epoch, run):
            found.append(
                setup.plan.budget * work_of(lambda: rounds.retrain(setup, epoch, run, round), _STEPS_OF_A_FIT)
            )
            found.append(horizon * work_of(lambda: rounds.play(setup, epoch, run, round)[0]))

    with jax.enable_x64(True):
        jax.eval_shape(trace, others, jax.random.key(0))
    return sum(found)


class _Next(NamedTuple):
    """What a run would do next. If it `is_active` and does none of these, it has used up its moves."""

    is_active: Array
    measures: Array
    retrains: Array
    plays: Array

    @property
    def all_retrain(self) -> Array:
        return any_run(self.retrains) & ~any_run(self.is_active & ~self.retrains)


def advance_waiting(
    engine: Engine, setup: Setup, carry: Carry, checkpoints: Array, amount: Array, until: int | Array
) -> Carry:
    """One run, after at most `amount` more rounds, and none after `until` checkpoints."""
    stop = carry.moves + amount

    def checkpoint_of(carry: Carry) -> Array:
        return checkpoints[jnp.minimum(carry.measured, len(checkpoints) - 1)]

    def next_of(carry: Carry) -> _Next:
        is_active, round = carry.measured < until, carry.moves + 1
        is_behind = carry.moves < carry.run.last_round(checkpoint_of(carry))
        goes_on = is_active & is_behind & (carry.moves < stop)
        retrains = rounds.retraining_granted(setup, carry.epoch, carry.run, round)
        retrains &= goes_on & (carry.epoch.context.last_retraining < round)
        return _Next(is_active, is_active & ~is_behind, retrains, goes_on & ~retrains)

    def retrained(carry: Carry) -> Carry:
        ready, before = next_of(carry), (carry.epoch, carry.run)
        epoch, run = rounds.where_granted(
            ready.retrains & ready.all_retrain,
            lambda: rounds.retrain(setup, *before, carry.moves + 1),
            before,
        )
        return replace(carry, epoch=epoch, run=run)

    def played(carry: Carry) -> Carry:
        """Until no run can play, or one has reached its checkpoint."""

        @with_updates_in_place
        def one_round(state: tuple[Array, Any, _Next]) -> tuple[Array, Any, _Next]:
            moves, run, now = state
            after = rounds.recentre(rounds.play(setup, carry.epoch, run, moves + 1)[0], moves + 1)
            moves, run = select(now.plays, (moves + 1, after), (moves, run))
            return moves, run, next_of(replace(carry, moves=moves, run=run))

        moves, run, _ = lax.while_loop(
            lambda state: any_run(state[2].plays) & ~any_run(state[2].measures),
            one_round,
            (carry.moves, carry.run, next_of(carry)),
        )
        return replace(carry, moves=moves, run=run)

    def measured(carry: Carry) -> Carry:
        has_arrived = next_of(carry).measures
        curves = curves_with_checkpoint(engine, setup, carry, checkpoint_of(carry))
        return replace(
            carry,
            measured=carry.measured + has_arrived.astype(jnp.int32),
            curves=select(has_arrived, curves, carry.curves),
        )

    def can_go_on(carry: Carry) -> Array:
        now = next_of(carry)
        return any_run(now.plays | now.measures) | now.all_retrain

    return lax.while_loop(can_go_on, lambda carry: measured(played(retrained(carry))), carry)
