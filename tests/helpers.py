import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib

ROOT = Path(__file__).parents[1]
FIVE = [0.5, 0.4, 0.3, 0.2, 0.1]
ONE_BEST = [1, 0, 0, 0, 0]
CLOSED_FORM = bib.ClosedFormSchedule(3)
TIGHT = bib.SuccessiveElimination("tight")
LEADER = bib.FollowTheLeader()
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}
"""Options that keep a Dask cluster on this machine."""


def z_score(sample, mean, stderr=0.0):
    """How many standard errors lie between a sample's mean and a reference."""
    error = np.hypot(np.std(sample, ddof=1) / np.sqrt(len(sample)), stderr)
    return abs(np.mean(sample) - mean) / max(error, 1e-9 * max(abs(mean), 1))


def z_between(first, second):
    return z_score(first, np.mean(second), np.std(second, ddof=1) / np.sqrt(len(second)))


def recorded(environment, agent, schedule, horizon, record, runs=6):
    """A few rollouts, as NumPy arrays with the runs on the first axis."""
    run = jax.vmap(lambda key: bib.rollout(environment, agent, schedule, horizon, key, record=record))
    return jax.tree.map(np.asarray, jax.jit(run)(jax.random.split(jax.random.key(0), runs)))


def real_data(name):
    """A file of public data that may lie beside the checkout; the test is skipped without it."""
    path = next(ROOT.parent.glob(f"*/data/{name}"), None)
    return path or pytest.skip(f"{name} is not at hand")


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT, **options)


class EpsilonGreedy(bib.Agent):
    """An agent as a user would write it."""

    epsilon: float = 0.1

    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms)

    def act(self, state, context, key):
        explore = bib.uniform(key) < self.epsilon
        return state, bib.argmax(jnp.where(explore, 0.0, state.means), key)

    def update(self, state, context, feedback):
        return state.update(feedback)


class Impatient(EpsilonGreedy):
    """Picks its own times, and ignores the budget."""

    def wants_retraining(self, state, context):
        return context.round % 7 == 0
