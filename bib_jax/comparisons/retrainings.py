"""What each further retraining is worth."""

import dataclasses

import numpy as np
import pandas as pd

from bib_jax.analysis.cases import REGRETS, checked_case, default_times, objective_for
from bib_jax.inputs import checks
from bib_jax.model.capabilities import baselines
from bib_jax.model.protocols import Agent, Environment
from bib_jax.optimization.optimize import Optimization, warn_of_ties
from bib_jax.optimization.settings import checked_settings
from bib_jax.optimization.trials import warn_of_heavy_tail
from bib_jax.simulation.progress import each_part


def value_of_retraining(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizon: int,
    objective: str | None = None,
    seed: int = 0,
    runs: int | None = None,
) -> pd.DataFrame:
    """The best regret with 0, 1, …, `retrainings` retrainings, all under one budget.

    The budget is the environment's, or else `retrainings`. Regrets compare only under one budget, since
    the benchmark collects every increment in it.

    Args:
        environment, agent, retrainings, horizon, seed, runs: as in `compare`.
        objective: `"worst_case"` or `"instance"`; by default as in `optimize_schedule`.

    Returns:
        A row per count: `retrainings`, `times`, `regret`, `stderr`, `gap_scale`, `runs`, and `saving`, the
        regret that the last retraining saved. A worst case also has `largest_gap` and `peak_at_end`.

    Examples:
        >>> environment = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full")
        >>> table = bib.value_of_retraining(environment, bib.FollowTheLeader(), retrainings=3, horizon=10**6)
        >>> table["regret"].round().tolist()
        [809.0, 82.0, 50.0, 45.0]
    """
    checks.on_host("value_of_retraining", "expected_worst_case", environment, agent, horizon, seed)
    objective = checks.choice("objective", objective_for(objective, environment), REGRETS)
    settings = checked_settings(objective, runs=None if runs is None else checks.runs(runs))
    most = checked_case(environment, agent, retrainings, horizon, objective)
    cases = [
        dataclasses.replace(most, times=default_times(most, count)) for count in range(len(most.times) + 1)
    ]
    optimizations, seed = [Optimization(case, settings) for case in cases], checks.seed(seed)
    results, solutions = zip(
        *each_part("Optimising", lambda one: one.solved(seed), optimizations), strict=True
    )
    warn_of_ties([solution.tied for solution in solutions], tuned=False)
    warn_of_heavy_tail(
        next(filter(None, (solution.heavy_tail for solution in solutions)), None), stacklevel=3
    )
    names = ["regret", "stderr", "gap_scale", "runs"]
    if objective == "worst_case":
        names += ["largest_gap", "peak_at_end"]
    table = pd.DataFrame(
        {"retrainings": len(best.times), "times": best.times.tolist()}
        | {name: getattr(solution.scores[0], name) for name in names}
        for best, solution in zip(results, solutions, strict=True)
    )
    if not np.isnan(guessing := results[0].commonest_class_mistakes):
        table[baselines.COLUMN] = guessing
    return table.assign(saving=-table["regret"].diff())
