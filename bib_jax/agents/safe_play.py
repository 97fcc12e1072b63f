"""Safety on realised rewards, for any learner."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.agents import safety
from bib_jax.agents.gate import Gate
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Scalar
from bib_jax.theory.sequential import bounded_radius


class Account(eqx.Module):
    """The learner has played `free` rounds, and the feedback of the last `pending` ones has not arrived.

    The other rounds of the learner have paid a total `shortfall` less than μ₀ each. The rounds that were
    forced on a noisy default have paid `forced` in all.
    """

    free: Array
    pending: Array
    shortfall: Total
    forced: Total


class SafePlay(Gate):
    """Keeps any learner's realised rewards close to those of the default arm, 0. Rewards must lie in [0, 1].

    **If arm 0 pays exactly μ₀**, it lets the learner play round t only if the rewards so far sum to at least
    (1 − a) μ₀ t, and otherwise plays arm 0. They then never fall below that line, even against an adversary.

    **On a table whose rows are drawn at random**, arm 0 is noisy. Let R be all the reward so far, D that of
    the forced rounds, and m the number of the others. In those, arm 0 would have earned at most

        U(m) = min(m, m μ₀ + √(v log(v/(10 δ²)))),    with v = m/4 + 10.

    The learner plays if R ≥ (1 − a)(D + U(m + 1)). With probability 1 − δ, the reward is then always at least
    1 − a of what arm 0 would have earned on the same rows. That is proved for `order="random"`, and checked
    by simulation for shuffled rows. A learner that declares `LateFeedback` also learns from the forced
    rounds.

    Inside `Delayed`, a round of the learner counts as paying nothing until its feedback arrives.

    Args:
        inner: any learner, such as `Exp3IX()` or `Refit(Network())`.
        allowed_loss: a, in (0, 1].
        default_mean: μ₀, in (0, 1]. A `ClassificationArms` has it as its `default_mean`.
        delta: δ, for a noisy default; by default 1/T.
        check_promise: as for `ConservativeUCB`.

    Examples:
        >>> table, agent = bib.RewardTable([[0.5, 0.0]] * 100), bib.SafePlay(bib.Exp3IX(), 0.1, 0.5)
        >>> int(bib.rollout(table, agent, None, 100, jax.random.key(0)).pulls[1]) <= 10
        True

    References:
        Wu, Shariff, Lattimore and Szepesvári, *Conservative Bandits*, 2016, Theorem 7, for a fixed default.
    """

    allowed_loss: Scalar = safety.share_field()
    default_mean: Scalar = safety.share_field()
    delta: Scalar | None = safety.share_field(default=None)
    check_promise: bool = safety.opt_out_field()

    def check(self, environment: Environment, problem: Problem) -> None:
        advice = "for a promise about the means, use ConservativeGuard" if problem.fixed_gaps else ""
        is_bounded = np.isfinite(environment.reward_range() or ()).all()
        otherwise = (
            "rescale them" if is_bounded else "no agent keeps a promise on unbounded rewards whose gaps move"
        )
        safety.check_rewards_are_in_unit_range(self, environment, advice=advice or otherwise)
        super().check(environment, problem)
        sizes, noise = (problem.sigma, problem.phi, problem.increment_bound), None
        varies = problem.noise == "bernoulli" or is_traced(sizes) or max(sizes) > 0
        if varies and not (problem.fixed_rewards or problem.rows):
            noise = "arm 0's rewards vary, and this is no table of random rows" + (advice and f"; {advice}")
        # A table's accuracy may be given to three decimals, as long as that error is far inside the radius.
        slack = min(5e-4, 0.1 / float(np.sqrt(problem.horizon))) if problem.rows else 0.0
        safety.check_promise(
            self,
            safety.why_table_is_unsafe(environment, problem),
            noise,
            safety.why_default_is_false(self.default_mean, environment, slack),
        )

    def shares_forced_rounds(self, problem: Problem) -> bool:
        inner = self.inner.traits
        return bool(problem.rows) and not (inner.needs_prompt_feedback or inner.holds or inner.guards)

    def open_ledger(self, problem: Problem) -> Account:
        return Account(jnp.zeros((), int), jnp.zeros((), int), Total.zero(), Total.zero())

    def permits(self, ledger: Account, context: Context, arm: Array) -> Array:
        """It must not look at the arm, which may depend on the round's features."""
        mean, problem = self.default_mean, context.problem
        shortfall = ledger.shortfall.value + real(ledger.pending) * mean
        if not problem.rows:
            return shortfall <= (safety.allowance(self.allowed_loss, context.round) - 1) * mean
        rounds, delta = real(ledger.free + 1), safety.failure_probability(self.delta, problem)
        luck = jnp.minimum(rounds * (1 - mean), bounded_radius(rounds, delta))
        default = ledger.forced.value + rounds * mean + luck
        return shortfall + mean + luck <= safety.allowance(self.allowed_loss, default)

    def count(self, ledger: Account, arm: Array, rounds: int | Array, free: Array) -> Account:
        return replace(ledger, free=ledger.free + free.astype(int), pending=ledger.pending + free.astype(int))

    def record(self, ledger: Account, problem: Problem, feedback: Feedback, free: Array) -> Account:
        ledger, is_noisy = replace(ledger, pending=ledger.pending - free.astype(int)), bool(problem.rows)
        least = jnp.where((feedback.arm == 0) & (not is_noisy), self.default_mean, 0)
        paid, is_forced = jnp.where(feedback.is_seen, feedback.observation, least), ~free & is_noisy
        shortfall = ledger.shortfall.plus(jnp.where(is_forced, 0, self.default_mean - paid))
        return replace(ledger, shortfall=shortfall, forced=ledger.forced.plus(jnp.where(is_forced, paid, 0)))
