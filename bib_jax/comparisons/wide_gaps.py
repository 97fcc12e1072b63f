"""Widening the range of gaps until it holds the highest peak, as a comparison with the theory needs.

At gaps far wider than the noise, an agent makes only its first pulls of each arm, and their regret grows with
the gaps for ever. That is no peak, since it does not grow with T. So it is left out of the search for one.
"""

from collections.abc import Sequence

import numpy as np

from bib_jax.analysis.scoring import Scorer
from bib_jax.simulation.experiment import Experiment

_WIDEST = 2**14
"""A gap in deviations of the noise, which is past the peaks of the most cautious agent here."""
_RUNS = 16


def widened(experiment: Experiment, scale: float) -> Experiment:
    """The experiment with its gaps multiplied."""
    environment = experiment.environment.scaled(scale)
    return Experiment.of(environment, experiment.agent, experiment.schedule, experiment.horizon)


def scales_past_the_peak(scorers: Sequence[Scorer], seed: int) -> list[float]:
    """For each of some increasing horizons, a gap scale a little beyond its highest peak."""
    spread = float(scorers[0].experiment.problem.spread)
    if not (spread > 0 and scorers[0].largest_gap > 0):
        return [1.0] * len(scorers)
    at_the_noise = spread / scorers[0].largest_gap
    widest = _widest_allowed(scorers[0].experiment, at_the_noise * _WIDEST)
    if widest < at_the_noise * _WIDEST:  # As for Bernoulli arms, whose means must stay in [0, 1].
        return [widest] * len(scorers)
    ends, first_pulls = zip(*(_scan(scorer, widest, seed) for scorer in scorers), strict=True)
    keeps_exploring = first_pulls[-1] > 1.5 * first_pulls[0]
    return [at_the_noise] * len(scorers) if keeps_exploring else list(ends)


def _widest_allowed(experiment: Experiment, wanted: float) -> float:
    """The largest scale up to `wanted` that the environment and the agent accept, to within 1%."""

    def is_allowed(scale: float) -> bool:
        try:
            widened(experiment, scale)
        except ValueError:
            return False
        return True

    low, high = min(1.0, wanted), wanted
    if is_allowed(wanted):
        return wanted
    while high > 1.01 * low:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if is_allowed(middle) else (low, middle)
    return low


def _scan(given: Scorer, widest: float, seed: int) -> tuple[float, float]:
    """A scale past every high peak, and the regret of the first pulls at the `widest` scale."""
    scorer = Scorer(widened(given.experiment, widest))
    log_scales = np.arange(0, scorer.log_scale_floor - 1, -0.5)
    regrets = scorer.means(np.array([scorer.experiment.times]), log_scales[None], _RUNS, seed)[0]
    scales = np.exp(log_scales)
    first_pulls = (regrets[0] - regrets[1]) / (1 - scales[1])
    excess = regrets - first_pulls * scales
    last_high = scales[excess - excess.min() >= np.ptp(excess) / 2].max()
    return float(widest * min(2 * last_high, 1)), float(first_pulls)
