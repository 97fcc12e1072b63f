"""Batched Thompson sampling: its leaps beside Numba's, its gradient beside smoothing, and one search."""

import jax
import jax.numpy as jnp
import numpy as np

import bib_jax as bib
from benchmarks.measure import Goal, Versus, in_new_process, race, timed
from benchmarks.steps import check_same_regret
from bib_jax.analysis.scoring import Scorer
from bib_jax.numerics.gradients import antithetic
from bib_jax.simulation.experiment import Experiment

AGENT, RUNS, DAY = bib.Batched(bib.ThompsonSampling()), 16_384, 20_000


def leaps(horizon):
    """Seconds a run for each contender. The gaps are near their worst case."""
    from benchmarks import numba_batches

    means = np.array([6.0, 0, 0]) / horizon**0.5
    arms = bib.Stationary(means)
    times = np.ceil(bib.MinimaxSchedule(3).times(arms, horizon)).astype(int)
    edges, generator = np.array([1, *times, horizon + 1]), np.random.default_rng(0)
    results = race(
        {
            "simulate": lambda: bib.simulate(arms, AGENT, times, horizon=horizon, runs=RUNS).regret,
            "Numba": lambda: numba_batches.regrets(means, edges, RUNS, generator),
        }
    )
    check_same_regret({who: regrets for who, (_, _, regrets) in results.items()})
    return {who: best / RUNS for who, (_, best, _) in results.items()}


def gradient_over_smoothing(repeats=24):
    """Of seconds × variance for the slope in the log times, which is the time to reach a given error."""
    arms, horizon = bib.Stationary([0.6, 0.5, 0.5]), 50_000
    logs = np.log(bib.MinimaxSchedule(3).times(arms, horizon))
    scorer = Scorer(Experiment.of(arms, AGENT, np.exp(logs), horizon))
    slope = jax.jit(
        jax.grad(lambda logs, key: bib.expected_regret(arms, AGENT, jnp.exp(logs), horizon, key=key))
    )

    def smoothed(seed, pairs=512):
        def measure(offsets):
            times = np.exp(logs + offsets).reshape(-1, 3)
            paired = scorer.on_streams(np.tile(np.arange(pairs), 2))
            return paired.totals(times, np.zeros((2 * pairs, 1)), 3, seed).mean(axis=-1).reshape(2, pairs)

        return antithetic(measure, np.random.default_rng(seed).normal(size=(pairs, 3)), 0.2)[1]

    def cost(estimate):
        estimate(0)
        seconds, slopes = timed(lambda: np.array([estimate(seed) for seed in range(repeats)]))
        return seconds * slopes.var(axis=0).sum()

    return cost(smoothed) / cost(lambda seed: np.asarray(slope(logs, jax.random.key(seed))))


def five_variants():
    """The seconds that the search takes, and the regret of its answer."""
    arms = bib.Stationary([0.030, 0.033, 0.031, 0.029, 0.027], noise="bernoulli")
    task = {"retrainings": 4, "horizon": 28 * DAY, "objective": "instance", "period": DAY}
    seconds, best = timed(lambda: bib.optimize_schedule(arms, bib.Delayed(AGENT, 2 * DAY), **task))
    return seconds, best.regret


def rows():
    short, long = (in_new_process("batches", f"leaps(10**{power})", cores=1) for power in (4, 12))
    for horizon, one in {"10⁴": short, "10¹²": long}.items():
        yield Versus(
            f"batched Thompson sampling, T = {horizon}", "run", one["simulate"], {"Numba": one["Numba"]}, 1
        )
    yield Goal(
        "cost of batches at T = 10¹² ÷ cost at T = 10⁴", long["simulate"] / short["simulate"], at_most=2
    )
    lead = in_new_process("batches", "gradient_over_smoothing()", cores=1)
    yield Goal("time to a given error in the slope: smoothing the leaps ÷ the relaxation", lead, 10)
    seconds, regret = in_new_process("batches", "five_variants()")
    yield Goal(
        "seconds to optimise the test of five variants on two cores, with compiling", seconds, at_most=30
    )
    yield Goal("the regret of the test of five variants", regret, at_most=435)
