"""Numba loops for Bernoulli arms, in float32 with runs innermost: the strongest that we could write.

Each vectorises a round's usual path, and then goes back, a run at a time, to the few runs that need more.
"""

import math

import numba
import numpy as np
from numba import float32 as f4
from numba import int32 as i4
from numba import uint32 as u4

from benchmarks.numba_noise import (
    _SINE,
    _bits_of,
    _float_of,
    _minus_two_log,
    _polynomial,
    compiled,
    inlined,
    threefry,
)
from benchmarks.numba_vectors import BLOCK, _keep_larger, _regrets, _rows


@inlined
def _log(x):
    return f4(-0.5) * _minus_two_log(x, 0)


@inlined
def _uniform(word):
    return (f4(i4(word >> u4(9))) + f4(0.5)) * f4(2.0**-23)


@inlined
def _normal_pair(first, second):
    angle = f4(i4(second >> u4(8))) * f4(2.0**-24) - f4(0.5 - 2.0**-25)
    radius, other = np.sqrt(_minus_two_log(f4(i4(first >> u4(1))) + f4(0.5), 31)), f4(0.5) - abs(angle)
    cosine = radius * other * _polynomial(_SINE, other * other)
    return radius * angle * _polynomial(_SINE, angle * angle), -cosine if first & u4(1) else cosine


@inlined
def _bound(d, y):
    square = y * y
    return f4(0.75) * d * square * square / max(min(f4(1) + y, f4(1)), f4(1e-9))


@inlined
def _hazard(d, y):
    return 3.0 * d * (y - y * y / 2 + y * y * y / 3 - np.log1p(np.float64(y))) if y > -1 else np.inf


@inlined
def _gamma(d, y):
    return d * (f4(1) + y) * (f4(1) + y) * (f4(1) + y)


@compiled
def thompson(means, horizon, runs):
    """The library's own method: one exponential draw tests all of a round's gamma proposals."""
    arms, regrets, truth, first_d = len(means), np.zeros(runs), means.astype(f4), f4(2 / 3)
    for first in range(0, runs, BLOCK):
        da = _rows(arms, first_d)
        db = _rows(arms, first_d)
        ya = _rows(arms, 0)
        yb = _rows(arms, 0)
        bounds = _rows(arms, 0)
        ca, cb = _rows(arms, 1 / np.sqrt(6)), _rows(arms, 1 / np.sqrt(6))
        best = np.empty(BLOCK, f4)
        total = np.empty(BLOCK, f4)
        level = np.empty(BLOCK, f4)
        luck = np.empty(BLOCK, f4)
        chosen = np.zeros(BLOCK, i4)
        for t in range(1, horizon + 1):
            best[:], total[:] = -1, 0
            for arm in range(arms):
                for lane in range(BLOCK):
                    x, z = _normal_pair(*threefry(u4(first + lane), u4(t * (arms + 1) + arm + 1)))
                    ya[arm, lane], yb[arm, lane] = x * ca[arm, lane], z * cb[arm, lane]
                for lane in range(BLOCK):
                    bounds[arm, lane] = _bound(da[arm, lane], ya[arm, lane]) + _bound(
                        db[arm, lane], yb[arm, lane]
                    )
                for lane in range(BLOCK):
                    total[lane] += bounds[arm, lane]
            for lane in range(BLOCK):
                one, other = threefry(u4(first + lane), u4(t * (arms + 1)))
                level[lane], luck[lane] = -_log(_uniform(one)), _uniform(other)
            for lane in range(BLOCK):
                left = level[lane]
                for arm in range(arms if left < total[lane] else 0):
                    a, b = da[arm, lane], db[arm, lane]
                    while left < bounds[arm, lane] and left < _hazard(a, ya[arm, lane]) + _hazard(
                        b, yb[arm, lane]
                    ):
                        x, z = f4(np.random.randn()) * ca[arm, lane], f4(np.random.randn()) * cb[arm, lane]
                        ya[arm, lane], yb[arm, lane], bounds[arm, lane] = x, z, _bound(a, x) + _bound(b, z)
                        left = f4(np.random.exponential())
                    left = (
                        left - bounds[arm, lane] if left >= bounds[arm, lane] else f4(np.random.exponential())
                    )
            for arm in range(arms):
                for lane in range(BLOCK):
                    odds = _gamma(da[arm, lane], ya[arm, lane]) / _gamma(db[arm, lane], yb[arm, lane])
                    _keep_larger(best, chosen, lane, odds, arm)
            for lane in range(BLOCK):
                arm = u4(chosen[lane])
                won = f4(luck[lane] < truth[arm])
                a, b = da[arm, lane] + won, db[arm, lane] + (f4(1) - won)
                da[arm, lane], db[arm, lane] = a, b
                ca[arm, lane], cb[arm, lane] = f4(1) / np.sqrt(f4(9) * a), f4(1) / np.sqrt(f4(9) * b)
        regrets[first : first + BLOCK] = _regrets(means, da + db - 2 * first_d)
    return regrets


@inlined
def _fit(wins, losses):
    count = wins + losses
    return wins * _log(max(wins, f4(0.5)) / count) + losses * _log(max(losses, f4(0.5)) / count)


@numba.njit(fastmath=True, error_model="numpy")
def _index(wins, losses, level):
    """The library's own two Newton steps."""
    mean, allowed = np.float64(wins) / (wins + losses), np.float64(level) / (wins + losses)
    if losses == 0:
        return f4(1)
    root = np.sqrt(2 * allowed * mean / (1 - mean))
    u = allowed / (1 - mean) + root / (1 + 0.4 * root)
    for _ in range(2 * (wins > 0)):
        bonus = (1 - mean) * (1 - np.exp(-u))
        u -= ((1 - mean) * u - mean * np.log(1 + bonus / mean) - allowed) * (1 + mean / bonus)
    return f4(1 - (1 - mean) * np.exp(-u))


@compiled
def klucb(means, horizon, runs):
    """The last arm played leads. One Newton step from its last index gives its new one, against which the
    others are tested. A run solves from the start only if one passes, or if that step is long."""
    arms, regrets, truth = len(means), np.zeros(runs), means.astype(f4)
    for first in range(0, runs, BLOCK):
        wins, losses, fits = _rows(arms, 0), _rows(arms, 0), _rows(arms, 0)
        own_wins, own_losses, own_fit = np.zeros(BLOCK, f4), np.zeros(BLOCK, f4), np.zeros(BLOCK, f4)
        index, log_q, log_rest = np.full(BLOCK, f4(0.5)), np.empty(BLOCK, f4), np.empty(BLOCK, f4)
        leader, doubts, luck = np.zeros(BLOCK, i4), np.zeros(BLOCK, i4), np.empty(BLOCK, f4)
        for t in range(1, horizon + 1):
            level = f4(np.log(t))
            for lane in range(BLOCK):
                q, won, lost = index[lane], own_wins[lane], own_losses[lane]
                excess = own_fit[lane] - won * _log(q) - lost * _log(f4(1) - q) - level
                slope = lost / (f4(1) - q) - won / q
                new = q - excess / slope
                sure = (abs(excess) < f4(0.1) * level) & (slope > 0) & (new < f4(1))
                index[lane], doubts[lane] = new if sure else q, i4(not sure)
            for lane in range(BLOCK):
                log_q[lane], log_rest[lane] = _log(index[lane]), _log(f4(1) - index[lane])
            for lane in range(BLOCK):
                luck[lane] = _uniform(threefry(u4(first + lane), u4(t))[0])
            for arm in range(arms):
                for lane in range(BLOCK):
                    won, lost = wins[arm, lane], losses[arm, lane]
                    reaches = fits[arm, lane] - won * log_q[lane] - lost * log_rest[lane] <= level
                    reaches |= won >= index[lane] * (won + lost)
                    doubts[lane] = i4(doubts[lane] + i4(reaches & (leader[lane] != arm)))
            for lane in range(BLOCK):
                if t <= arms:
                    leader[lane] = t - 1
                elif doubts[lane]:
                    held = u4(leader[lane])
                    best = _index(wins[held, lane], losses[held, lane], level)
                    one, other = _log(best), _log(max(f4(1) - best, f4(1e-30)))
                    for arm in range(arms):
                        won, lost = wins[arm, lane], losses[arm, lane]
                        reaches = fits[arm, lane] - won * one - lost * other <= level or won >= best * (
                            won + lost
                        )
                        bound = _index(won, lost, level) if arm != held and reaches else f4(0)
                        if bound > best:
                            best, leader[lane] = bound, arm
                    index[lane] = min(best, f4(1 - 1e-7))
                arm = u4(leader[lane])
                won = f4(luck[lane] < truth[arm])
                wins[arm, lane] = own_wins[lane] = wins[arm, lane] + won
                losses[arm, lane] = own_losses[lane] = losses[arm, lane] + (f4(1) - won)
            for lane in range(BLOCK):
                own_fit[lane] = _fit(own_wins[lane], own_losses[lane])
            for lane in range(BLOCK):
                fits[u4(leader[lane]), lane] = own_fit[lane]
        regrets[first : first + BLOCK] = _regrets(means, wins + losses)
    return regrets


_EXPM1 = tuple(f4(1 / math.factorial(power)) for power in range(6, 0, -1))


@inlined
def _expm1(x):
    """For x between −20 and 8: a polynomial at x/16, which is then doubled four times."""
    small = f4(1 / 16) * x
    value = small * _polynomial(_EXPM1, small)
    for _ in range(4):
        value *= value + f4(2)
    return value


@inlined
def _least_rate(rate, rounds, level, least_tilt):
    """The library's own bound. The nearest power of two is read from a float's exponent."""
    level /= max(rounds, f4(1))
    best = np.sqrt(f4(4) * level / max(rate * (f4(1) - rate), f4(1e-12)))
    tilt = min(max(_float_of(u4(_bits_of(best) & u4(0x7F800000))), least_tilt), f4(8))
    return max(_expm1(tilt * rate - level) / _expm1(tilt), f4(0))


@compiled
def guard(means, horizon, runs):
    """UCB under a guard that knows arm 0's mean and allows a loss of 0.1. Means, widths and the sum of the
    lower bounds are cached, and both new bounds of a round are computed for all runs at once."""
    arms, regrets, truth = len(means), np.zeros(runs), means.astype(f4)
    halvings = np.ceil(np.log2(horizon) / 2)
    least_tilt, joint_level = f4(2 ** (3 - halvings)), f4(np.log(2 * (halvings + 1) * horizon))
    own_level = f4(joint_level + np.log(arms + 1))
    for first in range(0, runs, BLOCK):
        centres = ((1 + np.random.random((arms, BLOCK))) * 1e6).astype(f4)  # New arms come in a random order.
        roots, counts, wins, lower = _rows(arms, 0), _rows(arms, 0), _rows(arms, 0), _rows(arms, 0)
        best, width, luck, count, won, old, new, root, mean = _rows(9, 0)
        clock, off_default, reward, summed, explored = _rows(5, 0)
        chosen = np.zeros(BLOCK, i4)
        for t in range(1, horizon + 1):
            for lane in range(BLOCK):
                best[lane], width[lane] = -1, np.sqrt(f4(2) * _log(clock[lane] + f4(1)))
                luck[lane] = _uniform(threefry(u4(first + lane), u4(t))[0])
            for arm in range(arms):
                for lane in range(BLOCK):
                    _keep_larger(best, chosen, lane, centres[arm, lane] + width[lane] * roots[arm, lane], arm)
            allowed = f4(0.1 * t - 1 + 1e-4)
            for lane in range(BLOCK):
                arm = u4(chosen[lane])
                old[lane] = lower[arm, lane]
                spare = max(summed[lane], explored[lane]) + (allowed - off_default[lane]) * truth[0]
                is_free, success = f4(arm == 0 or spare + old[lane] >= 0), f4(luck[lane] < truth[arm])
                explores = is_free * f4(arm != 0)
                count[lane], won[lane] = counts[arm, lane] + is_free, wins[arm, lane] + is_free * success
                summed[lane] -= f4(arm != 0) * counts[arm, lane] * old[lane]
                clock[lane] += is_free
                off_default[lane] += explores
                reward[lane] += explores * success
            for lane in range(BLOCK):
                root[lane] = f4(1) / np.sqrt(max(count[lane], f4(1)))
                mean[lane] = won[lane] * root[lane] * root[lane]
                new[lane] = _least_rate(mean[lane], count[lane], own_level, least_tilt)
            for lane in range(BLOCK):
                rounds = off_default[lane]
                rate = reward[lane] / max(rounds, f4(1))
                explored[lane] = rounds * _least_rate(rate, rounds, joint_level, least_tilt)
            for lane in range(BLOCK):
                arm = u4(chosen[lane])
                if count[lane] > 0:
                    centres[arm, lane], roots[arm, lane], lower[arm, lane] = mean[lane], root[lane], new[lane]
                    counts[arm, lane], wins[arm, lane] = count[lane], won[lane]
                    summed[lane] += f4(arm != 0) * count[lane] * new[lane]
        counts[0] = f4(horizon) - off_default
        regrets[first : first + BLOCK] = _regrets(means, counts)
    return regrets
