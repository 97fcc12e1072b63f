"""The built-in model: a neural network, trained with optax."""

import itertools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from bib_jax.agents.refit.model import Model, Rows
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.model.problem import Problem
from bib_jax.numerics import random
from bib_jax.numerics.optimizers import Optimizing
from bib_jax.numerics.precision import is_traced, real, standard_promotion
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar

_DEFAULT_RATE = 0.03
_NAMED = (
    "adabelief",
    "adagrad",
    "adam",
    "adamax",
    "adamw",
    "lion",
    "nadam",
    "radam",
    "rmsprop",
    "sgd",
    "yogi",
)


def _checked_steps(name: str, value: Any) -> Any:
    return value if is_traced(value) else checks.integer(name, value, 1, 10**7)


def _checked_optimizer(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return checks.Name(checks.choice(name, value, _NAMED))
    if not (hasattr(value, "init") and hasattr(value, "update")):
        checks.refuse(name, value, "an optax optimiser, such as optax.sgd(0.1), or a name such as 'sgd'")
    return value


class Network(Model):
    """A multilayer perceptron with ReLUs, for `Refit`. Each fit takes some steps on random minibatches.

    Features of shape (d,) give an output for each arm. With features of shape (arms, d), one network scores
    each arm's own row. The features should be of order 1, as `ClassificationArms` makes them.

    The loss is the best that the environment allows.

    - Where exactly one arm pays, as on a labelled table, the outputs are the logits of a softmax. The loss is
      −log p for the arm that paid, or −log(1 − p) for an arm that did not.
    - For other rewards of 0 and 1, each output is a logit of its own.
    - Otherwise the loss is the squared error, on rewards that are standardised in each fit.

    For another architecture, override `init` and `predict`. The parameters may be an Equinox module.

    Args:
        width: the units in each hidden layer.
        depth: the number of hidden layers. With 0 it is logistic or linear regression.
        steps: of the optimiser, in each fit.
        batch: the rows in each step.
        rate: the learning rate of the first step. It falls evenly to 0.
        optimizer: by default Adam. A name, such as `"sgd"` or `"adamw"`, picks another of optax's, at that
            falling rate. Any optax optimiser can also be passed as an object, and then it has its own rate.
        warm: start each fit from the present parameters. By default a fit starts afresh from `init`, and
            `Refit` plays all arms evenly until the first fit.

    Examples:
        >>> problem = bib.Problem(arms=3, horizon=100, features=(5,))
        >>> [matrix.shape for matrix, bias in bib.Network(width=8).init(problem, jax.random.key(0))]
        [(5, 8), (8, 3)]
    """

    width: int = field(checks.integer, 1, 10**4, default=64, static=True)
    depth: int = field(checks.integer, 0, 100, default=1, static=True)
    steps: int = field(_checked_steps, default=500)
    batch: int = field(checks.integer, 1, 10**5, default=64, static=True)
    rate: Scalar = field(checks.number, 0, above=True, default=_DEFAULT_RATE)
    optimizer: Any = field(_checked_optimizer, default=None)
    warm: bool = field(checks.flag, default=False, static=True)

    def validate(self) -> None:
        has_own_rate = not isinstance(self.optimizer, str | None)
        if has_own_rate and not is_traced(self.rate) and self.rate != _DEFAULT_RATE:
            raise ValueError(
                "an optimiser that is passed as an object has its own learning rate, so `rate` would do "
                "nothing; leave `rate` out, or name the optimiser, as in optimizer='sgd'"
            )

    @property
    def starts_afresh(self) -> bool:
        """Whether a fit discards the present parameters, so that those of `init` hold no knowledge."""
        return not self.warm

    def init(self, problem: Problem, key: Key) -> Any:
        shape = getattr(problem.features, "shape", ())
        if not (shape and shape[-1] and shape[:-1] in ((), (problem.arms,))):
            allowed = f"an array of shape (d,) or ({problem.arms}, d), unless you override init and predict"
            checks.refuse("the features of a Network", problem.features, allowed)
        sizes = [shape[-1], *[self.width] * self.depth]
        hidden = [
            random.normal(random.fold(key, layer), (inputs, outputs)) * (2 / inputs) ** 0.5
            for layer, (inputs, outputs) in enumerate(itertools.pairwise(sizes))
        ]
        last = jnp.zeros((sizes[-1], problem.arms if len(shape) == 1 else 1))
        return [(matrix, jnp.zeros(matrix.shape[1])) for matrix in (*hidden, last)]

    @standard_promotion()
    def predict(self, parameters: Any, features: Any) -> PerArm:
        values = real(features)
        for layer, (matrix, bias) in enumerate(parameters):
            values = jnp.matmul(jax.nn.relu(values) if layer else values, matrix, precision="highest") + bias
        return values.ravel()

    @standard_promotion()
    def fit(self, parameters: Any, rows: Rows, key: Key) -> Any:
        start = parameters if self.warm else self.init(rows.problem, random.branch(key, 0))
        weights, rest = eqx.partition(start, eqx.is_inexact_array)
        rows, optimizer = _in_standard_units(rows), self._optimizer()

        def one_step(step: Array, optimizing: Optimizing) -> Optimizing:
            batch = rows.sample(random.fold(key, step), self.batch)

            def loss(weights: Any) -> Array:
                scores = jax.vmap(lambda x: self.predict(eqx.combine(weights, rest), x))(batch.features)
                return _loss(scores, batch)

            return optimizing.stepped(optimizer, *jax.value_and_grad(loss)(optimizing.point), loss)

        optimized = lax.fori_loop(0, self.steps, one_step, Optimizing.start(optimizer, weights))
        return eqx.combine(optimized.answer, rest)

    def _optimizer(self) -> Any:
        if not isinstance(self.optimizer, str | None):
            return self.optimizer
        return getattr(optax, self.optimizer or "adam")(lambda step: self.rate * (1 - step / self.steps))


def _in_standard_units(rows: Rows) -> Rows:
    """So that one learning rate suits rewards in any unit, and with any origin."""
    if rows.problem.noise == "bernoulli":
        return replace(rows, observations=rows.problem.as_share(rows.observations))
    shares = rows.weights / rows.weights.sum()
    distances = jnp.where(shares > 0, rows.observations - (shares * rows.observations).sum(), 0)
    distances /= jnp.maximum(jnp.abs(distances).max(), 1e-30)  # Or their squares could underflow.
    deviation = jnp.sqrt((shares * distances**2).sum())
    return replace(rows, observations=distances / jnp.where(deviation > 0, deviation, 1))


def _loss(scores: Array, rows: Rows) -> Array:
    """The mean over the rows, from `scores` of shape (rows, arms)."""
    if scores.shape != rows.weights.shape:
        checks.refuse("the shape of what predict returns", scores.shape[1:], f"({rows.problem.arms},)")
    if rows.problem.one_arm_pays:
        # The chance of what was seen: that this arm pays, or that some arm which was not seen does.
        paid = rows.observations > 0
        may_pay = jnp.where(paid.any(axis=1, keepdims=True), paid, rows.weights == 0)
        log_chances = _log_sum(jnp.where(may_pay, scores, -jnp.inf)) - _log_sum(scores)
        return -(rows.weights.max(axis=1) * log_chances).mean()
    if rows.problem.noise == "bernoulli":
        losses = jax.nn.softplus(scores) - rows.observations * scores
    else:
        losses = (scores - rows.observations) ** 2 / 2
    return (rows.weights * losses).sum(axis=1).mean()


def _log_sum(logs: Array) -> Array:
    return jax.nn.logsumexp(logs, axis=1)
