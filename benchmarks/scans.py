"""Tuned `lax.scan`s: the fastest of the forms that we tried in JAX alone. Each returns every run's regret.

Runs are on the last axis, arms are chosen by plain reductions and updated by masks, and the noise is the
library's fast `normal`, drawn a round ahead. XLA gains nothing from cached means and widths.
"""

import itertools

import jax
import jax.numpy as jnp
from jax import lax

import bib_jax as bib

_compiled = jax.jit(static_argnums=(1, 2), compiler_options={"xla_cpu_prefer_vector_width": 512})


def _noise(t, *shape):
    return bib.normal(bib.run_key(0, t), shape)


def _once(t, function, like):
    """`function()`. On a CPU a branch keeps XLA from computing it again inside each of its readers."""
    return lax.cond(t > 0, function, lambda: like) if jax.default_backend() == "cpu" else function()


def _best(indices):
    """Each run's first largest index."""
    return jnp.where(indices == indices.max(0), jnp.arange(len(indices))[:, None], len(indices)).min(0)


def _mask(arm, arms):
    return arm == jnp.arange(arms)[:, None]


def _index_agent(sampled):
    @_compiled
    def play(means, horizon, runs, times):
        def one_round(state, t):
            sums, counts, noise, draws = state
            width = draws if sampled else jnp.sqrt(2 * jnp.log(t + 0.5))

            def choose():
                roots = lax.rsqrt(counts)
                return _best((sums * roots + width) * roots)

            arm = _once(t, choose, jnp.zeros(runs, int))
            played, draws = _mask(arm, len(means)), _noise(2 * t + 1, *sums.shape) if sampled else None
            sums += jnp.where(played, means[:, None] + noise, 0)
            return (sums, counts + played, _noise(2 * t, runs), draws), None

        tiny = jnp.full((len(means), runs), 1e-12)  # So that an arm never played has a huge index.
        first = tiny**0.25, tiny, _noise(0, runs), tiny if sampled else None
        return (means.max() - means) @ lax.scan(one_round, first, jnp.arange(1, horizon + 1))[0][1]

    return play


ucb, thompson = _index_agent(sampled=False), _index_agent(sampled=True)


@_compiled
def conservative(means, horizon, runs, times):
    arms, default = len(means), _mask(0, len(means))
    pulls = jnp.arange(1.0, horizon + 1)
    widths = jnp.sqrt(bib.theory.confidence_function(pulls, arms, 1 / horizon) / pulls)

    def one_round(state, t):
        sums, counts, upper, lower, noise = state

        def choose():
            best = _once(t, lambda: _best(upper), jnp.zeros(runs, int))
            safe = ((counts + _mask(best, arms)) * lower).sum(0) >= 0.9 * t * means[0] - 1e-4
            count = jnp.where(_mask(best, arms), counts, 0).sum(0)
            return jnp.where(safe, best, 0), widths[count.astype(int)]

        arm, width = _once(t, choose, (jnp.zeros(runs, int), noise))
        played = _mask(arm, arms)
        sums, counts = sums + jnp.where(played, means[:, None] + noise, 0), counts + played
        upper = jnp.where(played & ~default, sums / counts + width, upper)
        lower = jnp.where(played & ~default, jnp.maximum(sums / counts - width, 0), lower)
        return (sums, counts, upper, lower, _noise(t, runs)), None

    zeros, unplayed = jnp.zeros((arms, runs)), 1e6 + 1e5 * _noise(horizon + 1, arms, runs)
    bounds = jnp.where(default, means[0], unplayed), jnp.where(default, means[0], zeros)
    last, _ = lax.scan(one_round, (zeros, zeros, *bounds, _noise(0, runs)), jnp.arange(1, horizon + 1))
    return (means.max() - means) @ last[1]


@_compiled
def elimination(means, horizon, runs, times):
    """A whole loop over the arms at a time. A dropped arm's score is −∞. The last loop counts in part."""
    margin, gaps = 2 * jnp.sqrt(2 * jnp.log(2.0 * len(means) * horizon**2)), (means.max() - means)[:, None]

    def one_loop(state):
        loop, scores, regret, played, information, weight, done, noise = state
        count, cost = (scores > -jnp.inf).sum(0), jnp.where(scores > -jnp.inf, gaps, 0).sum(0)
        regret += cost * jnp.clip((horizon - played) / count, 0, 1)
        scores += jnp.sqrt(weight) * noise - weight * gaps
        played, information = jnp.where(count > 1, played + count, horizon), information + weight
        scores = jnp.where(scores >= scores.max(0) - margin * jnp.sqrt(information), scores, -jnp.inf)
        retrains = done < (times[:, None] <= played + 1).sum(0)
        weight, noise = jnp.where(retrains, jnp.sqrt(played + 1), weight), _noise(loop, len(means), runs)
        return loop + 1, scores, regret, played, information, weight, done + retrains, noise

    zeros, none = jnp.zeros((len(means), runs)), jnp.zeros(runs, int)
    first = 1, zeros, zeros[0], none, zeros[0], zeros[0] + 1, none, _noise(0, len(means), runs)
    return lax.while_loop(lambda state: state[3].min() < horizon, one_loop, first)[2]


@_compiled
def lin_ucb(table, shape, size):
    """On a table and its labels, or else on linear arms. Here runs are first, for XLA's matrix products."""
    (d, arms, times), (horizon, runs) = shape, size
    models = 1 if table is None else arms

    def one_round(state, t):
        inverse, theta, gram, moment, regret = state
        if table is None:
            x = _once(t, lambda: _noise(2 * t, runs, arms, d) * d**-0.5, jnp.zeros((runs, arms, d)))
            means, products = x[..., 0], x @ inverse[:, 0]
        else:
            rows = jax.random.randint(bib.run_key(0, t), (runs,), 0, len(table[0]))
            x, means = table[0][rows][:, None], jax.nn.one_hot(table[1][rows], arms)
            products = (inverse * x[:, :, None]).sum(-1)
        indices = (x * theta).sum(-1) + jnp.sqrt(abs((x * products).sum(-1)))
        ties = 0 if table is None else 1e-4 * jax.nn.one_hot(rows % arms, arms)
        arm = _once(t, lambda: (indices + ties).argmax(1), jnp.zeros(runs, int))
        shown, model = ((jnp.arange(runs), arm % length) for length in (x.shape[1], models))
        x, mean, gain = x[shown], means[jnp.arange(runs), arm], products[jnp.arange(runs), arm]
        paid = mean + _noise(2 * t + 1, runs) if table is None else mean
        if times:
            gram = gram.at[model].add(x[:, None] * x[..., None])
            moment = moment.at[model].add(paid[:, None] * x)
        else:
            scaled = gain / (1 + (gain * x).sum(-1, keepdims=True))
            theta = theta.at[model].add(scaled * (paid - (theta[model] * x).sum(-1))[:, None])
            inverse = inverse.at[model].add(-scaled[:, None] * gain[..., None])
        return (inverse, theta, gram, moment, regret + means.max(1) - mean), None

    inverse = gram = jnp.broadcast_to(jnp.eye(d), (runs, models, d, d))
    theta = moment = jnp.zeros((runs, models, d))
    regret = jnp.zeros(runs)
    for first, stop in itertools.pairwise((1, *times, horizon + 1)):
        state = inverse, theta, gram, moment, regret
        *_, gram, moment, regret = lax.scan(one_round, state, jnp.arange(first, stop))[0]
        inverse = jnp.linalg.inv(gram)
        theta = (inverse * moment[:, :, None]).sum(-1)
    return regret
