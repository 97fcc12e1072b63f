"""Finding the best retraining times."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from bib_jax.core import checks, random
from bib_jax.core.progress import progress
from bib_jax.core.protocols import Agent, Environment
from bib_jax.core.statistics import with_error
from bib_jax.engines.setup import checked_budget, checked_pair, set_up, warn_if_nothing_drops
from bib_jax.engines.tiles import batch_key
from bib_jax.optimization.expected import is_rough, why_no_relaxation
from bib_jax.optimization.landscapes import RelaxedLandscape, Settings, SmoothedLandscape
from bib_jax.optimization.objectives import REGRETS, checked_objective
from bib_jax.optimization.scoring import Score, Scorer
from bib_jax.optimization.search import Case, Found, search

_SEARCH, _SELECTION = 3, 4
_BLOCK = 8
"""Cases under one `vmap`; a larger grid reuses the compilation block by block."""
_STEPPED_ROUNDS = 10**6


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class OptimizedSchedule:
    """What `optimize_schedule` found. It can be passed wherever a schedule can.

    Attributes:
        times: whole rounds, shape (retrainings,); T + 1 means that the retraining is best left unspent.
        objective: its name, or `"function"`.
        method: `"clock"` or `"smoothing"` for a regret, `"direct"` for the bound or a function.
        relaxed_regret: the objective at `times`, as the search saw it.
        regret, stderr, gap_scale: as measured on the hard simulator, on runs that the descent never saw:
            the worst case for `"worst_case"` and `"bound"`, else the instance. NaN if not measured.
        converged: whether a last round of probes round `times` found nothing clearly better.
        trace: the objective along the descent from each start, the best first; shape (starts, steps).
        trace_times: the times along it, shape (starts, steps, retrainings).
    """

    times: np.ndarray
    objective: str
    method: str
    relaxed_regret: float
    regret: float
    stderr: float
    gap_scale: float
    converged: bool
    trace: np.ndarray
    trace_times: np.ndarray

    def __repr__(self) -> str:
        return (
            f"times {self.times.tolist()}: {self.objective} objective {self.relaxed_regret:,.5g}, "
            f"measured regret {with_error(self.regret, self.stderr)}"
            + ("" if self.converged else "; not converged")
        )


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
) -> OptimizedSchedule:
    """The retraining times that minimise an objective, by gradient descent from several starts.

    It descends `expected_regret` where there is an information clock, and `smoothed_regret`'s gradient
    otherwise. If the hard simulator then prefers the closed form, that is returned, rounded up.

    Args:
        environment: the bandit.
        agent: any agent.
        retrainings: how many times to find.
        horizon: rounds per run.
        objective: `"worst_case"` over gap scales; `"instance"`, or the mean over a prior; `"bound"`, see
            `theory.bound_objective`; or a JAX function from times of shape (retrainings,) to a scalar.
        seed: an integer below 2⁶⁴. The optimiser's runs differ from those of `simulate` with this seed.
        optimizer: any optax optimiser; by default Adam with a cosine decay.
        steps: of descent; by default 120, or 40 when smoothing.
        starts: by default 6, or 2 when smoothing. The closed form is always one.
        samples: behind each value of the objective; more is slower and more precise.
        runs: for the final measurement, as in `worst_case_regret`; 0 skips it.
    """
    settings = checked_settings(objective, optimizer, steps, starts, samples)
    runs = None if runs is None else checks.integer("runs", runs, 0, 10**9)
    case = checked_case(environment, agent, retrainings, horizon, objective)
    return optimize_cases([case], settings, checks.seed(seed), runs)[0]


def checked_settings(
    objective: Any, optimizer: Any = None, steps: Any = None, starts: Any = None, samples: Any = None
) -> Settings:
    """The search's settings."""
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        checks.refuse("optimizer", optimizer, "an optax optimiser, such as optax.adam(0.1)")
    counts = {"steps": (steps, 10**6), "starts": (starts, 64), "samples": (samples, 10**6)}
    checked = (
        None if value is None else checks.integer(name, value, 1, most)
        for name, (value, most) in counts.items()
    )
    return Settings(checked_objective(objective), optimizer, *checked)


def checked_case(environment: Any, agent: Any, retrainings: Any, horizon: Any, objective: Any) -> Case:
    """One schedule to find."""
    horizon, retrainings = checks.horizon(horizon), checks.retrainings(retrainings)
    environment, agent = checked_pair(environment, agent, horizon)
    checked_budget(environment, retrainings, horizon)
    if objective == "worst_case" and not environment.scalable:
        raise ValueError("objective='worst_case' needs fixed means whose gaps can be scaled; use 'instance'")
    times = Case(set_up(environment, agent, [1] * retrainings, horizon), horizon, retrainings).closed_form()
    case = Case(set_up(environment, agent, times, horizon), horizon, retrainings)
    warn_if_nothing_drops(case.setup, horizon)
    return case


def is_scored_by_worst_case(case: Case, objective: Any) -> bool:
    """Whether the hard simulator's counterpart of this objective is the worst case, not the instance."""
    return objective in ("worst_case", "bound") and case.setup.environment.scalable


def optimize_cases(
    cases: Sequence[Case], settings: Settings, seed: int, runs: int | None
) -> list[OptimizedSchedule]:
    """Optimise many cases, those of one structure together."""
    groups: dict[Any, list[int]] = {}
    for index, case in enumerate(cases):
        method = _method(case, settings.objective)
        apart = {"clock": None, "direct": case.retrainings, "smoothing": index}[method]
        groups.setdefault((method, apart, batch_key(case.setup)), []).append(index)

    results: dict[int, OptimizedSchedule] = {}
    # A single case leaves the bar to its own steps.
    with progress("Optimising", show=len(cases) > 1) as report:
        for (method, *_), indices in groups.items():
            slots, size = max(cases[index].retrainings for index in indices), min(len(indices), _BLOCK)
            for first in range(0, len(indices), size):
                chosen = indices[first : first + size]
                block = [cases[index] for index in chosen + chosen[-1:] * (size - len(chosen))]
                found = _search(block, method, slots, settings, random.derived_seed(seed, _SEARCH))
                for index, one in zip(chosen, found, strict=False):
                    results[index] = _measured(cases[index], one, method, settings.objective, seed, runs)
                    report(len(results) / len(cases))
    return [results[index] for index in range(len(cases))]


def _method(case: Case, objective: Any) -> str:
    if objective not in REGRETS:
        return "direct"
    pair = (case.setup.environment, case.setup.agent, case.horizon)
    return "smoothing" if why_no_relaxation(*pair) or is_rough(*pair) else "clock"


def _search(block: list[Case], method: str, slots: int, settings: Settings, seed: int) -> list[Found]:
    if slots == 0:
        nothing = Found(np.zeros(0, np.int64), np.nan, np.nan, True, np.zeros((1, 0, 0)), np.zeros((1, 0)))
        return [nothing] * len(block)
    with jax.enable_x64(True):
        landscape = (SmoothedLandscape if method == "smoothing" else RelaxedLandscape)(block, settings, seed)
        found = search(landscape, block, slots, seed)  # type: ignore[arg-type]
    if not all(np.isfinite(one.value) for one in found):
        checks.refuse("the objective", min(one.value for one in found), "finite for some schedule")
    return found


def _measured(
    case: Case, found: Found, method: str, objective: Any, seed: int, runs: int | None
) -> OptimizedSchedule:
    scorer, times = Scorer(case.setup, case.horizon), [found.times]
    score = Score(np.nan, np.nan, np.nan, scorer.method)
    too_slow = (
        method == "direct" and runs is None and scorer.method == "step" and case.horizon > _STEPPED_ROUNDS
    )
    chosen = 0
    if runs != 0 and not too_slow:
        if method != "direct" and case.retrainings:
            times.append(case.setup.plan.due[: case.retrainings])
        worst_case = is_scored_by_worst_case(case, objective)
        scores = scorer.score(np.array(times, float), worst_case, runs, random.derived_seed(seed, _SELECTION))
        chosen = int(np.argmin([score.regret for score in scores]))
        score = scores[chosen]
    return OptimizedSchedule(
        times=times[chosen],
        objective=objective if isinstance(objective, str) else "function",
        method=method,
        relaxed_regret=found.closed_form_value if chosen else found.value,
        regret=score.regret,
        stderr=score.stderr,
        gap_scale=score.gap_scale,
        converged=found.converged,
        trace=found.path_values,
        trace_times=found.paths,
    )
