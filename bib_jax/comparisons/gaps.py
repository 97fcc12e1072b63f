"""Regret against the scale of the gaps: the curve whose peak is the worst case."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bib_jax.analysis.scoring import Scorer
from bib_jax.inputs import checks
from bib_jax.minimax.floor import check_has_floor, floor_under
from bib_jax.model.capabilities.baselines import FLOOR
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.statistics import standard_error
from bib_jax.simulation.costs import batch_bytes, check_memory
from bib_jax.simulation.experiment import Experiment, shared_budget
from bib_jax.simulation.progress import progress

if TYPE_CHECKING:
    import pandas as pd

_SCALES = 48


def regret_by_gap(
    environment: Environment,
    agent: Agent,
    schedules: Mapping[str, Any],
    *,
    horizon: int,
    scales: Any = None,
    runs: int = 256,
    seed: int = 0,
    floor: bool = False,
) -> "pd.DataFrame":
    """Expected regret as all the gaps between the arms are scaled together.

    Wide gaps are soon found, and narrow ones cost little, so the regret peaks in between. That peak is what
    `worst_case_regret` finds.

    Args:
        environment, agent, horizon, seed: as in `worst_case_regret`.
        schedules: by name, each as in `simulate`.
        scales: positive numbers; by default 48 on a log scale, from gaps too small to detect up to 1.
        runs: at each scale. All scales and schedules share their noise.
        floor: add the column `best_possible`, below which no schedule's peak can lie. It is computed for the
            longest of the schedules. It is refused where it does not bound this agent, or these scales.

    Returns:
        A row for each schedule and scale: `schedule`, `gap_scale`, `regret`, `stderr` and `runs`.
        `plots.gap_scales` draws it.

    Examples:
        >>> environment, agent = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full"), bib.FollowTheLeader()
        >>> table = bib.regret_by_gap(environment, agent, {"paper": bib.ClosedFormSchedule(3)}, horizon=10**6)
        >>> print(f"{table['regret'].max():.0f}")
        56
    """
    import pandas as pd

    checks.on_host("regret_by_gap", "expected_regret", environment, agent, schedules, horizon, scales, seed)
    if not (isinstance(schedules, Mapping) and schedules):
        checks.refuse("schedules", schedules, "a mapping from names to schedules")
    runs, seed = checks.runs(runs), checks.seed(seed)
    cases = {name: Experiment.of(environment, agent, one, horizon) for name, one in schedules.items()}
    budget = shared_budget(list(cases.values()))
    cases = {name: case.under(budget) for name, case in cases.items()}
    environment.scaled(1.0)  # It says why, if the gaps cannot be scaled.
    scorers = {name: Scorer(case.reviewed()) for name, case in cases.items()}
    has_own_scales = scales is not None
    if scales is None:
        scales = np.exp(np.linspace(min(one.log_scale_floor for one in scorers.values()), 0, _SCALES))
    if not len(scales := np.sort(checks.array("scales", scales, (1,), 0, above=True))):
        checks.refuse("scales", scales, "at least one number")
    for case in cases.values():
        check_memory("the scan", batch_bytes(case, runs, points=len(scales)), "ask for fewer runs or scales")
    widest = [
        dataclasses.replace(case, environment=environment.scaled(scales[-1])) for case in cases.values()
    ]
    least = _floor(widest, scales if has_own_scales else None) if checks.flag("floor", floor) else None
    tables = []
    with progress("Scanning", len(cases)) as work:
        for name, scorer in scorers.items():
            times = np.tile(scorer.experiment.times, (len(scales), 1))
            with work.part():
                regrets = scorer.curves(times, scales, runs, seed, np.array([scorer.horizon]))[..., 0]
            errors = 0.0 if scorer.exact else standard_error(regrets, axis=1)
            found = {"schedule": name, "gap_scale": scales, "regret": regrets.mean(axis=1), "stderr": errors}
            tables.append(pd.DataFrame(found | {"runs": None if scorer.exact else runs}))
    table = pd.concat(tables, ignore_index=True)
    return table if least is None else table.assign(**{FLOOR: least})


def _floor(cases: list[Experiment], own_scales: np.ndarray | None) -> float:
    """The best possible for the longest schedule. A scan that skips the hardest gap could peak below it."""
    for case in cases:
        check_has_floor(case)
    best = floor_under(max(cases, key=lambda case: len(case.times)))
    if own_scales is not None:
        hardest = best.gap_scale * own_scales[-1]
        if np.abs(np.log2(own_scales / hardest)).min() > 1:
            raise ValueError(
                f"the best possible is no floor for these scales, since they miss the hardest one, "
                f"{hardest:.2g}; add scales near that, or leave out `scales` or `floor`"
            )
    return best.regret
