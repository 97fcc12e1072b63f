"""The definition of a run: its start, one round, and what is measured. Start at `play_round`.

Everything here is written for one run. `rollout`, both engines and `testing` are built from it.
"""

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.backends.interface import any_run
from bib_jax.memory.estimators import recentred_if_due
from bib_jax.model.capabilities.stopping import Stopping
from bib_jax.model.context import Context, Tally
from bib_jax.model.metrics import Round, RunSoFar
from bib_jax.model.protocols import checked_flag, checked_wish
from bib_jax.model.wrapper import Wrapper
from bib_jax.numerics import random
from bib_jax.numerics.arms import add_at, as_arm
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import as_arrays, replace, select
from bib_jax.numerics.types import Key, PerArm, Scalar, State
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rule_state import RuleState
from bib_jax.simulation.streams import Stream, stream_starts


class Epoch(eqx.Module):
    """What stays the same between two retrainings: the context, less its round, and the run's streams."""

    context: Context
    streams: random.Words

    @classmethod
    def first(cls, setup: Setup, horizon: Scalar, key: Key) -> Self:
        problem = setup.scaled_environment.problem_with_features(
            real(horizon) if is_traced(horizon) else float(horizon)
        )
        problem = problem.for_agent(setup.agent.traits, setup.rows_needed)
        return as_arrays(cls(Context.following(problem, setup.plan), stream_starts(key)))

    def key(self, stream: Stream, position: int | Array) -> Key:
        high, low = self.streams
        return random.key_at((high[stream.value], low[stream.value]), position)


class States(eqx.Module):
    """The states of the environment, the agent, the schedule if it is a rule, and each metric.

    `stop_round` is None unless the agent can stop. Until it does, that is T + 1.
    """

    environment: State
    agent: State
    rule_state: RuleState | None
    metrics: tuple[State, ...]
    stop_round: Array | None

    def context(self, epoch: Epoch, round: int | Array) -> Context:
        """The context of this round."""
        context = epoch.context.at(round)
        return self.rule_state.applied(context) if self.rule_state else context

    def plays(self, round: Array) -> bool | Array:
        """Whether the run has not stopped before this round."""
        return self.stop_round is None or round <= self.stop_round

    def last_round(self, limit: Array) -> Array:
        """The last round up to `limit` that this run plays."""
        return limit if self.stop_round is None else jnp.minimum(limit, self.stop_round.astype(int))


class Run(States):
    """All that changes from round to round."""

    pulls: PerArm


AnyStates = TypeVar("AnyStates", bound=States)


def start(setup: Setup, epoch: Epoch) -> Run:
    """The run before round 1."""
    agent = setup.agent.init(epoch.context.problem, epoch.key(Stream.AGENT_EPOCH, 0))
    return as_arrays(
        Run(**first_states(setup, epoch), agent=agent, pulls=jnp.zeros(epoch.context.problem.arms, int))
    )


def first_states(setup: Setup, epoch: Epoch) -> dict[str, Any]:
    """The fields of `States` before round 1, but for the agent's."""
    context, rule, rule_key = epoch.context, setup.rule, epoch.key(Stream.RULE_EPOCH, 0)
    return {
        "environment": setup.scaled_environment.init(epoch.key(Stream.ENVIRONMENT_EPOCH, 0)),
        "rule_state": rule and RuleState.first(rule, context, rule_key),
        "metrics": tuple(metric.init(context.problem) for metric in setup.bound_metrics.metrics),
        "stop_round": context.plan.never if setup.agent.traits.can_stop else None,
    }


def play_round(setup: Setup, epoch: Epoch, run: Run, round: Array) -> tuple[Epoch, Run, Round]:
    """One whole round: a retraining if the agent wants one, the play, and now and then a recentring.

    For `simulate`, the driver calls these same steps from two loops, since retraining is rare. A
    leap takes the place of many calls of `play`.
    """
    if setup.plan.budget:
        granted, before = retraining_granted(setup, epoch, run, round), (epoch, run)
        epoch, run = where_granted(granted, lambda: retrain(setup, *before, round), before)
    run, played = play(setup, epoch, run, round)
    return epoch, recentre(run, round), played


def where_granted(granted: Array, retrained: Callable[[], Any], before: Any) -> Any:
    """`retrained()` if `granted`, and otherwise `before`.

    Under `vmap`, a plain `lax.cond` would do the work in every round. This does it only if some run needs it.
    """
    return lax.cond(any_run(granted), lambda: select(granted, retrained(), before), lambda: before)


def retraining_granted(setup: Setup, epoch: Epoch, run: Run, round: Array) -> Array:
    """Whether the agent wants to retrain before this round, and the budget allows it."""
    context = run.context(epoch, round)
    wanted = checked_wish(setup.agent, setup.agent.wants_retraining(run.agent, context))
    return wanted & (context.budget_left > 0) & run.plays(round)


def retrain(
    setup: Setup,
    epoch: Epoch,
    run: AnyStates,
    round: Array,
    retrain_agent: Callable[..., State] | None = None,
) -> tuple[Epoch, AnyStates]:
    """The agent makes its choice, and then all parts retrain. Leaps pass their own `retrain_agent`."""
    before, later = run.context(epoch, round), replace(epoch, context=epoch.context.at(round).retrained())

    def key(stream: Stream) -> Key:
        return epoch.key(stream, later.context.retrainings)

    choice = setup.agent.retraining_choice(run.agent, before, key(Stream.CHOICE))
    run = _retrain_rule(setup, run, later.context, choice, key(Stream.RULE_EPOCH))
    # The next retraining may be overdue already, but a round has at most one.
    after = replace(run.context(later, round), due=jnp.zeros((), bool)).with_choice(choice)
    environment = setup.scaled_environment.retrain(run.environment, after, key(Stream.ENVIRONMENT_EPOCH))
    agent = (retrain_agent or setup.agent.retrain)(run.agent, after, key(Stream.AGENT_EPOCH))
    return later, with_states(setup, run, environment, agent)


def _retrain_rule(setup: Setup, run: AnyStates, context: Context, choice: Any, key: Key) -> AnyStates:
    """The rule, if there is one, retrains and then names its next time."""
    if setup.rule is None or run.rule_state is None:
        return run
    state = setup.rule.retrain(run.rule_state.state, context.with_choice(choice), key)
    state = _like(run.rule_state.state, state, setup.rule)
    return replace(run, rule_state=run.rule_state.asked(setup.rule, state, context))


def play(setup: Setup, epoch: Epoch, run: Run, round: Array) -> tuple[Run, Round]:
    """The environment shows its features, the agent acts, the environment answers, and all parts learn."""
    environment, agent, context = setup.scaled_environment, setup.agent, run.context(epoch, round)
    shown, features = environment.observe(run.environment, context, epoch.key(Stream.FEATURES, round))
    context = context.with_features(features)
    acted, arm = agent.act(run.agent, context, epoch.key(Stream.AGENT_ROUND, round))
    arm = _checked_arm(agent, arm)
    answered, feedback = environment.step(shown, context, arm, epoch.key(Stream.ENVIRONMENT_ROUND, round))
    feedback = feedback.in_round(context)
    learned = agent.update(acted, context, feedback.as_observed())

    after = with_states(setup, run, answered, learned)
    played = Round(
        context,
        feedback,
        agent_state=after.agent,
        environment_state=after.environment,
        agent_state_before=run.agent,
        environment_state_before=shown,
    )
    holding = agent.traits.holds and cast(Wrapper, agent).in_hold(learned)
    after = update_metrics_and_rule(setup, after, played, holding)
    after = stop_if_done(setup, after, context.with_features(None))
    # If a rule has named a NaN, the pull is not counted, and so the regret is NaN.
    pulls = add_at(run.pulls, arm, run.rule_state.valid.astype(int) if run.rule_state else 1)
    return _unless_stopped(run, replace(after, pulls=pulls), round), played


def update_metrics_and_rule(
    setup: Setup, run: AnyStates, played: Round, holding: bool | Array = False
) -> AnyStates:
    """Show a round to the metrics, and to the rule if there is one."""
    pairs = zip(setup.bound_metrics.metrics, run.metrics, strict=True)
    run = replace(run, metrics=tuple(_like(state, one.update(state, played), one) for one, state in pairs))
    if setup.rule is None or run.rule_state is None:
        return run
    after = run.rule_state.after(setup.rule, played.context, played.feedback, holding)
    return replace(run, rule_state=replace(after, state=_like(run.rule_state.state, after.state, setup.rule)))


def stop_if_done(setup: Setup, run: AnyStates, context: Context) -> AnyStates:
    """End the run at `context.round`, if its agent is done."""
    if run.stop_round is None:
        return run
    done = checked_flag(setup.agent, "is_done", cast(Stopping, setup.agent).is_done(run.agent, context))
    return replace(run, stop_round=jnp.where(done, context.round, run.stop_round))


def recentre(run: Run, round: Array) -> Run:
    """The run after this round, with its sample means recentred if it is time for that."""
    agent, rule_state, metrics = recentred_if_due((run.agent, run.rule_state, run.metrics), round)
    return _unless_stopped(run, replace(run, agent=agent, rule_state=rule_state, metrics=metrics), round)


def regrets(setup: Setup, state: State, tally: Tally) -> tuple[Array, Array]:
    """Choice and delay regret. Choice regret is NaN if an agent named no arm, or a rule named a NaN."""
    choice, delay = setup.scaled_environment.regret(state, tally)
    choice = jnp.where(tally.pulls.sum() == tally.round, choice, jnp.nan)
    return choice.astype(float), jnp.asarray(delay, dtype=float)


def metric_values(setup: Setup, run: States, tally: Tally, passed: Array | None = None) -> dict[str, Array]:
    """Each metric's numbers at `tally.round`. `passed` says whether a leap has gone beyond that."""
    so_far = RunSoFar(tally.round, tally.pulls, tally.retrain_times.astype(int), run.agent, run.environment)
    return setup.bound_metrics.values(run.metrics, so_far, passed)


def with_states(setup: Setup, run: AnyStates, environment: State, agent: State) -> AnyStates:
    """The run with new states, which must have the types of the old ones."""
    environment = _like(run.environment, environment, setup.environment)
    return replace(run, environment=environment, agent=_like(run.agent, agent, setup.agent))


def _unless_stopped(before: Run, after: Run, round: Array) -> Run:
    """A run that has stopped stays as it is, while the others of its group go on."""
    return after if before.stop_round is None else select(jnp.asarray(before.plays(round)), after, before)


def _checked_arm(agent: Any, arm: Any) -> Array:
    if jnp.shape(arm) != () or not jnp.issubdtype(jnp.result_type(arm), jnp.integer):
        raise ValueError(f"{type(agent).__name__}.act must return one integer arm, got {jax.typeof(arm)}")
    return as_arm(arm)


def _like(old: State, new: State, owner: Any) -> State:
    """`new`, checked to have `old`'s types: a loop's own error would not say whose state changed."""
    before, after = (
        jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}", tree)
        for tree in (old, new)
    )
    if jax.tree.flatten(before) != jax.tree.flatten(after):
        raise ValueError(
            f"the state of {type(owner).__name__} must keep its structure, shapes and types, "
            f"but went from {before} to {after}"
        )
    return as_arrays(new)
