"""The step engine on a CPU, beside Numba, a plain `vmap(scan)` and the noise alone."""

import functools
import importlib.util
import subprocess
import sys

import numpy as np

import bib_jax as bib
from benchmarks import plain_jax
from benchmarks.measure import goal, in_new_process, peak_mebibytes, race, timed

AGENTS = ("ucb", "elimination", "leader", "conservative")
SCHEDULE = bib.ClosedFormSchedule(3)


def setting(name, arms):
    """An environment, an agent and a schedule."""
    means = np.arange(arms) / arms
    if name == "ucb":
        return bib.Stationary(means), bib.UCB(), None
    if name == "elimination":
        return bib.ImprovableArms(means), bib.SuccessiveElimination("tight"), SCHEDULE
    if name == "leader":
        return bib.ImprovableArms(means, feedback="full"), bib.FollowTheLeader(), SCHEDULE
    return bib.Stationary(means + 0.5), bib.ConservativeUCB(0.1, 0.5), None


def check_same_regret(regrets):
    """All contenders must agree within five standard errors, or their speeds mean nothing."""
    ours = regrets["simulate"]
    for name, theirs in regrets.items():
        error = np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs)) + 1e-5 * ours.mean()
        if abs(ours.mean() - theirs.mean()) > 5 * error:
            raise SystemExit(f"{name} has regret {theirs.mean():.5g}, but simulate has {ours.mean():.5g}")


def one_setting(name, arms):
    """Pulls a second for each contender. The headline gives all of them 2,048 runs of 10⁴ rounds; elsewhere
    the slower ones get fewer runs."""
    environment, agent, schedule = setting(name, arms)
    horizon = 10**4 if arms <= 10 else 2000
    runs = 2048 if arms <= 10 else 512
    fewer = runs if (name, arms) == ("ucb", 10) else runs // 4
    means, times = environment.means, SCHEDULE.times(environment, horizon)

    def simulate():
        return bib.simulate(environment, agent, schedule, horizon=horizon, runs=runs, engine="step").regret

    cold, memory = timed(simulate)[0], peak_mebibytes()
    from benchmarks import numba_loops

    generator, draws = np.random.default_rng(0), fewer * (arms if name == "leader" else 1)
    results = race(
        {
            "simulate": simulate,
            "numba": lambda: getattr(numba_loops, name)(means, horizon, fewer, times, generator),
            "scan": lambda: np.asarray(getattr(plain_jax, name)(means, horizon, fewer, times)),
            "noise": lambda: np.asarray(plain_jax.noise(horizon, draws)),
        },
        repeats=3 if arms <= 10 else 1,
    )
    check_same_regret({who: result[2] for who, result in results.items() if who != "noise"})
    rates = {
        who: horizon * (runs if who == "simulate" else fewer) / best for who, (_, best, _) in results.items()
    }
    return rates | {"compile": cold - results["simulate"][1], "memory": memory}


def ucb_rate():
    """Pulls a second, on however many cores this process has."""
    run = functools.partial(bib.simulate, *setting("ucb", 10), horizon=10**4, runs=4096)
    return 4096e4 / race({"ucb": run}, repeats=5)["ucb"][1]


def gymnax_rate():
    """UCB on gymnax's own bandit, which has two arms."""
    import gymnax
    import jax
    import jax.numpy as jnp

    environment, parameters = gymnax.make("BernoulliBandit-misc")

    def run(key):
        def step(carry, t):
            state, counts, sums, key = carry
            key, now = jax.random.split(key)
            arm = jnp.argmax(
                jnp.where(counts > 0, sums / counts + jnp.sqrt(2 * jnp.log(t) / counts), jnp.inf)
            )
            _, state, reward, *_ = environment.step(now, state, arm, parameters)
            return (state, counts.at[arm].add(1), sums.at[arm].add(reward), key), None

        start = (environment.reset(key, parameters)[1], jnp.zeros(2), jnp.zeros(2), key)
        return jax.lax.scan(step, start, jnp.arange(1, 2001))[0][1]

    batch, keys = jax.jit(jax.vmap(run)), jax.random.split(jax.random.key(0), 512)
    return 512 * 2000 / race({"gymnax": lambda: np.asarray(batch(keys))})["gymnax"][1]


def main():
    print("Million pulls a second on one core:\n")
    print(
        "| agent | K | simulate | Numba | plain scan | noise alone "
        "| × Numba | × scan | compile (s) | peak (MiB) |"
    )
    print("|---" * 10 + "|")
    rows = {}
    for name in AGENTS:
        for arms in (2, 10, 100):
            rows[name, arms] = row = in_new_process("steps", f"one_setting({name!r}, {arms})", cores=1)
            rates = " | ".join(f"{row[who] / 1e6:.3g}" for who in ("simulate", "numba", "scan", "noise"))
            ratios = f"{row['simulate'] / row['numba']:.2f} | {row['simulate'] / row['scan']:.1f}"
            print(
                f"| {name} | {arms} | {rates} | {ratios} | {row['compile']:.1f} | {row['memory']:.0f} |",
                flush=True,
            )
    if importlib.util.find_spec("gymnax"):
        print(f"\ngymnax, UCB on two arms: {in_new_process('steps', 'gymnax_rate()', cores=1) / 1e6:.3g}")
    print()
    goal("UCB at K = 10, times Numba", rows["ucb", 10]["simulate"] / rows["ucb", 10]["numba"], 2.5)
    goal("UCB at K = 10, times the plain scan", rows["ucb", 10]["simulate"] / rows["ucb", 10]["scan"], 4)
    small = [row["simulate"] / row["numba"] for (_, arms), row in rows.items() if arms <= 10]
    goal("the slowest agent at K = 2 or 10, times Numba", min(small), 1)
    if sys.platform == "linux":
        turns = [[in_new_process("steps", "ucb_rate()", cores) for cores in (1, 2)] for _ in range(3)]
        one, two = np.max(turns, axis=0)
        goal("two cores, times one", two / one, 1.7)
    first = "import bib_jax as b; b.simulate(b.Stationary([0.5, 0.4, 0.3]), b.UCB(), horizon=1000, runs=100)"
    seconds = min(
        timed(lambda: subprocess.run([sys.executable, "-c", first], check=True))[0] for _ in range(3)
    )
    goal("seconds from starting Python to a first result", seconds, at_most=5)
