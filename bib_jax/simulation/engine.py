"""An engine is a method of simulation: `step.py` plays every round, and `leap.py` plays many at once."""

from typing import Any, ClassVar, Protocol

from jax import Array

from bib_jax.numerics.types import PerArm
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch


class Engine(Protocol):
    """How one run moves forward. A move is one round or one leap. The driver calls these for a batch.

    `run` is of the engine's own subclass of `rounds.States`, and `moves` counts the batch's moves.
    """

    name: ClassVar[str]
    uneven: ClassVar[bool]
    """Whether some runs need more moves than others."""

    def start(self, setup: Setup, epoch: Epoch) -> Any:
        """The run before round 1."""

    def played(self, run: Any, moves: Array) -> Array:
        """How many rounds the run has played."""

    def retraining_granted(self, setup: Setup, epoch: Epoch, run: Any, round: Array) -> Array:
        """Whether to retrain before this round."""

    def retrain(self, setup: Setup, epoch: Epoch, run: Any, round: Array) -> tuple[Epoch, Any]:
        """The epoch and the run after a retraining before this round."""

    def moves_ahead(self, setup: Setup, epoch: Epoch, run: Any, moves: Array, checkpoint: Array) -> Array:
        """How many moves may follow before the driver has to look at this run again; at least one.

        The driver also stops by itself for a retraining that no plan announces, and where moves are uneven.
        """

    def move(self, setup: Setup, epoch: Epoch, run: Any, number: Array, checkpoint: Array) -> Any:
        """The run after the move with this number, from 1. `checkpoint` is the next round to measure at."""

    def after_moves(self, run: Any, moves: Array) -> Any:
        """The run after whatever need not be done in every move."""

    def pulls(self, run: Any, round: Array, at_the_end: bool = True) -> PerArm:
        """Each arm's pulls by the end of `round`, which the latest move has reached."""

    def tilt_ratio(self, epoch: Epoch, run: Any) -> Array | None:
        """The ratio r of `numerics/tails.py`; or None if runs are not tilted."""

    def has_passed(self, run: Any, round: Array) -> Array | None:
        """Whether the latest move went beyond this round; or None if no move can."""
