"""Scoring schedules by simulation, or by its exact expectation where that is known."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import numpy as np
from jax import Array

from bib_jax.analysis import rare_runs
from bib_jax.analysis.expected import RelaxedRegret
from bib_jax.analysis.peaks import LOWEST_LOG_SCALE, ZOOM_POINTS, find_peaks, initial_gaps, lowest_log_scale
from bib_jax.analysis.score import Score
from bib_jax.analysis.worst_scale import (
    BLOCK,
    HEAVY_EFFORT,
    NEAR_THE_PEAK,
    WorstScale,
    find_worst_scale,
    first_scan,
)
from bib_jax.backends.compiling import quick_jit
from bib_jax.backends.retracing import Retraced, retraced
from bib_jax.inputs import checks
from bib_jax.model.capabilities.leaping import Leaping
from bib_jax.model.capabilities.relaxing import Relaxing, why_no_relaxation
from bib_jax.model.plans import Plan
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.statistics import standard_error
from bib_jax.numerics.trees import padded_blocks, replace
from bib_jax.simulation.batch import Batch, execute
from bib_jax.simulation.carry import METRIC
from bib_jax.simulation.choice import driver_for, engine_for, in_double, metric_names, resolve_engine
from bib_jax.simulation.code import code_of
from bib_jax.simulation.costs import batch_bytes, check_memory
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.progress import progress
from bib_jax.simulation.request import Request
from bib_jax.simulation.result import raise_faults
from bib_jax.simulation.streams import derived_seed, run_key
from bib_jax.simulation.tiles import Points

_PEAK_SEARCH = 1
_EXACT_BLOCK = 64
_WORST_CASE_COST = 4
"""Finding the worst scale costs about this many times as much as measuring at it."""
_ROUNDS_PER_ARM_OF_A_LEAPING_RUN = 2_000
"""A run that leaps costs about as much as this many steps for each arm."""


class Scan(NamedTuple):
    """Runs at each point of the coarse scan and of the zooms; the scan's step in log scale; the zooms."""

    coarse_runs: int
    fine_runs: int
    step: float
    zooms: int


_EXACT_SCAN = Scan(1, 1, 0.05, 6)


class Scorer:
    """Scores many schedules for one environment and agent, all on one engine and on shared noise.

    Times have shape (schedules, retrainings), with T + 1 or more for a retraining left unspent.

    Args:
        experiment: all but the times.
        engine: as in `simulate`.
        variants: the experiment at the extremes of any numbers that will vary, for the choice of an engine.
        price: what a retraining adds to `totals`, and so to `means` and `peaks`.
        metric: the name of one of the experiment's metrics, to score in place of the regret.
    """

    def __init__(
        self,
        experiment: Experiment,
        engine: str = "auto",
        variants: Sequence[Experiment] = (),
        price: float = 0.0,
        metric: str | None = None,
    ) -> None:
        self.price, self._metric, self._variants = price, metric, [experiment, *variants]
        self._known: dict[str, Any] = {}  # Copies of a scorer share it.
        self._points, self._streams = Points.of([experiment.setup_for_any_times]), np.zeros(1, int)
        self.experiment, self.setup = experiment, experiment.setup_for_any_times
        self.horizon, self.budget = experiment.horizon, experiment.budget
        environment, agent = experiment.environment, experiment.agent
        self.request = resolve_engine(Request(engine), [experiment, *variants])
        if metric is not None:
            checks.choice("metric", metric, metric_names(experiment, engine_for(self.request)))
        known = (
            metric is None
            and not why_no_relaxation(environment, agent, experiment.problem)
            and cast(Relaxing, agent).relaxation_is_exact
            and all(eqx.tree_equal((one.agent, one.environment), (agent, environment)) for one in variants)
        )
        self.exact = engine == "auto" and known and environment.scalable and experiment.rule is None
        self.method = "exact" if self.exact else self.request.engine
        self.sample_factor = cast(Leaping, agent).sample_factor if self.method == "leap" else 1
        self._can_be_tilted = self.method == "leap" and rare_runs.can_be_tilted(experiment)
        self.default_runs = self.sample_factor * (1000 if self.method == "leap" else 512)

    def among(self, experiments: Sequence[Experiment]) -> "Scorer":
        """A scorer that runs schedule i in `experiments[i]`, whose numbers may differ from its own."""
        return replace(self, _points=Points.of([one.setup_for_any_times for one in experiments]))

    def on_streams(self, streams: np.ndarray) -> "Scorer":
        """A scorer under which two schedules share their noise only if they have the same stream number."""
        return replace(self, _streams=streams)

    @property
    def run_cost(self) -> int:
        """Roughly how many steps a run is worth. It weighs one scorer's work against another's."""
        leaping = _ROUNDS_PER_ARM_OF_A_LEAPING_RUN * self.experiment.problem.arms
        return {"exact": 1, "leap": leaping}.get(self.method, self.horizon)

    def check_memory(self, schedules: int, worst_case: bool, runs: int | None, checkpoints: int = 1) -> None:
        """Refuse a `score`, or `curves` at this many checkpoints, that would not fit in memory."""
        runs = 1 if self.exact else runs or self.default_runs
        sizes = [batch_bytes(self.experiment, runs, checkpoints, schedules)]
        if worst_case and self.exact:
            sizes.append(self.peaks_bytes(schedules, _EXACT_SCAN))
        elif worst_case:
            blocks = len(first_scan(LOWEST_LOG_SCALE, 0)) + HEAVY_EFFORT * runs // BLOCK
            sizes.append(batch_bytes(self.experiment, BLOCK, points=blocks))
        check_memory(f"scoring on {runs:,} runs", max(sizes), "ask for fewer runs")

    def peaks_bytes(self, schedules: int, scan: Scan) -> int:
        """The most memory that `peaks` can need."""
        scanned, zoomed = int(-LOWEST_LOG_SCALE / scan.step) + 2, ZOOM_POINTS * self._most_peaks
        return max(
            batch_bytes(self.experiment, scan.coarse_runs, points=schedules * scanned),
            batch_bytes(self.experiment, scan.fine_runs, points=schedules * zoomed),
        )

    def curves(
        self, times: np.ndarray, scales: np.ndarray, runs: int, seed: int, rounds: np.ndarray
    ) -> np.ndarray:
        """Regret at each schedule's own gap scale, by each of `rounds`: shape (schedules, runs, rounds)."""
        return self._outcomes(times, scales[:, None], runs, seed, rounds)[0][:, 0]

    def totals(self, times: np.ndarray, log_scales: np.ndarray, runs: int, seed: int) -> np.ndarray:
        """Each run's regret plus the price of its retrainings, shape (schedules, scales, runs)."""
        regrets, costs = self._outcomes(times, np.exp(log_scales), runs, seed, np.array([self.horizon]))
        return regrets[..., 0] + costs

    def means(self, times: np.ndarray, log_scales: np.ndarray, runs: int, seed: int) -> np.ndarray:
        """Each schedule's mean total at each of its log scales, shape (schedules, scales)."""
        return self.totals(times, log_scales, runs, seed).mean(axis=-1)

    def _outcomes(
        self, times: np.ndarray, scales: np.ndarray, runs: int, seed: int, rounds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The regrets, of shape (schedules, scales, runs, rounds), and each run's cost."""
        plans = Plan.of(np.repeat(times, scales.shape[1], axis=0), self.budget, self.horizon)
        if self.exact:
            regrets, done, runs = self._expectations(plans, scales.ravel(), rounds), plans.due, 1
        else:
            points = self._points.repeated(scales.size // self._points.count)
            point, run = np.divmod(np.arange(scales.size * runs), runs)
            run += runs * self._streams.repeat(len(run) // len(self._streams))
            double = any(in_double(self.request, one) for one in self._variants)
            code = self._once("code", lambda: code_of(self.setup, engine_for(self.request), double))
            driver, points = driver_for(self.request, code), points.under(plans, scales.ravel())
            is_tilted = self._can_be_tilted and runs >= rare_runs.FEWEST_RUNS
            if is_tilted:
                points, point = rare_runs.with_tilted_twins(points, point, runs)
            results = execute(Batch(driver, double, points, point, run, seed, rounds))
            regrets, done = results["choice"] + results["delay"], results["retrain_times"]
            raise_faults(results, self.setup.agent)
            self._refuse_nan(regrets, "{agent!r} produced NaN or named no arm", points, point)
            if self._metric:
                regrets = results[METRIC + self._metric]
                self._refuse_nan(
                    regrets, "the metric {metric!r} is NaN in some runs of {agent!r}", points, point
                )
            if is_tilted:
                by_point = regrets.reshape(-1, runs, len(rounds)), results["tilt_ratio"].reshape(-1, runs)
                regrets = rare_runs.weighted(*by_point)
        costs = self.price * (np.asarray(done) <= self.horizon).sum(axis=-1)
        return regrets.reshape(*scales.shape, runs, len(rounds)), costs.reshape(*scales.shape, runs)

    def _refuse_nan(self, values: np.ndarray, fault: str, points: Points, point: np.ndarray) -> None:
        """The error says what was being tried in the first run that failed."""
        failed = np.isnan(values).any(axis=-1)
        if not failed.any():
            return
        setup = points.setup(point[failed.argmax()])
        times = [time for time in setup.plan.due.tolist() if time <= self.horizon]
        under = f"the rule {setup.rule!r}" if setup.rule else f"the times {times}"
        scale = "" if setup.gap_scale == 1 else f" at gap scale {setup.gap_scale:.3g}"
        cause = fault.format(agent=setup.agent, metric=self._metric)
        raise ValueError(f"{cause} under {under}{scale}, so it cannot be scored")

    def peaks(self, times: np.ndarray, scan: Scan, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The log scales and heights of each schedule's highest peaks, shape (schedules, peaks).

        All scales share their runs. That is quick and pairs the schedules, but with few runs it is rough.
        """
        grid = np.linspace(self.log_scale_floor, 0, int(-self.log_scale_floor / scan.step) + 2)
        most = min(times.shape[1] + 1, self._most_peaks)
        total = len(grid) * scan.coarse_runs + scan.zooms * most * ZOOM_POINTS * scan.fine_runs

        def means(runs: int, log_scales: np.ndarray) -> np.ndarray:
            with work.part(runs * log_scales.shape[1]):
                return self.means(times, log_scales, runs, seed)

        coarse, fine = (functools.partial(means, runs) for runs in (scan.coarse_runs, scan.fine_runs))
        with progress("Scanning", total) as work:
            return find_peaks(coarse, fine, np.tile(grid, (len(times), 1)), most, scan.zooms)

    def score(self, times: np.ndarray, worst_case: bool, runs: int | None, seed: int) -> list[Score]:
        """Each schedule's score. The worst scale is chosen on other runs than the `runs` that measure it,
        so that picking a maximum does not inflate it."""
        runs = runs or self.default_runs
        with progress("Scoring", 1 + _WORST_CASE_COST * worst_case) as work:
            with work.part(_WORST_CASE_COST * worst_case):
                worst = (
                    self.worst_scales(times, runs, derived_seed(seed, _PEAK_SEARCH)) if worst_case else None
                )
            with work.part():
                return self.measured(times, worst, runs, seed)

    def measured(
        self, times: np.ndarray, worst: list[WorstScale] | None, runs: int, seed: int
    ) -> list[Score]:
        """Each schedule's score at its `worst` scale, or else on the instance."""
        found = worst or [WorstScale(0.0)] * len(times)
        scales = np.exp([one.log_scale for one in found])
        regrets, costs = self._outcomes(times, scales[:, None], runs, seed, np.array([self.horizon]))
        scores = []
        for one, scale, sample, cost in zip(
            found, scales.tolist(), regrets[:, 0, :, 0], costs[:, 0], strict=True
        ):
            # A sample that missed the rare, costly runs is low and looks precise. The search saw more runs.
            errors = np.zeros(2)
            if not self.exact:
                seen = [standard_error(sample), standard_error(sample + cost)]
                least = max(one.variance, rare_runs.widened_variance(sample) if self._can_be_tilted else 0)
                errors = np.maximum(seen, np.sqrt(least / runs))
            stderr, total_stderr = np.hypot(errors, one.shortfall).tolist()
            largest_gap = self.largest_gap if worst else np.nan
            numbers = float(sample.mean()), stderr, scale, self.method, float(cost.mean())
            benchmark = self.budget, self.experiment.has_increments
            scores.append(
                Score(
                    *numbers, largest_gap, one.at_end, None if self.exact else runs, total_stderr, *benchmark
                )
            )
        return scores

    def worst_scales(self, times: np.ndarray, runs: int, seed: int) -> list[WorstScale]:
        """For each schedule, found well enough for a measurement on `runs` runs."""
        if self.exact:
            centres, heights = self.peaks(times, _EXACT_SCAN, seed)
            ends, tops = self.means(times, np.zeros((len(times), 1)), 1, seed)[:, 0], heights.max(axis=1)
            rows = zip(centres[np.arange(len(times)), heights.argmax(axis=1)], ends, tops, strict=True)
            return [
                WorstScale(float(at), at_end=bool(end >= NEAR_THE_PEAK * top > 0)) for at, end, top in rows
            ]
        found = []
        with progress("Scanning", len(times)) as work:
            for index, own in enumerate(times):
                with work.part():
                    alone = replace(self, _points=self._points.alone(index % self._points.count))
                    found.append(alone._worst_scale(own, runs, seed))
        return found

    def _worst_scale(self, times: np.ndarray, runs: int, seed: int) -> WorstScale:
        stages = 2 * min(self._most_peaks, 4)

        def simulate(log_scales: np.ndarray, stage: int) -> np.ndarray:
            with work.part(min(len(log_scales) * BLOCK, work.total - work.done)):
                apart = self.on_streams(np.arange(len(log_scales)))
                return apart.totals(times[None], log_scales[None], BLOCK, derived_seed(seed, stage))[0]

        with progress("Scanning", runs * (1 + stages / 2)) as work:
            return find_worst_scale(simulate, self.log_scale_floor, runs, stages)

    @property
    def _most_peaks(self) -> int:
        return min(self.budget + 1, 12 if self.exact else 6)

    @property
    def log_scale_floor(self) -> float:
        """Below this, the arms cannot be told apart, so there is no peak."""
        return self._range[0]

    @property
    def largest_gap(self) -> float:
        """At full scale."""
        return self._range[1]

    @property
    def _range(self) -> list[float]:
        def found() -> list[float]:
            _check_smaller_gaps(self.experiment)
            with jax.enable_x64(True):
                horizon = float(self.horizon)
                ends = [_range_of(one.setup.environment, self.budget, horizon) for one in self._variants]
            return [float(min(floor for floor, _ in ends)), float(ends[0][1])]

        return self._once("range", found)

    def _once(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self._known:
            self._known[name] = compute()
        return self._known[name]

    def _expectations(self, plans: Plan, scales: np.ndarray, rounds: np.ndarray) -> np.ndarray:
        blocks, values = padded_blocks(len(scales), _EXACT_BLOCK), np.empty((len(scales), len(rounds)))
        setup, times = self.setup, plans.due[:, :-1].astype(float)
        with jax.enable_x64(True), progress("Scoring", len(rounds) * len(blocks)) as work:
            parts = setup.environment, setup.agent, self.budget, float(self.horizon)
            whole = self._once("relaxation", lambda: _relax(*parts))
            expect = self._once("expect", lambda: _expect.current(whole, times[blocks[0]], scales[blocks[0]]))
            for column, round in enumerate(rounds):
                relaxation = replace(whole, horizon=np.float64(round))
                for block in blocks:
                    with work.part():
                        values[block, column] = expect(relaxation, times[block], scales[block])
        return values


def _check_smaller_gaps(experiment: Experiment) -> None:
    """An agent was checked only on the instance as given, and scaling the gaps may move arm 0's mean."""
    given, halved = experiment.environment, experiment.environment.scaled(0.5)
    before, after = given.default_range(), halved.default_range()
    if before and after and not np.allclose(before, after, atol=0):
        try:
            experiment.agent.check(halved, halved.problem_with_features(experiment.horizon))
        except ValueError as error:
            cause = "shrinking these gaps also shrinks arm 0's mean, so leave `default_mean` out"
            raise ValueError(f"for a worst case, {cause}. At half the gaps, {error}") from None


@retraced(quick_jit, static=(1,))
def _range_of(environment: Environment, budget: int, horizon: float) -> tuple[Array, Array]:
    return lowest_log_scale(environment, budget, horizon), initial_gaps(environment).max()


_expect = Retraced(jax.vmap(RelaxedRegret.__call__, (None, 0, 0)), quick_jit)


@retraced(quick_jit, static=(2,))
def _relax(environment: Environment, agent: Agent, budget: int, horizon: float) -> RelaxedRegret:
    return RelaxedRegret.of(environment, agent, budget, horizon, run_key(0, 0), 1)
