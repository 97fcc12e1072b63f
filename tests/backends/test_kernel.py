"""Simulations in the kernel against the same ones in XLA. On a GPU, these run the GPU's kernel."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import bib_jax as bib
from bib_jax.backends import backend, trust
from bib_jax.backends.kernel import primitives
from bib_jax.backends.kernel.rules import FLOATS, Rule
from bib_jax.sweeps.study import _built_in
from tests.backends.settings import EXACT, Counting
from tests.built_ins import GAUSSIAN, HORIZON, IMPROVING, SETTINGS, TIMES, kinds_in
from tests.helpers import EpsilonGreedy, python

pytestmark = pytest.mark.device


def test_the_settings_use_every_built_in():
    used = set().union(*(kinds_in(part) for setting in SETTINGS.values() for part in setting[:2]))
    assert {*_built_in(bib.Agent).values(), *_built_in(bib.Environment).values()} <= used


@pytest.mark.crossing
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name in ("ucb", "guard"))) for name in SETTINGS]
)
def test_the_kernel_makes_xla_s_runs(name):
    *parts, options = SETTINGS[name]
    options = {"horizon": HORIZON, "runs": 70, "checkpoints": 4} | options
    kernel, xla = (bib.simulate(*parts, backend=backend, **options) for backend in ("auto", "xla"))
    assert (kernel.backend, xla.backend) == ("kernel", "xla")
    # The two round differently, so a few runs may part ways at a near tie.
    same = np.isclose(kernel.to_frame(), xla.to_frame(), rtol=1e-5, atol=1e-4).all(axis=1)
    assert same.mean() >= 0.9
    assert len(set(xla.regret)) > 5


@pytest.mark.crossing("agreements")
@pytest.mark.parametrize(
    ("environment", "agent", "options"),
    [
        (EXACT, bib.Restart(Counting()), {"safety": True, "reward": True}),
        (bib.Stationary(np.arange(40) / 64, noise="bernoulli"), Counting(), {}),
        (bib.Stationary(np.arange(5) // 2 / 4, sigma=0), bib.Hold(Counting(), 0.25), {"engine": "leap"}),
    ],
    ids=["retraining", "many arms", "leaps"],
)
def test_in_exact_arithmetic_no_run_differs(environment, agent, options):
    options = {"horizon": 2500, "runs": 70, "checkpoints": 4} | options
    kernel, xla = (
        bib.simulate(environment, agent, TIMES, backend=name, **options) for name in ("kernel", "xla")
    )
    np.testing.assert_array_equal(kernel.to_frame(), xla.to_frame())
    np.testing.assert_array_equal(kernel.regret_curve, xla.regret_curve)
    assert len(np.unique(xla.pulls, axis=0)) > 1


def test_in_exact_arithmetic_no_run_of_a_sweep_differs():
    over = {"environment.sigma": [0.25, 1, 2], "schedule": [[20, 90], [5, 200]]}
    kernel, xla = (
        bib.sweep(EXACT, Counting(), TIMES, horizon=HORIZON, runs=11, over=over, backend=name)["regret"]
        for name in ("kernel", "xla")
    )
    assert kernel.tolist() == xla.tolist()
    assert kernel.nunique() > 30


def test_factorising_on_xla_does_not_hang():
    """On jaxlib 0.10 it did, so this has a process of its own. A user's own batches take turns."""
    code = """
import jax, jax.numpy as jnp, bib_jax as bib
arms, agent = bib.LinearArms([0.1] * 33, arms=2), bib.LinUCB(discount=0.9)
mine = jax.jit(jax.vmap(lambda key: bib.rollout(arms, agent, None, 20, key).regret))
for _ in range(3):
    unread = mine(jax.random.split(jax.random.key(0), 256))
    print(bib.simulate(arms, agent, horizon=20, runs=256).backend)

class Solving(bib.LinUCB):
    def index(self, state, context, key):
        return context.features @ jnp.linalg.solve(state.model.root, state.model.theta)

print(bib.simulate(arms, Solving(), horizon=100, runs=64).backend)
"""
    done = python(code, timeout=300)
    assert done.stdout == "xla\n" * 4, done.stderr


def test_each_lane_has_its_own_parameters_and_times():
    over = {"environment.sigma": [0.1, 1, 3], "schedule": [[20, 90], [5, 200]]}
    kernel, xla = (
        bib.sweep(IMPROVING, bib.UCB(), TIMES, horizon=HORIZON, runs=11, over=over, **how)["regret"]
        for how in ({"backend": "kernel"}, {"backend": "xla"})
    )
    assert np.isclose(kernel, xla, rtol=1e-5).mean() >= 0.9


class Transforming(EpsilonGreedy):
    def act(self, state, context, key):
        return state, lax.digamma(1 + state.means).argmax()


def test_what_the_kernel_lacks_runs_in_xla_and_says_why():
    result = bib.simulate(GAUSSIAN, Transforming(), horizon=20, runs=4)
    assert result.backend == "xla"
    assert "the primitive digamma" in result.backend_reason
    assert "of test_kernel.py: `return state, lax.digamma(1 + state.means).argmax()`" in result.backend_reason
    with pytest.warns(UserWarning, match="the primitive digamma"):
        bib.sweep(GAUSSIAN, Transforming(), horizon=20, runs=4, over={"environment.sigma": [1, 2]})
    with pytest.raises(ValueError, match="the primitive digamma"):
        bib.simulate(GAUSSIAN, Transforming(), horizon=20, runs=4, backend="kernel")


def refused(*arguments, **parameters):
    raise RuntimeError("this card is not served")


@pytest.mark.parametrize(
    ("rule", "cause"), [(primitives.RULES["abs"], "differ from XLA's"), (Rule(refused, FLOATS), "not served")]
)
def test_a_kernel_that_fails_its_self_test_is_not_used(rule, cause, monkeypatch):
    device, self_test = jax.devices()[0], trust.failed_self_test.__wrapped__
    with warnings.catch_warnings(action="error"):
        assert self_test(device) is None

    monkeypatch.setitem(primitives.RULES, "sqrt", rule)
    monkeypatch.setattr(backend, "why_not_trusted", lambda platform: self_test(device))
    with pytest.warns(UserWarning, match=cause):
        roots, choice = backend.Backend("auto", device.platform).map(
            lambda _, x: jnp.sqrt(x), (), jnp.ones(3) * 4
        )
    assert choice.name == "xla"
    assert "self-test" in choice.reason
    assert roots.tolist() == [2, 2, 2]
