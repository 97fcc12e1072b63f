"""The promises of `AveragedFeedback`, checked on the states that a run passes through."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import stats

from bib_jax.agents.hold import Withheld
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.metrics import Round
from bib_jax.numerics import random
from bib_jax.numerics.trees import as_arrays
from bib_jax.numerics.types import Key, State
from bib_jax.simulation.experiment import Setup
from bib_jax.testing import laws
from bib_jax.testing.contract import clause, numbers

_ROUNDS = 7
_WEIGHT = "Count each observation `feedback.rounds` times."


def check_averaging(setup: Setup, visited: list[Round]) -> None:
    """`visited` has each round of a run."""
    agent: Any = setup.agent
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *visited)
    keys = jax.random.split(jax.random.key(0), len(visited))

    def for_each_round(function: Any) -> Any:
        def at_one(played: Round, key: Key) -> Any:
            return function(played.context, played, key)

        return jax.jit(jax.vmap(at_one))(stacked, keys)

    def both_updates(context: Context, played: Round, key: Key) -> Any:
        state, arm = agent.act(played.agent_state_before, context, key)
        return _both_updates(setup, as_arrays(state), played.environment_state_before, context, arm, key)

    with clause("one update for n rounds must equal n updates, as AveragedFeedback promises"):
        updates = jax.tree.map(lambda leaf: np.asarray(leaf, float), for_each_round(both_updates))
        chex.assert_trees_all_close(*updates, rtol=1e-3, atol=1e-4, custom_message=_WEIGHT)

    def both_arms(context: Context, played: Round, key: Key) -> tuple[Array, Array]:
        held = agent.start_hold(played.agent_state_before, context, jnp.ones(context.problem.arms), key)
        return held[1], agent.act(played.agent_state_before, context, key)[1]

    with clause("a hold of one round must start as act does"):
        np.testing.assert_array_equal(*for_each_round(both_arms))

    def chances_and_counts(context: Context, played: Round, key: Key) -> tuple[Array, Array]:
        arms = jax.vmap(lambda key: agent.act(played.agent_state_before, context, key)[1])(
            jax.random.split(key, laws.RUNS)
        )
        return agent.probabilities(played.agent_state_before, context), jnp.bincount(
            arms, length=context.problem.arms
        )

    if agent.probabilities(visited[0].agent_state_before, visited[0].context) is not None:
        chances, counts = map(np.asarray, for_each_round(chances_and_counts))
        with clause("its probabilities must be those with which it acts"):
            np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=1e-3, err_msg="they must sum to 1")
            law = stats.binom(laws.RUNS, np.clip(chances, 0, 1))
            tails = np.minimum(law.cdf(counts), law.sf(counts - 1))
            round, arm = np.unravel_index(tails.argmin(), tails.shape)
            assert tails.min() > laws.FALSE_ALARM / tails.size, (
                f"in round {round + 1} it gives arm {arm} {chances[round, arm]:.3f}, "
                f"but plays it with {counts[round, arm] / laws.RUNS:.3f}"
            )


def _both_updates(
    setup: Setup, state: State, environment: State, context: Context, arm: Array, key: Key
) -> tuple[list[Array], list[Array]]:
    """The numbers in the agent's state after some rounds of `arm`: told one by one, and told at once."""

    def one_round(carry: tuple[State, Withheld], round: Array) -> tuple[tuple[State, Withheld], None]:
        now = context.at(round)
        seen: Feedback = setup.scaled_environment.step(environment, now, arm, random.fold(key, round))[
            1
        ].as_observed()
        return (
            as_arrays(setup.agent.update(carry[0], now, seen)),
            carry[1].including(seen, now.problem),
        ), None

    rounds = context.round + jnp.arange(_ROUNDS)
    (singly, withheld), _ = lax.scan(one_round, (state, Withheld.nothing(context.problem)), rounds)
    at_once = setup.agent.update(state, context.at(rounds[-1]), withheld.averaged(context.problem))
    return numbers(singly), numbers(at_once)
