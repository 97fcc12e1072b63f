"""The contract of an environment."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.agents.elimination.agent import SuccessiveElimination
from bib_jax.agents.hold import Hold
from bib_jax.agents.index import UCB
from bib_jax.analysis.peaks import initial_gaps
from bib_jax.inputs import checks
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.capabilities.information_clock import why_no_clock
from bib_jax.model.capabilities.leaping import Lookahead
from bib_jax.model.capabilities.many_rounds import moves_in_leaps, why_no_many_rounds
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.metrics import Round
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics import random
from bib_jax.numerics.arms import argmax, one_hot
from bib_jax.numerics.trees import select
from bib_jax.numerics.types import Key
from bib_jax.schedules import UniformSchedule
from bib_jax.simulation import rounds
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.rollout import rollout
from bib_jax.simulation.rounds import Epoch
from bib_jax.simulation.streams import Stream, run_key
from bib_jax.testing import laws
from bib_jax.testing.contract import check_runs, clause, lengthened, numbers

_AVERAGED_ROUNDS, _PROBED_ROUNDS, _PROBED_ARMS, _DRAWS = 16, 12, 16, 512


class _RandomPlay(Agent):
    """Its state is its last observation, so comparing states compares what the environment showed."""

    choice: Any = None

    def retraining_choice(self, state: Array, context: Context, key: Key) -> Any:
        return self.choice

    def init(self, problem: Problem, key: Key) -> Array:
        return jnp.zeros(())

    def act(self, state: Array, context: Context, key: Key) -> tuple[Array, Array]:
        return state, argmax(jnp.zeros(context.problem.arms), key)

    def update(self, state: Array, context: Context, feedback: Feedback) -> Array:
        return jnp.asarray(feedback.observation, dtype=float)


class _ChoosingUCB(UCB, AveragedFeedback):
    choice: Any = None

    def retraining_choice(self, state: Any, context: Context, key: Key) -> Any:
        return self.choice


def check_environment(
    environment: Environment, *, times: Any = None, horizon: int = 24, choice: Any = None
) -> None:
    """Check that an environment keeps its contract, and raise an AssertionError that names the first breach.

    - Its state keeps its shapes and types, its feedback matches its problem, and its regret is finite.
    - A run is the same eagerly, under `jit`, under `vmap` and in `simulate`.
    - The kernel plays it as XLA does, in float32 and float64. If not, the error says that we are at fault.
    - New values of its numbers compile nothing.
    - If its problem's `model` promises fixed gaps, they are the same late in a run as early in it.
    - If it is `scalable`, then `scaled` scales its gaps.
    - If it declares `InformationClock`, elimination's leaps have the law of its rounds there.
    - If it declares `ManyRounds`, `mean_of_rounds` has the law of the mean, and any spread, of that many
      rounds. If it defines `after_rounds`, a held agent's leaps have the law of its steps.

    Args:
        environment: the environment to check.
        times: planned retraining times; by default two, or as many as its budget, spread over the horizon.
        horizon: rounds per run; keep it short, since one run is eager. For the back ends and the
            capabilities, the horizon and the times are stretched to 3,000 rounds.
        choice: what each retraining is given as `context.choice`.

    Examples:
        >>> bib.testing.check_environment(bib.Stationary([0.5, 0.4], noise="bernoulli"))
    """
    if times is None:
        budget = checks.instance("environment", environment, Environment).problem(horizon).budget
        times = UniformSchedule(2 if budget is None else budget)
    experiment = Experiment.of(environment, _RandomPlay(choice), times, horizon)
    has_clock, has_many_rounds = not why_no_clock(environment), not why_no_many_rounds(environment)
    moves, shown = has_many_rounds and moves_in_leaps(environment), list[int]()

    def inspect(played: Round, arm: int) -> None:
        _check_feedback(played.context.problem, arm, played.feedback)
        shown.append(int(played.feedback.seen.sum()))
        if has_clock or (has_many_rounds and not moves):
            with clause("a round must not change its state, as InformationClock and ManyRounds promise"):
                chex.assert_trees_all_equal(
                    numbers(played.environment_state_before), numbers(played.environment_state)
                )

    check_runs(experiment, "environment", inspect)
    with clause(f"its feedback must be {experiment.problem.feedback!r} feedback, as its problem says"):
        assert experiment.problem.feedback == "bandit" or max(shown) > 1 or experiment.problem.arms == 1, (
            "it never shows a second arm"
        )
    if experiment.problem.fixed_gaps:
        with clause(f"its gaps must stay the same, as its model {experiment.problem.model!r} promises"):
            _check_fixed_gaps(lengthened(experiment))
    if environment.scalable:
        with clause("scaled must multiply its gaps"):
            halved = initial_gaps(environment.scaled(0.5))
            np.testing.assert_allclose(halved, initial_gaps(environment) / 2, rtol=1e-4)
    if has_clock:
        _check_clock(lengthened(experiment))
    if moves:
        with clause("held leaps must have the law of its rounds, as ManyRounds promises"):
            held = Experiment.of(environment, Hold(_ChoosingUCB(choice), growth=0.5), times, horizon)
            laws.assert_leaps_equal_steps(lengthened(held))
    elif has_many_rounds:
        _check_many_rounds(lengthened(experiment))


def _check_feedback(problem: Problem, arm: int, feedback: Feedback) -> None:
    with clause(f"its feedback must be {problem.feedback!r} feedback on the arm played, as its problem says"):
        assert feedback.arm == arm, f"it reports arm {feedback.arm} for arm {arm}"
        assert feedback.seen.shape == (problem.arms,), f"`seen` has shape {feedback.seen.shape}"
        others = feedback.seen & ~one_hot(feedback.arm, problem.arms)
        assert problem.feedback == "full" or not others.any(), "it shows an arm that was not played"
        if not feedback.is_seen:
            return
        assert jnp.isfinite(feedback.observation), f"the observation is {feedback.observation}"
        assert feedback.observations[arm] == feedback.observation, "observations[arm] is not the observation"


def _check_fixed_gaps(experiment: Experiment) -> None:
    """At rounds all through one run, draw each arm's reward many times. The draws share their keys, so
    additive noise cancels, and even a small change of a gap shows."""
    environment, horizon, arms = experiment.setup.environment, experiment.horizon, experiment.problem.arms
    rounds = np.linspace(0, horizon - 1, _PROBED_ROUNDS).astype(int)
    probed = np.unique(np.linspace(0, arms - 1, _PROBED_ARMS).astype(np.int32))

    def record(played: Round) -> tuple[Any, Context]:
        return played.environment_state_before, played.context

    @jax.jit
    def rewards(key: Key) -> Array:
        run = rollout(
            experiment.environment, experiment.agent, experiment.schedule, horizon, key, record=record
        )

        def reward(round: Any, arm: Any, key: Key) -> Array:
            state, context = jax.tree.map(lambda leaf: leaf[round], run.records)
            return environment.step(state, context, arm, key)[1].reward

        by_arm = jax.vmap(jax.vmap(reward, (None, None, 0)), (None, 0, None))
        return jax.vmap(by_arm, (0, None, None))(rounds, probed, jax.random.split(key, _DRAWS))

    paid = np.asarray(rewards(run_key(0, 0)), float)
    leads = paid - paid[:, :1]
    changes = leads - leads[:1]
    means, errors = changes.mean(axis=-1), changes.std(axis=-1) / _DRAWS**0.5
    excess = np.abs(means) - 6 * errors - 1e-5 * np.abs(paid).max()
    at, arm = np.unravel_index(excess.argmax(), excess.shape)
    assert not excess.max() > 0, (
        f"by round {rounds[at] + 1}, arm {probed[arm]}'s lead over arm 0 has moved by {means[at, arm]:.3g}. "
        "If that is meant, give its Problem model='moving'"
    )


def _check_clock(experiment: Experiment) -> None:
    environment = experiment.environment
    with clause("leaps must have the law of its rounds, as InformationClock promises"):
        widest, noise = float(initial_gaps(environment).max()), float(experiment.problem.noise_scale)
        if environment.scalable and widest > noise > 0:  # Gaps that stand out at once would test nothing.
            environment = environment.scaled(noise / widest)
        for radius in (0.75, 3.0):
            agent = SuccessiveElimination(radius)
            laws.assert_leaps_equal_steps(
                Experiment.of(environment, agent, experiment.times, experiment.horizon)
            )


def _check_many_rounds(experiment: Experiment) -> None:
    setup, environment, arms = experiment.setup, experiment.environment, experiment.problem.arms

    def both_means(key: Key, arm: Array, first: Array) -> tuple[dict[str, Array], ...]:
        """From round `first` on. Half of the runs have just retrained, if the budget allows that."""
        epoch = Epoch.first(setup, experiment.horizon, key)
        before = epoch, rounds.start(setup, epoch)
        retrained = rounds.retrain(setup, *before, first) if experiment.budget else before
        epoch, run = select(random.uniform(key) < 0.5, retrained, before)

        def observed(round: Array) -> Array:
            key = epoch.key(Stream.ENVIRONMENT_ROUND, round)
            return environment.step(run.environment, epoch.context.at(round), arm, key)[1].observation

        # The promise is that the round does not matter, so the single rounds reach to the horizon.
        singles = jax.vmap(observed)(jnp.linspace(first, experiment.horizon, _AVERAGED_ROUNDS).astype(int))
        count, key = jnp.asarray(_AVERAGED_ROUNDS, float), epoch.key(Stream.LEAP, 0)
        many = Lookahead(environment, run.environment, epoch.context.at(first)).mean_of_rounds(
            arm, count, key
        )
        one_by_one, at_once = {"mean": singles.mean()}, {"mean": many.observation}
        if many.spread is not None:
            one_by_one["spread"], at_once["spread"] = singles.std(), jnp.broadcast_to(many.spread, arms)[arm]
        return one_by_one, at_once

    keys = jax.vmap(lambda run: run_key(0, run))(jnp.arange(laws.RUNS))
    means = jax.jit(jax.vmap(both_means, (0, None, None)))
    with clause("mean_of_rounds must have the law of that many rounds, as ManyRounds promises"):
        for arm in {0, arms - 1}:
            samples = (
                {f"the {name} of arm {arm}": np.asarray(values) for name, values in one.items()}
                for one in means(keys, arm, experiment.horizon // 10)
            )
            laws.assert_same_law(*samples)
