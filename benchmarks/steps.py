"""The step engine on a CPU, beside the strongest baselines that we could write."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

import bib_jax as bib
from benchmarks import scans
from benchmarks.measure import Goal, Versus, in_new_process, race

SCHEDULE = bib.ClosedFormSchedule(3)
ROWS = (("ucb", 2), ("ucb", 10), ("ucb", 100), ("thompson", 10), ("conservative", 10), ("elimination", 10))
TITLES = {
    "ucb": "UCB",
    "thompson": "Thompson sampling",
    "conservative": "conservative UCB",
    "elimination": "elimination, stepped",
}
GOALS = {("ucb", 10): 1.3, ("elimination", 10): None}
"""Where the goal is not to match the baseline. Elimination leaps by default."""


def setting(name, arms):
    """An environment, an agent and a schedule."""
    means = np.arange(arms) / arms
    if name == "elimination":
        return bib.ImprovableArms(means), bib.SuccessiveElimination("tight"), SCHEDULE
    if name == "conservative":
        return bib.Stationary(means + 0.5), bib.ConservativeUCB(0.1, 0.5), None
    return bib.Stationary(means), bib.UCB() if name == "ucb" else bib.ThompsonSampling(), None


def check_same_regret(regrets):
    """All contenders must agree within five standard errors, or their speeds mean nothing."""
    ours = regrets["simulate"]
    for name, theirs in regrets.items():
        error = np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs)) + 1e-5 * ours.mean()
        if abs(ours.mean() - theirs.mean()) > 5 * error:
            raise SystemExit(f"{name} has regret {theirs.mean():.5g}, but simulate has {ours.mean():.5g}")


def one_setting(name, arms):
    """Seconds a round for each contender. The scan gets 512 runs, at which it is fastest."""
    environment, agent, schedule = setting(name, arms)
    horizon, runs = 10**4, 4096 if arms <= 10 and name != "thompson" else 1024
    means, times = environment.means, SCHEDULE.times(bib.ImprovableArms(environment.means), horizon)

    def simulate():
        return bib.simulate(environment, agent, schedule, horizon=horizon, runs=runs, engine="step").regret

    from benchmarks import numba_loops, numba_vectors

    generator, vectors = np.random.default_rng(0), getattr(numba_vectors, name)
    results = race(
        {
            "simulate": simulate,
            "vector Numba": lambda: vectors(means, horizon, runs, times),
            "scalar Numba": lambda: getattr(numba_loops, name)(means, horizon, runs // 8, times, generator),
            "tuned scan": lambda: np.asarray(getattr(scans, name)(means, horizon, 512, times)),
        },
        repeats=5,
    )
    check_same_regret({who: regrets for who, (_, _, regrets) in results.items()})
    return {who: best / (horizon * len(regrets)) for who, (_, best, regrets) in results.items()}


class EpsilonGreedy(bib.Agent):
    """An agent as a user would write it."""

    epsilon: float = 0.1

    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms)

    def act(self, state, context, key):
        draw = bib.uniform(key) / self.epsilon
        anyone = (draw * context.problem.arms).astype(jnp.int32)
        return state, jnp.where(draw < 1, anyone, bib.argmax(state.means, key))

    def update(self, state, context, feedback):
        return state.update(feedback)


def other_uses():
    """Seconds for UCB on 10 arms, and for the other calls that are set beside it."""
    environment, agent, _ = setting("ucb", 10)
    simulate = functools.partial(bib.simulate, environment, horizon=10**4, runs=4096)
    rollouts = jax.jit(jax.vmap(lambda key: bib.rollout(environment, agent, None, 10**4, key).regret))
    keys = jax.random.split(jax.random.key(0), 4096)
    contenders = {
        "ucb": lambda: simulate(agent),
        "greedy": lambda: simulate(EpsilonGreedy()),
        "rollouts": lambda: rollouts(keys).block_until_ready(),
        "leaps": lambda: bib.simulate(*setting("elimination", 10), horizon=10**4, runs=4096, engine="leap"),
        "10": lambda: simulate(agent, horizon=10**5, runs=10),
        "512": lambda: simulate(agent, horizon=10**5, runs=512),
    }
    return {name: best for name, (_, best, _) in race(contenders, repeats=5).items()}


def ucb_seconds():
    """On however many cores this process has."""
    run = functools.partial(bib.simulate, *setting("ucb", 10), horizon=10**4, runs=8192)
    return race({"ucb": run}, repeats=5)["ucb"][1]


def rows():
    for name, arms in ROWS:
        seconds = in_new_process("steps", f"one_setting({name!r}, {arms})", cores=1)
        workload = f"{TITLES[name]}, {arms} Gaussian arms"
        yield Versus(workload, "round", seconds.pop("simulate"), seconds, GOALS.get((name, arms), 1))

    seconds = in_new_process("steps", "other_uses()", cores=1)
    yield Goal("speed of a user's ε-greedy ÷ speed of UCB", seconds["ucb"] / seconds["greedy"], 0.8)
    yield Goal("speed of `vmap(rollout)` ÷ speed of `simulate`", seconds["ucb"] / seconds["rollouts"], 0.7)
    yield Goal("speed of elimination when it leaps ÷ speed of UCB", seconds["ucb"] / seconds["leaps"], 1)
    yield Goal("time for 10 runs ÷ time for 512 runs", seconds["10"] / seconds["512"], at_most=1 / 8)
    if sys.platform == "linux":
        turns = [[in_new_process("steps", "ucb_seconds()", cores) for cores in (1, 2)] for _ in range(3)]
        one, two = np.min(turns, axis=0)
        yield Goal("speed on two cores ÷ speed on one core", one / two, 1.8)
    first = "import bib_jax as b; b.simulate(b.Stationary([0.5, 0.4, 0.3]), b.UCB(), horizon=1000, runs=100)"
    start = functools.partial(subprocess.run, [sys.executable, "-c", first], check=True)
    yield Goal("seconds from starting Python to a first result", race({0: start})[0][1], at_most=1.5)
