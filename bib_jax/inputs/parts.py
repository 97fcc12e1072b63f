"""A part is anything that a user configures: an environment, an agent, a schedule, a profile or a prior."""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from bib_jax.inputs.tables import digest
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.trees import default_of, replace

T = TypeVar("T")


def field(
    rule: Callable[..., Any],
    *arguments: Any,
    default: Any = dataclasses.MISSING,
    static: bool = False,
    kw_only: bool = False,
    sets_room: bool = False,
    bounds: Callable[[Any], tuple[float, float]] | None = None,
    **options: Any,
) -> Any:
    """A field normalised by `rule(name, value, *arguments, **options)`. A default of None stays allowed.

    If it `sets_room`, the part keeps room for the largest value that it has had. So a grid or a search first
    gives it their largest, and then all their points have one structure.

    A rule that takes `low` and `high` gives the field that range. If the range depends on the part's other
    fields, `bounds(part)` gives it.
    """
    call = inspect.signature(rule).bind("name", "value", *arguments, **options)
    call.apply_defaults()
    fixed = call.arguments.get("low", -np.inf), call.arguments.get("high", np.inf)

    def normalise(name: str, value: Any) -> Any:
        return None if value is None and default is None else rule(name, value, *arguments, **options)

    metadata = {"rule": normalise, "sets_room": sets_room, "bounds": bounds or (lambda part: fixed)}
    return eqx.field(default=default, static=static, kw_only=kw_only, metadata=metadata)


def derived_field(default: Any) -> Any:
    """A static field that `validate` works out from the others, so it is in no description of the part."""
    return eqx.field(static=True, default=default, init=False, metadata={"derived": True})


if TYPE_CHECKING:
    _BasesInAnyOrder = type
else:

    class _BasesInAnyOrder(type(eqx.Module)):
        """Lets a class list again, in any order, the capabilities that its parent already has.

        Python would insist on the parent's order, so those bases go last, and in that order.
        """

        def __new__(mcs, name: str, bases: tuple[type, ...], *arguments: Any, **options: Any) -> type:
            inherited = dict.fromkeys(parent for base in bases for parent in base.__mro__[1:])
            ordered = [base for base in bases if base not in inherited]
            ordered += [parent for parent in inherited if parent in bases]
            return super().__new__(mcs, name, tuple(ordered), *arguments, **options)


class Part(eqx.Module, metaclass=_BasesInAnyOrder):
    """An immutable pytree whose numbers are leaves, and whose fields are checked when it is built."""

    def __check_init__(self) -> None:
        for spec in dataclasses.fields(self):
            if rule := spec.metadata.get("rule"):
                object.__setattr__(self, spec.name, rule(spec.name, getattr(self, spec.name)))
        self.validate()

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

    shown = (text(name, value) for name, value in set_fields(part).items() if name not in hidden)
    return f"{type(part).__name__}({', '.join(shown)})"


def default_texts(part: Part) -> Iterator[tuple[str, dict[str, str]]]:
    """The name of a part's class with its defaults, as `text_of` would write them; so for each part in it."""
    defaults = {spec.name: _defaults(spec)[1] for spec in dataclasses.fields(part)}
    yield (
        type(part).__name__,
        {name: _text(one) for name, one in defaults.items() if one is not dataclasses.MISSING},
    )
    for value in vars(part).values():
        if isinstance(value, Part):
            yield from default_texts(value)


def rechecked(part: T, **changes: Any) -> T:
    """A copy on which every check has run again, since `eqx.tree_at` skips constructors."""
    if not isinstance(part, Part):
        return replace(part, **changes) if changes else part
    values = vars(part) | changes
    inner = {name: rechecked(value) for name, value in values.items() if isinstance(value, Part)}
    fresh = replace(part, **changes | inner)
    for base in reversed(type(fresh).__mro__):
        if check := vars(base).get("__check_init__"):
            check(fresh)
    return fresh


def set_fields(module: Any, *, simple_defaults_only: bool = False) -> dict[str, Any]:
    """A dataclass's fields, less those that hold their default."""
    values = {
        spec: getattr(module, spec.name)
        for spec in dataclasses.fields(module)
        if "derived" not in spec.metadata
    }
    return {
        spec.name: value
        for spec, value in values.items()
        if not (
            _is_simple(value) and value == spec.default if simple_defaults_only else is_default(spec, value)
        )
    }


def _is_simple(value: Any) -> bool:
    return isinstance(value, int | float | str | None)


@functools.cache
def _defaults(spec: dataclasses.Field) -> tuple[Any, Any]:
    """As it is written, and as the constructor leaves it: that may turn a tuple into an array."""
    written = default = default_of(spec)
    if default is not dataclasses.MISSING:
        if convert := spec.metadata.get("converter"):
            default = convert(default)
        if rule := spec.metadata.get("rule"):
            default = rule(spec.name, default)
    return written, default


def is_default(spec: dataclasses.Field, value: Any) -> bool:
    """Whether a value is the field's default."""
    written, default = _defaults(spec)
    if default is dataclasses.MISSING:
        return False
    if _is_simple(value) and _is_simple(written) and (value == written or _is_simple(default)):
        return value in (written, default)
    leaves, defaults = jax.tree.leaves(value), jax.tree.leaves(default)
    same_structure = len({jax.tree.structure(value), jax.tree.structure(default)}) == 1
    return same_structure and all(map(np.array_equal, leaves, defaults))


def _text(value: Any) -> str:
    leaves = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Part))
    arrays = [np.asarray(leaf) for leaf in leaves if isinstance(leaf, np.ndarray | jax.Array)]
    if not arrays:
        return repr(value)
    if leaves[0] is not value:  # A network's own repr shows no weights, so two of them would read alike.
        content = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:8]
        return f"<{type(value).__name__} of {sum(array.size for array in arrays):,} values, {content}>"
    if arrays[0].size <= 12:
        return repr(arrays[0].tolist())
    return f"<{'×'.join(map(str, arrays[0].shape))} values, {digest(arrays[0])[:8]}>"
