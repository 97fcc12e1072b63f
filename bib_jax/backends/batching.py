"""Giving the kernel to a function of one run when a user's own `vmap` batches it.

`custom_vmap` notices each `vmap`, and joins nested ones into one batch. That batch is a primitive, which
becomes the kernel or a plain `vmap` when the user's program is compiled.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir
from jax.sharding import AxisType

from bib_jax.backends.backend import Backend
from bib_jax.backends.compiling import full_precision_products
from bib_jax.backends.devices import local_devices

_LARGEST_COPIED = 1024
"""Nested `vmap`s become one batch, unless each run would need a copy of an array larger than this."""


@full_precision_products()
def with_kernel_under_vmap(alone: Callable[[Any], Any], in_group: Callable[[Any], Any], inputs: Any) -> Any:
    """`alone(inputs)`. Under `vmap`, `in_group` runs in its place, on the kernel if that can run it.

    The two must give the same results. `in_group` may use the collectives of `interface`, and need have no
    derivative, since `alone` is what is differentiated.
    """
    numbers, others = eqx.partition(inputs, eqx.is_array_like)
    leaves, structure = jax.tree.flatten(numbers)
    if not _any_tracer(leaves):
        return alone(inputs)

    def joined(leaves: Sequence[Array]) -> Any:
        return eqx.combine(jax.tree.unflatten(structure, leaves), others)

    def flat_in_group(*leaves: Array) -> list[Array]:
        return jax.tree.leaves(in_group(joined(leaves)))

    try:
        leaves = [jnp.asarray(leaf) for leaf in leaves]
        traced, shapes = jax.make_jaxpr(lambda leaves: alone(joined(leaves)), return_shape=True)(leaves)
    except (TypeError, OverflowError):  # It needs the value of one of its numbers, perhaps for a shape.
        return alone(inputs)

    call = flat_alone = jaxpr_as_fun(traced)
    if not _any_tracer(traced.consts):
        call = jax.custom_jvp(
            _Batch(flat_alone, flat_in_group, traced.out_avals, [False] * len(leaves)).batchable()
        )
        call.defjvp(functools.partial(jax.jvp, flat_alone))
    return jax.tree.unflatten(jax.tree.structure(shapes), call(*leaves))


def _any_tracer(values: Sequence[Any]) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


@dataclasses.dataclass(frozen=True, eq=False)
class _Batch:
    """A function of one run in its two forms, with the `types` of its results, over a batch of `shape` () or
    (runs,). The inputs that are each run's `own` have the runs on their first axis."""

    alone: Callable[..., list[Array]]
    in_group: Callable[..., list[Array]]
    types: Sequence[Any]
    own: Sequence[bool]
    shape: tuple[int, ...] = ()

    def batchable(self) -> Callable[..., list[Array]]:
        @custom_vmap
        def call(*leaves: Array) -> list[Array]:
            worth_it = any(self.own) and math.prod(self.shape) > 0
            return _batch_p.bind(*leaves, batch=self) if worth_it else self.in_xla(*leaves)

        call.def_vmap(lambda *arguments: (self._batched_again(*arguments), [True] * len(self.types)))
        return call

    def _batched_again(self, size: int, is_mapped: Sequence[bool], *leaves: Array) -> list[Array]:
        joined, inner, count = [], self.shape, size * math.prod(self.shape)
        for leaf, outside, inside in zip(leaves, is_mapped, self.own, strict=True):
            shape = jnp.shape(leaf)[outside + inside :]
            if inner and outside != inside and math.prod(shape) > _LARGEST_COPIED:
                return jax.vmap(self.in_xla, [0 if one else None for one in is_mapped])(*leaves)
            if outside or inside:
                leaf = leaf[:, None] if inner and not inside else leaf if outside else leaf[None]
                leaf = jnp.broadcast_to(leaf, (size, *inner, *shape)).reshape(count, *shape)
            joined.append(leaf)
        own = [outside or inside for outside, inside in zip(is_mapped, self.own, strict=True)]
        results = dataclasses.replace(self, own=own, shape=(count,)).batchable()(*joined)
        return [x.reshape(size, *inner, *x.shape[1:]) for x in results]

    @full_precision_products()
    def in_xla(self, *leaves: Array) -> list[Array]:
        if not self.shape:
            return self.alone(*leaves)
        axes = [0 if one else None for one in self.own]
        return jax.vmap(self.in_group, axes, axis_size=self.shape[0])(*leaves)

    def in_kernel(self, *leaves: Array) -> list[Array]:
        def one(shared: list[Array], own: list[Array]) -> list[Array]:
            sources = iter(shared), iter(own)
            return self.in_group(*(next(sources[is_own]) for is_own in self.own))

        shared = [leaf for leaf, is_own in zip(leaves, self.own, strict=True) if not is_own]
        own = [jnp.moveaxis(leaf, 0, -1) for leaf, is_own in zip(leaves, self.own, strict=True) if is_own]

        def in_xla() -> list[Array]:
            return [jnp.moveaxis(x, 0, -1) for x in self.in_xla(*leaves)]

        results, _ = Backend("auto", local_devices()[0].platform).kernel_or(in_xla, one, shared, own)
        return [jnp.moveaxis(x, -1, 0) for x in results]

    def split_over(self, devices: int, *leaves: Array) -> list[Array]:
        """`in_kernel`, with an equal share of the runs on each device."""
        if devices == 1:
            return self.in_kernel(*leaves)
        (runs,), mesh = self.shape, jax.sharding.get_abstract_mesh()
        mesh = jax.sharding.AbstractMesh((devices,), ("devices",), (AxisType.Auto,)) if mesh.empty else mesh
        share = dataclasses.replace(self, shape=(-(-runs // devices),))
        padded = np.minimum(np.arange(share.shape[0] * devices), runs - 1)
        pairs = list(zip(leaves, self.own, strict=True))
        inputs = [leaf[padded] if is_own and runs % devices else leaf for leaf, is_own in pairs]
        split = jax.P(mesh.axis_names)
        specs = tuple(split if is_own else jax.P() for is_own in self.own)
        on_each = jax.shard_map(share.in_kernel, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
        return [x[:runs] for x in on_each(*inputs)]


def _eagerly(*leaves: Array, batch: _Batch) -> list[Array]:
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return batch.in_xla(*leaves)
    return jax.jit(functools.partial(_batch_p.bind, batch=batch))(*leaves)


def _lowered(context: Any, *leaves: Any, batch: _Batch) -> Any:
    """Only now is it known where the program will run. XLA cannot split the kernel over several devices, so
    that is done here. Nor can it export the kernel to another process."""
    module, axes = context.module_context, context.module_context.axis_context
    is_here = list(module.platforms) == ["cpu" if local_devices()[0].platform == "cpu" else "cuda"]
    function = batch.in_xla
    if is_here and not module.lowering_parameters.for_export:
        if hasattr(axes, "num_devices"):
            function = functools.partial(batch.split_over, axes.num_devices)
        elif set(axes.manual_axes) == set(axes.mesh.axis_names):  # Under `shard_map` or `pmap`.
            function = batch.in_kernel
    return mlir.lower_fun(function, multiple_results=True)(context, *leaves)


_batch_p = Primitive("batch_of_runs")
_batch_p.multiple_results = True
_batch_p.def_impl(_eagerly)
_batch_p.def_abstract_eval(
    lambda *_, batch: [
        jax.core.ShapedArray((*batch.shape, *x.shape), x.dtype, x.weak_type) for x in batch.types
    ]
)
mlir.register_lowering(_batch_p, _lowered)
