"""Designs for batches: tempered Thompson sampling against the textbook, and against a trained network."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import bib_jax as bib
from bib_jax.plots import style
from experiments import pages

TUNE = {"agent.inner.temperatures": (0.05, 4)}
HORIZON, SCALES = 50_000, np.geomspace(0.008, 1, 12)


def designs():
    arms, horizon, counts = bib.Stationary([1, 0]), 10_000, [1, 2, 3, 4]
    on_the_grid = {"elimination": bib.BatchedElimination(), "Thompson": bib.Batched(bib.ThompsonSampling())}
    curves = {
        f"{name}, minimax grid": [
            bib.worst_case_regret(arms, agent, bib.MinimaxSchedule(count), horizon=horizon)
            for count in counts
        ]
        for name, agent in on_the_grid.items()
    }
    curves["tempered Thompson, optimised"] = best = [
        bib.optimize_schedule(
            arms,
            bib.Batched(bib.TemperedThompson([1] * count)),
            retrainings=count,
            horizon=horizon,
            tune=TUNE,
        )
        for count in counts
    ]
    print(*best, sep="\n", flush=True)
    with pages.figure("batches", 1) as (ax,):
        style.axes(ax, "retrainings, M", "worst-case regret").set(xticks=counts, ylim=(0, 480))
        for name, look in style.looks(curves).items():
            means, errors = np.array([(one.regret, one.stderr) for one in curves[name]]).T
            style.band(ax, counts, means, 1.96 * errors, name, look)
        style.legend(ax)
    rows = [
        {"M": count, "times": pages.rounds(one.times)}
        | {"temperatures": ", ".join(f"{value:.2f}" for value in one.agent.inner.temperatures)}
        | {"worst case": pages.with_error(vars(one))}
        | {name: pages.with_error(vars(curves[name][count - 1])) for name in list(curves)[:2]}
        for count, one in zip(counts, best, strict=True)
    ]
    pages.insert("designs", pages.table(rows))


class Learned(bib.Allocator):
    """One network scores each arm. So it treats the arms alike, and sees only differences of their means."""

    network: eqx.nn.MLP

    def probabilities(self, state, context):
        counts, batch = state.counts + 1.0, jax.nn.one_hot(context.retrainings, 4)
        leads = (state.means - state.means.max()) * jnp.sqrt(counts)
        spread = (state.means - state.means.mean()) * jnp.sqrt(counts.mean())
        inputs = jnp.stack([jnp.arcsinh(leads), jnp.arcsinh(spread), jnp.log(counts / counts.mean())], axis=1)
        sharpness, bias = jax.vmap(lambda row: self.network(jnp.append(row, batch)))(inputs).T
        return jax.nn.softmax(2 * jnp.exp(sharpness) * leads + 3 * bias)


def trained(arms, allocator, steps, samples, rate):
    """The allocator and its times, trained against an adversary who weighs the worst gap scales most."""
    numbers, rest = eqx.partition(allocator, eqx.is_inexact_array)
    optimizer = optax.adam(optax.cosine_decay_schedule(1.0, steps, 0.02), b2=0.99)

    def loss(parameters, weights, key):
        times, agent = bib.constrain_times(parameters[0], HORIZON), bib.Batched(built(parameters[1]))

        def regret(scale, key):
            return bib.expected_regret(arms, agent, times, HORIZON, gap_scale=scale, key=key, samples=samples)

        regrets = jax.vmap(regret)(SCALES, jax.random.split(key, len(SCALES)))
        return weights @ regrets, regrets

    def built(numbers):
        if isinstance(numbers, bib.TemperedThompson):  # Its numbers are 1 more than the logarithms.
            return bib.TemperedThompson(jnp.exp(numbers.temperatures - 1))
        return eqx.combine(numbers, rest)

    @jax.jit
    def step(parameters, moments, seen, key):
        slope, regrets = jax.grad(loss, has_aux=True)(parameters, jax.nn.softmax(12 * seen / seen.max()), key)
        (times, numbers), moments = optimizer.update(slope, moments)
        updates = 0.02 * times, optax.tree.scale(rate, numbers)
        return optax.apply_updates(parameters, updates), moments, 0.9 * seen + 0.1 * regrets

    parameters = bib.unconstrain_times([500, 5500, 16_000], HORIZON), jax.tree.map(jnp.asarray, numbers)
    state = parameters, optimizer.init(parameters), jnp.ones(len(SCALES))
    for key in jax.random.split(jax.random.key(0), steps):
        state = step(*state, key)
    return bib.Batched(built(state[0][1])), np.asarray(bib.constrain_times(state[0][0], HORIZON)).round()


def trained_allocators():
    rows = []
    for count in (3, 5, 10):
        arms = bib.Stationary([1] + [0] * (count - 1))
        network = Learned(eqx.nn.MLP(7, 2, 16, 2, jnp.tanh, key=jax.random.key(0)))
        found = {
            "tempered Thompson": trained(arms, bib.TemperedThompson([1.5, 0.8, 0.0]), 300, 32, 0.04),
            "trained network": trained(arms, network, 1500, 64, 0.01),
        }
        scores = {
            name: bib.worst_case_regret(arms, agent, times, horizon=HORIZON, runs=16_000)
            for name, (agent, times) in found.items()
        }
        print(count, found["tempered Thompson"], found["trained network"][1], scores, flush=True)
        tempered, learned = scores.values()
        error = np.hypot(tempered.stderr, learned.stderr) / tempered.regret
        rows.append(
            {"arms": count}
            | {name: pages.with_error(vars(score)) for name, score in scores.items()}
            | {"the network saves": f"{1 - learned.regret / tempered.regret:.1%} ± {error:.1%}"}
        )
    pages.insert("trained allocators", pages.table(rows))
