"""The contract of an agent."""

import warnings
from typing import Any, cast

import numpy as np

from bib_jax.agents.allocation.one_draw import OneDraw
from bib_jax.analysis.expected import expected_regret
from bib_jax.environments.classification.arms import ClassificationArms
from bib_jax.environments.improving import ImprovableArms
from bib_jax.inputs.parts import rechecked
from bib_jax.model.capabilities.declarations import shows_features, why_undeclared
from bib_jax.model.capabilities.leaping import Leaping
from bib_jax.model.capabilities.relaxing import Relaxing, why_no_relaxation
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.metrics import Round
from bib_jax.model.protocols import Agent, Environment
from bib_jax.simulation.choice import why_not_leaping
from bib_jax.simulation.experiment import Experiment
from bib_jax.testing import laws
from bib_jax.testing.contract import check_runs, clause, lengthened, simulated
from bib_jax.testing.holding import check_averaging
from bib_jax.testing.late_feedback import check_late_feedback
from bib_jax.testing.unseen import check_unseen

_MEANS = [0.5, 0.6, 0.3]
_APPROXIMATION = 0.1
"""The share by which a relaxation that does not claim to be exact may be off."""


def check_agent(
    agent: Agent, environment: Environment | None = None, *, times: Any = (5, 12), horizon: int = 24
) -> None:
    """Check that an agent keeps its contract, and raise an AssertionError that names the first breach.

    - Its state keeps its shapes and types, and it plays arms that exist.
    - A run is the same eagerly, under `jit`, under `vmap` and in `simulate`.
    - The kernel plays it as XLA does, in float32 and float64. If not, the error says that we are at fault.
    - New values of its numbers compile nothing.
    - It learns nothing from an arm that the feedback does not mark as `seen`. For the arm that was played,
      a breach is only a warning, unless the agent declares `LateFeedback` or the environment hides rounds.
    - It never asks to retrain beyond the budget, and it waits for the plan if it promises to.
    - If it declares `AveragedFeedback`, one update for n rounds equals n updates, and it either acts without
      random numbers or gives the `probabilities` that it acts with.
    - If it declares `LateFeedback`, `act` leaves its state as it is, `update` reads the arm from the feedback
      and takes it in any order, and `accumulate` and `fit` together are `update`.
    - If it declares `Leaping`, its leaps have the law of its rounds.
    - If it declares `Relaxing`, its `expected_regret` is within 10% of the simulated mean, or within sampling
      error if it claims to be exact.

    Args:
        agent: the agent to check.
        environment: by default three improvable arms with full feedback. Their rewards lie in [0, 1], except
            that the capabilities are checked under Gaussian noise. For `Refit` it is a small labelled table.
        times: planned retraining times, or a `ScheduleRule`, which is then checked together with the agent.
        horizon: rounds per run; keep it short, since one run is eager. For the back ends and the
            capabilities, the horizon and the times are stretched to 3,000 rounds.

    Examples:
        >>> bib.testing.check_agent(bib.UCB())
    """
    bounded = ImprovableArms(_MEANS, sigma=0.15, feedback="full", noise="uniform")
    agent = agent if environment else _without_promises(agent)
    environment = environment or (_labelled_table() if agent.traits.stores_rows else None)
    short, visited = Experiment.of(environment or bounded, agent, times, horizon), []

    def inspect(played: Round, arm: int) -> None:
        _check_arm(played.context, played.feedback)
        visited.append(played)

    check_runs(short, "agent", inspect)
    if not (agent.traits.needs_single_rounds or shows_features(short.environment)):
        check_averaging(short.setup, visited)
    if not (agent.traits.needs_prompt_feedback or agent.traits.holds or agent.traits.guards):
        check_late_feedback(agent, visited)
    check_unseen(agent, visited)

    gaussian: Environment = ImprovableArms(_MEANS, sigma=0.5, increments=1e-3, feedback="full")
    if isinstance(agent, OneDraw):
        if agent.why_not_one_draw():  # Such a wrapper has these capabilities only round an allocator.
            return
        gaussian = ImprovableArms(_MEANS, sigma=0.5)
    capabilities = {
        Leaping: (why_not_leaping, _check_leaps),
        Relaxing: (_why_no_relaxation, _check_relaxation),
    }
    for capability, (why_not, check) in capabilities.items():
        if why_undeclared(agent, capability):
            continue
        experiment = Experiment.of(environment or gaussian, agent, times, horizon)
        if reason := why_not(experiment):
            warnings.warn(f"{capability.__name__} was not checked: {reason}", stacklevel=2)
        else:
            check(lengthened(experiment))


def _labelled_table() -> Environment:
    points = np.random.default_rng(0).normal(size=(3000, 3))
    return ClassificationArms(points, points.argmax(axis=1))


def _without_promises(agent: Any) -> Any:
    """The contract does not include a promise of safety, which may be void on the default arms."""
    fields = vars(agent) if isinstance(agent, Agent) else {}
    changes: dict[str, Any] = {"check_promise": False} if fields.get("check_promise") else {}
    changes |= {name: new for name, old in fields.items() if (new := _without_promises(old)) is not old}
    return rechecked(agent, **changes) if changes else agent


def _check_arm(context: Context, feedback: Feedback) -> None:
    with clause("it must play an arm that exists"):
        exists = 0 <= feedback.arm < context.problem.arms
        assert exists, f"it named {feedback.arm} in round {context.round}, perhaps from a NaN"


def _check_leaps(experiment: Experiment) -> None:
    with clause("its leaps must have the law of its rounds"):
        laws.assert_leaps_equal_steps(experiment)


def _why_no_relaxation(experiment: Experiment) -> str | None:
    if experiment.rule:
        return "a relaxation needs fixed times"
    return why_no_relaxation(experiment.environment, experiment.agent, experiment.problem)


def _check_relaxation(experiment: Experiment) -> None:
    agent = cast(Relaxing, experiment.agent)
    if agent.why_relaxation_is_rough(experiment.problem):
        return
    result = simulated(experiment, "step", laws.RUNS)
    with clause("its relaxation must give its expected regret"):
        value = expected_regret(
            experiment.environment, experiment.agent, experiment.times, experiment.horizon
        )
        exact = agent.relaxation_is_exact and experiment.environment.scalable
        allowed = 5 * result.stderr + (1e-3 if exact else _APPROXIMATION) * abs(result.mean)
        assert np.abs(value - result.mean) <= allowed, f"it gives {value:.5g}, but runs have {result}"
