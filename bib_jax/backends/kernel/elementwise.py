"""The rules for the primitives that work on each element alone."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from bib_jax.backends.kernel import arrays, elementary, keys, powers, remainders, scalars
from bib_jax.backends.kernel.arrays import Array, Shape
from bib_jax.backends.kernel.elementary import exp, maximum, minimum
from bib_jax.backends.kernel.graph import Node, apply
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
    Test,
    anything,
    named,
)


def _elementwise(function: Callable[..., Node], types: frozenset[str], **tests: Test) -> Rule:
    """The rule for a function of scalars."""

    def lower(shape: Shape, *operands: Array, accuracy: Any = None, **parameters: Any) -> Array:
        return Array(function(*(arrays.spread(x, shape).element for x in operands), **parameters), shape)

    return Rule(lower, types, (), **tests)


def _is_a_mode(accuracy: Any) -> bool:
    """A mode asks for a back end's best or usual version, and the kernel has one. A tolerance is a demand."""
    return accuracy is None or named("HIGHEST", "DEFAULT")(accuracy)


_FUNCTIONS: dict[frozenset[str], dict[str, Callable[..., Node]]] = {
    FLOATS: {
        "ceil": lambda x: -apply("floor", -x),
        "cos": lambda x: elementary.sine(x, quarter_turns=1),
        "erf": elementary.erf,
        "erf_inv": elementary.erf_inv,
        "erfc": elementary.erfc,
        "exp": exp,
        "exp2": elementary.exp2,
        "expm1": elementary.expm1,
        "floor": lambda x: apply("floor", x),
        "is_finite": lambda x: abs(x) < np.inf,
        "lgamma": elementary.log_gamma,
        "log": elementary.log,
        "log1p": elementary.log1p,
        "log2": elementary.log2,
        "logistic": lambda x: 1 / (exp(-x) + 1),
        "one_minus_square": lambda x: (x + 1) * (1 - x),
        "rsqrt": lambda x: 1 / apply("sqrt", x),
        "sin": elementary.sine,
        "sinpi": elementary.sine_pi,
        "sqrt": lambda x: apply("sqrt", x),
        "tanh": elementary.tanh,
    },
    FLOATS | SIGNED: {"abs": abs},
    NUMBERS: {
        "add": scalars.add,
        "add_any": scalars.add,
        "clamp": lambda low, x, high: minimum(maximum(x, low), high),
        "div": scalars.divide,
        "mul": operator.mul,
        "neg": operator.neg,
        "pow": powers.power,
        "sign": scalars.sign,
        "square": lambda x: x * x,
        "sub": scalars.subtract,
    },
    INTEGERS: {
        "shift_left": scalars.shift("shift_left", "u"),
        "shift_right_arithmetic": scalars.shift("shift_right", "i"),
        "shift_right_logical": scalars.shift("shift_right", "u"),
    },
    BITS: {"and": operator.and_, "not": operator.invert, "or": operator.or_, "xor": operator.xor},
    ORDERED: {
        "ge": operator.ge,
        "gt": operator.gt,
        "le": operator.le,
        "lt": operator.lt,
        "max": maximum,
        "min": minimum,
        "stop_gradient": lambda x: x,
    },
    ALL_TYPES: {
        "copy": lambda x: x,
        "eq": scalars.is_equal,
        "ne": lambda a, b: ~scalars.is_equal(a, b),
        "select_n": scalars.select_n,
    },
    KEYS: {"random_clone": lambda key: key},
    KEYS | {"uint32"}: {"random_fold_in": keys.fold_in},
}

ELEMENTWISE: dict[str, Rule] = {
    **{
        name: _elementwise(function, types, accuracy=_is_a_mode)
        for types, functions in _FUNCTIONS.items()
        for name, function in functions.items()
    },
    "bitcast_convert_type": _elementwise(scalars.bitcast, NUMBERS, new_dtype=anything),
    "convert_element_type": _elementwise(scalars.convert, ORDERED, new_dtype=anything),
    "integer_pow": _elementwise(scalars.integer_power, NUMBERS, y=anything),
    "round": _elementwise(
        scalars.rounded, FLOATS, rounding_method=named("AWAY_FROM_ZERO", "TO_NEAREST_EVEN")
    ),
    "polynomial": _elementwise(lambda x, *terms: elementary.polynomial(x, terms), FLOATS),
    "rem": Rule(remainders.remainder, NUMBERS),
}
