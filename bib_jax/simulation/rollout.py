"""One run as a pure function."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.backends.batching import with_kernel_under_vmap
from bib_jax.inputs import checks
from bib_jax.model.context import Tally
from bib_jax.model.metrics import Round
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.gradients import without_gradient
from bib_jax.numerics.precision import is_double, is_traced
from bib_jax.numerics.sharding import allows_sharding
from bib_jax.numerics.trees import replace, select
from bib_jax.numerics.types import Key, PerArm, State
from bib_jax.numerics.units import ChecksItsDigits
from bib_jax.simulation import rounds
from bib_jax.simulation.choice import engine_for, resolve_engine
from bib_jax.simulation.driver import play_to_the_end
from bib_jax.simulation.engine import Engine
from bib_jax.simulation.experiment import Experiment, Setup
from bib_jax.simulation.request import Request
from bib_jax.simulation.rounds import Epoch, Run
from bib_jax.simulation.tiles import Layout

_ENGINES = ("step", "leap")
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
    engine: str = "step",
    leap_tolerance: float = 1e-6,
) -> Rollout:
    """Simulate one run, as a pure function that you can use under `jit`, `vmap` and `scan`.

    Under `vmap`, if nothing is recorded, the runs go through the kernel, as those of `simulate` do.
    The regret of a sampled run has no useful gradient, so asking for one raises an error.

    Args:
        environment: the bandit.
        agent: the algorithm.
        times: planned retraining times of shape (retrainings,), a schedule, or None.
        horizon: the number of rounds, a static integer.
        key: a JAX key. `run_key(seed, i)` replays run i of `simulate` on the same engine.
        record: a function of each `Round` that gives what to keep of it; after a stop that is zeros. Without
            it, memory does not grow with the horizon.
        metrics: as in `simulate`. Their values at the end are returned.
        engine: `"step"`, or `"leap"` for an agent that can, at any horizon. Leaps need `jax_enable_x64`,
            record nothing, and leave the state that the agent has when it leaps.
        leap_tolerance: as in `simulate`.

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
    method = _checked_engine(
        experiment, Request(checks.choice("engine", engine, _ENGINES), leap_tolerance), record
    )
    horizon, (layout, *leaves) = experiment.horizon, Layout.split(experiment.setup)

    def round_by_round(inputs: tuple[Any, Key]) -> Rollout:
        setup, records = layout.join(*inputs[0]), None
        epoch = Epoch.first(setup, horizon, inputs[1])
        first = jnp.ones((), int), epoch, rounds.start(setup, epoch)
        if setup.agent.traits.can_stop and not record:
            _, epoch, run = lax.while_loop(
                lambda state: (state[0] <= horizon) & state[2].plays(state[0]),
                lambda state: _one_round(setup, None, *state)[0],
                first,
            )
        else:
            (_, epoch, run), records = lax.scan(
                lambda carry, _: _one_round(setup, record, *carry), first, length=horizon
            )
        return _finished(method, setup, horizon, records, epoch, run)

    def by_the_driver(inputs: tuple[Any, Key]) -> Rollout:
        setup = layout.join(*inputs[0])
        return _finished(method, setup, horizon, None, *play_to_the_end(method, setup, horizon, inputs[1]))

    inputs, alone = (leaves, key), by_the_driver if method.uneven else round_by_round
    run = alone(inputs) if record else with_kernel_under_vmap(alone, by_the_driver, inputs)
    if is_traced(environment) and isinstance(experiment.environment, ChecksItsDigits):
        resolved = experiment.environment.has_enough_digits(run.environment_state, horizon)
        run = replace(run, choice_regret=jnp.where(resolved, run.choice_regret, jnp.nan))

    def guarded(value: Array) -> Array:
        if not jnp.issubdtype(value.dtype, jnp.floating):
            return value
        return without_gradient(
            experiment.nan_if_out_of_range(value), (environment, agent, times), _NO_GRADIENT
        )

    choice, delay, values = jax.tree.map(guarded, (run.choice_regret, run.delay_regret, run.metrics))
    return replace(run, regret=choice + delay, choice_regret=choice, delay_regret=delay, metrics=values)


def _checked_engine(experiment: Experiment, request: Request, record: Any) -> Engine:
    if request.engine == "leap":
        if record or not is_double():
            lacking = "it has no rounds to record" if record else "it needs float64, so set jax_enable_x64"
            raise ValueError(f"engine='leap' cannot run this: {lacking}")
        resolve_engine(request, [experiment])
    experiment.check_pure_runs()
    return engine_for(request)


def _one_round(setup: Setup, record: Any, round: Array, epoch: Epoch, run: Run) -> tuple[Any, Any]:
    epoch, run, played = rounds.play_round(setup, epoch, run, round)
    kept = record and record(played)
    if run.stop_round is not None:
        kept = select(jnp.asarray(run.plays(round)), kept, jax.tree.map(jnp.zeros_like, kept))
    return (round + 1, epoch, run), kept


def _finished(engine: Engine, setup: Setup, horizon: int, records: Any, epoch: Epoch, run: Any) -> Rollout:
    times, round = epoch.context.retrain_times, run.last_round(jnp.asarray(horizon, int))
    tally = Tally(round, engine.pulls(run, round), times)
    choice, delay = rounds.regrets(setup, run.environment, tally)
    metrics = dict(rounds.metric_values(setup, run, tally))
    return Rollout(
        choice + delay, choice, delay, tally.pulls, times, run.agent, run.environment, records, metrics
    )
