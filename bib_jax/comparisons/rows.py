"""One point of a comparison: optimise its schedule, and score that beside the others."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bib_jax.analysis.cases import padded, plain_times
from bib_jax.analysis.score import Score
from bib_jax.analysis.scoring import Scorer
from bib_jax.inputs import checks
from bib_jax.minimax.floor import check_has_floor, floor_under
from bib_jax.model.capabilities.baselines import FLOOR
from bib_jax.model.protocols import Environment
from bib_jax.model.rules import ScheduleRule, unwrap_schedule
from bib_jax.numerics.statistics import standard_error
from bib_jax.optimization.candidates import on_period
from bib_jax.optimization.optimize import Optimization
from bib_jax.optimization.robust import ratio
from bib_jax.optimization.settings import SearchSettings
from bib_jax.optimization.worst_case import LEAST_VALUE
from bib_jax.schedules import ClosedFormSchedule
from bib_jax.simulation import grid
from bib_jax.simulation.costs import batch_bytes, check_memory
from bib_jax.simulation.experiment import Experiment, planned_times
from bib_jax.simulation.progress import progress
from bib_jax.simulation.request import checked_checkpoints
from bib_jax.simulation.tiles import batch_key
from bib_jax.theory.models import has_closed_form

_SEARCH_SHARE = 0.7
"""Roughly, of a point's time."""


class Comparison(NamedTuple):
    """The arguments of `compare` that are the same at every point. `own` has the caller's schedules."""

    settings: SearchSettings
    own: dict[str, Any]
    seed: int
    checkpoints: Any
    floor: bool = False

    def check(self, case: Experiment, points: int) -> None:
        """Refuse a case that cannot be compared, or whose table would not fit beside the other points'."""
        Optimization(case, self.settings)
        if self.floor:
            self._check_floor(case)
        schedules = 1 + len(self.entrants(case))
        rounds = len(checked_checkpoints(self.checkpoints, case.horizon))
        Scorer(case).check_memory(schedules, self._is_worst_case(case), self.settings.runs, rounds)
        size = batch_bytes(case, schedules, rounds, points)
        check_memory("the table", size, "ask for fewer grid points or checkpoints")

    def rows(self, case: Experiment) -> list[dict[str, Any]]:
        """One for each schedule."""
        optimization = Optimization(case, self.settings)
        with progress("Comparing") as work:
            with work.part(_SEARCH_SHARE):
                best, solution = optimization.solved(self.seed)
            with work.part(1 - _SEARCH_SHARE):
                entrants = self.entrants(case, best, best.tuned)
                scores = dict(zip(entrants, self._scores(entrants), strict=True))
        plain = [name for name in scores if name != "optimized" and name not in self.own]
        baseline = min(plain, key=lambda name: (name != "closed_form", _total(scores[name])))
        given = {path: grid.read(solution.task.given, path) for path in best.tuned}
        search = {
            "converged": best.converged,
            "tied": solution.tied,
            "heavy_tail": best.heavy_tail,
        }
        rows = [
            {"schedule": name, "times": [] if one.rule else one.setup.plan.due[: len(one.times)].tolist()}
            | {"tuned": json.dumps(best.tuned if name == "optimized" else _kept(given, name), default=float)}
            | self._figures(case, scores[name])
            | _gain(scores[name], scores[baseline])
            | {"baseline": baseline, "budget": case.budget}
            | search
            for name, one in entrants.items()
        ]
        if best.least is not None:
            table = [
                self._scores(self.entrants(case, best, best.tuned, one.environment))
                for _, one in optimization.robust
            ]
            for row, column in zip(rows, zip(*table, strict=True), strict=True):
                ratios = ratio(np.array(list(map(_total, column))), best.least)
                error = column[ratios.argmax()].total_stderr / (best.least[ratios.argmax()] + LEAST_VALUE)
                row |= {"ratios": ratios.tolist(), "worst_ratio": ratios.max(), "worst_ratio_stderr": error}
        if self.checkpoints is not None:
            rounds = np.union1d(checked_checkpoints(self.checkpoints, case.horizon), case.horizon)
            self._add_curves(rows, entrants, rounds)
        if self.floor:
            rows.append(self._floor_row(case, rows[0], scores[baseline]))
        return rows

    def _check_floor(self, case: Experiment) -> None:
        settings = self.settings
        tunes_environment = any(path.startswith("environment.") for path in settings.tune)
        if not self._is_worst_case(case) or settings.cost or settings.robust_to or tunes_environment:
            raise ValueError(
                "the best possible is a floor only under the worst-case regret in one environment, so "
                "`floor` cannot go with another objective, a `cost`, `robust_to` or a tuned environment"
            )
        for entrant in self.entrants(case).values():
            check_has_floor(entrant)

    def _floor_row(self, case: Experiment, optimized: dict[str, Any], baseline: Score) -> dict[str, Any]:
        best, shared = floor_under(case), ("baseline", "budget", "converged", "tied", "heavy_tail")
        score = Score(
            best.regret, best.error, best.gap_scale, "computed", largest_gap=optimized["largest_gap"]
        )
        untuned = json.dumps(dict.fromkeys(json.loads(optimized["tuned"])))
        return (
            {"schedule": FLOOR, "times": best.times.tolist(), "tuned": untuned}
            | self._figures(case, score)
            | _gain(score, baseline)
            | {name: optimized[name] for name in shared}
        )

    def _is_worst_case(self, case: Experiment) -> bool:
        return self.settings.is_worst_case(case.environment)

    def _figures(self, case: Experiment, score: Score) -> dict[str, Any]:
        names, worst_case = ["regret", "stderr", "gap_scale", "method", "runs"], self._is_worst_case(case)
        if self.settings.cost:
            names.append("cost")
        if worst_case:
            names += ["largest_gap", "peak_at_end"]
        objective = "worst_case" if worst_case else "instance"
        figures = {name: getattr(score, name) for name in names} | {"objective": objective}
        if "cost" in figures:
            figures |= {"regret_plus_cost": _total(score), "regret_plus_cost_stderr": score.total_stderr}
        return figures

    def entrants(
        self,
        case: Experiment,
        optimized: Any = None,
        tuned: dict[str, Any] | None = None,
        actual: Environment | None = None,
    ) -> dict[str, Experiment]:
        """Each row's experiment, with a row for the `optimized` schedule and its `tuned` numbers, if given.
        Times are planned for the case, and run in the `actual` environment."""
        schedules: dict[str, Any] = {} if optimized is None else {"optimized": optimized}
        if has_closed_form(case.problem):
            schedules["closed_form"] = ClosedFormSchedule(len(case.times))
        schedules |= plain_times(case, len(case.times))
        if taken := self.own.keys() & {"optimized", "closed_form", FLOOR, *schedules}:
            checks.refuse("a schedule's name", min(taken), "text that differs from the built-in rows' names")
        entrants = {}
        for name, schedule in (schedules | self.own).items():
            rule = schedule if isinstance(schedule := unwrap_schedule(schedule), ScheduleRule) else None
            times = (
                np.full(rule.retrainings, np.inf)
                if rule
                else planned_times(schedule, case.environment, case.horizon)
            )
            if len(times) > case.budget:
                checks.refuse(
                    f"the schedule {name!r}", times, f"within the budget of {case.budget} retrainings"
                )
            if (period := self.settings.period) and rule:
                raise ValueError(
                    f"the schedule {name!r} picks its times during a run, so it cannot keep to a `period`"
                )
            times = on_period(times, period, case.horizon) if period else times
            parts = {"environment": actual or case.environment, "agent": case.agent}
            if tuned and name == "optimized":
                own = {path: value for path, value in tuned.items() if path.split(".")[0] in parts}
                parts = grid.changed(parts, own)
            planned = rule or padded(times, case.budget, case.horizon)
            experiment = Experiment.of(parts["environment"], parts["agent"], planned, case.horizon)
            entrants[name] = dataclasses.replace(experiment, times=times, budget=case.budget)
        return entrants

    def groups(self, entrants: dict[str, Experiment]) -> Iterator[tuple[list[int], Scorer, np.ndarray]]:
        """The rows of each structure, with a scorer for them and their times."""
        groups: dict[Any, list[int]] = {}
        experiments = list(entrants.values())
        for index, experiment in enumerate(experiments):
            groups.setdefault(batch_key(experiment.setup_for_any_times), []).append(index)
        for group in groups.values():
            members = [experiments[index] for index in group]
            scorer = Scorer(members[0], variants=members, price=self.settings.cost)
            times = np.array([padded(one.times, one.budget, one.horizon) for one in members])
            yield group, scorer.among(members), times

    def _scores(self, entrants: dict[str, Experiment]) -> list[Score]:
        """On shared runs."""
        scores: dict[int, Score] = {}
        for group, scorer, times in self.groups(entrants):
            worst_case = self._is_worst_case(scorer.experiment)
            scores |= zip(group, scorer.score(times, worst_case, self.settings.runs, self.seed), strict=True)
        return [scores[index] for index in range(len(entrants))]

    def _add_curves(
        self, rows: list[dict[str, Any]], entrants: dict[str, Experiment], rounds: np.ndarray
    ) -> None:
        for group, scorer, times in self.groups(entrants):
            scales = np.array([rows[index]["gap_scale"] for index in group])
            curves = scorer.curves(
                times, scales, self.settings.runs or scorer.default_runs, self.seed, rounds
            )
            for index, runs in zip(group, curves, strict=True):
                errors = np.zeros(len(rounds)) if scorer.exact else standard_error(runs)
                rows[index] |= {"checkpoints": rounds, "curve": runs.mean(axis=0), "curve_stderr": errors}


def _total(score: Score) -> float:
    return score.regret + score.cost


def _gain(score: Score, baseline: Score) -> dict[str, float]:
    """The errors are taken to be independent, which on shared runs overstates that of the gain."""
    if score is baseline or not _total(baseline):
        return {"gain": -np.inf if _total(score) > _total(baseline) else 0.0, "gain_stderr": 0.0}
    share = _total(score) / _total(baseline)
    return {
        "gain": 1 - share,
        "gain_stderr": np.hypot(score.total_stderr, share * baseline.total_stderr) / abs(_total(baseline)),
    }


def _kept(given: dict[str, Any], row: str) -> dict[str, Any]:
    """The tuned paths' values in a row that was not tuned. Another schedule lacks the schedule's."""
    return {
        path: value if row == "given" or not path.startswith("schedule.") else None
        for path, value in given.items()
    }
