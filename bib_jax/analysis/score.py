"""The measured regret of one schedule, and how it is worded."""

import dataclasses
from typing import Any

import numpy as np

from bib_jax.numerics.statistics import with_error
from bib_jax.simulation.result import against_budget


@dataclasses.dataclass(frozen=True, repr=False)
class Score:
    """Mean `regret`, its standard error `stderr`, and the `gap_scale` at which it was measured.

    `method` is the engine, or `"exact"` for an expectation without sampling, whose `runs` is None. `cost` is
    the mean price of the retrainings, if they have one, and `total_stderr` is the error of regret plus cost.
    A worst case is over gaps up to `largest_gap`, and `peak_at_end` says that regret is about as high there
    as anywhere. If the environment `has_increments`, regret depends on the `budget`. A score unpacks as its
    first three numbers.
    """

    regret: float
    stderr: float
    gap_scale: float
    method: str
    cost: float = 0.0
    largest_gap: float = np.nan
    peak_at_end: bool = False
    runs: int | None = None
    total_stderr: float = 0.0
    budget: int = 0
    has_increments: bool = False
    tail: float = 0.0
    """In a trial of the search, what the costliest few runs add to the mean."""

    def __iter__(self) -> Any:
        return iter((self.regret, self.stderr, self.gap_scale))

    def __repr__(self) -> str:
        regret = with_error(self.regret, self.stderr) + against_budget(self.budget, self.has_increments)
        measured = f"regret {regret} at gap scale {self.gap_scale:.3g}"
        return f"{measured} ({self.method}){range_of_gaps(self.largest_gap, self.peak_at_end)}"


def range_of_gaps(largest_gap: float, peak_at_end: bool) -> str:
    """The words that follow a worst case; or none for another score, whose `largest_gap` is NaN."""
    end = "; it peaks at that end, so wider gaps may cost more" if peak_at_end else ""
    return "" if np.isnan(largest_gap) else f", the worst over gaps up to {largest_gap:.3g}{end}"
