"""A retraining plan for a bandit whose noise or bias follows a fitted curve."""

import dataclasses
import warnings
from typing import Any

from bib_jax.analysis.cases import REGRETS
from bib_jax.comparisons.compare import compare
from bib_jax.inputs import checks
from bib_jax.inputs.parts import rechecked
from bib_jax.model.protocols import Agent, Environment
from bib_jax.planning.fit import ProfileFit

_EFFORT: dict[str, Any] = {"steps": 60, "starts": 3, "samples": 32, "runs": 192}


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
    count = checks.integer("retrainings", retrainings, 1, 100)
    options: dict[str, Any] = {
        "horizon": horizon,
        "objective": checks.choice("objective", objective, REGRETS),
        "seed": seed,
    }
    # All the comparisons share one budget, and so one compilation. Its spare retraining's delay is taken off.
    spare = environment.problem(horizon).increment_bound * max(horizon - count, 0)

    def compared(
        fit: ProfileFit, retrainings: int, until: int | None = None, **schedules: Any
    ) -> dict[str, Any]:
        """Each schedule's row, by its name."""
        profile = fit.profile_for(launch=launch, per_round=per_round, horizon=until)
        world = rechecked(environment, profile=profile, budget=count + 1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the closed form assumes")  # The plan's report says so.
            table = compare(world, agent, retrainings=retrainings, schedules=schedules, **options, **_EFFORT)
        return {
            row["schedule"]: {
                "times": row["times"],
                "data": [launch + per_round * (time - 1) for time in row["times"]],
                "regret": row["regret"] - spare,
                "stderr": row["stderr"],
            }
            for row in table.to_dict("records")
        }

    rows = compared(fit, count, until=horizon)
    chosen = rows["optimized"] = min(rows.values(), key=lambda row: row["regret"])
    counts, alphas = [], []
    for other in (count - 1, count + 1):
        best = compared(fit, other)["optimized"]
        counts.append({"retrainings": other, **best, "change": best["regret"] - chosen["regret"]})
    for alpha in fit.alpha_interval:
        at_end = compared(fit.with_alpha(alpha), count, plan=chosen["times"])
        ours, best = at_end["plan"], at_end["optimized"]
        lost = max(ours["regret"] / best["regret"] - 1, 0) if best["regret"] > 0 else 0.0
        alphas.append(
            {
                "alpha": alpha,
                **best,
                "plan_regret": ours["regret"],
                "plan_stderr": ours["stderr"],
                "lost": lost,
            }
        )
    schedules = [{"schedule": name, **rows[name]} for name in ("optimized", "closed_form", "uniform")]
    return RetrainingPlan(chosen["times"], schedules, counts, alphas)
