"""How a batch is cut into tiles and segments."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.backends.backend import Backend
from bib_jax.backends.kernel import call, gpu
from bib_jax.backends.tiling import Footprint, tiling
from bib_jax.simulation import batch, programs
from bib_jax.simulation.carry import WINDOW
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.programs import Programs
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Points, Tile
from tests.helpers import TIGHT

TWO = bib.Stationary([1.0, 0.0])


class History(bib.UCB):
    """Keeps its last rewards."""

    window: int = eqx.field(static=True, default=500_000)

    def init(self, problem, key):
        return super().init(problem, key), jnp.zeros(self.window)

    def act(self, state, context, key):
        return state, super().act(state[0], context, key)[1]

    def update(self, state, context, feedback):
        return state[0].update(feedback), state[1].at[context.round % self.window].set(feedback.reward)


def bytes_on_a_card(setup, checkpoints, width):
    """All the buffers of a tile at their largest: while the kernel runs, and while the results are made."""
    scratch, driver = [], Driver(StepEngine(), Backend("kernel", "gpu"))

    class Measuring(Backend):
        def map(self, function, shared, own):
            scratch.append(gpu.ptx(call.Kernel(function, shared, own).program, width)[1])
            return own[1], None

    def size(tree):
        return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    def widened(x):
        return jax.ShapeDtypeStruct((*x.shape[:-1], width), jax.dtypes.canonicalize_dtype(x.dtype))

    one = Tile.of(setup, checkpoints, 1)
    tile = Tile(
        jax.tree.map(widened, one.own),
        one.shared,
        jax.tree.map(widened, one.keys),
        np.arange(1, checkpoints + 1),
        one.layout,
    )
    carry = jax.eval_shape(driver.start, tile, width)
    jax.eval_shape(Driver(StepEngine(), Measuring("kernel", "gpu")).advance, tile, carry, 1)
    with jax.enable_x64(True):
        results = jax.eval_shape(driver.finish, tile, carry)
    return 3 * size(tile.own) + size(carry) + max(size(carry) + scratch[0], 2 * size(results))


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("arms", "agent", "checkpoints"),
    [
        (10, bib.UCB(), 1),
        (10, bib.UCB(), 10_000),
        (1000, bib.ThompsonSampling(), 16),
        (10_000, bib.UCB(), 1),
        (2, History(), 1),
        (bib.LinearArms(np.ones(20) / 20, arms=1000), bib.LinUCB(), 1),
    ],
)
def test_a_card_s_tiles_fit_and_fill_it(arms, agent, checkpoints):
    environment = bib.Stationary(np.arange(arms) / arms) if isinstance(arms, int) else arms
    setup = Experiment.of(environment, agent, None, 10_000).setup
    driver = Driver(StepEngine(), Backend("kernel", "gpu"))
    footprint = Programs.of(driver, False, jax.devices()[:1], Points.of([setup]), checkpoints).footprint
    for memory in (0.75 * 16e9, 0.75 * 80e9):  # JAX leaves a quarter of a card free.
        chosen = tiling("gpu", footprint, 10**7, memory)
        used = chosen.threads * bytes_on_a_card(setup, checkpoints, chosen.width)
        assert used <= memory
        assert chosen.runs >= 264 * gpu.BLOCK or used > memory / 2
        few = tiling("gpu", footprint, 264 * gpu.BLOCK, memory)
        assert min(chosen.runs, 264 * gpu.BLOCK) == few.runs <= few.width <= chosen.width


def test_a_card_s_tables_leave_less_room_for_its_tiles():
    rows = np.random.default_rng(0).normal(size=(50_000, 8))
    setup = Experiment.of(bib.ClassificationArms(rows, rows[:, 0] > 0), bib.UCB(), None, 100).setup
    driver = Driver(StepEngine(), Backend("kernel", "gpu"))
    footprint = Programs.of(driver, False, jax.devices()[:1], Points.of([setup]), 1).footprint
    assert footprint.shared >= rows.size * (4 + 8)
    memory = footprint.shared + 640 * footprint.lane
    assert tiling("gpu", footprint, 10**7, memory).width == 640
    with pytest.raises(ValueError, match="the tables would take"):
        tiling("gpu", footprint, 10**7, footprint.shared)


def test_a_tile_that_does_not_fit_is_halved_and_stays_on_the_kernel(monkeypatch):
    whole, call_program, widths = (
        bib.simulate(TWO, bib.UCB(), horizon=50, runs=900),
        batch.Execution._call,
        set(),
    )

    def in_little_memory(execution, *arguments):
        widths.add(execution._tiling.width)
        if execution._tiling.width > 256:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return call_program(execution, *arguments)

    monkeypatch.setattr(batch.Execution, "_call", in_little_memory)
    halved = bib.simulate(TWO, bib.UCB(), horizon=50, runs=900)
    assert (halved.backend, widths) == ("kernel", {1024, 512, 256})
    np.testing.assert_array_equal(halved.regret, whole.regret)


def test_a_cpu_s_tile_follows_the_size_of_a_run_and_then_their_number():
    group, memory = call.group_size("cpu"), 2**33
    assert {tiling("cpu", Footprint(400), runs, memory).width for runs in (1, 10**7)} == {1024}
    assert tiling("cpu", Footprint(40_000), 10**7, memory).width == 64
    assert [tiling("cpu", Footprint(4 * 10**6), runs, memory).width for runs in (1, 1000)] == [1, group]
    assert tiling("cpu", Footprint(10**9), 1000, memory, cores=8) == (1, 1, 1)


@pytest.mark.crossing("agreements")
def test_a_run_is_the_same_alone_in_its_tile():
    last = {"last": lambda run: run.agent_state[1].sum()}
    alone, among = (bib.simulate(TWO, History(), horizon=900, runs=runs, metrics=last) for runs in (1, 32))
    assert alone.pulls[0].tolist() == among.pulls[0].tolist()
    assert alone.metrics["last"][0] == pytest.approx(among.metrics["last"][0], rel=1e-5)
    assert alone.metrics["last"][0] == pytest.approx(900, abs=150)


def test_a_state_that_cannot_fit_is_refused_before_it_is_made():
    with pytest.raises(ValueError, match=r"one run's state and results take 7,629.\d MiB"):
        bib.simulate(TWO, History(2 * 10**9), horizon=10, runs=1)


@pytest.mark.crossing
@pytest.mark.parametrize("count", [WINDOW, 2 * WINDOW + 1])
@pytest.mark.parametrize(("agent", "engine"), [(bib.UCB(), "step"), (TIGHT, "leap")])
def test_curves_are_whole_across_windows(agent, engine, count):
    options = {"horizon": 3 * count, "runs": 40, "engine": engine, "metrics": {"at": lambda run: run.round}}
    rounds, environment = 3 * np.arange(1, count + 1), bib.ImprovableArms([1.0, 0.0])
    every, some = (
        bib.simulate(environment, agent, checkpoints=at, **options) for at in (rounds, rounds[::-9][::-1])
    )
    np.testing.assert_array_equal(every.regret_curve[:, ::-9][:, ::-1], some.regret_curve)
    assert (np.diff(every.regret_curve) >= 0).all()
    assert engine == "leap" or (every.metric_curves["at"] == rounds).all()


@pytest.mark.parametrize(("fixed", "seconds"), [(0.001, 0.2), (0.3, 1.5)])
def test_a_segment_does_not_shrink_for_its_own_fixed_cost(fixed, seconds):
    pace = batch._Pace(fewest=16)
    for _ in range(12):
        pace.adjust(fixed + 1e-6 * pace.moves, True, lambda: fixed)
    assert fixed + 1e-6 * pace.moves == pytest.approx(seconds, rel=0.1)


def test_only_the_latest_programs_are_kept(monkeypatch, compilations):
    monkeypatch.setattr(programs, "_latest", programs.functools.lru_cache(1)(Programs))
    for environment in (TWO, TWO, bib.Stationary([0.0]), TWO):
        bib.simulate(environment, bib.UCB(), horizon=9, runs=2)
    assert sum("advance" in name for name in compilations) == 3
