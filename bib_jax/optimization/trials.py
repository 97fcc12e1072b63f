"""Measuring a candidate on enough runs to meet the rare ones that cost a great deal.

An agent that explores too little has a low typical regret, and now and then loses the best arm for good. A
search, with its few runs, sees only the former. Such a run costs up to gap × horizon, so it matters most at
wide gaps, far from the gap scale at which typical regret peaks.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from bib_jax.analysis import rare_runs
from bib_jax.analysis.score import Score
from bib_jax.analysis.scoring import Scorer
from bib_jax.analysis.worst_scale import WorstScale
from bib_jax.numerics.statistics import standard_error, top_sum
from bib_jax.optimization.candidates import Candidate
from bib_jax.optimization.tasks import Task
from bib_jax.simulation.progress import unwatched
from bib_jax.simulation.streams import derived_seed

_RARE = 0.01
"""The share of the runs that counts as a few."""
_HEAVY = 1 / 3
"""A few runs carry much of the mean if they add this share of it."""
_RESOLUTION = 10
"""There are enough runs when the worst conceivable one would add at most a tenth to the result."""
_LADDER = -np.log(3) * np.arange(36)
_SAME_SCALE = 0.4
"""A rung of the ladder this near a peak, in log scale, would show nothing new."""
_INSTANCE_RUNS = 4
_FEWEST_RUNS = 32
_PEAKS, _PROBES, _FINAL = range(3)


class Trial(NamedTuple):
    """A candidate in one task. Its `probes` are its mean totals at its worst gap scale and at wider ones."""

    scorer: Scorer
    times: np.ndarray
    probes: list[Score]
    worst: WorstScale | None = None
    """What the search for the worst scale found, unless the objective is the instance."""

    def bound(self, errors: float) -> float:
        """The objective, with this many standard errors added at each scale."""
        return max(probe.regret + errors * probe.stderr for probe in self.probes)

    @property
    def heavy_tail(self) -> Score | None:
        """The scale, if there is one, at which a few runs add much of the objective."""
        probe = max(self.probes, key=lambda probe: probe.tail)
        return probe if probe.tail > _HEAVY * self.bound(0) > 0 else None

    def measured(self, seed: int) -> Score:
        """The score at the worst scale, on new runs, so that having been chosen does not flatter it."""
        probe = max(self.probes, key=lambda probe: probe.regret)
        worst, runs = self.worst, probe.runs or 1  # An exact score has no runs.
        if worst and probe is not self.probes[0]:
            log_scale, variance = math.log(probe.gap_scale), probe.stderr**2 * runs
            worst = WorstScale(log_scale, variance, worst.shortfall, worst.at_end or log_scale == 0)
        return self.scorer.measured(self.times, worst and [worst], runs, derived_seed(seed, _FINAL))[0]


def check_trial_memory(task: Task, extra_runs: int) -> None:
    """Refuse trials that would not fit in memory."""
    scorer, runs = task.scorer, task.settings.runs
    scorer.check_memory(1, task.is_worst_case, runs)
    scorer.check_memory(1, False, task.final_runs * max(extra_runs, 1))


def trial(task: Task, candidate: Candidate, extra_runs: int, share: float, seed: int) -> Trial:
    """Measure a candidate on this `share` of the runs. Where a rare run would matter, use up to `extra_runs`
    times as many."""
    scorer, times = task.scoring(candidate.at(None))
    full = task.final_runs
    runs, most = max(int(share * full), min(full, _FEWEST_RUNS)), 0 if scorer.exact else extra_runs * full
    reach = _widest_gap(task) * scorer.horizon

    def probe(log_scale: float, runs: int) -> Score:
        totals = scorer.totals(times, np.array([[log_scale]]), runs, derived_seed(seed, _PROBES))[0, 0]
        error = float(np.nan_to_num(standard_error(totals)))
        tail = top_sum(totals, _RARE) / len(totals)
        return Score(totals.mean(), error, math.exp(log_scale), scorer.method, runs=runs, tail=tail)

    def needed(log_scale: float, height: float) -> int:
        exposure = math.exp(log_scale) * reach / height if height > 0 else math.inf
        return int(share * min(_RESOLUTION * exposure, most))

    if not task.is_worst_case:
        first_runs = runs * min(max(extra_runs, 1), _INSTANCE_RUNS)
        first = probe(0, first_runs)
        more = needed(0, first.regret)
        return Trial(scorer, times, [probe(0, more) if more > first_runs else first])
    (worst,) = scorer.worst_scales(times, runs, derived_seed(seed, _PEAKS))
    peak = probe(worst.log_scale, runs)
    if (more := needed(worst.log_scale, peak.regret)) > runs:
        peak = probe(worst.log_scale, more)
    rungs = _LADDER[np.abs(_LADDER - worst.log_scale) > _SAME_SCALE] if peak.regret > 0 else ()
    others = [probe(rung, more) for rung in rungs if (more := needed(rung, peak.regret)) > runs / 2]
    return Trial(scorer, times, [peak, *others], worst)


@unwatched()
def compile_trials(task: Task) -> None:
    """Make a few runs, if that is quick, so that a later trial finds its program compiled."""
    if task.scorer.method == "leap":
        scorer, times = task.scoring(task.start.at(None))
        scorer.totals(times, np.zeros((1, 1)), rare_runs.FEWEST_RUNS, 0)


def warn_of_heavy_tail(probe: Score | None, stacklevel: int) -> None:
    """Say so, if there is one."""
    if probe:
        where = "" if probe.gap_scale == 1 else f" at gap scale {probe.gap_scale:.2g}"
        warnings.warn(
            f"a few runs carry much of the mean regret: the worst {_RARE:.0%} of {probe.runs:,} runs{where} "
            f"make up {probe.tail / probe.regret:.0%} of it. So the mean is uncertain, and a search, which "
            "sees few runs, may have been misled. Does the agent explore enough?",
            stacklevel=stacklevel,
        )


def _widest_gap(task: Task) -> float:
    environment = task.case.environment
    low, high = environment.mean_range() or environment.reward_range() or (0, math.inf)
    return min(high - low, 1e300 / task.case.horizon)
