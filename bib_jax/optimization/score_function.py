"""Policy gradients for the search: in a few tuned numbers, or in all of an agent's weights."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from bib_jax.analysis.policy_gradient import DEFAULT_SAMPLES, check_policy_memory, policy_regret
from bib_jax.backends.retracing import retraced
from bib_jax.model.capabilities.policy import why_no_policy
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key
from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.estimators import Slope, scaled
from bib_jax.optimization.smoothing import SmoothedGradient
from bib_jax.optimization.tasks import Task
from bib_jax.optimization.tuning import TunedParameter, tuned_agent
from bib_jax.optimization.worst_case import LEAST_VALUE
from bib_jax.simulation.experiment import Experiment, Setup
from bib_jax.simulation.streams import run_key
from bib_jax.simulation.tiles import Layout


class PolicySlopes:
    """The slope of regret in whatever numbers `place(agent, numbers)` puts into an agent that has logits."""

    def __init__(
        self, experiment: Experiment, place: Callable[[Any, Any], Any], samples: int, seed: int
    ) -> None:
        experiment.check_pure_runs()
        check_policy_memory(experiment.setup, experiment.horizon, samples)
        layout, *self._leaves = Layout.split(experiment.setup)
        self._static, self._seed = (layout, place, experiment.horizon, samples), seed
        self._program: Any = None

    def __call__(self, candidates: Any, step: int) -> Slope:
        arguments = candidates, self._leaves, run_key(self._seed, step), *self._static
        self._program = self._program or _slopes.current(*arguments)
        value, gradient = self._program(*arguments)
        return Slope(value, value, gradient)


class ScoreGradient(SmoothedGradient):
    """For the tuned numbers of an agent that has logits, on the instance. Values are simulated."""

    name = "score_function"

    @classmethod
    def serves(cls, task: Task) -> bool:
        settings, agent = task.settings, task.variants[0].agent
        is_plain = settings.objective == "instance" and not (settings.cost or settings.metric or task.count)
        smooth = [
            parameter.path.startswith("agent.") and not parameter.whole for parameter in task.parameters
        ]
        return is_plain and bool(smooth) and all(smooth) and not why_no_policy(agent)

    def __init__(self, task: Task, seed: int, factor: int = 1) -> None:
        super().__init__(task, seed, factor)
        samples = task.settings.samples or DEFAULT_SAMPLES  # Enough as they are, and all kept in memory.
        self._slopes = PolicySlopes(task.variants[0], _Tuned(task.parameters), samples, seed)

    def gradient(self, candidates: Candidate, step: int, share: float) -> Slope:
        _, value, gradient = jax.device_get(self._slopes(candidates, step))
        size = np.abs(value) + LEAST_VALUE
        return Slope(np.log(size), value, scaled(gradient, 1 / size))


class _Tuned(eqx.Module):
    """As a closure, this would be compiled anew for each search."""

    parameters: tuple[TunedParameter, ...] = eqx.field(static=True)

    def __call__(self, agent: Any, candidate: Candidate) -> Any:
        return tuned_agent(agent, self.parameters, candidate.positions)


@retraced(static=(3, 4, 5, 6))
def _slopes(
    candidates: Any, leaves: Any, key: Key, layout: Layout, place: Any, horizon: int, samples: int
) -> tuple[Array, Any]:
    setup: Setup = layout.join(*leaves)

    def regret(numbers: Any) -> Array:
        return policy_regret(replace(setup, agent=place(setup.agent, numbers)), horizon, key, samples)

    return jax.vmap(jax.value_and_grad(regret))(candidates)
