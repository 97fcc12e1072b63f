"""What the search minimises when it has a gradient. Each maps a candidate to a scalar."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.analysis.cases import REGRETS
from bib_jax.analysis.expected import RelaxedRegret
from bib_jax.analysis.peaks import lowest_log_scale, traced_peaks
from bib_jax.model import checks
from bib_jax.model.records import Problem
from bib_jax.numerics.types import Key, Scalar
from bib_jax.optimization.tuning import Knob, tuned_agent
from bib_jax.simulation.experiment import Setup
from bib_jax.theory.schedules import bound_objective

_NAMES = (*REGRETS, "bound")
TEMPERATURES = (0.1, 0.002)
"""How much a maximum is softened, at the first step of a descent and at the last."""
LEAST_VALUE = 1e-150
"""Keeps the logarithm of no regret finite."""
_SCAN_POINTS = 80
_STENCIL = 0.02
_EPOCHS_AT_ONCE = 2**11
"""How many epochs, over all gap scales, one call differentiates. More would outgrow the processor's cache."""
_THINNING = 8
"""A thinned relaxation is about this many times smaller."""


class Recipe(NamedTuple):
    """The static part of an objective: its name or function, and a candidate's `slots` and `knobs`."""

    objective: Any
    samples: int
    slots: int
    knobs: tuple[Knob, ...]

    @property
    def scales_at_once(self) -> int:
        """At how many gap scales at a time the relaxation is differentiated."""
        scales = 3 * _most_peaks(self.slots) if self.objective == "worst_case" else 1
        return _at_once(scales, self.slots, _EPOCHS_AT_ONCE)


class Objective(eqx.Module):
    """A positive function, whose logarithm is descended so that its units do not matter."""

    function: Callable[[Array], Array]

    def loss(self, times: Array, temperature: Array) -> tuple[Array, Array]:
        """What to descend, and the function's value. The `temperature` softens a maximum."""
        value = self.function(times)
        return jnp.log(value + LEAST_VALUE), value


class UserObjective(Objective):
    """A function that may have either sign. Its `typical` size makes the descent independent of its unit."""

    typical: Array

    def loss(self, times: Array, temperature: Array) -> tuple[Array, Array]:
        value = self.function(times)
        return jnp.arcsinh(value / self.typical * 1e9), value


class TunedRegret(eqx.Module):
    """`RelaxedRegret` for a candidate that holds the positions of tuned numbers after its times."""

    setup: Setup
    horizon: Scalar
    key: Key
    recipe: Recipe = eqx.field(static=True)

    def thinned(self) -> Self:
        return self

    def __call__(self, candidate: Array, gap_scale: Scalar = 1.0) -> Array:
        recipe, setup = self.recipe, self.setup
        agent, budget = tuned_agent(setup.agent, recipe.knobs, candidate[recipe.slots :]), setup.plan.budget
        relaxed = RelaxedRegret.of(setup.environment, agent, budget, self.horizon, self.key, recipe.samples)
        return relaxed(candidate[: recipe.slots], gap_scale)


class WorstCase(Objective):
    """The highest of the peaks over gap scales."""

    function: RelaxedRegret | TunedRegret
    lowest: Array

    def heights(self, times: Array) -> Array:
        """The peaks' heights. Each is the vertex of a parabola through three points around the peak, so
        that its gradient follows the peak as it moves."""
        thinned, fixed = self.function.thinned(), lax.stop_gradient(times)
        rough = functools.partial(_curve, thinned, fixed, _THINNING * _EPOCHS_AT_ONCE)
        centres = traced_peaks(
            rough, lax.stop_gradient(self.lowest), _SCAN_POINTS, _most_peaks(len(times)), 2
        )
        stencil = jnp.minimum(lax.stop_gradient(centres), -_STENCIL) + _STENCIL * np.array([[-1], [0], [1]])
        left, middle, right = _curve_with_slopes(self.function, times, stencil)
        slope, bend = (right - left) / 2, 2 * middle - left - right
        vertex = lax.stop_gradient(jnp.clip(slope / jnp.maximum(bend, 1e-12 * middle + LEAST_VALUE), -1, 1))
        return middle + slope * vertex - bend * vertex**2 / 2

    def loss(self, times: Array, temperature: Array) -> tuple[Array, Array]:
        heights = self.heights(times)
        return temperature * jax.nn.logsumexp(
            jnp.log(jnp.abs(heights) + LEAST_VALUE) / temperature
        ), heights.max()


def _curve(function: Callable[..., Any], times: Array, epochs: int, log_scales: Array) -> Any:
    """`function(times, gap_scale)` at log scales of shape (scales,), about `epochs` epochs at a time."""
    at_once, at_scale = _at_once(len(log_scales), len(times), epochs), functools.partial(function, times)
    if at_once == len(log_scales):  # `lax.map` fails on the empty gradient of a schedule with no times.
        return jax.vmap(at_scale)(jnp.exp(log_scales))
    return lax.map(at_scale, jnp.exp(log_scales), batch_size=at_once)


def _curve_with_slopes(relaxation: Callable[..., Array], times: Array, log_scales: Array) -> Array:
    """The same for any shape, with a gradient in the times. Each scale's gradient is taken on the spot, so
    that a backward pass need not keep the intermediate values of them all."""
    fixed = lax.stop_gradient(times)
    values, slopes = _curve(jax.value_and_grad(relaxation), fixed, _EPOCHS_AT_ONCE, log_scales.ravel())
    return (values + slopes @ (times - fixed)).reshape(log_scales.shape)


def _at_once(scales: int, retrainings: int, epochs: int) -> int:
    """A divisor of `scales`, since a shorter last batch would be compiled apart."""
    most = max(epochs // (retrainings + 1), 1)
    return max(count for count in range(1, most + 1) if scales % count == 0)


def _most_peaks(retrainings: int) -> int:
    return min(retrainings + 2, 16)


def checked_objective(objective: Any) -> Any:
    """A name or a function."""
    if not callable(objective) and not (isinstance(objective, str) and objective in _NAMES):
        allowed = ", ".join(map(repr, _NAMES)) + " or a function of the times"
        checks.refuse("objective", objective, allowed, checks.suggestion(objective, _NAMES))
    return objective


def check_function(objective: Callable[[Array], Array], retrainings: int) -> None:
    """Refuse a user's objective that does not give one real number, without running it."""
    with jax.enable_x64(True):
        try:
            value = jax.eval_shape(objective, jax.ShapeDtypeStruct((retrainings,), float))
        except TypeError as error:  # JAX's complaints about NumPy and `if` are of this kind too.
            reason = str(error).splitlines()[0]
            raise ValueError(f"objective must be a JAX function of the times, but: {reason}") from error
    if getattr(value, "shape", None) != () or not jnp.issubdtype(value.dtype, jnp.floating):
        returned = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", value)
        checks.refuse("what objective returns", returned, "one real number, a scalar")


def build(recipe: Recipe, setup: Setup, horizon: Scalar, key: Key) -> Objective:
    """The objective for one setup. Pure."""
    objective, environment, budget = recipe.objective, setup.environment, setup.plan.budget
    if callable(objective):
        size = jnp.abs(objective(setup.plan.edges[1 : recipe.slots + 1]))
        typical = jnp.where(jnp.isfinite(size) & (size > 0), size, 1)
        return UserObjective(jax.tree_util.Partial(objective), typical)
    if objective == "bound":
        problem: Problem = environment.problem(horizon)
        return Objective(jax.tree_util.Partial(bound_objective, problem))
    relaxation = (
        TunedRegret(setup, horizon, key, recipe)
        if recipe.knobs
        else RelaxedRegret.of(environment, setup.agent, budget, horizon, key, recipe.samples)
    )
    if objective == "instance":
        return Objective(relaxation)
    return WorstCase(relaxation, lowest_log_scale(environment, budget, horizon))
