"""Roughly how much arithmetic a function does, from its trace. It is the same on any machine."""

import math
from collections.abc import Callable
from typing import Any

import jax

_FREE = {
    "broadcast_in_dim",
    "convert_element_type",
    "copy",
    "reshape",
    "select_n",
    "squeeze",
    "stop_gradient",
}
_CUBIC = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "svd", "triangular_solve"}


def work_of(function: Callable[[], Any], iterations: int = 2) -> float:
    """The number of scalar operations in `function()`, if a loop of unknown length has so many `iterations`.

    The function is traced, and not run.
    """
    return _work(jax.make_jaxpr(function)(), iterations)


def _work(jaxpr: Any, iterations: int) -> float:
    return sum(_work_of_equation(equation, iterations) for equation in jaxpr.eqns)


def _work_of_equation(equation: Any, iterations: int) -> float:
    name, parameters = equation.primitive.name, equation.params
    inputs, outputs = ([one.aval.shape for one in side] for side in (equation.invars, equation.outvars))
    if name.startswith("scatter") or name == "dynamic_update_slice":
        return math.prod(inputs[1 if name == "dynamic_update_slice" else 2])
    if name == "custom_linear_solve":
        return _work(parameters["jaxprs"].solve, iterations)
    if inner := [_work(one, iterations) for one in jax.tree.leaves(parameters) if hasattr(one, "eqns")]:
        repeats = iterations if name == "while" else parameters.get("length", 1)
        return repeats * max(inner)
    size = sum(map(math.prod, outputs))
    if name == "dot_general":
        return size * math.prod(inputs[0][axis] for axis in parameters["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        return size * math.prod(inputs[1]) / inputs[1][parameters["dimension_numbers"].rhs_spec[0]]
    if name in _CUBIC:
        return size * inputs[0][-1]
    return 0 if name in _FREE else math.prod(inputs[0]) if name.startswith("reduce") else size
