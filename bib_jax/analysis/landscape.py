"""Regret over every schedule on a grid: brute force, for one or two retrainings."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from bib_jax.analysis.cases import REGRETS, checked_case, objective_for
from bib_jax.analysis.scoring import Scorer
from bib_jax.inputs import checks
from bib_jax.model.protocols import Agent, Environment
from bib_jax.simulation.progress import progress

if TYPE_CHECKING:
    import pandas as pd

_BLOCK = 32


def regret_landscape(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizon: int,
    objective: str | None = None,
    points: int = 24,
    runs: int = 64,
    seed: int = 0,
) -> "pd.DataFrame":
    """The regret of every schedule on a grid of times: brute force, for one or two retrainings.

    Args:
        environment, agent, horizon: as in `simulate`.
        retrainings: 1 or 2.
        objective: `"worst_case"` over gaps up to those given, or `"instance"`; by default as in
            `optimize_schedule`.
        points: how many rounds to try for each time, evenly spaced on a log scale.
        runs, seed: as in `worst_case_regret`.

    Returns:
        A row for each schedule: `time_1`, `time_2` if there is one, `regret`, `stderr`, `runs`, and for a
        worst case `largest_gap`. `plots.landscape` draws it.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> table = bib.regret_landscape(environment, agent, retrainings=1, horizon=10**6, points=4)
        >>> int(table.loc[table["regret"].idxmin(), "time_1"])
        10000
    """
    import pandas as pd

    checks.on_host("regret_landscape", "expected_worst_case", environment, agent, horizon, seed)
    objective = checks.choice("objective", objective_for(objective, environment), REGRETS)
    worst_case = objective == "worst_case"
    case = checked_case(
        environment, agent, checks.integer("retrainings", retrainings, 1, 2), horizon, objective
    )
    rounds = np.unique(np.geomspace(1, case.horizon, checks.integer("points", points, 2, 1000)).round())
    times = np.array(list(itertools.combinations_with_replacement(rounds, len(case.times))))
    scorer, runs, seed, scores = Scorer(case), checks.runs(runs), checks.seed(seed), []
    scorer.check_memory(min(len(times), _BLOCK), worst_case, runs)
    with progress("Scoring", len(times)) as work:
        for block in np.split(times, range(_BLOCK, len(times), _BLOCK)):
            with work.part(len(block)):
                scores += scorer.score(block, worst_case, runs, seed)
    columns = {f"time_{j}": column.astype(int) for j, column in enumerate(times.T, 1)}
    names = ["regret", "stderr", "runs", *["largest_gap"] * worst_case]
    return pd.DataFrame(columns | {name: [getattr(score, name) for score in scores] for name in names})
