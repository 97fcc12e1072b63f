"""Runs whose retrainings are costly wait for each other. That changes their cost, and nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.backends.in_place import with_updates_in_place
from bib_jax.backends.work import work_of

ARMS, KEYS = bib.ImprovableArms([0.5, 0.4, 0.2]), jax.random.split(jax.random.key(0), 24)
FITS = []


class Laborious(bib.Wrapper):
    """Its inner agent, with a loop at each retraining that looks long, and changes nothing."""

    def init(self, problem, key):
        return self.inner.init(problem, key), jnp.zeros(())

    def inner_state(self, state):
        return state[0]

    def with_inner_state(self, state, inner):
        return inner, state[1]

    def retrain(self, state, context, key):
        inner, total = super().retrain(state, context, key)
        return inner, jax.lax.while_loop(
            lambda x: x < 1, lambda x: jnp.sqrt(jnp.arange(10**4) + x).max(), total
        )


class Counted(Laborious):
    def retrain(self, state, context, key):
        jax.debug.callback(lambda: FITS.append(None))
        return super().retrain(state, context, key)


class UntilPulled(bib.UCB, bib.Stopping):
    def is_done(self, state, context):
        return state.counts[2] >= 100


class AfterPulls(bib.ScheduleRule):
    def init(self, problem, key):
        return 0

    def update(self, state, context, feedback):
        return state + (feedback.arm == 1)

    def next_time(self, state, context):
        return jnp.where(state >= 40 * (context.retrainings + 1), context.round, jnp.inf)


@pytest.mark.crossing
@pytest.mark.parametrize("backend", ["kernel", "xla"])
@pytest.mark.parametrize(
    ("agent", "schedule"),
    [(bib.UCB(), AfterPulls(3)), (UntilPulled(), AfterPulls(3)), (bib.Delayed(bib.UCB(), 9), [1, 1, 700])],
    ids=["a rule", "stopping", "overdue"],
)
def test_waiting_changes_no_result(agent, schedule, backend):
    options = {"horizon": 1500, "runs": 37, "checkpoints": 150, "reward": True, "backend": backend}
    waited, together = (bib.simulate(ARMS, one, schedule, **options) for one in (Laborious(agent), agent))
    for name in ("pulls", "retrain_times", "regret_curve", "reward"):
        np.testing.assert_allclose(getattr(waited, name), getattr(together, name), rtol=1e-5, err_msg=name)


@pytest.mark.quick
def test_a_group_retrains_only_as_often_as_one_run():
    FITS.clear()
    result = bib.simulate(ARMS, Counted(bib.UCB()), AfterPulls(3), horizon=1500, runs=16, checkpoints=30)
    assert len(np.unique(result.retrain_times)) > 30
    assert len(FITS) == 3

    FITS.clear()
    times = np.sort(np.random.default_rng(0).uniform(2, 200, (24, 3)))
    runs = jax.vmap(lambda times, key: bib.rollout(ARMS, Counted(bib.UCB()), times, 200, key))(times, KEYS)
    assert (jax.block_until_ready(runs).retrain_times >= times).all()
    assert len(FITS) == 3


@pytest.mark.quick
def test_a_discarded_update_does_not_copy_its_array():
    def guarded(state):
        array, place, outer, inner = state
        return jnp.where(outer, jnp.where(inner, array.at[place].add(1), array), array)

    rewritten, zeros = with_updates_in_place(guarded), jnp.zeros(1000)
    for state in [(zeros, place, *flags) for place in (3, -1, 1000) for flags in np.eye(2, dtype=bool)]:
        assert not rewritten(state).any()
    for place in (3, -1, 1000):
        np.testing.assert_array_equal(rewritten((zeros, place, True, True)), zeros.at[place].add(1))

    def long_choices(function):
        lines = jax.jit(function).lower((zeros, 3, True, True)).as_text().splitlines()
        return sum("stablehlo.select" in line and "1000xf32" in line for line in lines)

    assert long_choices(rewritten) == 0 < long_choices(guarded)


@pytest.mark.quick
def test_work_counts_products_and_loops():
    matrix = jnp.ones((10, 10))
    assert work_of(lambda: matrix @ matrix) == 1000
    assert work_of(lambda: jax.lax.scan(lambda x, _: (x @ x + 1, None), matrix, length=7)) == 7 * 1100
