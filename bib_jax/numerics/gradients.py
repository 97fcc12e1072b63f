"""Refusing a value or a derivative that would be silently wrong, and estimating a gradient from values."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from bib_jax.numerics.precision import namespace, standard_promotion
from bib_jax.numerics.types import Scalar


def without_gradient(value: Array, inputs: Any, reason: str) -> Array:
    """`value`, unchanged; but to use its derivative with respect to `inputs` raises a ValueError."""
    traced = _traced_floats(inputs)
    return value + _zero_p.bind(*traced, dtype=value.dtype, reason=reason, refused=False) if traced else value


def only_first_order(value: Array, reason: str) -> Array:
    """`value`, unchanged; but to differentiate it twice raises a ValueError."""

    @jax.custom_jvp
    def identity(x: Array) -> Array:
        return x

    @identity.defjvp
    def with_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        return primals[0], tangents[0] * without_gradient(jnp.ones((), value.dtype), primals, reason)

    return identity(value)


# A scalar zero. Its derivative is the same primitive, marked `refused`, which raises when it is computed or
# transposed. So it holds in every mode, and a derivative that nobody uses does no harm.
_zero_p = Primitive("without_gradient")


def _zero(*_: Any, dtype: Any, reason: str, refused: bool) -> Array:
    if refused:
        raise ValueError(reason)
    return jnp.zeros((), dtype)


def _zero_with_slope(primals: Any, tangents: Any, **options: Any) -> tuple[Array, Array]:
    moving = [one for one in tangents if not isinstance(one, ad.Zero)]
    return _zero_p.bind(*primals, **options), _zero_p.bind(*moving, **options | {"refused": True})


def _zero_transposed(cotangent: Any, *operands: Any, **options: Any) -> list[None]:
    if not isinstance(cotangent, ad.Zero):
        raise ValueError(options["reason"])
    return [None] * len(operands)


_zero_p.def_impl(_zero)
_zero_p.def_abstract_eval(lambda *_, dtype, **__: jax.core.ShapedArray((), dtype))
mlir.register_lowering(_zero_p, mlir.lower_fun(_zero, multiple_results=False))
ad.primitive_jvps[_zero_p], ad.primitive_transposes[_zero_p] = _zero_with_slope, _zero_transposed
batching.primitive_batchers[_zero_p] = lambda operands, _, **options: (
    _zero_p.bind(*operands, **options),
    None,
)


def nan_with(value: Array, inputs: Any) -> Array:
    """`value`; but it and its gradient are NaN if one of the `inputs` is, which no check sees under `jit`."""
    flags = [jnp.isnan(leaf).any() for leaf in _traced_floats(inputs)]
    return value * jnp.where(jnp.stack(flags).any(), jnp.nan, 1.0) if flags else value


def outputs_that_depend(program: Any) -> list[bool]:
    """For each output of a traced program, whether it is computed from any of the program's inputs."""
    reached = set(map(id, program.jaxpr.invars))
    for equation in program.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return [id(output) in reached for output in program.jaxpr.outvars]


def _traced_floats(tree: Any) -> list[Array]:
    return [x for x in jax.tree.leaves(tree) if isinstance(x, jax.core.Tracer) and eqx.is_inexact_array(x)]


@standard_promotion()
def antithetic(measure: Callable[[Any], Any], directions: Any, bandwidth: Scalar) -> tuple[Any, Any]:
    """Estimates of a function's mean under normal offsets, and of that mean's gradient.

    For each direction ε it measures f₊ and f₋ at the offsets ±bandwidth · ε. The mean of
    (f₊ − f₋) ε / (2 · bandwidth) is an unbiased estimate of the gradient.

    Args:
        measure: from offsets of shape (2, pairs, ..., size) to the function's values there.
        directions: standard normal draws, shape (pairs, ..., size).
        bandwidth: the offsets' standard deviation.
    """
    values = measure(namespace(directions, bandwidth).stack([directions, -directions]) * bandwidth)
    slope = ((values[0] - values[1])[..., None] * directions).mean(axis=0) / (2 * bandwidth)
    return values.mean(axis=(0, 1)), slope
