"""`rollout` under a user's own `vmap`, which gets the kernel where it can and works everywhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from tests.agents.test_contract import Branching
from tests.backends.settings import EXACT, Counting
from tests.built_ins import HORIZON, IMPROVING, TIMES
from tests.helpers import EpsilonGreedy, python

pytestmark = pytest.mark.device
KEYS = jax.vmap(lambda run: bib.run_key(0, run))(jnp.arange(70))


def run_with(sigma, key, **options):
    environment = bib.ImprovableArms(IMPROVING.means, sigma, increments=0.01)
    return bib.rollout(environment, bib.UCB(), TIMES, HORIZON, key, **options)


@pytest.mark.crossing("agreements")
@pytest.mark.quick
def test_a_user_s_nested_vmaps_are_one_call_of_the_kernel():
    def grid(**options):
        regrets = jax.vmap(lambda sigma, key: run_with(sigma, key, **options).regret, (None, 0))
        return jax.jit(jax.vmap(regrets, (0, None)))

    inputs, kernel, scanned = (jnp.array([0.5, 2.0]), KEYS), grid(), grid(record=lambda round: 0)
    calls = [one.lower(*inputs).as_text() for one in (kernel, scanned)]
    assert [text.count("@bib_jax_") + text.count("xla.gpu.ptx") for text in calls] == [1, 0]
    assert np.isclose(kernel(*inputs), scanned(*inputs), rtol=1e-4).mean() >= 0.9
    simulated = bib.simulate(IMPROVING, bib.UCB(), TIMES, horizon=HORIZON, runs=len(KEYS))
    assert np.isclose(kernel(*inputs)[0], simulated.regret, rtol=1e-4).mean() >= 0.9


@pytest.mark.crossing("agreements")
def test_in_exact_arithmetic_the_kernel_the_scan_and_simulate_agree_on_every_run():
    def regrets(**options):
        return jax.vmap(lambda key: bib.rollout(EXACT, Counting(), TIMES, HORIZON, key, **options).regret)(
            KEYS
        )

    simulated = bib.simulate(EXACT, Counting(), TIMES, horizon=HORIZON, runs=len(KEYS)).regret
    assert regrets().tolist() == regrets(record=lambda round: 0).tolist() == simulated.tolist()


@pytest.mark.crossing("objectives")
def test_a_state_still_has_its_gradient_under_vmap():
    def estimates(sigma, **options):
        return jax.vmap(lambda key: run_with(sigma, key, **options).agent_state.means)(KEYS[:3]).sum()

    slope = float(jax.grad(estimates)(0.5))
    assert slope != 0
    assert slope == pytest.approx(float(jax.grad(estimates)(0.5, record=lambda round: 0)), rel=1e-4)


class Tabled(EpsilonGreedy):
    """Has a field that is no number, and reads a large constant."""

    label: str = "tabled"

    def act(self, state, context, key):
        return state, jnp.asarray(np.arange(5000) // 7 % 2)[context.round]


def pulls_of(agent):
    return jax.vmap(lambda key: bib.rollout(bib.Stationary([0.5, 0.4]), agent, None, 20, key).pulls)


@pytest.mark.quick
def test_it_runs_without_jit_on_no_runs_and_when_exported():
    pulls = pulls_of(Tabled())
    assert pulls(KEYS[:2]).tolist() == [[13, 7]] * 2
    assert pulls(KEYS[:0]).shape == (0, 2)
    assert jax.export.export(jax.jit(pulls))(KEYS[:1]).call(KEYS[:1]).tolist() == [[13, 7]]


def test_an_agent_may_still_branch_on_its_own_numbers_in_python():
    assert pulls_of(Branching(0.9))(KEYS[:2]).tolist() == [[20, 0]] * 2


@pytest.mark.crossing("agreements")
@pytest.mark.parametrize(
    "checks",
    [
        pytest.param(["rollouts"], marks=pytest.mark.quick),
        ["expectations", "gradients_through_shard_map", "simulations"],
    ],
    ids=" ".join,
)
def test_on_two_devices(checks):
    done = python(
        "from tests.backends import on_devices" + "".join(f"; on_devices.{one}()" for one in checks)
    )
    assert done.returncode == 0, done.stderr
