"""The leaps and the relaxation that `Batched` and `Delayed` have when they are round an `Allocator`."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.agents.allocation.allocator import Allocator, checked_chances, is_users_rule
from bib_jax.agents.allocation.relaxation import BatchRelaxation, has_slopes
from bib_jax.memory.estimators import SampleMeans
from bib_jax.model.capabilities.batch_draws import Mixture, means_of_batch, multinomial, why_law_is_unknown
from bib_jax.model.capabilities.declarations import is_built_in, overridden
from bib_jax.model.capabilities.leaping import Leaping, Lookahead
from bib_jax.model.capabilities.many_rounds import why_no_many_rounds
from bib_jax.model.capabilities.relaxing import Instances, Relaxing
from bib_jax.model.combinations import layers
from bib_jax.model.context import Context
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.model.wrapper import Wrapper
from bib_jax.numerics import random
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.trees import Split, replace
from bib_jax.numerics.types import Key, PerArm

_MOST_ARMS = 64
"""Thompson sampling's chances take time and memory in proportion to the square of the arms."""
_ROUNDS_PER_ARM_TO_PAY = 300


class Draws(eqx.Module):
    """The state between two leaps.

    Attributes:
        frozen: the data that the allocator had at the last retraining.
        live: all the data so far, whether it has arrived or not.
        arrived: under a delay, the data that will have arrived by each retraining, stacked; otherwise None.
        chances: those of this batch.
    """

    frozen: SampleMeans
    live: SampleMeans
    arrived: SampleMeans | None
    chances: PerArm


class OneDraw(Wrapper, Leaping, Relaxing):
    """A batch of n rounds is one multinomial draw of the pulls, and then one draw of each arm's mean.

    With a delay d, the run is also cut d rounds before each retraining, which sees only the data up to its
    cut.
    """

    leap_record: ClassVar[Any] = Mixture
    sample_factor: ClassVar[int] = 32
    relaxation_is_tunable: ClassVar[bool] = True
    relaxation_samples_runs: ClassVar[bool] = True

    @property
    def _allocator(self) -> Allocator:
        return layers(self)[-1]

    def why_not_one_draw(self) -> str | None:
        """None if this is an allocator inside `Batched`, with no other wrapper than `Delayed`."""
        *wrappers, core = layers(self)
        if not (isinstance(core, Allocator) and self.traits.batched):
            return (
                f"{type(self).__name__} plays a batch at once only if it holds an Allocator that is batched"
            )
        for layer in layers(self):
            ours = next(base for base in type(layer).__mro__ if is_built_in(base))
            names = [*layer.round_methods, "accumulate", "fit", "index"]
            names += [] if layer is core and is_users_rule(core) else ["probabilities"]
            if changed := overridden(type(layer), ours, names):
                return f"{type(layer).__name__} overrides {', '.join(changed)}, so a batch is not one draw"
        others = [type(layer).__name__ for layer in wrappers if not isinstance(layer, OneDraw)]
        return f"{others[0]} may change what is played within a batch" if others else None

    def why_no_leaps(self, environment: Any, problem: Problem) -> str | None:
        if not (reason := self.why_not_one_draw()) and problem.arms > _MOST_ARMS:
            reason = None if is_users_rule(self._allocator) else f"its chances need at most {_MOST_ARMS} arms"
        return reason or why_no_many_rounds(environment)

    def leaps_pay_from(self, problem: Problem) -> float:
        return _ROUNDS_PER_ARM_TO_PAY * problem.arms

    def leap_init(self, context: Context, key: Key) -> Draws:
        empty, budget = self._allocator.init(context.problem, key), len(context.retrain_times)
        arrived = jax.tree.map(lambda leaf: jnp.tile(leaf, (budget, 1)), empty)
        chances = checked_chances(self._allocator, empty, context)
        return Draws(empty, empty, arrived if context.problem.delay and budget else None, chances)

    def leap_wants_retraining(self, state: Draws, context: Context) -> Array:
        return context.due

    def retraining_choice(self, state: Any, context: Context, key: Key) -> Any:
        return None if isinstance(state, Draws) else super().retraining_choice(state, context, key)

    def leap_retrain(self, state: Draws, context: Context, key: Key) -> Draws:
        frozen = state.live
        if state.arrived is not None:
            frozen = jax.tree.map(lambda stack: stack[context.retrainings - 1], state.arrived)
        return replace(state, frozen=frozen, chances=checked_chances(self._allocator, frozen, context))

    def leap(self, state: Draws, context: Context, lookahead: Lookahead, key: Key) -> tuple[Draws, Any]:
        rounds, arrived = lookahead.rounds, state.arrived
        if arrived is not None:
            until_cuts = _retraining_rounds(context) - context.problem.delay - context.round
            rounds = jnp.minimum(rounds, jnp.where(until_cuts > 0, until_cuts, rounds).min())
        pulls = multinomial(random.branch(key, 2), rounds, state.chances)
        feedback, log_ratios = means_of_batch(lookahead, pulls, key)
        live = state.live.update(feedback)
        if arrived is not None:
            in_time = (until_cuts > 0)[:, None]
            arrived = jax.tree.map(lambda new, old: jnp.where(in_time, new[None], old), live, arrived)
        pulls = jnp.where(state.chances.sum() > 0, pulls, 0)  # No rounds, after a NaN.
        mixture = Mixture(pulls, random.words_of(random.branch(key, 3)), log_ratios)
        return replace(state, live=live, arrived=arrived), mixture

    def why_no_relaxation(self, environment: Environment, problem: Problem) -> str | None:
        if reason := self.why_no_leaps(environment, problem) or why_law_is_unknown(environment, problem):
            return reason
        if not is_traced(problem.increment_bound) and problem.increment_bound > 0:
            return "increments move the means"
        if is_users_rule(self._allocator) and not is_traced(self, problem):
            with jax.ensure_compile_time_eval():
                if not has_slopes(self._allocator, problem):
                    return (
                        f"the chances of {type(self._allocator).__name__} jump, so they have no useful slope"
                    )
        return None

    def relaxation(self, problem: Problem, instances: Instances) -> BatchRelaxation:
        allocator = self._allocator
        allocator = allocator.with_slopes() if hasattr(allocator, "with_slopes") else allocator
        words = random.words_of(instances.keys[0])
        return BatchRelaxation(Split.of(allocator), instances.means, instances.gaps, words, self.traits.delay)


def _retraining_rounds(context: Context) -> Array:
    """When each planned retraining happens. An earlier one may take the round in which it is due."""
    order = jnp.arange(len(context.retrain_times))
    return lax.cummax(jnp.asarray(context.plan.due[:-1]) - order) + order
