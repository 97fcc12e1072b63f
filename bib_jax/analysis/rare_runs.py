"""Scoring an agent that plays in batches, with weights that let a few runs stand for its rare, costly ones.

`numerics/tails.py` has the method. Here the odd runs are the tilted ones.
"""

import dataclasses

import jax
import numpy as np

from bib_jax.model.capabilities.batch_draws import why_law_is_unknown
from bib_jax.model.capabilities.many_rounds import why_no_many_rounds
from bib_jax.numerics.trees import replace
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.tiles import Layout, Points

FEWEST_RUNS, _UNSEEN = 4, 8


def can_be_tilted(experiment: Experiment) -> bool:
    """Whether its leaps are batches whose noise can be widened."""
    draws_batches = experiment.agent.traits.batched and not experiment.agent.traits.holds
    is_possible = draws_batches and experiment.budget > 0 and not why_no_many_rounds(experiment.environment)
    return is_possible and not why_law_is_unknown(experiment.environment, experiment.problem)


def with_tilted_twins(points: Points, point: np.ndarray, runs: int) -> tuple[Points, np.ndarray]:
    """Each point twice, plain and then tilted; and for each run, its point among those."""
    twins = points.repeated(2)
    setup = replace(twins.layout.join(twins.own, twins.shared), tilted=np.arange(twins.count) % 2 == 1)
    layout = Layout.split(replace(points.setup(0), tilted=False))[0]
    twins = dataclasses.replace(twins, layout=layout, own=layout.own_of(jax.tree.leaves(setup)))
    return twins, 2 * point + np.arange(len(point)) % runs % 2


def weighted(values: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Values whose mean is unbiased, from `values` of shape (points, runs, rounds) and the runs' `ratios`.

    Only a run's distance from the other plain runs is weighed. So the weights add no noise to what all runs
    have in common.
    """
    is_plain = (np.arange(values.shape[1]) % 2 == 0)[:, None]
    weights = 1 / (is_plain.mean() + (1 - is_plain.mean()) * ratios[..., None])
    plain = np.where(is_plain, values, 0)
    others = (plain.sum(axis=1, keepdims=True) - plain) / (is_plain.sum() - is_plain)
    return others + weights * (values - others)


def widened_variance(values: np.ndarray) -> float:
    """Of one weighted value. A few may carry the mean, so it allows for some more like the largest."""
    squares = (values - values.mean()) ** 2
    return float((squares.sum() + _UNSEEN * squares.max()) / len(values))
