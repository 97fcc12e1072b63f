"""What the driver carries from one segment of a run to the next, and how a checkpoint is measured."""

from typing import Any

import equinox as eqx
from jax import Array

from bib_jax.model.context import Tally
from bib_jax.numerics.precision import real
from bib_jax.simulation import rounds
from bib_jax.simulation.engine import Engine
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch

METRIC, FINAL, FAULT = "metric ", "final ", "fault "
"""Among the results, a metric's curve is under METRIC + its name, and its last value under FINAL + that. A
fault is under FAULT + its message."""
WINDOW = 128
"""A run holds its curves at this many checkpoints. A caller with more takes them out as each window fills."""


class Carry(eqx.Module):
    """A run that has made `moves` moves and passed `measured` checkpoints. `curves` has the two regrets and
    the metrics at the latest `WINDOW` of them. In a tile, every array has a last axis of lanes.
    """

    moves: Array
    epoch: Epoch
    run: Any
    measured: Array
    curves: dict[str, Array]


def tally_at(engine: Engine, epoch: Epoch, run: Any, limit: Array, at_the_end: bool) -> Tally:
    """What the run had played by round `limit`, which is the horizon if this is `at_the_end`."""
    round = run.last_round(limit)
    return Tally(round, engine.pulls(run, round, at_the_end), epoch.context.retrain_times)


def measures(
    engine: Engine, setup: Setup, epoch: Epoch, run: Any, round: Array, at_the_end: bool = False
) -> dict[str, Array]:
    """The two regrets and the metrics, at this round."""
    tally = tally_at(engine, epoch, run, round, at_the_end)
    choice, delay = rounds.regrets(setup, run.environment, tally)
    passed = None if at_the_end else engine.has_passed(run, tally.round)
    metrics = rounds.metric_values(setup, run, tally, passed)
    return {"choice": choice, "delay": delay} | {METRIC + name: value for name, value in metrics.items()}


def curves_with_checkpoint(engine: Engine, setup: Setup, carry: Carry, checkpoint: Array) -> dict[str, Array]:
    """The curves, with the values at this checkpoint in the next place. The run should have reached it."""
    values, place = measures(engine, setup, carry.epoch, carry.run, checkpoint), carry.measured % WINDOW
    return {name: curve.at[place].set(real(values[name])) for name, curve in carry.curves.items()}
