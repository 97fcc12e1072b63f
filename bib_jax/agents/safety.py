"""The safety constraint Σ_{s≤t} μ_{I_s} ≥ (1 − a) μ₀ t: the test that keeps it, and what it needs."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.information_clock import why_no_clock
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.arms import add_at, one_hot
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.types import PerArm, Scalar


def share_field(**options: Any) -> Any:
    """A number in (0, 1]."""
    return field(checks.number, 0, 1, above=True, **options)


def positive_field(**options: Any) -> Any:
    """A number above 0."""
    return field(checks.number, 0, above=True, **options)


def failure_probability(delta: Scalar | None, problem: Problem) -> Scalar:
    """δ, by default 1/T."""
    return 1 / problem.horizon if delta is None else delta


def allowance(allowed_loss: Scalar, round: Array) -> Array:
    """a · t: how many rounds' worth of the default may be lost by now. It is rounded up by a hair, since
    the test is met exactly at t = 1/a."""
    return allowed_loss * real(round) * (1 + 2 * jnp.finfo(jnp.result_type(float)).eps)


def is_affordable(
    pulls: PerArm, arm: Array, lower: PerArm, rounds: Array, worth: Scalar, credit: Scalar = 0.0
) -> Array:
    """Whether Σ_{i≥1} T_i · lower_i + lower_J + rounds · worth + credit ≥ 0, for J = `arm`, and 0 · ∞ = 0."""
    tried = jnp.where(one_hot(jnp.int32(0), len(pulls)), 0, real(add_at(pulls, arm, 1)))
    return jnp.sum(tried * lower) + jnp.where(rounds == 0, 0, rounds * worth) >= -credit


def is_safe(
    pulls: PerArm,
    arm: Array,
    lower: PerArm,
    default_upper: Scalar,
    allowed_loss: Scalar,
    round: Array,
    credit: Scalar = 0.0,
) -> Array:
    """Conservative UCB's test (equation 14): Σ_{i≥1} T_i λ_i + λ_J + (T₀ − (1 − a)t) θ₀ + credit ≥ 0."""
    surplus = allowance(allowed_loss, round) - real(round - pulls[0])
    return is_affordable(pulls, arm, lower, surplus, default_upper, credit)


def throughout(
    test: Callable[[PerArm, Array], Array], pulls: PerArm, arm: Array, round: Array, rounds: Array | None
) -> Array:
    """Whether `test(pulls, round)` holds in this round, and in the last of a hold of so many `rounds`.

    The true budget is linear in between, so it is then safe there too.
    """
    if rounds is None:
        return test(pulls, round)
    more = rounds.astype(int) - 1
    return test(pulls, round) & test(add_at(pulls, arm, more), round + more)


def check_means_are_nonnegative(agent: Any, environment: Environment) -> None:
    """The test takes 0 as a lower bound on any mean."""
    means = environment.mean_range()
    if agent.check_promise and means and means[0] < 0:
        checks.refuse(
            "the lowest mean", means[0], f"at least 0 for {type(agent).__name__} to keep its promise"
        )


def opt_out_field() -> Any:
    """`check_promise`, which a researcher turns off to study how a promise fails."""
    return field(checks.flag, default=True, static=True, kw_only=True)


def check_promise(agent: Any, *reasons: str | None) -> None:
    """Refuse to run an agent where its promise is void, unless it has opted out."""
    if agent.check_promise and (reason := next(filter(None, reasons), None)):
        raise ValueError(
            f"{type(agent).__name__} cannot keep its promise: {reason}. To study how it fails, pass "
            "check_promise=False"
        )


def why_default_is_false(
    default_mean: Scalar | None, environment: Environment, slack: float = 0.0
) -> str | None:
    """None if arm 0's mean is within `slack` of what the agent is told, as far as can be known."""
    if default_mean is None or is_traced(default_mean) or not (true := environment.default_range()):
        return None
    if all(abs(end - float(default_mean)) <= slack + 1e-6 * default_mean for end in true):
        return None
    mean = f"is {true[0]:.10g}" if true[0] == true[1] else f"varies from {true[0]:g} to {true[1]:g}"
    return f"default_mean is {default_mean:g}, but arm 0's mean {mean}"


def why_table_is_unsafe(environment: Environment, problem: Problem) -> str | None:
    """None unless the rounds are rows in a given order, on which arm 0's reward varies."""
    cause = "the rows come in a given order, so arm 0 may do better for a while than any agent can foresee"
    if problem.rows == "given":
        return f"{cause}; if their order means nothing, pass order='shuffled'"
    default = environment.default_range() if problem.fixed_rewards else None
    return f"arm 0's rewards vary, and {cause}" if default and default[0] != default[1] else None


def why_intervals_fail(noise_scale: Scalar | None, environment: Environment, problem: Problem) -> str | None:
    """None if confidence intervals hold: those for this noise scale, or with None, for bounded rewards."""
    if problem.fixed_rewards or problem.rows:
        advice = "on a table, safety is measured on realised rewards; use SafePlay"
        unsafe = why_table_is_unsafe(environment, problem)
        return f"{unsafe}, and use SafePlay" if problem.rows == "given" else unsafe or advice
    if not problem.fixed_gaps and why_no_clock(environment):
        reason = "its intervals are for arms whose gaps stay the same, and"
        if problem.model == "unknown":
            advice = "if they do, give its Problem model='stationary'"
            return f"{reason} the environment does not promise that ({advice})"
        return f"{reason} these change"
    needed = 0.5 if problem.noise == "bernoulli" else problem.noise_scale
    if noise_scale is not None and not is_traced(noise_scale, needed) and noise_scale < needed * (1 - 1e-6):
        return (
            f"its intervals are for a noise scale of {noise_scale:g}, but the noise needs {needed:g}; "
            "give that as its `noise_scale`"
        )
    return None


def why_plain_means_fail(problem: Problem) -> str | None:
    """None if an arm's sample mean estimates its mean."""
    advice = "its plain sample means are wrong under {}; use ConservativeGuard(UCB(), ...)"
    if problem.biased and (is_traced(problem.sigma) or problem.sigma > 0):
        return advice.format("a bias")
    return (
        advice.format("increments")
        if not is_traced(problem.increment_bound) and problem.increment_bound > 0
        else None
    )


def check_rewards_are_in_unit_range(
    agent: Agent,
    environment: Environment,
    payoff: Scalar | None = None,
    advice: str = "use a RewardTable or noise='bernoulli'",
) -> None:
    """Some guarantees need bounded rewards. With a `payoff`, they are counted as shares of that."""
    rewards, most = environment.reward_range(), 1 if payoff is None else payoff
    if rewards and not is_traced(most) and (rewards[0] < 0 or rewards[1] > most):
        checks.refuse(
            "rewards", list(rewards), f"within [0, {most:g}] for {type(agent).__name__}", f"; {advice}"
        )
