"""Every rule of the kernel against XLA, at every type that it states, on ordinary and on awkward values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import jaxprs_in_params
from jax.interpreters.ad import add_jaxvals_p
from jax.scipy import linalg

import bib_jax as bib
from bib_jax.backends.backend import Backend
from bib_jax.backends.interface import least, most
from bib_jax.backends.kernel.primitives import RULES
from bib_jax.backends.kernel.rules import ALL_TYPES, FLOATS, INTEGERS, ORDERED

pytestmark = pytest.mark.device
LANES = 96
SEEDED = {"deadline": None, "derandomize": True, "phases": [Phase.generate]}
"""A failure is not shrunk, since each try might compile again."""
AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, 2.0, -3.0, 2.0**31, -(2.0**63)]


def compared(x, y):
    """For booleans and numbers."""
    return [
        *(x == y, x != y, x < y, x <= y, x > y, x >= y, jnp.copy(x), lax.stop_gradient(x)),
        *(lax.lt_to_p.bind(x, y), lax.le_to_p.bind(x, y)),
        *(lax.max(x, y), lax.min(x, y), lax.max(x, np.zeros((), x.dtype))),
        *(jnp.where(x > y, x, y), lax.select_n((x > y).astype("int32") + (x >= y), x, y, x)),
        *(x.astype(kind) for kind in sorted(ORDERED)),
    ]


def arithmetic(x, y):
    bits = jnp.where(x == x, x.view(f"{'i' if x.dtype.kind == 'u' else 'u'}{x.dtype.itemsize}"), 0)
    others = add_jaxvals_p.bind(x, y), lax.clamp(y, x, lax.max(x, y))
    return [x + y, x - y, x * y, -x, abs(x), lax.sign(x), lax.square(x), bits, *others]


def logic(x, y):
    return [x & y, x | y, x ^ y, ~x]


def booleans(x, y):
    return compared(x, y) + logic(x, y)


def exact_floats(x, y):
    rounded = [jnp.ceil(x), jnp.floor(x), jnp.round(x), lax.round(x), jnp.isfinite(x)]
    rounded += [lax.rem(x, y), x % y, x // y, x % 0.1]
    return compared(x, y) + arithmetic(x, y) + rounded


def rounded_floats(x, y):
    coarse = jnp.round(x * 4096) / 4096  # XLA's own erf_inv loses digits any nearer to 1.
    whole = [lax.pow(x, jnp.clip(y, 0, 9).astype(kind)) for kind in sorted(INTEGERS)]
    return [
        *(x / y, x / 3, jnp.sqrt(x), lax.rsqrt(x), x**3, x**-2, x**y, *whole, jnp.sin(x), jnp.cos(x)),
        *(jnp.exp(x), jnp.expm1(x), jnp.exp2(jnp.clip(x, -9, 9)), jnp.log(x), jnp.log1p(x), jnp.log2(x)),
        *(lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST), jax.grad(jnp.tanh)(jnp.clip(x, -1, 1))),
        *(jnp.tanh(x), lax.logistic(x), lax.erf(x), lax.erfc(jnp.minimum(x, 8)), lax.erf_inv(coarse)),
    ]


def log_gamma(x, y):
    """Near its zeros only its absolute error is small, in XLA too."""
    return [abs(lax.lgamma(x)) + 4, jnp.minimum(lax.lgamma(y), 1) + 999]


def integers(x, y):
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    signed = [(least(x) <= x) & (x <= most(x))] if x.dtype.kind == "i" else []
    return [
        *(*compared(x, y), *arithmetic(x, y), *logic(x, y), *(shift(x, y) for shift in shifts), *signed),
        *(lax.div(x, y), lax.rem(x, y), x // y, x % y, x**3, jax.random.key_data(jax.random.key(x))),
        lax.dynamic_slice(np.arange(9), [x], [2]),
    ]


@jax.custom_vjp
def passed_on(x):
    return x


passed_on.defvjp(lambda x: (x, None), lambda _, slope: (slope,))


def moved(x, y, i):
    """For any type, keys too."""
    both, pair = jnp.stack([x, y]), jnp.stack([i, i + 2])
    calls = [jax.jit, jax.checkpoint, jax.custom_batching.sequential_vmap]
    same = jax.custom_jvp(lambda x: x)
    same.defjvp(lambda primals, tangents: (*primals, *tangents))
    return [
        *(x[::-1], x[1::2], both.T, both.T.reshape(-1), lax.tile(x, (2,)), jnp.concatenate([x, y[:2]])),
        *(*lax.split(x, [2, len(x) - 2]), *lax.unstack(both)),
        *(x[i], both[:, i], x[pair], lax.broadcast_in_dim(both, (len(x), 2), (1, 0)), x[None].squeeze()),
        *(lax.dynamic_slice(x, [i], [2]), lax.dynamic_update_slice(x, y[:2], [i]), both.at[:, i].set(y[:2])),
        *(x.at[pair].set(y[:2]), x.at[i].set(y[0], mode="clip"), lax.optimization_barrier(x)),
        *(checkpoint_name(x, "kept"), passed_on(x), same(x), *(call(lambda x: x[::-1])(x) for call in calls)),
        *(lax.cond(i > 1, lambda: x, lambda: y[::-1]), *lax.scan(lambda a, b: (b, a), y[0], x, reverse=True)),
        lax.while_loop(lambda s: s[0] < i % 4, lambda s: (s[0] + 1, s[1][::-1]), (0, x))[1],
    ]


def combined(x, y, i):
    """For booleans and numbers. Floats are small and whole, or NaN, so that all sums are exact."""
    if x.dtype.kind == "f":
        x, y = (jnp.clip(jnp.round(one), -2, 2) for one in (x, y))
    both, pair, one = jnp.stack([x, y]), jnp.stack([i, i + 2]), np.ones((), x.dtype)
    results = [
        *(x.max(), x.min(), x.argmax(), x.argmin(), both.max(0), both.argmin(1), both @ y, x[:1] @ y[:1]),
        *(x.at[pair].max(y[:2]), x.at[pair].min(y[:2])),
        *(
            x.at[pair].get(mode="fill", fill_value=1),
            lax.pad(x, one, [(2, -1, 1)]),
            x.at[i].apply(lambda old: (old < 1).astype(old.dtype)),
        ),
        *lax.reduce((x, y), (one, one), lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])), (0,)),
    ]
    if x.dtype.kind != "f":
        results += [reduce(x, [0]) for reduce in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
    if x.dtype.kind != "b":
        results += [lax.reduce_sum(x, [0]), lax.reduce_prod(x, [0]), lax.cumsum(x), lax.cumprod(x)]
        results += [getattr(x.at[pair], name)(y[:2]) for name in ("add", "subtract", "multiply")]
        results += [
            lax.cummax(x),
            lax.cummin(x, reverse=True),
            lax.iota(x.dtype, len(x)),
            jnp.arange(len(x)) == i,
        ]
    return results


def arrays(x, y, i):
    return moved(x, y, i) + combined(x, y, i)


def ordered(x, y, i):
    both = jnp.stack([x, y])
    return [
        *(jnp.argsort(x), *lax.sort((both > 0, both[::-1], both), dimension=0, num_keys=2)),
        *(*lax.top_k(both, 2), *lax.top_k(y, len(y) - 1), jnp.searchsorted(jnp.sort(x), y[:2])),
    ]


def solved(x, y, i):
    """For well-conditioned matrices. Results are moved from 0, since their errors go with the largest."""
    size, (x, y) = len(x), (jnp.sin(jnp.nan_to_num(one, posinf=1, neginf=1) % 7) for one in (x, y))
    square = x[:, None] * x[::-1] + size * jnp.roll(jnp.eye(size, dtype=x.dtype), i, 0)
    positive, sides = x[:, None] * x + jnp.eye(size, dtype=x.dtype), jnp.stack([y, x])
    lower, steep = jnp.linalg.cholesky(positive), x[:, None] * x[::-1] + size * jnp.eye(size, dtype=x.dtype)
    results = [
        *(lower, linalg.cho_solve((lower, True), y), jnp.linalg.cholesky(jnp.stack([positive, -positive]))),
        *(jnp.linalg.solve(square, y), jnp.linalg.solve(square, sides.T), *jnp.linalg.slogdet(square)),
        *(linalg.solve_triangular(steep, y), linalg.solve_triangular(steep / size, y, unit_diagonal=True)),
        lax.linalg.triangular_solve(steep, sides, left_side=False, lower=True, transpose_a=True),
        lax.linalg.triangular_solve(steep, sides, left_side=False, lower=True),
    ]
    return [one + 99 for one in results]


def looped(x, y, i):
    def one_pass(state):
        count, counts, values, total = state
        place = (count * 7 + i) % len(x)
        counts = counts + (jnp.arange(len(x)) == place)
        best = (1 / jnp.sqrt(counts + 1.0)).max()
        return count + 1, counts, jnp.roll(values, 1).at[place].set(best), total + values[place]

    def halved(value, row):
        return lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1][::-1]), (value, row))

    first, small = (0, jnp.zeros(len(x), int), x, 0.0), jnp.clip(x, 0.5, 2)
    return [
        *lax.while_loop(lambda state: state[0] < i % 9, one_pass, first),
        jax.vmap(lambda row, at: row.at[at].add(1))(jnp.stack([x, y]), jnp.stack([i, i // 2])),
        bib.gamma(jax.random.key(0), 2 + 0 * x[0]),
        *jax.vmap(halved)(jnp.minimum(4 * x, 99), jnp.stack([x, y], axis=1)),
        *lax.cond(i > 1, lambda: (x, y[0]), lambda: (abs(y), x.max())),
        *(lax.switch(i, [jnp.abs, jnp.negative, jnp.floor], x), jax.grad(lambda x: (x * x).sum())(x)),
        *(small.sum(), small.prod(), lax.cumsum(small), lax.cumprod(small), abs(y) @ small),
    ]


def keyed(x, y, i):
    key = jax.random.fold_in(jax.random.key(i), i)
    keys = jax.random.split(jax.random.wrap_key_data(jax.random.key_data(key)[::-1]), len(x))
    others = jax.random.split(key, len(x))
    mixed = [*moved(keys, others, i), lax.select(x > y, keys, others), jnp.copy(key)]
    return [
        *(*map(jax.random.key_data, mixed), keys == others, keys != keys[0]),
        *(jax.random.bits(keys[1], (3,), "uint8"), jax.random.bits(keys[2]), jax.random.normal(keys[4])),
        *(jax.random.uniform(jax.random.clone(key), x.shape), jax.random.randint(keys[3], (), 0, 10)),
        *(
            jax.random.choice(key, len(x), (2,), again, odds)
            for again in (True, False)
            for odds in (None, 1.0 + (x > y))
        ),
    ]


def drawn(dtype):
    """Pairs for each lane. Hypothesis picks some values, which are mixed with awkward and typical ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        # XLA takes a subnormal for zero in some operations and not in others.
        tiny = float(np.finfo(dtype).tiny) ** 0.5
        any_value = st.floats(width=8 * dtype.itemsize).filter(lambda x: not 0 < abs(x) < tiny)
        awkward = AWKWARD
    elif dtype.kind == "b":
        any_value, awkward = st.booleans(), [False] * 20
    else:
        info = np.iinfo(dtype)
        any_value = st.integers(info.min, info.max)
        awkward = [
            info.min,
            info.max,
            0,
            1,
            info.bits - 1,
            info.bits,
            info.max // 4 + 2,
            *([-1] if info.min else []),
        ]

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
        if function in (exact_floats, rounded_floats):
            zeros = (np.asarray(one) == 0) & (np.asarray(other) == 0)
            signs = np.signbit(np.asarray(one)[zeros]), np.signbit(np.asarray(other)[zeros])
            np.testing.assert_array_equal(*signs, err_msg=f"the sign of a zero in result {place}")


def case(function, dtype, *more):
    """The quick tests, on the newest JAX, take one type of each kind."""
    is_quick = dtype in ("bool", "int32", "float32", "float64")
    return pytest.param(function, dtype, *more, marks=[pytest.mark.quick] * is_quick)


SCALAR_CASES = [
    case(booleans, "bool", 0),
    *(case(exact_floats, dtype, 0) for dtype in sorted(FLOATS)),
    case(rounded_floats, "float32", 64),
    case(rounded_floats, "float64", 2048),
    *(case(log_gamma, dtype, 2048) for dtype in sorted(FLOATS)),
    *(case(integers, dtype, 0) for dtype in sorted(INTEGERS)),
]
IN_REGISTERS, IN_MEMORY = 5, 20
ARRAY_CASES = [
    *(case(arrays, dtype, IN_REGISTERS, 0) for dtype in sorted(ORDERED)),
    *(case(arrays, dtype, IN_MEMORY, 0) for dtype in ("bool", "uint16", "float64")),
    *(case(ordered, dtype, 3, 0) for dtype in sorted(ORDERED - FLOATS)),
    case(ordered, "float32", 11, 0),
    case(ordered, "float64", 37, 0),
    case(solved, "float32", 32, 8),
    case(solved, "float64", 3, 8),
    *(case(function, "float32", IN_REGISTERS, ulps) for function, ulps in [(looped, 64), (keyed, 2048)]),
    *(case(function, "float64", IN_MEMORY, ulps) for function, ulps in [(looped, 64), (keyed, 2048)]),
]


@pytest.mark.crossing
@pytest.mark.parametrize(("function", "dtype", "ulps"), SCALAR_CASES)
@settings(max_examples=40, **SEEDED)
@given(data=st.data())
def test_elementwise_primitives(function, dtype, ulps, data):
    with jax.enable_x64(True):
        assert_agreement(function, data.draw(drawn(dtype)), ulps)


@pytest.mark.crossing
@pytest.mark.parametrize(("function", "dtype", "size", "ulps"), ARRAY_CASES)
@settings(max_examples=15, **SEEDED)
@given(seed=st.integers(0, 2**32), awkward=st.sampled_from([0, 0.02, 0.5]))
def test_array_primitives(function, dtype, size, ulps, seed, awkward):
    generator, shape = np.random.default_rng(seed), (2, size, LANES)
    values = generator.normal(size=shape).round(1)  # So that there are ties.
    if dtype in FLOATS:
        values = np.where(generator.random(shape) < awkward, generator.choice(AWKWARD, shape), values)
    else:
        values = (values * 10 ** (1 + 30 * awkward)).astype(int) if dtype in INTEGERS else values > awkward
    positions = generator.integers(-size - 3, size + 3, LANES, dtype=np.int32)
    with jax.enable_x64(dtype != "float32"):
        assert_agreement(function, (*values.astype(dtype), positions), ulps)


def every_case():
    """Each function with one run's inputs. They are traced in 64 bits, where every type exists."""
    for function, dtype, *_ in (one.values for one in SCALAR_CASES):
        yield function, (np.ones((), dtype),) * 2
    for function, dtype, size, _ in (one.values for one in ARRAY_CASES):
        yield function, (np.ones(size, dtype), np.ones(size, dtype), np.int32(1))


def uses_in(jaxpr):
    for equation in jaxpr.eqns:
        yield from ((equation.primitive.name, str(x.aval.dtype)) for x in equation.invars)
        for inner in jaxprs_in_params(equation.params):
            yield from uses_in(inner)


def test_those_cases_cross_every_rule_with_every_type_that_it_states():
    with jax.enable_x64():
        traced = [jax.make_jaxpr(f)(*inputs) for f, inputs in every_case()]
    used = {use for one in traced for use in uses_in(one)}
    unused = {(name, dtype) for name, rule in RULES.items() for dtype in rule.types} - used
    # Only JAX's own transformations write these two spellings of `jit`, and only a newer JAX has the others.
    newer = {"log2", "polynomial", "sinpi", "one_minus_square", "call_hi_primitive"}
    unwritten = {"closed_call", "eval_jaxpr", "without_gradient", "reshard"} | (
        newer - {name for name, _ in used}
    )
    assert {(name, dtype) for name, dtype in unused if name not in unwritten} == set()
    assert {dtype for _, dtype in used} == ALL_TYPES


@pytest.mark.quick
@pytest.mark.parametrize("dtype", sorted(FLOATS))
def test_a_power_that_a_float_can_hold_is_exact(dtype):
    cases = [(base, n, base**n) for base in range(-40, 41) for n in range(60)]
    cases += [(root**4, n / 4, root**n) for root in range(1, 41) for n in range(1, 9)]
    cases += [(2, n, 2.0**n) for n in range(-120, 120)]
    limit = 2 ** np.finfo(dtype).nmant
    x, y, exact = np.array([one for one in cases if abs(one[2]) <= limit or one[0] == 2], dtype).T

    def powers(x, y):
        return x**y, jnp.where(x == 2, jnp.exp2(y), x**y)

    with jax.enable_x64(dtype == "float64"):
        np.testing.assert_array_equal(compiled(powers, "kernel")(x, y), [exact, exact])


@pytest.mark.quick
@pytest.mark.parametrize("dtype", sorted(FLOATS))
def test_a_logarithm_is_whole_wherever_xla_s_is(dtype):
    def logarithms(two, ten, three):
        return jnp.log2(two), jnp.log10(ten), jnp.log(three) / np.log(3).item()

    whole = np.arange(33)
    with jax.enable_x64(dtype == "float64"):
        inputs = [(float(base) ** whole).astype(dtype) for base in (2, 10, 3)]
        kernel, xla = (np.array(compiled(logarithms, name)(*inputs)) == whole for name in ("kernel", "xla"))
    # For a power that the type has to round, a whole logarithm is only luck.
    is_power = np.array(
        [[int(x) == base**n for n, x in enumerate(row)] for base, row in zip((2, 10, 3), inputs, strict=True)]
    )
    assert (xla & is_power).mean() > 0.5
    assert kernel[xla & is_power].all()


def printing(x):
    lax.cond(x > 0, lambda: jax.debug.print("positive"), lambda: None)
    return x


@pytest.mark.quick
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: lax.mul(x, x, out_dtype=jnp.int32), "the parameter out_dtype of the primitive mul"),
        (lambda x: lax.max(x * 1j, x * 2j), "the type complex64"),
        (lambda x: jnp.linalg.cholesky(x * jnp.eye(33)), "cholesky of 33 × 33, only up to 32 × 32"),
        (lambda x: jax.random.beta(jax.random.key(x), 1.0, 2.0), "bib_jax.beta"),
        (
            lambda x: lax.exp(x + 0.0, accuracy=lax.Tolerance(ulps=1)),
            "the parameter accuracy of the primitive",
        ),
        (lambda x: x.astype(jnp.float16), "the type float16"),
        (lambda x: jnp.dot(x[None] + 0.0, x[None] + 0.0, precision="F32_F32_F32"), "the parameter precision"),
        (
            lambda x: lax.dot(x[None], x[None], preferred_element_type="float32"),
            "product of int8 into float32",
        ),
        (lambda x: jax.random.bits(jax.random.key(x, impl="rbg")), "the type key<rbg>"),
        (printing, 'jax.debug.print("positive")'),
    ],
)
def test_what_a_rule_does_not_state_is_refused_at_the_user_s_line(function, reason):
    _, choice = Backend("auto", jax.default_backend()).map(lambda _, x: function(x), (), np.int8([-100]))
    assert choice.name == "xla"
    assert reason in choice.reason
    assert "of test_primitives.py: `" in choice.reason
