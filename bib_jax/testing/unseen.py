"""An agent must learn only from what its feedback marks as seen."""

import warnings
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.memory.estimators import is_sample_means
from bib_jax.model.metrics import Round
from bib_jax.model.protocols import Agent
from bib_jax.numerics.trees import as_arrays, replace
from bib_jax.numerics.types import State
from bib_jax.testing.contract import clause, numbers

_PROMISE = "it must learn only from what `feedback.seen` marks"


def check_unseen(agent: Agent, visited: list[Round]) -> None:
    """`visited` has each round of a run."""
    with clause(_PROMISE):
        _check_hidden_values(agent, visited, hide_played_arm=False)
    try:
        with clause(_PROMISE):
            _check_hidden_values(agent, visited, hide_played_arm=True)
    except AssertionError:
        hides_rounds = not all(played.feedback.is_seen for played in visited)
        if hides_rounds or not agent.traits.needs_prompt_feedback:
            raise
        warnings.warn(
            f"{type(agent).__name__} learns from the played arm even if `feedback.is_seen` is false, so it "
            "would be wrong in an environment that hides some rounds",
            stacklevel=3,
        )


def _check_hidden_values(agent: Agent, visited: list[Round], hide_played_arm: bool) -> None:
    """Give the agent a run's rows with some arms hidden, twice, and with other hidden values each time."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *visited)

    def after_rows(hidden_value: Array) -> State:
        def learn(state: State, played: Round) -> tuple[State, None]:
            context, row = played.context, played.feedback
            seen = (row.played_only().seen | row.seen & (context.round % 2 == 0)) & (not hide_played_arm)
            row = replace(row, seen=seen, observations=jnp.where(seen, row.observations, hidden_value))
            if hide_played_arm:
                row = replace(row, observation=hidden_value)
            acted = agent.act(state, context, jax.random.key(0))[0]
            return as_arrays(agent.update(acted, context, row.as_observed())), None

        return lax.scan(learn, visited[0].agent_state_before, stacked)[0]

    states = jax.jit(jax.vmap(after_rows))(jnp.array([0.125, 0.875]))
    first, second = ([np.asarray(leaf[index], float) for leaf in numbers(states)] for index in range(2))
    chex.assert_trees_all_close(first, second, custom_message="Its state depends on a value that was hidden.")
    if hide_played_arm:
        before, after = (_counted(state) for state in (visited[0].agent_state_before, states))
        assert after <= before, "it has counted observations in rounds that showed nothing"


def _counted(state: Any) -> float:
    """The most observations in any of a state's `SampleMeans`."""
    samples = filter(is_sample_means, jax.tree.leaves(state, is_leaf=is_sample_means))
    return max((float(one.counts.max()) for one in samples), default=0.0)
