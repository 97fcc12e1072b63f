"""What a function of one run may assume of a back end.

A *group* is the runs that a back end steps together: all those under a `vmap`, a vector of them, or one run.
So no result may depend on `least`, `most` or `any_run`. They only let a group agree on when to leave a loop
or take a branch, so that it shares counters.
"""

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir


class UnsupportedError(ValueError):
    """The kernel cannot run a function. The message names what it lacks, and the user's `line` if known."""

    line: str | None = None

    def __str__(self) -> str:
        return super().__str__() + (f", at {self.line}" if self.line else "")


def least(number: Array) -> Array:
    """The smallest value of an integer in this run's group."""
    return _over_group_p.bind(number, op="least")


def most(number: Array) -> Array:
    """The largest value of an integer in this run's group."""
    return _over_group_p.bind(number, op="most")


def any_run(flag: Array) -> Array:
    """Whether a flag is set in any run of this run's group."""
    return most(jnp.asarray(flag, jnp.int32)) > 0


def _batched(operands: list[Array], dimensions: list[int], op: str) -> tuple[Array, None]:
    (x,), (dimension,) = operands, dimensions
    if not x.shape[dimension]:
        return jnp.zeros((), x.dtype), None
    return _over_group_p.bind((x.min if op == "least" else x.max)(dimension), op=op), None


# Not `lax.pmin` and `pmax`, which under a user's `shard_map` take only the axes of its mesh.
_over_group_p = Primitive("over_group")
_over_group_p.def_impl(lambda x, op: x)
_over_group_p.def_abstract_eval(lambda x, op: x)
mlir.register_lowering(_over_group_p, lambda context, x, op: [x])
batching.primitive_batchers[_over_group_p] = _batched
