"""What each further retraining is worth."""

import dataclasses

import numpy as np
import pandas as pd

from bib_jax.analysis.cases import REGRETS, checked_case, default_times, objective_for
from bib_jax.inputs import checks
from bib_jax.model.capabilities import baselines
from bib_jax.model.protocols import Agent, Environment
from bib_jax.optimization.optimize import Question, warn_of_ties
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
    settings = checked_settings(objective)
    most = checked_case(environment, agent, retrainings, horizon, objective)
    cases = [
        dataclasses.replace(most, times=default_times(most, count)) for count in range(len(most.times) + 1)
    ]
    runs, seed = None if runs is None else checks.runs(runs), checks.seed(seed)
    questions = [Question(case, settings, runs) for case in cases]
    results = each_part("Optimising", lambda question: question.answer(seed), questions)
    verdicts = [question.verdict for question in questions]
    warn_of_ties([verdict.winner.tied for verdict in verdicts], tuned=False)
    warn_of_heavy_tail(next(filter(None, (verdict.heavy_tail for verdict in verdicts)), None), stacklevel=3)
    names = ["regret", "stderr", "gap_scale", "runs"]
    names += ["largest_gap", "peak_at_end"] * (objective == "worst_case")
    table = pd.DataFrame(
        {"retrainings": len(best.times), "times": best.times.tolist()}
        | {name: getattr(verdict.scores[0], name) for name in names}
        for best, verdict in zip(results, verdicts, strict=True)
    )
    if not np.isnan(guessing := results[0].commonest_class_mistakes):
        table[baselines.COLUMN] = guessing
    return table.assign(saving=-table["regret"].diff())
