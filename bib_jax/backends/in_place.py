"""Keeping an update of a long array in place, when a `where` may discard that update.

XLA would copy the whole array for `where(flag, array.at[i].set(x), array)`. That is the same as an update at
a position that is out of range unless the flag is set, which XLA makes in place.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import Literal


def with_updates_in_place(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The same function of a pytree of arrays, with each such `where` rewritten."""

    def rewritten(state: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(state)
        results = _Rewriter().evaluate(traced, jax.tree.leaves(state))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


class _Rewriter:
    """It evaluates a jaxpr, and remembers the equation and the operands that made each updated array."""

    def __init__(self) -> None:
        self._updates: dict[int, tuple[Any, list[Any], Any]] = {}

    def evaluate(self, closed: Any, operands: list[Any]) -> list[Any]:
        jaxpr = closed if hasattr(closed, "constvars") else closed.jaxpr
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *operands], strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            results = self._results(equation, list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _results(self, equation: Any, operands: list[Any]) -> list[Any]:
        primitive = equation.primitive
        is_where = primitive.name == "jit" and equation.params["name"] == "_where"
        if is_where and (update := self._guarded_update(*operands)) is not None:
            return [update]
        with source_info_util.user_context(equation.source_info.traceback), equation.ctx.manager:
            result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        if (
            primitive.name.startswith("scatter")
            and equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        ):
            self._updates[id(result)] = equation, operands, result
        return result if primitive.multiple_results else [result]

    def _guarded_update(self, flag: Any, chosen: Any, otherwise: Any) -> Any:
        """`where(flag, chosen, otherwise)`, if `chosen` is an update of `otherwise`; or else None."""
        if jnp.ndim(flag) or id(chosen) not in self._updates:
            return None
        equation, (array, places, values), _ = self._updates[id(chosen)]
        if array is not otherwise or not places.size or max(array.shape) > jnp.iinfo(places.dtype).max:
            return None
        return self._results(equation, [array, jnp.where(flag, places, max(array.shape)), values])[0]
