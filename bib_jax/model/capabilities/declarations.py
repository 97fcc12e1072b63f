"""How a part says what it can do beyond playing single rounds.

A class declares a capability by listing it among its bases. The declaration vouches for the class's
`round_methods`, so a subclass that overrides one of those has to list the capability again.
"""

from collections.abc import Iterable
from typing import Any


def defining_class(cls: type, name: str) -> type:
    """The class from which `cls` has this attribute."""
    return next(base for base in cls.__mro__ if name in vars(base))


def is_built_in(cls: type) -> bool:
    """Whether a class is this package's own."""
    return cls.__module__.startswith("bib_jax.")


def overridden(cls: type, base: type, names: Iterable[str]) -> list[str]:
    """Those of the methods `names` that `cls` does not take from `base`."""

    def method(kind: type, name: str) -> Any:
        return next((vars(parent)[name] for parent in kind.__mro__ if name in vars(parent)), None)

    return [name for name in names if method(cls, name) is not method(base, name)]


def refuse_removed_hooks(cls: type, steps: dict[str, str]) -> None:
    """A class that defines a method which nothing calls any more would be wrong in silence."""
    for name, step in steps.items():
        if hasattr(cls, name):
            raise TypeError(
                f"{cls.__name__} defines `{name}`, which bib_jax no longer calls; {step}. If it is only a "
                "helper of yours, rename it"
            )


def why_undeclared(part: Any, capability: type) -> str | None:
    """None if the part has this capability. Otherwise, what is missing and how to declare it."""
    declarer = next((base for base in type(part).__mro__ if capability in base.__bases__), None)
    if declarer is None:
        name = capability.__name__
        how = f" (if it keeps the promises in that class's docstring, list bib_jax.{name} among its bases)"
        return f"{type(part).__name__} does not declare {name}{'' if is_built_in(type(part)) else how}"
    return why_lapsed(part, declarer, capability)


def why_lapsed(part: Any, declarer: type, capability: type) -> str | None:
    """None if the part still plays a round as `declarer` does, else which methods it has changed."""
    if changed := overridden(type(part), declarer, part.round_methods):
        name = capability.__name__
        return (
            f"{type(part).__name__} overrides {', '.join(changed)}, so it does not inherit {name} "
            f"(if that still holds, list bib_jax.{name} among its bases)"
        )
    return None


def shows_features(environment: Any) -> bool:
    """Whether an environment has an `observe` of its own, besides that of the base class."""
    return sum("observe" in vars(base) for base in type(environment).__mro__) > 1


def why_features_forbid(environment: Any) -> str | None:
    """None unless the environment shows features, which may call for another arm in every round."""
    if shows_features(environment):
        return f"{type(environment).__name__} shows features, so each of its rounds must be played by itself"
    return None
