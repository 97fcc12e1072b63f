"""A refitted network, beside plain JAX that plays a batch at a time; and what different times cost."""

import functools

import jax
import numpy as np

import bib_jax as bib
from benchmarks import plain_network
from benchmarks.linear import made_up_table
from benchmarks.measure import Goal, Versus, in_new_process, race
from benchmarks.steps import check_same_regret
from bib_jax.backends import backend

HORIZON, RUNS, TIMES = 43_500, 32, (301, 1001, 4001)
AGENT = bib.Refit(bib.Network())


def table():
    """Of the size of Statlog Shuttle."""
    return bib.ClassificationArms(*made_up_table(9, 7, 58_000))


def against_plain_jax():
    """Seconds a run for each contender."""
    arms = table()
    plain = functools.partial(plain_network.mistakes, arms.features, arms.labels[:, 0], TIMES, HORIZON, RUNS)
    results = race(
        {
            "simulate": lambda: bib.simulate(arms, AGENT, TIMES, horizon=HORIZON, runs=RUNS).regret,
            "plain JAX, run by run": plain,
            "`vmap` of 4 runs": lambda: plain(at_once=4),
            "`vmap` of all runs": lambda: plain(at_once=RUNS),
        }
    )
    check_same_regret({who: regrets for who, (_, _, regrets) in results.items()})
    return {who: best / RUNS for who, (_, best, _) in results.items()}


class Scattered(bib.ScheduleRule):
    """Each run draws its own times, which are the usual ones multiplied by exp(spread · ξ)."""

    spread: float = 0.0

    def init(self, problem, key):
        return (np.array(TIMES) * jax.numpy.exp(self.spread * bib.normal(key, (3,)))).sort()

    def update(self, state, context, feedback):
        return state

    def next_time(self, state, context):
        return bib.value_at(state, context.retrainings)


def different_over_same(name):
    """In `simulate` and under `vmap`, on the back end of this name."""
    if name == "xla":  # Under `vmap`, a user cannot choose.
        backend.why_not_trusted = lambda platform: "this benchmark"
    arms, keys = table(), jax.random.split(jax.random.key(0), RUNS)
    rollouts = jax.jit(jax.vmap(lambda times, key: bib.rollout(arms, AGENT, times, HORIZON, key).regret))

    def simulated(spread):
        return bib.simulate(arms, AGENT, Scattered(3, spread), horizon=HORIZON, runs=RUNS, backend=name)

    def mapped(spread):
        times = TIMES * np.exp(spread * np.random.default_rng(0).normal(size=(RUNS, 3)))
        return np.asarray(rollouts(np.sort(times), keys))

    ratios = {}
    for where, function in {"in `simulate`": simulated, "under `vmap(rollout)`": mapped}.items():
        results = race({spread: functools.partial(function, spread) for spread in (0.0, 0.5)}, repeats=1)
        ratios[where] = results[0.5][1] / results[0.0][1]
    return ratios


def rows():
    seconds = in_new_process("refits", "against_plain_jax()", cores=1)
    yield Versus("three refits of a `Network`", "run", seconds.pop("simulate"), seconds, 1.5)
    for name, title in {"kernel": "the kernel", "xla": "XLA"}.items():
        for where, ratio in in_new_process("refits", f"different_over_same({name!r})", cores=1).items():
            measure = f"cost of refits at different times ÷ cost at the same times, {where}, on {title}"
            yield Goal(measure, ratio, at_most=2)
