"""Random loops in the kernel against NumPy. All arithmetic is exact, so the results must be equal.

They aim at what the kernel rewrites: stores in place, caches, twin counters, skipped branches, work that is
done a pass ahead, and passes in which all runs agree on a place.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bib_jax.backends.backend import Backend

pytestmark = pytest.mark.device
RUNS, ARRAYS, SCALARS = 37, 3, 2


def array(pick, depth):
    """The text of an expression in the arrays `a` and the scalars `s`, for NumPy and JAX alike."""
    if depth == 0:
        return pick.choice([f"a[{pick.randrange(ARRAYS)}]"] * 4 + ["table", "places"])
    x, y, s = array(pick, depth - 1), array(pick, pick.randrange(depth)), scalar(pick, depth - 1)
    choices = [f"({x} + {y})", f"({x} - {s})", costly(x), f"{x}[::-1]", f"xp.roll({x}, 1)", x]
    choices += [f"xp.where({x} > {y}, {x}, {s})", f"xp.cumsum({x}, dtype='int32')", f"{x}[{y} % size]"]
    return pick.choice(choices)


def costly(x):
    return f"({x} // 3 + {x} % 7)"


def scalar(pick, depth):
    if depth == 0:
        return pick.choice([f"s[{pick.randrange(SCALARS)}]", "count"])
    x, s = array(pick, pick.randrange(depth)), scalar(pick, depth - 1)
    x = pick.choice([x, costly(x)])
    choices = [f"{x}.sum(dtype='int32')", f"{x}.max()", f"{x}.argmin().astype('int32')", f"{x}[{s} % size]"]
    return pick.choice(
        [*choices, f"xp.where(places == {s} % 50, {x}, 0).sum(dtype='int32')", f"({s} * 5 + 1)"]
    )


def one_pass(pick, nesting):
    """The text of a function from (count, a, s) to the new (a, s)."""
    place, own = f"(places == {scalar(pick, 2)} % (size + 1))", [f"a[{at}]" for at in range(ARRAYS)]
    arrays = [
        pick.choice([old, f"{old} + {place}", f"xp.where({place}, {array(pick, 2)}, {old})", array(pick, 2)])
        for old in own
    ]
    scalars = [scalar(pick, 3) for _ in range(SCALARS)]
    if pick.random() < 0.3:  # A bandit's round: the last counter is never read, and the best index is.
        place = f"(places == ({costly('a[0]')} - {costly('a[1]')} * s[0]).argmax())"
        arrays = [f"a[0] + {place}", f"xp.where({place}, {scalars[0].replace('a[2]', 'a[0]')}, a[1])"]
        arrays, scalars = [*arrays, f"a[2] + {place}"], ["s[0] + 1", scalars[1].replace("a[2]", "a[1]")]
    plain = f"([{', '.join(arrays)}], [{', '.join(scalars)}])"
    if nesting and pick.random() < 0.7:
        inner, choice = one_pass(pick, nesting - 1), scalar(pick, 1)
        forms = [f"loop({inner}, {choice} % 3, *{plain})"]
        forms += [f"branch({choice} % {every} == 0, {inner}, count, *{plain})" for every in (2, 61)]
        plain = pick.choice(forms)
    return f"(lambda count, a, s: {plain})"


def pass_in_turn(pick):
    """A pass at the place `s[0]`, on which the runs agree at first, and now and then after that."""
    noise, place = costly(costly(f"(count * {pick.choice(['7', 's[1]', 'table[0]'])})")), "(places == s[0])"
    read = (
        f"xp.where({place}, {pick.choice(['a[0]', 'a[2]', 'table', 'a[1] - table'])}, 0).sum(dtype='int32')"
    )
    noise = pick.choice([noise, f"(({noise} % 999).astype('float32') * 0.5).astype('int32')"])
    changed = f"lambda count, a, s: ([a[0], a[1], {array(pick, 2)}], s)"
    rare = f"branch({scalar(pick, 1)} % 41 == 0, {changed}, count, a, s)[0][2]"
    arrays = f"a[0] + {place}, xp.where({place}, {noise} + {read}, a[1]), {rare}"
    following = f"xp.where(count % 3 == 1, {scalar(pick, 2)}, count * 5) % (size + 2) - 1"
    return f"(lambda count, a, s: ([{arrays}], [{following}, s[1]]))"


def in_jax(body, passes, a, s):
    def step(state):
        return state[0] + 1, *body(*state)

    return lax.while_loop(lambda state: state[0] < passes, step, (jnp.int32(0), a, s))[1:]


def in_numpy(body, passes, a, s):
    for count in np.arange(passes, dtype=np.int32):
        a, s = body(count, a, s)
    return a, s


JAX = {"xp": jnp, "loop": in_jax, "branch": lambda taken, f, *x: lax.cond(taken, f, lambda _, *x: x, *x)}
JAX["put"] = lambda x, at, value: x.at[at].set(value)
JAX["put_row"] = lambda x, at, value: x.reshape(-1, 16).at[at % 11].add(value + x[:16]).ravel()
NUMPY = {"xp": np, "loop": in_numpy, "branch": lambda taken, f, *x: f(*x) if taken else x[1:]}
NUMPY["put"] = lambda x, at, value: np.where(np.arange(len(x)) == at, value, x)
NUMPY["put_row"] = lambda x, at, value: (
    x + (np.arange(len(x)) // 16 == at % 11) * np.resize(value + x[:16], len(x))
)


@pytest.mark.crossing
@pytest.mark.parametrize("seed", range(16))
def test_a_random_loop(seed):
    pick = random.Random(seed)
    size, passes = pick.choice([2, 5, 13, 20]), pick.choice(["9", "s[0] % 9"])
    check(f"loop({one_pass(pick, 2)}, {passes}, list(a), list(s))", size, seed)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_loop_that_carries_its_place(seed):
    pick = random.Random(seed)
    size, passes = pick.choice([2, 5, 13, 20]), pick.choice(["12", "12", "s[0] % 9"])
    check(f"loop({pass_in_turn(pick)}, {passes}, list(a), [s[0] * 0, s[1]])", size, seed)


def pass_over_long_arrays(pick, nesting):
    """A pass that changes few elements, around loops and branches that do. It may swap the arrays."""

    def change(old):
        place, value = f"{scalar(pick, 1)} % (size + 3)", scalar(pick, 1)
        forms = [old, f"put({old}, {place}, {value})", f"put(put({old}, {place}, {value}), count, s[0])"]
        return pick.choice(
            [*forms, f"put_row({old}, {place} // 2, {value})", array(pick, 1)][: pick.choice([4, 4, 5])]
        )

    def plain():
        olds = [f"a[{at}]" for at in range(ARRAYS)]
        arrays = map(change, pick.sample(olds, ARRAYS) if pick.random() < 0.2 else olds)
        return f"(lambda count, a, s: ([{', '.join(arrays)}], [{scalar(pick, 1)}, s[1]]))"

    if not nesting:
        return plain()
    inner, passes = pass_over_long_arrays(pick, nesting - 1), pick.choice(["2", "count % 3", "s[1] % 3"])
    forms = [f"loop({inner}, {passes}, a, s)"] * 2 + [f"branch({passes} == 1, {inner}, count, a, s)"]
    nested = pick.choice(forms)
    afterwards = [nested, f"{plain()}(count, *{nested})", f"({nested}[0], {plain()}(count, a, s)[1])"]
    return f"(lambda count, a, s: {pick.choice(afterwards)})"


@pytest.mark.crossing
@pytest.mark.parametrize("seed", range(12))
def test_random_nested_loops_over_long_arrays(seed):
    pick = random.Random(seed)
    check(f"loop({pass_over_long_arrays(pick, 2)}, 5, list(a), list(s))", pick.choice([32, 160]), seed)


def check(text, size, seed):
    generator = np.random.default_rng(seed)
    table, a, s = (
        generator.integers(-99, 99, shape, np.int32)
        for shape in (size, (ARRAYS, size, RUNS), (SCALARS, RUNS))
    )

    def run(library, table, own):
        places = library["xp"].arange(size, dtype="int32")
        return eval(
            text, library | {"size": size, "places": places, "table": table, "a": own[0], "s": own[1]}
        )

    kernel = Backend("kernel", jax.default_backend())
    found = jax.jit(lambda *inputs: kernel.map(lambda *x: run(JAX, *x), *inputs)[0])(table, (a, s))
    with np.errstate(over="ignore"):
        expected = [run(NUMPY, table, (a[..., lane], s[..., lane])) for lane in range(RUNS)]
    for one, *lanes in zip(jax.tree.leaves(found), *map(jax.tree.leaves, expected), strict=True):
        np.testing.assert_array_equal(one, np.stack(lanes, -1), err_msg=text)
