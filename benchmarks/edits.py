"""What it costs a call of `simulate` to make sure that a user's agent has not been edited."""

import functools

import jax.numpy as jnp

import bib_jax as bib
from benchmarks.measure import Goal, race


class Mine(bib.UCB):
    def index(self, state, context, key):
        return state.upper(jnp.sqrt(2 * jnp.log(1.0 * context.round)))


def rows():
    def regret(agent):
        return bib.simulate(bib.ImprovableArms([0.5, 0.4]), agent, [10, 50], horizon=100, runs=16).mean

    results = race(
        {"built in": functools.partial(regret, bib.UCB()), "own": functools.partial(regret, Mine())}, 20
    )
    (_, built_in, _), (first, own, _) = results.values()
    yield Goal(
        "time that tracing adds to each call ÷ time of the first call", (own - built_in) / first, at_most=0.1
    )
