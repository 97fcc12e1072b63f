"""From a jaxpr to a graph. `RULES` is the one table of the primitives that the kernel knows."""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from bib_jax.backends.interface import ALIKE, RUNS, UnsupportedError
from bib_jax.backends.kernel import arrays, elementary, graph, keys, loops, reductions, scalars
from bib_jax.backends.kernel.arrays import Array, Shape
from bib_jax.backends.kernel.elementary import exp, maximum, minimum
from bib_jax.backends.kernel.graph import INDEX, Node, apply, constant, equal, select

Rule = Callable[..., Any]
"""`rule(shape, *operands, **parameters)` gives an `Array`; or a list of them, from a list of shapes."""


def evaluate(closed: Any, *operands: Array) -> list[Array]:
    """The results of a jaxpr, with or without constants."""
    jaxpr = closed if hasattr(closed, "constvars") else closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(_constant, getattr(closed, "consts", ())), strict=True))
    known.update(zip(jaxpr.invars, operands, strict=True))

    def read(atom: Any) -> Array:
        return (
            _constant(np.asarray(atom.val, dtype_of(atom.aval))) if isinstance(atom, Literal) else known[atom]
        )

    for equation in jaxpr.eqns:
        primitive, types = equation.primitive, [var.aval for var in equation.outvars]
        parameters = _understood(primitive.name, equation.params)
        results = [Array(constant(0, dtype_of(one)), one.shape) for one in types]
        if any(one.size for one in results):  # Rules never meet a result with no elements.
            shapes = [one.shape for one in types] if primitive.multiple_results else types[0].shape
            made = RULES[primitive.name](shapes, *map(read, equation.invars), **parameters)
            results = made if primitive.multiple_results else [made]
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _understood(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """A later JAX may add a parameter that changes what a primitive means. If it is set, XLA takes over."""
    if name not in RULES:
        raise UnsupportedError(f"the primitive {name}")
    if name in _CALLS:
        return parameters
    for key, value in parameters.items():
        if key not in _PARAMETERS and value is not None:
            raise UnsupportedError(f"the parameter {key} of the primitive {name}")
    return {key: value for key, value in parameters.items() if key in _PARAMETERS}


def dtype_of(array: Any) -> np.dtype:
    """The type of the nodes that hold an array's elements."""
    name = str(getattr(array, "dtype", array))
    if name == "key<fry>":
        return np.dtype(np.uint64)
    if name not in _TYPES:
        raise UnsupportedError(f"the type {name}")
    return np.dtype(name)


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


def _elementwise(function: Callable[..., Node]) -> Rule:
    """The rule for a function of scalars. It is given the parameters that it names as keywords."""
    names = [
        name for name, one in inspect.signature(function).parameters.items() if one.kind is one.KEYWORD_ONLY
    ]

    def rule(shape: Shape, *operands: Array, **parameters: Any) -> Array:
        spread = (
            arrays.broadcast(shape, x, broadcast_dimensions=tuple(range(len(x.shape)))) for x in operands
        )
        return Array(
            function(*(x.element for x in spread), **{name: parameters[name] for name in names}), shape
        )

    return rule


def _call(shapes: list[Shape], *operands: Array, **parameters: Any) -> list[Array]:
    return evaluate(
        next(parameters[name] for name in ("jaxpr", "call_jaxpr", "call") if name in parameters), *operands
    )


def _cond(shapes: list[Shape], which: Array, *operands: Array, branches: Any) -> list[Array]:
    number, results = which.element, list[Array]()
    for place, branch in enumerate(branches):
        if number.op == "convert" and number.args[0].dtype == graph.BOOL:
            taken = number.args[0] if place else ~number.args[0]
        else:
            taken = equal(number, place)
        values = loops.guarded(taken, operands, evaluate(branch, *operands))
        pairs = zip(values, results or values, strict=True)
        results = [Array(select(taken, new.element, old.element), new.shape) for new, old in pairs]
    return results


def _while(
    shapes: list[Shape], *operands: Array, cond_jaxpr: Any, body_jaxpr: Any, **counts: int
) -> list[Array]:
    tested, used = counts["cond_nconsts"], counts["cond_nconsts"] + counts["body_nconsts"]
    # A choice between two arrays is made once, or each pass that reads an element would read it from both.
    fixed = [x.stored() if x.element.op == "select" else x for x in operands[:used]]
    return loops.while_loop(
        lambda state: evaluate(cond_jaxpr, *fixed[:tested], *state)[0].element,
        lambda state: evaluate(body_jaxpr, *fixed[tested:], *state),
        operands[used:],
    )


def _scan(
    shapes: list[Shape], *operands: Array, jaxpr: Any, length: int, reverse: bool, **more: Any
) -> list[Array]:
    if "ft_in" in more:  # From JAX 0.11.
        fixed, carried, _ = map(len, more["ft_in"].unpack())
    else:
        fixed, carried = more["num_consts"], more["num_carry"]
    inputs, zero = [x.stored() for x in operands[fixed + carried :]], Array(constant(0, INDEX))

    def one_pass(state: list[Array]) -> list[Array]:
        count, *rest = state
        row = length - 1 - count.element if reverse else count.element
        rows = [arrays.build(x.shape[1:], lambda at, x=x: x.read([row, *at])) for x in inputs]  # type: ignore[misc]
        results = evaluate(jaxpr, *operands[:fixed], *rest[:carried], *rows)
        stacks = [
            arrays.dynamic_update_slice(
                y.shape, y, Array(new.element, (1, *new.shape)), Array(row), *[zero] * len(new.shape)
            )
            for y, new in zip(rest[carried:], results[carried:], strict=True)
        ]
        return [Array(count.element + 1), *results[:carried], *stacks]

    if length >= 2**31:
        raise UnsupportedError("a scan of 2³¹ passes or more")
    pairs = zip(jaxpr.out_avals[carried:], shapes[carried:], strict=True)
    stacks = [Array(constant(0, dtype_of(y)), shape) for y, shape in pairs]
    state = [zero, *operands[fixed : fixed + carried], *stacks]
    if length:
        state = loops.while_loop(lambda state: state[0].element < length, one_pass, state)
    return state[1:]


def _reduce(shapes: list[Shape], *operands: Array, jaxpr: Any, dimensions: Shape, **_: Any) -> list[Array]:
    def combine(*pairs: Node) -> list[Node]:
        return [result.element for result in evaluate(jaxpr, *map(Array, pairs))]

    return loops.fold(
        operands[: len(shapes)], dimensions, [x.element for x in operands[len(shapes) :]], combine
    )


def _over_runs(op: str, shape: Shape, x: Array, *, axes: Any, **_: Any) -> Array:
    if axes != (RUNS,) or math.prod(shape) != 1 or x.element.dtype.kind != "i":
        raise UnsupportedError("a collective operation")
    return Array(graph.node(op, x.element.dtype, x.element), shape)


def _named(shape: Shape, x: Array, *, name: str) -> Array:
    return Array(graph.node("most", x.element.dtype, x.element), shape) if name == ALIKE else x


_TYPES = {"bool", "float32", "float64"} | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
_PARAMETERS = frozenset(
    """axes axis bit_width body_jaxpr body_nconsts branches broadcast_dimensions computation cond_jaxpr
    cond_nconsts dimension dimension_numbers dimensions dtype fill_value ft_in ft_out impl index_dtype
    indices_are_sorted jaxpr length limit_indices mode name new_dtype new_sizes num_carry num_consts
    num_streams out_sharding padding_config permutation precision preferred_element_type reps reverse
    rounding_method shape sharding sizes slice_sizes start_indices strides unique_indices unroll
    update_consts update_jaxpr weak_type y""".split()  # noqa: SIM905
)
_ELEMENTWISE: dict[str, Callable[..., Node]] = {
    "abs": lambda x: abs(x),
    "add": scalars.add,
    "add_any": scalars.add,
    "and": lambda a, b: a & b,
    "bitcast_convert_type": scalars.bitcast,
    "ceil": lambda x: -apply("floor", -x),
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "convert_element_type": scalars.convert,
    "copy": lambda x: x,
    "cos": lambda x: elementary.sine(x, quarter_turns=1),
    "div": scalars.divide,
    "eq": scalars.is_equal,
    "erf": elementary.erf,
    "erf_inv": elementary.erf_inv,
    "erfc": elementary.erfc,
    "exp": exp,
    "exp2": lambda x: exp(x.to(np.float64) * math.log(2)).to(x.dtype),
    "expm1": elementary.expm1,
    "floor": lambda x: apply("floor", x),
    "ge": lambda a, b: a >= b,
    "gt": lambda a, b: a > b,
    "integer_pow": scalars.integer_power,
    "is_finite": lambda x: abs(x) < np.inf,
    "le": lambda a, b: a <= b,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "logistic": lambda x: 1 / (exp(-x) + 1),
    "lt": lambda a, b: a < b,
    "max": maximum,
    "min": minimum,
    "mul": lambda a, b: a * b,
    "ne": lambda a, b: ~scalars.is_equal(a, b),
    "neg": lambda x: -x,
    "not": lambda x: ~x,
    "or": lambda a, b: a | b,
    "pow": elementary.power,
    "random_clone": lambda key: key,
    "random_fold_in": keys.fold_in,
    "random_seed": keys.seed,
    "rem": scalars.remainder,
    "round": scalars.rounded,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "select_n": scalars.select_n,
    "shift_left": scalars.shift("shift_left", "u"),
    "shift_right_arithmetic": scalars.shift("shift_right", "i"),
    "shift_right_logical": scalars.shift("shift_right", "u"),
    "sign": scalars.sign,
    "sin": elementary.sine,
    "sqrt": lambda x: apply("sqrt", x),
    "square": lambda x: x * x,
    "stop_gradient": lambda x: x,
    "sub": scalars.subtract,
    "tanh": elementary.tanh,
    "xor": lambda a, b: a ^ b,
}
_COMBINED = {"sum": operator.add, "prod": operator.mul, "max": maximum, "min": minimum}
_LOGICAL = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_SCATTERED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "max": maximum, "min": minimum}
_CALLS = (
    "jit",
    "closed_call",
    "eval_jaxpr",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vmap_call",
)

RULES: dict[str, Rule] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    **{
        f"reduce_{name}": functools.partial(reductions.reduce, one)
        for name, one in (_COMBINED | _LOGICAL).items()
    },
    **{f"cum{name}": functools.partial(reductions.cumulative, one) for name, one in _COMBINED.items()},
    **{f"scatter-{name}": functools.partial(arrays.scatter, one) for name, one in _SCATTERED.items()},
    **dict.fromkeys(_CALLS, _call),
    "argmax": functools.partial(reductions.position_of, maximum),
    "argmin": functools.partial(reductions.position_of, minimum),
    "broadcast_in_dim": arrays.broadcast,
    "concatenate": arrays.concatenate,
    "cond": _cond,
    "dot_general": reductions.dot,
    "dynamic_slice": arrays.dynamic_slice,
    "dynamic_update_slice": arrays.dynamic_update_slice,
    "gather": arrays.gather,
    "iota": arrays.iota,
    "name": _named,
    "optimization_barrier": lambda shapes, *operands: list(operands),
    "pad": arrays.pad,
    "pmax": functools.partial(_over_runs, "most"),
    "pmin": functools.partial(_over_runs, "least"),
    "random_bits": keys.bits,
    "random_split": keys.split,
    "random_unwrap": keys.unwrap,
    "random_wrap": keys.wrap,
    "reduce": _reduce,
    "reshape": arrays.reshape,
    "rev": arrays.reverse,
    "scan": _scan,
    "scatter": functools.partial(arrays.scatter, lambda old, new: new),
    "slice": arrays.static_slice,
    "split": arrays.split,
    "squeeze": arrays.reshape,
    "stack": arrays.stack,
    "tile": arrays.tile,
    "transpose": arrays.transpose,
    "unstack": arrays.split,
    "while": _while,
}
