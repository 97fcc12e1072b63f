"""What a caller asks of the search."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bib_jax.analysis.cases import REGRETS
from bib_jax.inputs import checks
from bib_jax.model.metrics import checked_metrics
from bib_jax.model.protocols import Environment
from bib_jax.optimization.tuning import checked_bounds

_NAMES = (*REGRETS, "bound")


@dataclasses.dataclass(frozen=True)
class Objective:
    """What is scored. Its `kind` is a name or a function. A regret may give way to a `metric`, and gains the
    `cost` of each retraining."""

    kind: Any = "worst_case"
    cost: float = 0.0
    metric: str | None = None
    metrics: Mapping[str, Any] | None = None

    @property
    def is_simulated(self) -> bool:
        """Whether runs can measure it, as they cannot the bound or a function."""
        return self.kind in REGRETS

    def is_worst_case(self, environment: Environment) -> bool:
        """Whether to measure its result by the worst case, and not on the instance."""
        return self.kind in ("worst_case", "bound") and environment.scalable


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `optimize_schedule`, checked. An effort of None is left to the gradient estimator."""

    objective: Objective = Objective()
    optimizer: Any = None
    steps: int | None = None
    starts: int | None = None
    samples: int | None = None
    tune: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    schedule: Any = None
    robust_to: Mapping[str, Any] | None = None


def checked_settings(
    objective: Any,
    optimizer: Any = None,
    steps: Any = None,
    starts: Any = None,
    samples: Any = None,
    tune: Any = None,
    schedule: Any = None,
    robust_to: Any = None,
    cost: Any = 0.0,
    metric: Any = None,
    metrics: Any = None,
) -> Settings:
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
    scored = Objective(
        objective, checks.number("cost", cost, 0), None if metric == "regret" else metric, metrics
    )
    tune = checked_bounds(tune)
    if not scored.is_simulated and (tune or robust_to or scored.cost or scored.metric):
        allowed = "'worst_case' or 'instance' with tune, robust_to, cost or metric"
        checks.refuse("objective", objective, allowed)
    for path in (path for path in robust_to or () if path in tune and path.startswith("environment.")):
        raise ValueError(f"{path!r} is both tuned and in robust_to; keep one")
    if schedule is not None and not tune:
        raise ValueError("`schedule` fixes the times, so without `tune` there is nothing left to optimise")
    steps, starts, samples = (
        None if value is None else checks.integer(name, value, 1, most)
        for name, value, most in (
            ("steps", steps, 10**6),
            ("starts", starts, 64),
            ("samples", samples, 10**6),
        )
    )
    return Settings(scored, optimizer, steps, starts, samples, tune, schedule, robust_to or None)
