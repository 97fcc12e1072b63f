"""Scoring a stored comparison's schedules again, to see whether they come out the same."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bib_jax.analysis.expected import RelaxedRegret
from bib_jax.analysis.worst_scale import WorstScale
from bib_jax.backends.retracing import Trace, has_users_code
from bib_jax.comparisons.rows import Comparison
from bib_jax.model.capabilities.baselines import FLOOR
from bib_jax.model.capabilities.relaxing import why_no_relaxation
from bib_jax.numerics.precision import standard_promotion
from bib_jax.numerics.trees import replace
from bib_jax.optimization.robust import robust_cases
from bib_jax.simulation import grid
from bib_jax.simulation.choice import resolve_engine
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.request import Request
from bib_jax.simulation.tiles import Layout
from bib_jax.sweeps.chunks import Workers
from bib_jax.sweeps.contents import Point
from bib_jax.sweeps.queue import Codes, structure_of
from bib_jax.sweeps.store import first_rows

_SLACK = 0.25
"""Of a standard error: what a few runs that round a near tie the other way may move a mean by."""


class ComparisonMaker:
    """The `Maker` of a comparison."""

    def __init__(self, comparison: Comparison, workers: Workers, folder: Path) -> None:
        self._comparison, self._workers, self._folder, self._codes = (
            comparison,
            workers,
            folder,
            Codes(workers),
        )
        self._experiments: dict[str, list[Experiment]] = {}
        self._formulas: dict[Any, Trace | None] = {}

    def experiments(self, point: Point) -> Sequence[Experiment]:
        if point.id not in self._experiments:
            robust = [one for _, one in robust_cases(point.experiment, self._comparison.settings)]
            self._experiments[point.id] = [*self._comparison.entrants(point.experiment).values(), *robust]
        return self._experiments[point.id]

    def functions(self) -> Sequence[Any]:
        return [self._comparison.settings.objective, *self._comparison.own.values()]

    def traces(self, point: Point) -> Sequence[tuple[Any, Trace | None]]:
        case, objective = point.experiment, self._comparison.settings.objective
        if (structure := (structure_of(case.setup), len(case.times))) not in self._formulas:
            self._formulas[structure] = self._workers.ask(_formula_trace, case, objective)
        runs = (self._codes.keyed(one, resolve_engine(Request(), [one])) for one in self.experiments(point))
        return [(structure, self._formulas[structure]), *runs]

    def differing(self, points: list[Point]) -> set[str]:
        by_id = {point.id: point for point in points}
        table, _ = first_rows(self._folder, list(by_id), 1)
        return {
            row["point"]
            for row in (table.to_pylist() if table else ())
            if self._workers.ask(_differs, self._comparison, by_id[row["point"]].experiment, row["schedules"])
        }


def _formula_trace(case: Experiment, objective: Any) -> Trace | None:
    """Of what the search descends, if that is a formula with a user's code in it."""
    layout, *leaves = Layout.split(case.setup)

    def formula(leaves: list[Any], times: Any, horizon: Any) -> Any:
        if callable(objective):
            return objective(times)
        setup = layout.join(*leaves)
        return RelaxedRegret.of(setup.environment, setup.agent, case.budget, horizon, jax.random.key(0), 1)(
            times
        )

    relaxes = not why_no_relaxation(case.environment, case.agent, case.problem)
    if not (callable(objective) or (relaxes and has_users_code(case.setup))):
        return None
    with jax.enable_x64(True), standard_promotion():
        return Trace.of(jax.jit(formula).trace(leaves, np.ones(len(case.times)), np.float64(1)))


def _differs(comparison: Comparison, case: Experiment, stored: list[dict[str, Any]]) -> bool:
    """The two back ends round differently, so the distance between them shows what rounding alone can do."""
    rows = {row["schedule"]: row for row in stored if row["schedule"] != FLOOR}
    tuned, optimized = json.loads(rows["optimized"]["tuned"]), rows["optimized"]["times"]
    if comparison.settings.schedule is not None:
        own = {path: value for path, value in tuned.items() if path.startswith("schedule.")}
        optimized = grid.changed({"schedule": comparison.settings.schedule}, own)["schedule"]
    entrants = comparison.entrants(case, optimized, tuned)
    if entrants.keys() != rows.keys():
        return True
    scales = [rows[name]["gap_scale"] for name in entrants]

    def regrets(backend: str) -> np.ndarray:
        found = np.zeros(len(entrants))
        for group, scorer, times in comparison.groups(entrants):
            scorer = replace(scorer, request=dataclasses.replace(scorer.request, backend=backend))
            worst = [WorstScale(np.log(scales[index])) for index in group]
            scores = scorer.measured(
                times, worst, comparison.settings.runs or scorer.default_runs, comparison.seed
            )
            found[group] = [score.regret for score in scores]
        return found

    before, errors = (np.array([rows[name][column] for name in entrants]) for column in ("regret", "stderr"))
    distances = np.abs((now := regrets("auto")) - before) - 1e-5 * np.abs(before) - _SLACK * errors
    return bool((distances > 0).any() and (distances > 4 * np.abs(now - regrets("xla"))).any())
