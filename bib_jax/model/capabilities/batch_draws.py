"""What a leap needs in order to play a whole batch with one draw for each arm."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.model.capabilities.declarations import defining_class, is_built_in, overridden
from bib_jax.model.capabilities.information_clock import why_no_clock
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics import random, tails
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar


class Mixture(eqx.Module):
    """The rounds of a leap that played each arm so many times, in a random order. It stands for a `Stretch`.

    Attributes:
        pulls: shape (arms,).
        words: those of the key that decides the order.
        log_ratios: as in `Stretch`.
    """

    pulls: PerArm
    words: random.Words
    log_ratios: Array | None = None

    @classmethod
    def none(cls, arms: int) -> Self:
        return cls(jnp.zeros(arms), (jnp.uint32(0), jnp.uint32(0)))

    def pulls_without_last(self, rounds: Scalar) -> PerArm:
        """Each arm's pulls if the last `rounds` rounds are left out.

        Give each pull a uniform random time, and halve the interval that holds the cut until it is clear.
        Each half has its own key, so the answers for different cuts belong to one order.
        """

        def halve(state: tuple[Key, PerArm, PerArm, Array]) -> tuple[Key, PerArm, PerArm, Array]:
            key, dropped, doubtful, still_to_drop = state
            later = jax.random.binomial(random.branch(key, 0), doubtful, 0.5, dtype=float)
            drops_all = later.sum() <= still_to_drop
            gone = jnp.where(drops_all, later, 0)
            doubtful = jnp.where(drops_all, doubtful - later, later)
            return random.fold(key, drops_all), dropped + gone, doubtful, still_to_drop - gone.sum()

        first = random.key_from(self.words), 0 * self.pulls, self.pulls, real(rounds)
        return (
            self.pulls - lax.while_loop(lambda state: (state[3] > 0) & (state[2].sum() > 0), halve, first)[1]
        )


def multinomial(key: Key, rounds: Array, chances: PerArm) -> PerArm:
    """Each arm's pulls in so many rounds."""
    from_here_on = jnp.cumsum(chances[::-1])[::-1]
    shares = jnp.where(from_here_on > 0, jnp.minimum(chances / from_here_on, 1), 0)

    def one_arm(left: Array, arm: tuple[Key, Array]) -> tuple[Array, Array]:
        pulls = jax.random.binomial(arm[0], left, arm[1], dtype=float)
        return left - pulls, pulls

    last, others = lax.scan(one_arm, real(rounds), (jax.random.split(key, len(chances) - 1), shares[:-1]))
    return jnp.append(others, last)


def means_of_batch(lookahead: Any, pulls: PerArm, key: Key) -> tuple[Feedback, Array | None]:
    """The feedback of so many pulls of each arm, averaged; and if runs are tilted, the batch's log ratios."""
    problem, log_ratios = lookahead.context.problem, None
    rounds = jnp.full_like(pulls, pulls.sum()) if problem.feedback == "full" else pulls
    if lookahead.tilt is None:
        means = _drawn_means(lookahead, rounds, key)
    else:
        means, log_ratios = _tilted_means(lookahead, real(rounds), key)
    return replace(Feedback.full(jnp.int32(0), means), seen=rounds > 0, rounds=rounds.astype(int)), log_ratios


def _drawn_means(lookahead: Any, rounds: PerArm, key: Key) -> PerArm:
    if lookahead.context.problem.feedback == "full":
        return lookahead.mean_of_rounds(jnp.int32(0), rounds[0], key).observations
    arms = (
        jnp.arange(len(rounds), dtype=jnp.int32),
        jnp.maximum(rounds, 1),
        jax.random.split(key, len(rounds)),
    )
    return lax.map(lambda arm: lookahead.mean_of_rounds(*arm).observation, arms)


def _tilted_means(lookahead: Any, rounds: PerArm, key: Key) -> tuple[PerArm, Array]:
    """Single pulls are left alone, since they cannot mislead much, and would only add noise to the weight."""
    context: Context = lookahead.context
    truth = real(lookahead.environment.safety_rewards(lookahead.state, context))
    luck, counted = random.uniform(random.branch(key, 1), truth.shape), rounds > 1
    if context.problem.noise == "bernoulli":
        truth = jnp.clip(truth, 0, 1)
        rates = jnp.where(counted, tails.shifted(truth, rounds, lookahead.tilt, luck), truth)
        arms = jax.random.split(key, len(rounds)), rounds, rates
        successes = lax.map(lambda arm: jax.random.binomial(arm[0], arm[1], arm[2], dtype=float), arms)
        return successes / jnp.maximum(rounds, 1), tails.binomial_log_ratios(
            successes, truth, rounds, counted
        )
    counted &= context.problem.sigma > 0
    errors = _drawn_means(lookahead, rounds, key) - truth
    errors *= jnp.where(counted, tails.widened(lookahead.tilt, luck), 1)
    noise = errors * jnp.sqrt(rounds / context.problem.variances(context.last_retraining).noise)
    return truth + errors, tails.normal_log_ratios(noise, counted)


def why_law_is_unknown(environment: Any, problem: Problem) -> str | None:
    """None if each round's reward is the arm's known mean plus Gaussian noise, or is a Bernoulli draw."""
    if not overridden(type(environment), Environment, ["safety_rewards"]):
        return f"{type(environment).__name__} does not give its means, as safety_rewards"
    if problem.biased:
        return "the observations have a bias"
    if problem.noise == "bernoulli" and not (problem.fixed_gaps and problem.payoff is None):
        return "the arms' rates may change"
    if reason := problem.noise != "bernoulli" and why_no_clock(environment):
        return reason
    is_trusted = is_built_in(defining_class(type(environment), "safety_rewards")) or is_traced(
        environment, problem
    )
    if is_trusted or _pays_its_safety_rewards(environment, problem):
        return None
    return f"the safety_rewards of {type(environment).__name__} are not its means"


def _pays_its_safety_rewards(environment: Any, problem: Problem) -> bool:
    """For an environment with `ManyRounds`. A mean of 10⁶ rounds is within 0.01 deviations of the truth."""
    with jax.ensure_compile_time_eval():
        key, context = jax.random.key(0), Context.start(problem)
        state = environment.init(key)
        draw = jax.vmap(
            lambda arm: environment.mean_of_rounds(state, context, arm, real(1e6), key).observation
        )
        errors = draw(jnp.arange(problem.arms)) - real(environment.safety_rewards(state, context))
        return bool(jnp.abs(errors).max() <= 0.01 * (1 if problem.noise == "bernoulli" else problem.sigma))
