"""Sampled regret with an unbiased gradient, for an agent that draws its arm from softmax(logits).

With π_t the probability of the arm that was played in round t, and observations held constant,

    ∇ E[regret] = E[Σ_t ∇ log π_t · (the regret from round t on − a baseline)].

Any baseline that does not depend on the run's own draws keeps that unbiased. Runs come in small groups that
meet the same instance and the same noise, and a run's baseline is the mean of the others in its group.
"""

import math
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.backends.retracing import retraced
from bib_jax.model.capabilities.policy import Policy
from bib_jax.model.context import Tally
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.gradients import only_first_order, without_gradient
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key
from bib_jax.simulation import rounds
from bib_jax.simulation.costs import check_memory
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch
from bib_jax.simulation.streams import Stream, stream_starts
from bib_jax.simulation.tiles import Layout

DEFAULT_SAMPLES = 512
_GROUP = 4
_AGENT_STREAMS = (Stream.AGENT_EPOCH, Stream.AGENT_ROUND)
_ONLY_THE_AGENT = (
    "a policy gradient is only in the agent's numbers; smoothed_regret has a gradient in the times"
)


def policy_regret(setup: Setup, horizon: int, key: Key, samples: int) -> Array:
    """The mean regret of `samples` runs, rounded up to whole groups. Pure."""
    layout, own, shared = Layout.split(setup)  # A network's activations are leaves, which `jit` refuses.
    regret = _policy_regret(own, shared, key, layout, horizon, samples)
    regret = without_gradient(regret, replace(setup, agent=None), _ONLY_THE_AGENT)
    return only_first_order(regret, "a policy gradient has no second derivative")


def check_policy_memory(setup: Setup, horizon: int, samples: int) -> None:
    """Refuse a gradient that would not fit in memory. It keeps every run's state in every round."""
    played = jax.eval_shape(lambda: _first(setup, Epoch.first(setup, horizon, jax.random.key(0))))
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(played))
    what = f"a policy gradient over {samples:,} runs of {horizon:,} rounds"
    check_memory(what, size * samples * horizon, "ask for fewer samples or a shorter horizon")


@retraced(static=(3, 4, 5))
def _policy_regret(own: Any, shared: Any, key: Key, layout: Layout, horizon: int, samples: int) -> Array:
    setup, size = layout.join(own, shared), min(_GROUP, samples)

    def member(group: Array, number: Array) -> tuple[Array, Array]:
        epoch = Epoch.first(setup, horizon, random.fold(key, group))
        private = stream_starts(random.fold(random.branch(key, 0), group * size + number))
        # Word by word, so that `vmap` sees that the environment's noise is common to the group.
        streams = tuple(
            [(own if name in _AGENT_STREAMS else common)[name.value] for name in Stream]
            for own, common in zip(private, epoch.streams, strict=True)
        )
        return _run(setup, replace(epoch, streams=streams), horizon)

    runs = jax.vmap(jax.vmap(member, (None, 0)), (0, None))
    log_chances, regrets = runs(jnp.arange(math.ceil(samples / size)), jnp.arange(size))
    return _with_gradient(log_chances, lax.stop_gradient(regrets))


def _first(setup: Setup, epoch: Epoch) -> tuple[Array, Epoch, rounds.Run]:
    return jnp.ones((), int), epoch, rounds.start(setup, epoch)


def _run(setup: Setup, epoch: Epoch, horizon: int) -> tuple[Array, Array]:
    """For each round: the log probability of the arm played, and the regret so far."""

    @jax.checkpoint  # Or else a network's every activation would be kept, in every round.
    def step(carry: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        round, epoch, run = carry
        epoch, run, played = rounds.play_round(setup, epoch, run, round)
        logits = cast(Policy, setup.agent).logits(played.agent_state_before, played.context)
        tally = Tally(round, run.pulls, epoch.context.retrain_times)
        choice, delay = rounds.regrets(setup, run.environment, tally)
        log_chance = value_at(jax.nn.log_softmax(logits), played.feedback.arm).astype(float)
        return (round + 1, epoch, run), (log_chance, choice + delay)

    return lax.scan(step, _first(setup, epoch), length=horizon)[1]


@standard_promotion()
def _with_gradient(log_chances: Array, regrets: Array) -> Array:
    """The mean final regret, from arrays of shape (groups, members, rounds)."""
    final, members = regrets[..., -1:], regrets.shape[1]
    to_come = final - jnp.pad(regrets[..., :-1], ((0, 0), (0, 0), (1, 0)))
    baseline = (to_come.sum(axis=1, keepdims=True) - to_come) / max(members - 1, 1)
    scores = log_chances - lax.stop_gradient(log_chances)
    return final.mean() + (scores * (to_come - baseline)).sum(axis=-1).mean()
