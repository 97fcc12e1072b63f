"""In one process, as in a notebook, an edit to a constant or a helper takes effect in the next call."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bib_jax as bib
from tests.helpers import LEADER

KEY, NOISELESS = jax.random.key(0), bib.Stationary([1, 0], sigma=0)
EDITED = types.SimpleNamespace(number=None)


class Switching(bib.UCB, bib.AveragedFeedback):
    def act(self, state, context, key):
        return state, (context.round <= EDITED.number).astype(jnp.int32)


class Tabulated(bib.UCB):
    def act(self, state, context, key):
        arms = np.arange(5000) <= EDITED.number
        return state, jax.jit(lambda round: jnp.asarray(arms, jnp.int32)[round])(context.round)


class Costly(bib.Stationary):
    def regret(self, state, tally):
        return 1.0 * EDITED.number, 0.0


class AtOnce(bib.ScheduleRule):
    def init(self, problem, key):
        return ()

    def update(self, state, context, feedback):
        return state

    def next_time(self, state, context):
        return 1.0 * EDITED.number


class Flat(bib.Profile):
    def scale(self, time):
        return EDITED.number + 0 * time


class Biased(bib.SoftmaxAgent):
    def init(self, problem, key):
        return ()

    def update(self, state, context, feedback):
        return state

    def logits(self, state, context):
        return jnp.array([1.0, -1.0]) * jnp.where(context.round <= EDITED.number, -99, 99)


def metric(run):
    return {f"of {EDITED.number}": run.round * 0 + EDITED.number}


def objective(times):
    return ((times - EDITED.number) ** 2).sum()


def simulated(environment=NOISELESS, agent=None, schedule=None, **options):
    return bib.simulate(environment, agent or bib.UCB(), schedule, horizon=20, runs=2, **options)


def swept(agent, **options):
    return bib.sweep(NOISELESS, agent, horizon=20, runs=2, over={}, **options)


def noise_in(regret):
    """The profile's value, from the regret of the leader's second round."""
    arms = bib.ImprovableArms([1, 0], feedback="full", profile=Flat())
    return 1 / (2**0.5 * -jax.scipy.special.ndtri(regret(arms) - 0.5))


CALLS = {
    "an agent": lambda: simulated(agent=Switching()).mean,
    "a long constant": lambda: simulated(agent=Tabulated()).mean,
    "a leaping agent": lambda: simulated(agent=bib.Hold(Switching(), 0), engine="leap").mean,
    "an environment": lambda: simulated(Costly([1, 0])).mean,
    "a rule": lambda: simulated(schedule=AtOnce(1)).retrain_times[0, 0],
    "a metric": lambda: swept(bib.UCB(), metrics={"one": metric})[f"one.of {EDITED.number}"][0],
    "a sweep": lambda: swept(Switching())["regret"][0],
    "a worst case": lambda: bib.worst_case_regret(NOISELESS, Switching(), horizon=20, runs=4).regret,
    "smoothing": lambda: bib.smoothed_regret(NOISELESS, Switching(), [], 20, KEY, samples=1),
    "a policy": lambda: bib.expected_regret(NOISELESS, Biased(), [], 20, samples=4),
    "a formula": lambda: noise_in(lambda arms: bib.expected_regret(arms, LEADER, [1], 2)),
    "an exact score": lambda: noise_in(
        lambda arms: bib.worst_case_regret(arms, LEADER, [1], horizon=2).regret
    ),
    "an objective": lambda: bib.optimize_schedule(
        NOISELESS, bib.UCB(), retrainings=1, horizon=20, objective=objective, steps=5, runs=0
    ).times[0],
}


@pytest.mark.crossing
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name == "a long constant")) for name in CALLS]
)
def test_an_edit_takes_effect_and_nothing_else_compiles(name, compilations):
    for EDITED.number in (3, 7):
        assert float(CALLS[name]()) == pytest.approx(EDITED.number, rel=0.01)
    compilations.clear()
    CALLS[name]()
    assert compilations == []


def test_an_edit_to_an_optimiser_s_schedule_takes_effect():
    optimizer = optax.sgd(lambda step: EDITED.number)

    def movement():
        options = {"objective": lambda times: times.sum(), "optimizer": optimizer, "steps": 2, "runs": 0}
        best = bib.optimize_schedule(NOISELESS, bib.UCB(), retrainings=1, horizon=20, **options)
        return np.ptp(best.trace_times, axis=1).max()

    EDITED.number = 0.0
    assert movement() == 0
    EDITED.number = 0.1
    assert movement() > 0
