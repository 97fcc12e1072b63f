"""The capability that `Hold` needs: learning from the mean of many rounds, and choosing an arm for them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.model.capabilities.declarations import defining_class, overridden, why_undeclared
from bib_jax.model.capabilities.leaping import Leaping
from bib_jax.model.capabilities.many_rounds import why_no_many_rounds
from bib_jax.model.context import Context
from bib_jax.numerics import random
from bib_jax.numerics.arms import draw_arm
from bib_jax.numerics.types import Key, PerArm, State


class AveragedFeedback(eqx.Module):
    """A capability of agents and of schedule rules: one update for n rounds of an arm equals n updates.

    That update's feedback has the rounds' mean observation, and n as `feedback.rounds`. Its context is that
    of the last round. `SampleMeans` and `WeightedEstimator` read `rounds`, so an agent that keeps only those
    just lists this class among its bases. It then works under `Hold`, at horizons of 10¹².

    A randomised agent must also define `probabilities`. Breaking ties with `argmax` does not count as
    randomising. `testing.check_agent` checks both promises.

    Examples:
        >>> class Optimist(bib.Agent, bib.AveragedFeedback):
        ...     def init(self, problem, key):
        ...         return bib.SampleMeans.empty(problem.arms)
        ...
        ...     def act(self, state, context, key):
        ...         return state, bib.argmax(state.upper(6.0), key)
        ...
        ...     def update(self, state, context, feedback):
        ...         return state.update(feedback)
        >>> bib.simulate(bib.Stationary([0.5, 0.4]), bib.Hold(Optimist()), horizon=10**12, runs=8).engine
        'leap'
    """

    def probabilities(self, state: State, context: Context) -> PerArm | None:
        """The chance that `act` plays each arm, shape (arms,); or None if it does not randomise."""
        return None

    def start_hold(
        self: Any, state: State, context: Context, lengths: PerArm, key: Key
    ) -> tuple[State, Array]:
        """`act`, for an agent whose arm i will then be played for `lengths[i]` rounds.

        By default a randomised agent starts arm i with probability ∝ p_i / lengths[i], so that the arm still
        gets a share p_i of the rounds. Override this to draw from that law without knowing p, or to check
        that a whole hold is affordable. When all lengths are 1 it must be `act`.
        """
        chances = self.probabilities(state, context)
        if chances is None:
            if is_randomised(self, state, context, key):
                raise ValueError(
                    f"{type(self).__name__} draws random numbers when it acts, so under Hold it must define "
                    "probabilities(state, context); without them, long holds would starve the other arms "
                    "(to break ties only, use bib_jax.argmax)"
                )
            return self.act(state, context, key)
        state, arm = self.act(state, context, key)

        def reweighted() -> Array:
            drawn, total = draw_arm(chances / lengths, lambda total: random.uniform(key) * total)
            return jnp.where(total > 0, drawn, len(lengths))  # No arm, after a NaN.

        return state, lax.cond(lengths.min() < lengths.max(), reweighted, lambda: jnp.asarray(arm, jnp.int32))


def why_not_averaging(agent: Any) -> str | None:
    """None if the agent's own class can work under `Hold`; otherwise, what is missing."""
    if reason := why_undeclared(agent, AveragedFeedback):
        leaps = isinstance(agent, Leaping) and not hasattr(agent, "inner")
        return (
            f"{type(agent).__name__} plays many rounds at once by itself, so needs no Hold"
            if leaps
            else reason
        )
    chooser = defining_class(type(agent), "start_hold")
    if chooser is not AveragedFeedback and (changed := overridden(type(agent), chooser, ("act", "index"))):
        return (
            f"{type(agent).__name__} overrides {', '.join(changed)}, so it must also override "
            f"{chooser.__name__}.start_hold"
        )
    return None


def advice_to_hold(environment: Any, agent: Any) -> str:
    """The end of a warning about many single rounds, if `Hold` would make them unnecessary."""
    if agent.traits.needs_single_rounds or why_no_many_rounds(environment):
        return ""
    return "; Hold(agent) has nearly the same regret, and a cost that grows only with log T"


def is_randomised(agent: Any, state: State, context: Context, key: Key) -> bool:
    """Whether `act` draws random numbers, other than to break a tie."""
    return _draws(jax.make_jaxpr(lambda key: agent.act(state, context, key))(key))


def _draws(program: Any) -> bool:
    """Whether a traced program reads the bits of a key, other than to break a tie."""
    return any(
        equation.primitive.name in ("random_bits", "random_unwrap")
        or any(_draws(inner) for inner in jax.tree.leaves(equation.params) if hasattr(inner, "eqns"))
        for equation in program.eqns
        if random.TIE_BREAKING not in str(equation.source_info.name_stack)
    )
