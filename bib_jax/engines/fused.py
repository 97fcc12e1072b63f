"""The experimental fused engine: the step engine, with its loop over rounds inside one GPU kernel.

Each run is one thread. Its state stays in registers, and its noise is made there, for a whole stretch
between retrainings. Off a GPU the kernel runs in Pallas' interpreter, which is only for testing.
"""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.core.arms import UNROLLED_ARMS, computed_once
from bib_jax.engines import rounds
from bib_jax.engines.lanes import one_lane
from bib_jax.engines.rounds import Epoch, Run
from bib_jax.engines.scalars import Scalar, needed_for, scalarize
from bib_jax.engines.setup import FLOAT32_ROUNDS, Setup, needs_double
from bib_jax.engines.step import StepEngine
from bib_jax.engines.tiles import Points, Tile, batch_key

_LANES = 128
"""Threads in a warpgroup."""
_SHIFTS = {"shift_left": lax.mul, "shift_right_logical": lax.div}
_COMPILES = frozenset(
    """input constant abs add and bitcast_convert_type convert_element_type cos div eq exp ge gt integer_pow
    le log lt max min mul ne neg not or reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem
    rsqrt select_n sin sqrt square sub tanh xor""".split()  # noqa: SIM905
)


@dataclasses.dataclass(frozen=True)
class FusedEngine(StepEngine):
    """Retraining and checkpoints are the step engine's, between launches of the kernel."""

    name: ClassVar[str] = "fused"

    def width(self, arms: int) -> int:
        return 2**17 if self.platform == "gpu" else _LANES

    def check(self, cases: Sequence[tuple[Setup, int]]) -> None:
        """Raise a ValueError that names what the kernel cannot run."""
        for setup, horizon in cases:
            if needs_double(setup.environment, horizon):
                _refuse(f"it needs at most {FLOAT32_ROUNDS:,} rounds, and noise that float32 resolves")
        for setup, horizon in {batch_key(setup): (setup, horizon) for setup, horizon in cases}.values():
            if (arms := setup.environment.problem(horizon).arms) > UNROLLED_ARMS:
                _refuse(f"registers hold at most {UNROLLED_ARMS} arms, not {arms}")
            points, keys = Points.of([setup]), np.zeros(1, np.uint32)
            if points.shared:
                _refuse("a table does not fit in registers")
            tile = Tile(points.own, [], (keys, keys), np.array([horizon]), points.layout)
            with jax.enable_x64(False):
                tile, carry = jax.eval_shape(lambda tile: (tile, self.start(tile)), tile)
                _Round(tile, carry.epoch, carry.run)
        where = (
            "has never been checked on a GPU"
            if self.platform == "gpu"
            else "runs in a slow interpreter without a GPU"
        )
        warnings.warn(f"engine='fused' is experimental, and {where}", stacklevel=4)

    def play_rounds(self, tile: Tile, epoch: Epoch, run: Run, first: Array, end: Array) -> Run:
        program, width = _Round(tile, epoch, run), len(tile.keys[0])
        leaves = jax.tree.leaves((run, jnp.full(width, first), tile.own, epoch))
        tables = [list(leaf.reshape(-1, width)) for leaf in leaves]
        rows = [tables[leaf][row] for leaf, row in program.sources]
        types = [row.dtype for row in rows]

        launch = _on_gpu if self.platform == "gpu" else _in_interpreter
        shape = jax.ShapeDtypeStruct((len(program.results), width), np.uint32)
        kernel = launch(functools.partial(_kernel, program, types), shape, width // _LANES)
        results = kernel((end - first)[None], jnp.stack([_as_word(row) for row in rows]))

        for (leaf, row), words, kind in zip(program.sources, results, types, strict=False):
            tables[leaf][row] = _from_word(words, kind)
        pairs = zip(tables, jax.tree.leaves(run), strict=False)
        rebuilt = [jnp.stack(table).reshape(leaf.shape) if table else leaf for table, leaf in pairs]
        return jax.tree.unflatten(jax.tree.structure(run), rebuilt)


def _kernel(program: "_Round", types: list[Any], block: Array, mosaic: bool, *refs: Any) -> None:
    """Load a block of runs, play `count` rounds, and store what changed."""
    from jax.experimental import pallas

    count, inputs, outputs = refs
    lanes, changing = pallas.ds(block * _LANES, _LANES), len(program.results)
    place = _in_registers if mosaic else computed_once
    loaded = [place(inputs[row, lanes]) for row in range(len(types))]

    def play(_: Array, state: list[Array]) -> list[Array]:
        values = list(map(_from_word, state + loaded[changing:], types))
        return [place(_as_word(value)) for value in program(values, place, mosaic)]

    for row, words in enumerate(lax.fori_loop(0, count[0], play, loaded[:changing])):
        outputs[row, lanes] = words


def _as_word(value: Array) -> Array:
    """Every scalar travels as its 32 bits, so that one array carries them all."""
    is_real = value.dtype == np.float32
    return lax.bitcast_convert_type(value, np.uint32) if is_real else value.astype(np.uint32)


def _from_word(word: Array, kind: Any) -> Array:
    if kind == np.float32:
        return lax.bitcast_convert_type(word, kind)
    return word != 0 if kind == np.bool_ else word.astype(kind)


class _Round:
    """A round as a function of scalars. `sources` gives each argument's leaf and row; the first are those
    that change, and `results` are their new values."""

    def __init__(self, tile: Tile, epoch: Epoch, run: Run) -> None:
        def one(run: Run, round: Array, own: list[Array], epoch: Epoch) -> tuple[Run, Array]:
            return rounds.play(tile.layout.join(own, []), epoch, run, round)[0], round + 1

        lane = one_lane((run, tile.own, epoch))
        program = scalarize(one, lane[0], jax.ShapeDtypeStruct((), np.int32), *lane[1:])
        places = {
            scalar: (leaf, row)
            for leaf, array in enumerate(program.inputs)
            for row, scalar in enumerate(array.flat)
        }
        pairs = zip(program.inputs, program.outputs, strict=False)
        changes = {
            old: new
            for olds, news in pairs
            for old, new in zip(olds.flat, news.flat, strict=True)
            if old is not new
        }
        self.results = list(changes.values())
        self._steps = needed_for(self.results)
        self._arguments = [*changes, *(s for s in self._steps if s.name == "input" and s not in changes)]
        self.sources = [places[scalar] for scalar in self._arguments]
        if odd := {str(leaf.dtype) for leaf in jax.tree.leaves(lane)} - {
            "bool",
            "int32",
            "uint32",
            "float32",
        }:
            _refuse(f"its state holds 32-bit numbers and booleans, not {', '.join(sorted(odd))}")
        fixed_shifts = {s for s in self._steps if s.name in _SHIFTS and s.operands[1].name == "constant"}
        if unknown := sorted(
            {scalar.name for scalar in self._steps if scalar not in fixed_shifts} - _COMPILES
        ):
            agent = type(tile.layout.join(tile.own, []).agent).__name__
            _refuse(f"a round of {agent} uses {', '.join(unknown)}, which the kernel lacks")

    def __call__(self, arguments: list[Array], place: Callable[[Array], Array], mosaic: bool) -> list[Array]:
        values: dict[Scalar, Array] = dict(zip(self._arguments, arguments, strict=True))
        for scalar in self._steps:
            operands = [values[operand] for operand in scalar.operands]
            if scalar.name == "constant":
                values[scalar] = place(jnp.full(_LANES, scalar.value))
            elif scalar.name == "sqrt" and mosaic:
                values[scalar] = square_root(*operands)
            elif (
                scalar.name in _SHIFTS
            ):  # Older Mosaic has no shifts; the assembler turns these back into them.
                power = np.uint32(2 ** int(scalar.operands[1].value))
                values[scalar] = _SHIFTS[scalar.name](operands[0].astype(np.uint32), power).astype(
                    operands[0].dtype
                )
            elif scalar.function:
                values[scalar] = scalar.function(*operands)
        return [values[scalar] for scalar in self.results]


def square_root(x: Array) -> Array:
    """√x, from the reciprocal root that Mosaic has."""
    return jnp.where((x == 0) | (x == jnp.inf), x, x * lax.rsqrt(x))


def _refuse(reason: str) -> None:
    raise ValueError(f"engine='fused' cannot run this: {reason}; use engine='step'")


def _in_registers(value: Array) -> Array:
    """One element in each thread."""
    from jax.experimental.pallas import mosaic_gpu

    return mosaic_gpu.layout_cast(value, mosaic_gpu.Layout.WG_STRIDED((_LANES,), vec_size=1))


def _on_gpu(kernel: Callable[..., None], shape: Any, blocks: int) -> Callable[..., Any]:
    from jax.experimental.pallas import mosaic_gpu

    def body(*refs: Any) -> None:
        kernel(lax.axis_index("block"), True, *refs)

    # JAX's releases differ in their default semantics, and in the name of the results' argument.
    options = mosaic_gpu.CompilerParams(lowering_semantics=mosaic_gpu.LoweringSemantics.Lane)
    results = "out_type" if "out_type" in inspect.signature(mosaic_gpu.kernel).parameters else "out_shape"
    named: dict[str, Any] = {results: shape}
    return mosaic_gpu.kernel(body, grid=(blocks,), grid_names=("block",), compiler_params=options, **named)


def _in_interpreter(kernel: Callable[..., None], shape: Any, blocks: int) -> Callable[..., Any]:
    from jax.experimental import pallas

    def body(*refs: Any) -> None:
        kernel(pallas.program_id(0), False, *refs)

    return pallas.pallas_call(body, shape, grid=(blocks,), interpret=True)
