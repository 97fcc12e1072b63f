"""A retraining plan for a bandit whose noise or bias follows a fitted curve."""

import dataclasses
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bib_jax.analysis.cases import REGRETS, checked_case, padded
from bib_jax.analysis.scoring import Scorer
from bib_jax.inputs import checks
from bib_jax.inputs.parts import rechecked
from bib_jax.model.plans import Plan
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.types import PerRetraining
from bib_jax.optimization.optimize import Question
from bib_jax.optimization.settings import Objective, Settings
from bib_jax.planning.fit import ProfileFit
from bib_jax.schedules import UniformSchedule
from bib_jax.simulation.experiment import Experiment

_RUNS = 192


@dataclasses.dataclass(frozen=True)
class RetrainingPlan:
    """The chosen `times`, and rows with a `regret` and its `stderr`.

    `schedules` has the optimised, closed-form and uniform ones. `counts` has one retraining fewer and one
    more, with the `change` in regret. `alphas` has each end of α's interval, with the regret of `times`
    there, and the share `lost` by not having planned for it.
    """

    times: list[int]
    schedules: list[dict[str, Any]]
    counts: list[dict[str, Any]]
    alphas: list[dict[str, Any]]


def make_plan(
    fit: ProfileFit,
    environment: Environment,
    agent: Agent,
    *,
    retrainings: int,
    horizon: int,
    launch: float,
    per_round: float,
    objective: str = "worst_case",
    seed: int = 0,
) -> RetrainingPlan:
    """Plan for `environment`, which has one increment for all retrainings, under the fitted profile."""
    worst_case = checks.choice("objective", objective, REGRETS) == "worst_case"
    count, seed = checks.integer("retrainings", retrainings, 1, 100), checks.seed(seed)

    def case(fit: ProfileFit, retrainings: int, until: int | None = None) -> Experiment:
        profile = fit.profile_for(launch=launch, per_round=per_round, horizon=until)
        return checked_case(
            rechecked(environment, profile=profile, budget=count + 1), agent, retrainings, horizon, objective
        )

    cases = [case(fit, count, horizon)]
    with warnings.catch_warnings():  # The other cases would repeat the first one's.
        warnings.simplefilter("ignore")
        cases += [case(fit, count - 1), case(fit, count + 1)]
        cases += [case(fit.with_alpha(alpha), count) for alpha in fit.alpha_interval]
    # All cases share one budget, so one compilation. The spare retraining's delay is taken off again.
    spare = environment.problem(horizon).increment_bound * max(horizon - count, 0)

    def scored(case: Experiment, schedules: list[PerRetraining]) -> list[dict[str, Any]]:
        slotted = np.array([padded(times, count + 1, horizon) for times in schedules])
        scores = Scorer(case).score(slotted, worst_case, _RUNS, seed)
        rounds = [Plan.of(np.asarray(times, float), len(times), horizon).due[:-1] for times in schedules]
        return [
            {
                "times": due.tolist(),
                "data": (launch + per_round * (due - 1)).tolist(),
                "regret": score.regret - spare,
                "stderr": score.stderr,
            }
            for due, score in zip(rounds, scores, strict=True)
        ]

    with ThreadPoolExecutor(1) as pool:  # The rivals are scored while the optimiser compiles.
        rivals = pool.submit(
            scored, cases[0], [cases[0].times, UniformSchedule(count).times(environment, horizon)]
        )
        settings = Settings(Objective(objective), steps=60, starts=3, samples=32)
        found = [Question(case, settings, 0).answer(seed) for case in cases]
    best, fewer, more, *ends = (one.times for one in found)
    rows = scored(cases[0], [best, fewer, more])
    rows[1:1] = rivals.result()
    chosen = min(rows[:3], key=lambda row: row["regret"])
    names = ("optimized", "closed_form", "uniform")
    alphas = []
    for alpha, end, own in zip(fit.alpha_interval, cases[3:], ends, strict=True):
        ours, theirs = scored(end, [np.array(chosen["times"]), own])
        lost = max(ours["regret"] / theirs["regret"] - 1, 0) if theirs["regret"] > 0 else 0.0
        alphas.append(
            {
                "alpha": alpha,
                **theirs,
                "plan_regret": ours["regret"],
                "plan_stderr": ours["stderr"],
                "lost": lost,
            }
        )
    return RetrainingPlan(
        times=chosen["times"],
        schedules=[{"schedule": name, **row} for name, row in zip(names, [chosen, *rows[1:3]], strict=True)],
        counts=[
            {"retrainings": len(row["times"]), **row, "change": row["regret"] - chosen["regret"]}
            for row in rows[3:]
        ],
        alphas=alphas,
    )
