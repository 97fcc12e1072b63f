"""Conservative UCB, and the two baselines of its paper. Arm 0 is the default."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents import safety
from bib_jax.agents.index import IndexAgent, ScaledAgent
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import SampleMeans
from bib_jax.model.capabilities.averaged_feedback import AveragedFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.model.traits import Traits
from bib_jax.numerics.arms import argmax, one_hot, value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Key, PerArm, Scalar
from bib_jax.theory.radii import CONFIDENCES, confidence_function


class Intervals(eqx.Module):
    """Each arm's samples and the half-width of its interval, infinite until it is played."""

    samples: SampleMeans
    widths: PerArm


class _IntervalAgent(ScaledAgent):
    """Keeps the interval mean ± noise_scale · √(ψ(T_i)/T_i) for each arm, from its own pulls only."""

    default_mean: eqx.AbstractVar[Scalar | None]  # type: ignore[misc]
    delta: eqx.AbstractVar[Scalar | None]  # type: ignore[misc]
    confidence: str = field(checks.choice, CONFIDENCES, default="default", static=True, kw_only=True)
    check_promise: bool = safety.opt_out_field()

    @property
    def traits(self) -> Traits:
        reason = f"{type(self).__name__} must see each round at once to keep its promise"
        return super().traits.prompt_because(reason).changed(keeps_promise=self.check_promise)

    def check(self, environment: Environment, problem: Problem) -> None:
        safety.check_promise(
            self,
            safety.why_plain_means_fail(problem),
            safety.why_intervals_fail(self.scale(problem), environment, problem),
            safety.why_default_is_false(self.default_mean, environment),
        )

    def psi(self, pulls: Scalar, problem: Problem) -> Array:
        return confidence_function(
            pulls, problem.arms, safety.failure_probability(self.delta, problem), self.confidence
        )

    def init(self, problem: Problem, key: Key) -> Intervals:
        return Intervals(SampleMeans.empty(problem.arms), jnp.full(problem.arms, jnp.inf))

    def update(self, state: Intervals, context: Context, feedback: Feedback) -> Intervals:
        feedback = feedback.played_only()
        pulls = real(value_at(state.samples.counts, feedback.arm) + feedback.rounds)
        width = self.scale(context.problem) * jnp.sqrt(self.psi(pulls, context.problem) / pulls)
        return Intervals(state.samples.update(feedback), jnp.where(feedback.seen, width, state.widths))

    def upper(self, state: Intervals) -> PerArm:
        """θ, with θ₀ = μ₀ if that is known."""
        upper = state.samples.means + state.widths
        if self.default_mean is None:
            return upper
        return jnp.where(one_hot(jnp.int32(0), len(upper)), self.default_mean, upper)


class ConservativeUCB(_IntervalAgent, AveragedFeedback):
    """UCB that explores only as far as it can afford, so as never to fall far below the default arm, 0.

    Arm i has been played T_i times, and its mean lies between the confidence bounds λ_i and θ_i. The agent
    plays the arm J with the largest θ only if Σ_{i≥1} T_i λ_i + λ_J + (T₀ − (1 − a)t) θ₀ ≥ 0, and otherwise
    arm 0.

    With probability 1 − δ it then keeps Σ_{s≤t} μ_{I_s} ≥ (1 − a) μ₀ t at every t. Means must be at least
    0. It refuses increments and bias, which mislead its plain sample means: there, use `ConservativeGuard`.

    Args:
        allowed_loss: a, in (0, 1].
        default_mean: μ₀; without it, arm 0 gets an interval too.
        delta: δ; by default 1/T.
        confidence: `"default"` or `"simple"`; see `theory.confidence_function`.
        in_expectation: keep the constraint in expectation instead, by δ = 1/T and a′ = (a − δ)/(1 − δ).
        noise_scale: multiplies the widths; by default σ, or φ under decreasing biases.
        check_promise: set it to false to run where the promise is void, and study how it fails.

    Examples:
        >>> agent = bib.ConservativeUCB(allowed_loss=0.1, default_mean=0.5)
        >>> bib.rollout(bib.Stationary([0.5, 0.1]), agent, None, 100, jax.random.key(0)).pulls.tolist()
        [90, 10]

    References:
        Wu, Shariff, Lattimore and Szepesvári, *Conservative Bandits*, 2016, Theorems 2 and 5.
    """

    allowed_loss: Scalar = safety.share_field()
    default_mean: Scalar | None = safety.positive_field(default=None)
    delta: Scalar | None = safety.share_field(default=None)
    in_expectation: bool = field(checks.flag, default=False, static=True, kw_only=True)

    def validate(self) -> None:
        if self.in_expectation and self.delta is not None:
            checks.refuse("delta", self.delta, "left out with in_expectation, which sets it to 1/horizon")

    def check(self, environment: Environment, problem: Problem) -> None:
        safety.check_means_are_nonnegative(self, environment)
        super().check(environment, problem)

    def act(self, state: Intervals, context: Context, key: Key) -> tuple[Intervals, Array]:
        return self.start_hold(state, context, None, key)

    def start_hold(
        self, state: Intervals, context: Context, lengths: PerArm | None, key: Key
    ) -> tuple[Intervals, Array]:
        allowed = self.allowed_loss
        if self.in_expectation:
            horizon = context.problem.horizon
            allowed = jnp.maximum(allowed * horizon - 1, 0) / jnp.maximum(horizon - 1, 1)
        upper, lower = self.upper(state), jnp.maximum(state.samples.means - state.widths, 0)
        arm = argmax(upper, key)

        def test(pulls: PerArm, round: Array) -> Array:
            return safety.is_safe(pulls, arm, lower, upper[0], allowed, round)

        rounds = None if lengths is None else value_at(lengths, arm)
        safe = safety.throughout(test, state.samples.counts, arm, context.round, rounds)
        return state, jnp.where(safe | (arm == len(upper)), arm, 0)


class BudgetFirst(_IntervalAgent, AveragedFeedback):
    """A conservative baseline that saves up first, and then explores freely.

    It plays arm 0 for ⌈noise_scale · √(TKψ(T))/(aμ₀)⌉ rounds, or one round if a = 1. Then it plays
    `ConservativeUCB`'s index, with no test. However small the noise, it saves for the K/a rounds that pay for
    one pull of each other arm.

    Args:
        allowed_loss, default_mean, delta, confidence, noise_scale, check_promise: as for `ConservativeUCB`.

    Examples:
        >>> agent = bib.BudgetFirst(allowed_loss=0.1, default_mean=0.5)
        >>> bib.rollout(bib.Stationary([0.5, 0.9]), agent, None, 100, jax.random.key(0)).pulls.tolist()
        [100, 0]

    References:
        Wu, Shariff, Lattimore and Szepesvári, *Conservative Bandits*, 2016.
    """

    allowed_loss: Scalar = safety.share_field()
    default_mean: Scalar = safety.positive_field()
    delta: Scalar | None = safety.share_field(default=None, kw_only=True)

    def act(self, state: Intervals, context: Context, key: Key) -> tuple[Intervals, Array]:
        problem, others = context.problem, context.problem.arms - 1
        widths = self.scale(problem) * jnp.sqrt(problem.horizon * others * self.psi(problem.horizon, problem))
        worst_regret = jnp.maximum(widths, others * self.default_mean)
        saving = jnp.where(self.allowed_loss < 1, worst_regret / (self.allowed_loss * self.default_mean), 1)
        return state, jnp.where(real(context.round - 1) < saving, 0, argmax(self.upper(state), key))


class UnbalancedMOSS(IndexAgent):
    """A conservative baseline that favours arm 0. It aims to meet the constraint only at the horizon.

    The index is mean + noise_scale · √((4/T_i) log max(1, T²/(B_i² T_i))), with B₀ = TK/B₁ and
    B_i = √((K+1)T) + noise_scale · (K+1)/(aμ₀) for i ≥ 1. Increments mislead its plain sample means: see
    `Restart`.

    Args:
        allowed_loss: a, in (0, 1].
        default_mean: μ₀, arm 0's mean.
        noise_scale: multiplies the confidence widths; by default σ, or φ under decreasing biases.

    Examples:
        >>> environment, agent = bib.Stationary([0.1, 0.9], sigma=0.1), bib.UnbalancedMOSS(0.5, 0.1)
        >>> int(bib.rollout(environment, agent, None, 200, jax.random.key(0)).pulls.argmax())
        1

    References:
        Lattimore, *The Pareto regret frontier for bandits*, 2015.
    """

    allowed_loss: Scalar = safety.share_field()
    default_mean: Scalar = safety.positive_field()

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        arms, horizon, scale = context.problem.arms, context.problem.horizon, self.scale(context.problem)
        others = jnp.sqrt(arms * horizon) + scale * arms / (self.allowed_loss * self.default_mean)
        bounds = jnp.where(one_hot(jnp.int32(0), arms), horizon * max(arms - 1, 1) / others, others)
        rarity = jnp.log(jnp.maximum(1, (horizon / bounds) ** 2 / state.divisors))
        return state.upper(scale * jnp.sqrt(4 * rarity))
