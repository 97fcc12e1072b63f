"""What a model must do, and the data that it is fitted to."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.inputs.parts import Part
from bib_jax.model.problem import Problem
from bib_jax.numerics import random
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import Key, PerArm, Scalar


class Rows(eqx.Module):
    """The data that `Refit` gives to a model: a row for each round, the oldest first.

    The arrays have a fixed length n. Only the first `count` rows are filled, and the others have weight 0.
    So a fit that weighs each term of its loss need not look at `count`.

    Attributes:
        features: what was on show, shape (n, ...). Each array of a pytree has that first axis.
        observations: what was seen of each arm, shape (n, arms). It is 0 where nothing was seen.
        weights: shape (n, arms). A weight is 0 where nothing was seen, and otherwise `discount` to the power
            of the row's age. The newest row has age 0.
        count: how many rows are filled.
        discount: that of `Refit`, or None.
        problem: what the agent knows of the bandit.

    Examples:
        >>> seen = jnp.array([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]])
        >>> rows = bib.Rows(jnp.array([[5.0], [6.0], [0.0]]), 0.5 * seen, seen, count=2)
        >>> sorted(set(rows.sample(jax.random.key(0), 20).features[:, 0].tolist()))
        [5.0, 6.0]
    """

    features: Any
    observations: Array
    weights: Array
    count: int | Array
    discount: Scalar | None = None
    problem: Problem = None  # type: ignore[assignment]

    def sample(self, key: Key, size: int) -> Self:
        """A minibatch of `size` filled rows, drawn with replacement.

        Under a discount, a row is drawn in proportion to its discount, which its new weights leave out.
        """
        count, draws = real(self.count), random.uniform(key, (size,))
        ages = draws * count
        if self.discount is not None:  # The inverse of a geometric distribution that is cut at `count`.
            rate = jnp.log(real(self.discount))
            ages = jnp.where(rate < 0, jnp.log1p(draws * jnp.expm1(rate * count)) / rate, ages)
        ages = jnp.minimum(jnp.floor(ages), count - 1)
        places = jnp.asarray(self.count, int) - 1 - ages.astype(int)
        features, observations, weights = jax.tree.map(
            lambda column: column.take(places, axis=0, mode="clip"),
            (self.features, self.observations, self.weights),
        )
        if self.discount is not None:
            weights /= (self.discount**ages)[:, None]
        return replace(
            self, features=features, observations=observations, weights=weights, count=size, discount=None
        )


class Model(Part):
    """A model that `Refit` can retrain. A subclass defines `init`, `fit` and `predict`, as pure functions.

    Its settings go in fields, so they can be swept and tuned. Its parameters may be any pytree, such as an
    Equinox module. `testing.check_agent(Refit(model))` checks a new model.

    Examples:
        >>> class Ridge(bib.Model):
        ...     penalty: float = 1.0
        ...
        ...     def init(self, problem, key):
        ...         return jnp.zeros((problem.arms, *problem.features.shape))
        ...
        ...     def fit(self, parameters, rows, key):
        ...         def one_arm(weights, rewards):
        ...             weighted = rows.features.T * weights
        ...             gram = weighted @ rows.features + self.penalty * jnp.eye(len(weighted))
        ...             return jnp.linalg.solve(gram, weighted @ rewards)
        ...
        ...         return jax.vmap(one_arm, in_axes=1)(rows.weights, rows.observations)
        ...
        ...     def predict(self, parameters, features):
        ...         return parameters @ features
        >>> table = bib.ClassificationArms([[-1], [1]], ["cat", "dog"], order="random")
        >>> bool(bib.rollout(table, bib.Refit(Ridge()), [21], 1000, jax.random.key(0)).regret <= 20)
        True
    """

    @abc.abstractmethod
    def init(self, problem: Problem, key: Key) -> Any:
        """The parameters before any data. If they give all arms one score, the first batch is uniform."""

    @abc.abstractmethod
    def fit(self, parameters: Any, rows: Rows, key: Key) -> Any:
        """The parameters after a retraining, in the structure, shapes and types of the present ones."""

    @abc.abstractmethod
    def predict(self, parameters: Any, features: Any) -> PerArm:
        """A score for each arm, shape (arms,), from one round's features. The largest score is played."""
