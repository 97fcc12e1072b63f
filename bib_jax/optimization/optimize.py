"""Finding the best retraining times, and the best values of other numbers."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bib_jax.analysis.scoring import Score, Scorer
from bib_jax.model import checks
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.streams import derived_seed
from bib_jax.optimization.blocks import checked_blocks, method_for, values_in_each
from bib_jax.optimization.judging import Verdict, finalists, is_tied, judge
from bib_jax.optimization.result import OptimizedSchedule
from bib_jax.optimization.robust import ratio
from bib_jax.optimization.search import Found
from bib_jax.optimization.settings import Settings, checked_settings
from bib_jax.optimization.tasks import Goal, case_for, environments_of, goals_for
from bib_jax.optimization.trials import Rigour, trial, warn_of_heavy_tail
from bib_jax.optimization.tuning import values_at
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.progress import progress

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
    objective: Any = "worst_case",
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
            `"bound"`, see `theory.bound_objective`; or a JAX function from the times to a scalar.
        seed: an integer below 2⁶⁴. The optimiser's runs differ from those of `simulate` with this seed.
        optimizer: any optax optimiser; by default Adam with a cosine decay.
        steps: of descent; by default 120, or 40 when smoothing.
        starts: by default 6, or 2 when smoothing. The closed form is always one.
        samples: behind each value of the objective; more is slower and more precise.
        runs: for the final measurement, as in `worst_case_regret`; 0 skips it, and the judging too. A
            simulated search is judged on up to 4 times as many at each gap scale, or 32 times with `tune`.
        tune: bounds for numbers of the agent, the environment or `schedule`, by their paths as in `sweep`.
            They are chosen together with the times, or alone with `retrainings=0`.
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
    settings = checked_settings(
        objective, optimizer, steps, starts, samples, tune, schedule, robust_to, cost, metric, metrics
    )
    runs = None if runs is None else checks.integer("runs", runs, 0, 10**9)
    case = case_for(environment, agent, retrainings, horizon, settings)
    return optimize_cases([case], settings, checks.seed(seed), runs)[0]


def is_scored_by_worst_case(case: Experiment, objective: Any) -> bool:
    """Whether to measure the result of this objective by its worst case, and not on the instance."""
    return objective in ("worst_case", "bound") and case.environment.scalable


def optimize_cases(
    cases: Sequence[Experiment], settings: Settings, seed: int, runs: int | None
) -> list[OptimizedSchedule]:
    """Optimise many cases, those of one structure together."""
    questions = [goals_for(case, settings) for case in cases]
    environments = len(questions[0][0].tasks) if settings.robust_to else 0
    with progress("Optimising", max(2 * environments, 1)) as work:
        alone = []
        for index in range(environments):
            with work.part():
                alone.append(
                    _answered([[goal.alone(index) for goal in goals] for goals in questions], seed, runs)
                )
        least: list[Any] = [None] * len(cases)
        for index, bests in enumerate(zip(*alone, strict=True)):
            seen = np.array([best.winner.found.value for best in bests])
            if settings.metric and not (seen > 0).all():
                raise ValueError(
                    f"robust_to takes ratios, so the metric {settings.metric!r} must be positive"
                )
            questions[index] = [dataclasses.replace(goal, least=seen) for goal in questions[index]]
            least[index] = seen if runs == 0 else np.array([best.totals[0] for best in bests])
        with work.part(max(environments, 1)):
            verdicts = _answered(questions, seed, runs, least)
    results = [_result(*pair, seed, runs) for pair in zip(verdicts, least, strict=True)]
    _warn(results, verdicts)
    return results


def _answered(
    questions: list[list[Goal]], seed: int, runs: int | None, least: list[Any] | None = None
) -> list[Verdict]:
    """Search for each goal, and judge each question: the goals that differ in the number of retrainings."""
    blocks = checked_blocks([goal for goals in questions for goal in goals])
    for goals in questions if runs != 0 else ():
        for task in goals[-1].tasks:
            _rigour(goals[-1], runs).check_memory(task)
    found: dict[Goal, Found] = {}
    verdicts = []
    with progress("Optimising", len(blocks) * (1 + _JUDGING_COST)) as work, ThreadPoolExecutor(1) as pool:
        if runs != 0:
            blocks[0].compile_with_trials(pool)
        for block in blocks:
            with work.part():
                found |= zip(block.goals, block.searched(derived_seed(seed, _SEARCH)), strict=True)
        pool.shutdown()
        for index, goals in enumerate(questions):
            with work.part(len(blocks) * _JUDGING_COST / len(questions)):
                best = finalists(goals, [found[goal] for goal in goals], method_for(goals[-1]))
                if _is_measured(goals[-1], runs):
                    rigour, selection = _rigour(goals[-1], runs), derived_seed(seed, _SELECTION)
                    verdicts.append(judge(best, least[index] if least else None, rigour, selection))
                else:
                    verdicts.append(Verdict(best[0], []))
    return verdicts


def _rigour(goal: Goal, runs: int | None) -> Rigour:
    settings = goal.given.settings
    rare_runs = _RARE_RUNS_IF_TUNED if settings.knobs else _RARE_RUNS
    simulated = method_for(goal) not in ("direct", "clock")
    return Rigour(is_scored_by_worst_case(goal.given.case, settings.objective), runs, rare_runs * simulated)


def _is_measured(goal: Goal, runs: int | None) -> bool:
    """A formula is minimised in a moment, so its user is not kept waiting for a long simulation unasked."""
    if runs is None and method_for(goal) == "direct":
        return goal.given.scorer.method != "step" or goal.given.case.horizon <= _STEPPED_ROUNDS
    return runs != 0


def _result(verdict: Verdict, least: np.ndarray | None, seed: int, runs: int | None) -> OptimizedSchedule:
    goal, found, candidate, value = verdict.winner
    task, method, rigour = goal.given, method_for(goal), _rigour(goal, runs)
    settings, parts, experiment = task.settings, task.parts(candidate), task.experiment(candidate)
    times = np.asarray(experiment.setup.plan.due[: len(experiment.times)], np.int64)
    if settings.cost or experiment.rule:
        times = times[times <= task.case.horizon]
    elif settings.schedule is None:
        times = times[: task.count]
    score, ratios = Score(np.nan, np.nan, np.nan, method, settings.cost * len(times)), None
    if least is None:
        score = verdict.scores[0] if verdict.scores else score
    elif verdict.scores:
        selection = derived_seed(seed, _SELECTION)
        score, ratios = (
            trial(task, candidate, rigour, 1, selection).measured(selection),
            ratio(verdict.totals, least),
        )
    else:
        ratios = ratio(values_in_each(goal, candidate, derived_seed(seed, _SEARCH)), least)
    objective = score
    if settings.metric and verdict.scores:  # The scores so far are of the metric.
        plain = Scorer(experiment.measuring())
        (score,) = plain.score(
            task.scoring(candidate[None])[1], rigour.worst_case, runs, derived_seed(seed, _SELECTION)
        )
    return OptimizedSchedule(
        times=times,
        objective=settings.objective if isinstance(settings.objective, str) else "function",
        method=method,
        relaxed_regret=value,
        regret=score.regret,
        stderr=score.stderr,
        gap_scale=score.gap_scale,
        converged=found.converged,
        trace=found.path_values,
        trace_times=found.paths[..., : task.count],
        measure="worst_case" if rigour.worst_case else "instance",
        times_matter=not (task.count and is_tied(found, method)),
        agent=parts["agent"],
        schedule=None if settings.schedule is None else parts["schedule"],
        tuned=values_at(settings.knobs, candidate[task.count :]),
        cost=score.cost,
        environments=tuple(point.cells() for point in environments_of(task.case, settings)),
        least=least,
        ratios=ratios,
        heavy_tail=verdict.heavy_tail is not None,
        largest_gap=Scorer(experiment).largest_gap if rigour.worst_case else np.nan,
        peak_at_end=score.peak_at_end,
        budget=task.case.budget,
        environment=parts["environment"],
        metric=settings.metric or "regret",
        value=objective.regret,
        value_stderr=objective.stderr,
    )


def _warn(results: list[OptimizedSchedule], verdicts: list[Verdict]) -> None:
    pairs = zip(results, verdicts, strict=True)
    if ties := sum(is_tied(verdict.winner.found, result.method) for result, verdict in pairs):
        where = f" at {ties:,} of {len(results):,} points" if len(results) > 1 else ""
        if results[0].tuned:
            message = (
                f"the times and the tuned numbers make no difference{where}: all candidates tie, so they are "
                "left as they were. Does the agent use those numbers?"
            )
        else:
            message = (
                f"the times make no difference{where}: all schedules tie, so the closed form is returned. "
                "Does the agent follow the schedule, and does retraining change its choices within the "
                "horizon?"
            )
        warnings.warn(message, stacklevel=4)
    warn_of_heavy_tail(next(filter(None, (verdict.heavy_tail for verdict in verdicts)), None), stacklevel=5)
