"""Gradients of an objective that is a JAX function: a relaxation, the paper's bound, or a user's own."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.analysis.cases import padded
from bib_jax.analysis.expected import RelaxedRegret, default_samples
from bib_jax.backends.compiling import quick_jit
from bib_jax.backends.devices import local_devices, thread_pool, usable_cores
from bib_jax.backends.retracing import Retraced, retraced
from bib_jax.inputs import checks
from bib_jax.model.capabilities.relaxing import Relaxing, why_no_relaxation
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.trees import replace
from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.estimators import SOFTNESS, Effort, GradientEstimator, Slope, annealed, scaled
from bib_jax.optimization.tasks import Task
from bib_jax.optimization.trials import compile_trials
from bib_jax.optimization.tuning import TunedParameter, tuned_agent
from bib_jax.optimization.worst_case import LEAST_VALUE, log_worst_case, scales_at_once
from bib_jax.simulation.costs import relaxation_bytes
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.streams import run_key
from bib_jax.simulation.tiles import Layout
from bib_jax.theory.schedules import bound_objective

_POLISH_STEPS = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0, 0.0)


class _Recipe(NamedTuple):
    """The static part of a formula."""

    layout: Any
    kind: Any
    samples: int
    parameters: tuple[TunedParameter, ...]


class Formula(eqx.Module):
    """From a candidate and a softness to the loss and the objective's value. What depends on neither is
    `prepared`: a relaxation, or a function's typical size."""

    leaves: Any
    horizon: Any
    key: Any
    prepared: Any
    recipe: _Recipe = eqx.field(static=True)

    @property
    def setup(self) -> Setup:
        return self.recipe.layout.join(*self.leaves)

    def relaxed(self, agent: Any) -> RelaxedRegret:
        environment, budget = self.setup.environment, self.setup.plan.budget
        return RelaxedRegret.of(environment, agent, budget, self.horizon, self.key, self.recipe.samples)

    def relaxed_at(self, candidate: Candidate) -> RelaxedRegret:
        """With the candidate's tuned numbers, if there are any."""
        if self.prepared is not None:
            return self.prepared
        return self.relaxed(tuned_agent(self.setup.agent, self.recipe.parameters, candidate.positions))

    def __call__(self, candidate: Candidate, softness: Array) -> tuple[Array, Any]:
        kind, times = self.recipe.kind, candidate.times
        if callable(kind):  # It may have either sign, so this stands in for the logarithm.
            return jnp.arcsinh(kind(times) / self.prepared * 1e9), kind(times)
        if kind == "bound":
            value = bound_objective(self.setup.environment.problem(self.horizon), times)
            return jnp.log(value + LEAST_VALUE), value
        relaxed = self.relaxed_at(candidate)
        if kind == "worst_case":
            return log_worst_case(relaxed, times, softness)[:2]
        return jnp.log((value := relaxed(times)) + LEAST_VALUE), value


def value_and_slope(formula: Formula, candidate: Candidate, softness: Array) -> Slope:
    (loss, value), gradient = jax.value_and_grad(lambda one: formula(one, softness), has_aux=True)(candidate)
    return Slope(loss, value, gradient)


class DirectGradient(GradientEstimator):
    """For the bound, or a user's function.

    Compiling costs more than evaluating. So one compiled function, of one candidate, gives values and
    gradients alike. The cores share the candidates.
    """

    name = "direct"
    for_gradients = for_values = Retraced(value_and_slope, quick_jit)

    @classmethod
    def serves(cls, task: Task) -> bool:
        return not task.settings.objective_is_regret

    def __init__(self, task: Task, seed: int, factor: int = 1) -> None:
        settings, kind, self._task = task.settings, task.settings.objective, task
        # With room for the whole budget, every number of retrainings shares one compilation.
        slots = task.case.budget if settings.objective_is_regret else task.count
        self.effort = Effort(settings.starts or 6, settings.steps or 120, 18, 4, _POLISH_STEPS, 1.0, slots)
        draws = 256 if kind == "worst_case" else 2048
        self.samples = settings.samples or default_samples(task.case.problem.arms, draws)
        self._seed, self._cost = seed, settings.cost * task.count
        self._programs: dict[Retraced, Any] = {}
        if callable(kind) and slots:
            _check_function(kind, slots)

    @functools.cached_property
    def formula(self) -> Formula:  # type: ignore[override]
        with on_device(local_devices()[0]):
            return _prepared(*self._ingredients())

    def _ingredients(self) -> tuple[Formula, Candidate]:
        task, (layout, *leaves) = self._task, Layout.split(self._task.variants[0].setup)
        recipe = _Recipe(layout, task.settings.objective, self.samples, task.parameters)
        leaves = jax.tree.map(np.array, leaves)  # JAX remembers an array's first precision.
        start = task.start._replace(times=padded(task.start.times, self.effort.slots, task.case.horizon))
        return Formula(leaves, np.float64(task.case.horizon), run_key(self._seed, 0), None, recipe), start

    def bytes_needed(self) -> int:
        return 0

    def values(self, candidates: Candidate) -> np.ndarray:
        return self._slopes(candidates, np.float64(1), self.for_values).value + self._cost

    def gradient(self, candidates: Candidate, step: int, share: float) -> Slope:
        loss, value, gradient = self._slopes(candidates, annealed(SOFTNESS, share), self.for_gradients)
        priced = np.logaddexp(loss, np.log(self._cost)) if self._cost else loss
        return Slope(priced, value + self._cost, scaled(gradient, np.exp(loss - priced)))

    def next_formula(self) -> Formula:
        """The formula for the next row of candidates."""
        return self.formula

    def _slopes(self, candidates: Candidate, softness: np.float64, function: Retraced) -> Slope:
        device, formula, count = local_devices()[0], self.next_formula(), len(candidates.times)

        def evaluated(indices: Any) -> list[Slope]:
            with on_device(device):
                slopes = [self._programs[function](formula, candidates.at(one), softness) for one in indices]
            return jax.tree.map(np.asarray, slopes)

        if function not in self._programs:
            with on_device(device):
                self._programs[function] = function.current(formula, candidates.at(0), softness)
            evaluated([0])  # The first call is made here, or each thread would compile a copy.
        shares = np.array_split(range(count), min(usable_cores(), count))
        return jax.tree.map(
            lambda *rows: np.array(rows), *itertools.chain(*thread_pool().map(evaluated, shares))
        )


class ClockGradient(DirectGradient):
    """For the regret of an agent that has a relaxation."""

    name, own_error = "clock", 1e-3

    @classmethod
    def serves(cls, task: Task) -> bool:
        def relaxes(one: Any) -> bool:
            agent = cast(Relaxing, one.agent)
            reason = why_no_relaxation(one.environment, one.agent, one.problem)
            usable = not (reason or agent.why_relaxation_is_rough(one.problem))
            return usable and (agent.relaxation_is_tunable or not task.parameters)

        is_plain = task.trusts_relaxation and not task.settings.metric and task.settings.schedule is None
        smooth = all(
            parameter.path.startswith("agent.") and not parameter.whole for parameter in task.parameters
        )
        return is_plain and smooth and all(map(relaxes, task.variants))

    def bytes_needed(self) -> int:
        scales = scales_at_once(self.effort.slots) if self._task.settings.objective == "worst_case" else 1
        return relaxation_bytes(self._task.case, self.samples, 1 + usable_cores() * scales)

    def compile_with_trials(self, aside: Executor) -> None:
        # Tracing holds Python's lock and compiling does not, so the trials are traced while this compiles.
        settings = functools.partial(on_device, local_devices()[0])
        with settings():
            ingredients = self._ingredients()
            preparation = _prepared.current(*ingredients).lower(*ingredients)
            prepared = aside.submit(settings()(preparation.compile))
            arguments = preparation.out_info, ingredients[1], np.float64(1)
            evaluation = self.for_gradients.current(*arguments).lower(*arguments)
            aside.submit(compile_trials, self._task)
            evaluation.compile()
            prepared.result()


@contextlib.contextmanager
def on_device(device: Any) -> Iterator[None]:
    """The settings for evaluating a formula. Each thread has its own."""
    with jax.enable_x64(True), standard_promotion(), jax.default_device(device):
        yield


@retraced(quick_jit)
def _prepared(formula: Formula, start: Candidate) -> Formula:
    if callable(kind := formula.recipe.kind):
        size = jnp.abs(kind(start.times))
        return replace(formula, prepared=jnp.where(jnp.isfinite(size) & (size > 0), size, 1))
    if kind == "bound" or formula.recipe.parameters or formula.setup.agent.relaxation_samples_runs:  # type: ignore[attr-defined]
        return formula
    # The parts are no longer needed. Without them, agents with one kind of relaxation share a compilation.
    relaxed, recipe = formula.relaxed(formula.setup.agent), formula.recipe._replace(layout=None)
    return Formula(None, None, None, relaxed, recipe)


def _check_function(function: Any, retrainings: int) -> None:
    """Refuse a user's objective that does not give one real number, without running it."""
    with jax.enable_x64(True):
        try:
            value = jax.eval_shape(function, jax.ShapeDtypeStruct((retrainings,), float))
        except TypeError as error:  # JAX's complaints about NumPy and `if` are of this kind too.
            reason = str(error).splitlines()[0]
            raise ValueError(f"objective must be a JAX function of the times, but: {reason}") from error
    if getattr(value, "shape", None) != () or not jnp.issubdtype(value.dtype, jnp.floating):
        returned = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", value)
        checks.refuse("what objective returns", returned, "one real number, a scalar")
