"""What a caller asks of the search."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bib_jax.analysis.cases import REGRETS
from bib_jax.model import checks
from bib_jax.model.metrics import checked_metrics
from bib_jax.optimization.objectives import checked_objective
from bib_jax.optimization.tuning import Knob, checked_knobs


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `optimize_schedule`, checked. An effort of None is left to the gradient estimator."""

    objective: Any = "worst_case"
    optimizer: Any = None
    steps: int | None = None
    starts: int | None = None
    samples: int | None = None
    knobs: tuple[Knob, ...] = ()
    schedule: Any = None
    robust_to: Mapping[str, Any] | None = None
    cost: float = 0.0
    metric: str | None = None
    metrics: Mapping[str, Any] | None = None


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
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        checks.refuse("optimizer", optimizer, "an optax optimiser, such as optax.adam(0.1)")
    if robust_to is not None and not isinstance(robust_to, Mapping):
        example = "such as {'environment.alpha': [0.25, 0.5, 1]}"
        checks.refuse("robust_to", robust_to, f"a mapping from paths to values, {example}")
    if not isinstance(metric, str | None):
        metric, metrics = "metric", {"metric": metric}
    settings = Settings(
        checked_objective(objective),
        optimizer,
        None if steps is None else checks.integer("steps", steps, 1, 10**6),
        None if starts is None else checks.integer("starts", starts, 1, 64),
        None if samples is None else checks.integer("samples", samples, 1, 10**6),
        checked_knobs(tune),
        schedule,
        robust_to or None,
        checks.number("cost", cost, 0),
        None if metric == "regret" else metric,
        checked_metrics(metrics),
    )
    if objective not in REGRETS and (
        settings.knobs or settings.robust_to or settings.cost or settings.metric
    ):
        checks.refuse(
            "objective", objective, "'worst_case' or 'instance' with tune, robust_to, cost or metric"
        )
    if settings.metrics and metric is None:
        raise ValueError("`metrics` only defines them; name the one to minimise with `metric`")
    for knob in (
        knob
        for knob in settings.knobs
        if knob.path.startswith("environment.") and knob.path in (robust_to or ())
    ):
        raise ValueError(f"{knob.path!r} is both tuned and in robust_to; keep one")
    if schedule is not None and not settings.knobs:
        raise ValueError("`schedule` fixes the times, so without `tune` there is nothing left to optimise")
    return settings
