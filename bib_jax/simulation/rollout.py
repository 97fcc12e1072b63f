"""One run as a pure function."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.backends.batching import with_kernel_under_vmap
from bib_jax.model.metrics import Round
from bib_jax.model.protocols import Agent, Environment
from bib_jax.model.records import Tally
from bib_jax.numerics.gradients import nan_with, without_gradient
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.sharding import allows_sharding
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import Key, PerArm, State
from bib_jax.simulation import rounds
from bib_jax.simulation.driver import play_until
from bib_jax.simulation.experiment import Experiment, Setup
from bib_jax.simulation.rounds import Epoch, Run
from bib_jax.simulation.step import StepEngine

_NO_GRADIENT = (
    "a sampled run's regret or metric has no useful gradient; use expected_regret or smoothed_regret"
)


class Rollout(eqx.Module):
    """One run: its regrets, `pulls` of shape (arms,), `retrain_times` of shape (budget,) with T + 1 for
    never, the final states, the `records`, stacked over rounds, and the `metrics` by name."""

    regret: Array
    choice_regret: Array
    delay_regret: Array
    pulls: PerArm
    retrain_times: Array
    agent_state: State
    environment_state: State
    records: Any
    metrics: dict[str, Array]


@allows_sharding
def rollout(
    environment: Environment,
    agent: Agent,
    times: Any,
    horizon: int,
    key: Key,
    *,
    record: Callable[[Round], Any] | None = None,
    metrics: Mapping[str, Any] | None = None,
) -> Rollout:
    """Simulate one run, as a pure function that you can use under `jit`, `vmap` and `scan`.

    Under `vmap`, if nothing is recorded, the runs go through the kernel, as those of `simulate` do.
    The regret of a sampled run has no useful gradient, so asking for one raises an error.

    Args:
        environment: the bandit.
        agent: the algorithm.
        times: planned retraining times of shape (retrainings,), a schedule, or None.
        horizon: the number of rounds, a static integer.
        key: a JAX key. `run_key(seed, i)` replays run i of `simulate`'s step engine.
        record: a function of each `Round` that gives what to keep of it; after a stop that is zeros. Without
            it, memory does not grow with the horizon.
        metrics: as in `simulate`. Their values at the end are returned.

    Returns:
        A record with `regret`, `choice_regret`, `delay_regret`, `pulls`, `retrain_times`, the final
        `agent_state` and `environment_state`, the `records`, stacked over rounds, and the `metrics`.

    Examples:
        >>> environment, key = bib.ImprovableArms([0.5, 0.4]), jax.random.key(0)
        >>> run = bib.rollout(environment, bib.UCB(), [3], 4, key, record=lambda r: r.context.retrainings)
        >>> run.records.tolist()
        [0, 0, 1, 1]
    """
    experiment = Experiment.of(environment, agent, times, horizon).measuring(metrics)
    experiment.check_pure_runs()
    horizon = experiment.horizon

    def alone(inputs: tuple[Setup, Key]) -> Rollout:
        setup, epoch = inputs[0], Epoch.first(inputs[0], horizon, inputs[1])
        first = jnp.ones((), int), epoch, rounds.start(setup, epoch)
        if setup.agent.can_stop and not record:
            _, epoch, run = lax.while_loop(
                lambda state: (state[0] <= horizon) & state[2].plays(state[0]),
                lambda state: _one_round(setup, None, *state)[0],
                first,
            )
            return _finished(setup, horizon, None, epoch, run)
        (_, epoch, run), records = lax.scan(
            lambda carry, _: _one_round(setup, record, *carry), first, length=horizon
        )
        return _finished(setup, horizon, records, epoch, run)

    def in_group(inputs: tuple[Setup, Key]) -> Rollout:
        setup, epoch, end = inputs[0], Epoch.first(inputs[0], horizon, inputs[1]), jnp.asarray(horizon, int)
        _, epoch, run = play_until(StepEngine(), setup, epoch, rounds.start(setup, epoch), 0 * end, end, end)
        return _finished(setup, horizon, None, epoch, run)

    inputs = experiment.setup, key
    run = alone(inputs) if record else with_kernel_under_vmap(alone, in_group, inputs)
    if is_traced(environment):
        resolved = experiment.environment.is_resolved(run.environment_state, horizon)
        run = replace(run, choice_regret=jnp.where(resolved, run.choice_regret, jnp.nan))

    def guarded(value: Array) -> Array:
        if not jnp.issubdtype(value.dtype, jnp.floating):
            return value
        return without_gradient(nan_with(value, times), (environment, agent, times), _NO_GRADIENT)

    choice, delay, values = jax.tree.map(guarded, (run.choice_regret, run.delay_regret, run.metrics))
    return replace(run, regret=choice + delay, choice_regret=choice, delay_regret=delay, metrics=values)


def _one_round(setup: Setup, record: Any, round: Array, epoch: Epoch, run: Run) -> tuple[Any, Any]:
    epoch, run, played = rounds.play_round(setup, epoch, run, round)
    kept = record and record(played)
    if run.stop_round is not None:
        kept = select(jnp.asarray(run.plays(round)), kept, jax.tree.map(jnp.zeros_like, kept))
    return (round + 1, epoch, run), kept


def _finished(setup: Setup, horizon: int, records: Any, epoch: Epoch, run: Run) -> Rollout:
    times = epoch.context.retrain_times
    tally = Tally(run.last_round(jnp.asarray(horizon, int)), run.pulls, times)
    choice, delay = rounds.regrets(setup, run.environment, tally)
    metrics = dict(rounds.metric_values(setup, run, tally))
    return Rollout(
        choice + delay, choice, delay, run.pulls, times, run.agent, run.environment, records, metrics
    )
