"""Rewards fixed in advance, for every arm in every round."""

import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import derived_field, field
from bib_jax.inputs.tables import is_sealed, once_per_table, sealed
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import FEEDBACKS, Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.precision import is_traced, namespace
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Key, PerArm, Scalar
from bib_jax.numerics.units import Magnitudes

_ROWS_INSPECTED = 997


def _checked_rewards(name: str, value: Any) -> Any:
    if is_sealed(value):
        return value
    try:
        rewards = checks.array(name, value, (2,))
    except ValueError as error:
        if "got nan" not in str(error):
            raise
        raise ValueError(
            f"{error}. Each arm's reward is needed in each round, so a log of only the arms that were played "
            "will not do, even with zeros for the others"
        ) from None
    return rewards if is_traced(rewards) else sealed(rewards.copy())


class RewardTable(Environment):
    """A bandit whose rewards are set in advance, as an adversary's are.

    It needs each arm's reward in each round. A log of a live system has only the played arm's, so it will not
    do: zeros for the other arms would make every arm look far worse than it is.

    Arm i pays `rewards[t − 1, i]` in round t. Regret is against the best fixed arm in hindsight, so it can be
    negative, and safety is measured on realised rewards. Retraining changes nothing.

    Agents take their scale from the table, so no result depends on its unit. If every reward is 0 or one
    positive amount, apart from arms that always pay the same, the arms count as Bernoulli arms with that
    payoff. Otherwise the noise scale is the largest standard deviation of an arm's rewards, or more if their
    tails are heavier than a Gaussian's.

    Args:
        rewards: shape (rounds, arms), with at least as many rounds as the horizon.
        feedback: `"bandit"` or `"full"`.
        sigma: the noise scale, if you know it. For Bernoulli arms it is the payoff.
        noise: `"bernoulli"`, or `"adversarial"` for any other rewards. It is `"adversarial"` by default if
            `sigma` is given, or if the table is made from traced rewards, which cannot be inspected.

    Examples:
        >>> bib.RewardTable.adversary("switching", horizon=4, arms=3).rewards.tolist()
        [[0.5, 1.0, 0.0], [0.5, 0.0, 1.0], [0.5, 0.0, 1.0], [0.5, 1.0, 0.0]]
    """

    rewards: AnyArray = field(_checked_rewards)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True, kw_only=True)
    sigma: Scalar | None = field(checks.number, 0, default=None, kw_only=True)
    noise: str | None = field(
        checks.choice, ("bernoulli", "adversarial"), default=None, static=True, kw_only=True
    )
    looks_bernoulli: bool = derived_field(False)

    @classmethod
    def adversary(
        cls, name: str, *, horizon: int, arms: int, default_mean: float = 0.5, seed: int = 0
    ) -> Self:
        """A ready table in [0, 1] whose arm 0 always pays `default_mean`. The other arms are:

        - `"switching"`: one pays 1 and the rest 0, and it changes whenever the round number doubles;
        - `"trap"`: all pay 1 for a tenth of the horizon, then 0, except the last, which does the reverse;
        - `"drifting"`: coin flips whose means, from 0.1 to 0.9, turn twice through a sine, out of phase.
        """
        name = checks.choice("name", name, ("switching", "trap", "drifting"))
        others = np.arange(checks.integer("arms", arms, 2, limits.MAX_ARMS) - 1)
        horizon = checks.integer("horizon", horizon, 1, limits.MAX_TABLE_CELLS // arms)
        rounds = np.arange(1, horizon + 1)[:, None]
        if name == "switching":
            pays = np.log2(rounds).astype(int) % len(others) == others
        elif name == "trap":
            pays = (rounds <= horizon / 10) != (others == others[-1])
        else:
            means = 0.5 + 0.4 * np.sin(2 * np.pi * (2 * rounds / horizon + others / len(others)))
            pays = np.random.default_rng(checks.seed(seed)).random(means.shape) < means
        default = checks.number("default_mean", default_mean, 0, 1, above=True)
        return cls(np.column_stack([np.full(horizon, default), pays]))

    def validate(self) -> None:
        if not (
            1 <= self.rewards.shape[1] <= limits.MAX_ARMS and self.rewards.size <= limits.MAX_TABLE_CELLS
        ):
            allowed = (
                f"(rounds, 1 to {limits.MAX_ARMS:,} arms), with at most {limits.MAX_TABLE_CELLS:,} cells"
            )
            checks.refuse("the shape of rewards", self.rewards.shape, allowed)
        if is_traced(self.rewards, self.sigma):
            return
        object.__setattr__(self, "looks_bernoulli", _has_one_payoff(self.rewards))
        if self.noise != "bernoulli":
            return
        low, high = self.reward_range() or (0.0, 0.0)
        if not (0 <= low <= high <= self._scale and self._scale > 0):
            checks.refuse(
                "rewards", [low, high], "from 0 to a positive payoff, `sigma`, for noise='bernoulli'"
            )

    @property
    def _noise(self) -> str:
        return self.noise or ("bernoulli" if self.looks_bernoulli and self.sigma is None else "adversarial")

    @property
    def _scale(self) -> Scalar:
        if self.sigma is not None:
            return self.sigma
        return (_largest if self._noise == "bernoulli" else _noise_scale)(self.rewards)

    def centered(self) -> Self:
        """With its noise written out, so that no run has to measure the table."""
        return replace(self, sigma=self._scale, noise=self._noise)

    def check(self, horizon: int, budget: int) -> None:
        if len(self.rewards) < horizon:
            checks.refuse("horizon", horizon, f"at most the reward table's {len(self.rewards):,} rows")

    def problem(self, horizon: Scalar) -> Problem:
        arms, noise, scale = self.rewards.shape[1], self._noise, self._scale
        payoff = scale if noise == "bernoulli" else None
        return Problem(arms, horizon, "reward_table", self.feedback, noise, sigma=scale, payoff=payoff)

    def init(self, key: Key) -> Total:
        """The state is how much more each fixed arm would have paid."""
        return Total.zero(self.rewards.shape[1:])

    def step(self, state: Total, context: Context, arm: Array, key: Key) -> tuple[Total, Feedback]:
        rewards = self.safety_rewards(state, context)
        reward = value_at(rewards, arm)
        feedback = (
            Feedback.full(arm, rewards)
            if self.feedback == "full"
            else Feedback.bandit(arm, len(rewards), reward)
        )
        return state.plus(rewards - feedback.reward), feedback

    def safety_rewards(self, state: Total, context: Context) -> PerArm:
        # A fresh view, since JAX remembers a NumPy array at the first precision it met.
        row = lax.dynamic_index_in_dim(jnp.asarray(self.rewards[:]), context.round - 1, keepdims=False)
        return jnp.where(context.round <= len(self.rewards), row, jnp.nan)

    def regret(self, state: Total, tally: Tally) -> tuple[Array, Array]:
        return state.value.max(), jnp.zeros(())

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        if is_traced(self.rewards):
            return None
        rows = np.asarray(self.rewards)[: horizon : -(-horizon // _ROWS_INSPECTED)]
        level = float(np.abs(rows).max())
        return Magnitudes(level, 0.0, float(np.ptp(rows, axis=1).mean()))

    def reward_range(self) -> tuple[float, float] | None:
        return self._range(slice(None))

    def mean_range(self) -> tuple[float, float] | None:
        return self._range(slice(None))

    def default_range(self) -> tuple[float, float] | None:
        return self._range(slice(1))

    def _range(self, arms: slice) -> tuple[float, float] | None:
        if is_traced(self.rewards) or not len(self.rewards):
            return None
        return float(self.rewards[:, arms].min()), float(self.rewards[:, arms].max())


@once_per_table
def _largest(rewards: AnyArray) -> Scalar:
    return rewards.max(initial=0.0)


@once_per_table
def _has_one_payoff(rewards: np.ndarray) -> bool:
    """Whether some arms pay 0 or the largest reward, and each other always pays one amount in between."""
    is_coin = ((rewards == 0) | (rewards == _largest(rewards))).all(axis=0)
    is_fixed = (rewards == rewards[:1]).all(axis=0)
    return bool((is_coin | is_fixed).all() and not is_fixed.all() and rewards.min() >= 0)


@once_per_table
def _noise_scale(rewards: AnyArray) -> Scalar:
    """n Gaussian draws stay within about √(2 log 2n) deviations of their mean. So must these rewards."""
    if not len(rewards):
        return 0.0
    xp = namespace(rewards)
    distances = xp.abs(rewards - rewards.mean(axis=0))
    farthest = distances.max()
    squares = (distances / xp.where(farthest > 0, farthest, 1)) ** 2  # In a unit that cannot underflow.
    return farthest * xp.maximum(squares.mean(axis=0).max(), 0.5 / math.log(2 * len(rewards))) ** 0.5
