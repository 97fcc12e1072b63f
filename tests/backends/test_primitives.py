"""Every primitive in the kernel's table against XLA, on ordinary values and on awkward ones."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import jaxprs_in_params

from bib_jax.backends.backend import Backend
from bib_jax.backends.interface import RUNS, least, most
from bib_jax.backends.kernel.primitives import RULES

pytestmark = [pytest.mark.quick, pytest.mark.device]
LANES = 96
AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, 2.0, -3.0, 2.0**31, -(2.0**63)]


def exact_floats(x, y):
    whole = [x.astype(kind) for kind in (bool, "int8", "int32", "uint32", int)]
    return [
        *(abs(x), -x, x + y, x - y, x * y, jnp.ceil(x), jnp.floor(x), jnp.sign(x), jnp.square(x), *whole),
        *(x == y, x != y, x < y, x <= y, x > y, x >= y, jnp.isfinite(x), jnp.copy(x), lax.stop_gradient(x)),
        *(jnp.maximum(x, y), jnp.minimum(x, y), lax.clamp(y, x, y + 1), jnp.where(x > 0, x, y)),
        *(jnp.round(x), lax.round(x), jnp.where(x == x, x.view(f"i{x.dtype.itemsize}"), 0)),
    ]


def rounded_floats(x, y):
    angle = jnp.where(abs(x) > 1e6, jnp.inf, x)
    coarse = jnp.round(x * 4096) / 4096  # XLA's own erf_inv loses digits any nearer to 1.
    return [
        *(x / y, jnp.sqrt(x), lax.rsqrt(x), x**3, x**-2, x**y, jnp.sin(angle), jnp.cos(angle)),
        *(jnp.exp(x), jnp.expm1(x), jnp.exp2(jnp.clip(x, -9, 9)), jnp.log(x), jnp.log1p(x), jnp.tanh(x)),
        *(lax.logistic(x), lax.erf(x), lax.erfc(jnp.minimum(x, 8)), lax.erf_inv(coarse)),
    ]


def integers(x, y):
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    return [
        *(x + y, x - y, x * y, lax.div(x, y), lax.rem(x, y), x // y, x % y, x**3, -x, abs(x), jnp.sign(x)),
        *(x & y, x | y, x ^ y, ~x, x < y, x >= y, x == y, jnp.maximum(x, y), jnp.minimum(x, y)),
        *(shift(x, y) for shift in shifts),
        *(x.astype(kind) for kind in (bool, "int16", "uint32", "int64", "float32", "float64")),
        lax.select_n((y % 3).astype("int32"), x, y, ~x),
    ]


def moved(x, y, i):
    both, pair = jnp.stack([x, y]), jnp.stack([i, i + 2])
    changes = [getattr(x.at[pair], name) for name in ("set", "add", "subtract", "multiply", "max", "min")]
    return [
        *(x[::-1], x[1::2], both.T, both.T.reshape(-1), jnp.tile(x, 2), jnp.concatenate([x, y[:2]])),
        *(x[:, None] - y[:3], lax.pad(x, 7.0, [(2, -1, 1)]), *jnp.split(x, [2]), *jnp.unstack(both)),
        *(x[i], both[:, i], x[pair], x.at[pair].get(mode="fill", fill_value=3), jnp.arange(len(x)) == i),
        *(lax.dynamic_slice(x, [i], [2]), lax.dynamic_update_slice(x, y[:2], [i]), both.at[:, i].set(y[:2])),
        *(change(y[:2]) for change in changes),
        *(x.at[i].set(1.0, mode="clip"), lax.optimization_barrier(x), x[None].squeeze()),
        checkpoint_name(x, "kept"),
    ]


def reduced(x, y, i):
    both, signs, small = jnp.stack([x, y]), x > 0, jnp.clip(x, 0.5, 2)
    totals = [lax.cumsum(small), lax.cumprod(small), lax.cummax(x), lax.cummin(x, reverse=True)]
    return [
        *(small.sum(), small.prod(), x.max(), x.min(), x.argmax(), x.argmin(), both.max(0), both.argmin(1)),
        *(signs.any(), signs.all(), signs.sum(), lax.reduce_xor(signs, [0]), *totals, abs(both) @ small),
        *lax.reduce((small, y), (0.0, -np.inf), lambda a, b: (a[0] + b[0], jnp.maximum(a[1], b[1])), (0,)),
    ]


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, slope: (2 * slope,))


def looped(x, y, i):
    def one_pass(state):
        count, counts, values, total = state
        place = (count * 7 + i) % len(x)
        counts = counts + (jnp.arange(len(x)) == place)
        best = (1 / jnp.sqrt(counts + 1.0)).max()
        return count + 1, counts, jnp.roll(values, 1).at[place].set(best), total + values[place]

    first = 0, jnp.zeros(len(x), int), x, 0.0
    return [
        *lax.while_loop(lambda state: state[0] < i % 9, one_pass, first),
        *lax.scan(lambda top, one: (jnp.maximum(top, one), top), y[0], x, reverse=True),
        *lax.cond(i > 1, lambda: (x, y[0]), lambda: (abs(y), x.max())),
        lax.switch(i, [jnp.abs, jnp.negative, jnp.floor], x),
        *(
            jax.checkpoint(jnp.abs)(x),
            jax.nn.relu(x),
            doubled(x),
            jax.custom_batching.sequential_vmap(abs)(x),
        ),
        jax.grad(lambda x: (x * x).sum())(x),
        (least(i) <= i) & (i <= most(i)),
    ]


def keyed(x, y, i):
    key = jax.random.fold_in(jax.random.key(i), i)
    keys = jax.random.split(jax.random.wrap_key_data(jax.random.key_data(key)[::-1]), len(x))
    return [
        *(jax.random.key_data(keys), jax.random.bits(keys[1], (3,), "uint8"), jax.random.bits(keys[2])),
        *(jax.random.uniform(jax.random.clone(key), x.shape), jax.random.randint(keys[3], (), 0, 10)),
        jax.random.normal(keys[4]),
    ]


def drawn(dtype):
    """Pairs for each lane. Hypothesis picks some values, which are mixed with awkward and typical ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        # XLA takes a subnormal for zero in some operations and not in others.
        tiny = float(np.finfo(dtype).tiny) ** 0.5
        any_value = st.floats(width=8 * dtype.itemsize).filter(lambda x: not 0 < abs(x) < tiny)
        awkward = AWKWARD
    else:
        info = np.iinfo(dtype)
        any_value = st.integers(info.min, info.max)
        awkward = [info.min, info.max, 0, 1, info.bits - 1, info.bits, *([-1] if info.min else [])]

    def mix(values, seed):
        generator = np.random.default_rng(seed)
        typical = generator.normal(size=20) * 3 if dtype.kind == "f" else generator.integers(40, size=20)
        pool = np.concatenate([np.array(some, dtype) for some in (values, awkward, typical)])
        return generator.choice(pool, (2, LANES))

    return st.builds(mix, st.lists(any_value, max_size=12), st.integers(0, 2**32))


@functools.cache
def compiled(function, backend):
    runner = Backend(backend, jax.default_backend())
    return jax.jit(lambda *inputs: runner.map(lambda _, own: function(*own), (), inputs)[0])


def assert_agreement(function, inputs, ulps):
    found, expected = (compiled(function, backend)(*inputs) for backend in ("kernel", "xla"))
    for place, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        if ulps and one.dtype.kind == "f":
            info = np.finfo(one.dtype)
            np.testing.assert_allclose(one, other, ulps * info.eps, info.tiny**0.5, err_msg=f"result {place}")
        else:
            np.testing.assert_array_equal(one, other, err_msg=f"result {place}")


SCALAR_CASES = [
    *((exact_floats, dtype, 0) for dtype in ("float32", "float64")),
    (rounded_floats, "float32", 64),
    (rounded_floats, "float64", 2048),
    *((integers, dtype, 0) for dtype in ("int8", "int32", "uint32", "int64", "uint64")),
]
ARRAY_CASES = [(moved, 0), (reduced, 64), (looped, 8), (keyed, 2048)]


@pytest.mark.parametrize(("function", "dtype", "ulps"), SCALAR_CASES)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(data=st.data())
def test_elementwise_primitives(function, dtype, ulps, data):
    with jax.enable_x64(dtype != "float32"):
        assert_agreement(function, data.draw(drawn(dtype)), ulps)


@pytest.mark.parametrize(("size", "dtype"), [(5, "float32"), (40, "float64")], ids=["registers", "memory"])
@pytest.mark.parametrize(("function", "ulps"), ARRAY_CASES)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), awkward=st.sampled_from([0, 0.02, 0.5]))
def test_array_primitives(function, ulps, size, dtype, seed, awkward):
    generator, shape = np.random.default_rng(seed), (2, size, LANES)
    values = generator.normal(size=shape).round(1)  # So that there are ties.
    values = np.where(generator.random(shape) < awkward, generator.choice(AWKWARD, shape), values)
    positions = generator.integers(-size - 3, size + 3, LANES, dtype=np.int32)
    with jax.enable_x64(dtype == "float64"):
        assert_agreement(function, (*values.astype(dtype), positions), ulps)


def test_a_parameter_that_the_kernel_does_not_know_is_not_ignored():
    def widening(_, x):
        return lax.mul(x, x, out_dtype=jnp.int32)

    squares, choice = Backend("auto", jax.default_backend()).map(widening, (), jnp.array([100], jnp.int8))
    assert squares.tolist() == [10_000]
    assert "the parameter out_dtype" in choice.reason


def primitives_in(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from primitives_in(inner)


def test_those_cases_use_the_whole_table():
    cases = [(exact_floats, 1.0, 1.0), (rounded_floats, 1.0, 1.0), (integers, 1, 1)]
    cases += [(function, np.ones(5), np.ones(5), 1) for function, _ in ARRAY_CASES]
    with jax.enable_x64():
        traced = [jax.make_jaxpr(function, axis_env=[(RUNS, 2)])(*inputs) for function, *inputs in cases]
    used = {name for one in traced for name in primitives_in(one)}
    # These two are other spellings of `jit`, which only JAX's own transformations write.
    assert set(RULES) - used == {"closed_call", "eval_jaxpr"}
