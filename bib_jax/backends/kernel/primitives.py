"""From a jaxpr to a graph. `RULES` is the one table of the primitives that the kernel knows."""

import collections
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal

from bib_jax.backends.interface import UnsupportedError
from bib_jax.backends.kernel import (
    arrays,
    control,
    graph,
    indexing,
    keys,
    linear_algebra,
    loops,
    reductions,
    sorting,
)
from bib_jax.backends.kernel.arrays import Array, Shape
from bib_jax.backends.kernel.elementary import maximum, minimum
from bib_jax.backends.kernel.elementwise import ELEMENTWISE
from bib_jax.backends.kernel.graph import INDEX, Node, constant
from bib_jax.backends.kernel.rules import (
    ALL_TYPES,
    BITS,
    FLOATS,
    INTEGERS,
    KEYS,
    NUMBERS,
    ORDERED,
    SIGNED,
    Rule,
    anything,
    dtype_of,
    named,
    users_line,
)
from bib_jax.numerics.precision import standard_promotion

_INSTEAD = {"random_gamma": "jax.random's gamma and beta, though it does bib_jax.gamma and bib_jax.beta"}


def evaluate(closed: Any, *operands: Array) -> list[Array]:
    """The results of a jaxpr, with or without constants."""
    jaxpr = closed if hasattr(closed, "constvars") else closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(_constant, getattr(closed, "consts", ())), strict=True))
    known.update(zip(jaxpr.invars, operands, strict=True))

    def read(atom: Any) -> Array:
        return (
            _constant(np.asarray(atom.val, dtype_of(atom.aval))) if isinstance(atom, Literal) else known[atom]
        )

    readers = collections.Counter(id(atom) for equation in jaxpr.eqns for atom in equation.invars)
    for equation in jaxpr.eqns:
        try:
            results = _lowered(equation, list(map(read, equation.invars)))
        except UnsupportedError as error:
            error.line = error.line or users_line(equation)
            raise
        for atom, result in zip(equation.outvars, results, strict=True):
            known[atom] = arrays.store_costly_matrices(result, readers[id(atom)]) or result
    return [read(atom) for atom in jaxpr.outvars]


def _lowered(equation: Any, operands: list[Array]) -> list[Array]:
    primitive = equation.primitive
    if primitive.name not in RULES:
        raise UnsupportedError(_INSTEAD.get(primitive.name, f"the primitive {primitive.name}"))
    rule = RULES[primitive.name]
    parameters = rule.arguments(equation)
    dtypes, shapes = [dtype_of(x.aval) for x in equation.outvars], [x.aval.shape for x in equation.outvars]
    # A rule need not handle a result with no elements. But a call with no results may hold a callback.
    if not any(map(math.prod, shapes)) and not equation.effects:
        return [Array(constant(0, dtype), shape) for dtype, shape in zip(dtypes, shapes, strict=True)]
    if primitive.multiple_results:
        results = rule.lower(shapes, *operands, **parameters)
    else:
        results = [rule.lower(shapes[0], *operands, **parameters)]
    if [x.element.dtype for x in results] != dtypes or [x.shape for x in results] != shapes:
        raise UnsupportedError(f"the primitive {primitive.name} with results of these types")
    return results


def _constant(value: Any) -> Array:
    if isinstance(value, jax.core.Tracer):
        raise UnsupportedError("a traced value that a nested function closes over")
    dtype = dtype_of(jax.typeof(value))
    if jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            return keys.wrap(value.shape, _constant(jax.random.key_data(value)))
    if np.size(value) <= 1:
        return Array(constant(np.ravel(value)[0] if np.size(value) else 0, dtype), np.shape(value))
    return Array.of(constant(np.ravel(value), dtype), np.shape(value))


def _in_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """The `lower` of a rule, from a JAX function whose own primitives have rules."""

    def lower(shapes: Shape | list[Shape], *operands: Array, **parameters: Any) -> Array | list[Array]:
        types = [jax.ShapeDtypeStruct(x.shape, x.element.dtype) for x in operands]
        with standard_promotion():
            results = evaluate(jax.make_jaxpr(functools.partial(function, **parameters))(*types), *operands)
        return results if isinstance(shapes, list) else results[0]

    return lower


class _Call(Rule):
    """The rule for a call of a jaxpr. Its other parameters only guide JAX's own transformations."""

    def __init__(self) -> None:
        super().__init__(lambda shapes, *operands, jaxpr: evaluate(jaxpr, *operands), ALL_TYPES)

    def arguments(self, equation: Any) -> dict[str, Any]:
        given = equation.params
        return {"jaxpr": next(given[name] for name in ("jaxpr", "call_jaxpr", "call") if name in given)}


def _on_scalars(jaxpr: Any) -> Callable[..., list[Node]]:
    return lambda *nodes: [result.element for result in evaluate(jaxpr, *map(Array, nodes))]


def _reduce(shapes: list[Shape], *operands: Array, jaxpr: Any, dimensions: Shape) -> list[Array]:
    initial = [x.element for x in operands[len(shapes) :]]
    return loops.fold(operands[: len(shapes)], dimensions, initial, _on_scalars(jaxpr))


def _scatter(shape: Shape, *operands: Array, update_jaxpr: Any, update_consts: Any, **more: Any) -> Array:
    """`update_jaxpr` joins the old element and the new. Only a plain assignment has none."""

    def combine(old: Node, new: Node) -> Node:
        return new if update_jaxpr is None else _on_scalars(update_jaxpr)(old, new)[0]

    return indexing.scatter(combine, shape, *operands, **more)


def _linear_solve(shapes: list[Shape], *operands: Array, const_lengths: Any, jaxprs: Any) -> list[Array]:
    """The operands are the constants of four functions, of which only `solve` gives values, and then b."""
    first = const_lengths.matvec + const_lengths.vecmat
    return evaluate(
        jaxprs.solve, *operands[first : first + const_lengths.solve], *operands[sum(const_lengths) :]
    )


def _expanded(*operands: jax.Array, _prim: Any) -> list[jax.Array]:
    """From JAX 0.11, a function such as `searchsorted` is traced whole, and knows its own primitives."""
    return jax.tree.leaves(_prim.expand(*jax.tree.unflatten(_prim.in_tree, operands)))


def _in_total_order(compare: Callable[..., Any]) -> Callable[..., Any]:
    return _in_jax(lambda *operands: compare(*map(sorting.total_order, operands)))


def _zeros(shape: Shape, *, dtype: Any) -> Array:
    """What an array holds before it is written to."""
    return Array(constant(0, dtype_of(dtype)), shape)


def _over_group(shape: Shape, x: Array, *, op: str) -> Array:
    if math.prod(shape) != 1:
        raise UnsupportedError("a collective operation on an array")
    return Array(graph.node(op, x.element.dtype, x.element), shape)


def _is_precision(value: Any) -> bool:
    """A `Precision` only allows fewer digits. An algorithm, such as bfloat16's, demands them."""
    return all(one is None or isinstance(one, lax.Precision) for one in jax.tree.leaves(value))


def _any(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, anything)


_RUNNING = {"sum": operator.add, "prod": operator.mul, "max": maximum, "min": minimum}
_REDUCING: dict[frozenset[str], dict[str, Any]] = {
    NUMBERS: {"sum": operator.add, "prod": operator.mul},
    ORDERED: {"max": maximum, "min": minimum},
    BITS: {"and": operator.and_, "or": operator.or_, "xor": operator.xor},
}
_CALLS = (
    "jit",
    "closed_call",
    "eval_jaxpr",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vmap_call",
)
_SCATTERS = {"scatter": ALL_TYPES, "scatter-max": ORDERED, "scatter-min": ORDERED}
_SCATTERS |= dict.fromkeys(["scatter-add", "scatter-sub", "scatter-mul"], NUMBERS)
_IS_MODE = named("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS")

RULES: dict[str, Rule] = {
    **ELEMENTWISE,
    "without_gradient": Rule(
        lambda shape, *_, dtype, refused: Array(constant(0, dtype)),
        ALL_TYPES,
        ["reason"],
        dtype=anything,
        refused=operator.not_,
    ),
    # Moving elements about.
    "broadcast_in_dim": Rule(arrays.broadcast, ALL_TYPES, ["shape"], broadcast_dimensions=anything),
    "concatenate": Rule(arrays.concatenate, ALL_TYPES, dimension=anything),
    "dynamic_slice": Rule(indexing.dynamic_slice, ALL_TYPES, ["slice_sizes"]),
    "dynamic_update_slice": Rule(indexing.dynamic_update_slice, ALL_TYPES),
    "empty": Rule(_zeros, frozenset(), ["shape"], dtype=anything),
    "empty2": Rule(_zeros, frozenset(), ["memory_space"], dtype=anything),
    "gather": Rule(
        indexing.gather,
        ALL_TYPES,
        mode=_IS_MODE,
        fill_value=lambda value: value is None or np.isscalar(value),
        **_any("dimension_numbers", "slice_sizes"),
    ),
    "iota": Rule(arrays.iota, frozenset(), ["shape"], **_any("dtype", "dimension")),
    "name": Rule(lambda shape, x: x, ALL_TYPES, ["name"]),
    "optimization_barrier": Rule(lambda shapes, *operands: [x.stored() for x in operands], ALL_TYPES),
    "pad": Rule(arrays.pad, ORDERED, padding_config=anything),
    "reshape": Rule(arrays.reshape, ALL_TYPES, ["new_sizes"], dimensions=anything),
    "reshard": Rule(lambda shape, x: x, ALL_TYPES, ["dst_sharding", "concrete_mesh"]),
    "rev": Rule(arrays.reverse, ALL_TYPES, dimensions=anything),
    "slice": Rule(arrays.static_slice, ALL_TYPES, ["limit_indices"], **_any("start_indices", "strides")),
    "split": Rule(arrays.split, ALL_TYPES, ["sizes"], axis=anything),
    "squeeze": Rule(arrays.reshape, ALL_TYPES, ["dimensions"]),
    "stack": Rule(arrays.stack, ALL_TYPES, axis=anything),
    "tile": Rule(arrays.tile, ALL_TYPES, ["reps"]),
    "transpose": Rule(arrays.transpose, ALL_TYPES, permutation=anything),
    "unstack": Rule(arrays.split, ALL_TYPES, axis=anything),
    **{
        name: Rule(
            _scatter,
            types,
            mode=_IS_MODE,
            dimension_numbers=anything,
            update_consts=lambda constants: not constants,
            update_jaxpr=anything,
        )
        for name, types in _SCATTERS.items()
    },
    # Combining the elements along an axis.
    **{
        f"reduce_{name}": Rule(functools.partial(reductions.reduce, combine), types, axes=anything)
        for types, functions in _REDUCING.items()
        for name, combine in functions.items()
    },
    **{
        f"cum{name}": Rule(
            functools.partial(reductions.cumulative, combine), NUMBERS, **_any("axis", "reverse")
        )
        for name, combine in _RUNNING.items()
    },
    **{
        name: Rule(functools.partial(reductions.position_of, best), ORDERED, **_any("axes", "index_dtype"))
        for name, best in {"argmax": maximum, "argmin": minimum}.items()
    },
    "over_group": Rule(_over_group, SIGNED, op=anything),
    "dot_general": Rule(
        reductions.dot,
        ORDERED,
        precision=_is_precision,
        **_any("dimension_numbers", "preferred_element_type"),
    ),
    "reduce": Rule(_reduce, ORDERED, ["computation"], **_any("jaxpr", "dimensions")),
    # Sorting and linear algebra.
    "le_to": Rule(_in_total_order(operator.le), ORDERED),
    "lt_to": Rule(_in_total_order(operator.lt), ORDERED),
    "sort": Rule(_in_jax(sorting.sort), ORDERED, **_any("dimension", "num_keys", "is_stable")),
    "top_k": Rule(_in_jax(sorting.top_k), ORDERED, ["is_stable"], **_any("k", "axis")),
    "cholesky": Rule(_in_jax(linear_algebra.cholesky), FLOATS),
    "custom_linear_solve": Rule(_linear_solve, FLOATS | {"int32"}, **_any("const_lengths", "jaxprs")),
    "lu": Rule(_in_jax(linear_algebra.lu), FLOATS),
    "triangular_solve": Rule(
        _in_jax(linear_algebra.triangular_solve),
        FLOATS,
        ["conjugate_a"],
        **_any("left_side", "lower", "transpose_a", "unit_diagonal"),
    ),
    # Control flow.
    "call_hi_primitive": Rule(_in_jax(_expanded), ORDERED, _prim=anything),
    "platform_index": Rule(  # The kernel takes the default branch, where the other is only for Pallas.
        lambda shape, platforms: Array(constant(1, INDEX)),
        frozenset(),
        platforms=lambda platforms: platforms == (("mosaic",), None),
    ),
    **dict.fromkeys(_CALLS, _Call()),
    "cond": Rule(
        functools.partial(control.cond, evaluate), ALL_TYPES, ["branches_platforms"], branches=anything
    ),
    "scan": Rule(
        functools.partial(control.scan, evaluate),
        ALL_TYPES,
        ["ft_out"],
        length=lambda length: length < 2**31,
        **_any("jaxpr", "reverse", "num_consts", "num_carry", "ft_in"),
    ),
    "while": Rule(
        functools.partial(control.while_loop, evaluate),
        ALL_TYPES,
        **_any("cond_jaxpr", "cond_nconsts", "body_jaxpr", "body_nconsts"),
    ),
    # Keys. Those of any other generator have another type, so `impl` needs no test.
    "random_bits": Rule(keys.bits, KEYS, num_streams=lambda count: count <= 1, **_any("bit_width", "shape")),
    "random_seed": Rule(keys.seed, INTEGERS, ["impl"]),
    "random_split": Rule(keys.split, KEYS, shape=anything),
    "random_unwrap": Rule(keys.unwrap, KEYS),
    "random_wrap": Rule(keys.wrap, frozenset({"uint32"}), ["impl"]),
}
