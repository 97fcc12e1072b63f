"""LinUCB and linear Thompson sampling."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.agents.linear.ridge import Ridge, Sums, times
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.capabilities.late_feedback import LateFeedback
from bib_jax.model.context import Context
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics import random
from bib_jax.numerics.arms import argmax
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Elementwise, Key, PerArm, Scalar

_LARGEST_IN_FLOAT32 = 1e3
"""The length of a feature vector, over √ridge. The first updates lose that factor of their precision."""


class LinearState(eqx.Module):
    """The `model`, and under a discount the `sums` that it is fitted to. If each arm has its own model, they
    are stacked on a first axis."""

    model: Ridge
    sums: Sums | None


class LinearAgent(Agent, LateFeedback):
    """Fits rewards to features by ridge regression, and plays the largest `index`."""

    round_methods: ClassVar[tuple[str, ...]] = (*Agent.round_methods, "accumulate", "fit")
    order_matters: ClassVar[bool] = True

    width: Scalar | None = field(checks.number, 0, default=None)
    ridge: Scalar = field(checks.number, 0, above=True, default=1.0)
    discount: Scalar | None = field(checks.number, 0, 1, above=True, default=None)

    @abc.abstractmethod
    def index(self, state: LinearState, context: Context, key: Key) -> PerArm:
        """Each arm's index, shape (arms,)."""

    def check(self, environment: Environment, problem: Problem) -> None:
        shape = getattr(problem.features, "shape", ())
        if not (shape and shape[-1] and shape[:-1] in ((), (problem.arms,))):
            allowed = f"an array of shape (d,) or ({problem.arms}, d) for {type(self).__name__}"
            checks.refuse(f"the features that {type(environment).__name__} shows", problem.features, allowed)

    def needs_float64(self, environment: Environment, horizon: int) -> bool:
        sizes = environment.magnitudes(horizon, 0)
        size = sizes.features if sizes else None
        is_small = size is not None and not is_traced(self) and size <= _LARGEST_IN_FLOAT32 * self.ridge**0.5
        return self.discount is not None or not is_small

    def init(self, problem: Problem, key: Key) -> LinearState:
        features = problem.features.shape[-1]
        sums = None if self.discount is None else Sums.empty(features)
        state = LinearState(Ridge.prior(features, self.ridge), sums)
        return state if _is_shared(problem) else jax.vmap(lambda: state, axis_size=problem.arms)()

    def act(self, state: LinearState, context: Context, key: Key) -> tuple[LinearState, Array]:
        return state, argmax(self.index(state, context, key), key)

    def update(self, state: LinearState, context: Context, feedback: Feedback) -> LinearState:
        return self.fit(self.accumulate(state, context, feedback), context)

    def accumulate(self, state: LinearState, context: Context, feedback: Feedback) -> LinearState:
        if state.sums is None:
            return replace(state, model=_including(state.model, context, feedback))
        sums = jax.tree.map(lambda total: self.discount * total, state.sums)
        return replace(state, sums=_including(sums, context, feedback))

    def fit(self, state: LinearState, context: Context) -> LinearState:
        if state.sums is None:
            return state
        fitted = Sums.fitted if _is_shared(context.problem) else jax.vmap(Sums.fitted, (0, None))
        return replace(state, model=fitted(state.sums, self.ridge))

    def scale(self, problem: Problem) -> Scalar:
        """The agent's own `width`, or else the problem's noise scale."""
        return problem.noise_scale if self.width is None else self.width

    def means(self, state: LinearState, context: Context) -> PerArm:
        """Each arm's xᵀθ̂ in this round."""
        return _for_each_arm(Ridge.mean, state.model, context)

    def deviations(self, state: LinearState, context: Context) -> PerArm:
        """Each arm's √(xᵀV⁻¹x) in this round."""
        return _for_each_arm(Ridge.deviation, state.model, context)


class LinUCB(LinearAgent, LateFeedback):
    """The optimistic agent for features x. It plays the largest xᵀθ̂ + width · √(xᵀV⁻¹x).

    Here V = ridge · I + Σ x xᵀ and θ̂ = V⁻¹ Σ r x, over the features x and rewards r that it has seen.
    Features of shape (arms, d) share one model, and features of shape (d,) give each arm its own. Under full
    feedback it learns from every arm. Ties are broken evenly.

    With a `delta`, the width is replaced by the radius of Abbasi-Yadkori, Pál and Szepesvári,

        width · √(log(det V/ridgeᵈ) + 2 log(1/δ)) + √ridge · theta_bound.

    With probability 1 − δ, θ then stays within that radius of θ̂ in the norm of V, in every round.

    Args:
        width: how much to explore, in units of reward; 0 is greedy. By default it is the noise's standard
            deviation, or 1 on a labelled table.
        ridge: the penalty on ‖θ‖².
        discount: multiplies both sums in each round, and leaves the ridge. It then factorises V in each
            round, or inside `Batched` at each retraining. Without one it never factorises.
        delta: δ, for that radius. If each arm has its own model, they share it evenly.
        theta_bound: for that radius, a bound on ‖θ‖. It must be given with `delta`.

    Examples:
        >>> environment = bib.ClassificationArms([[1, 0], [0, 1]], ["cat", "dog"], "random", prepare=False)
        >>> bool(bib.rollout(environment, bib.LinUCB(), None, 200, jax.random.key(0)).regret <= 2)
        True

    References:
        Li, Chu, Langford and Schapire, *A contextual-bandit approach to personalized news article
        recommendation*, 2010. Abbasi-Yadkori, Pál and Szepesvári, *Improved algorithms for linear stochastic
        bandits*, 2011, Theorem 2.
    """

    delta: Scalar | None = field(checks.number, 0, 1, above=True, default=None, kw_only=True)
    theta_bound: Scalar | None = field(checks.number, 0, default=None, kw_only=True)

    def validate(self) -> None:
        if (self.delta is None) != (self.theta_bound is None):
            raise ValueError("the confidence radius needs both `delta` and `theta_bound`, a bound on ‖θ‖")
        if self.delta is not None and self.discount is not None:
            raise ValueError("the confidence radius does not hold under a `discount`; give a `width` instead")

    def init(self, problem: Problem, key: Key) -> LinearState:
        state = super().init(problem, key)
        if self.delta is None:
            return state
        return replace(state, model=replace(state.model, log_growth=jnp.zeros(state.model.theta.shape[:-1])))

    def radius(self, state: LinearState, problem: Problem) -> Elementwise:
        """What multiplies √(xᵀV⁻¹x): the confidence radius if there is a `delta`, and otherwise the width."""
        if self.delta is None or self.theta_bound is None:
            return self.scale(problem)
        models = 1 if _is_shared(problem) else problem.arms
        level = 2 * jnp.log(models / self.delta) + real(state.model.log_growth)
        return self.scale(problem) * jnp.sqrt(level) + jnp.sqrt(self.ridge) * self.theta_bound

    def index(self, state: LinearState, context: Context, key: Key) -> PerArm:
        return self.means(state, context) + self.radius(state, context.problem) * self.deviations(
            state, context
        )


class LinearThompson(LinearAgent):
    """Thompson sampling for features x. It plays the largest xᵀθ̃, with a new θ̃ from N(θ̂, width² V⁻¹).

    Args:
        width, ridge, discount: as for `LinUCB`, which defines θ̂ and V.

    Examples:
        >>> environment = bib.LinearArms([1, 0, 0], arms=5, sigma=0.1)
        >>> run = bib.rollout(environment, bib.LinearThompson(), None, 500, jax.random.key(0))
        >>> print(f"{run.agent_state.model.theta[0]:.1f}")
        1.0

    References:
        Agrawal and Goyal, *Thompson sampling for contextual bandits with linear payoffs*, 2013.
    """

    def index(self, state: LinearState, context: Context, key: Key) -> PerArm:
        model, width = state.model, self.scale(context.problem)
        if _is_shared(context.problem):
            drawn = model.theta + width * times(random.normal(key, model.theta.shape), model.root)
            return times(real(context.features), drawn)
        draws = random.normal(key, (context.problem.arms,))  # An arm's own θ̃ matters only along x.
        return self.means(state, context) + width * self.deviations(state, context) * draws


def _is_shared(problem: Problem) -> bool:
    return len(problem.features.shape) == 2


def _for_each_arm(function: Any, model: Ridge, context: Context) -> PerArm:
    axes = (None, 0) if _is_shared(context.problem) else (0, None)
    return jax.vmap(function, axes)(model, real(context.features))


def _including(data: Any, context: Context, feedback: Feedback) -> Any:
    """A `Ridge` or `Sums`, or one for each arm, with what the row showed."""
    x, include = real(feedback.in_round(context).features), type(data).including
    rewards = jnp.where(feedback.seen, real(feedback.observations), 0)
    if not _is_shared(context.problem):
        return jax.vmap(include, (0, None, 0, 0))(data, x, rewards, feedback.seen)
    if context.problem.feedback == "bandit":
        reward = jnp.where(feedback.is_seen, real(feedback.observation), 0)
        return include(data, x[feedback.arm], reward, feedback.is_seen)
    return lax.scan(lambda data, row: (include(data, *row), None), data, (x, rewards, feedback.seen))[0]
