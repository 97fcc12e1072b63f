"""The compiler's table, its printer and its passes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.backends.backend import Backend
from bib_jax.backends.kernel import graph, passes
from bib_jax.backends.kernel.call import Kernel
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Tile


class Remembering(bib.UCB):
    """Keeps a row for each of the last rounds, and now and then one number."""

    def init(self, problem, key):
        return super().init(problem, key), jnp.zeros((30, 2)), jnp.zeros(50)

    def act(self, state, context, key):
        return state, super().act(state[0], context, key)[1]

    def update(self, state, context, feedback):
        (samples, rows, numbers), paid, round = state, feedback.reward, context.round
        numbers = jax.lax.cond(paid > 1, lambda: numbers.at[round % 50].add(paid), lambda: numbers)
        return samples.update(feedback), rows.at[round % 30].set(jnp.stack([paid, numbers[7]])), numbers


class Pairing(bib.UCB):
    """Sums the products of each two arms' means."""

    def init(self, problem, key):
        return super().init(problem, key), jnp.zeros((problem.arms, 3))

    def act(self, state, context, key):
        return state, super().act(state[0], context, key)[1]

    def update(self, state, context, feedback):
        samples, products = state
        return samples.update(feedback), products + jnp.outer(samples.means, samples.means[:3])


class Projecting(Pairing):
    """Sums a matrix product with 42 terms in each of its sums. Those are whole, so any order is exact."""

    def update(self, state, context, feedback):
        samples = state[0]
        counts = jnp.tile(samples.counts, 3).astype(float)
        left, right = (counts + jnp.arange(size)[:, None] for size in (14.0, 7.0))
        return samples.update(feedback), (left @ right.T)[:, ::3]


class Normalising(Pairing):
    """Keeps a few of the shares of a softmax over each two arms."""

    def update(self, state, context, feedback):
        odds = jnp.exp(jnp.outer(state[0].means, state[0].means))
        return state[0].update(feedback), (odds / odds.max(axis=0, keepdims=True))[:, :3]


REMEMBERING = Remembering()
UCB, THOMPSON, ELIMINATION = bib.UCB(), bib.ThompsonSampling(), bib.SuccessiveElimination(1.0)
FIRES_FOR = {
    "drop_twin_counters": UCB,
    "store_in_place": UCB,
    "cache_costly_elements": UCB,
    "read_only_term": UCB,
    "prepare_ahead": UCB,
    "skip_idle_stores": ELIMINATION,
    "keep_costly_elements": THOMPSON,
    "store_few_in_place": REMEMBERING,
    "guard_only_the_change": REMEMBERING,
    "reuse_spent_buffers": REMEMBERING,
    "sum_several_at_once": Projecting(),
    "store_costly_matrices": Normalising(),
    "write_by_rows": Pairing(),
}


@functools.cache
def played(agent, *off):
    """Every array of 32 runs after 200 rounds, and the passes that fired."""
    driver = Driver(StepEngine(), Backend("kernel", jax.default_backend()))
    tile = Tile.of(Experiment.of(bib.Stationary(np.arange(14) / 14), agent, None, 200).setup, 200, 32)
    with passes.without(*off) as fired:
        carry = jax.jit(lambda tile: driver.advance(tile, driver.start(tile, 32), 200)[0])(tile)
    return jax.tree.leaves(carry), fired


@pytest.mark.crossing
@pytest.mark.parametrize("name", passes.PASSES)
def test_each_pass_fires_and_changes_no_result(name):
    assert name in FIRES_FOR, "name an agent for which this pass fires"
    (with_it, fired), (without_it, others) = played(FIRES_FOR[name]), played(FIRES_FOR[name], name)
    assert name in fired - others
    for one, other in zip(with_it, without_it, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("off", [(), passes.PASSES], ids=["with all passes", "with none"])
def test_runs_that_end_at_different_times_keep_their_results(off):
    def count(_, limit):
        def add_one(state):
            done, counts, twins, total = state
            counts, twins = (bib.add_at(one, done % 14, 1) for one in (counts, twins))
            return done + 1, counts, twins, total + (counts**3 // 3).sum()

        first = jnp.int32(0), jnp.zeros(14, jnp.int32), jnp.ones(14, jnp.int32), jnp.int32(0)
        return jax.lax.while_loop(lambda state: state[0] < limit, add_one, first)

    limits = jnp.arange(40, dtype=jnp.int32)
    with passes.without(*off) as fired:
        found = jax.jit(lambda limits: Backend("kernel", jax.default_backend()).map(count, (), limits)[0])(
            limits
        )
    assert bool(fired) != bool(off)
    np.testing.assert_equal(jax.device_get(found), jax.device_get(jax.vmap(count, (None, 0), -1)((), limits)))


def test_a_graph_is_printed_with_its_operands_names():
    kernel = Kernel(lambda _, x: jnp.sqrt(x) / 2, (), jnp.ones(3))
    assert str(kernel.program).splitlines() == [
        "%0: float32[1] = variable()",
        "%1: int32 = constant(0)",
        "%2: float32 = load(buffer=%0, position=%1)",
        "%3: float32 = sqrt(value=%2)",
        "%4: float32 = constant(2.0)",
        "%5: float32 = div(left=%3, right=%4)",
    ]


def test_an_operation_must_be_in_the_table_and_have_its_operands():
    with pytest.raises(KeyError, match="cube"):
        graph.node("cube", float, graph.variable(float))
    with pytest.raises(AssertionError, match="takes the operands"):
        graph.node("add", float, graph.variable(float))
