"""The worst case of one schedule, over the scale of the gaps."""

from typing import Any

import numpy as np

from bib_jax.analysis.score import Score
from bib_jax.analysis.scoring import Scorer
from bib_jax.inputs import checks
from bib_jax.model.protocols import Agent, Environment
from bib_jax.simulation.experiment import Experiment


def worst_case_regret(
    environment: Environment,
    agent: Agent,
    schedule: Any = None,
    *,
    horizon: int,
    runs: int | None = None,
    seed: int = 0,
    engine: str = "auto",
) -> Score:
    """The largest expected regret over gaps up to those given: the gaps scale · Δ, for scale in (0, 1].

    Arm 0's mean is held fixed. Wider gaps may cost more; to include them, pass `environment.scaled(10)`.
    It searches for the worst scale, and measures there on fresh runs: 3 to 9 times `runs` simulations,
    and more if it meets a very costly run. An agent with an exact relaxation, such as `FollowTheLeader`, is
    scored by that, unless an engine is named.

    Args:
        environment: the bandit, with fixed means.
        agent: any agent.
        schedule: a `Schedule`, a sequence of times, an optimiser's result, or None.
        horizon: rounds per run.
        runs: for the final measurement; by default 512 when stepping, and when leaping 1,000 times the
            agent's `sample_factor`.
        seed: an integer below 2⁶⁴.
        engine: as in `simulate`.

    Returns:
        A record with `regret`, the worst `gap_scale`, and the `method` used. Its standard error `stderr`
        includes the doubt about where the peak lies. The range of gaps ends at `largest_gap`, and
        `peak_at_end` says that regret there is within 5% of the worst.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> worst = bib.worst_case_regret(environment, agent, bib.ClosedFormSchedule(3), horizon=10**6)
        >>> print(f"{worst.regret:.1f} {worst.method}")
        56.4 exact
    """
    checks.on_host("worst_case_regret", "expected_worst_case", environment, agent, schedule, horizon, seed)
    runs, seed = None if runs is None else checks.runs(runs), checks.seed(seed)
    experiment = Experiment.of(environment, agent, schedule, horizon)
    scorer = worst_case_scorer(experiment, runs, engine)
    return scorer.score(np.array([experiment.times]), True, runs, seed)[0]


def worst_case_scorer(experiment: Experiment, runs: int | None, engine: str = "auto") -> Scorer:
    """A scorer that has been checked to manage this experiment's worst case."""
    experiment.environment.scaled(1.0)  # It says why, if the gaps cannot be scaled.
    scorer = Scorer(experiment.reviewed(), engine)
    scorer.check_memory(1, True, runs)
    return scorer
