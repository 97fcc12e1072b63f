"""Calling code that knows nothing of devices from a user's program that runs on several."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

P = ParamSpec("P")
T = TypeVar("T")


def allows_sharding(function: Callable[P, T]) -> Callable[P, T]:
    """Let a pure function run under `shard_map`, and on arguments whose types say how they are sharded."""

    @functools.wraps(function)
    def on_any_devices(*arguments: P.args, **options: P.kwargs) -> T:
        traced, others = eqx.partition((arguments, options), lambda leaf: isinstance(leaf, jax.core.Tracer))

        def call(traced: Any) -> T:
            arguments, options = eqx.combine(traced, others)
            return function(*arguments, **options)

        leaves = jax.tree.leaves(traced)
        if axes := frozenset().union(*map(_varying, leaves)):
            return _without_marks(call, traced, axes)
        for mesh in (jax.typeof(leaf).sharding.mesh for leaf in leaves):
            if mesh.explicit_axes:  # XLA is left to choose the sharding of all that is inside.
                with jax.sharding.use_abstract_mesh(mesh):
                    return jax.sharding.auto_axes(call, axes=mesh.explicit_axes, out_sharding=jax.P())(traced)
        return function(*arguments, **options)

    return on_any_devices


def _without_marks(function: Callable[[Any], T], inputs: Any, axes: frozenset[Any]) -> T:
    """Under `shard_map`, JAX marks each value that differs between devices. It refuses a loop whose state
    gains that mark, as any that starts from zeros does. Nothing here talks to another device, so the marks
    are taken off the inputs and put on the results."""

    def unmarked(tree: Any) -> Any:
        # Through `pcast`, whose gradient is the sum over the devices that a shared value needs.
        tree = jax.tree.map(lambda x: lax.pcast(x, tuple(axes - _varying(x)), to="varying"), tree)
        return jax.tree.map(lambda x: _mark_p.bind(x, old=axes, new=frozenset()), tree)

    def marked(inputs: Any) -> T:
        inputs = unmarked(inputs)
        closed, captured = jax.closure_convert(function, inputs)
        results = closed(inputs, *unmarked(captured))
        return jax.tree.map(lambda x: _mark_p.bind(x, old=frozenset(), new=axes), results)

    # JAX would take an unmarked value to be the same on all devices, so none may leave: `jit` keeps them from
    # an eager `shard_map`, and `checkpoint` from a gradient's second pass.
    return jax.jit(jax.checkpoint(marked))(inputs)


def _varying(x: Array) -> frozenset[Any]:
    return jax.typeof(x).manual_axis_type.varying


def _marked_type(x: Any, old: frozenset[Any], new: frozenset[Any]) -> Any:
    sharding = x.sharding.update(mesh=jax.sharding.get_abstract_mesh())  # A constant has no mesh.
    return x.update(sharding=sharding, manual_axis_type=x.manual_axis_type.update(varying=new))


_mark_p = Primitive("mark_as_varying")
_mark_p.def_abstract_eval(_marked_type)
mlir.register_lowering(_mark_p, lambda context, x, old, new: [x])
ad.deflinear2(_mark_p, lambda slope, _, old, new: [_mark_p.bind(slope, old=new, new=old)])
batching.defvectorized(_mark_p)
