"""Safety on realised rewards, for any learner."""

import jax.numpy as jnp
from jax import Array

from bib_jax.agents import safety
from bib_jax.agents.gate import Gate
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.sums import Total
from bib_jax.numerics.types import Scalar


class SafePlay(Gate):
    """Keeps any learner's realised rewards close to the default arm's, even against an adversary.

    It lets the learner play round t only if the rewards so far sum to at least (1 − a) μ₀ t, and otherwise
    plays arm 0. If rewards lie in [0, 1] and arm 0 pays exactly μ₀, they then never fall below that line.

    Args:
        inner: any learner, such as `Exp3IX()`. It is paused while arm 0 is played for it.
        allowed_loss: a, in (0, 1].
        default_mean: μ₀, in (0, 1].
        check_promise: as for `ConservativeUCB`.

    Examples:
        >>> table, agent = bib.RewardTable([[0.5, 0.0]] * 100), bib.SafePlay(bib.Exp3IX(), 0.1, 0.5)
        >>> int(bib.rollout(table, agent, None, 100, jax.random.key(0)).pulls[1]) <= 10
        True

    References:
        Wu, Shariff, Lattimore and Szepesvári, *Conservative Bandits*, 2016, Theorem 7.
    """

    allowed_loss: Scalar = safety.share_field()
    default_mean: Scalar = safety.share_field()
    check_promise: bool = safety.opt_out_field()

    def check(self, environment: Environment, problem: Problem) -> None:
        safety.check_rewards_are_in_unit_range(self, environment)
        super().check(environment, problem)
        sizes = problem.sigma, problem.phi, problem.increment_bound
        varies = not problem.fixed_rewards and (
            problem.noise == "bernoulli" or is_traced(sizes) or max(sizes) > 0
        )
        noise = (
            "arm 0 must pay exactly default_mean, but its rewards vary; use ConservativeGuard"
            if varies
            else None
        )
        safety.check_promise(self, safety.why_default_is_false(self.default_mean, environment), noise)

    def open_ledger(self, problem: Problem) -> Total:
        return Total.zero()

    def permits(self, ledger: Total, context: Context, arm: Array) -> Array:
        return ledger.value <= (safety.allowance(self.allowed_loss, context.round) - 1) * self.default_mean

    def record(self, ledger: Total, feedback: Feedback) -> Total:
        unseen = jnp.where(feedback.arm == 0, self.default_mean, 0)  # The least that the round can have paid.
        return ledger.plus(self.default_mean - jnp.where(feedback.is_seen, feedback.observation, unseen))
