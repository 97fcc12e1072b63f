"""The game between an agent, which also picks the retraining times, and an adversary who picks the gap."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.optimize import linprog

from bib_jax.minimax.grid import Epochs, Grid
from bib_jax.minimax.recursions import Recursion
from bib_jax.model.problem import Problem
from bib_jax.numerics.types import AnyArray
from bib_jax.optimization.candidates import on_period
from bib_jax.simulation.progress import progress

_TOLERANCE, _MOST_REPLIES = 0.001, 40
"""The game ends when the two bounds are this close, or after so many agents."""
_COARSE, _FINE = 0.5, 2.0
_EARLY = 10
_STEPS, _TIME_RATE, _PRIOR_RATE, _FORESIGHT = 100, 0.25, 2.0, 20.0


class Equilibrium(NamedTuple):
    """No agent's worst case is below `lower`, the Bayes regret under `prior`. The `rule`'s is `upper`."""

    prior: np.ndarray
    lower: float
    rule: Any
    upper: float


class Game(NamedTuple):
    """One problem, with gaps up to `largest_gap` times σ."""

    recursion: Recursion
    problem: Problem
    largest_gap: float

    def value(self, times: np.ndarray) -> tuple[float, float, Grid, Equilibrium]:
        """The least worst case at these times, its error, and the grid and the equilibrium behind them.

        The grid's error halves as its fineness doubles, so two grids give the limit. A third one checks it.
        """
        epochs = Epochs.of(self.problem, times)
        grids = [Grid.of(epochs, self.largest_gap, fineness) for fineness in (_COARSE, 1.0, _FINE)]
        found = self.equilibrium(grids[1], epochs)
        coarse, fine = (
            float(_bayes_regret(self.recursion, grid, epochs, found.prior)) for grid in grids[::2]
        )
        limit, rougher = 2 * fine - found.lower, 2 * found.lower - coarse
        doubt = max(found.upper - found.lower, 0) / 2
        return limit + doubt, abs(limit - rougher) + doubt, grids[1], found

    def equilibrium(self, grid: Grid, epochs: Epochs, tolerance: float = _TOLERANCE) -> Equilibrium:
        """Each prior gets the best agent in reply. The prior then moves halfway to the one that is worst for
        all the agents so far."""
        prior, curves = np.full(len(grid.gaps), 1 / len(grid.gaps)), list[np.ndarray]()
        best = Equilibrium(prior, 0.0, None, np.inf)
        while best.upper > (1 + tolerance) * best.lower and len(curves) < _MOST_REPLIES:
            curve, rule = jax.device_get(_best_reply(self.recursion, grid, epochs, prior))
            curves.append(curve)
            if curve @ prior > best.lower:
                best = best._replace(prior=prior, lower=float(curve @ prior))
            if curve.max() < best.upper:
                best = best._replace(rule=rule, upper=float(curve.max()))
            prior = (prior + _worst_prior(np.array(curves) / best.lower)) / 2
        return best

    def best_times(self, starts: list[AnyArray], earliest: int) -> np.ndarray:
        """Whole times from `earliest` on. They descend from the best start, while the prior climbs."""
        horizon = float(self.problem.horizon)
        # One grid must serve all times, so it is sized for retraining late and still having T rounds left.
        ends = jnp.array([1, horizon])
        roomy = Epochs(ends, jnp.asarray(self.problem.profile(ends)) ** -2.0)
        grid = Grid.of(roomy, self.largest_gap, _COARSE)
        starts = [np.clip(start, earliest, horizon) for start in starts]
        found = [self.equilibrium(grid, Epochs.of(self.problem, start), tolerance=0.03) for start in starts]
        best = int(np.argmin([one.upper for one in found]))
        log_times, prior = np.log(starts[best]), found[best].prior
        optimizer = optax.adam(optax.cosine_decay_schedule(_TIME_RATE, _STEPS), b1=0.5, b2=0.9)
        state, update = optimizer.init(log_times), jax.jit(optimizer.update)
        with progress("Optimising", _STEPS) as work:
            for _ in range(_STEPS):
                with work.part():
                    curve, _ = _best_reply(
                        self.recursion, grid, Epochs.of(self.problem, np.exp(log_times)), prior
                    )
                    # The times answer the prior of some steps ahead. Otherwise the two would go in circles.
                    ahead, prior = (
                        _climbed(prior, np.asarray(curve), rate) for rate in (_FORESIGHT, _PRIOR_RATE)
                    )
                    change, state = update(
                        _slopes(self.recursion, grid, self.problem, log_times, ahead), state
                    )
                    log_times = np.sort(np.clip(log_times + change, np.log(earliest), np.log(horizon)))
        return self._polished(grid, on_period(np.exp(log_times), 1, horizon), earliest)

    def _polished(self, grid: Grid, times: np.ndarray, earliest: int) -> np.ndarray:
        """Move an early time by one round for as long as that gains. The nearest round may not be best."""
        horizon = float(self.problem.horizon)

        @functools.cache
        def regret(times: tuple[float, ...]) -> float:
            if times[0] < earliest or times[-1] > horizon:
                return np.inf
            return self.equilibrium(grid, Epochs.of(self.problem, np.array(times))).lower

        while (times <= _EARLY).any():
            moves = np.eye(len(times))[times <= _EARLY]
            nearby = on_period(times + np.vstack([moves, -moves]), 1, horizon)
            best = min(map(tuple, nearby), key=regret)
            if regret(best) >= (1 - _TOLERANCE) * regret(tuple(times)):
                break
            times = np.array(best)
        return times


@functools.partial(jax.jit, static_argnums=0)
def _bayes_regret(recursion: Recursion, grid: Grid, epochs: Epochs, prior: Array) -> Array:
    return recursion(grid, epochs, prior)[0]


@functools.partial(jax.jit, static_argnums=0)
def _best_reply(recursion: Recursion, grid: Grid, epochs: Epochs, prior: Array) -> tuple[Array, Any]:
    """The best rule for a prior, after its regret at each gap."""
    return jax.grad(functools.partial(recursion, grid, epochs), has_aux=True)(prior)


@functools.partial(jax.jit, static_argnums=0)
def _slopes(recursion: Recursion, grid: Grid, problem: Problem, log_times: Array, prior: Array) -> Array:
    """Those of the Bayes regret's logarithm, in the times' logarithms."""

    def log_regret(log_times: Array) -> Array:
        return jnp.log(recursion(grid, Epochs.of(problem, jnp.exp(log_times)), prior)[0])

    return jax.grad(log_regret)(log_times)


def _climbed(prior: np.ndarray, curve: np.ndarray, rate: float) -> np.ndarray:
    """A gap gains weight if its regret is above the mean. No gap's weight is ever lost for good."""
    weights = (prior + 1e-5) * np.exp(rate * np.minimum(curve / (curve @ prior) - 1, 1))
    return weights / weights.sum()


def _worst_prior(curves: np.ndarray) -> np.ndarray:
    """The prior under which the least of these curves' means is largest, by a linear programme."""
    agents, gaps = curves.shape
    answer = linprog(
        np.append(np.zeros(gaps), -1),
        A_ub=np.column_stack([-curves, np.ones(agents)]),
        b_ub=np.zeros(agents),
        A_eq=[np.append(np.ones(gaps), 0)],
        b_eq=[1],
    )
    return answer.x[:-1].clip(0)
