"""Cost against the size of the work: a buffer, the arms, the checkpoints, the state and the devices."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import bib_jax as bib
from benchmarks.measure import Goal, in_new_process, peak_mebibytes, race

TWO = bib.Stationary([1.0, 0.0])


class SlidingUCB(bib.Agent):
    """UCB on the last `window` rounds, as a user would write it. Its state has 8 bytes for each."""

    window: int = eqx.field(static=True)

    def init(self, problem, key):
        return jnp.zeros(self.window), jnp.zeros(self.window, int), *jnp.zeros((2, problem.arms))

    def act(self, state, context, key):
        counts, sums = state[2:]
        return state, bib.argmax(sums / (counts + 1) + 2 / jnp.sqrt(counts + 1), key)

    def update(self, state, context, feedback):
        (rewards, arms, counts, sums), place = state, context.round % self.window
        counts = counts.at[arms[place]].add(-1.0 * (context.round > self.window)).at[feedback.arm].add(1)
        sums = sums.at[arms[place]].add(-rewards[place]).at[feedback.arm].add(feedback.reward)
        return rewards.at[place].set(feedback.reward), arms.at[place].set(feedback.arm), counts, sums


def seconds(sizes, run):
    """Of `run(size)` for each size."""
    return [best for _, best, _ in race({size: functools.partial(run, size) for size in sizes}).values()]


def buffers():
    return seconds((50, 5000), lambda size: bib.simulate(TWO, SlidingUCB(size), horizon=10**5, runs=512))


def arms():
    """For a round, at 100, 1,000 and 10,000 arms. Each arm's first pull is a tie, so all have T = 5 K."""
    runs = {100: 40_000, 1000: 400, 10_000: 16}

    def run(arms):
        return bib.simulate(
            bib.Stationary(np.arange(arms) / arms), bib.UCB(), horizon=5 * arms, runs=runs[arms]
        )

    return [total / (5 * arms * runs[arms]) for arms, total in zip(runs, seconds(runs, run), strict=True)]


def many_arms():
    """For MOSS at T = 8,000, where most rounds of the larger problem are first pulls."""
    return seconds(
        (600, 6000),
        lambda arms: bib.simulate(bib.Stationary(np.linspace(0, 1, arms)), bib.MOSS(), horizon=8000, runs=32),
    )


def rings(wrapper):
    """On XLA, with a delay or a window of 100 rounds and of 10,000."""

    def run(length):
        return bib.simulate(
            TWO, getattr(bib, wrapper)(bib.UCB(), length), horizon=20_000, runs=256, backend="xla"
        )

    return seconds((100, 10_000), run)


def pieces():
    generator = np.random.default_rng(0)
    worlds = {
        count: bib.PiecewiseArms(generator.random((count, 3)), 1 + 10 * np.arange(1, count))
        for count in (3000, 30_000)
    }
    return seconds(worlds, lambda count: bib.simulate(worlds[count], bib.UCB(), horizon=10 * count, runs=16))


def checkpoints():
    def run(count):
        return bib.simulate(
            TWO, bib.UCB(), horizon=10**5, runs=32, checkpoints=np.linspace(1, 10**5, count).round()
        )

    return seconds((1000, 10_000), run)


def large_state():
    bib.simulate(TWO, SlidingUCB(500_000), horizon=2000, runs=1)
    return peak_mebibytes()


def devices():
    """Seconds for `vmap(rollout)` on one CPU device, and under `shard_map` on two."""
    jax.config.update("jax_num_cpu_devices", 2)
    runs = jax.vmap(
        lambda key: bib.rollout(bib.Stationary(np.arange(10) / 10), bib.UCB(), None, 10**4, key).regret
    )
    mesh, keys = jax.make_mesh([2], ["runs"]), jax.random.split(jax.random.key(0), 4096)
    split = jax.jit(jax.shard_map(runs, mesh=mesh, in_specs=jax.P("runs"), out_specs=jax.P("runs")))
    whole, sharded = jax.jit(runs), jax.device_put(keys, jax.NamedSharding(mesh, jax.P("runs")))
    results = race({"one": lambda: np.asarray(whole(keys)), "two": lambda: np.asarray(split(sharded))})
    if not np.array_equal(results["one"][2], results["two"][2]):
        raise SystemExit("two devices gave other runs than one")
    return results["one"][1], results["two"][1]


GROWTHS = {
    "buffers()": ("time with a user's buffer of 5,000 rounds ÷ time with 50", 2),
    "rings('Delayed')": ("time on XLA with a delay of 10,000 rounds ÷ time with 100", 2),
    "rings('SlidingWindow')": ("time on XLA with a window of 10,000 rounds ÷ time with 100", 2),
    "pieces()": ("time with 30,000 pieces of ten rounds ÷ time with 3,000", 12),
    "many_arms()": ("time for 8,000 rounds with 6,000 arms ÷ time with 600", 12),
    "checkpoints()": ("time with 10,000 checkpoints ÷ time with 1,000", 12),
}


def rows():
    for call, (measure, most) in GROWTHS.items():
        small, large = in_new_process("scaling", call, cores=1)
        yield Goal(measure, large / small, at_most=most)
    hundred, thousand, most = in_new_process("scaling", "arms()", cores=1)
    yield Goal("time for a round with 1,000 arms ÷ time with 100", thousand / hundred, at_most=12)
    yield Goal("time for a round with 10,000 arms ÷ time with 1,000", most / thousand, at_most=12)
    yield Goal(
        "the process's MiB, for one run with 4 MB of state",
        in_new_process("scaling", "large_state()"),
        at_most=950,
    )
    one, two = in_new_process("scaling", "devices()")
    yield Goal("speed on two CPU devices under `shard_map` ÷ speed on one", one / two, 1)
