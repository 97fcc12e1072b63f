"""Digests of a user's code, by which a store notices that it was edited.

A class's digest covers its methods and defaults, and the user's functions, classes and constants that those
name. It is taken from the bytecode in memory, so it holds in a notebook too, and ignores comments and layout.
Bytecode differs between versions of Python, so a second digest, from the source, serves across them.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import os
import sys
import tokenize
import types
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from bib_jax.model.descriptions import kind_of
from bib_jax.model.parts import Part
from bib_jax.numerics.trees import default_of

PYTHON = sys.implementation.cache_tag
_PLAIN = bool | int | float | complex | str | bytes | None | range | types.EllipsisType


def users_code(value: Any) -> Iterator[Any]:
    """The user's classes and functions in a part. One that has its own `fingerprint` is known by that."""
    if hasattr(value, "fingerprint"):
        return
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        if _package(type(value)) == "bib_jax" and not isinstance(value, Part):
            return  # An optimiser's result stands for its times alone.
        if _package(type(value)) != "bib_jax" and (isinstance(value, Part) or not _is_installed(type(value))):
            yield type(value)
        for spec in dataclasses.fields(value):
            yield from users_code(getattr(value, spec.name))
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from users_code(item)
    elif hasattr(value, "__qualname__") and not _is_installed(value):
        yield value


def record_of(codes: Iterable[Any]) -> dict[str, dict[str, Any]]:
    """For each class or function, by its name: the digests of its code, and of each field's default."""
    records: dict[str, dict[str, Any]] = {}
    for code in dict.fromkeys(codes):
        fields = dataclasses.fields(code) if dataclasses.is_dataclass(code) else ()
        record = {
            "python": PYTHON,
            "bytecode": _Fingerprinter(code, source=False).digest(code),
            "source": _Fingerprinter(code, source=True).digest(code),
            "defaults": {
                spec.name: _Fingerprinter(code, source=True).digest(default_of(spec)) for spec in fields
            },
        }
        if was_edited(records.setdefault(kind_of(code), record), record):
            raise ValueError(
                f"two different classes or functions are named {kind_of(code)}, so a sweep cannot tell their "
                "points apart; name them differently, or put what differs in a field"
            )
    return records


def was_edited(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether two records differ. A new field is no edit, as long as no method has changed to use it."""
    digest = "bytecode" if before["python"] == now["python"] else "source"
    return before[digest] != now[digest] or not before["defaults"].items() <= now["defaults"].items()


def _package(value: Any) -> str:
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


def _is_installed(value: Any) -> bool:
    """Whether it belongs to Python, to a library, or to this package."""
    package = _package(value)
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    is_library = package == "bib_jax" or package in sys.stdlib_module_names or f"-packages{os.sep}" in path
    return is_library and package != "__main__"


class _Fingerprinter:
    """Writes out what some code depends on. It follows the user's code, and only names a library's."""

    def __init__(self, root: Any, source: bool) -> None:
        self._home, self._source, self._seen = _package(root), source, dict[Any, Any]()

    def digest(self, value: Any) -> str:
        return hashlib.sha256(repr(self._read(value)).encode()).hexdigest()[:16]

    def _is_users(self, value: Any) -> bool:
        return _package(value) == self._home or not _is_installed(value)

    def _read(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """`names` are the attributes that the surrounding function may take from a module."""
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, list | tuple):
            return [self._read(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self._read(item)) for item in value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                value = jax.random.key_data(value)
            array = np.asarray(value)
            content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            return array.shape, hashlib.sha256(content).hexdigest()
        visit = id(value), names if inspect.ismodule(value) else ()
        if visit in self._seen:  # Code may refer to itself.
            return list(self._seen).index(visit)
        self._seen[visit] = value
        if inspect.ismodule(value):
            used = [name for name in names if name in vars(value) and self._is_users(value)]
            return value.__name__, [self._read(vars(value)[name], names) for name in used]
        return self._object(value)

    def _object(self, value: Any) -> Any:
        if isinstance(value, dict):
            return [(self._read(key), self._read(item)) for key, item in value.items()]
        if isinstance(value, type):
            bases = [base for base in value.__mro__ if self._is_users(base)]
            return [base.__name__ for base in value.__mro__[:1] + value.__bases__], list(
                map(self._members, bases)
            )
        if hasattr(value, "__name__") and not self._is_users(value):
            return value.__name__
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, functools.partial):
            return self._read([value.func, value.args, value.keywords])
        for wrapped in ("__wrapped__", "__func__", "fget", "func"):  # Decorators, methods and properties.
            if inspect.getattr_static(value, wrapped, None) is not None:
                return self._read([getattr(value, wrapped), getattr(value, "__self__", None)])
        is_record = dataclasses.is_dataclass(value) or type(value).__name__.endswith("Namespace")
        if hasattr(value, "__dict__") and (is_record or self._is_users(type(value))):
            return self._read([type(value), vars(value)])
        return type(value).__name__

    def _members(self, kind: type) -> Any:
        """A class's methods and constants, less its fields' defaults and what Python and Equinox add."""
        fields = getattr(kind, "__dataclass_fields__", ()) if issubclass(kind, Part) else ()

        def is_written(name: str, member: Any) -> bool:
            if not (name.startswith("__") or name == "_abc_impl"):
                return name not in fields
            code = getattr(inspect.unwrap(member), "__code__", None) if callable(member) else None
            return code is not None and code.co_qualname == f"{kind.__qualname__}.{name}"

        return [(name, self._read(one)) for name, one in sorted(vars(kind).items()) if is_written(name, one)]

    def _function(self, function: types.FunctionType) -> Any:
        codes = list(_nested(function.__code__))
        names = tuple(sorted({name for code in codes for name in code.co_names}))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                used.append(cell.cell_contents)
        used += [function.__defaults__, function.__kwdefaults__]
        return self._text(function, codes), [self._read(value, names) for value in used]

    def _text(self, function: types.FunctionType, codes: list[types.CodeType]) -> Any:
        if self._source:
            with contextlib.suppress(OSError, SyntaxError, tokenize.TokenError):  # As for code from `exec`.
                return inspect.getsource(function.__code__)

        def constants(code: types.CodeType) -> list[Any]:
            kept = (None if one is function.__doc__ else one for one in code.co_consts)
            return [self._read(one) for one in kept if not isinstance(one, types.CodeType)]

        return [(code.co_code, code.co_names, constants(code)) for code in codes]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
