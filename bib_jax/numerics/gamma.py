"""Gamma and beta draws, by the rejection method of Marsaglia and Tsang (2000).

For a shape of d + ⅓, it proposes d (1 + y)³, where y is normal with variance 1/9d. It accepts that with
probability exp(−hazard), which is over 95%. All elements are drawn together, where `jax.random` loops over
them one by one.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.numerics import elementary, random
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.gradients import without_gradient
from bib_jax.numerics.precision import real
from bib_jax.numerics.types import Elementwise, Key

_TESTED_TOGETHER, _ROWS_IN_TURN = 12, 1024
_NO_GRADIENT = "bib_jax.gamma and bib_jax.beta have no gradient in their parameters; those of jax.random do"


def gamma(key: Key, a: Elementwise, shape: tuple[int, ...] | None = None) -> Array:
    """Draw from the gamma distribution of unit scale. Unlike `jax.random.gamma`, it runs on the kernel.

    Args:
        key: a JAX key. Use each key for one draw.
        a: the distribution's shape, which is its mean. One that is not positive and finite gives NaN.
        shape: the shape of the result; by default that of `a`.

    Examples:
        >>> print(f"{bib.gamma(jax.random.key(0), 0.5, (10_000,)).mean():.1f}")
        0.5
    """
    (fixed,), valid = _checked([a], shape)
    d, stream = _raised(fixed) - 1 / 3, random.words_of(random.fold(key, 0))

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, gammas = state
        y = random.normal(random.key_at(stream, count), d.shape) * lax.rsqrt(9 * d)
        accepted = _exponential(random.key_at(stream, count + 1), d.shape) > _hazard(d, y)
        return count + 2, jnp.where((gammas < 0) & accepted, d * (1 + y) ** 3, gammas)

    _, draws = lax.while_loop(lambda state: (state[1] < 0).any(), attempt, (jnp.int32(0), -jnp.ones_like(d)))
    draws = jnp.where(valid, draws * jnp.exp(_log_shrinking(key, fixed)), jnp.nan)
    return without_gradient(draws, a, _NO_GRADIENT)


def beta(key: Key, a: Elementwise, b: Elementwise, shape: tuple[int, ...] | None = None) -> Array:
    """Draw from the beta distribution. Unlike `jax.random.beta`, it runs on the kernel.

    Args:
        key: a JAX key. Use each key for one draw.
        a, b: the distribution's shapes; its mean is a/(a + b). One that is not positive and finite gives NaN.
        shape: the shape of the result; by default that of `a` and `b`, broadcast together.

    Examples:
        >>> print(f"{bib.beta(jax.random.key(0), 3, 7, (10_000,)).mean():.1f}")
        0.3
    """
    shapes, valid = _checked([a, b], shape)
    first, second = gamma_pairs(key, *map(_raised, shapes))

    def shrunk() -> Array:  # In logarithms, since for tiny shapes both gammas would be 0.
        logs = [_log_shrinking(random.branch(key, 1 + side), one) for side, one in enumerate(shapes)]
        return jax.nn.sigmoid(jnp.log(first / second) + (logs[0] - logs[1]))

    draws = lax.cond((jnp.minimum(*shapes) < 1).any(), shrunk, lambda: first / (first + second))
    return without_gradient(jnp.where(valid, draws, jnp.nan), (a, b), _NO_GRADIENT)


def _checked(parameters: list[Elementwise], shape: tuple[int, ...] | None) -> tuple[list[Array], Array]:
    """The parameters in one shape, with 1 in place of those that are not valid; and where all are valid."""
    shape = jnp.broadcast_shapes(*map(jnp.shape, parameters)) if shape is None else shape
    arrays = [jnp.broadcast_to(lax.stop_gradient(real(one)), shape) for one in parameters]
    flags = [(one > 0) & (one < jnp.inf) for one in arrays]
    return [jnp.where(flags[0] & flags[-1], one, 1) for one in arrays], flags[0] & flags[-1]


def _raised(a: Array) -> Array:
    """The method needs a shape of at least 1. A Gamma(a + 1) draw times U^(1/a) is a Gamma(a) draw."""
    return jnp.where(a < 1, a + 1, a)


def _log_shrinking(key: Key, a: Array) -> Array:
    return jnp.where(a < 1, -_exponential(key, a.shape) / a, 0)


def _exponential(key: Key, shape: tuple[int, ...] = ()) -> Array:
    return real(elementary.minus_two_log(random.uniform(key, shape).astype(jnp.float32), 0) / 2)


def _hazard(d: Array, y: Array) -> Array:
    """3d times what log(1 + y) lacks of its cubic Taylor polynomial. Near 0 those terms would cancel."""
    series = y**4 * (1 / 4 - y * (1 / 5 - y * (1 / 6 - y / 7)))
    lacking = jnp.where(abs(y) < 0.1, series, y - y**2 / 2 + y**3 / 3 - jnp.log(1 + y))
    return jnp.where(y > -1, 3 * d * lacking, jnp.inf)


def gamma_pairs(key: Key, a: Array, b: Array) -> Sequence[Array]:
    """Gamma draws for two arrays of shapes of at least 1, which it does not check."""
    if a.size <= _TESTED_TOGETHER:
        pairs = _few_gamma_pairs(random.branch(key, 0), a.ravel(), b.ravel())
    else:
        rows = -(-a.size // _TESTED_TOGETHER)
        spare = rows * _TESTED_TOGETHER - a.size
        blocks = (jnp.pad(one.ravel(), (0, spare), "edge").reshape(rows, -1) for one in (a, b))
        keys = jax.vmap(random.fold, (None, 0))(random.branch(key, 0), jnp.arange(rows))
        at_once = None if rows <= _ROWS_IN_TURN else rows
        pairs = lax.map(lambda row: _few_gamma_pairs(*row), (keys, *blocks), batch_size=at_once)
    return [one.ravel()[: a.size].reshape(a.shape) for one in pairs]


def _few_gamma_pairs(key: Key, a: Array, b: Array) -> Sequence[Array]:
    """One exponential draw tests all the proposals, since nearly all pass.

    Lay cheap bounds on the pairs' hazards end to end. The pairs that end below the draw are accepted, each
    with the right probability. The pair in which it falls is tested against its true hazard, and is proposed
    again if it fails. The exponential distribution has no memory, so a new draw then tests the rest.
    """
    ds, stream, places = (a - 1 / 3, b - 1 / 3), random.words_of(key), lax.iota(jnp.int32, len(a))

    def proposed(count: int | Array, ds: Sequence[Array]) -> tuple[list[Array], Array]:
        normals = random.normal_pair(random.key_at(stream, count), ds[0].shape)
        ys = [x * lax.rsqrt(9 * d) for x, d in zip(normals, ds, strict=True)]
        bounds = [0.75 * d * y**4 / jnp.clip(1 + y, 1e-9, 1) for d, y in zip(ds, ys, strict=True)]
        return ys, bounds[0] + bounds[1]

    def test_one(state: tuple[Array, Array, list[Array], Array]) -> tuple[Array, Array, list[Array], Array]:
        count, level, ys, bounds = state
        passes = jnp.cumsum(bounds) <= level
        place, start = passes.sum(dtype=jnp.int32), jnp.where(passes, bounds, 0).sum()
        own_ds, own_ys = ([value_at(one, place) for one in pair] for pair in (ds, ys))
        fails = (places == place) & (level - start < sum(map(_hazard, own_ds, own_ys)))
        new_ys, bound = proposed(count, own_ds)
        ys = [jnp.where(fails, new, old) for new, old in zip(new_ys, ys, strict=True)]
        bounds = jnp.where(fails, bound, jnp.where(places <= place, 0, bounds))
        return count + 2, _exponential(random.key_at(stream, count + 1)), ys, bounds

    first = jnp.int32(2), _exponential(random.key_at(stream, 1)), *proposed(0, ds)
    ys = lax.while_loop(lambda state: state[1] < state[3].sum(), test_one, first)[2]
    return [d * (1 + y) ** 3 for d, y in zip(ds, ys, strict=True)]
