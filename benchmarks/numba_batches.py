"""Batched Thompson sampling on Gaussian arms in Numba, with the library's own method: a batch is one draw."""

import numba
import numpy as np

from bib_jax.numerics import largest

CUTS, (POINTS, WEIGHTS, RUNNING) = np.array(largest._CUTS), largest._rule()


@numba.njit(fastmath=True)
def _chances(means, deviations, masses, below, chances):
    arms, nodes = len(means), len(POINTS)
    edges = np.sort((means[:, None] + deviations[:, None] * CUTS).ravel())
    pieces = len(edges) - 1
    for arm in range(arms):
        total, inverse = 0.0, 1 / deviations[arm]
        for piece in range(pieces):
            width = edges[piece + 1] - edges[piece]
            for node in range(nodes):
                z = (edges[piece] + POINTS[node] * width - means[arm]) * inverse
                masses[arm, piece, node] = np.exp(-z * z / 2) * WEIGHTS[node] * width if abs(z) < 9 else 0.0
            for node in range(nodes):
                within = total
                for other in range(nodes):
                    within += RUNNING[node, other] * masses[arm, piece, other]
                below[arm, piece, node] = max(within, 1e-30)
            for node in range(nodes):
                total += masses[arm, piece, node]
    chances[:] = 0
    for piece in range(pieces):
        for node in range(nodes):
            product = 1.0
            for arm in range(arms):
                product *= below[arm, piece, node]
            for arm in range(arms):
                chances[arm] += masses[arm, piece, node] * product / below[arm, piece, node]
    chances /= chances.sum()


@numba.njit(fastmath=True)
def regrets(truth, edges, runs, generator):
    """`edges` are each batch's first round, and then T + 1. Each arm must get pulls in the first batch."""
    arms, found = len(truth), np.zeros(runs)
    masses, below = np.empty((2, arms, arms * len(CUTS) - 1, len(POINTS)))
    chances, counts, sums = np.empty((3, arms))
    for run in range(runs):
        chances[:], counts[:], sums[:] = 1 / arms, 0, 0
        for batch in range(len(edges) - 1):
            if batch:
                _chances(sums / counts, counts**-0.5, masses, below, chances)
            left = edges[batch + 1] - edges[batch]
            for arm in range(arms):
                rest = chances[arm:].sum()
                pulls = generator.binomial(left, min(chances[arm] / rest, 1.0)) if left and rest > 0 else 0
                left -= pulls
                counts[arm] += pulls
                sums[arm] += pulls * truth[arm] + pulls**0.5 * generator.normal()
        found[run] = (counts * (truth.max() - truth)).sum()
    return found
