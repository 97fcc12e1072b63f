"""Finding the best retraining times, and the best values of other numbers."""

import warnings
from collections.abc import Mapping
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
from bib_jax.optimization.goals import Goal
from bib_jax.optimization.race import Verdict, finalists, judge
from bib_jax.optimization.result import OptimizedSchedule
from bib_jax.optimization.robust import ratio, robust_cases
from bib_jax.optimization.search import search, value_of
from bib_jax.optimization.settings import Settings, checked_settings
from bib_jax.optimization.tasks import Task, case_for
from bib_jax.optimization.trials import Rigour, trial, warn_of_heavy_tail
from bib_jax.optimization.tuning import values_at
from bib_jax.simulation.costs import check_memory
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.progress import each_part, progress
from bib_jax.simulation.streams import derived_seed

_SEARCH, _SELECTION = 3, 4
_STEPPED_ROUNDS = 10**6
_RARE_RUNS, _RARE_RUNS_IF_TUNED = 4, 32
"""Tuning seeks out the edge of what is safe, so its answer needs more runs than a schedule does."""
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
) -> OptimizedSchedule:
    """The retraining times, and any other numbers, that minimise an objective.

    From several starts it descends `expected_regret`, if the agent has one, or else `smoothed_regret`.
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
        steps: of descent; by default 120, or 40 when smoothing.
        starts: by default 6, or 2 when smoothing. The closed form is always one.
        samples: behind each value of the objective. A search that tunes by simulation goes on with 3 and
            then 9 times as many, until its answer is stable.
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
    objective = objective_for(objective, environment)
    settings = checked_settings(
        objective, optimizer, steps, starts, samples, tune, schedule, robust_to, cost, metric, metrics
    )
    runs = None if runs is None else checks.integer("runs", runs, 0, 10**9)
    case = case_for(environment, agent, retrainings, horizon, settings)
    question = Question(case, settings, runs)
    best = question.answer(checks.seed(seed))
    warn_of_ties([question.verdict.winner.tied], bool(best.tuned))
    warn_of_heavy_tail(question.verdict.heavy_tail, stacklevel=3)
    return best


class Question:
    """All the searches for one case: one for each number of retrainings that may be the best, in each of the
    environments of `robust_to` and then in all of them. Making one checks it, and runs nothing."""

    verdict: Verdict

    def __init__(self, case: Experiment, settings: Settings, runs: int | None) -> None:
        self._objective, self._runs = settings.objective, runs
        self.robust = robust_cases(case, settings)
        most = len(case.times) if settings.schedule is None else 0
        cases, self.goals = [one for _, one in self.robust], []
        for count in range(0 if self._objective.cost else most, most + 1):
            given = Task(case, count, settings)
            self.goals.append(Goal.of(given, [Task(one, count, settings) for one in cases] or [given]))
        longest = self.goals[-1]
        with jax.enable_x64(True):
            estimator = longest.estimator(seed=0)
        steps = len(self.goals) * estimator.effort.starts * estimator.effort.steps
        size = 8 * steps * (longest.given.size + 1) + estimator.bytes_needed() * bool(longest.given.size)
        check_memory("the search", size, "ask for fewer samples, starts, steps or retrainings")
        for task in longest.tasks if runs != 0 else ():
            self._rigour(longest).check_memory(task)

    def answer(self, seed: int) -> OptimizedSchedule:
        """The result. It also leaves its `verdict`."""
        goals, least = self.goals, None
        with progress("Optimising", max(2 * len(self.robust), 1)) as work:
            if self.robust:
                with work.part(len(self.robust)):
                    columns = zip(*(goal.tasks for goal in goals), strict=True)
                    questions = [[Goal.of(task, [task]) for task in tasks] for tasks in columns]
                    alone = each_part("Optimising", lambda own: self._judged(own, None, seed), questions)
                seen = np.array([verdict.winner.value for verdict in alone])
                if (metric := self._objective.metric) and not (seen > 0).all():
                    raise ValueError(f"robust_to takes ratios, so the metric {metric!r} must be positive")
                goals = [goal._replace(least=seen) for goal in goals]
                least = seen if self._runs == 0 else np.array([verdict.totals[0] for verdict in alone])
            with work.part(max(len(self.robust), 1)):
                self.verdict = self._judged(goals, least, seed)
        return self._result(least, seed)

    def _judged(self, goals: list[Goal], least: np.ndarray | None, seed: int) -> Verdict:
        """The best of the answers for goals that differ in their number of retrainings."""
        longest, task = goals[-1], goals[-1].given
        with progress("Optimising", 1 + _JUDGING_COST) as work:
            with work.part(), ThreadPoolExecutor(1) as aside:
                if self._runs != 0 and task.size:
                    longest.estimator(seed).compile_with_trials(aside)
                best = finalists(
                    each_part("Searching", lambda goal: search(goal, derived_seed(seed, _SEARCH)), goals)
                )
            # A formula is minimised in a moment, so its user is not kept waiting for a simulation unasked.
            is_long = task.scorer.method == "step" and task.case.horizon > _STEPPED_ROUNDS
            if self._runs == 0 or (self._runs is None and is_long and not self._objective.is_simulated):
                return Verdict(best[0], [])
            with work.part(_JUDGING_COST):
                return judge(best, least, self._rigour(longest), derived_seed(seed, _SELECTION))

    def _rigour(self, goal: Goal) -> Rigour:
        rare_runs = (_RARE_RUNS_IF_TUNED if goal.given.knobs else _RARE_RUNS) * goal.kind.simulates
        return Rigour(self._objective.is_worst_case(goal.given.case.environment), self._runs, rare_runs)

    def _result(self, least: np.ndarray | None, seed: int) -> OptimizedSchedule:
        found, scores, heavy_tail = self.verdict
        goal, candidate, task = found.goal, found.candidate, found.goal.given
        objective, rigour, selection = self._objective, self._rigour(goal), derived_seed(seed, _SELECTION)
        parts, experiment = task.parts(candidate), task.experiment(candidate)
        is_given = task.settings.schedule is not None
        count = len(experiment.times) if is_given else task.count
        times = np.asarray(experiment.setup.plan.due[:count], np.int64)
        times = times[times <= task.case.horizon] if objective.cost or experiment.rule else times
        score, ratios = Score(np.nan, np.nan, np.nan, "", objective.cost * len(times)), None
        if least is None:
            score = scores[0] if scores else score
        elif scores:
            score = trial(task, candidate, rigour, 1, selection).measured(selection)
            ratios = ratio(self.verdict.totals, least)
        else:
            with jax.enable_x64(True), standard_promotion():
                estimators = (goal.kind(one, derived_seed(seed, _SEARCH)) for one in goal.tasks)
                values = [value_of(one, candidate, task.case.horizon) for one in estimators]
            ratios = ratio(np.array(values), least)
        minimised = score
        if objective.metric and scores:  # The scores so far are of the metric.
            planned = task.scoring(candidate.at(None))[1]
            (score,) = Scorer(experiment.measuring()).score(planned, rigour.worst_case, self._runs, selection)
        return OptimizedSchedule(
            times=times,
            objective=objective.kind if isinstance(objective.kind, str) else "function",
            method=goal.kind.name,
            relaxed_regret=float(found.value),
            regret=score.regret,
            stderr=score.stderr,
            gap_scale=score.gap_scale,
            converged=found.converged,
            trace=found.path_values,
            trace_times=found.path_times,
            measure="worst_case" if rigour.worst_case else "instance",
            times_matter=not (task.count and found.tied),
            agent=parts["agent"],
            schedule=parts["schedule"] if is_given else None,
            tuned=values_at(task.knobs, candidate.positions),
            cost=score.cost,
            environments=tuple(point.cells() for point, _ in self.robust),
            least=least,
            ratios=ratios,
            heavy_tail=heavy_tail is not None,
            largest_gap=Scorer(experiment).largest_gap if rigour.worst_case else np.nan,
            peak_at_end=score.peak_at_end,
            budget=task.case.budget,
            environment=parts["environment"],
            metric=objective.metric or "regret",
            value=minimised.regret,
            value_stderr=minimised.stderr,
            has_increments=experiment.has_increments,
            commonest_class_mistakes=experiment.commonest_class_mistakes,
        )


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
