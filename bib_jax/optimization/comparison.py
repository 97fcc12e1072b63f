"""Tables that set schedules, or numbers of retrainings, side by side."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bib_jax.analysis.cases import REGRETS, checked_case, padded
from bib_jax.analysis.scoring import Score, Scorer
from bib_jax.model import checks, grid
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.rules import ScheduleRule, unwrap_schedule
from bib_jax.numerics.statistics import standard_error
from bib_jax.optimization.optimize import is_scored_by_worst_case, optimize_cases
from bib_jax.optimization.result import OptimizedSchedule
from bib_jax.optimization.robust import ratio
from bib_jax.optimization.settings import Settings, checked_settings
from bib_jax.optimization.tasks import case_for, environments_of, given_parts
from bib_jax.schedules import STANDARD
from bib_jax.simulation.costs import batch_bytes, check_memory
from bib_jax.simulation.experiment import Experiment, planned_times, shared_budget
from bib_jax.simulation.progress import progress
from bib_jax.simulation.request import checked_checkpoints
from bib_jax.simulation.tiles import batch_key
from bib_jax.theory.models import has_closed_form
from bib_jax.theory.schedules import closed_form_times

if TYPE_CHECKING:
    import pandas as pd

_RANGE = ("largest_gap", "peak_at_end")


def compare(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizon: int,
    objective: Any = "worst_case",
    seed: int = 0,
    runs: int | None = None,
    schedules: Mapping[str, Any] | None = None,
    over: Mapping[str, Any] | None = None,
    checkpoints: Any = None,
    steps: int | None = None,
    starts: int | None = None,
    samples: int | None = None,
    tune: Mapping[str, tuple[float, float]] | None = None,
    schedule: Any = None,
    robust_to: Mapping[str, Any] | None = None,
    cost: float = 0.0,
) -> "pd.DataFrame":
    """Optimise a schedule, then score it beside the closed-form, uniform, geometric and earliest ones.

    All are scored by simulation, on shared runs that the optimiser never saw. `FollowTheLeader`
    is scored by its exact expectation. A warning says if the times make no difference, or if the scores are
    not of the objective that was optimised.

    Args:
        environment, agent, retrainings, horizon, objective: as in `optimize_schedule`.
        seed, runs: as in `worst_case_regret`.
        schedules: more schedules to score, by name.
        over: axes, as in `sweep`, over `environment`, `agent`, `horizon` and `retrainings`. Points of one
            structure are optimised together, under one compilation.
        checkpoints: as in `simulate`; adds the columns `checkpoints`, `curve` and `curve_stderr`.
        steps, starts, samples: the search's effort, as in `optimize_schedule`.
        tune, schedule: as in `optimize_schedule`. The other rows keep the numbers as given. Adds a column for
            each path, and the row `"given"` for a `schedule`.
        robust_to: as in `optimize_schedule`. Adds `ratios`, with one for each environment, and `worst_ratio`.
            The other columns are for the environment as given.
        cost: as in `optimize_schedule`. Adds the column `cost`, which `gain` and the ratios then include.

    Returns:
        A row per schedule and grid point: the axes, `schedule`, `times` (rounded up; none for a rule),
        `regret`, `stderr`, `gap_scale`, `gain` (the share of the baseline's regret saved), `objective`
        (what `regret` is: `"worst_case"` or `"instance"`), `method` (the engine, or `"exact"`), `runs`,
        `budget` and `baseline`. That is the closed form; or where a retraining does not improve the
        environment, so that there is none, the best plain schedule. A worst case also has `largest_gap` and
        `peak_at_end`.

    Examples:
        >>> environment = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full")
        >>> table = bib.compare(environment, bib.FollowTheLeader(), retrainings=3, horizon=10**6)
        >>> print(table[["schedule", "regret"]].head(2).round())
              schedule  regret
        0    optimized    45.0
        1  closed_form    56.0
    """
    import pandas as pd

    settings = checked_settings(objective, None, steps, starts, samples, tune, schedule, robust_to, cost)
    runs, seed = None if runs is None else checks.runs(runs), checks.seed(seed)
    own = ({} if schedule is None else {"given": schedule}) | _checked_schedules(schedules)
    base = {"environment": environment, "agent": agent, "retrainings": retrainings, "horizon": horizon}
    points, cases = grid.expand(base, over or {}), []
    _check_paths_differ(points[0], settings)
    for point in points:
        try:
            cases.append(case_for(**point.values, settings=settings))
            rivals = _entrants(cases[-1], own)
            _check_memory(cases[-1], len(points), 1 + len(rivals), objective, runs, checkpoints)
        except ValueError as error:
            raise grid.at_point(point, error) from None
    budget = shared_budget(cases)
    cases = [case.under(budget) for case in cases]

    optimized = optimize_cases(cases, settings, seed, runs)
    if objective not in REGRETS:
        warnings.warn(
            "`regret` and `gain` are not of the objective that was optimised, so the row 'optimized' need "
            "not be the best; the column `objective` says which regret they are",
            stacklevel=2,
        )
    rows = []
    with progress("Scoring", len(cases)) as work:
        for point, case, best in zip(points, cases, optimized, strict=True):
            with work.part():
                scored = _rows(case, best, own, settings, _Scoring(case, settings, runs, seed), checkpoints)
            rows += [point.cells() | row for row in scored]
    table = pd.DataFrame(rows)
    table.attrs["defaults"] = grid.defaults_in(points)
    return table


def value_of_retraining(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizon: int,
    objective: str = "worst_case",
    seed: int = 0,
    runs: int | None = None,
) -> "pd.DataFrame":
    """The best regret with 0, 1, …, `retrainings` retrainings, all under one budget.

    The budget is the environment's, or else `retrainings`. Regrets compare only under one budget, since
    the benchmark collects every increment in it.

    Args:
        environment, agent, retrainings, horizon, seed, runs: as in `compare`.
        objective: `"worst_case"` or `"instance"`.

    Returns:
        A row per count: `retrainings`, `times`, `regret`, `stderr`, `gap_scale`, and `saving`, the regret
        that the last retraining saved. A worst case also has `largest_gap` and `peak_at_end`.

    Examples:
        >>> environment = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full")
        >>> table = bib.value_of_retraining(environment, bib.FollowTheLeader(), retrainings=3, horizon=10**6)
        >>> table["regret"].round().tolist()
        [809.0, 82.0, 50.0, 45.0]
    """
    import pandas as pd

    settings = checked_settings(checks.choice("objective", objective, REGRETS))
    most = checked_case(environment, agent, retrainings, horizon, objective)
    cases = [
        dataclasses.replace(most, times=closed_form_times(most.problem, count))
        for count in range(len(most.times) + 1)
    ]
    results = optimize_cases(cases, settings, checks.seed(seed), None if runs is None else checks.runs(runs))
    table = pd.DataFrame(
        {"retrainings": len(one.times), "times": one.times.tolist()}
        | {
            name: getattr(one, name)
            for name in ("regret", "stderr", "gap_scale", *_RANGE * (objective == "worst_case"))
        }
        for one in results
    )
    return table.assign(saving=-table["regret"].diff())


def _checked_schedules(schedules: Any) -> dict[str, Any]:
    if schedules is not None and not isinstance(schedules, Mapping):
        checks.refuse("schedules", schedules, "a mapping from names to schedules")
    for name in schedules or {}:
        if not isinstance(name, str) or name in ("optimized", "given", *STANDARD):
            checks.refuse("a schedule's name", name, "text that differs from the built-in rows' names")
    return dict(schedules or {})


def _check_memory(
    case: Experiment, points: int, schedules: int, objective: Any, runs: int | None, checkpoints: Any
) -> None:
    rounds = len(checked_checkpoints(checkpoints, case.horizon))
    Scorer(case).check_memory(schedules, is_scored_by_worst_case(case, objective), runs, rounds)
    table = batch_bytes(case, schedules, rounds, points)
    check_memory("the table", table, "ask for fewer grid points or checkpoints")


def _check_paths_differ(point: grid.GridPoint, settings: Settings) -> None:
    for knob in settings.knobs:
        if knob.path in point.labels:
            raise ValueError(f"{knob.path!r} is both tuned and an axis; keep one")


def _entrants(
    case: Experiment,
    own: dict[str, Any],
    best: OptimizedSchedule | None = None,
    actual: Environment | None = None,
) -> dict[str, Experiment]:
    """Each row's experiment. Times are planned for the case's environment, and run in the `actual` one."""
    names = [name for name in STANDARD if name != "closed_form" or has_closed_form(case.problem)]
    schedules = {name: STANDARD[name](len(case.times)) for name in names} | own
    entrants = {}
    for name, schedule in (schedules if best is None else {"optimized": best} | schedules).items():
        rule = schedule if isinstance(schedule := unwrap_schedule(schedule), ScheduleRule) else None
        times = (
            np.full(rule.retrainings, np.inf)
            if rule
            else planned_times(schedule, case.environment, case.horizon)
        )
        if len(times) > case.budget:
            checks.refuse(f"the schedule {name!r}", times, f"within the budget of {case.budget} retrainings")
        agent = best.agent if best and name == "optimized" else case.agent
        spare = rule or padded(times, case.budget, case.horizon)
        environment = actual or case.environment
        if best and name == "optimized":
            tuned = {path: value for path, value in best.tuned.items() if path.startswith("environment.")}
            environment = grid.changed({"environment": environment}, tuned)["environment"]
        experiment = Experiment.of(environment, agent, spare, case.horizon)
        entrants[name] = dataclasses.replace(experiment, times=times, budget=case.budget)
    return entrants


class _Scoring:
    """Scores experiments on shared runs. Those of one structure go together."""

    def __init__(self, case: Experiment, settings: Settings, runs: int | None, seed: int) -> None:
        self.worst_case = is_scored_by_worst_case(case, settings.objective)
        self._price, self._runs, self._seed = settings.cost, runs, seed

    def scores(self, experiments: list[Experiment]) -> list[Score]:
        scores: dict[int, Score] = {}
        for group, scorer, times in self._groups(experiments):
            scores |= zip(group, scorer.score(times, self.worst_case, self._runs, self._seed), strict=True)
        return [scores[index] for index in range(len(experiments))]

    def curves(
        self, experiments: list[Experiment], scores: list[Score], rounds: np.ndarray
    ) -> list[dict[str, Any]]:
        """The columns that `checkpoints` adds."""
        columns = {}
        for group, scorer, times in self._groups(experiments):
            scales = np.array([scores[index].gap_scale for index in group])
            runs = self._runs or scorer.default_runs
            for index, curves in zip(
                group, scorer.curves(times, scales, runs, self._seed, rounds), strict=True
            ):
                errors = np.zeros(len(rounds)) if scorer.exact else standard_error(curves)
                columns[index] = {"checkpoints": rounds, "curve": curves.mean(axis=0), "curve_stderr": errors}
        return [columns[index] for index in range(len(experiments))]

    def _groups(self, experiments: list[Experiment]) -> Iterator[tuple[list[int], Scorer, np.ndarray]]:
        groups: dict[Any, list[int]] = {}
        for index, experiment in enumerate(experiments):
            groups.setdefault(batch_key(experiment.setup), []).append(index)
        for group in groups.values():
            members = [experiments[index] for index in group]
            scorer = Scorer(members[0], variants=members, price=self._price)
            times = np.array([padded(one.times, one.budget, one.horizon) for one in members])
            yield group, scorer.among([one.setup for one in members]), times


def _rows(
    case: Experiment,
    best: OptimizedSchedule,
    own: dict[str, Any],
    settings: Settings,
    scoring: _Scoring,
    checkpoints: Any,
) -> list[dict[str, Any]]:
    entrants = _entrants(case, own, best)
    scores = scoring.scores(list(entrants.values()))
    totals = [score.regret + score.cost for score in scores]
    standard = {name: total for name, total in zip(entrants, totals, strict=True) if name in STANDARD}
    against = "closed_form" if "closed_form" in standard else min(standard, key=standard.__getitem__)
    baseline = standard[against]
    given = {knob.path: knob.read(given_parts(case, settings)) for knob in settings.knobs}
    rows = [
        {
            "schedule": name,
            "times": [] if one.rule else one.setup.plan.due[: len(one.times)].tolist(),
            **(best.tuned if name == "optimized" else _kept(given, name)),
            "regret": score.regret,
            "stderr": score.stderr,
            **({"cost": score.cost} if settings.cost else {}),
            "gap_scale": score.gap_scale,
            "gain": 1 - total / baseline if baseline else 0.0 if total == 0 else -np.inf,
            "objective": "worst_case" if scoring.worst_case else "instance",
            "method": score.method,
            "baseline": against,
            "budget": case.budget,
            "runs": score.runs,
            **({name: getattr(score, name) for name in _RANGE} if scoring.worst_case else {}),
        }
        for (name, one), score, total in zip(entrants.items(), scores, totals, strict=True)
    ]
    if best.least is not None:
        environments = (point.values["environment"] for point in environments_of(case, settings))
        table = [scoring.scores(list(_entrants(case, own, best, one).values())) for one in environments]
        for row, column in zip(rows, zip(*table, strict=True), strict=True):
            ratios = ratio(np.array([score.regret + score.cost for score in column]), best.least)
            row |= {"ratios": ratios.tolist(), "worst_ratio": ratios.max()}
    if checkpoints is not None:
        rounds = np.union1d(checked_checkpoints(checkpoints, case.horizon), case.horizon)
        for row, columns in zip(rows, scoring.curves(list(entrants.values()), scores, rounds), strict=True):
            row |= columns
    return rows


def _kept(given: dict[str, Any], row: str) -> dict[str, Any]:
    """The tuned paths' values in a row that was not tuned. Another schedule lacks the schedule's."""
    return {
        path: value if row == "given" or not path.startswith("schedule.") else None
        for path, value in given.items()
    }
