"""The one check of whether a wrapper can go round an agent, and the advice that follows a refusal."""

import itertools
from typing import Any

from bib_jax.numerics.trees import replace

_MOST_ORDERS = 120


def layers(agent: Any) -> list[Any]:
    """The agent, and then each agent that it wraps, from the outside in."""
    return [agent, *layers(agent.inner)] if agent.traits.wraps else [agent]


def check_combination(wrapper: Any) -> None:
    """Raise a ValueError if the inner agent has a property that the wrapper refuses."""
    if not (name := _refused_property(wrapper)):
        return
    *_, culprit = (agent for agent in layers(wrapper.inner) if agent.traits.get(name))
    message = f"{type(wrapper).__name__} cannot wrap {type(culprit).__name__}"
    is_built_in = name not in culprit.traits.own
    if type(culprit) is not type(wrapper) or not is_built_in:
        message += f": {wrapper.traits.refuses[name]}"
        if is_built_in and isinstance(detail := culprit.traits.get(name), str):
            message += f", but {detail}"
    raise ValueError(f"{message}.{_advice(wrapper, culprit)}")


def _refused_property(wrapper: Any) -> str | None:
    if not (refused := wrapper.traits.refuses):
        return None
    inner = wrapper.inner.traits
    return next((name for name in refused if inner.get(name)), None)


def _advice(wrapper: Any, culprit: Any) -> str:
    """Another order of the same wrappers; or else the agent without one of the two that clash."""
    *inside, core = layers(wrapper.inner)
    deeper = [[*inside[:depth], wrapper, *inside[depth:]] for depth in range(1, len(inside) + 1)]
    others = itertools.islice(itertools.permutations([wrapper, *inside]), _MOST_ORDERS)
    for order in (*deeper, *others):
        if moved := _expression(list(order), core):
            return f" Use {moved}."
    if culprit is core:
        return ""
    without_culprit = [wrapper, *(one for one in inside if one is not culprit)]
    options = dict.fromkeys(filter(None, (_expression(one, core) for one in (without_culprit, inside))))
    neither = "" if type(culprit) is type(wrapper) else " They cannot be combined in either order."
    return f"{neither} Use {' or '.join(options)}."


def _expression(wrappers: list[Any], agent: Any) -> str | None:
    """The code that puts these wrappers round the agent, the first outermost; or None if that is refused."""
    for wrapper in reversed(wrappers):
        agent = replace(wrapper, inner=agent)
        if _refused_property(agent):
            return None
    return repr(agent).replace("(inner=", "(")
