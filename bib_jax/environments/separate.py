"""Arms that are retrained one at a time."""

import jax.numpy as jnp
from jax import Array

from bib_jax.environments.improving import ImprovableArms
from bib_jax.environments.stochastic import ArmState
from bib_jax.model.capabilities.many_rounds import ManyRounds
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.numerics.arms import add_at, one_hot, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar


class Models(ArmState):
    """The arms as they are now, with a deviation for each, and their `pulls`.

    `shortfall` is how much less than its increments the best mean has risen. The last four fields are as of
    the latest retraining, at round `since`: the pulls, the choice regret, and what the shortfall had cost.
    """

    pulls: PerArm
    shortfall: Array
    since: Array
    earlier_pulls: PerArm
    earlier_choice: Array
    earlier_loss: Array

    def choice_regret(self, pulls: PerArm) -> Array:
        return self.earlier_choice + jnp.sum(real(pulls - self.earlier_pulls) * self.gaps)

    def loss_before(self, round: Array) -> Array:
        return self.earlier_loss + self.shortfall * real(round - self.since)


class SeparateModels(ImprovableArms, ManyRounds):
    """Each arm is a model of its own, and a retraining improves only the arm that the agent chooses.

    At retraining j that arm's mean rises by c_j, and its noise's deviation becomes σ s(t̂_j). The benchmark
    gives every retraining to the best arm at once, so it earns μ* + c_1 + … + c_min(t, M) in round t. Choice
    regret is against each round's best arm, and the rest is delay. `Targeted` makes an agent choose.

    Its arguments are those of `ImprovableArms`.

    Examples:
        >>> environment = bib.SeparateModels([1, 0], sigma=0, increments=0.5)
        >>> agent = bib.Targeted(bib.WeightedUCB(), arm="in_turn")
        >>> float(bib.rollout(environment, agent, [1, 2], 10, jax.random.key(0)).delay_regret)
        4.5

    References:
        Tullii, Merlis and Perchet, *Budgeted Improving Bandits*, leave this model open.
    """

    def problem(self, horizon: Scalar) -> Problem:
        return replace(super().problem(horizon), model="separate_models")

    def init(self, key: Key) -> Models:
        arms, pulls, zero = super().init(key), jnp.zeros(self.arms, int), jnp.zeros(())
        deviations = jnp.full(self.arms, arms.deviation)
        return Models(
            arms.best, arms.gaps, arms.offsets, deviations, pulls, zero, pulls[0], pulls, zero, zero
        )

    def retrain(self, state: Models, context: Context, key: Key) -> Models:  # type: ignore[override]
        arm, increment = context.choice, self.increment(context)
        if arm is None or jnp.shape(arm) != () or not jnp.issubdtype(jnp.result_type(arm), jnp.integer):
            raise ValueError(
                "in SeparateModels a retraining goes to one arm; wrap the agent in Targeted, or let its "
                "retraining_choice return that arm"
            )
        is_chosen = one_hot(arm, self.arms)
        shortfall = jnp.where(is_chosen.any(), jnp.minimum(value_at(state.gaps, arm), increment), jnp.nan)
        rise = increment - shortfall
        gaps = jnp.where(is_chosen, state.gaps - shortfall, state.gaps + rise)
        return Models(
            best=state.best + rise,
            gaps=gaps,
            offsets=-gaps,
            deviation=jnp.where(is_chosen, self.deviation(context.last_retraining), state.deviation),
            pulls=state.pulls,
            shortfall=state.shortfall + shortfall,
            since=context.round,
            earlier_pulls=state.pulls,
            earlier_choice=state.choice_regret(state.pulls),
            earlier_loss=state.loss_before(context.round),
        )

    def step(self, state: Models, context: Context, arm: Array, key: Key) -> tuple[Models, Feedback]:  # type: ignore[override]
        deviation = state.deviation if self.feedback == "full" else value_at(state.deviation, arm)
        feedback = super().step(replace(state, deviation=deviation), context, arm, key)[1]
        return self.after_rounds(state, context, arm, jnp.ones((), int)), feedback

    def after_rounds(self, state: Models, context: Context, arm: Array, rounds: Array) -> Models:
        return replace(state, pulls=add_at(state.pulls, arm, rounds))

    def regret(self, state: Models, tally: Tally) -> tuple[Array, Array]:  # type: ignore[override]
        delay = super().regret(state, tally)[1] + state.loss_before(tally.round + 1)
        return state.choice_regret(tally.pulls), delay

    def gaps(self, state: ArmState) -> PerArm:
        return real(state.gaps)
