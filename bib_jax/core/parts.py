"""The base class of everything that users configure: fields with rules, checked copies, descriptions."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from bib_jax.core import checks
from bib_jax.core.types import is_traced

T = TypeVar("T")
_LONGEST_LISTED = 1_000


def field(
    rule: Callable[..., Any],
    *arguments: Any,
    default: Any = dataclasses.MISSING,
    static: bool = False,
    kw_only: bool = False,
    **options: Any,
) -> Any:
    """A field normalised by `rule(name, value, *arguments, **options)`. A default of None stays allowed."""

    def normalise(name: str, value: Any) -> Any:
        return None if value is None and default is None else rule(name, value, *arguments, **options)

    return eqx.field(default=default, static=static, kw_only=kw_only, metadata={"rule": normalise})


class Part(eqx.Module):
    """An immutable pytree whose numbers are leaves, and whose fields are checked when it is built."""

    def __check_init__(self) -> None:
        for spec in dataclasses.fields(self):
            if rule := spec.metadata.get("rule"):
                object.__setattr__(self, spec.name, rule(spec.name, getattr(self, spec.name)))
        type(self).validate(self)  # Equinox is slow to bind a method, and a grid checks thousands of parts.

    def validate(self) -> None:
        """Raise a ValueError if fields contradict each other. Fields may be tracers."""

    def __repr__(self) -> str:
        if is_traced(self):
            return super().__repr__()
        return text_of(self)


def text_of(part: Part, hidden: Collection[str] = ()) -> str:
    """A part as the call that makes it, less its defaults and the fields at the `hidden` paths."""

    def text(name: str, value: Any) -> str:
        below = [path.removeprefix(f"{name}.") for path in hidden if path.startswith(f"{name}.")]
        return f"{name}={text_of(value, below) if below and isinstance(value, Part) else _text(value)}"

    shown = (text(name, value) for name, value in _set_fields(part).items() if name not in hidden)
    return f"{type(part).__name__}({', '.join(shown)})"


def replace(module: T, **changes: Any) -> T:
    """A copy with some fields changed, static ones too, and without running any check."""
    # Not `copy.copy`: Equinox would take the copy for a module under construction, and keep it for ever.
    changed = object.__new__(type(module))
    vars(changed).update(vars(module), **changes)
    return changed


def rechecked(part: T, **changes: Any) -> T:
    """A copy on which every check has run again, since `eqx.tree_at` skips constructors."""
    if not isinstance(part, Part):
        return replace(part, **changes) if changes else part
    values = {spec.name: getattr(part, spec.name) for spec in dataclasses.fields(part)} | changes
    fresh = replace(part, **{name: rechecked(value) for name, value in values.items()})
    for base in reversed(type(fresh).__mro__):
        if check := vars(base).get("__check_init__"):
            check(fresh)
    return fresh


def kind_of(cls: type) -> str:
    """A class as a study names it: in snake case if built in, else as `package.module:Class`."""
    if cls.__module__.partition(".")[0] != "bib_jax":
        return f"{cls.__module__}:{cls.__qualname__}"
    return snake_case(cls.__name__)


def snake_case(name: str) -> str:
    """`"ConservativeUCB"` as `"conservative_ucb"`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def describe(value: Any) -> Any:
    """The content of a part as plain JSON data. Fields at their default are left out, so that a
    description stays the same when a class gains a field."""
    if hasattr(value, "fingerprint"):
        return value.fingerprint()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {name: describe(item) for name, item in _set_fields(value).items()}
        return {"kind": kind_of(type(value))} | fields
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        values = np.asarray(value)
        if values.size <= _LONGEST_LISTED:
            return values.tolist()
        return {"shape": list(values.shape), "sha256": hashlib.sha256(values.tobytes()).hexdigest()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {str(name): describe(item) for name, item in value.items()}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    checks.refuse("a stored field", value, "a number, text, array, named function or dataclass")


def _set_fields(module: Any) -> dict[str, Any]:
    values = {spec: getattr(module, spec.name) for spec in dataclasses.fields(module)}
    return {
        spec.name: value
        for spec, value in values.items()
        if not (isinstance(value, int | float | str | None) and value == spec.default)
    }


def _text(value: Any) -> str:
    if not isinstance(value, np.ndarray | jax.Array):
        return repr(value)
    values = np.asarray(value)
    if values.size <= 12:
        return repr(values.tolist())
    return f"<{'×'.join(map(str, values.shape))} values, {hashlib.sha256(values.tobytes()).hexdigest()[:8]}>"
