"""What environments, agents and engines tell each other. Records only ever gain fields."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.model import checks, limits
from bib_jax.model.profiles import PowerLaw, Profile
from bib_jax.model.units import least_variance, standard_unit
from bib_jax.numerics.arms import as_arm, one_hot, value_at
from bib_jax.numerics.precision import is_double, is_traced, namespace, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Elementwise, PerArm, PerRetraining, Scalar

FEEDBACKS = ("bandit", "full")


class _Traits(NamedTuple):
    biased: bool = False
    means_rise: bool = False
    fixed_rewards: bool = False
    fixed_gaps: bool = True
    separate: bool = False


_TRAITS = {
    "improvable_arms": _Traits(means_rise=True),
    "decreasing_biases": _Traits(biased=True),
    "separate_models": _Traits(fixed_gaps=False, separate=True),
    "reward_table": _Traits(fixed_rewards=True),
    "moving": _Traits(fixed_gaps=False),
}
"""What a model's name stands for. Other code asks a `Problem` for one of these, never for its name."""


class Variances(eqx.Module):
    """The variances of an observation in one epoch.

    Attributes:
        bias: of the error that is drawn once for each arm and epoch.
        noise: of the error that is drawn afresh in each round.
    """

    bias: Array
    noise: Array

    def information(self, pulls: Elementwise) -> Array:
        """The inverse variance of the mean of `pulls` observations: N / (N · bias + noise)."""
        return real(pulls) / (real(pulls) * self.bias + self.noise)

    def pulls_for(self, information: Array) -> Array:
        """The inverse of `information`: infinite where the bias puts it out of reach."""
        room = 1 - information * self.bias
        return jnp.where(room > 0, information * self.noise / jnp.where(room > 0, room, 1), jnp.inf)


class Problem(eqx.Module):
    """All that an agent or a schedule may know about a bandit. It never includes the means.

    An environment makes one in its method `problem`. `arms`, `budget` and the names are static. The other
    numbers may be traced, `horizon` too.

    Args:
        arms: the number of arms, K.
        horizon: the number of rounds, T.
        model: what a retraining does. Under `"improvable_arms"` it shrinks the noise and may raise the
            means, and under `"decreasing_biases"` it shrinks a bias. Under `"separate_models"` it improves
            one arm. It changes nothing in `"stationary"`, the classic bandit; in `"reward_table"`, whose
            rewards are set in advance; or in `"moving"`, whose means change with the features or with time.
        feedback: `"bandit"` shows the played arm's observation, and `"full"` shows every arm's.
        noise: the name of the noise's distribution, such as `"gaussian"` or `"bernoulli"`.
        budget: the most retrainings allowed, M. With None, the schedule's length is the budget.
        sigma: the standard deviation that retraining shrinks, before any retraining.
        phi: under decreasing biases, the noise's standard deviation.
        increment_bound: c̄, the most that one retraining adds to the means.
        profile: s(t). A retraining at round t leaves a standard deviation of σ s(t).
        payoff: what a success pays on Bernoulli arms, if that is not 1. Agents divide by it with `as_share`.
        batched: whether the agent learns only when it retrains. The simulation sets this.

    Examples:
        >>> problem = bib.ImprovableArms([0.5, 0.4], sigma=2.0, alpha=0.5).problem(1000)
        >>> problem.arms, float(problem.variances(16).noise)
        (2, 1.0)
    """

    arms: int = eqx.field(static=True)
    horizon: Scalar
    model: str = eqx.field(static=True, default="stationary")
    feedback: str = eqx.field(static=True, default="bandit")
    noise: str = eqx.field(static=True, default="gaussian")
    budget: int | None = eqx.field(static=True, default=None)
    sigma: Scalar = 1.0
    phi: Scalar = 0.0
    increment_bound: Scalar = 0.0
    profile: Profile = eqx.field(default_factory=lambda: PowerLaw(0.0))
    flat_features: Any = eqx.field(static=True, default=None, repr=False)
    """`features`, as its structure and its leaves, since a static field must be hashable."""
    payoff: Scalar | None = None
    batched: bool = eqx.field(static=True, default=False)

    def as_share(self, reward: Elementwise) -> Elementwise:
        """A reward as a share of the `payoff`. So the mean of a Bernoulli arm becomes its chance."""
        return reward if self.payoff is None else reward / self.payoff

    @property
    def features(self) -> Any:
        """What `context.features` will be like, with a `shape` and a `dtype` for each array; or None."""
        return self.flat_features and jax.tree.unflatten(*self.flat_features)

    @property
    def biased(self) -> bool:
        """Whether retraining shrinks a bias, and not the noise."""
        return _TRAITS.get(self.model, _Traits()).biased

    @property
    def means_rise(self) -> bool:
        """Whether a retraining may raise every mean, by at most `increment_bound`."""
        return _TRAITS.get(self.model, _Traits()).means_rise

    @property
    def fixed_rewards(self) -> bool:
        """Whether all rewards are set in advance, so that none is random."""
        return _TRAITS.get(self.model, _Traits()).fixed_rewards

    @property
    def fixed_gaps(self) -> bool:
        """Whether the differences between the arms' means are the same in every round."""
        return _TRAITS.get(self.model, _Traits()).fixed_gaps

    @property
    def separate(self) -> bool:
        """Whether a retraining improves only the arm that `context.choice` names."""
        return _TRAITS.get(self.model, _Traits()).separate

    @property
    def alpha(self) -> Scalar:
        """The profile's exponent, within [0, 1]."""
        exponent = self.profile.exponent(self.horizon)
        xp = namespace(exponent)
        return xp.where(exponent > 1, 1.0, xp.where(exponent < 0, 0.0, exponent))

    @property
    def noise_scale(self) -> Scalar:
        """The deviation of the noise that is drawn each round, before any retraining."""
        return self.phi if self.biased else self.sigma

    @property
    def unit(self) -> Scalar:
        """A unit of reward in which the variances are of ordinary size. It is 1 unless σ is extreme."""
        return standard_unit(self.spread)

    @property
    def spread(self) -> Scalar:
        """The larger of the deviations σ and φ."""
        return namespace(self.sigma, self.phi).maximum(self.sigma, self.phi) if self.biased else self.sigma

    def variances(self, last_retraining: Elementwise) -> Variances:
        """The variances of the epoch that began at round `last_retraining`. The noise's is never quite 0."""
        unit = jnp.where(self.spread > 0, self.unit, 1)
        least = jnp.maximum(least_variance() * unit**2, 1e-280 if is_double() else 1e-30)
        return self._variances(last_retraining, 1.0, least)

    def standard_variances(self, last_retraining: Elementwise, unit: Scalar | None = None) -> Variances:
        """The same for rewards divided by `unit`, by default the problem's. These never underflow."""
        return self._variances(last_retraining, self.unit if unit is None else unit, least_variance())

    def _variances(self, last_retraining: Elementwise, unit: Scalar, least: Scalar) -> Variances:
        improving = jnp.asarray((self.sigma / unit * self.profile(last_retraining)) ** 2, dtype=float)
        bias, noise = (improving, (self.phi / unit) ** 2) if self.biased else (0.0, improving)
        zero = jnp.zeros_like(improving)
        return Variances(bias + zero, jnp.where(noise > least, noise, least) + zero)


class Plan(eqx.Module):
    """The planned retraining times t̃, for a budget of M, in the two forms that a run needs.

    Attributes:
        edges: where the epochs would begin and end: (1, t̃₁, …, t̃_M, T), cut at T.
        due: the rounds at which retrainings fall due: (⌈t̃₁⌉, …, ⌈t̃_M⌉, T + 1), with T + 1 for never.
    """

    edges: AnyArray
    due: AnyArray

    @property
    def budget(self) -> int:
        """M, for a single plan."""
        return len(self.due) - 1

    @property
    def never(self) -> AnyArray:
        """T + 1, for a single plan."""
        return self.due[-1]

    @classmethod
    def of(cls, times: AnyArray, budget: int, horizon: Scalar) -> Self:
        """From times of shape (..., at most `budget`)."""
        xp = namespace(times, horizon)
        batch = times.shape[:-1]
        padded = xp.concatenate([times, xp.full((*batch, budget + 1 - times.shape[-1]), np.inf)], axis=-1)
        padded = snapped(xp.minimum(padded, horizon + 1.0))
        edges = xp.concatenate([xp.ones((*batch, 1)), xp.minimum(padded, horizon)], axis=-1)
        due = xp.ceil(padded).astype(int)
        # T + 1 may not survive float32.
        due = xp.where(padded >= horizon + 1.0, xp.asarray(horizon).astype(int) + 1, due)
        return cls(edges, due)


def snapped(times: AnyArray) -> AnyArray:
    """Times, with those that miss an integer only by rounding put on it, so that `ceil` is safe."""
    xp = namespace(times)
    nearest = xp.rint(times)
    moved = xp.where(xp.abs(times - nearest) <= 1e-13 * times, nearest, times)
    # A time that lands on an integer still has its derivative.
    return times + lax.stop_gradient(jnp.nan_to_num(moved - times)) if is_traced(times) else moved


def checked_times(value: Any, horizon: Scalar = 1) -> PerRetraining:
    """Planned times of shape (retrainings,), in order."""
    is_narrow = isinstance(value, jax.core.Tracer) and value.dtype == np.int32
    if is_narrow and not is_traced(horizon) and horizon >= 2**31:
        raise ValueError(
            "JAX has made these times 32-bit integers, which wrap around before this horizon; pass them as "
            "floats, as in times.astype(float)"
        )
    times = checks.array("times", [] if value is None else value, (1,), 1, np.inf)
    if len(times) > limits.MAX_RETRAININGS:
        checks.refuse("the number of times", len(times), f"at most {limits.MAX_RETRAININGS:,}")
    if not is_traced(times) and (times[1:] < times[:-1]).any():
        checks.refuse("times", times, "in increasing order")
    return times


def budget_for(problem: Problem, retrainings: int) -> int:
    """The budget under which a schedule of this length runs: the problem's, or else that length."""
    if problem.budget is not None and retrainings > problem.budget:
        checks.refuse("retrainings", retrainings, f"at most the environment's budget of {problem.budget}")
    return retrainings if problem.budget is None else problem.budget


class Context(eqx.Module):
    """Where a run stands. Environments and agents are given one in every round.

    A run is cut into epochs: epoch 0 starts at round 1, and each retraining starts the next.

    Attributes:
        problem: what the agent may know.
        plan: the planned retraining times.
        round: the current round, from 1.
        due: whether the plan asks for a retraining now.
        retrainings: how many have been done.
        last_retraining: the round of the latest one, or 0.
        retrain_times: their rounds, with T + 1 for those still to come; shape (budget,).
        next_due: the round at which the next one falls due, or T + 1.
        planned_length: the planned length of the current epoch j, t̃_{j+1} − t̃_j.
        features: what `observe` showed, in `act`, `step` and every `update`; elsewhere None.
        choice: the agent's `retraining_choice`, in every `retrain`; elsewhere None.
        rule_is_spent: under a `ScheduleRule`, whether that has had all its retrainings; otherwise None.

    Examples:
        >>> context = bib.Context.start(bib.ImprovableArms([0.5, 0.4]).problem(100), [10, 50])
        >>> bool(context.at(9).due), bool(context.at(10).due)
        (False, True)
        >>> context.at(10).retrained().retrain_times.tolist()
        [10, 101]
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
    features: Any = None
    choice: Any = None
    rule_is_spent: Any = None

    @classmethod
    def start(cls, problem: Problem, times: Any = None) -> Self:
        """The context of round 1, for planned `times` of shape (retrainings,)."""
        times = checked_times(times)
        return cls.following(problem, Plan.of(times, budget_for(problem, len(times)), problem.horizon))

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
            retrain_times=jnp.full(plan.budget, plan.never),
            next_due=plan.due[0],
            planned_length=plan.edges[1] - plan.edges[0],
        )

    @property
    def budget_left(self) -> Array:
        """How many retrainings are still allowed."""
        return len(self.retrain_times) - self.retrainings

    @property
    def is_last_epoch(self) -> Array:
        """Whether the schedule has no retraining left before the horizon."""
        return self.next_due == self.plan.never if self.rule_is_spent is None else self.rule_is_spent

    def at(self, round: int | Array) -> Self:
        """The context of a round of the same epoch, with no features and no choice."""
        now = jnp.asarray(round, dtype=int)
        return replace(self, round=now, due=self.next_due <= round, features=None, choice=None)

    def with_features(self, features: Any) -> Self:
        """The context for `act`, `step` and `update`."""
        return replace(self, features=features)

    def with_choice(self, choice: Any) -> Self:
        """The context for `retrain`."""
        return replace(self, choice=choice)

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
            next_due=value_at(jnp.asarray(self.plan.due), done),
            planned_length=value_at(jnp.diff(self.plan.edges), done),
        )


class Feedback(eqx.Module):
    """What one round showed. An environment makes one with `Feedback.bandit` or `Feedback.full`.

    Attributes:
        arm: the arm that was played.
        observation: what was seen of that arm. It and the reward are NaN if there is no such arm.
        observations: what was seen of each arm, shape (arms,). Only the entries where `seen` is true count.
        seen: which arms were observed, shape (arms,).
        reward: what the round paid. It differs from the observation only under a bias. An agent must not
            learn that bias, so in the feedback that it gets, `reward` is the observation.
        rounds: how many rounds the observations and the reward are the mean of. It is 1 except under `Hold`.
        spread: for each arm seen, the root mean square of those rounds' distances from their mean. It is
            None if the environment drew many rounds at once, and did not say.

    Examples:
        >>> feedback = bib.Feedback.bandit(arm=1, arms=3, observation=0.5)
        >>> feedback.seen.tolist(), feedback.observations.tolist()
        ([False, True, False], [0.0, 0.5, 0.0])
    """

    arm: Array
    observation: Array
    observations: PerArm
    seen: PerArm
    reward: Array
    rounds: int | Array = 1
    spread: Elementwise | None = 0.0

    @classmethod
    def bandit(cls, arm: Array, arms: int, observation: Array, reward: Array | None = None) -> Self:
        """Only the played arm is seen."""
        seen = one_hot(arm, arms)
        paid = observation if reward is None else reward
        observations = jnp.where(seen, observation, 0)
        return cls(arm, _if_played(observation, arm, arms), observations, seen, _if_played(paid, arm, arms))

    @classmethod
    def full(cls, arm: Array, observations: PerArm, reward: Array | None = None) -> Self:
        """Every arm is seen."""
        observation, arms = value_at(observations, arm), len(observations)
        paid, seen = observation if reward is None else reward, jnp.ones(arms, bool)
        return cls(arm, _if_played(observation, arm, arms), observations, seen, _if_played(paid, arm, arms))

    def as_observed(self) -> Self:
        """The same round as an agent may see it, with the observation in place of the reward."""
        return replace(self, reward=self.observation)

    def played_only(self) -> Self:
        """The same round under bandit feedback."""
        seen = one_hot(self.arm, len(self.seen))
        return replace(self, observations=jnp.where(seen, self.observation, 0), seen=seen)


def _if_played(value: Array, arm: Array, arms: int) -> Array:
    """NaN in place of a real number, if there is no such arm."""
    is_real = jnp.issubdtype(jnp.result_type(value), jnp.floating)
    return jnp.where(as_arm(arm).astype(jnp.uint32) < arms, value, jnp.nan) if is_real else value


class Tally(eqx.Module):
    """What has been counted so far in a run. An environment computes regret from it.

    Attributes:
        round: the last round that was played.
        pulls: how often each arm was played, shape (arms,).
        retrain_times: shape (budget,). Those that had not happened by then exceed `round`.
    """

    round: Array
    pulls: PerArm
    retrain_times: Array
