"""Figures. Each function takes a table or a result, draws on `ax` or on new axes, and returns the axes."""

from bib_jax.plots.overview import overview
from bib_jax.plots.plans import backtest, daily_loss, learning_curve, served_loss
from bib_jax.plots.schedules import gain, gap_scales, landscape, rates, timeline
from bib_jax.plots.sweeps import budget_paths, heat_map, regret_curves, response, safety_cost

__all__ = [
    "backtest",
    "budget_paths",
    "daily_loss",
    "gain",
    "gap_scales",
    "heat_map",
    "landscape",
    "learning_curve",
    "overview",
    "rates",
    "regret_curves",
    "response",
    "safety_cost",
    "served_loss",
    "timeline",
]
