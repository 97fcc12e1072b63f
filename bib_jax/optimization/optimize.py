"""Finding the best retraining times, and the best values of other numbers."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from bib_jax.analysis.cases import objective_for
from bib_jax.analysis.score import Score
from bib_jax.analysis.scoring import Scorer
from bib_jax.inputs import checks
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.precision import standard_promotion
from bib_jax.optimization.choice import estimator_for, method_for
from bib_jax.optimization.race import extra_runs, finalists, judge
from bib_jax.optimization.result import OptimizedSchedule
from bib_jax.optimization.robust import ratio, robust_cases
from bib_jax.optimization.search import search, value_of
from bib_jax.optimization.settings import SearchSettings, checked_settings
from bib_jax.optimization.solution import Solution
from bib_jax.optimization.tasks import Task, case_for
from bib_jax.optimization.trials import check_trial_memory, trial, warn_of_heavy_tail
from bib_jax.optimization.tuning import values_at
from bib_jax.simulation.costs import check_memory
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.progress import each_part, progress
from bib_jax.simulation.streams import derived_seed

_SEARCH, _SELECTION = 3, 4
_STEPPED_ROUNDS = 10**6
_JUDGING_COST = 0.3
"""Roughly, as a share of a search."""


def optimize_schedule(
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizon: int,
    objective: Any = None,
    seed: int = 0,
    optimizer: Any = None,
    steps: int | None = None,
    starts: int | None = None,
    samples: int | None = None,
    runs: int | None = None,
    tune: Mapping[str, tuple[float, float]] | None = None,
    schedule: Any = None,
    robust_to: Mapping[str, Any] | None = None,
    cost: float = 0.0,
    metric: Any = None,
    metrics: Mapping[str, Any] | None = None,
    period: int | None = None,
) -> OptimizedSchedule:
    """The retraining times, and any other numbers, that minimise an objective.

    From several starts it descends `expected_regret`, if the agent has one, or else `smoothed_regret`.
    If retrainings are costly, as with a `Network`, it fits a smooth surface to a few thousand runs instead.
    Its answer is then judged on many new runs, against the closed form and the numbers as given,
    and the best is returned. A warning says if a few runs carry much of the mean, or if the times make no
    difference.

    Args:
        environment: the bandit.
        agent: any agent.
        retrainings: how many times to find; with a `cost`, the most.
        horizon: rounds per run.
        objective: `"worst_case"` over gaps up to those given; `"instance"`, or the mean over a prior;
            `"bound"`, see `theory.bound_objective`; or a JAX function from the times to a scalar. By default
            the worst case where there are gaps to scale, and otherwise the instance.
        seed: an integer below 2⁶⁴. The optimiser's runs differ from those of `simulate` with this seed.
        optimizer: any optax optimiser; by default Adam with a cosine decay.
        steps: of descent; by default 120, or 60 for an allocator's times, or 40 when smoothing.
            On a surface they are its 12 stages.
        starts: by default 6, or 2 for an allocator and when smoothing. The closed form is always one.
        samples: the runs or draws behind each value of the objective. A search that tunes by smoothing goes
            on with 3 and then 9 times as many, until its answer is stable.
        runs: for the final measurement, as in `worst_case_regret`; 0 skips it, and the judging too. A
            simulated search is judged on up to 4 times as many at each gap scale, or 32 times with `tune`.
        tune: bounds for numbers of the agent, the environment or `schedule`, by their paths as in `sweep`.
            They are chosen together with the times, or alone with `retrainings=0`. A path may name a vector,
            or one element, as in `"agent.efforts[0]"`. A field that is annotated `int` stays whole.
        schedule: a schedule or a rule to follow, in place of finding times. It needs `tune`.
        robust_to: axes over the environment, as in `sweep`. The objective becomes the largest ratio, over
            those environments, to the best that can be had in each.
        cost: the price of a retraining, in units of regret. The search then also chooses how many. The
            benchmark keeps the whole budget, and the result carries it.
        metric: what to minimise in place of regret, by simulation: a `Metric`, a function of the run, or the
            name of one, such as `"stop_round"`.
        metrics: as in `simulate`, for `metric` to name.
        period: allow a retraining only in the rounds 1, 1 + period, 1 + 2 period, and so on. Give the rounds
            in a day, and the times are starts of days.

    Examples:
        >>> environment = bib.ImprovableArms([1, 0, 0, 0, 0], feedback="full")
        >>> best = bib.optimize_schedule(environment, bib.FollowTheLeader(), retrainings=3, horizon=10**6)
        >>> print(f"{best.regret:.0f}")  # The closed form has 56.
        45
        >>> len(bib.optimize_schedule(environment, best.agent, retrainings=3, horizon=10**6, cost=10).times)
        2
    """
    checks.on_host(
        "optimize_schedule", "expected_worst_case or expected_regret", environment, agent, horizon, seed
    )
    settings = checked_settings(
        objective_for(objective, environment),
        optimizer=optimizer,
        steps=steps,
        starts=starts,
        samples=samples,
        runs=runs,
        tune=tune,
        schedule=schedule,
        robust_to=robust_to,
        cost=cost,
        metric=metric,
        metrics=metrics,
        period=period,
    )
    case = case_for(environment, agent, retrainings, horizon, settings)
    best, solution = Optimization(case, settings).solved(checks.seed(seed))
    warn_of_ties([solution.tied], bool(best.tuned))
    warn_of_heavy_tail(solution.heavy_tail, stacklevel=3)
    return best


class Optimization:
    """All the searches for one experiment. Making one checks the request, and runs nothing.

    `tasks` has a task for each number of retrainings that may be the best; without a `cost` that is one task.
    Under `robust_to` they are solved first in each environment alone, and then in all of them together.
    """

    def __init__(self, case: Experiment, settings: SearchSettings) -> None:
        self.settings, self.robust = settings, robust_cases(case, settings)
        most = len(case.times) if settings.schedule is None else 0
        self.tasks = [
            Task(case, count, settings, tuple(Task(other, count, settings) for _, other in self.robust))
            for count in range(0 if settings.cost else most, most + 1)
        ]
        longest = self.tasks[-1]
        with jax.enable_x64(True):
            estimator = estimator_for(longest, seed=0)
        steps = len(self.tasks) * estimator.effort.starts * estimator.effort.steps
        size = 8 * steps * (longest.size + 1) + (estimator.bytes_needed() if longest.size else 0)
        check_memory("the search", size, "ask for fewer samples, starts, steps or retrainings")
        if settings.runs != 0:
            for task in longest.scored_in:
                check_trial_memory(task, extra_runs(longest))

    def solved(self, seed: int) -> tuple[OptimizedSchedule, Solution]:
        """The result for the user, and the solution behind it."""
        tasks, least = self.tasks, None
        with progress("Optimising", max(2 * len(self.robust), 1)) as work:
            work.advise(_advice(tasks[-1]))
            if self.robust:
                with work.part(len(self.robust)):
                    by_environment = list(zip(*(task.robust for task in tasks), strict=True))
                    alone = each_part(
                        "Optimising", lambda own: self._search_and_race(own, None, seed), by_environment
                    )
                seen = np.array([solution.value for solution in alone])
                if (metric := self.settings.metric) and not (seen > 0).all():
                    raise ValueError(f"robust_to takes ratios, so the metric {metric!r} must be positive")
                tasks = [dataclasses.replace(task, least=seen) for task in tasks]
                least = seen if self.settings.runs == 0 else np.array([one.totals[0] for one in alone])
            with work.part(max(len(self.robust), 1)):
                solution = self._search_and_race(tasks, least, seed)
        return self._result(solution, least, seed), solution

    def _search_and_race(self, tasks: Sequence[Task], least: np.ndarray | None, seed: int) -> Solution:
        """Search each task, and then race the answers and the plain schedules on new runs."""
        longest, runs = tasks[-1], self.settings.runs
        with progress("Optimising", 1 + _JUDGING_COST) as work:
            with work.part(), ThreadPoolExecutor(1) as aside:
                if runs != 0 and longest.size:
                    estimator_for(longest, seed).compile_with_trials(aside)
                found = each_part("Searching", lambda task: search(task, derived_seed(seed, _SEARCH)), tasks)
            entrants = finalists(found)
            # A formula is minimised in a moment, so its user is not kept waiting for a simulation unasked.
            is_long = longest.scorer.method == "step" and longest.case.horizon > _STEPPED_ROUNDS
            if runs == 0 or (runs is None and is_long and not self.settings.objective_is_regret):
                return entrants[0]
            with work.part(_JUDGING_COST):
                return judge(entrants, least, derived_seed(seed, _SELECTION))

    def _result(self, solution: Solution, least: np.ndarray | None, seed: int) -> OptimizedSchedule:
        task, candidate, scores, settings = solution.task, solution.candidate, solution.scores, self.settings
        parts, experiment, selection = (
            task.parts(candidate),
            task.experiment(candidate),
            derived_seed(seed, _SELECTION),
        )
        is_given = settings.schedule is not None
        count = len(experiment.times) if is_given else task.count
        times = np.asarray(experiment.setup.plan.due[:count], np.int64)
        times = times[times <= task.case.horizon] if settings.cost or experiment.rule else times
        score, ratios = Score(np.nan, np.nan, np.nan, "", settings.cost * len(times)), None
        if least is None:
            score = scores[0] if scores else score
        elif scores:
            score = trial(task, candidate, extra_runs(task), 1, selection).measured(selection)
            ratios = ratio(solution.totals, least)
        else:
            with jax.enable_x64(True), standard_promotion():
                estimators = (method_for(task)(one, derived_seed(seed, _SEARCH)) for one in task.robust)
                values = [value_of(one, candidate, task.case.horizon) for one in estimators]
            ratios = ratio(np.array(values), least)
        minimised = score
        if settings.metric and scores:  # The scores so far are of the metric.
            planned = task.scoring(candidate.at(None))[1]
            (score,) = Scorer(experiment.measuring()).score(
                planned, task.is_worst_case, settings.runs, selection
            )
        return OptimizedSchedule(
            times=times,
            objective=settings.objective if isinstance(settings.objective, str) else "function",
            method=method_for(task).name,
            relaxed_regret=float(solution.value),
            regret=score.regret,
            stderr=score.stderr,
            gap_scale=score.gap_scale,
            converged=solution.converged,
            trace=solution.path_values,
            trace_times=solution.path_times,
            measure="worst_case" if task.is_worst_case else "instance",
            times_matter=not (task.count and solution.tied),
            agent=parts["agent"],
            schedule=parts["schedule"] if is_given else None,
            tuned=values_at(task.parameters, candidate.positions),
            cost=score.cost,
            environments=tuple(point.cells() for point, _ in self.robust),
            least=least,
            ratios=ratios,
            heavy_tail=solution.heavy_tail is not None,
            largest_gap=Scorer(experiment).largest_gap if task.is_worst_case else np.nan,
            peak_at_end=score.peak_at_end,
            budget=task.case.budget,
            environment=parts["environment"],
            metric=settings.metric or "regret",
            value=minimised.regret,
            value_stderr=minimised.stderr,
            has_increments=experiment.has_increments,
            commonest_class_mistakes=experiment.commonest_class_mistakes,
        )


def _advice(task: Task) -> str:
    """The end of the warning about a long search."""
    if not task.size:
        return ""
    with jax.enable_x64(True):
        estimator = method_for(task)(task.scored_in[0], 0)
    advice = (
        f"; to shorten it, lower `steps` from {estimator.effort.steps:,}, `samples` from "
        f"{estimator.samples:,} or `runs` from {task.final_runs:,}"
    )
    if task.is_worst_case and estimator.simulates:
        advice += ", or pass objective='instance'"
    return advice + (", or make each retraining cheaper" if task.affordable_runs else "")


def warn_of_ties(tied: list[bool], tuned: bool, stacklevel: int = 3) -> None:
    """Say so, if all the candidates were as good as each other at some points."""
    where = f" at {sum(tied):,} of {len(tied):,} points" if len(tied) > 1 else ""
    message = (
        f"the times and the tuned numbers make no difference{where}: all candidates tie, so they are left as "
        "they were. Does the agent use those numbers?"
        if tuned
        else f"the times make no difference{where}: all schedules tie, so the closed form is returned. Does "
        "the agent follow the schedule, and does retraining change its choices within the horizon?"
    )
    if any(tied):
        warnings.warn(message, stacklevel=stacklevel)
