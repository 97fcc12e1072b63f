"""A refitted network in plain JAX, which plays a whole batch at a time. It uses nothing of the library.

It is both the tests' reference for `Refit(Network())`, and the benchmark's baseline.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax


def logits_of(layers, features):
    first, first_bias, last, last_bias = layers
    return jax.nn.relu(features @ first + first_bias) @ last + last_bias


def fitted(features, may_pay, key, width, steps, rate):
    """Adam on minibatches of 64. A row's loss is −log of the chance of the labels that are still possible."""
    (rows, inputs), arms = features.shape, may_pay.shape[1]
    init_key, draw_key = jax.random.split(key)
    first = jax.random.normal(init_key, (inputs, width)) * (2 / inputs) ** 0.5
    layers = first, jnp.zeros(width), jnp.zeros((width, arms)), jnp.zeros(arms)
    optimizer, table = optax.adam(optax.linear_schedule(rate, 0, steps)), jnp.hstack([features, may_pay])

    def slope(layers, batch):
        """With the loss's slope in the logits written out, which saves the logarithms."""
        logits, backwards = jax.vjp(lambda layers: logits_of(layers, batch[:, :inputs]), layers)
        odds = jnp.exp(logits - logits.max(axis=1, keepdims=True)) + 1e-30
        possible = odds * batch[:, inputs:]
        errors = odds / odds.sum(axis=1, keepdims=True) - possible / possible.sum(axis=1, keepdims=True)
        return backwards(errors / len(batch))[0]

    def step(state, places):
        updates, moments = optimizer.update(slope(state[0], table[places]), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    draws = (jax.random.uniform(draw_key, (steps, 64)) * rows).astype(int)
    return jax.lax.scan(step, (layers, optimizer.init(layers)), draws)[0][0]


@functools.partial(jax.jit, static_argnames=("arms", "times", "at_once", "width", "steps"))
def _mistakes(features, labels, orders, keys, arms, times, at_once, width, steps, rate):
    def one_run(order, key):
        x, y, keys = features[order], labels[order], jax.random.split(key, len(times) + 1)
        guesses = jax.random.randint(keys[0], (times[0] - 1,), 0, arms)
        for key, (start, stop) in zip(keys[1:], itertools.pairwise([*times, len(y) + 1]), strict=True):
            guessed = jax.nn.one_hot(guesses, arms)
            may_pay = jnp.where((guesses == y[: start - 1])[:, None], guessed, 1 - guessed)
            layers = fitted(x[: start - 1], may_pay, key, width, steps, rate)
            guesses = jnp.append(guesses, logits_of(layers, x[start - 1 : stop - 1]).argmax(axis=1))
        return (guesses != y).sum()

    return jax.lax.map(lambda run: one_run(*run), (orders, keys), batch_size=at_once)


def mistakes(features, labels, times, horizon, runs, at_once=None, width=64, steps=500, rate=0.03):
    """Of each run under bandit feedback, on shuffled rows. It puts `at_once` runs under `vmap`."""
    generator = np.random.default_rng(0)
    orders = np.array([generator.permutation(len(labels))[:horizon] for _ in range(runs)], np.int32)
    keys, arms = jax.random.split(jax.random.key(0), runs), int(labels.max()) + 1
    return np.asarray(
        _mistakes(features, labels, orders, keys, arms, tuple(times), at_once, width, steps, rate)
    )
