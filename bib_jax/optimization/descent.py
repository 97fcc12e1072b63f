"""Gradient descent from several starts at once, in any coordinates, with any optax optimiser."""

from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from bib_jax.backends.compiling import quick_jit
from bib_jax.backends.retracing import retraced
from bib_jax.numerics.optimizers import Optimizing
from bib_jax.numerics.precision import standard_promotion
from bib_jax.optimization.candidates import Coordinates
from bib_jax.optimization.estimators import SOFTNESS, Slope, annealed


class CosineAdam(NamedTuple):
    """The default optimiser: Adam, at a `rate` that falls as a cosine over some `steps`, to a `last` share.

    It holds only numbers, so unlike one of optax's it is not traced again in case it was edited.
    """

    rate: float
    steps: int
    last: float
    b1: float
    b2: float

    def init(self, parameters: Any) -> Any:
        return self._adam().init(parameters)

    def update(self, slope: Any, state: Any, parameters: Any = None) -> tuple[Any, Any]:
        return self._adam().update(slope, state, parameters)

    def _adam(self) -> Any:
        return optax.adam(optax.cosine_decay_schedule(self.rate, self.steps, self.last), self.b1, self.b2)


class Descent:
    """`candidates` are where the next slopes are wanted, and `answers` are the optimiser's results so far.
    The two differ for optimisers that average their steps. All arrays have the starts on their first axis.

    A `formula`, if the objective has one, serves a line search.
    """

    def __init__(self, starts: Any, coordinates: Coordinates, optimizer: Any, formula: Any = None) -> None:
        self._fixed, self._optimizer = (coordinates, formula), optimizer
        self._move: Any = None
        candidates, self._carry = _begin(starts, coordinates, optimizer)
        self.candidates = self.answers = jax.device_get(candidates)

    def step(self, slope: Slope, share: float) -> None:
        """Move along the slopes at `candidates`, after this `share` of the steps."""
        arguments = self._carry, slope.loss, slope.gradient, *self._fixed, annealed(SOFTNESS, share)
        self._move = self._move or _move.current(*arguments, self._optimizer)
        found, self._carry = self._move(*arguments, self._optimizer)
        self.candidates, self.answers = jax.device_get(found)


@retraced(quick_jit, static=(2,))
def _begin(starts: Any, coordinates: Coordinates, optimizer: Any) -> tuple[Any, Any]:
    def one(start: Any) -> tuple[Any, Any]:
        free = coordinates.free(start)
        return coordinates.candidate(free), Optimizing.start(optimizer, free)

    return jax.vmap(one)(starts)


@retraced(quick_jit, static=(6,))
@standard_promotion()
def _move(
    carry: Any,
    losses: Array,
    gradients: Any,
    coordinates: Coordinates,
    formula: Any,
    softness: Array,
    optimizer: Any,
) -> tuple[Any, Any]:
    def one(carry: Optimizing, loss: Array, gradient: Any) -> tuple[Any, Optimizing]:
        free = carry.point
        (slope,) = jax.vjp(coordinates.candidate, free)[1](gradient)

        def loss_at(tried: Any) -> Array:  # Only a line search calls this.
            if formula is not None:
                return formula(coordinates.candidate(coordinates.projected(tried)), softness)[0]
            moved = optax.tree.sub(tried, free)  # A model with the measured slope, and a minimum to find.
            return loss + optax.tree.vdot(slope, moved) + optax.tree.vdot(moved, moved) / 2

        carry = carry.stepped(optimizer, loss, slope, loss_at).projected(coordinates.projected)
        answer = coordinates.projected(carry.answer)
        return (coordinates.candidate(carry.point), coordinates.candidate(answer)), carry

    return jax.vmap(one)(carry, losses, gradients)
