"""What agents and environments both promise: the same run, however it is executed."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.inputs.parts import Part
from bib_jax.model.context import Tally
from bib_jax.model.metrics import Round
from bib_jax.model.protocols import checked_wish
from bib_jax.numerics.trees import replace
from bib_jax.simulation import rounds
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.result import SimulationResult
from bib_jax.simulation.rollout import rollout
from bib_jax.simulation.rounds import Epoch
from bib_jax.simulation.simulate import simulate
from bib_jax.simulation.streams import run_key
from bib_jax.testing.backends import check_backends

_RUNS, _LONG_HORIZON = 4, 3000


@contextlib.contextmanager
def clause(promise: str) -> Iterator[None]:
    """Report any failure inside as a breach of this promise."""
    try:
        yield
    except (AssertionError, TypeError, ValueError, IndexError) as error:
        raise AssertionError(f"{promise}: {error}") from error


def check_runs(experiment: Experiment, role: str, inspect: Callable[[Round, int], None]) -> None:
    """Play an experiment eagerly, under `jit`, under `vmap` and on both back ends, and require the same runs.

    `role` is `"agent"` or `"environment"`: the part whose numbers are traced. `inspect` sees each eager
    round, and the arm that was counted in it.
    """
    part, keys = getattr(experiment, role), jax.vmap(lambda run: run_key(0, run))(jnp.arange(_RUNS))
    traces: list[None] = []

    @eqx.filter_jit
    def run(part: Any, key: Array) -> Any:
        traces.append(None)
        parts = replace(experiment, **{role: part})
        result = rollout(
            parts.environment,
            parts.agent,
            parts.schedule,
            parts.horizon,
            key,
            record=lambda r: r.feedback.arm,
        )
        return result.pulls, result.retrain_times, result.regret, result.records, numbers(result.agent_state)

    eager = _run_eagerly(experiment, keys[0], inspect)
    with clause("it must run under jit with its numbers traced"):
        looped = jax.tree.map(
            lambda *leaves: jnp.stack(leaves), *(run(_scaled(part, 1), key) for key in keys)
        )
    with clause("jit must equal eager"):
        _assert_same(jax.tree.map(lambda leaf: leaf[0], looped), eager)
    with clause("it must compile once for all values of its numbers"):
        run(_scaled(part, 0.9), keys[0])
        assert len(traces) == 1, f"it was traced {len(traces)} times"
        assert not _static_reals(part), (
            f"real-valued static fields recompile in a sweep: {_static_reals(part)}"
        )
    with clause("vmap must equal a loop"):
        _assert_same(eqx.filter_jit(jax.vmap(run, (None, 0)))(_scaled(part, 1), keys), looped)
    check_backends(lengthened(experiment))
    with clause("simulate must equal a loop"):
        result = simulated(experiment, "step", _RUNS)
        _assert_same((result.pulls, result.retrain_times, result.regret), looped[:3])
    if result.backend != "kernel":
        warnings.warn(f"simulate will run it on XLA, which is slower: {result.backend_reason}", stacklevel=3)


def lengthened(experiment: Experiment) -> Experiment:
    """The experiment with its horizon and its times stretched, so that leaps and rare branches have room to
    go wrong. It stays as it is if its parts cannot run so long."""
    horizon = max(experiment.horizon, _LONG_HORIZON)
    times = experiment.rule or np.round(experiment.times * horizon / experiment.horizon)
    try:
        return Experiment.of(experiment.environment, experiment.agent, times, horizon)
    except ValueError:
        return experiment


def simulated(experiment: Experiment, engine: str, runs: int, **options: Any) -> SimulationResult:
    """The experiment's runs as a user would get them, without warnings about the settings."""
    parts = experiment.environment, experiment.agent, experiment.schedule
    with warnings.catch_warnings(action="ignore"):
        return simulate(*parts, horizon=experiment.horizon, runs=runs, engine=engine, **options)


def _run_eagerly(experiment: Experiment, key: Array, inspect: Callable[[Round, int], None]) -> Any:
    setup, arms = experiment.setup, []
    with clause("its state must be arrays"):
        epoch = Epoch.first(setup, experiment.horizon, key)
        run = rounds.start(setup, epoch)
    for round in jnp.arange(1, experiment.horizon + 1):
        context = run.context(epoch, round)
        with clause("it must answer yes or no"):
            wanted = bool(checked_wish(setup.agent, setup.agent.wants_retraining(run.agent, context)))
        with clause("it must keep to the budget"):
            assert not wanted or context.budget_left > 0, (
                f"it asked to retrain in round {round} with none left"
            )
        with clause("it must wait for the plan, as waits_for_plan promises"):
            assert not (wanted and setup.agent.traits.waits_for_plan) or context.due, (
                f"it did not in round {round}"
            )
        with clause("its state's types must be stable, and its arm one integer"):
            epoch, before = rounds.retrain(setup, epoch, run, round) if wanted else (epoch, run)
            run, played = rounds.play(setup, epoch, before, round)
        inspect(played, int((run.pulls - before.pulls).argmax()))
        arms.append(played.feedback.arm)
        if run.stop_round == round:
            break
    tally = Tally(round, run.pulls, epoch.context.retrain_times)
    with clause("its regret must be two finite numbers, choice and delay"):
        regret = sum(rounds.regrets(setup, run.environment, tally))
        assert jnp.shape(regret) == (), f"it has shape {jnp.shape(regret)}"
        assert jnp.isfinite(regret), f"it is {regret}"
    return (
        tally.pulls,
        tally.retrain_times,
        regret,
        jnp.pad(jnp.stack(arms), (0, experiment.horizon - len(arms))),
        numbers(run.agent),
    )


def _scaled(part: Any, factor: float) -> Any:
    """The part with each real number multiplied, and made an array so that `jit` traces it."""

    def scaled(leaf: Any) -> Any:
        is_real = isinstance(leaf, float) or eqx.is_inexact_array(leaf)
        return jnp.asarray(leaf * factor, float) if is_real else leaf

    return jax.tree.map(scaled, part)


def _static_reals(part: Any) -> list[str]:
    found = []
    for spec in dataclasses.fields(part):
        value = getattr(part, spec.name)
        if spec.metadata.get("static") and isinstance(value, float):
            found.append(spec.name)
        elif isinstance(value, Part):
            found += _static_reals(value)
    return found


def numbers(state: Any) -> list[jax.Array]:
    """A state's leaves, with keys as their words."""
    leaves = jax.tree.leaves(state)
    return [jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x for x in leaves]


def _assert_same(first: Any, second: Any) -> None:
    as_floats = jax.tree.map(lambda leaf: np.asarray(leaf, float), (first, second))
    chex.assert_trees_all_close(*as_floats, rtol=1e-4, atol=1e-5)
