"""The definition of a run (Algorithm 1 of the paper): its start, a retraining, a round, and its regret.

Everything here is written for one run. `rollout`, both engines and `testing` are built from it.
"""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.model.estimators import recentred_if_due
from bib_jax.model.protocols import checked_wish
from bib_jax.model.records import Context, Feedback, Tally
from bib_jax.model.streams import Stream, stream_starts
from bib_jax.numerics import random
from bib_jax.numerics.arms import add_at, as_arm, value_at
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import as_arrays, replace
from bib_jax.numerics.types import Key, PerArm, Scalar, State
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rule_state import RuleState


class Epoch(eqx.Module):
    """What stays the same between two retrainings: the context, less its round, and the run's streams."""

    context: Context
    streams: random.Words

    @classmethod
    def first(cls, setup: Setup, horizon: Scalar, key: Key) -> Self:
        context = Context.following(
            setup.instance.problem(real(horizon) if is_traced(horizon) else float(horizon)), setup.plan
        )
        return as_arrays(cls(context, stream_starts(key)))

    def key(self, stream: Stream, position: int | Array) -> Key:
        high, low = self.streams
        return random.key_at((high[stream.value], low[stream.value]), position)


class Safety(eqx.Module):
    """Sums so far of arm 0's reward and of the shortfall from it, and the worst ratio of the two."""

    default: Total
    shortfall: Total
    worst_loss: Array

    @classmethod
    def zero(cls) -> Self:
        return cls(Total.zero(), Total.zero(), jnp.zeros(()))

    def after(self, rewards: PerArm, arm: Array, rounds: Scalar = 1.0) -> "Safety":
        """After so many rounds of one arm. Within them the ratio is monotone, so only the last counts."""
        default = self.default.plus(rounds * rewards[0])
        shortfall = self.shortfall.plus(rounds * (rewards[0] - value_at(rewards, arm)))
        loss = jnp.where(shortfall.rounded > 0, shortfall.rounded / default.rounded, 0)
        return Safety(default, shortfall, jnp.maximum(self.worst_loss, loss))


class States(eqx.Module):
    """The environment's state, the agent's, and that of the schedule if it is a rule."""

    environment: State
    agent: State
    rule_state: RuleState | None

    def context(self, epoch: Epoch, round: int | Array) -> Context:
        """The context of this round."""
        context = epoch.context.at(round)
        return self.rule_state.applied(context) if self.rule_state else context


class Run(States):
    """All that changes from round to round. `reward` and `safety` are None unless they were asked for."""

    pulls: PerArm
    reward: Total | None
    safety: Safety | None


AnyStates = TypeVar("AnyStates", bound=States)


def start(setup: Setup, epoch: Epoch, *, reward: bool = False, safety: bool = False) -> Run:
    """The run before round 1."""
    run = Run(
        environment=setup.instance.init(epoch.key(Stream.ENVIRONMENT_EPOCH, 0)),
        agent=setup.agent.init(epoch.context.problem, epoch.key(Stream.AGENT_EPOCH, 0)),
        rule_state=first_rule_state(setup, epoch),
        pulls=jnp.zeros(epoch.context.problem.arms, int),
        reward=Total.zero() if reward else None,
        safety=Safety.zero() if safety else None,
    )
    return as_arrays(run)


def first_rule_state(setup: Setup, epoch: Epoch) -> RuleState | None:
    """What the rule says before round 1, if there is one."""
    if setup.rule is None:
        return None
    state = setup.rule.init(epoch.context.problem, epoch.key(Stream.RULE_EPOCH, 0))
    return RuleState.of(setup.rule, state, epoch.context)


def update_rule(
    setup: Setup, run: AnyStates, context: Context, feedback: Feedback, holding: bool | Array = False
) -> AnyStates:
    """The run once the rule, if there is one, has seen this feedback."""
    if setup.rule is None or run.rule_state is None:
        return run
    after = run.rule_state.after(setup.rule, context, feedback, holding)
    return replace(run, rule_state=replace(after, state=_like(run.rule_state.state, after.state, setup.rule)))


def recentred(run: Run, round: Array) -> Run:
    """The run after this round, with its sample means recentred if it is time for that."""
    agent, rule_state = recentred_if_due((run.agent, run.rule_state), round)
    return replace(run, agent=agent, rule_state=rule_state)


def retraining_granted(setup: Setup, epoch: Epoch, run: Run, round: Array) -> Array:
    """Whether the agent wants to retrain before this round, and the budget allows it."""
    context = run.context(epoch, round)
    return checked_wish(setup.agent, setup.agent.wants_retraining(run.agent, context)) & (
        context.budget_left > 0
    )


def retrain(
    setup: Setup,
    epoch: Epoch,
    run: AnyStates,
    round: Array,
    retrain_agent: Callable[..., State] | None = None,
) -> tuple[Epoch, AnyStates]:
    """Retrain before this round. Leaps pass their own `retrain_agent`, in place of the agent's `retrain`."""
    context = planned = epoch.context.at(round).retrained()
    if setup.rule and run.rule_state:
        key = epoch.key(Stream.RULE_EPOCH, context.retrainings)
        state = _like(
            run.rule_state.state, setup.rule.retrain(run.rule_state.state, context, key), setup.rule
        )
        rule_state = RuleState.of(setup.rule, state, context, run.rule_state.valid)
        run, context = (
            replace(run, rule_state=rule_state),
            replace(rule_state.applied(context), due=context.due),
        )
    environment_key = epoch.key(Stream.ENVIRONMENT_EPOCH, context.retrainings)
    agent_key = epoch.key(Stream.AGENT_EPOCH, context.retrainings)
    environment = setup.instance.retrain(run.environment, context, environment_key)
    agent = (retrain_agent or setup.agent.retrain)(run.agent, context, agent_key)
    return replace(epoch, context=planned), with_states(setup, run, environment, agent)


def play(setup: Setup, epoch: Epoch, run: Run, round: Array) -> tuple[Run, Feedback]:
    """Play one round: the agent acts, the environment answers, and the agent learns."""
    context, instance = run.context(epoch, round), setup.instance
    agent, arm = setup.agent.act(run.agent, context, epoch.key(Stream.AGENT_ROUND, round))
    if jnp.shape(arm) != () or not jnp.issubdtype(jnp.result_type(arm), jnp.integer):
        raise ValueError(
            f"{type(setup.agent).__name__}.act must return one integer arm, got {jax.typeof(arm)}"
        )
    arm = as_arm(arm)
    environment, feedback = instance.step(
        run.environment, context, arm, epoch.key(Stream.ENVIRONMENT_ROUND, round)
    )
    agent = setup.agent.update(agent, context, feedback.as_observed())
    after = update_rule(setup, run, context, feedback, setup.agent.is_holding(agent))
    return replace(
        with_states(setup, after, environment, agent),
        pulls=add_at(run.pulls, arm, run.rule_state.valid.astype(int) if run.rule_state else 1),
        reward=run.reward and run.reward.plus(feedback.reward),
        safety=run.safety and run.safety.after(instance.safety_rewards(run.environment, context), arm),
    ), feedback


def regrets(setup: Setup, state: State, tally: Tally) -> tuple[Array, Array]:
    """Choice and delay regret. Choice regret is NaN if an agent named no arm, or a rule no time."""
    choice, delay = setup.instance.regret(state, tally)
    choice = jnp.where(tally.pulls.sum() == tally.round, choice, jnp.nan)
    return choice.astype(float), jnp.asarray(delay, dtype=float)


def with_states(setup: Setup, run: AnyStates, environment: State, agent: State) -> AnyStates:
    """The run with new states, which must have the types of the old ones."""
    environment = _like(run.environment, environment, setup.environment)
    return replace(run, environment=environment, agent=_like(run.agent, agent, setup.agent))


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
