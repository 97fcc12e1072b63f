"""The one driver: it takes a tile of runs from round 1 to the horizon, on any engine and any back end."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.backends.backend import Backend, Choice
from bib_jax.backends.interface import any_run, least, most
from bib_jax.backends.retracing import Trace
from bib_jax.model.faults import faults_in
from bib_jax.numerics import random
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key
from bib_jax.simulation import rounds
from bib_jax.simulation.carry import (
    FAULT,
    FINAL,
    METRIC,
    WINDOW,
    Carry,
    curves_with_checkpoint,
    measures,
    tally_at,
)
from bib_jax.simulation.engine import Engine
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch
from bib_jax.simulation.tiles import Tile
from bib_jax.simulation.waiting import advance_waiting, is_worth_waiting


@dataclasses.dataclass(frozen=True)
class Driver:
    """Pure functions on a tile. A driver is hashable, since it is a static argument of their compilation.

    Nothing reads `code`, the trace of the user's parts. It gives edited code a compilation of its own.
    """

    engine: Engine
    backend: Backend
    code: Trace | None = None

    def start(self, tile: Tile, runs: int | Array) -> Carry:
        """The tile before round 1. Its first `runs` lanes are wanted, and the others start out finished."""

        def one(setup: Setup, words: random.Words, wanted: Array) -> Carry:
            epoch, count = Epoch.first(setup, tile.horizon, random.key_from(words)), len(tile.checkpoints)
            run = self.engine.start(setup, epoch)
            names = measures(self.engine, setup, epoch, run, tile.horizon, at_the_end=True)
            curves = {name: jnp.zeros(min(count, WINDOW)) for name in names}
            return Carry(
                jnp.zeros((), int), epoch, run, jnp.where(wanted, 0, count).astype(jnp.int32), curves
            )

        return tile.map(one, tile.keys, jnp.arange(tile.width, dtype=jnp.int32) < runs)

    def advance(
        self, tile: Tile, carry: Carry, amount: int | Array, until: int | Array = 1
    ) -> tuple[Carry, Array, Choice]:
        """Make up to `amount` more moves, and none after `until` checkpoints. Also returns the share of all
        the work that is done, and the back end."""
        carry, choice = self.backend.map(*self._segment(tile, carry, amount, until))
        played = jnp.minimum(real(self.engine.played(carry.run, carry.moves)) / real(tile.horizon), 0.999)
        return carry, jnp.where(carry.measured < len(tile.checkpoints), played, 1).min(), choice

    def scratch_bytes(self, tile: Tile, carry: Carry) -> int:
        """The working memory that `advance` needs for each run."""
        return self.backend.scratch_bytes(*self._segment(tile, carry, 1, 1))

    def _segment(
        self, tile: Tile, carry: Carry, amount: int | Array, until: int | Array
    ) -> tuple[Callable[[Any, Any], Carry], Any, Any]:
        """The function that advances one run, what all the runs share, and what is each one's own."""

        def one(common: Any, own: Any) -> Carry:
            shared, *limits = common
            setup, carry = tile.layout.join(own[0], shared), own[1]
            waits = is_worth_waiting(self.engine, setup, carry.epoch, carry.run)
            return (advance_waiting if waits else _advance_together)(self.engine, setup, carry, *limits)

        common = (
            tile.shared,
            jnp.asarray(tile.checkpoints),
            jnp.asarray(amount, int),
            jnp.asarray(until, jnp.int32),
        )
        return one, common, (tile.own, carry)

    def finish(self, tile: Tile, carry: Carry) -> dict[str, Array]:
        """The results, with runs on the last axis; of the curves, the last window. Hosts use float64."""

        def one(setup: Setup, carry: Carry) -> dict[str, Array]:
            final = measures(self.engine, setup, carry.epoch, carry.run, tile.horizon, at_the_end=True)
            last = (len(tile.checkpoints) - 1) % WINDOW
            curves = {
                name: jnp.append(real(curve[:last]), real(final[name]))
                for name, curve in carry.curves.items()
            }
            tally = tally_at(self.engine, carry.epoch, carry.run, tile.horizon, at_the_end=True)
            counts = {"pulls": tally.pulls, "retrain_times": tally.retrain_times.astype(int)}
            last_values = {FINAL + name: final[name] for name in final if name.startswith(METRIC)}
            faults = {FAULT + one.message: one.retraining for one in faults_in(carry.run.agent)}
            ratio = self.engine.tilt_ratio(carry.epoch, carry.run)
            return curves | counts | last_values | faults | ({} if ratio is None else {"tilt_ratio": ratio})

        return tile.map(one, carry)


def _advance_together(
    engine: Engine, setup: Setup, carry: Carry, checkpoints: Array, amount: Array, until: Array
) -> Carry:
    """One run, from checkpoint to checkpoint. The runs of a group move together, and share counters."""
    carry = replace(carry, moves=most(carry.moves), measured=least(carry.measured))
    stop = carry.moves + amount

    def to_next_checkpoint(carry: Carry) -> Carry:
        checkpoint = checkpoints[carry.measured]
        moves, epoch, run = _play_until(engine, setup, carry.epoch, carry.run, carry.moves, checkpoint, stop)
        curves = carry.curves
        # `finish` measures the horizon. If a checkpoint was not reached, the next call measures it again.
        if len(checkpoints) > 1:
            curves = curves_with_checkpoint(engine, setup, replace(carry, epoch=epoch, run=run), checkpoint)
        reached = ~any_run(engine.played(run, moves) < run.last_round(checkpoint))
        return Carry(moves, epoch, run, carry.measured + reached.astype(jnp.int32), curves)

    return lax.while_loop(
        lambda carry: (carry.measured < until) & (carry.moves < stop), to_next_checkpoint, carry
    )


def play_to_the_end(engine: Engine, setup: Setup, horizon: int | Array, key: Key) -> tuple[Epoch, Any]:
    """The last epoch of a whole run, and the run. It has no checkpoints."""
    epoch, end = Epoch.first(setup, horizon, key), jnp.asarray(horizon, int)
    run, no_moves = engine.start(setup, epoch), jnp.zeros((), int)
    if is_worth_waiting(engine, setup, epoch, run):
        carry = advance_waiting(
            engine, setup, Carry(no_moves, epoch, run, jnp.int32(0), {}), end[None], end, 1
        )
        return carry.epoch, carry.run
    return _play_until(engine, setup, epoch, run, no_moves, end, end)[1:]


def _play_until(
    engine: Engine, setup: Setup, epoch: Epoch, run: Any, moves: Array, checkpoint: Array, stop: Array
) -> tuple[Array, Epoch, Any]:
    """The moves made, the epoch and the run, once its group is at round `checkpoint` or move `stop`.

    Retraining is rare, so it happens in an outer loop, and the inner one holds nothing but moves.
    """
    can_retrain = len(epoch.context.retrain_times) > 0
    watched = engine.uneven or setup.agent.traits.can_stop or (can_retrain and not setup.waits_for_plan)

    def behind(run: Any, moves: Array) -> Array:
        return engine.played(run, moves) < run.last_round(checkpoint)

    def granted(epoch: Epoch, run: Any, moves: Array) -> Array:
        round = engine.played(run, moves) + 1
        return behind(run, moves) & (can_retrain and engine.retraining_granted(setup, epoch, run, round))

    def one_epoch_at_most(state: tuple[Array, Epoch, Any]) -> tuple[Array, Epoch, Any]:
        moves, epoch, run = state
        before = epoch, run
        if can_retrain:
            chosen, round = granted(epoch, run, moves), engine.played(run, moves) + 1
            epoch, run = rounds.where_granted(chosen, lambda: engine.retrain(setup, *before, round), before)
        last = jnp.minimum(moves + least(engine.moves_ahead(setup, epoch, run, moves, checkpoint)), stop)

        def one_move(state: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
            moves, run = state[0] + 1, engine.move(setup, epoch, state[1], state[0] + 1, checkpoint)
            going = moves < last
            if watched:
                going &= any_run(behind(run, moves)) & ~any_run(granted(epoch, run, moves))
            return moves, run, going

        moves, run, _ = lax.while_loop(lambda state: state[2], one_move, (moves, run, jnp.array(True)))
        return moves, epoch, engine.after_moves(run, moves)

    return lax.while_loop(
        lambda state: any_run(behind(state[2], state[0])) & (state[0] < stop),
        one_epoch_at_most,
        (moves, epoch, run),
    )


@jax.jit(static_argnames="driver")
def final_regrets(tile: Tile, driver: Driver) -> Array:
    """Each run's regret at the horizon, in one pure call."""
    results = driver.finish(tile, driver.advance(tile, driver.start(tile, tile.width), tile.horizon)[0])
    return results["choice"][-1] + results["delay"][-1]
