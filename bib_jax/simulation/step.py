"""The step engine: each move is one round."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from bib_jax.memory.estimators import RECENTRE_EVERY, has_sample_means
from bib_jax.numerics.types import PerArm
from bib_jax.simulation import rounds
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch, Run


@dataclasses.dataclass(frozen=True)
class StepEngine:
    """An `Engine` for any agent."""

    name: ClassVar[str] = "step"
    uneven: ClassVar[bool] = False

    def start(self, setup: Setup, epoch: Epoch) -> Run:
        return rounds.start(setup, epoch)

    def played(self, run: Run, moves: Array) -> Array:
        return moves

    def retraining_granted(self, setup: Setup, epoch: Epoch, run: Run, round: Array) -> Array:
        return rounds.retraining_granted(setup, epoch, run, round)

    def retrain(self, setup: Setup, epoch: Epoch, run: Run, round: Array) -> tuple[Epoch, Run]:
        return rounds.retrain(setup, epoch, run, round)

    def moves_ahead(self, setup: Setup, epoch: Epoch, run: Run, moves: Array, checkpoint: Array) -> Array:
        ahead = checkpoint - moves
        if setup.plan.budget and setup.waits_for_plan:
            until_retraining = jnp.maximum(epoch.context.next_due - 1 - moves, 1)
            ahead = jnp.where(epoch.context.budget_left > 0, jnp.minimum(ahead, until_retraining), ahead)
        if has_sample_means(run):
            ahead = jnp.minimum(ahead, RECENTRE_EVERY - moves % RECENTRE_EVERY)
        return ahead

    def move(self, setup: Setup, epoch: Epoch, run: Run, number: Array, checkpoint: Array) -> Run:
        return rounds.play(setup, epoch, run, number)[0]

    def after_moves(self, run: Run, moves: Array) -> Run:
        return rounds.recentre(run, moves)

    def pulls(self, run: Run, round: Array, at_the_end: bool = True) -> PerArm:
        return run.pulls.astype(int)

    def tilt_ratio(self, epoch: Epoch, run: Run) -> None:
        return None

    def has_passed(self, run: Run, round: Array) -> None:
        return None
