"""The step engine: a tile of runs, round by round."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.core import random
from bib_jax.core.compiling import computed_once
from bib_jax.core.parts import replace
from bib_jax.core.protocols import select
from bib_jax.core.records import Tally
from bib_jax.engines import rounds
from bib_jax.engines.lanes import across_lanes
from bib_jax.engines.pulls import PackedPulls
from bib_jax.engines.rounds import Epoch, Run
from bib_jax.engines.setup import Setup
from bib_jax.engines.tiles import Tile

_GPU_BLOCK = 32
GPU_UNROLL = 4
"""Rounds in one pass of the inner loop, which share its counter's kernel and its copies."""


class _Carry(eqx.Module):
    played: Array
    checkpoint: Array
    epoch: Epoch
    run: Run
    curves: dict[str, Array]


@dataclasses.dataclass(frozen=True)
class StepEngine:
    """Three nested loops: over checkpoints, over stretches in which no run retrains, and over rounds.
    So the innermost loop holds nothing but a pull."""

    platform: str
    reward: bool = False
    safety: bool = False

    name: ClassVar[str] = "step"

    def width(self, arms: int) -> int:
        """Lanes in a tile. It never depends on the number of runs, so that neither does any result."""
        if self.platform == "cpu":
            # Enough to hide the cost of calling a kernel; few enough to stay in cache.
            return max(16, min(512, 2 ** (14 - (arms - 1).bit_length())))
        return max(128, min(2**17, 2 ** (22 - (arms - 1).bit_length())))

    def start(self, tile: Tile) -> _Carry:
        """The state before round 1."""

        def one(setup: Setup, words: random.Words) -> tuple[Epoch, Run]:
            key = random.key_from(words)
            return rounds.start(setup, tile.horizon, key, reward=self.reward, safety=self.safety)

        epoch, run = tile.map(one, tile.keys)
        zero = jnp.zeros((), int)
        shape = (len(tile.checkpoints), len(tile.keys[0]))
        names = ["choice", "delay"] + ["default", "shortfall"] * self.safety
        return _Carry(zero, zero, epoch, run, {name: jnp.zeros(shape) for name in names})

    def advance(self, tile: Tile, carry: _Carry, amount: Array) -> tuple[_Carry, Array]:
        """Play up to `amount` more rounds. Also returns the share of the work that is done."""
        stop = carry.played + jnp.minimum(amount, tile.horizon - carry.played)

        def to_checkpoint(carry: _Carry) -> _Carry:
            checkpoint = tile.checkpoints[carry.checkpoint]
            last = jnp.minimum(stop, checkpoint)
            played, epoch, run = lax.while_loop(
                lambda state: state[0] < last,
                lambda state: self._stretch(tile, last, *state),
                (carry.played, carry.epoch, carry.run),
            )
            # Short of the checkpoint this row is provisional, and a later call overwrites it.
            row = _measures(tile, played, epoch, run)
            curves = {name: curve.at[carry.checkpoint].set(row[name]) for name, curve in carry.curves.items()}
            return _Carry(played, carry.checkpoint + (played == checkpoint), epoch, run, curves)

        carry = lax.while_loop(lambda carry: carry.played < stop, to_checkpoint, carry)
        return carry, jnp.where(carry.played < tile.horizon, 0.999 * carry.played / tile.horizon, 1)

    def finish(self, tile: Tile, carry: _Carry) -> dict[str, Array]:
        """The results, with runs on the last axis. Hosts call this in float64, whatever the runs used."""
        run = carry.run
        final = _measures(tile, tile.horizon, carry.epoch, run)
        results = {name: curve.astype(float).at[-1].set(final[name]) for name, curve in carry.curves.items()}
        results |= {
            "pulls": run.pulls.astype(int),
            "retrain_times": carry.epoch.context.retrain_times.astype(int),
        }
        if run.reward:
            results["reward"] = run.reward.value
        if run.safety:
            results["worst_loss"] = run.safety.worst_loss.astype(float)
        return results

    def _stretch(
        self, tile: Tile, last: Array, played: Array, epoch: Epoch, run: Run
    ) -> tuple[Array, Epoch, Run]:
        """Retrain the runs that want to, then play until one might want to again."""
        if len(epoch.context.retrain_times):
            round = played + 1
            granted = tile.map(functools.partial(rounds.retraining_granted, round=round), epoch, run)

            def retrain(setup: Setup, granted: Array, *state: Any) -> Any:
                return select(granted, rounds.retrain(setup, state[0], state[1], round), state)

            epoch, run = lax.cond(
                granted.any(), lambda: tile.map(retrain, granted, epoch, run), lambda: (epoch, run)
            )
            patient = tile.layout.join(tile.own, tile.shared).agent.waits_for_plan
            last = jnp.clip(epoch.context.next_due.min() - 1, round, last) if patient else round
        if rounds.has_sample_means(run) or self.platform == "cpu":
            last = played + jnp.minimum(last - played, rounds.RECENTRE_EVERY - played % rounds.RECENTRE_EVERY)
        return last, epoch, rounds.recentre(self.play_rounds(tile, epoch, run, played + 1, last + 1), last)

    def play_rounds(self, tile: Tile, epoch: Epoch, run: Run, first: Array, end: Array) -> Run:
        """Play rounds `first` to `end` − 1, without retraining."""

        on_cpu = self.platform == "cpu"

        def one(shared: Any, lane: Any) -> Run:
            (tables, round), (own, epoch, run) = shared, lane
            return rounds.play(tile.layout.join(own, tables), epoch, run, round)[0]

        def play(round: Array, run: Run) -> Run:
            return across_lanes(one, (tile.shared, round), (tile.own, epoch, run), store=on_cpu)

        return (_cpu_loop if on_cpu else _gpu_loop)(play, run, first, end)


def _cpu_loop(play: Callable[[Array, Run], Run], run: Run, first: Array, end: Array) -> Run:
    def next_round(state: tuple[Array, Run]) -> tuple[Array, Run]:
        round = computed_once(state[0] + 1)  # Counting first spares a copy of the counter.
        return round, play(round, state[1])

    last, packed = computed_once(end - 1), replace(run, pulls=PackedPulls.zero(*run.pulls.shape))
    _, played = lax.while_loop(lambda state: state[0] < last, next_round, (first - 1, packed))
    return replace(played, pulls=run.pulls + played.pulls.unpacked(len(run.pulls)))


def _gpu_loop(play: Callable[[Array, Run], Run], run: Run, first: Array, end: Array) -> Run:
    """In blocks of known length, since a GPU reports to the host in each pass of any other loop."""

    def play_block(block: Array, run: Run) -> Run:
        start = first + block * _GPU_BLOCK
        return lax.fori_loop(0, _GPU_BLOCK, lambda step, run: play(start + step, run), run, unroll=GPU_UNROLL)

    blocks = (end - first) // _GPU_BLOCK
    run = lax.fori_loop(jnp.zeros_like(blocks), blocks, play_block, run)
    return lax.fori_loop(first + blocks * _GPU_BLOCK, end, play, run)


def _measures(tile: Tile, round: Array, epoch: Epoch, run: Run) -> dict[str, Array]:
    def one(setup: Setup, state: Any, pulls: Array, retrain_times: Array) -> tuple[Array, Array]:
        return rounds.regrets(setup, state, Tally(round, pulls, retrain_times))

    choice, delay = tile.map(one, run.environment, run.pulls, epoch.context.retrain_times)
    measures = {"choice": choice, "delay": delay}
    if run.safety:
        measures |= {"default": run.safety.default.value, "shortfall": run.safety.shortfall.value}
    return measures
