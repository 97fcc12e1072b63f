"""Gradients of an objective that is a JAX function: a relaxation, the paper's bound, or a user's own."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.analysis.cases import REGRETS
from bib_jax.analysis.expected import default_samples
from bib_jax.backends.compiling import quick_jit
from bib_jax.backends.devices import local_devices, thread_pool, usable_cores
from bib_jax.model.streams import run_key
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.types import Key
from bib_jax.optimization import objectives
from bib_jax.optimization.estimators import Effort, Slope, annealed
from bib_jax.optimization.objectives import LEAST_VALUE, TEMPERATURES, Objective, Recipe
from bib_jax.optimization.tasks import Task
from bib_jax.simulation.costs import relaxation_bytes
from bib_jax.simulation.progress import progress
from bib_jax.simulation.tiles import Layout

_POLISH_STEPS = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0, 0.0)


class PathwiseGradient:
    """A `GradientEstimator` for a block of tasks of one structure.

    Compiling costs more than evaluating. So one compiled function, of one candidate, gives values and
    gradients alike, for any number of tasks and starts. The cores share the candidates.
    """

    noise = 0.0

    def __init__(self, tasks: list[Task], seed: int) -> None:
        settings, longest = tasks[0].settings, max(tasks, key=lambda task: task.count)
        self.effort = Effort(settings.starts or 6, settings.steps or 120, 18, 4, _POLISH_STEPS, 1.0)
        draws = 256 if settings.objective == "worst_case" else 2048
        samples = settings.samples or default_samples(longest.case.problem.arms, draws)
        self._recipe = Recipe(settings.objective, samples, longest.count, settings.knobs)
        self._tasks, self._longest, self._seed, self._compiled = tasks, longest, seed, False
        self._costs = np.array([[settings.cost * task.count] for task in tasks])

    @functools.cached_property
    def _objectives(self) -> list[Objective]:
        with _settings(local_devices()[0]):
            return [_build(*self._ingredients(task)) for task in self._tasks]

    def _ingredients(self, task: Task) -> tuple[Any, ...]:
        layout, *leaves = Layout.split(task.variants[0].setup)
        own, shared = jax.tree.map(np.array, leaves)  # JAX remembers an array's first precision.
        return own, shared, np.float64(task.case.horizon), run_key(self._seed, 0), layout, self._recipe

    def compile(self, aside: Executor, once_traced: Callable[[], None]) -> None:
        """Compile now. Tracing holds Python's lock and compiling does not, so other work that traces is best
        begun `once_traced`. It runs `aside`."""
        settings = functools.partial(_settings, local_devices()[0])
        with settings():
            build = _build.lower(*self._ingredients(self._tasks[0]))
            built = aside.submit(settings()(build.compile))
            evaluation = _evaluate.lower(build.out_info, self._longest.start, np.float64(1))
            aside.submit(once_traced)
            evaluation.compile()
            built.result()

    @functools.cached_property
    def objective(self) -> Objective | None:
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *self._objectives)

    def bytes_needed(self) -> int:
        if self._recipe.objective not in REGRETS:
            return 0
        points = len(self._tasks) + usable_cores() * self._recipe.scales_at_once
        return relaxation_bytes(self._longest.case, self._recipe.samples, points)

    def values(self, candidates: np.ndarray) -> np.ndarray:
        return self._slopes(candidates, np.float64(1)).value + self._costs

    def gradient(self, candidates: np.ndarray, step: int, share: float) -> Slope:
        loss, value, gradient = self._slopes(candidates, annealed(TEMPERATURES, share))
        if not self._costs.any():
            return Slope(loss, value, gradient)
        priced = np.logaddexp(loss, np.log(self._costs + LEAST_VALUE))
        return Slope(priced, value + self._costs, gradient * np.exp(loss - priced)[..., None])

    def _slopes(self, candidates: np.ndarray, temperature: np.float64) -> Slope:
        device = local_devices()[0]

        def evaluated(objective: Objective, some: np.ndarray) -> list[Slope]:
            with _settings(device):
                return jax.device_get([_evaluate(objective, one, temperature) for one in some])

        if not self._compiled:  # The first call is made here, or each thread would compile a copy.
            self._compiled = bool(evaluated(self._objectives[0], candidates[0, :1]))
        slopes: list[Slope] = []
        with progress("Evaluating", len(candidates)) as work:
            for objective, rows in zip(self._objectives, candidates, strict=True):
                with work.part():
                    shares = np.array_split(rows, min(usable_cores(), len(rows)))
                    slopes += itertools.chain(
                        *thread_pool().map(evaluated, itertools.repeat(objective), shares)
                    )
        return jax.tree.map(lambda *rows: np.reshape(rows, candidates.shape[:2] + rows[0].shape), *slopes)


@contextlib.contextmanager
def _settings(device: Any) -> Iterator[None]:
    """Each thread has its own."""
    with jax.enable_x64(True), standard_promotion(), jax.default_device(device):
        yield


@quick_jit(static_argnames=("layout", "recipe"))
def _build(own: Any, shared: Any, horizon: Array, key: Key, layout: Layout, recipe: Recipe) -> Objective:
    return objectives.build(recipe, layout.join(own, shared), horizon, key)


@quick_jit
def _evaluate(objective: Objective, candidate: Array, temperature: Array) -> Slope:
    (loss, value), gradient = jax.value_and_grad(objective.loss, has_aux=True)(candidate, temperature)
    return Slope(loss, value, gradient)
