"""What agents and schedules are told about a bandit."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.inputs import checks
from bib_jax.model.profiles import PowerLaw, Profile
from bib_jax.model.traits import Traits
from bib_jax.numerics.precision import is_double, namespace, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Elementwise, Scalar
from bib_jax.numerics.units import least_variance, standard_unit

FEEDBACKS = ("bandit", "full")


_NOISES = ("gaussian", "bernoulli", "uniform", "rademacher", "adversarial")


class _Model(NamedTuple):
    biased: bool = False
    means_rise: bool = False
    fixed_rewards: bool = False
    fixed_gaps: bool = False
    separate: bool = False


_MODELS = {
    "unknown": _Model(),
    "stationary": _Model(fixed_gaps=True),
    "improvable_arms": _Model(fixed_gaps=True, means_rise=True),
    "decreasing_biases": _Model(fixed_gaps=True, biased=True),
    "separate_models": _Model(separate=True),
    "reward_table": _Model(fixed_rewards=True),
    "moving": _Model(),
}
"""What each model's name stands for. Other code asks a `Problem` for these facts, and never for the name."""


def feature_shapes(features: Any) -> Any:
    """The shape and the type of each array in a pytree. A whole number, or a tuple of them, is one shape."""
    shape = (features,) if isinstance(features, int) else features
    if isinstance(shape, tuple) and shape and all(isinstance(size, int) for size in shape):
        return jax.ShapeDtypeStruct(shape, jnp.result_type(float))
    if not all(hasattr(leaf, "shape") for leaf in jax.tree.leaves(features)):
        checks.refuse("features", features, "a shape such as (3,), an example array, or a pytree of arrays")
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype, True)),
        features,
    )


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
        model: how the arms behave. Three models promise that the gaps between the means never change:
            `"stationary"`, the classic bandit; `"improvable_arms"`, where a retraining shrinks the noise and
            may raise all the means; and `"decreasing_biases"`, where it shrinks a bias. The others promise
            no such thing: `"separate_models"`, where a retraining improves one arm; `"reward_table"`, whose
            rewards are set in advance; `"moving"`, whose means follow the features or the time; and the
            default, `"unknown"`.
        feedback: `"bandit"` shows the played arm's observation, and `"full"` shows every arm's.
        noise: the name of the noise's distribution, such as `"gaussian"` or `"bernoulli"`.
        budget: the most retrainings allowed, M. With None, the schedule's length is the budget.
        sigma: the standard deviation that retraining shrinks, before any retraining.
        phi: under decreasing biases, the noise's standard deviation.
        increment_bound: c̄, the most that one retraining adds to the means.
        profile: s(t). A retraining at round t leaves a standard deviation of σ s(t).
        features: what `context.features` is like: a shape such as `(3,)`, an example array, or a pytree of
            arrays. It is kept as a `shape` and a `dtype` for each array. A simulation takes it from
            `observe`, so give it only to drive an agent with no environment.
        payoff: what a success pays on Bernoulli arms, if that is not 1. Agents divide by it with `as_share`.
        batched: whether the agent learns only when it retrains. The simulation sets this.
        delay: how many rounds late the feedback arrives. The simulation sets this too.
        one_arm_pays: whether exactly one arm pays in each round, as a label does. `Network` makes use of it.
        rows_needed: at least the number of rounds before the last retraining. The simulation sets this for an
            agent with the trait `stores_rows`.
        rows: if each round is a row of a table, and `safety_rewards` are that row's realised rewards, whether
            the rows come in a `"random"` order or in a `"given"` one. `SafePlay` makes use of it.

    Examples:
        >>> problem = bib.ImprovableArms([0.5, 0.4], sigma=2.0, alpha=0.5).problem(1000)
        >>> problem.arms, float(problem.variances(16).noise)
        (2, 1.0)
        >>> bib.Problem(arms=2, horizon=100, features=(3,)).features.shape
        (3,)
    """

    arms: int = eqx.field(static=True)
    horizon: Scalar
    model: str = eqx.field(static=True, default="unknown")
    feedback: str = eqx.field(static=True, default="bandit")
    noise: str = eqx.field(static=True, default="gaussian")
    budget: int | None = eqx.field(static=True, default=None)
    sigma: Scalar = 1.0
    phi: Scalar = 0.0
    increment_bound: Scalar = 0.0
    profile: Profile = eqx.field(default_factory=lambda: PowerLaw(0.0))
    features: Any = eqx.field(static=True, default=None, converter=feature_shapes)
    payoff: Scalar | None = None
    batched: bool = eqx.field(static=True, default=False)
    delay: int = eqx.field(static=True, default=0)
    one_arm_pays: bool = eqx.field(static=True, default=False)
    rows_needed: int | None = eqx.field(static=True, default=None)
    rows: str | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        checks.choice("model", self.model, _MODELS)
        checks.choice("feedback", self.feedback, FEEDBACKS)
        if self.rows is not None:
            checks.choice("rows", self.rows, ("random", "given"))
        # Noise may have any name, but a misspelt "bernoulli" would silently get the formulas for Gaussians.
        if self.noise not in _NOISES and checks.suggestion(self.noise, ["bernoulli"]):
            checks.choice("noise", self.noise, _NOISES)

    def for_agent(self, traits: Traits, rows_needed: int | None) -> Self:
        """The problem, with what it says of the agent filled in."""
        return replace(self, batched=traits.batched, delay=traits.delay, rows_needed=rows_needed)

    def as_share(self, reward: Elementwise) -> Elementwise:
        """A reward as a share of the `payoff`. So the mean of a Bernoulli arm becomes its chance."""
        return reward if self.payoff is None else reward / self.payoff

    @property
    def biased(self) -> bool:
        """Whether retraining shrinks a bias, and not the noise."""
        return _MODELS[self.model].biased

    @property
    def means_rise(self) -> bool:
        """Whether a retraining may raise every mean, by at most `increment_bound`."""
        return _MODELS[self.model].means_rise

    @property
    def fixed_rewards(self) -> bool:
        """Whether all rewards are set in advance, so that none is random."""
        return _MODELS[self.model].fixed_rewards

    @property
    def fixed_gaps(self) -> bool:
        """Whether the differences between the arms' means are the same in every round."""
        return _MODELS[self.model].fixed_gaps

    @property
    def separate(self) -> bool:
        """Whether a retraining improves only the arm that `context.choice` names."""
        return _MODELS[self.model].separate

    @property
    def improves(self) -> bool:
        """Whether a retraining changes the arms."""
        return self.means_rise or self.biased or self.separate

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
