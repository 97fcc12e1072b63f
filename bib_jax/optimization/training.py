"""Training an agent's weights, by policy gradients or through its relaxation."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bib_jax.analysis.expected import RelaxedRegret, expected_regret
from bib_jax.analysis.policy_gradient import DEFAULT_SAMPLES
from bib_jax.analysis.score import Score
from bib_jax.inputs import checks
from bib_jax.inputs.parts import rechecked
from bib_jax.inputs.ranges import within_ranges
from bib_jax.model.capabilities.policy import why_no_policy
from bib_jax.model.capabilities.relaxing import why_no_relaxation
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.statistics import with_error
from bib_jax.numerics.trees import is_number
from bib_jax.numerics.types import Key
from bib_jax.optimization.candidates import Coordinates
from bib_jax.optimization.descent import CosineAdam, Descent
from bib_jax.optimization.estimators import Slope
from bib_jax.optimization.score_function import PolicySlopes
from bib_jax.optimization.settings import SearchSettings, checked_settings
from bib_jax.optimization.tasks import Task
from bib_jax.optimization.trials import check_trial_memory, trial, warn_of_heavy_tail
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.progress import progress
from bib_jax.simulation.streams import derived_seed, run_key

_TRAINING, _JUDGING = 5, 6
_STEPS, _RUNS, _EXTRA_RUNS = 1000, 4096, 8


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TrainedAgent:
    """What `train_agent` made.

    Attributes:
        agent: of the class that was given, with the trained numbers.
        regret, stderr: its mean regret, on runs that training never saw. NaN if not measured.
        improved: false if the agent as given was no worse, and so is the one returned.
        initial_regret: the same for the agent as it was given.
        trace: the mean regret of each step's runs, shape (steps,).

    Examples:
        >>> class Biased(bib.SoftmaxAgent):
        ...     preferences: jax.Array
        ...     init = lambda self, problem, key: ()
        ...     logits = lambda self, state, context: self.preferences
        ...     update = lambda self, state, context, feedback: state
        >>> agent = Biased(jnp.zeros(2))
        >>> trained = bib.train_agent(bib.Stationary([0, 1]), agent, horizon=10, steps=50, runs=0)
        >>> trained.trace.shape, int(trained.agent.preferences.argmax())
        ((50,), 1)
    """

    agent: Any
    regret: float
    stderr: float
    initial_regret: float
    trace: np.ndarray
    improved: bool = True

    def __repr__(self) -> str:
        after = f"{type(self.agent).__name__} after {len(self.trace):,} steps"
        if np.isnan(self.regret):
            return f"{after}: regret {self.trace[-1]:,.4g} in the last, from {self.trace[0]:,.4g}"
        if not self.improved:
            return f"{after}: no better, so left as given, with regret {with_error(self.regret, self.stderr)}"
        return f"{after}: regret {with_error(self.regret, self.stderr)}, from {self.initial_regret:,.4g}"


def train_agent(
    environment: Environment,
    agent: Agent,
    schedule: Any = None,
    *,
    horizon: int,
    seed: int = 0,
    optimizer: Any = None,
    steps: int | None = None,
    samples: int | None = None,
    runs: int | None = None,
) -> TrainedAgent:
    """Train a `SoftmaxAgent` or a batched `Allocator` to have the least mean regret.

    Every floating-point number in the agent is trained, but for a layer's settings, such as a dropout rate.
    To hold one fixed, make its field static, or use `optax.freeze`. Give the environment a `Prior`, or the
    agent will just learn which arm is the best.
    If the result is no better on new runs, the agent is returned as given, and a warning says so.

    Args:
        environment, agent, schedule, horizon: as in `simulate`.
        seed: an integer below 2⁶⁴. Training's runs differ from those of `simulate` with this seed.
        optimizer: any optax optimiser; by default Adam, at a rate that falls from 0.02 as a cosine.
        steps: of the optimiser; by default 1,000.
        samples: the runs in each step; by default 512.
        runs: the final measurement has 4 to 8 times this many, by default 4,096; 0 skips it, and
            so the comparison with the agent as given.

    Examples:
        >>> class Boltzmann(bib.SoftmaxAgent):
        ...     greed: float = 0.0
        ...     init = lambda self, problem, key: bib.SampleMeans.empty(problem.arms)
        ...     logits = lambda self, state, context: 10 * self.greed * state.means
        ...     update = lambda self, state, context, feedback: state.update(feedback)
        >>> environment = bib.Stationary(bib.UniformPrior(2), noise="bernoulli")
        >>> trained = bib.train_agent(environment, Boltzmann(), horizon=20, steps=50)
        >>> bool(trained.regret < 0.75 * trained.initial_regret)
        True
    """
    settings, seed = (
        checked_settings(
            "instance",
            optimizer=optimizer,
            steps=steps,
            samples=samples,
            runs=_RUNS if runs is None else runs,
        ),
        checks.seed(seed),
    )
    checks.on_host("train_agent", "expected_regret", environment, agent, schedule, horizon, seed)
    experiment = Experiment.of(environment, agent, schedule, horizon).reviewed()
    if _is_relaxed(agent) and not why_no_relaxation(experiment.environment, agent, experiment.problem):
        expected_regret(
            environment, agent, schedule, horizon, samples=32
        )  # It says why, if that does not hold.
    elif reason := why_no_policy(agent):
        if _is_relaxed(agent):
            reason = why_no_relaxation(experiment.environment, agent, experiment.problem)
        raise ValueError(f"train_agent needs a gradient, but {reason}; `tune` works for any agent")
    given = Task(experiment, 0, dataclasses.replace(settings, schedule=[] if schedule is None else schedule))
    if settings.runs:
        check_trial_memory(given, _EXTRA_RUNS)

    agent, trace = _trained(experiment, settings, derived_seed(seed, _TRAINING))
    before = after = Score(np.nan, np.nan, 1.0, "")
    improved = True
    if settings.runs:
        tasks = given, dataclasses.replace(given, case=dataclasses.replace(experiment, agent=agent))
        trials = [trial(task, task.start, _EXTRA_RUNS, 1, derived_seed(seed, _JUDGING)) for task in tasks]
        before, after = (one.probes[0] for one in trials)
        warn_of_heavy_tail(trials[1].heavy_tail, stacklevel=3)
        if not (improved := after.regret < before.regret):
            change = f"from {before.regret:,.4g} to {after.regret:,.4g}, so the agent is returned as given"
            warnings.warn(f"training raised the regret {change}; try a lower learning rate", stacklevel=2)
            agent, after = experiment.agent, before
    measured = {"regret": after.regret, "stderr": after.stderr, "initial_regret": before.regret}
    return TrainedAgent(agent=agent, trace=trace, improved=bool(improved), **measured)


def _trained(experiment: Experiment, settings: SearchSettings, seed: int) -> tuple[Agent, np.ndarray]:
    agent, steps, trace = experiment.agent, settings.steps or _STEPS, []
    numbers = eqx.filter(agent, is_number(agent))
    weights = eqx.filter(numbers, lambda leaf: isinstance(leaf, float) or eqx.is_inexact_array(leaf))
    if not jax.tree.leaves(weights):
        raise ValueError(f"{agent!r} has no floating-point number to train")
    kind = _RelaxedSlopes if _is_relaxed(agent) else PolicySlopes
    slopes = kind(experiment, _with_weights, settings.samples or DEFAULT_SAMPLES, seed)
    start = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf))[None], weights)
    optimizer = settings.optimizer or CosineAdam(0.02, steps, last=0.01, b1=0.9, b2=0.99)
    descent = Descent(start, Coordinates(), optimizer)
    with progress("Training", steps) as work:
        for step in range(steps):
            descent.step(slope := slopes(descent.candidates, step), 0)
            trace.append(slope.value.item())
            work(step + 1)
            if not all(np.isfinite(one).all() for one in jax.tree.leaves((trace[-1], descent.answers))):
                advice = "try a lower learning rate, and see that no logit or slope is infinite at the start"
                raise ValueError(f"{type(agent).__name__} produced NaN in step {len(trace):,}; {advice}")

    def like(old: Any, new: np.ndarray) -> Any:
        return new.item() if isinstance(old, float) else jnp.asarray(new[0])

    trained = _with_weights(agent, jax.tree.map(like, weights, descent.answers))
    return rechecked(within_ranges(trained)), np.array(trace)


def _is_relaxed(agent: Agent) -> bool:
    return getattr(agent, "relaxation_samples_runs", False)


class _RelaxedSlopes:
    """As `PolicySlopes`, for an agent whose relaxation samples runs. Each step has new ones."""

    def __init__(
        self, experiment: Experiment, place: Callable[[Any, Any], Any], samples: int, seed: int
    ) -> None:
        setup, times, horizon = experiment.setup, experiment.fixed_times(), float(experiment.horizon)

        def regret(numbers: Any, key: Key) -> Any:
            agent = within_ranges(place(setup.agent, numbers))
            relaxed = RelaxedRegret.of(setup.environment, agent, experiment.budget, horizon, key, samples)
            return relaxed(jnp.asarray(times, float))

        self._slopes, self._seed = jax.jit(jax.vmap(jax.value_and_grad(regret), (0, None))), seed

    def __call__(self, candidates: Any, step: int) -> Slope:
        value, gradient = self._slopes(candidates, run_key(self._seed, step))
        return Slope(value, value, gradient)


def _with_weights(agent: Agent, weights: Any) -> Agent:
    return eqx.combine(weights, agent)
