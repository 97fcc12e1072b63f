"""The promises of `LateFeedback`, checked on the states that a run passes through."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from bib_jax.model.combinations import layers
from bib_jax.model.feedback import Feedback
from bib_jax.model.metrics import Round
from bib_jax.numerics.types import State
from bib_jax.testing.contract import clause, numbers

_ORDER = (
    "Does it weigh a reward by its own chance of playing that arm? If it only forgets old feedback, set "
    "`order_matters = True`."
)


def check_late_feedback(agent: Any, visited: list[Round]) -> None:
    """`visited` has each round of a run."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *visited)

    def in_each_round(function: Any) -> list[Any]:
        """The numbers in the two states that `function` makes from the state before the round."""
        pairs = jax.jit(jax.vmap(lambda played: function(played.agent_state_before, played)))(stacked)
        return [[np.asarray(leaf, float) for leaf in numbers(state)] for state in pairs]

    def told(state: State, played: Round, *shifts: int) -> State:
        """After the round's observation, credited to the arms at these distances from the one played."""
        for shift in shifts:
            feedback, arms = played.feedback, played.context.problem.arms
            arm, observation = (feedback.arm + shift) % arms, feedback.observation
            if played.context.problem.feedback == "full":
                feedback = Feedback.full(arm, jnp.roll(feedback.observations, shift))
            else:
                feedback = Feedback.bandit(arm, arms, observation)
            state = agent.update(state, played.context, feedback)
        return state

    def acted(state: State, played: Round) -> tuple[State, State]:
        return agent.act(state, played.context, jax.random.key(0))[0], state

    with clause("act must leave the state as it is, as LateFeedback promises"):
        chex.assert_trees_all_equal(*in_each_round(acted))

    def in_two_steps(state: State, played: Round) -> tuple[State, State]:
        seen, context = played.feedback.as_observed(), played.context
        return agent.fit(agent.accumulate(state, context, seen), context), agent.update(state, context, seen)

    with clause("accumulate and then fit must equal update, as LateFeedback promises"):
        chex.assert_trees_all_close(*in_each_round(in_two_steps), rtol=1e-3, atol=1e-4)

    if visited[0].context.problem.arms == 1:
        return
    with clause("update must read the arm from its feedback, as LateFeedback promises"):
        unmoved, own = in_each_round(lambda state, played: (state, told(state, played, 0)))
        other = in_each_round(lambda state, played: (told(state, played, 1),))[0]
        learns, tells = (not all(map(np.array_equal, own, one)) for one in (unmoved, other))
        assert tells or not learns, "it learns the same from an observation of another arm"

    def in_both_orders(state: State, played: Round) -> tuple[State, State]:
        return told(state, played, 0, 1), told(state, played, 1, 0)

    if not any(one.order_matters for one in layers(agent)):  # type: ignore[attr-defined]
        with clause("the order of its feedback must not matter, as LateFeedback promises"):
            chex.assert_trees_all_close(
                *in_each_round(in_both_orders), rtol=1e-3, atol=1e-4, custom_message=_ORDER
            )
