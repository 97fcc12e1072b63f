"""Safety under retraining, which is in neither paper: Conservative UCB's test on the weighted estimator."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.agents import safety
from bib_jax.agents.gate import Gate, GateState
from bib_jax.memory.estimators import Pooled, WeightedEstimator
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics.arms import add_at, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.theory.radii import tight_radius


class Evidence(eqx.Module):
    """What the guard knows of each arm's initial mean.

    Increments inflate `estimator` by at most `inflation`, which is j · c̄ in epoch j. They cancel in
    `differences`, the estimates of μ_i − μ₀. Those two hold closed epochs only.
    """

    pulls: PerArm
    estimator: WeightedEstimator
    inflation: Pooled
    differences: Pooled
    increments: Array

    def all_inflation(self) -> Pooled:
        estimator = self.estimator
        return self.inflation.including(
            self.increments, estimator.variances.information(estimator.epoch.counts)
        )

    def all_differences(self) -> Pooled:
        """An epoch's difference of means has information 1/(σ² s² (1/N_i + 1/N₀))."""
        counts, means = real(self.estimator.epoch.counts), self.estimator.epoch.means
        paired = counts * counts[0] / jnp.maximum(counts + counts[0], 1)
        return self.differences.including(means - means[0], paired / self.estimator.variances.noise)

    def next_epoch(self, context: Context) -> Self:
        estimator = self.estimator.next_epoch(context.problem.standard_variances(context.last_retraining))
        increments = self.increments + context.problem.increment_bound
        return type(self)(self.pulls, estimator, self.all_inflation(), self.all_differences(), increments)


class ConservativeGuard(Gate, AveragedFeedback):
    """Keeps any agent within an allowed loss of always playing arm 0 under the same retrainings.

    It makes `ConservativeUCB`'s test on the arm J that the inner agent picks. Its bounds come from the
    `WeightedEstimator`, with the radius √(2 log(2(K+1)T/δ)/I), so they account for a bias. They also allow
    for increments of up to c̄, and then they never get narrow. So the guard also lets J be played if Σ_{i≥1}
    T_i d_i + d_J + a t λ₀ ≥ 0. Here d_i is a lower bound on μ_i − μ₀, from comparisons within an epoch, where
    increments cancel. That second test is checked by simulation, not proved.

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
        safety.check_means_are_nonnegative(self, environment)
        noise = safety.why_intervals_fail(problem.noise_scale, environment, problem)
        safety.check_promise(self, noise, safety.why_default_is_false(self.default_mean, environment))
        super().check(environment, problem)

    def open_ledger(self, problem: Problem) -> Evidence:
        estimator = WeightedEstimator.empty(problem.arms, problem.standard_variances(0))
        return Evidence(
            jnp.zeros(problem.arms, int), estimator, estimator.past, estimator.past, jnp.zeros(())
        )

    def record(self, ledger: Evidence, feedback: Feedback) -> Evidence:
        return replace(
            ledger,
            pulls=add_at(ledger.pulls, feedback.arm, feedback.rounds),
            estimator=ledger.estimator.update(feedback),
        )

    def retrain(self, state: GateState, context: Context, key: Key) -> GateState:
        return replace(super().retrain(state, context, key), ledger=state.ledger.next_epoch(context))

    def start_hold(
        self, state: GateState, context: Context, lengths: PerArm, key: Key
    ) -> tuple[GateState, Array]:
        acted, arm = super().start_hold(state, context, lengths, key)
        arm = jnp.asarray(arm, jnp.int32)
        return state.gated(self.permits(state.ledger, context, arm, value_at(lengths, arm)), acted, arm)

    def permits(self, ledger: Evidence, context: Context, arm: Array, rounds: Array | None = None) -> Array:
        problem = context.problem
        # Information is in the standard unit, and bounds are in that of the rewards.
        rho = problem.unit * tight_radius(problem, -jnp.log(safety.failure_probability(self.delta, problem)))

        pooled = ledger.estimator.pooled
        radius = rho * lax.rsqrt(pooled.information)
        inflation = ledger.all_inflation().estimate if problem.means_rise else 0.0
        lower = jnp.maximum(pooled.estimate - inflation - radius, 0)
        default_lower, default_upper = lower[0], (pooled.estimate + radius)[0]
        if self.default_mean is not None:
            default_lower = default_upper = jnp.asarray(self.default_mean)

        direct = ledger.all_differences()
        margins = jnp.maximum(direct.estimate - rho * lax.rsqrt(direct.information), lower - default_upper)

        def test(pulls: PerArm, round: Array) -> Array:
            safe = safety.is_safe(pulls, arm, lower, default_upper, self.allowed_loss, round)
            if problem.means_rise:
                allowance = safety.allowance(self.allowed_loss, round)
                safe |= safety.is_affordable(pulls, arm, margins, allowance, default_lower)
            return safe

        return safety.throughout(test, ledger.pulls, arm, context.round, rounds) | (arm == 0)
