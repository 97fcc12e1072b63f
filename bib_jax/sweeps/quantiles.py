"""A quantile of a point's runs, with an interval that holds for any distribution."""

import math

import numpy as np
import pandas as pd
from scipy import stats

_EACH_SIDE = 0.025


def quantile_interval(values: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """The quantile along the first axis, as `mean`, between the order statistics `low` and `high`.

    The number of runs below the true quantile is binomial. So those two enclose it at least 95% of the time.
    """
    runs, needed = len(values), math.ceil(math.log(_EACH_SIDE) / math.log(max(level, 1 - level)))
    if runs < needed:
        raise ValueError(
            f"the {level:g} quantile needs at least {needed:,} runs for an interval, got {runs:,}"
        )
    below, above = stats.binom.ppf([_EACH_SIDE, 1 - _EACH_SIDE], runs, level).astype(int)
    ordered, quantile = np.sort(values, axis=0), np.quantile(values, level, axis=0)
    low, high = np.where(np.isnan(quantile), np.nan, ordered[[below - 1, above]])
    return {"mean": quantile, "low": low, "high": high}


def quantile_curves(runs: pd.DataFrame, column: str, level: float) -> pd.DataFrame:
    """A row for each `point`, with its `checkpoints`, and that quantile's `curve` with its interval."""
    rows = []
    for point, own in runs.groupby("point", sort=False, observed=True):
        found = quantile_interval(np.stack(list(own[column])), level)
        curves = {"curve": found["mean"], "curve_low": found["low"], "curve_high": found["high"]}
        rows.append({"point": point, "checkpoints": np.asarray(own["checkpoints"].iloc[0])} | curves)
    return pd.DataFrame(rows)
