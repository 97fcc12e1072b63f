"""Arms whose rewards are linear in their features."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.environments.means import Prior, checked_means, trial_draws
from bib_jax.environments.stochastic import budget_field
from bib_jax.inputs import checks, limits
from bib_jax.inputs.parts import derived_field, field
from bib_jax.model.capabilities.declarations import overridden
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import FEEDBACKS, Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics import random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.precision import is_traced, namespace, real
from bib_jax.numerics.sums import Total
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Key, PerArm, Scalar
from bib_jax.numerics.units import Magnitudes


class LinearWorld(eqx.Module):
    """The present `theta`, the `length` that it had at first, and the `regret` so far."""

    theta: Array
    length: Array
    regret: Total


def _checked_arms(name: str, value: Any) -> Any:
    if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return checks.Count(checks.integer(name, value, 1, limits.MAX_ARMS))
    matrix = checks.array(name, value, (2,))
    checks.integer("the number of arms", len(matrix), 1, limits.MAX_ARMS)
    return matrix


class LinearArms(Environment):
    """A bandit in which each arm shows features x, and pays xᵀθ + σξ.

    With a number of `arms`, they show new features from N(0, I/d) in each round. For another law, override
    `draw_features`. With a matrix they always show its rows. The gaps are then fixed, unless θ drifts, so
    the worst case, `safety=True` and the guard all work, with arm 0 as the default. The worst case shrinks θ,
    and holds arm 0's mean fixed if some θ gives all the arms one positive mean, as with a constant feature.

    Regret is against each round's best arm. Retraining changes nothing here: it is `Batched` that makes it
    the moment when the agent learns.

    Args:
        theta: θ, shape (d,); or a `Prior`, whose number of arms is then d.
        arms: the number of arms; or their features, shape (arms, d).
        sigma: the noise's standard deviation.
        drift: after each round, θ becomes √(1 − drift²) θ + drift · ‖θ₀‖ ξ/√d. So it keeps its size, and
            forgets its direction in about 2/drift² rounds.
        feedback, budget: as for `Stationary`.

    Examples:
        >>> bib.LinearArms([1, 0, 0], arms=5).problem_with_features(100).features.shape
        (5, 3)
        >>> bib.LinearArms([1, 0.5], arms=[[1, 0], [0, 1], [1, 1]]).mean_range()
        (0.5, 1.5)
    """

    round_methods: ClassVar[tuple[str, ...]] = (*Environment.round_methods, "draw_features")

    theta: Any = field(checked_means)
    arms: Any = field(_checked_arms)
    sigma: Scalar = field(checks.number, 0, default=1.0)
    drift: Scalar = field(checks.number, 0, 1, default=0.0)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True, kw_only=True)
    budget: int | None = budget_field()
    has_fixed_gaps: bool = derived_field(False)
    level: Any = eqx.field(default=None, kw_only=True, metadata={"derived": True})
    """With fixed gaps, a θ that gives every arm the mean 1; or zeros, if there is none."""

    def validate(self) -> None:
        is_matrix = not isinstance(self.arms, int)
        if is_matrix and self.arms.shape[1] != self._size:
            allowed = f"({len(self.arms)}, {self._size}), with a column for each element of theta"
            checks.refuse("the shape of arms", self.arms.shape, allowed)
        # A drift that is traced with all the other numbers has been looked at before.
        is_still = self.has_fixed_gaps if is_traced(self.drift) else self.drift == 0
        object.__setattr__(self, "has_fixed_gaps", is_matrix and is_still and not self._has_own_law)
        object.__setattr__(self, "level", _level_of(self.arms) if self.has_fixed_gaps else None)

    @property
    def _size(self) -> int:
        return self.theta.arms if isinstance(self.theta, Prior) else len(self.theta)  # type: ignore[attr-defined]

    @property
    def _count(self) -> int:
        return int(self.arms) if isinstance(self.arms, int) else len(self.arms)

    @property
    def _has_own_law(self) -> bool:
        return bool(overridden(type(self), LinearArms, ["draw_features", "observe"]))

    def draw_features(self, key: Key) -> Array:
        """One round's features, shape (arms, d)."""
        if not isinstance(self.arms, int):
            return real(self.arms[:])  # A fresh view, since JAX remembers the first precision that it met.
        draws = jnp.concatenate(random.normal_pair(key, (-(-self._count // 2), self._size)))
        return draws[: self._count] * self._size**-0.5

    def problem(self, horizon: Scalar) -> Problem:
        model = "stationary" if self.has_fixed_gaps else "moving"
        return Problem(self._count, horizon, model, self.feedback, budget=self.budget, sigma=self.sigma)

    def init(self, key: Key) -> LinearWorld:
        theta = real(self.theta.sample(key) if isinstance(self.theta, Prior) else self.theta)
        return LinearWorld(theta, jnp.sqrt(jnp.sum(theta**2)), Total.zero())

    def observe(self, state: LinearWorld, context: Context, key: Key) -> tuple[LinearWorld, Array]:
        features, shape = real(self.draw_features(key)), (self._count, self._size)
        if features.shape != shape:
            checks.refuse(f"the shape of {type(self).__name__}.draw_features", features.shape, str(shape))
        return state, features

    def step(
        self, state: LinearWorld, context: Context, arm: Array, key: Key
    ) -> tuple[LinearWorld, Feedback]:
        means = self.safety_rewards(state, context)
        mean = value_at(means, arm)
        if self.feedback == "full":
            feedback = Feedback.full(arm, means + self.sigma * random.normal(key, means.shape))
        else:
            feedback = Feedback.bandit(arm, self._count, mean + self.sigma * random.normal(key))
        theta = lax.cond(self.drift > 0, lambda: self._drifted(state, key), lambda: state.theta)
        return LinearWorld(theta, state.length, state.regret.plus(means.max() - mean)), feedback

    def _drifted(self, state: LinearWorld, key: Key) -> Array:
        draws = random.normal(random.branch(key, 0), state.theta.shape) * len(state.theta) ** -0.5
        shrink = self.drift**2 / (1 + jnp.sqrt(1 - self.drift**2))  # 1 − √(1 − drift²), for a tiny drift too.
        return state.theta + (self.drift * state.length * draws - shrink * state.theta)

    def regret(self, state: LinearWorld, tally: Tally) -> tuple[Array, Array]:
        return state.regret.value, jnp.zeros(())

    def safety_rewards(self, state: LinearWorld, context: Context) -> PerArm:
        return jnp.matmul(context.features, state.theta, precision="highest")

    def gaps(self, state: LinearWorld) -> PerArm:
        if not self.has_fixed_gaps:
            return super().gaps(state)
        means = jnp.matmul(real(self.arms[:]), real(state.theta), precision="highest")
        return means.max() - means

    @property
    def scalable(self) -> bool:
        return self.has_fixed_gaps and not isinstance(self.theta, Prior)

    def scaled(self, gap_scale: Scalar) -> Self:
        if not self.scalable:
            return super().scaled(gap_scale)
        default = (self.arms[0] * self.theta).sum()
        return replace(self, theta=gap_scale * self.theta + (1 - gap_scale) * default * self.level)

    def mean_range(self) -> tuple[float, float] | None:
        return self._range(slice(None))

    def default_range(self) -> tuple[float, float] | None:
        return self._range(slice(1))

    def _range(self, arms: slice) -> tuple[float, float] | None:
        if not self.scalable:
            return -np.inf, np.inf
        if is_traced(self.arms, self.theta):
            return None
        means = np.asarray(self.arms)[arms] @ np.asarray(self.theta)
        return float(means.min()), float(means.max())

    def reward_range(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        if is_traced(self):
            return None
        size = float(np.abs(trial_draws(self.theta) if isinstance(self.theta, Prior) else self.theta).max())
        length = 1.0
        if self._has_own_law or not isinstance(self.arms, int):
            with jax.ensure_compile_time_eval():
                length = float(np.linalg.norm(self.draw_features(jax.random.key(0)), axis=-1).max())
        return Magnitudes(size * length, float(self.sigma), size * length, features=length)

    def with_arms(self, arms: int) -> Self:
        return replace(self, arms=arms)


def _level_of(arms: AnyArray) -> AnyArray:
    xp = namespace(arms)
    level = xp.linalg.lstsq(arms, xp.ones(len(arms)))[0]
    return xp.where(xp.allclose(arms @ level, 1, atol=1e-5), level, 0)
