"""Schedules that retrain where the environment says that it changes.

No slope and no move of one time leads to two changes that are close together, so the search screens these.
"""

import itertools
import math

import numpy as np

from bib_jax.analysis.cases import padded
from bib_jax.model.capabilities.known_changes import KnownChanges
from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.tasks import Task


def at_changes(task: Task, most: int, slots: int, generator: np.random.Generator) -> Candidate:
    """A candidate for each set of changes that the budget covers; or if there are over `most`, a sample."""
    horizon = task.case.horizon
    environments = [one.case.environment for one in task.scored_in]
    rounds = {
        int(round)
        for environment in environments
        if isinstance(environment, KnownChanges)
        for round in environment.change_rounds()
        if round <= horizon
    }
    times = [padded(one, slots, horizon) for one in _subsets(sorted(rounds), task.count, most, generator)]
    return Candidate(np.reshape(times, (len(times), slots)), np.tile(task.start.positions, (len(times), 1)))


def _subsets(rounds: list[int], count: int, most: int, generator: np.random.Generator) -> list[np.ndarray]:
    largest = min(count, len(rounds))
    sizes = range(largest, 0, -1)  # A small change may not be worth a retraining, even if one is left.
    if sum(math.comb(len(rounds), size) for size in sizes) <= most:
        return [np.array(chosen) for size in sizes for chosen in itertools.combinations(rounds, size)]
    drawn_sizes = np.resize([largest, max(largest - 1, 1)], most)
    return [np.sort(generator.choice(rounds, size, replace=False)) for size in drawn_sizes]
