"""Conservative UCB, and the two baselines of its paper. Arm 0 is the default."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.agents import safety
from bib_jax.agents.index import IndexAgent, ScaledAgent
from bib_jax.core import checks
from bib_jax.core.arms import argmax, one_hot, value_at
from bib_jax.core.compiling import computed_once
from bib_jax.core.estimators import SampleMeans
from bib_jax.core.parts import field
from bib_jax.core.protocols import Environment
from bib_jax.core.records import Context, Feedback, Problem
from bib_jax.core.types import Key, Numbers, PerArm
from bib_jax.theory.radii import CONFIDENCES, confidence_function


class Intervals(eqx.Module):
    """Each arm's samples and the half-width of its interval, infinite until it is played."""

    samples: SampleMeans
    widths: PerArm


class _IntervalAgent(ScaledAgent):
    """Keeps the interval mean ± noise_scale · √(ψ(T_i)/T_i) for each arm, from its own pulls only."""

    default_mean: eqx.AbstractVar[Numbers]  # type: ignore[misc]
    delta: eqx.AbstractVar[Numbers]  # type: ignore[misc]
    confidence: str = field(checks.choice, CONFIDENCES, default="default", static=True, kw_only=True)

    def psi(self, pulls: Numbers, problem: Problem) -> Array:
        return confidence_function(
            pulls, problem.arms, safety.failure_probability(self.delta, problem), self.confidence
        )

    def init(self, problem: Problem, key: Key) -> Intervals:
        return Intervals(SampleMeans.empty(problem.arms), jnp.full(problem.arms, jnp.inf))

    def update(self, state: Intervals, context: Context, feedback: Feedback) -> Intervals:
        feedback = feedback.played_only()
        samples = state.samples.update(feedback)
        pulls = value_at(samples.counts, feedback.arm)
        width = self.scale(context.problem) * jnp.sqrt(self.psi(pulls, context.problem) / pulls)
        return Intervals(samples, jnp.where(feedback.seen, width, state.widths))

    def upper(self, state: Intervals) -> PerArm:
        """θ, with θ₀ = μ₀ if that is known."""
        upper = state.samples.means + state.widths
        if self.default_mean is None:
            return upper
        return jnp.where(one_hot(jnp.int32(0), len(upper)), self.default_mean, upper)


class ConservativeUCB(_IntervalAgent):
    """Conservative UCB (Theorems 2 and 5): play the UCB arm J only if, by the lower bounds λ,
    Σ_{i≥1} T_i λ_i + λ_J + (T₀ − (1 − a)t) θ₀ ≥ 0; otherwise play arm 0.

    With probability 1 − δ it then keeps Σ_{s≤t} μ_{I_s} ≥ (1 − a) μ₀ t at every t. Means must be at least
    0. Its plain sample means are not valid under increments or bias: there, use `ConservativeGuard`.

    Args:
        allowed_loss: a, in (0, 1].
        default_mean: μ₀; without it, arm 0 gets an interval too.
        delta: δ; by default 1/T.
        confidence: `"default"` or `"simple"`; see `theory.confidence_function`.
        in_expectation: keep the constraint in expectation instead, by δ = 1/T and a′ = (a − δ)/(1 − δ).
        noise_scale: multiplies the widths; by default σ, or φ under decreasing biases.
    """

    allowed_loss: Numbers = safety.share_field()
    default_mean: Numbers = safety.positive_field(default=None)
    delta: Numbers = safety.share_field(default=None)
    in_expectation: bool = field(checks.flag, default=False, static=True, kw_only=True)

    def validate(self) -> None:
        if self.in_expectation and self.delta is not None:
            checks.refuse("delta", self.delta, "left out with in_expectation, which sets it to 1/horizon")

    def check(self, environment: Environment, problem: Problem) -> None:
        safety.check_means_are_nonnegative(self, environment)

    def act(self, state: Intervals, context: Context, key: Key) -> tuple[Intervals, Array]:
        allowed = self.allowed_loss
        if self.in_expectation:
            horizon = context.problem.horizon
            allowed = jnp.maximum(allowed * horizon - 1, 0) / jnp.maximum(horizon - 1, 1)
        upper, lower = self.upper(state), jnp.maximum(state.samples.means - state.widths, 0)
        arm = computed_once(argmax(upper, key))
        safe = safety.is_safe(state.samples.counts, arm, lower, upper[0], allowed, context.round)
        return state, jnp.where(safe | (arm == len(upper)), arm, 0)


class BudgetFirst(_IntervalAgent):
    """Save up, then explore: play arm 0 for ⌈√(TKψ(T))/(aμ₀)⌉ rounds (one round if a = 1), then play
    Conservative UCB's index with no test. The arguments are `ConservativeUCB`'s.

    Increments mislead its plain sample means: see `Restart`.
    """

    allowed_loss: Numbers = safety.share_field()
    default_mean: Numbers = safety.positive_field()
    delta: Numbers = safety.share_field(default=None, kw_only=True)

    def act(self, state: Intervals, context: Context, key: Key) -> tuple[Intervals, Array]:
        problem = context.problem
        worst_regret = jnp.sqrt(problem.horizon * (problem.arms - 1) * self.psi(problem.horizon, problem))
        saving = jnp.where(self.allowed_loss < 1, worst_regret / (self.allowed_loss * self.default_mean), 1)
        return state, jnp.where(context.round - 1 < saving, 0, argmax(self.upper(state), key))


class UnbalancedMOSS(IndexAgent):
    """Unbalanced MOSS (Lattimore, 2015), which favours arm 0 but aims at the constraint only at T.

    The index is mean + noise_scale · √((4/T_i) log max(1, T²/(B_i² T_i))), with B₀ = TK/B₁ and
    B_i = √((K+1)T) + (K+1)/(aμ₀) for i ≥ 1. Increments mislead its plain sample means: see `Restart`.
    """

    allowed_loss: Numbers = safety.share_field()
    default_mean: Numbers = safety.positive_field()

    def index(self, state: SampleMeans, context: Context, key: Key) -> PerArm:
        arms, horizon = context.problem.arms, context.problem.horizon
        others = jnp.sqrt(arms * horizon) + arms / (self.allowed_loss * self.default_mean)
        bounds = jnp.where(one_hot(jnp.int32(0), arms), horizon * max(arms - 1, 1) / others, others)
        rarity = jnp.log(jnp.maximum(1, (horizon / bounds) ** 2 / jnp.maximum(state.counts, 1)))
        return state.upper(self.scale(context.problem) * jnp.sqrt(4 * rarity))
