"""LinUCB in Numba, in float32 with runs innermost. Each function returns every run's regret.

It keeps one triangle of V⁻¹, by Sherman and Morrison's update; or if batched, one triangle of V, which it
inverts at a retraining. Sums over the features are written out, so that LLVM vectorises over the runs.
"""

import functools

import numpy as np
from numba import float32 as f4
from numba import int32 as i4
from numba import uint32 as u4
from numba import uint64 as u8

from benchmarks.numba_noise import compiled, fill_normal_pairs, fill_normals, threefry, unmanaged

BLOCK = 48


def _for_each_lane(arguments, loads, lines):
    """A function on flat arrays. Each loop has only a few of the `lines`, or LLVM would not vectorise it."""
    most = 12 if len(loads) <= 10 else 3
    loops = (loads + lines[first : first + most] for first in range(0, len(lines), most))
    body = "".join("\n        ".join(["\n    for n in range(BLOCK):", *loop]) for loop in loops)
    exec(f"def written({arguments}):{body}", scope := dict(globals()))
    return unmanaged(scope["written"])


@functools.cache
def _algebra(d):
    """The index, and the product V⁻¹x. Row `at[i, j]` of `inverse` has that element for each run."""
    rows, columns = np.triu_indices(d)
    at = np.zeros((d, d), int)
    at[rows, columns] = at[columns, rows] = range(len(rows))

    def terms(i, others):
        return " + ".join(f"inverse[{at[i, j] * BLOCK} + n] * x{j}" for j in others) or "f4(0)"

    loads = [f"x{i} = x[{i * BLOCK} + n]" for i in range(d)]
    mean = " + ".join(f"theta[{i * BLOCK} + n] * x{i}" for i in range(d))
    rows = [f"out[n] += x{i} * ({terms(i, [i])} + f4(2) * ({terms(i, range(i + 1, d))}))" for i in range(d)]
    index = ["out[n] = 0", *rows, f"out[n] = {mean} + np.sqrt(abs(out[n]))"]
    product = [f"out[{i * BLOCK} + n] = {terms(i, range(d))}" for i in range(d)]
    return (
        _for_each_lane("out, inverse, theta, x", loads, index),
        _for_each_lane("out, inverse, x", loads, product),
        at,
    )


@unmanaged
def _add_outer(triangle, vector, weights, d):
    place = 0
    for i in range(d):
        for j in range(i, d):
            for n in range(BLOCK):
                triangle[u8(place + n)] += weights[n] * vector[u8(i * BLOCK + n)] * vector[u8(j * BLOCK + n)]
            place += BLOCK


@unmanaged
def _dot(out, left, right, d):
    for n in range(BLOCK):
        out[n] = 0
    for i in range(d):
        for n in range(BLOCK):
            out[n] += left[u8(i * BLOCK + n)] * right[u8(i * BLOCK + n)]


@unmanaged
def _add_scaled(out, vector, weights, d):
    for i in range(d):
        for n in range(BLOCK):
            out[u8(i * BLOCK + n)] += weights[n] * vector[u8(i * BLOCK + n)]


@functools.cache
def _player(d, arms, shared, batched):
    (index, product, at), models = _algebra(d), 1 if shared else arms

    @compiled
    def play(table, labels, horizon, runs, times):
        regrets, identity = np.zeros(runs), np.zeros((d * (d + 1) // 2, BLOCK), f4)
        for i in range(d):
            identity[at[i, i]] = 1
        for first in range(0, runs, BLOCK):
            inverse, theta = np.empty((models, identity.size), f4), np.zeros((models, d * BLOCK), f4)
            inverse[:] = identity.ravel()
            gram, moment = inverse.copy(), theta.copy()
            shown, x, gain = np.empty((arms, d * BLOCK), f4), np.empty(d * BLOCK, f4), np.empty(d * BLOCK, f4)
            indices, best, top, paid, seen, one, two = [np.empty(BLOCK, f4) for _ in range(7)]
            (chosen, label, favoured), regret = np.zeros((3, BLOCK), i4), np.zeros(BLOCK, f4)
            for t in range(1, horizon + 1):
                if batched and (times == t).any():
                    for model, n in np.ndindex(models, BLOCK):
                        matrix = np.linalg.inv(gram[model, n::BLOCK][at.ravel()].reshape(d, d))
                        theta[model, n::BLOCK] = matrix @ moment[model, n::BLOCK].copy()
                        for i, j in np.ndindex(d, d):
                            inverse[model, at[i, j] * BLOCK + n] = matrix[i, j]
                if shared:
                    for arm in range(0, arms, 2):
                        for i in range(d):
                            pair = shown[arm, i * BLOCK :][:BLOCK], shown[arm + 1, i * BLOCK :][:BLOCK]
                            fill_normal_pairs(*pair, f4(d**-0.5), first, (t * arms + arm) * d + i)
                else:
                    for n in range(BLOCK):
                        words = threefry(u4(first + n), u4(t))
                        label[n], favoured[n] = i4(words[0] >> u4(1)), (i4(words[1] >> u4(8)) * arms) >> 24
                    for n in range(BLOCK):
                        row = (label[n] * len(table)) >> 31
                        label[n] = labels[row]
                        for i in range(d):
                            x[i * BLOCK + n] = table[row, i]
                best[:], top[:] = -np.inf, -np.inf
                for arm in range(arms):
                    index(indices, inverse[arm % models], theta[arm % models], shown[arm] if shared else x)
                    for n in range(BLOCK):
                        # With a model for each arm, the first batch is all ties.
                        is_best = (indices[n] > best[n]) | ((indices[n] == best[n]) & (arm <= favoured[n]))
                        chosen[n] = i4(arm) if is_best else chosen[n]
                        best[n] = indices[n] if is_best else best[n]
                        top[n] = max(top[n], shown[arm, n]) if shared else f4(1)
                if shared:  # θ is the first unit vector, so a mean is a first feature.
                    fill_normals(paid, first, t * arms * d + d)
                    for n in range(BLOCK):
                        for i in range(d):
                            x[i * BLOCK + n] = shown[u4(chosen[n]), i * BLOCK + n]
                for n in range(BLOCK):
                    mean = x[n] if shared else f4(chosen[n] == label[n])
                    regret[n] += top[n] - mean
                    paid[n] = mean + paid[n] if shared else mean
                for model in range(models):
                    for n in range(BLOCK):
                        seen[n] = f4(shared or chosen[n] == model)
                        one[n] = seen[n] * paid[n]
                    if batched:
                        _add_outer(gram[model], x, seen, d)
                        _add_scaled(moment[model], x, one, d)
                        continue
                    product(gain, inverse[model], x)
                    _dot(one, gain, x, d)
                    _dot(two, theta[model], x, d)
                    for n in range(BLOCK):
                        one[n] = -seen[n] / (f4(1) + one[n])
                        two[n] = (two[n] - paid[n]) * one[n]
                    _add_scaled(theta[model], gain, two, d)
                    _add_outer(inverse[model], gain, one, d)
            regrets[first : first + BLOCK] = regret
        return regrets

    return play


def on_a_table(table, labels, horizon, runs, times):
    """With a model for each arm. Without `times` it learns in every round."""
    play = _player(table.shape[1], labels.max() + 1, False, bool(times))
    return play(table.astype(np.float32), labels, horizon, runs, np.array(times, int))


def on_linear_arms(d, arms, horizon, runs, times):
    """With one model, and an even number of arms."""
    play = _player(d, arms, True, bool(times))
    return play(np.zeros((1, d), np.float32), np.zeros(1, int), horizon, runs, np.array(times, int))
