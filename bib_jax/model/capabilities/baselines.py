"""Figures that give a regret its meaning: what doing nothing clever costs, and the best possible."""

from typing import Any

import numpy as np

COLUMN = "commonest_class_mistakes"
FLOOR = "best_possible"
"""The name of the row or the column that holds the least worst case of any agent."""


class HasCommonestClass:
    """Its regret counts mistakes, which mean little until they stand beside those of the simplest guess."""

    def commonest_class_mistakes(self, horizon: int) -> float:
        """The expected mistakes of always guessing the commonest class."""
        raise NotImplementedError


def baseline_of(environment: Any, horizon: int) -> float:
    """Those mistakes, or NaN if the environment has no classes."""
    return (
        environment.commonest_class_mistakes(horizon)
        if isinstance(environment, HasCommonestClass)
        else np.nan
    )


def beside_baseline(mistakes: float) -> str:
    """The words that follow a regret."""
    return (
        "" if np.isnan(mistakes) else f"; always guessing the commonest class makes {mistakes:,.0f} mistakes"
    )
