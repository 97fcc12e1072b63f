"""Numba loops in float32 with runs innermost, so that LLVM vectorises them: the strongest baselines.

Each returns every run's regret.
"""

import numpy as np
from numba import float32 as f4
from numba import int32 as i4
from numba import uint32 as u4

from benchmarks.numba_noise import compiled, fill_normals, inlined

BLOCK = 128
"""Runs that advance together: their state stays in the first cache."""


@inlined
def _rows(count, value):
    return np.full((count, BLOCK), f4(value))


@inlined
def _keep_larger(best, chosen, lane, index, arm):
    chosen[lane] = i4(arm) if index > best[lane] else chosen[lane]
    best[lane] = index if index > best[lane] else best[lane]


@inlined
def _regrets(means, counts):
    return ((means.max() - means).reshape(-1, 1) * counts).sum(0)


def _index_agent(sampled):
    """UCB or Thompson sampling. Each arm's mean and 1/√count are cached, and only the played arm's change."""

    @compiled
    def play(means, horizon, runs, times):
        arms, regrets = len(means), np.zeros(runs)
        for first in range(0, runs, BLOCK):
            centres, roots, counts = _rows(arms, np.inf), _rows(arms, 0), _rows(arms, 0)
            best, draws = np.empty(BLOCK, f4), np.empty(BLOCK, f4)
            chosen, truth = np.zeros(BLOCK, i4), means.astype(f4)
            for t in range(1, horizon + 1):
                width = f4(np.sqrt(2 * np.log(t)))
                best[:] = -np.inf
                for arm in range(arms):
                    if sampled:
                        fill_normals(draws, first, t * (arms + 1) + arm + 1)
                    for lane in range(BLOCK):
                        index = centres[arm, lane] + (draws[lane] if sampled else width) * roots[arm, lane]
                        _keep_larger(best, chosen, lane, index, arm)
                fill_normals(draws, first, t * (arms + 1))
                for lane in range(BLOCK):
                    arm = u4(chosen[lane])
                    count = counts[arm, lane] + f4(1)
                    old, root = centres[arm, lane] if count > 1 else f4(0), f4(1) / np.sqrt(count)
                    centres[arm, lane] = old + (truth[arm] + draws[lane] - old) * (root * root)
                    counts[arm, lane], roots[arm, lane] = count, root
            regrets[first : first + BLOCK] = _regrets(means, counts)
        return regrets

    return play


ucb, thompson = _index_agent(sampled=False), _index_agent(sampled=True)


@compiled
def conservative(means, horizon, runs, times):
    """The widths come from a table, and the sum of the lower bounds is kept up to date."""
    arms, regrets, truth = len(means), np.zeros(runs), means.astype(f4)
    x, pulls = np.log(arms * horizon), np.arange(1, horizon + 1)
    base, growth = np.log(max(3, x)) + np.log(2) + 2 + x, x * (1 + np.log(x)) / ((x - 1) * np.log(x))
    widths = np.sqrt(2 * (base + growth * np.log(np.log(1 + pulls))) / pulls).astype(f4)
    for first in range(0, runs, BLOCK):
        sums, counts, lower = _rows(arms, 0), _rows(arms, 0), _rows(arms, 0)
        upper = ((1 + np.random.random((arms, BLOCK))) * 1e6).astype(f4)  # New arms come in a random order.
        upper[0] = lower[0] = truth[0]
        best, draws, spare = np.empty(BLOCK, f4), np.empty(BLOCK, f4), np.zeros(BLOCK, f4)
        chosen = np.zeros(BLOCK, i4)
        for t in range(1, horizon + 1):
            best[:], allowed = -np.inf, f4((0.1 * t - 1) * means[0] + 1e-4)
            for arm in range(arms):
                for lane in range(BLOCK):
                    _keep_larger(best, chosen, lane, upper[arm, lane], arm)
            fill_normals(draws, first, t)
            for lane in range(BLOCK):
                arm = u4(chosen[lane])
                old = lower[arm, lane]
                if arm == 0 or spare[lane] + old + allowed < 0:
                    counts[0, lane] += 1
                    continue
                count, total = counts[arm, lane] + f4(1), sums[arm, lane] + truth[arm] + draws[lane]
                mean, width = total / count, widths[u4(i4(count) - 1)]
                new = max(mean - width, f4(0))
                spare[lane] += (new - old) * count + old - truth[0]
                counts[arm, lane], sums[arm, lane] = count, total
                upper[arm, lane], lower[arm, lane] = mean + width, new
        regrets[first : first + BLOCK] = _regrets(means, counts)
    return regrets


@compiled
def elimination(means, horizon, runs, times):
    """A whole loop over the arms at a time. A dropped arm's score is −∞, and no run waits for an arm that all
    have dropped."""
    arms, regrets = len(means), np.zeros(runs)
    margin, due = f4(2 * np.sqrt(2 * np.log(2 * arms * horizon**2))), np.append(times, np.inf).astype(f4)
    for first in range(0, runs, BLOCK):
        scores, counts, left = _rows(arms, 0), _rows(arms, 0), np.ones(arms, i4)
        played, information = np.zeros(BLOCK, f4), np.zeros(BLOCK, f4)
        weight, root, next_due = np.ones(BLOCK, f4), np.ones(BLOCK, f4), np.full(BLOCK, due[0])
        best, floor, draws = np.empty(BLOCK, f4), np.empty(BLOCK, f4), np.empty(BLOCK, f4)
        done, counter, end = np.zeros(BLOCK, i4), 0, f4(horizon)
        floor[:] = -1
        while left.any():
            best[:] = -np.inf
            for arm in range(arms):
                if left[arm]:
                    counter, gap, some = counter + 1, f4(means.max() - means[arm]), i4(0)
                    fill_normals(draws, first, counter)
                    for lane in range(BLOCK):
                        live = (scores[arm, lane] >= floor[lane]) & (played[lane] < end)
                        score = scores[arm, lane] + root[lane] * draws[lane] - weight[lane] * gap
                        scores[arm, lane] = score = score if live else f4(-np.inf)
                        best[lane] = score if score > best[lane] else best[lane]
                        counts[arm, lane] += f4(live)
                        played[lane] += f4(live)
                        some = i4(some | i4(live))
                    left[arm] = some
            some = i4(0)
            for lane in range(BLOCK):
                information[lane] += weight[lane]
                floor[lane] = best[lane] - margin * np.sqrt(information[lane])
                some = i4(some | i4(next_due[lane] <= played[lane] + f4(1)))
            for lane in range(BLOCK if some else 0):
                if next_due[lane] <= played[lane] + 1:
                    done[lane] += 1
                    weight[lane], next_due[lane] = np.sqrt(played[lane] + 1), due[done[lane]]
                    root[lane] = np.sqrt(weight[lane])
        regrets[first : first + BLOCK] = _regrets(means, counts)
    return regrets
