"""Regret over every schedule on a grid: brute force, for one or two retrainings."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from bib_jax.core import checks
from bib_jax.core.progress import progress
from bib_jax.core.protocols import Agent, Environment
from bib_jax.optimization.objectives import REGRETS
from bib_jax.optimization.optimize import checked_case
from bib_jax.optimization.scoring import Scorer

if TYPE_CHECKING:
    import pandas as pd


def regret_landscape(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizon: int,
    objective: str = "worst_case",
    points: int = 24,
    runs: int = 64,
    seed: int = 0,
) -> "pd.DataFrame":
    """Score, as `compare` does, every ordered schedule drawn from `points` log-spaced rounds.

    `retrainings` is 1 or 2, and `objective` is `"worst_case"` or `"instance"`. The table has a row per
    schedule, with `time_1`, `time_2` if there is one, `regret` and `stderr`; `plots.landscape` draws it.
    """
    import pandas as pd

    worst_case = checks.choice("objective", objective, REGRETS) == "worst_case"
    case = checked_case(
        environment, agent, checks.integer("retrainings", retrainings, 1, 2), horizon, objective
    )
    rounds = np.unique(np.geomspace(1, case.horizon, checks.integer("points", points, 2, 1000)).round())
    times = np.array(list(itertools.combinations_with_replacement(rounds, case.retrainings)))
    scorer, runs, seed, scores = Scorer(case.setup, case.horizon), checks.runs(runs), checks.seed(seed), []
    with progress("Scoring") as report:
        for first in range(0, len(times), 32):
            scores += scorer.score(times[first : first + 32], worst_case, runs, seed)
            report(len(scores) / len(times))
    columns = {f"time_{j}": column.astype(int) for j, column in enumerate(times.T, 1)}
    return pd.DataFrame(columns | {name: [getattr(s, name) for s in scores] for name in ("regret", "stderr")})
