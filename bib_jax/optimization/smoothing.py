"""A gradient for any agent, by simulating candidates near the one in hand."""

import itertools
from typing import NamedTuple

import numpy as np

from bib_jax.analysis.scoring import Scan
from bib_jax.numerics.gradients import antithetic
from bib_jax.numerics.statistics import standard_error
from bib_jax.optimization.candidates import SPAN, Candidate
from bib_jax.optimization.estimators import Effort, GradientEstimator, Slope, annealed, scaled
from bib_jax.optimization.tasks import Task
from bib_jax.optimization.worst_case import LEAST_VALUE
from bib_jax.simulation.costs import batch_bytes
from bib_jax.simulation.progress import each_part
from bib_jax.simulation.streams import derived_seed


class _Probing(NamedTuple):
    """The `pairs` of candidates behind a gradient; how many `times` their runs a value that is compared gets;
    and the perturbations' deviation in log time, at the first step and at the last."""

    pairs: int
    times: int
    bandwidths: tuple[float, float]


_ON_THE_INSTANCE = _Probing(10, 10, (0.5, 0.2))
"""Runs are best spread thinly, over many directions that are far apart."""
_IN_THE_WORST_CASE = _Probing(3, 4, (0.4, 0.1))
"""Each candidate needs a scan for its peaks, and where two of those are level there is a kink to resolve."""
_POLISH_STEPS = (0.3, 0.15, 0.07)
_FINE_BANDWIDTHS, _FINE_POLISH_STEPS, _RUNS_AT_EACH_PEAK = (0.4, 0.04), (0.04,), 12
"""Where runs are cheap, every peak is measured on this many times the scan's runs, and finer moves show."""
_PROBED = 10
"""Probing each of many times both ways would make the cost grow with the square of their number."""
_BLOCK = 64
"""Candidates that are simulated together."""


class SmoothedGradient(GradientEstimator):
    """For any agent. It simulates pairs of perturbed candidates.

    They run from the host, so they leap where they can and use every core. For the worst case each one gets
    its own search for peaks, since a sharp peak moves with the times.
    """

    name, simulates = "smoothing", True

    def __init__(self, task: Task, seed: int, factor: int = 1) -> None:
        self.task, settings, candidates = task, task.settings, 2 * min(task.size, _PROBED) + 3
        self._worst_case, self._leaps = settings.objective == "worst_case", task.scorer.method != "step"
        self._probing = pairs, times, _ = _IN_THE_WORST_CASE if self._worst_case else _ON_THE_INSTANCE
        starts, steps = settings.starts or 2, settings.steps or 40
        self._is_cheap = task.scorer.sample_factor > 1
        if self._is_cheap and self._worst_case:
            self._probing = _IN_THE_WORST_CASE._replace(bandwidths=_FINE_BANDWIDTHS)
        polish_steps = _POLISH_STEPS + _FINE_POLISH_STEPS * self._is_cheap
        self.effort = Effort(starts, steps, candidates, 3, polish_steps, 2 * pairs / times, task.count)
        usual = task.scorer.sample_factor * (4 if self._leaps and self._worst_case else 16)
        self.samples = factor * (settings.samples or usual)
        self._seed, self._generator, self._comparisons = seed, np.random.default_rng(seed), itertools.count()

    def bytes_needed(self) -> int:
        runs = self._probing.times * self.samples
        if self._worst_case:
            at_each_peak = runs * (_RUNS_AT_EACH_PEAK if self._is_cheap else 1)
            return self.task.scorer.peaks_bytes(_BLOCK, self._scan(at_each_peak))
        return batch_bytes(self.task.case, runs, points=_BLOCK)

    def values(self, candidates: Candidate) -> np.ndarray:
        # New runs each time, or a candidate that was lucky once would be lucky in every comparison.
        seed = derived_seed(self._seed, 0, next(self._comparisons))
        totals = self.totals(candidates, 0, self._probing.times * self.samples, seed)
        means, errors = totals.mean(axis=-1), standard_error(totals[1:] - totals[0], axis=-1)
        if np.isfinite(errors).any():
            self.noise = 2 * float(errors[means[1:].argmin()] / (np.abs(means[0]) + LEAST_VALUE))
        return means

    def gradient(self, candidates: Candidate, step: int, share: float) -> Slope:
        seed, streams = derived_seed(self._seed, step), np.arange(self._probing.pairs)[:, None]

        def measure(offsets: np.ndarray) -> np.ndarray:  # The two of a pair share a stream of noise.
            return self.totals(candidates.moved(offsets), streams, self.samples, seed).mean(axis=-1)

        directions = self._generator.normal(size=(len(streams), *candidates.log_coordinates().shape))
        value, slope = antithetic(measure, directions, annealed(self._probing.bandwidths, share))
        (times, positions), size = np.split(slope, [self.task.count], axis=1), np.abs(value) + LEAST_VALUE
        return Slope(
            np.log(size), value, scaled(Candidate(times / candidates.times, SPAN * positions), 1 / size)
        )

    def totals(self, candidates: Candidate, streams: np.ndarray | int, runs: int, seed: int) -> np.ndarray:
        """Each candidate's runs at its worst gap scale, or on the instance, along a new last axis."""
        shape = candidates.times.shape[:-1]
        streams = np.broadcast_to(streams, shape).ravel()
        flat = Candidate(*(one.reshape(len(streams), one.shape[-1]) for one in candidates))
        blocks = np.split(np.arange(len(streams)), range(_BLOCK, len(streams), _BLOCK))
        values = each_part(
            "Simulating", lambda at: self._block_totals(flat.at(at), streams[at], runs, seed), blocks
        )
        return np.concatenate(values).reshape(*shape, -1)

    def _block_totals(self, candidates: Candidate, streams: np.ndarray, runs: int, seed: int) -> np.ndarray:
        scorer, times = self.task.scoring(candidates)
        scorer, log_scales = scorer.on_streams(streams), np.zeros((len(times), 1))
        if self._worst_case:
            log_scales, heights = scorer.peaks(times, self._scan(runs), seed)
            if self._is_cheap:
                runs *= _RUNS_AT_EACH_PEAK
            else:
                log_scales = np.take_along_axis(log_scales, heights.argmax(axis=1)[:, None], axis=1)
        totals = scorer.totals(times, log_scales, runs, seed)
        return totals[np.arange(len(times)), totals.mean(axis=-1).argmax(axis=1)]

    def _scan(self, runs: int) -> Scan:
        return Scan(max(runs // 2, 1), runs, 0.4, 3 if self._leaps else 1)
