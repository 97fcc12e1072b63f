"""Taking steps with any optax optimiser, those that look ahead, search a line or average included."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import optax
from jax import Array


class Optimizing(NamedTuple):
    """An optimiser's `state`, and its `parameters`, of which one that looks ahead has two sets."""

    parameters: Any
    state: Any

    @classmethod
    def start(cls, optimizer: Any, point: Any) -> Self:
        with contextlib.suppress(TypeError, ValueError):  # A mask fits only the parameters' own structure.
            if _find(optimizer.init(both := optax.LookaheadParams(point, point)), optax.LookaheadState):
                point = both
        return cls(point, optimizer.init(point))

    @property
    def point(self) -> Any:
        """Where the next slope is wanted."""
        return self.parameters.fast if self._looks_ahead else self.parameters

    @property
    def answer(self) -> Any:
        """The result so far. It differs from `point` for an optimiser that averages its steps."""
        answer = self.parameters.slow if self._looks_ahead else self.parameters
        for averaging in _find(self.state, optax.contrib.ScheduleFreeState):
            answer = optax.contrib.schedule_free_eval_params(averaging, answer)
        return answer

    def stepped(self, optimizer: Any, loss: Array, slope: Any, loss_at: Callable[[Any], Array]) -> Self:
        """After one step from `point`. Only a line search calls `loss_at`."""
        updates, state = _update(
            optimizer, slope, self.state, self.parameters, value=loss, grad=slope, value_fn=loss_at
        )
        return type(self)(optax.apply_updates(self.parameters, updates), state)

    def projected(self, project: Callable[[Any], Any]) -> Self:
        """With this function applied to each set of parameters."""
        if self._looks_ahead:
            return self._replace(parameters=optax.LookaheadParams(*map(project, self.parameters)))
        return self._replace(parameters=project(self.parameters))

    @property
    def _looks_ahead(self) -> bool:
        return isinstance(self.parameters, optax.LookaheadParams)


def _update(optimizer: Any, *arguments: Any, **extras: Any) -> tuple[Any, Any]:
    try:
        return optax.with_extra_args_support(optimizer).update(*arguments, **extras)
    except (TypeError, ValueError) as error:
        if extras and "unexpected keyword" in str(error):  # SAM takes none, whatever its type says.
            return _update(optimizer, *arguments)
        if needed := re.search(r"\b(obj|grad|hess\w*)_fn\b", str(error)):
            reason = "only the loss, its gradient and `value_fn` are passed to it"
            raise ValueError(f"an optimizer that needs `{needed[0]}` cannot be used: {reason}") from None
        raise


def _find(state: Any, kind: type) -> list[Any]:
    """The states of this kind within an optimiser's."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
