"""A user's matrix products keep all their bits on either back end, as a GPU's would not by default."""

import re

import jax
import jax.numpy as jnp
import pytest

import bib_jax as bib
from bib_jax.backends.backend import Backend
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Tile

TWO = bib.Stationary([1.0, 0.0])


class Multiplying(bib.Agent):
    def init(self, problem, key):
        return jnp.eye(2)

    def act(self, state, context, key):
        return state, jnp.argmax(state @ jax.random.normal(key, (2,)))

    def update(self, state, context, feedback):
        return state * feedback.reward


def on_xla(_):
    driver, tile = (
        Driver(StepEngine(), Backend("xla", "gpu")),
        Tile.of(Experiment.of(TWO, Multiplying(), None, 9).setup, 9, 4),
    )
    return driver.advance(tile, driver.start(tile, 4), 9)[0]


def alone(key):
    return bib.rollout(TWO, Multiplying(), None, 9, key).regret


def under_vmap(key):
    return jax.vmap(alone)(jax.random.split(key))


def precisions(function):
    text = (
        jax.jit(lambda key: function(key))
        .trace(jax.random.key(0))
        .lower(lowering_platforms=("cuda",))
        .as_text()
    )
    return {
        re.search(r"precision = \[(\w+)|$", line)[1] for line in text.splitlines() if "dot_general" in line
    }


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="on a GPU, `vmap` would take the kernel")
@pytest.mark.parametrize("function", [on_xla, alone, under_vmap])
def test_products_are_in_full_precision_unless_the_user_chooses(function):
    assert precisions(function) == {"HIGHEST"}
    with jax.default_matmul_precision("tensorfloat32"):
        assert precisions(function) == {"HIGH"}
