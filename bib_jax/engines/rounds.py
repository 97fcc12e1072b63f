"""One run, one round at a time (Algorithm 1). Every engine that takes single steps calls these."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.core import random
from bib_jax.core.arms import add_at, value_at
from bib_jax.core.compiling import computed_once
from bib_jax.core.estimators import SampleMeans, Total
from bib_jax.core.parts import replace
from bib_jax.core.records import Context, Feedback, Tally
from bib_jax.core.types import Key, Numbers, PerArm, State
from bib_jax.engines.pulls import PackedPulls
from bib_jax.engines.setup import Setup

RECENTRE_EVERY = 1000
"""Also the longest stretch on a CPU, so `PackedPulls` must be able to count this far."""


class Safety(eqx.Module):
    """Sums so far of arm 0's reward and of the shortfall from it, and the worst ratio of the two."""

    default: Total
    shortfall: Total
    worst_loss: Array

    def after(self, rewards: PerArm, arm: Array) -> "Safety":
        default = self.default.plus(rewards[0])
        shortfall = self.shortfall.plus(rewards[0] - value_at(rewards, arm))
        loss = jnp.where(shortfall.rounded > 0, shortfall.rounded / default.rounded, 0)
        return Safety(default, shortfall, jnp.maximum(self.worst_loss, loss))


class Run(eqx.Module):
    """What changes from round to round. `reward` and `safety` are None unless they were asked for."""

    environment: State
    agent: State
    pulls: Any
    """Of shape (arms,); or `PackedPulls`, within a stretch of rounds on a CPU."""
    reward: Total | None
    safety: Safety | None


class Epoch(eqx.Module):
    """What changes only at a retraining, and the starts of the run's random streams."""

    context: Context
    streams: tuple[random.Words, ...]

    def key(self, name: random.Stream, position: Numbers) -> Key:
        return random.key_at(self.streams[name], position)


def start(
    setup: Setup, horizon: Numbers, key: Key, *, reward: bool = False, safety: bool = False
) -> tuple[Epoch, Run]:
    """The state before round 1."""
    context = Context.following(setup.instance.problem(horizon * 1.0), setup.plan)
    epoch = Epoch(context, random.streams(key))
    run = Run(
        environment=setup.instance.init(epoch.key(random.Stream.ENVIRONMENT_EPOCH, 0)),
        agent=setup.agent.init(context.problem, epoch.key(random.Stream.AGENT_EPOCH, 0)),
        pulls=jnp.zeros(context.problem.arms, int),
        reward=Total.zero() if reward else None,
        safety=Safety(Total.zero(), Total.zero(), jnp.zeros(())) if safety else None,
    )
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), (epoch, run))


def retraining_granted(setup: Setup, epoch: Epoch, run: Run, round: Array) -> Array:
    """Whether the agent wants to retrain before this round, and the budget allows it."""
    context = epoch.context.at(round)
    return setup.agent.wants_retraining(run.agent, context) & (context.budget_left > 0)


def retrain(setup: Setup, epoch: Epoch, run: Run, round: Array) -> tuple[Epoch, Run]:
    """Retrain before this round."""
    context = epoch.context.at(round).retrained()
    keys = (random.Stream.ENVIRONMENT_EPOCH, random.Stream.AGENT_EPOCH)
    environment_key, agent_key = (epoch.key(name, context.retrainings) for name in keys)
    environment = setup.instance.retrain(run.environment, context, environment_key)
    agent = setup.agent.retrain(run.agent, context, agent_key)
    return replace(epoch, context=context), _changed(setup, run, environment, agent)


def play(setup: Setup, epoch: Epoch, run: Run, round: Array) -> tuple[Run, Feedback]:
    """Play one round."""
    context, instance = epoch.context.at(round), setup.instance
    agent, arm = setup.agent.act(run.agent, context, epoch.key(random.Stream.AGENT_ROUND, round))
    if jnp.shape(arm) != () or not jnp.issubdtype(jnp.result_type(arm), jnp.integer):
        raise ValueError(
            f"{type(setup.agent).__name__}.act must return one integer arm, got {jax.typeof(arm)}"
        )
    arm = computed_once(jnp.asarray(arm, jnp.int32))
    key = epoch.key(random.Stream.ENVIRONMENT_ROUND, round)
    environment, feedback = instance.step(run.environment, context, arm, key)
    agent = setup.agent.update(agent, context, replace(feedback, reward=feedback.observation))
    return replace(
        _changed(setup, run, environment, agent),
        pulls=run.pulls.plus(arm) if isinstance(run.pulls, PackedPulls) else add_at(run.pulls, arm, 1),
        reward=run.reward and run.reward.plus(feedback.reward),
        safety=run.safety and run.safety.after(instance.safety_rewards(run.environment, context), arm),
    ), feedback


def has_sample_means(run: Run) -> bool:
    """Whether `recentre` has anything to do."""
    return any(map(_is_sample_means, jax.tree.leaves(run.agent, is_leaf=_is_sample_means)))


def recentre(run: Run, round: Array) -> Run:
    """After every `RECENTRE_EVERY` rounds, recentre the agent's sample means, for one run or a tile. Doing
    so in each round would make UCB a fifth slower."""

    def recentred() -> State:
        def one(node: Any) -> Any:
            return node.recentred() if _is_sample_means(node) else node

        return jax.tree.map(one, run.agent, is_leaf=_is_sample_means)

    if not has_sample_means(run):
        return run
    return replace(run, agent=lax.cond(round % RECENTRE_EVERY == 0, recentred, lambda: run.agent))


def _is_sample_means(node: Any) -> bool:
    return isinstance(node, SampleMeans)


def regrets(setup: Setup, state: State, tally: Tally) -> tuple[Array, Array]:
    """Choice and delay regret. Choice regret is NaN if the agent ever named an arm that does not exist."""
    choice, delay = setup.instance.regret(state, tally)
    choice = jnp.where(tally.pulls.sum() == tally.round, choice, jnp.nan)
    return choice.astype(float), jnp.asarray(delay, dtype=float)


def _changed(setup: Setup, run: Run, environment: State, agent: State) -> Run:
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
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), new)
