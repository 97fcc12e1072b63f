"""What environments, agents and engines tell each other. Records only ever gain fields."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.core import checks, limits
from bib_jax.core.arms import one_hot, value_at
from bib_jax.core.compiling import computed_once
from bib_jax.core.parts import replace
from bib_jax.core.profiles import PowerLaw, Profile
from bib_jax.core.types import Numbers, PerArm, is_double, is_traced, namespace

FEEDBACKS = ("bandit", "full")


class Variances(eqx.Module):
    """Of an observation in one epoch: the bias, drawn once per arm, and the noise, drawn each round."""

    bias: Array
    noise: Array

    def information(self, pulls: Numbers) -> Array:
        """The inverse variance of the mean of `pulls` observations: N / (N · bias + noise)."""
        return pulls / (pulls * self.bias + self.noise)

    def pulls_for(self, information: Array) -> Array:
        """The inverse of `information`: infinite where the bias puts it out of reach."""
        room = 1 - information * self.bias
        return jnp.where(room > 0, information * self.noise / jnp.where(room > 0, room, 1), jnp.inf)


class Problem(eqx.Module):
    """All that an agent or a schedule may know, which never includes the means.

    `arms`, `budget` and the names are static; the other numbers, `horizon` too, may be traced.
    `model` is `"improvable_arms"`, `"decreasing_biases"`, `"stationary"` or `"reward_table"`.
    `budget` is None until a schedule settles it.
    """

    arms: int = eqx.field(static=True)
    horizon: Numbers
    model: str = eqx.field(static=True, default="stationary")
    feedback: str = eqx.field(static=True, default="bandit")
    noise: str = eqx.field(static=True, default="gaussian")
    budget: int | None = eqx.field(static=True, default=None)
    sigma: Numbers = 1.0
    phi: Numbers = 0.0
    increment_bound: Numbers = 0.0
    profile: Profile = eqx.field(default_factory=lambda: PowerLaw(0.0))

    @property
    def biased(self) -> bool:
        """Whether retraining shrinks a bias, and not the noise."""
        return self.model == "decreasing_biases"

    @property
    def alpha(self) -> Numbers:
        """The profile's exponent, within [0, 1]."""
        exponent = self.profile.exponent(self.horizon)
        xp = namespace(exponent)
        return xp.where(exponent > 1, 1.0, xp.where(exponent < 0, 0.0, exponent))

    @property
    def noise_scale(self) -> Numbers:
        """The deviation of the noise that is drawn each round, before any retraining."""
        return self.phi if self.biased else self.sigma

    def variances(self, last_retraining: Numbers) -> Variances:
        """The variances of the epoch that began at round `last_retraining`."""
        improving = jnp.asarray((self.sigma * self.profile(last_retraining)) ** 2, dtype=float)
        bias, noise = (improving, self.phi**2) if self.biased else (0.0, improving)
        least = 1e-100 if is_double() else 1e-18  # Keeps information finite where there is no noise.
        zero = jnp.zeros_like(improving)
        return Variances(bias + zero, jnp.where(noise > least, noise, least) + zero)


class Plan(eqx.Module):
    """Planned times t̃ for a budget of M: `edges` is (1, t̃₁, …, t̃_M, T), cut at T, and `due` is
    (⌈t̃₁⌉, …, ⌈t̃_M⌉, T + 1), with T + 1 for never."""

    edges: Numbers
    due: Numbers

    @property
    def budget(self) -> int:
        """M, for a single plan."""
        return len(self.due) - 1

    @classmethod
    def of(cls, times: Numbers, budget: int, horizon: Numbers) -> Self:
        """From times of shape (..., at most `budget`)."""
        xp = namespace(times, horizon)
        batch = times.shape[:-1]
        padded = xp.concatenate([times, xp.full((*batch, budget + 1 - times.shape[-1]), np.inf)], axis=-1)
        padded = snapped(xp.minimum(padded, horizon + 1.0))
        edges = xp.concatenate([xp.ones((*batch, 1)), xp.minimum(padded, horizon)], axis=-1)
        due = xp.ceil(padded).astype(int)
        # T + 1 may not survive float32.
        return cls(edges, xp.where(padded >= horizon + 1.0, xp.asarray(horizon).astype(int) + 1, due))


def snapped(times: Numbers) -> Numbers:
    """Times, with those that miss an integer only by rounding put on it, so that `ceil` is safe."""
    xp = namespace(times)
    nearest = xp.round(times)
    return xp.where(xp.abs(times - nearest) <= 1e-13 * times, nearest, times)


def checked_times(value: Any, budget: int | None = None) -> Numbers:
    """Planned times of shape (retrainings,), in order and within the budget."""
    times = checks.array("times", [] if value is None else value, (1,), 1, np.inf)
    if len(times) > limits.MAX_RETRAININGS:
        checks.refuse("the number of times", len(times), f"at most {limits.MAX_RETRAININGS:,}")
    if budget is not None and len(times) > budget:
        checks.refuse("the number of times", len(times), f"at most the environment's budget of {budget}")
    if not is_traced(times) and (times[1:] < times[:-1]).any():
        checks.refuse("times", times, "in increasing order")
    return times


class Context(eqx.Module):
    """Where a run stands.

    `round` counts from 1. `retrainings` have been done, the last at round `last_retraining` (0 if none),
    and `retrain_times`, of shape (budget,), has T + 1 for those to come. `due` says that the plan asks
    for one now.
    """

    problem: Problem
    plan: Plan
    round: Array
    due: Array
    retrainings: Array
    last_retraining: Array
    retrain_times: Array
    next_due: Array
    planned_length: Array
    """t̃_{j+1} − t̃_j, for the current epoch j."""

    @classmethod
    def start(cls, problem: Problem, times: Numbers = None) -> Self:
        """The context of round 1, for planned `times` of shape (retrainings,)."""
        times = checked_times(times, problem.budget)
        budget = len(times) if problem.budget is None else problem.budget
        return cls.following(problem, Plan.of(times, budget, problem.horizon))

    @classmethod
    def following(cls, problem: Problem, plan: Plan) -> Self:
        """The context of round 1, for a plan."""
        plan = Plan(jnp.asarray(plan.edges, dtype=float), jnp.asarray(plan.due, dtype=int))
        zero = jnp.zeros((), int)
        return cls(
            problem=replace(problem, budget=plan.budget),
            plan=plan,
            round=zero + 1,
            due=plan.due[0] <= 1,
            retrainings=zero,
            last_retraining=zero,
            retrain_times=jnp.full(plan.budget, plan.due[-1]),
            next_due=plan.due[0],
            planned_length=plan.edges[1] - plan.edges[0],
        )

    @property
    def budget_left(self) -> Array:
        """How many retrainings are still allowed."""
        return len(self.retrain_times) - self.retrainings

    def at(self, round: Numbers) -> Self:
        """The context of a later round of the same epoch."""
        return replace(self, round=jnp.asarray(round, dtype=int), due=self.next_due <= round)

    def with_clock(self, round: Array) -> Self:
        """The same context with another round number: for a wrapper whose inner agent keeps its own time."""
        return replace(self, round=round)

    def retrained(self) -> Self:
        """The context once a retraining has taken effect before this round."""
        done = self.retrainings + 1
        slot = one_hot(self.retrainings, len(self.retrain_times))
        return replace(
            self,
            due=jnp.zeros((), bool),
            retrainings=done,
            last_retraining=self.round,
            retrain_times=jnp.where(slot, self.round, self.retrain_times),
            next_due=value_at(self.plan.due, done),
            planned_length=value_at(jnp.diff(self.plan.edges), done),
        )


class Feedback(eqx.Module):
    """What one round showed: the played `arm`'s `observation`, and `observations` of shape (arms,), which
    count only where `seen`.

    `reward` is what the round paid. It differs from the observation only under a bias, so engines replace
    it by the observation before an agent sees it.
    """

    arm: Array
    observation: Array
    observations: PerArm
    seen: PerArm
    reward: Array

    @classmethod
    def bandit(cls, arm: Array, arms: int, observation: Array, reward: Array | None = None) -> Self:
        """Only the played arm is seen."""
        observation = computed_once(observation)
        seen = one_hot(arm, arms)
        paid = observation if reward is None else reward
        return cls(arm, observation, jnp.where(seen, observation, 0), seen, paid)

    @classmethod
    def full(cls, arm: Array, observations: PerArm, reward: Array | None = None) -> Self:
        """Every arm is seen."""
        observations = computed_once(observations)
        observation = value_at(observations, arm)
        seen = jnp.ones(len(observations), bool)
        return cls(arm, observation, observations, seen, observation if reward is None else reward)

    def played_only(self) -> Self:
        """The same round under bandit feedback."""
        seen = one_hot(self.arm, len(self.seen))
        return replace(self, observations=jnp.where(seen, self.observation, 0), seen=seen)


class Tally(eqx.Module):
    """What an engine has counted by the end of `round`: `pulls` of shape (arms,), and `retrain_times` of
    shape (budget,), which exceed `round` for retrainings that had not happened by then."""

    round: Array
    pulls: PerArm
    retrain_times: Array
