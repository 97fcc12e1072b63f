"""What a caller asks of the search."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bib_jax.analysis.cases import REGRETS
from bib_jax.inputs import checks, limits
from bib_jax.model.metrics import checked_metrics
from bib_jax.model.protocols import Environment
from bib_jax.optimization.tuning import checked_bounds

_NAMES = (*REGRETS, "bound")


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    """The arguments of `optimize_schedule`, checked.

    `objective` is a name or a function. `steps`, `starts`, `samples` and `runs` are None for their defaults.
    """

    objective: Any = "worst_case"
    cost: float = 0.0
    metric: str | None = None
    metrics: Mapping[str, Any] | None = None
    optimizer: Any = None
    steps: int | None = None
    starts: int | None = None
    samples: int | None = None
    runs: int | None = None
    tune: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    schedule: Any = None
    robust_to: Mapping[str, Any] | None = None
    period: int | None = None

    @property
    def objective_is_regret(self) -> bool:
        """Whether runs can measure the objective. They cannot measure the bound, or a user's function."""
        return self.objective in REGRETS

    def is_worst_case(self, environment: Environment) -> bool:
        """Whether to measure the result by its worst case, and not on the instance."""
        return self.objective in ("worst_case", "bound") and environment.scalable


def checked_settings(
    objective: Any,
    *,
    optimizer: Any = None,
    steps: Any = None,
    starts: Any = None,
    samples: Any = None,
    runs: Any = None,
    tune: Any = None,
    schedule: Any = None,
    robust_to: Any = None,
    cost: Any = 0.0,
    metric: Any = None,
    metrics: Any = None,
    period: Any = None,
) -> SearchSettings:
    """All that can be checked without the environment and the agent."""
    if not callable(objective) and not (isinstance(objective, str) and objective in _NAMES):
        allowed = ", ".join(map(repr, _NAMES)) + " or a function of the times"
        checks.refuse("objective", objective, allowed, checks.suggestion(objective, _NAMES))
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        checks.refuse("optimizer", optimizer, "an optax optimiser, such as optax.adam(0.1)")
    if robust_to is not None and not isinstance(robust_to, Mapping):
        example = "such as {'environment.alpha': [0.25, 0.5, 1]}"
        checks.refuse("robust_to", robust_to, f"a mapping from paths to values, {example}")
    if not isinstance(metric, str | None):
        metric, metrics = "metric", {"metric": metric}
    if (metrics := checked_metrics(metrics)) and metric is None:
        raise ValueError("`metrics` only defines them; name the one to minimise with `metric`")
    cost, metric, tune = (
        checks.number("cost", cost, 0),
        None if metric == "regret" else metric,
        checked_bounds(tune),
    )
    if objective not in REGRETS and (tune or robust_to or cost or metric):
        allowed = "'worst_case' or 'instance' with tune, robust_to, cost or metric"
        checks.refuse("objective", objective, allowed)
    for path in robust_to or ():
        if path in tune and path.startswith("environment."):
            raise ValueError(f"{path!r} is both tuned and in robust_to; keep one")
    if schedule is not None and not tune:
        raise ValueError("`schedule` fixes the times, so without `tune` there is nothing left to optimise")
    if schedule is not None and period is not None:
        raise ValueError("`schedule` fixes the times, so they cannot also be chosen to keep to a `period`")
    return SearchSettings(
        objective=objective,
        cost=cost,
        metric=metric,
        metrics=metrics,
        optimizer=optimizer,
        steps=_optional_count("steps", steps, 1, 10**6),
        starts=_optional_count("starts", starts, 1, 64),
        samples=_optional_count("samples", samples, 1, 10**6),
        runs=_optional_count("runs", runs, 0, 10**9),
        tune=tune,
        schedule=schedule,
        robust_to=robust_to or None,
        period=_optional_count("period", period, 1, limits.MAX_HORIZON),
    )


def _optional_count(name: str, value: Any, least: int, most: int) -> int | None:
    return None if value is None else checks.integer(name, value, least, most)
