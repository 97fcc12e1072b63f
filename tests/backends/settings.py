"""An agent whose runs are exact, and the kernel's program for any setting."""

import jax
import jax.numpy as jnp
import numpy as np

import bib_jax as bib
from bib_jax.backends.backend import Backend
from bib_jax.backends.kernel.call import Kernel
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.leap import LeapEngine
from bib_jax.simulation.step import StepEngine
from bib_jax.simulation.tiles import Tile
from tests.built_ins import HORIZON


class Counting(bib.Agent, bib.AveragedFeedback):
    """Its sums and products are exact if the rewards are multiples of a power of 2."""

    def init(self, problem, key):
        return jnp.zeros(problem.arms), jnp.zeros(problem.arms, int)

    def act(self, state, context, key):
        sums, counts = state
        return state, bib.argmax(sums - 0.75 * counts + 2.0 ** (context.round % 3) * (counts < 4), key)

    def update(self, state, context, feedback):
        paid = jnp.round(64 * feedback.rounds * feedback.observation) / 64
        return bib.add_at(state[0], feedback.arm, paid), bib.add_at(state[1], feedback.arm, feedback.rounds)


EXACT = bib.ImprovableArms(np.arange(10) / 16, sigma=0.5, alpha=0, increments=1 / 64, noise="rademacher")
"""With `Counting`, nothing is rounded, so no run may differ between two ways of making it."""


def program_of(environment, agent, times, options, runs=64):
    """The kernel's program for a setting."""

    class Tracing(Backend):
        def map(self, function, shared, own):
            programs.append(Kernel(function, shared, own).program)
            return own[1], None

    programs, leaps = [], options.get("engine") == "leap"
    measures = {name: options.get(name, False) for name in ("reward", "safety")}
    engine = LeapEngine() if leaps else StepEngine()
    driver, horizon = Driver(engine, Tracing("kernel", "cpu")), options.get("horizon", HORIZON)
    with jax.enable_x64(leaps):
        tile = Tile.of(
            Experiment.of(environment, agent, times, horizon).measuring(**measures).setup, horizon, runs
        )
        jax.eval_shape(lambda tile: driver.advance(tile, driver.start(tile, runs), 1), tile)
    return programs[0]
