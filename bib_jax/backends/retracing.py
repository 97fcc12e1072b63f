"""Knowing a user's code by what it traces to.

JAX keeps a compiled program for as long as the classes and functions in its arguments are the same objects.
In a notebook they are, even after a constant or a helper that they use has been edited. So where the
arguments hold a user's code, it is traced again, and the program is looked up by a digest of that trace.
"""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import Literal

from bib_jax.numerics.trees import Split

_OURS = ("bib_jax", "builtins")
_KEPT = 16


def users_code(value: Any) -> Iterator[Any]:
    """The classes and functions within a value that are not this package's own."""
    if value is None or isinstance(value, str | jax.ShapeDtypeStruct) or eqx.is_array_like(value):
        return
    if isinstance(value, jax.tree_util.PyTreeDef):
        yield from users_code(value.unflatten([None] * value.num_leaves))
        return
    code = value if hasattr(value, "__qualname__") else type(value)
    if str(getattr(code, "__module__", "")).partition(".")[0] not in _OURS:
        yield code
    if isinstance(value, Split):
        yield from users_code(value.joined())
        return
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, spec.name, None) for spec in dataclasses.fields(value)]
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from users_code(item)


def has_users_code(*values: Any) -> bool:
    """Whether any of them has some."""
    return next(users_code(values), None) is not None


class Trace(NamedTuple):
    """What a function traces to. The `digest` is the same in any process with the same libraries. It cannot
    cover the `opaque` things that the trace refers to, such as callbacks, so those are listed by identity."""

    digest: str
    opaque: tuple[str, ...] = ()

    @classmethod
    def of(cls, traced: Any) -> "Trace":
        """From the result of a jitted function's `trace`."""
        opaque: list[str] = []
        content = _content(traced.jaxpr, opaque), without_addresses(repr(traced.out_tree))
        return cls(hashlib.sha256(repr(content).encode()).hexdigest()[:16], tuple(opaque))


def without_addresses(text: str) -> str:
    """A repr, less the addresses of objects, which differ from process to process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _content(value: Any, opaque: list[str]) -> Any:
    """A jaxpr, a constant or a primitive's parameter, as plain data."""
    if hasattr(value, "eqns"):
        return _jaxpr_content(value, opaque)
    if isinstance(value, list | tuple):
        return [_content(item, opaque) for item in value]
    if isinstance(value, jax.core.Tracer):  # The code closes over a caller's traced value.
        opaque.append(str(id(value)))
        return "tracer"
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    return without_addresses(repr(value))


def _jaxpr_content(closed: Any, opaque: list[str]) -> list[Any]:
    jaxpr = closed if hasattr(closed, "constvars") else closed.jaxpr
    numbers = {variable: number for number, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def atom(one: Any) -> Any:
        is_literal = isinstance(one, Literal)
        return _content(one.val, opaque) if is_literal else numbers.setdefault(one, len(numbers)), one.aval

    content = [_content(getattr(closed, "consts", ()), opaque)]
    for equation in jaxpr.eqns:
        if "callback" in equation.params:
            opaque.append(repr(equation.params["callback"]))
        parameters = {name: _content(one, opaque) for name, one in equation.params.items() if name != "name"}
        content += [
            equation.primitive.name,
            parameters,
            list(map(atom, [*equation.invars, *equation.outvars])),
        ]
    return [*content, list(map(atom, jaxpr.outvars))]


class Retraced:
    """`jit(function)`, but never with a program that was compiled before the user's code was edited.

    Where there is a user's code, each call traces it. So in a loop, ask once for the `current` program.
    """

    def __init__(
        self, function: Callable[..., Any], jit: Any = jax.jit, static: tuple[int, ...] = ()
    ) -> None:
        def fresh(trace: Trace | None = None) -> Any:
            # JAX knows a function by its identity, so it takes this copy for a new one.
            return jit(functools.wraps(function)(lambda *given: function(*given)), static_argnums=static)

        self._fresh, self._kept, self._built_in = fresh, functools.lru_cache(_KEPT)(fresh), fresh()

    def current(self, *arguments: Any) -> Any:
        """The jitted function for the code that is in these arguments now."""
        if not has_users_code(*arguments):
            return self._built_in
        return self._kept(Trace.of(self._fresh().trace(*arguments)))

    def __call__(self, *arguments: Any) -> Any:
        return self.current(*arguments)(*arguments)


def retraced(jit: Any = jax.jit, static: tuple[int, ...] = ()) -> Callable[[Callable[..., Any]], Retraced]:
    """`Retraced` as a decorator. `static` has the places of the static arguments."""
    return functools.partial(Retraced, jit=jit, static=static)
