"""The host's own work for 10⁷ runs in a GPU's tiles, when the device takes no time at all."""

import functools
from unittest import mock

import jax
import numpy as np

import bib_jax as bib
from benchmarks.measure import Goal, race
from bib_jax.backends.tiling import tiling
from bib_jax.simulation import batch, programs

RUNS, ARMS = 10**7, 10


def replayed(program):
    """A stub that puts its arguments on the device, and answers as the program first did."""
    answers = []

    def stub(*arguments):
        jax.device_put([leaf.copy() for leaf in jax.tree.leaves(arguments) if isinstance(leaf, np.ndarray)])
        if not answers:
            answers.append(jax.block_until_ready(program(*arguments)))
        return answers[0]

    return stub


class Stubbed(programs.Programs):
    def __init__(self, kind):
        super().__init__(kind)
        assert self.footprint
        self.lanes, self.start, self.advance, self.finish = map(
            replayed, (self.lanes, self.start, self.advance, self.finish)
        )


def rows():
    def simulate():
        return len(
            bib.simulate(bib.Stationary(np.arange(ARMS) / ARMS), bib.UCB(), horizon=1, runs=RUNS).pulls
        )

    def for_an_h100(platform, footprint, runs, memory, cores):
        return tiling("gpu", footprint, runs, 60e9)

    with (
        mock.patch.object(batch, "tiling", for_an_h100),
        mock.patch.object(programs, "_latest", functools.cache(Stubbed)),
    ):
        results = race({"host": simulate, "writing": lambda: len(np.ones((RUNS, ARMS + 2)))})
    host, writing = (best for _, best, _ in results.values())
    yield Goal("pulls a second that the host can serve at T = 1,000, in billions", RUNS / host / 1e6, 50)
    yield Goal("the host's time ÷ the time to write the results once", host / writing, at_most=2)
