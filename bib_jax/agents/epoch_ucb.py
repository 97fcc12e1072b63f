"""An index that imitates the best possible agent's boundary, for any number of arms."""

import jax.numpy as jnp

from bib_jax.agents.weighted import Estimates, WeightedAgent
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.context import Context
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Key, PerArm, Scalar


class EpochUCB(WeightedAgent):
    """A weighted agent that explores only as much as the rest of the epoch can pay back.

    After the next retraining the noise is smaller, so exploring is cheaper then. It plays the largest

        m_i + √(bonus · log(1 + L/(payback · K I_i v)) / I_i).

    m_i is `WeightedAgent`'s estimate, I_i is its information, and v is this epoch's noise variance. L is the
    number of rounds left in this epoch. A round of a later epoch j counts too, with the weight (v_j/v)². The
    form was read from `best_possible`'s agent. It has no proof.

    Args:
        bonus: how much to explore.
        payback: how many rounds must be left, for each pull that an arm has had, before exploring it pays.
        sigma, phi, alpha: as for `WeightedAgent`.

    Examples:
        >>> environment = bib.ImprovableArms([0.1, 0.9], increments=1.0)
        >>> int(bib.rollout(environment, bib.EpochUCB(), [20], 200, jax.random.key(0)).pulls.argmax())
        1
    """

    bonus: Scalar = field(checks.number, 0, default=4.0)
    payback: Scalar = field(checks.number, 0, above=True, default=10.0)

    def validate(self) -> None:
        if self.measure_noise:
            raise ValueError("EpochUCB looks ahead to later epochs, so it needs α; use WeightedMOSS instead")

    def index(self, estimates: Estimates, context: Context, key: Key) -> PerArm:
        profile, edges = self.believed(context.problem).profile, real(context.plan.edges)
        rounds_left = jnp.diff(jnp.maximum(edges, real(context.round)))
        is_later = jnp.arange(len(rounds_left)) > context.retrainings
        shrinking = jnp.fmin(profile(edges[:-1]) / profile(context.last_retraining), 1)
        left = 1 + jnp.sum(rounds_left * jnp.where(is_later, shrinking**4, 1))
        rarity = jnp.log1p(left / (self.payback * context.problem.arms * estimates.pulls))
        return estimates.means + estimates.deviations * jnp.sqrt(self.bonus * rarity)
