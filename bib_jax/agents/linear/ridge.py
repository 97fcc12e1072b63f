"""Ridge regression: V = ridge · I + Σ x xᵀ and θ̂ = V⁻¹ Σ r x, in forms that float32 can hold."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from bib_jax.numerics.lapack import one_matrix_at_a_time
from bib_jax.numerics.types import Scalar

_SPARE_BITS = 5
"""A model that rounding has left fewer good bits than this becomes NaN."""


def times(matrix: Array, vector: Array) -> Array:
    """`matrix @ vector`, at full precision. A GPU would otherwise round both to ten bits."""
    return jnp.matmul(matrix, vector, precision="highest")


class Ridge(eqx.Module):
    """The estimate `theta`, shape (d,), and a square `root` S of its covariance: SᵀS = V⁻¹.

    Updates of V⁻¹ itself lose its small directions to rounding, and can make a variance negative. S needs
    half as many digits, and SᵀS is never negative. `log_growth` is log(det V/det(ridge · I)), if it is kept.
    """

    theta: Array
    root: Array
    log_growth: Array | None = None

    @classmethod
    def prior(cls, features: int, ridge: Scalar) -> Self:
        return cls(jnp.zeros(features), jnp.eye(features) / jnp.sqrt(ridge))

    def mean(self, x: Array) -> Array:
        """xᵀθ̂."""
        return times(self.theta, x)

    def deviation(self, x: Array) -> Array:
        """√(xᵀV⁻¹x)."""
        return jnp.sqrt(jnp.sum(times(self.root, x) ** 2))

    def including(self, x: Array, reward: Array, seen: Array) -> Self:
        """With one more observation, if that was `seen`, by Potter's square-root update."""
        z = times(self.root, x)
        gain, variance = jnp.where(seen, times(z, self.root), 0), 1 + times(z, z)
        variance = jnp.where(variance < _resolution() ** -2, variance, jnp.nan)
        theta = self.theta + gain * ((reward - self.mean(x)) / variance)
        root = self.root - jnp.outer(z * (1 / (variance + jnp.sqrt(variance))), gain)
        if self.log_growth is None:
            return type(self)(theta, root)
        return type(self)(theta, root, self.log_growth + jnp.where(seen, jnp.log1p(times(z, z)), 0))


class Sums(eqx.Module):
    """The `gram` matrix Σ x xᵀ and the `moment` Σ r x. A discount needs them, since it leaves the ridge."""

    gram: Array
    moment: Array

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(jnp.zeros((features, features)), jnp.zeros(features))

    def including(self, x: Array, reward: Array, seen: Array) -> Self:
        x = jnp.where(seen, x, 0)
        return type(self)(self.gram + jnp.outer(x, x), self.moment + reward * x)

    def fitted(self, ridge: Scalar) -> Ridge:
        """By a Cholesky factorisation V = L Lᵀ, so that S = L⁻¹."""
        matrix = self.gram + ridge * jnp.eye(len(self.moment))
        lower, root = _factor_and_inverse(matrix)
        is_resolved = jnp.all(jnp.diagonal(lower) ** 2 > _resolution() * jnp.diagonal(matrix))
        return Ridge(jnp.where(is_resolved, times(times(root, self.moment), root), jnp.nan), root)


@one_matrix_at_a_time
def _factor_and_inverse(matrix: Array) -> tuple[Array, Array]:
    lower = jnp.linalg.cholesky(matrix, symmetrize_input=False)
    return lower, solve_triangular(lower, jnp.eye(len(matrix)), lower=True)


def _resolution() -> float:
    return 2**_SPARE_BITS * float(jnp.finfo(jnp.result_type(float)).eps)
