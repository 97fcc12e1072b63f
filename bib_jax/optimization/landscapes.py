"""The two ways to descend: on a differentiable objective, or on the smoothed hard simulator."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from bib_jax.core import random
from bib_jax.core.compiling import FAST_TO_COMPILE
from bib_jax.core.progress import progress
from bib_jax.core.types import Key
from bib_jax.engines.tiles import Layout, Points
from bib_jax.optimization import objectives
from bib_jax.optimization.coordinates import to_times
from bib_jax.optimization.expected import default_samples
from bib_jax.optimization.objectives import Objective
from bib_jax.optimization.scoring import Effort, Scorer, padded_blocks
from bib_jax.optimization.search import Case
from bib_jax.optimization.smoothing import log_time_slope, perturbed

_TEMPERATURES = (0.1, 0.002)
_BANDWIDTHS = (0.4, 0.1)


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a caller may choose; None is the default for the landscape."""

    objective: Any = "worst_case"
    optimizer: Any = None
    steps: int | None = None
    starts: int | None = None
    samples: int | None = None


@functools.cache
def _default_optimizer(steps: int) -> Any:
    # A short memory for the scale: gradients shrink a hundredfold as the peaks come level.
    return optax.adam(optax.cosine_decay_schedule(0.15, steps, alpha=0.005), b1=0.7, b2=0.9)


class RelaxedLandscape:
    """A differentiable objective, for a block of cases and all their starts under one `vmap`.

    One compiled function gives values and gradients alike, since compiling costs more than evaluating.
    """

    candidates = 18
    screenings = 4
    polish_steps = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0, 0.0)
    noise = 0.0

    def __init__(self, cases: list[Case], settings: Settings, seed: int) -> None:
        self.starts, self.steps = settings.starts or 6, settings.steps or 120
        self.optimizer = settings.optimizer or _default_optimizer(self.steps)
        self.counts = np.array([case.retrainings for case in cases])
        self.horizons = np.array([float(case.horizon) for case in cases])
        draws = 256 if settings.objective == "worst_case" else 2048
        samples = settings.samples or default_samples(cases[0].setup.arms, draws)
        points, key = Points.of([case.setup for case in cases]), random.run_key(seed, 0)
        self.block = _build(
            points.own, points.shared, self.horizons, key, points.layout, settings.objective, samples
        )

    def values(self, times: np.ndarray) -> np.ndarray:
        count = times.shape[1]
        groups = padded_blocks(count, self.starts)
        values = [_evaluate(self.block, times[:, group], np.float64(1))[0][1] for group in groups]
        return np.concatenate(values, axis=1)[:, :count]

    def descend(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def evaluate(times: np.ndarray, step: int, share: float) -> tuple[Array, Array, Array]:
            (loss, value), gradient = _evaluate(self.block, times, _between(_TEMPERATURES, share))
            return loss, value, gradient

        return _descend(self, logits, self.counts, self.horizons, evaluate, self.block)


@jax.jit(static_argnames=("layout", "objective", "samples"), compiler_options=FAST_TO_COMPILE)
def _build(
    own: Any, shared: Any, horizons: Array, key: Key, layout: Layout, objective: Any, samples: int
) -> Objective:
    def one(own: Any, horizon: Array) -> Objective:
        return objectives.build(objective, layout.join(own, shared), horizon, key, samples)

    return jax.vmap(one, (-1, 0))(own, horizons)


@jax.jit(compiler_options=FAST_TO_COMPILE)
def _evaluate(block: Objective, times: Array, temperature: Array) -> tuple[tuple[Array, Array], Array]:
    def one(objective: Objective, times: Array) -> Any:
        return jax.value_and_grad(objective.loss, has_aux=True)(times, temperature)

    return jax.vmap(jax.vmap(one, (None, 0)))(block, times)


class SmoothedLandscape:
    """The hard simulator for one case, descended along `smoothed_regret`'s gradient.

    The host runs the perturbed schedules, so they leap where they can and use every core. For the worst
    case each one gets its own search for peaks, since a sharp peak moves with the times.
    """

    screenings = 3
    polish_steps = (0.3, 0.15, 0.07)
    noise = 0.02

    def __init__(self, cases: list[Case], settings: Settings, seed: int) -> None:
        (self.case,), self.seed = cases, seed
        self.scorer = Scorer(self.case.setup, self.case.horizon)
        self.worst_case = settings.objective == "worst_case"
        self.candidates = 2 * self.case.retrainings + 3
        self.starts, self.steps = settings.starts or 2, settings.steps or 40
        self.optimizer = settings.optimizer or _default_optimizer(self.steps)
        self.samples = settings.samples or (4 if self.scorer.method == "leap" else 16)

    def _measure(self, times: np.ndarray, runs: int, seed: int) -> np.ndarray:
        flat = times.reshape(-1, times.shape[-1])
        if self.worst_case:
            effort = Effort(max(runs // 2, 1), runs, 0.4, 3 if self.scorer.method == "leap" else 1)
            return self.scorer.peaks(flat, effort, seed)[1].max(axis=1).reshape(times.shape[:-1])
        return self.scorer.means(flat, np.zeros((len(flat), 1)), 16 * runs, seed).reshape(times.shape[:-1])

    def values(self, times: np.ndarray) -> np.ndarray:
        return self._measure(times, 4 * self.samples, self.seed)

    def descend(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        generator = np.random.default_rng(self.seed)

        def evaluate(times: np.ndarray, step: int, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            bandwidth, directions = _between(_BANDWIDTHS, share), generator.normal(size=(3, *times.shape))
            seed = random.derived_seed(self.seed, step)
            values = self._measure(perturbed(times, directions, bandwidth), self.samples, seed)
            value = values.mean(axis=(0, 1))
            size = np.abs(value) + 1e-30
            slope = log_time_slope(values, directions, bandwidth)
            return np.log(size), value, slope / size[..., None] / times

        counts, horizons = np.array([self.case.retrainings]), np.array([float(self.case.horizon)])
        return _descend(self, logits, counts, horizons, evaluate, None)


def _between(ends: tuple[float, float], share: float) -> np.float64:
    return np.float64(ends[0] ** (1 - share) * ends[1] ** share)


def _descend(
    landscape: RelaxedLandscape | SmoothedLandscape,
    logits: np.ndarray,
    counts: np.ndarray,
    horizons: np.ndarray,
    evaluate: Callable[[np.ndarray, int, float], tuple[Any, Any, Any]],
    block: Objective | None,
) -> tuple[np.ndarray, np.ndarray]:
    """`evaluate(times, step, share of the steps)` gives the loss, the objective and the loss's gradient."""
    times, carry = _begin(logits, counts, horizons, landscape.optimizer)
    path, values = [], []
    with progress("Descending") as report:
        for step, share in enumerate(np.linspace(0, 1, landscape.steps)):
            path.append(np.asarray(times))
            loss, value, gradient = evaluate(path[-1], step, share)
            values.append(value)
            lanes = (carry, loss, gradient)
            times, carry = _move(
                lanes, counts, horizons, block, _between(_TEMPERATURES, share), landscape.optimizer
            )
            report(share)
    return np.stack(path, axis=2), np.stack(values, axis=2)


@jax.jit(static_argnames="optimizer", compiler_options=FAST_TO_COMPILE)
def _begin(logits: Array, counts: Array, horizons: Array, optimizer: Any) -> tuple[Array, Any]:
    times = jax.vmap(jax.vmap(to_times, (0, None, None)))(logits, counts, horizons)
    return times, (logits, jax.vmap(jax.vmap(optimizer.init))(logits))


@jax.jit(static_argnames="optimizer", compiler_options=FAST_TO_COMPILE)
def _move(
    lanes: Any, counts: Array, horizons: Array, block: Objective | None, temperature: Array, optimizer: Any
) -> tuple[Array, Any]:
    def one(lane: Any, count: Array, horizon: Array, objective: Objective | None) -> tuple[Array, Any]:
        (logits, state), loss, gradient = lane
        times, pull_back = jax.vjp(lambda logits: to_times(logits, count, horizon), logits)

        def loss_at(logits: Array) -> Array:  # Only a line search calls this.
            tried = to_times(logits, count, horizon)
            if objective is not None:
                return objective.loss(tried, temperature)[0]
            moved = jnp.log(tried / times)  # A model with the measured slope, and a minimum to find.
            return loss + jnp.sum(gradient * times * moved + moved**2 / 2)

        (slope,) = pull_back(gradient)
        stepper = optax.with_extra_args_support(optimizer)
        updates, state = stepper.update(slope, state, logits, value=loss, grad=slope, value_fn=loss_at)
        logits = optax.apply_updates(logits, updates)
        return to_times(logits, count, horizon), (logits, state)

    return jax.vmap(jax.vmap(one, (0, None, None, None)))(lanes, counts, horizons, block)
