"""JAX's own cases for its primitives: the kernel gives XLA's answer, or refuses.

A seeded sample runs with the other tests, and `scripts/test -m jax_cases` runs them all.
"""

import collections
import random
import warnings

import jax
import numpy as np
import pytest

from bib_jax.backends.backend import Backend
from bib_jax.backends.interface import UnsupportedError
from bib_jax.backends.kernel.rules import ORDERED

RUNS, SAMPLE = 3, 120
SUMS = ("dot_general", "cumsum", "reduce_sum", "reduce", "lgamma")
SUMS += ("cholesky", "lu", "triangular_solve", "custom_linear_solve")


@pytest.fixture(scope="module")
def groups():
    """The cases at the kernel's types, by primitive."""
    by_primitive = collections.defaultdict(list)
    with jax.enable_x64(True), warnings.catch_warnings(action="ignore"):
        from jax._src.internal_test_util.test_harnesses import all_harnesses

    for case in all_harnesses:
        if case.filter("cpu") and getattr(case.dtype, "__name__", str(case.dtype)) in ORDERED:
            by_primitive[case.group_name].append(case)
    return by_primitive


def outcome(case):
    """`"equal"`, `"refused"`, or `"wrong"` with the case's name."""
    generator = np.random.RandomState(0)
    drawn = [case.dyn_args_maker(generator) for _ in range(RUNS)]
    inputs = jax.tree.map(lambda *leaves: np.stack(leaves, -1), *drawn), np.arange(RUNS)

    def results(backend):
        runner = Backend(backend, jax.default_backend())
        run = jax.jit(lambda own: runner.map(lambda _, own: case.dyn_fun(*own[0]), (), own)[0])
        return jax.tree.leaves(run(inputs))

    try:
        found = results("kernel")
    except UnsupportedError:
        return "refused"
    for one, other in zip(found, results("xla"), strict=True):
        if jax.dtypes.issubdtype(one.dtype, jax.dtypes.prng_key):
            one, other = jax.random.key_data(one), jax.random.key_data(other)
        same = np.array_equal(one, other) and one.dtype == other.dtype
        if one.dtype.kind == "f" and (one.dtype, one.shape) == (other.dtype, other.shape):
            size = np.abs(np.nan_to_num(other, posinf=0, neginf=0)).max(initial=0)
            # A sum is rounded to the size of its terms.
            slack = size * (case.group_name in SUMS)
            # XLA's own log1p loses 7 bits in float64.
            digits = (256 if case.group_name == "log1p" else 64) * np.finfo(one.dtype).eps
            same = np.allclose(one, other, digits, digits * slack, equal_nan=True)
        if not same:
            return f"wrong: {case}"
    return "equal"


def tally(cases):
    with jax.enable_x64(True), warnings.catch_warnings(action="ignore"):
        counts = collections.Counter(map(outcome, cases))
    jax.clear_caches()
    print(dict(counts))
    assert set(counts) <= {"equal", "refused"}
    return counts


@pytest.mark.quick
def test_a_sample_is_equal_or_refused(groups):
    pick = random.Random(0)
    counts = tally(pick.choice(cases) for cases in pick.sample(list(groups.values()), SAMPLE))
    assert counts["equal"] > SAMPLE / 2


@pytest.mark.jax_cases
@pytest.mark.parametrize("share", range(16))
def test_every_case_is_equal_or_refused(groups, share):
    assert tally([case for cases in groups.values() for case in cases][share::16])["equal"]
