"""Safety for the means round any agent, which is in neither paper."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents import safety
from bib_jax.agents.evidence import BoundedEvidence, SubgaussianEvidence, has_bounded_evidence
from bib_jax.agents.gate import Gate, GateState
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics.arms import add_at, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar


class Ledger(eqx.Module):
    """The `pulls` that have been made, and the `evidence` from those whose feedback has arrived."""

    pulls: PerArm
    evidence: BoundedEvidence | SubgaussianEvidence


class ConservativeGuard(Gate, AveragedFeedback):
    """Keeps any agent within an allowed loss of always playing arm 0 under the same retrainings.

    It makes `ConservativeUCB`'s test on the arm J that the inner agent picks, with a lower bound λ_i on each
    mean. On Bernoulli arms its bounds are those for rewards in [0, 1], which are narrow for rare rewards.
    Otherwise they come from the `WeightedEstimator`, so they account for a bias, and for increments of up to
    c̄. It also lets J be played if one of these tests passes:

    - With no bias and no increments, it bounds the total of all the rounds off arm 0 at once, in place of
      Σ_{i≥1} T_i λ_i. That pays for one confidence radius, and not for one for each arm.
    - On improvable arms, it tests Σ_{i≥1} T_i d_i + d_J + a t λ₀ ≥ 0. Here d_i is a lower bound on μ_i − μ₀,
      from comparisons within an epoch, where increments cancel. This is checked by simulation, not proved.

    Inside `Delayed`, a pull counts when it is made, and is worth its λ_i until its feedback arrives.

    Args:
        inner: any agent. It is paused while the guard plays arm 0.
        allowed_loss: a, in (0, 1].
        default_mean: arm 0's initial mean, if known. All initial means must be at least 0.
        delta: δ; by default 1/T.
        check_promise: as for `ConservativeUCB`.

    Examples:
        >>> environment = bib.DecreasingBiases([0.5, 0.1], phi=0.1)
        >>> agent = bib.ConservativeGuard(bib.UCB(), allowed_loss=0.1, default_mean=0.5)
        >>> int(bib.rollout(environment, agent, [20], 100, jax.random.key(0)).pulls[1]) <= 12
        True
    """

    allowed_loss: Scalar = safety.share_field()
    default_mean: Scalar | None = safety.positive_field(default=None)
    delta: Scalar | None = safety.share_field(default=None)
    check_promise: bool = safety.opt_out_field()

    def check(self, environment: Environment, problem: Problem) -> None:
        scale = None if has_bounded_evidence(problem) else problem.noise_scale
        safety.check_promise(self, safety.why_intervals_fail(scale, environment, problem))
        safety.check_means_are_nonnegative(self, environment)
        safety.check_promise(self, safety.why_default_is_false(self.default_mean, environment))
        if scale is None:
            safety.check_rewards_are_in_unit_range(self, environment, problem.payoff)
        super().check(environment, problem)

    def open_ledger(self, problem: Problem) -> Ledger:
        kind = BoundedEvidence if has_bounded_evidence(problem) else SubgaussianEvidence
        return Ledger(jnp.zeros(problem.arms, int), kind.empty(problem))

    def count(self, ledger: Ledger, arm: Array, rounds: int | Array, free: Array) -> Ledger:
        return replace(ledger, pulls=add_at(ledger.pulls, arm, rounds))

    def record(self, ledger: Ledger, problem: Problem, feedback: Feedback, free: Array) -> Ledger:
        delta = safety.failure_probability(self.delta, problem)
        return replace(ledger, evidence=ledger.evidence.including(feedback, problem, delta))

    def retrain(self, state: GateState, context: Context, key: Key) -> GateState:
        ledger = replace(state.ledger, evidence=state.ledger.evidence.next_epoch(context))
        return replace(super().retrain(state, context, key), ledger=ledger)

    def start_hold(
        self, state: GateState, context: Context, lengths: PerArm, key: Key
    ) -> tuple[GateState, Array]:
        acted, arm = super().start_hold(state, context, lengths, key)
        arm = jnp.asarray(arm, jnp.int32)
        return state.gated(self.permits(state.ledger, context, arm, value_at(lengths, arm)), acted, arm)

    def permits(self, ledger: Ledger, context: Context, arm: Array, rounds: Array | None = None) -> Array:
        evidence, problem = ledger.evidence, context.problem
        bounds = evidence.bounds(problem, safety.failure_probability(self.delta, problem))
        lower, default_lower, default_upper = bounds.lower, bounds.lower[0], bounds.default_upper
        if self.default_mean is not None:
            default_lower = default_upper = jnp.asarray(self.default_mean)
        # By how much the one bound on all the exploring exceeds the sum of the arms' own bounds.
        credit = jnp.maximum(bounds.explored - jnp.sum(real(evidence.exploration.pulls) * lower), 0)

        def test(pulls: PerArm, round: Array) -> Array:
            safe = safety.is_safe(pulls, arm, lower, default_upper, self.allowed_loss, round, credit)
            if bounds.margins is not None:
                margins = jnp.maximum(bounds.margins, lower - default_upper)
                allowance = safety.allowance(self.allowed_loss, round)
                safe |= safety.is_affordable(pulls, arm, margins, allowance, default_lower)
            return safe

        return safety.throughout(test, ledger.pulls, arm, context.round, rounds) | (arm == 0)
