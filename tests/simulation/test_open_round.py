"""Metrics, stopping, features and choices, against a plain NumPy loop. All arithmetic here is exact."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.rounds import Epoch
from bib_jax.simulation.streams import Stream
from tests.helpers import TIGHT

HORIZON, TIMES, RUNS, CHECKPOINTS = 90, [10, 30, 80], 40, [5, 31, 60, 90]


def eighths(key, shape=()):
    return jnp.floor(8 * bib.uniform(key, shape)) / 8


class Shops(bib.Environment):
    """An arm is worth its feature, plus a level that a retraining raises for the arm that was chosen."""

    gain: float = 0.25

    def problem(self, horizon):
        return bib.Problem(arms=3, horizon=horizon)

    def init(self, key):
        return {"levels": jnp.zeros(3), "regret": 0.0, "shown": 0}

    def retrain(self, state, context, key):
        assert context.features is None
        return state | {"levels": bib.add_at(state["levels"], context.choice["arm"], self.gain)}

    def observe(self, state, context, key):
        return state | {"shown": state["shown"] + 1}, {"worth": eighths(key, (3,))}

    def step(self, state, context, arm, key):
        assert context.choice is None
        worth = context.features["worth"] + state["levels"]
        state = state | {"regret": state["regret"] + worth.max() - worth[arm]}
        return state, bib.Feedback.bandit(arm, 3, worth[arm] + eighths(key))

    def regret(self, state, tally):
        return state["regret"], 0.0


class Shopper(bib.Agent, bib.Stopping):
    """It plays the best feature, retrains the arm that has paid most, and stops once it has earned enough."""

    enough: float = 96.0

    def init(self, problem, key):
        return jnp.zeros(problem.features["worth"].shape), jnp.int32(0)

    def retraining_choice(self, state, context, key):
        return {"arm": self.recommend(state), "before": context.retrainings}

    def retrain(self, state, context, key):
        return state[0], state[1] + context.choice["before"].astype(jnp.int32)

    def act(self, state, context, key):
        return state, jnp.argmax(context.features["worth"])

    def update(self, state, context, feedback):
        return bib.add_at(state[0], feedback.arm, feedback.observation), state[1]

    def is_done(self, state, context):
        assert context.features is None
        return state[0].sum() >= self.enough

    def recommend(self, state):
        return jnp.argmax(state[0])


class Switches(bib.Metric):
    def init(self, problem):
        return jnp.int32(-1), -1

    def update(self, state, round):
        return round.feedback.arm, state[1] + (round.feedback.arm != state[0])

    def value(self, state, run):
        return state[1]


def seen(run):
    return {"shown": run.environment_state["shown"], "befores": run.agent_state[1]}


METRICS = {"switches": Switches(), "seen": seen}
NAMES = ["stop_round", "recommended_arm", "switches", "seen.shown", "seen.befores"]


@functools.cache
def in_numpy(enough=96.0):
    """For regret and for each metric: its value at each checkpoint, shape (runs, checkpoints)."""

    def draws(run):
        setup = Experiment.of(Shops(), Shopper(), TIMES, HORIZON).setup
        epoch, rounds = Epoch.first(setup, HORIZON, bib.run_key(0, run)), jnp.arange(1, HORIZON + 1)
        features = jax.vmap(lambda round: eighths(epoch.key(Stream.FEATURES, round), (3,)))(rounds)
        return features, jax.vmap(lambda round: eighths(epoch.key(Stream.ENVIRONMENT_ROUND, round)))(rounds)

    curves = []
    for features, noise in zip(*jax.device_get(jax.vmap(draws)(jnp.arange(RUNS))), strict=True):
        levels, sums, regret, arms, done, rows = np.zeros(3), np.zeros(3), 0.0, [], 0, []
        for round in range(1, HORIZON + 1):
            if sums.sum() < enough:
                if round in TIMES:
                    levels[sums.argmax()] += 0.25
                    done += 1
                worth, arm = features[round - 1] + levels, features[round - 1].argmax()
                regret += worth.max() - worth[arm]
                sums[arm] += worth[arm] + noise[round - 1]
                arms.append(arm)
            switches = np.count_nonzero(np.diff(arms))
            rows.append([regret, len(arms), sums.argmax(), switches, len(arms), sum(range(done))])
        curves.append(np.array(rows)[np.array(CHECKPOINTS) - 1])
    return dict(zip(["regret", *NAMES], np.moveaxis(curves, -1, 0), strict=True))


@pytest.mark.quick
@pytest.mark.device
@pytest.mark.parametrize("backend", ["kernel", "xla"])
def test_simulate_agrees_with_numpy_at_every_checkpoint(backend):
    options = {"horizon": HORIZON, "runs": RUNS, "checkpoints": CHECKPOINTS, "backend": backend}
    result = bib.simulate(Shops(), Shopper(), TIMES, metrics=METRICS, **options)
    np.testing.assert_equal(result.metric_curves | {"regret": result.regret_curve}, in_numpy())
    np.testing.assert_equal(result.metrics, {name: in_numpy()[name][:, -1] for name in NAMES})
    stops = result.metrics["stop_round"]
    assert stops.dtype == np.int64
    assert stops.min() < 80 < stops.max()
    np.testing.assert_array_equal(result.retrain_times[:, -1], np.where(stops < 80, HORIZON + 1, 80))


@pytest.mark.parametrize("way", ["alone", "on the kernel", "recorded"])
def test_rollout_agrees_with_numpy(way):
    def play(run):
        record = (lambda round: round.context.round) if way == "recorded" else None
        return bib.rollout(
            Shops(), Shopper(), TIMES, HORIZON, bib.run_key(0, run), record=record, metrics=METRICS
        )

    batch = jax.jit(functools.partial(jax.lax.map, play) if way == "alone" else jax.vmap(play))
    assert ("@bib_jax_" in batch.lower(jnp.arange(RUNS)).as_text()) == (way == "on the kernel")
    runs = jax.device_get(batch(jnp.arange(RUNS)))
    np.testing.assert_equal(
        runs.metrics | {"regret": runs.regret}, {k: v[:, -1] for k, v in in_numpy().items()}
    )
    if way == "recorded":
        np.testing.assert_array_equal(np.count_nonzero(runs.records, axis=1), runs.metrics["stop_round"])


@pytest.mark.filterwarnings("error")
def test_a_resumed_sweep_agrees_with_numpy(tmp_path):
    def sweep(enough, runs, metrics=METRICS):
        options = {"horizon": HORIZON, "checkpoints": CHECKPOINTS, "metrics": metrics, "out": tmp_path}
        return bib.sweep(Shops(), Shopper(), TIMES, runs=runs, over={"agent.enough": enough}, **options)

    sweep([96.0], 7)
    table = sweep([96.0, 50.0], RUNS)
    pd.testing.assert_frame_equal(table, bib.load(tmp_path))
    for enough, rows in table.groupby("agent.enough"):
        for name, curves in in_numpy(enough).items():
            np.testing.assert_array_equal(np.stack(rows[f"{name}_curve"]), curves)
            np.testing.assert_array_equal(rows[name], curves[:, -1])
    with pytest.raises(ValueError, match="holds another study: its metrics"):
        sweep([96.0], RUNS, None)


WRAPPERS = [bib.Wrapper, lambda inner: bib.SafePlay(inner, 1.0, 0.5, check_promise=False)]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_wrapper_passes_all_of_it_on(wrap):
    result = bib.simulate(Shops(), wrap(Shopper()), TIMES, horizon=HORIZON, runs=RUNS)
    np.testing.assert_equal(result.metrics, {name: in_numpy()[name][:, -1] for name in NAMES[:2]})
    np.testing.assert_array_equal(result.regret, in_numpy()["regret"][:, -1])


class AfterRounds(bib.UCB, bib.Stopping):
    rounds: float = 25.0

    def is_done(self, state, context):
        return context.round >= self.rounds


def test_a_wrapped_agent_stops_by_its_own_clock():
    environment, options = bib.Stationary([0.5, 0.1], sigma=0.1), {"horizon": 900, "runs": 4}
    restarted = bib.simulate(environment, bib.Restart(AfterRounds()), [11], **options)
    assert set(restarted.metrics["stop_round"]) == {35}
    paused = bib.simulate(environment, bib.ConservativeGuard(AfterRounds(), 0.05, 0.5), **options)
    assert 25 < paused.metrics["stop_round"].min() <= paused.metrics["stop_round"].max() < 900


@pytest.mark.parametrize("backend", ["kernel", "xla"])
def test_a_run_that_has_stopped_costs_nothing(backend):
    options = {"horizon": 10**12, "runs": 4, "checkpoints": 3, "backend": backend}
    result = bib.simulate(bib.Stationary([0.5, 0.1]), AfterRounds(), **options)
    assert result.pulls.sum(axis=1).tolist() == [25] * 4


class Rounds(bib.Metric, bib.AveragedFeedback):
    def init(self, problem):
        return 0

    def update(self, state, round):
        return state + round.feedback.rounds

    def value(self, state, run):
        return {"counted": state, "pulled": run.pulls.sum()}


def test_a_held_agent_stops_between_holds_on_either_engine():
    environment, agent = bib.Stationary([0.5, 0.1], sigma=0), bib.Hold(AfterRounds(rounds=1000.0), 0.25)
    options = {"horizon": 10**6, "runs": 2, "checkpoints": [1, 500, 10**6], "metrics": {"rounds": Rounds()}}
    leapt, stepped = (bib.simulate(environment, agent, engine=name, **options) for name in ("auto", "step"))
    (stop,) = set(stepped.metrics["stop_round"])
    assert (leapt.engine, 1000 < stop < 1250) == ("leap", True)
    np.testing.assert_equal(leapt.metrics, stepped.metrics)
    # A leap passes round 500. The pulls are known there, but a state is not.
    np.testing.assert_array_equal(leapt.metric_curves["rounds.pulled"][0], [1, 500, stop])
    np.testing.assert_array_equal(leapt.metric_curves["rounds.counted"][0], [1, np.nan, stop])


class UntilOneIsLeft(bib.SuccessiveElimination, bib.Stopping):
    def is_done(self, state, context):
        return state.active.sum() == 1


ARMS = bib.ImprovableArms([0.5, 0.1])


@pytest.mark.parametrize(
    ("environment", "agent", "options", "cause"),
    [
        (Shops(), bib.Hold(bib.UCB()), {}, "Hold plays one arm for many rounds, but Shops shows features"),
        (Shops(), TIGHT, {}, "Shops shows features"),
        (ARMS, UntilOneIsLeft("tight"), {}, "could be done within a leap"),
        (
            ARMS,
            bib.Hold(bib.UCB()),
            {"metrics": {"a": Switches()}},
            "Switches does not declare AveragedFeedback",
        ),
        (ARMS, TIGHT, {"metrics": {"a": Rounds()}}, "leaps show no feedback, which Rounds needs"),
        (ARMS, TIGHT, {"metrics": {"a": lambda run: run.agent_state.arm}}, "cannot read the state"),
        (ARMS, TIGHT, {"metrics": {"a": lambda run: run.pulls}}, r"'a' must be one number.*shape \(2,\)"),
        (ARMS, TIGHT, {"metrics": {"regret": seen}}, "not the name of a column"),
        (ARMS, TIGHT, {"metrics": {"a": Switches}}, "the metric 'a' must be"),
        (ARMS, TIGHT, {"metrics": [seen]}, "a mapping from names to metrics"),
    ],
)
def test_what_cannot_be_served_is_refused_with_the_reason(environment, agent, options, cause):
    with pytest.raises(ValueError, match=cause):
        bib.simulate(environment, agent, horizon=100, runs=1, engine="leap", **options)


def test_no_formula_ignores_a_stop():
    with pytest.raises(ValueError, match="can stop"):
        bib.expected_regret(ARMS, UntilOneIsLeft("tight"), [5], 1000)


@pytest.mark.crossing("contracts")
@pytest.mark.usefixtures("back_ends_trusted")
def test_the_checks_take_such_parts():
    bib.testing.check_agent(Shopper(enough=20.0), Shops())
    bib.testing.check_environment(Shops(), choice={"arm": 1})


def test_a_metric_changes_no_run():
    plain, measured = (
        bib.simulate(ARMS, bib.ThompsonSampling(), [9], horizon=200, runs=40, metrics=metrics)
        for metrics in (None, {"switches": Switches()})
    )
    np.testing.assert_array_equal(plain.pulls, measured.pulls)
    assert (plain.metrics, list(measured.to_frame())[4]) == ({}, "switches")


class SlipsInAHold(bib.ScheduleRule, bib.AveragedFeedback):
    def init(self, problem, key):
        return ()

    def update(self, state, context, feedback):
        return state

    def next_time(self, state, context):
        return jnp.where(context.round == 500, jnp.nan, jnp.inf)


def test_neither_engine_heeds_a_rule_within_a_hold():
    parts = bib.Stationary([0.5, 0.25], sigma=0), bib.Hold(bib.UCB(), 0.5), SlipsInAHold(1)
    regrets = [bib.simulate(*parts, horizon=1000, runs=1, engine=name).mean for name in ("step", "leap")]
    assert regrets == [0.25, 0.25]
