"""What `simulate` returns."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bib_jax.model.capabilities import baselines
from bib_jax.model.capabilities.baselines import beside_baseline
from bib_jax.model.protocols import Agent
from bib_jax.numerics.statistics import standard_error, with_error
from bib_jax.simulation.carry import FAULT, FINAL, METRIC

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SimulationResult:
    """The runs of one simulation, as NumPy arrays.

    Attributes:
        choice_regret: Σ_t Δ of the arm played, shape (runs,).
        delay_regret: what late retraining cost, shape (runs,).
        pulls: shape (runs, arms).
        retrain_times: the rounds at which retraining happened, T + 1 for never; shape (runs, budget).
        checkpoints: the rounds at which curves were measured, shape (checkpoints,).
        choice_curve, delay_curve: the regrets up to each checkpoint, shape (runs, checkpoints).
        engine: the engine that ran.
        backend, backend_reason: the back end that ran it, `"kernel"` or `"xla"`, and why.
        reward: with `reward=True`, the realised reward, shape (runs,).
        worst_loss: with `safety=True`, the smallest allowed loss that the run kept to, to six decimals:
            max(0, max_t [1 − Σ_{s≤t} μ_{I_s} / Σ_{s≤t} μ_0]). Shape (runs,).
        default_curve, shortfall_curve: with `safety=True`, Σ μ_0 and Σ (μ_0 − μ_I) up to each checkpoint.
        allowed_loss: the agent's, or 0 if it has none.
        metrics: each metric's value at the end, by its name; shape (runs,). The reward and the worst loss are
            among them, and so are `stop_round` and `recommended_arm` if the agent can stop.
        metric_curves: the same at each checkpoint, shape (runs, checkpoints).
        has_increments: whether a retraining raises the means, so that regret depends on the `budget`.
        commonest_class_mistakes: on a labelled table, those of always guessing that class; otherwise NaN.

    Examples:
        >>> result = bib.simulate(bib.Stationary([0.5, 0.4, 0.3]), bib.UCB(), horizon=100, runs=8)
        >>> list(result.to_frame())
        ['run', 'regret', 'choice_regret', 'delay_regret', 'pulls_0', 'pulls_1', 'pulls_2']
    """

    choice_regret: np.ndarray
    delay_regret: np.ndarray
    pulls: np.ndarray
    retrain_times: np.ndarray
    checkpoints: np.ndarray
    choice_curve: np.ndarray
    delay_curve: np.ndarray
    horizon: int
    seed: int
    engine: str
    backend: str = "xla"
    backend_reason: str = ""
    reward: np.ndarray | None = None
    worst_loss: np.ndarray | None = None
    default_curve: np.ndarray | None = None
    shortfall_curve: np.ndarray | None = None
    allowed_loss: float = 0.0
    metrics: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    metric_curves: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    has_increments: bool = False
    commonest_class_mistakes: float = np.nan

    @classmethod
    def of(cls, results: dict[str, Any], checkpoints: np.ndarray, **more: object) -> Self:
        """From an engine's results, whose curves end at the horizon even if `checkpoints` do not."""
        names = [key.removeprefix(METRIC) for key in results if key.startswith(METRIC)]
        count = len(checkpoints)
        curves = {name: results[METRIC + name][:, :count] for name in names}
        default, shortfall = curves.pop("default", None), curves.pop("shortfall", None)
        metrics = {name: _widened(results[FINAL + METRIC + name]) for name in curves}
        if "worst_loss" in metrics:
            allowed = np.asarray(more["allowed_loss"]).reshape(-1)
            metrics["worst_loss"] = _not_above_by_rounding(metrics["worst_loss"].round(6), allowed)
            curves["worst_loss"] = _not_above_by_rounding(curves["worst_loss"], allowed[:, None])
        return cls(
            choice_regret=results["choice"][:, -1],
            delay_regret=results["delay"][:, -1],
            pulls=results["pulls"],
            retrain_times=results["retrain_times"],
            checkpoints=checkpoints,
            backend=results["backend"].name,
            backend_reason=results["backend"].reason,
            choice_curve=results["choice"][:, :count],
            delay_curve=results["delay"][:, :count],
            reward=metrics.get("reward"),
            worst_loss=metrics.get("worst_loss"),
            default_curve=default,
            shortfall_curve=shortfall,
            metrics=metrics,
            metric_curves=curves,
            **more,  # type: ignore[arg-type]
        )

    @property
    def budget(self) -> int:
        """M. Regret is against a player who makes this many retrainings at once."""
        return self.retrain_times.shape[1]

    @property
    def regret(self) -> np.ndarray:
        """Choice plus delay, shape (runs,). NaN for a run whose agent produced NaN or named no arm."""
        return self.choice_regret + self.delay_regret

    @property
    def regret_curve(self) -> np.ndarray:
        """Regret up to each checkpoint, shape (runs, checkpoints)."""
        return self.choice_curve + self.delay_curve

    @property
    def mean(self) -> float:
        """The mean regret."""
        return float(self.regret.mean())

    @property
    def stderr(self) -> float:
        """The standard error of `mean`."""
        return float(standard_error(self.regret))

    @property
    def safety_budget(self) -> np.ndarray | None:
        """Σ μ_I − (1 − allowed_loss) Σ μ_0 at each checkpoint, shape (runs, checkpoints); None without
        `safety=True`. For another allowed loss, use `dataclasses.replace(result, allowed_loss=...)`."""
        if self.default_curve is None or self.shortfall_curve is None:
            return None
        allowance = self.allowed_loss * self.default_curve
        is_spent = np.isclose(allowance, self.shortfall_curve, rtol=1e-6, atol=0)
        return np.where(is_spent, 0, allowance - self.shortfall_curve)

    def to_frame(self) -> "pd.DataFrame":
        """A table with a row per run."""
        import pandas as pd

        columns = {"run": np.arange(len(self.pulls)), "regret": self.regret}
        columns |= {"choice_regret": self.choice_regret, "delay_regret": self.delay_regret} | self.metrics
        columns |= {f"pulls_{arm}": pulls for arm, pulls in enumerate(self.pulls.T)}
        columns |= {f"retrain_time_{j}": times for j, times in enumerate(self.retrain_times.T, 1)}
        if not np.isnan(self.commonest_class_mistakes):
            columns[baselines.COLUMN] = np.full(len(self.pulls), self.commonest_class_mistakes)
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        regret, choice, delay = (
            with_error(values.mean(), float(standard_error(values)))
            for values in (self.regret, self.choice_regret, self.delay_regret)
        )
        benchmark = against_budget(self.budget, self.has_increments)
        up_to = "up to " if "stop_round" in self.metrics else ""
        failed = int(np.isnan(self.regret).sum())
        return (
            f"regret {regret} (choice {choice}, delay {delay}){benchmark}; "
            f"{len(self.pulls):,} runs of {up_to}{self.horizon:,} rounds, {self.engine} engine"
            + (
                f" on XLA, since {self.backend_reason}"
                if self.backend == "xla" and self.backend_reason
                else ""
            )
            + (f"; {failed:,} runs gave NaN" if failed else "")
            + beside_baseline(self.commonest_class_mistakes)
        )


def raise_faults(results: dict[str, Any], agent: Agent) -> None:
    """Raise a ValueError if a run gave NaN, and its agent knows why."""
    failed = np.isnan(results["choice"][:, -1])
    for key in (key for key in results if key.startswith(FAULT)):
        retrainings = results[key][failed & (results[key] > 0)]
        if len(retrainings):
            message = key.removeprefix(FAULT).format(retraining=retrainings[0])
            raise ValueError(f"in {len(retrainings):,} of {len(failed):,} runs, {message}")
    if failed.any() and agent.traits.nan_means:
        raise ValueError(f"in {failed.sum():,} of {len(failed):,} runs, {agent.traits.nan_means}")


def against_budget(budget: int, has_increments: bool) -> str:
    """The words that follow a regret, if its benchmark depends on the budget."""
    return f" against a budget of {budget:,} retraining{'s' * (budget != 1)}" if has_increments else ""


def _widened(values: np.ndarray) -> np.ndarray:
    """In 64 bits, whatever the precision of the runs."""
    return values.astype({"f": np.float64, "i": np.int64}.get(values.dtype.kind, values.dtype))


def _not_above_by_rounding(loss: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """A run that lands exactly on its allowed loss has not broken it."""
    return np.where(loss <= allowed + 1e-6, np.minimum(loss, allowed), loss)
