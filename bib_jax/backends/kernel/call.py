"""A JAX function of one run, as one call of a compiled kernel over a batch."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bib_jax.backends.kernel import cpu, gpu, graph
from bib_jax.backends.kernel.arrays import Array
from bib_jax.backends.kernel.emitter import Program
from bib_jax.backends.kernel.primitives import evaluate
from bib_jax.backends.kernel.rules import dtype_of

_LARGEST_IN_CODE = 256
"""A constant array with more elements is passed to the kernel, since it would be slow to compile."""


class Kernel:
    """`function(shared, own)` for each run. `own` and the results have runs on their last axis.

    Making one traces the function, and raises `UnsupportedError` if the kernel lacks something in it.
    """

    def __init__(self, function: Callable[[Any, Any], Any], shared: Any, own: Any) -> None:
        def on_words(*words: Any) -> Any:
            results = function(*jax.tree.map(_from_words, words, (shared, own)))
            self._results = jax.tree.map(jax.typeof, results)
            return jax.tree.map(_as_words, results)

        self.runs = jax.tree.leaves(own)[0].shape[-1]
        words = jax.tree.map(_as_words, (shared, own))
        one_run = jax.tree.map(lambda x: _type_of(x, x.shape[:-1]), words[1])
        closed = jax.make_jaxpr(on_words)(words[0], one_run)

        buffers = [graph.variable(dtype_of(x), math.prod(x.shape)) for x in closed.in_avals]
        operands = [
            Array.of(buffer, x.shape) if buffer.size else Array(graph.constant(0, buffer.dtype), x.shape)
            for buffer, x in zip(buffers, closed.in_avals, strict=True)
        ]
        self._outputs, first_own = evaluate(closed, *operands), len(jax.tree.leaves(shared))
        given = jax.tree.leaves(words)
        self._unchanged = dict(zip(operands[first_own:], given[first_own:], strict=True))
        computed = [x for x in self._outputs if x.size and x not in self._unchanged]
        nodes = dict.fromkeys(graph.walk([x.element for x in computed], lambda one: one.args))
        tables = {one: one.value for one in nodes if one.op == "constant" and one.size > _LARGEST_IN_CODE}
        self.program = Program(
            [one for one in (*tables, *buffers[:first_own]) if one.size and one in nodes],
            [one for one in buffers[first_own:] if one.size and one in nodes],
            computed,
        )
        values = tables | dict(zip(buffers, given, strict=True))
        self._operands = [values[one] for one in self.program.shared + self.program.own]

    def run(self, platform: str) -> Any:
        group = 1 if platform == "cpu" and self.runs == 1 else group_size(platform)
        runs, shared = -(-self.runs // group) * group, len(self.program.shared)
        name, attributes, scratch = (cpu if platform == "cpu" else gpu).launcher(self.program, runs)
        operands = [*self._operands[:shared], *(_padded(x, runs) for x in self._operands[shared:])]
        types = [jax.ShapeDtypeStruct((*x.shape, runs), x.element.dtype) for x in self.program.outputs]
        types.append(jax.ShapeDtypeStruct((scratch + 1,), np.uint8))
        filled = iter(jax.ffi.ffi_call(name, types, vmap_method="sequential")(*operands, **attributes))

        def result(x: Array) -> jax.Array:
            if not x.size:
                return jnp.zeros((*x.shape, self.runs), x.element.dtype)
            return jnp.asarray(self._unchanged[x]) if x in self._unchanged else next(filled)[..., : self.runs]

        likes, structure = jax.tree.flatten(self._results)
        return jax.tree.unflatten(structure, map(_from_words, map(result, self._outputs), likes))


def group_size(platform: str) -> int:
    """A batch is padded to a multiple of this many runs."""
    return cpu.Processor.host().lanes if platform == "cpu" else gpu.BLOCK


def _padded(x: jax.Array, runs: int) -> jax.Array:
    """With copies of the last run, which end when it does."""
    return (
        x if x.shape[-1] == runs else jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, runs - x.shape[-1])], "edge")
    )


def _type_of(x: Any, shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.typeof(x).dtype, weak_type=jax.typeof(x).weak_type)


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _as_words(x: Any) -> Any:
    """A foreign call takes no keys, so they go as their two words, on a new first axis."""
    if not _is_key(x):
        return x
    dtype_of(x)  # Refuses keys of any other generator.
    return jnp.moveaxis(jax.random.key_data(x), -1, 0)


def _from_words(words: Any, like: Any) -> Any:
    return (
        jax.random.wrap_key_data(jnp.moveaxis(words, 0, -1), impl="threefry2x32") if _is_key(like) else words
    )
