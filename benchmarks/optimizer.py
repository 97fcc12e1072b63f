"""The optimiser's time, and its lead over a search without gradients."""

import contextlib
import functools

import numpy as np
from scipy import optimize

import bib_jax as bib
from benchmarks.measure import Goal, race, timed

ENVIRONMENT, AGENT, HORIZON = bib.ImprovableArms([1, 0, 0, 0, 0]), bib.SuccessiveElimination("tight"), 10**6
PATIENCE = 12
"""Nelder-Mead is given this many times as long as our search took, which settles a goal of 10."""
MARGINS = (0.2, 0.1, 0.05, 0.02)


def optimized(retrainings, **options):
    return lambda: bib.optimize_schedule(
        ENVIRONMENT, AGENT, retrainings=retrainings, horizon=HORIZON, **options
    )


def worst_case(times, runs=None):
    return bib.worst_case_regret(ENVIRONMENT, AGENT, times, horizon=HORIZON, runs=runs, seed=1).regret


def nelder_mead(retrainings, target, limit):
    """The seconds that it takes to come within each margin of `target`, for those that it reaches.

    It starts from the closed form, in log time, on a cheap worst case with fixed seeds. When its simplex has
    shrunk it starts again from its best point. The clock stops while a new best point is measured properly.
    """
    best = np.inf, np.log(bib.ClosedFormSchedule(retrainings).times(ENVIRONMENT, HORIZON))
    spent, reached = 0.0, {}

    def score(log_times):
        nonlocal best, spent
        if spent > limit or len(reached) == len(MARGINS):
            raise TimeoutError
        times = np.sort(np.exp(log_times).clip(1, HORIZON))
        seconds, regret = timed(lambda: worst_case(times, 32))
        spent += seconds
        if regret < best[0]:
            best, measured = (regret, log_times.copy()), worst_case(times)
            reached.update(
                {one: spent for one in MARGINS if one not in reached and measured <= (1 + one) * target}
            )
        return regret

    worst_case(np.exp(best[1]), 32)  # Compiles.
    with contextlib.suppress(TimeoutError):
        while True:
            simplex = np.vstack([best[1], best[1] + np.eye(retrainings)])
            options = {"initial_simplex": simplex, "adaptive": True, "xatol": 0.05, "fatol": np.inf}
            optimize.minimize(score, best[1], method="Nelder-Mead", options=options)
    return reached


def against_nelder_mead(retrainings):
    _, seconds, result = race({0: optimized(retrainings, runs=0, starts=2)}, 1)[0]
    target = worst_case(result.times)
    limit = PATIENCE * seconds
    reached = nelder_mead(retrainings, target, limit)
    rows = [Goal(f"seconds to optimise M = {retrainings} times", seconds, at_most=10)]
    for margin in MARGINS:
        what = (
            f"Nelder-Mead's time to come within {margin:.0%} of our regret ÷ our time, for M = {retrainings}"
        )
        if margin in reached:
            rows.append(Goal(what, reached[margin] / seconds, 10))
        else:
            rows.append(Goal(f"{what}, is more than", PATIENCE, 10))
    return rows


def tenfold_retrainings():
    """Time should grow no faster than the number of epochs. Short searches do, since all steps cost alike."""
    full = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full")
    for environment, agent, repeats in ((ENVIRONMENT, AGENT, 1), (full, bib.FollowTheLeader(), 3)):
        search = functools.partial(
            bib.optimize_schedule, environment, agent, horizon=HORIZON, steps=4, runs=0
        )
        times = race({count: functools.partial(search, retrainings=count) for count in (30, 300)}, repeats)
        what = f"time to optimise M = 300 ÷ time for M = 30, for `{type(agent).__name__}`"
        yield Goal(what, times[300][1] / times[30][1], at_most=10)


def rows():
    first, seconds, _ = race({3: optimized(3)}, 2)[3]
    yield Goal("seconds to optimise M = 3 times, with compiling and the final measurement", first, at_most=10)
    yield Goal("seconds to optimise M = 3 times, with the final measurement", seconds, at_most=10)
    yield from against_nelder_mead(10)
    yield from tenfold_retrainings()
