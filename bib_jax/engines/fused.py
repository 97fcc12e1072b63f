"""The experimental fused engine: the step engine, with its loop over rounds inside one GPU kernel.

Each run is one thread. Its state stays in registers, and its noise is made there, for a whole stretch
between retrainings.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import ClassVar, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.core.arms import UNROLLED_ARMS
from bib_jax.engines import rounds
from bib_jax.engines.kernel import LANES, TYPES, Kernel
from bib_jax.engines.lanes import one_lane
from bib_jax.engines.rounds import Epoch, Run
from bib_jax.engines.scalars import scalarize
from bib_jax.engines.setup import FLOAT32_ROUNDS, Setup, needs_double
from bib_jax.engines.step import StepEngine
from bib_jax.engines.tiles import Tile, batch_key


@dataclasses.dataclass(frozen=True)
class FusedEngine(StepEngine):
    """Retraining and checkpoints are the step engine's, between launches of the kernel."""

    name: ClassVar[str] = "fused"

    def width(self, arms: int) -> int:
        return 2**17 if self.platform == "gpu" else LANES

    def check(self, cases: Sequence[tuple[Setup, int]]) -> None:
        """Raise a ValueError that names what the kernel cannot run."""
        for setup, horizon in cases:
            if needs_double(setup.environment, horizon):
                _refuse(f"it needs at most {FLOAT32_ROUNDS:,} rounds, and noise that float32 resolves")
        for setup, horizon in {batch_key(setup): (setup, horizon) for setup, horizon in cases}.values():
            if setup.arms > UNROLLED_ARMS:
                _refuse(f"registers hold at most {UNROLLED_ARMS} arms, not {setup.arms}")
            tile = Tile.of(setup, horizon, 1)
            if tile.shared:
                _refuse("a table does not fit in registers")
            with jax.enable_x64(False):
                tile, carry = jax.eval_shape(lambda tile: (tile, self.start(tile)), tile)
                _round_kernel(tile, carry.epoch, carry.run)
        where = "has never been checked on" if self.platform == "gpu" else "is slowly interpreted without"
        warnings.warn(f"engine='fused' is experimental, and {where} a GPU", stacklevel=4)

    def play_rounds(self, tile: Tile, epoch: Epoch, run: Run, first: Array, end: Array) -> Run:
        (kernel, places), width = _round_kernel(tile, epoch, run), len(tile.keys[0])
        leaves = jax.tree.leaves((run, jnp.full(width, first), tile.own, epoch))
        tables = [list(leaf.reshape(-1, width)) for leaf in leaves]
        changed = kernel(end - first, [tables[leaf][row] for leaf, row in places], self.platform == "gpu")
        for (leaf, row), values in zip(places, changed, strict=False):
            tables[leaf][row] = values
        pairs = zip(tables, jax.tree.leaves(run), strict=False)
        rebuilt = [jnp.stack(table).reshape(leaf.shape) if table else leaf for table, leaf in pairs]
        return jax.tree.unflatten(jax.tree.structure(run), rebuilt)


def _round_kernel(tile: Tile, epoch: Epoch, run: Run) -> tuple[Kernel, list[tuple[int, int]]]:
    """A round as a kernel, and each argument's leaf and row in (run, round, own numbers, epoch)."""

    def one(run: Run, round: Array, own: list[Array], epoch: Epoch) -> tuple[Run, Array]:
        return rounds.play(tile.layout.join(own, []), epoch, run, round)[0], round + 1

    lane = one_lane((run, tile.own, epoch))
    if odd := sorted({str(leaf.dtype) for leaf in jax.tree.leaves(lane)} - TYPES):
        _refuse(f"its state holds 32-bit numbers and booleans, not {', '.join(odd)}")
    program = scalarize(one, lane[0], jax.ShapeDtypeStruct((), np.int32), *lane[1:])
    places = {
        scalar: (leaf, row)
        for leaf, array in enumerate(program.inputs)
        for row, scalar in enumerate(array.flat)
    }
    results = (scalar for array in program.outputs for scalar in array.flat)
    kernel = Kernel({old: new for old, new in zip(places, results, strict=False) if old is not new})
    if missing := kernel.missing_operations():
        agent = type(tile.layout.join(tile.own, []).agent).__name__
        _refuse(f"a round of {agent} uses {', '.join(missing)}, which the kernel lacks")
    return kernel, [places[scalar] for scalar in kernel.arguments]


def _refuse(reason: str) -> NoReturn:
    raise ValueError(f"engine='fused' cannot run this: {reason}; use engine='step'")
