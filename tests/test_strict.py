"""The library runs in a program that forbids implicit promotion, and uses no key twice."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.testing.agents import _without_promises
from tests.agents.test_contract import BOUNDED
from tests.built_ins import AGENTS
from tests.helpers import LEADER, TIGHT, EpsilonGreedy

KEY, TIMES = jax.random.key(0), [3.0, 9.0]


@pytest.fixture
def strict():
    """Set as a program would set it: for every thread."""
    settings = {"jax_numpy_rank_promotion": "raise", "jax_numpy_dtype_promotion": "strict"}
    before = {name: getattr(jax.config, name) for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        with pytest.raises(ValueError, match="promotion"):
            jnp.ones(2) * jnp.arange(2)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("environment", "agent"),
    [
        *((BOUNDED, _without_promises(agent)) for agent in AGENTS),
        (bib.LinearArms([1, 0], 3, drift=0.1), bib.LinearThompson(discount=0.9)),
        (bib.ClassificationArms([[1], [0], [2], [3]] * 250, [0, 1] * 500), bib.LinUCB()),
        (bib.PiecewiseArms([[1, 0], [0, 1]], [5]), bib.UCB()),
        (bib.SeparateModels([1, 0]), bib.Targeted(bib.WeightedUCB())),
        (bib.Stationary(bib.UniformPrior(30), noise="bernoulli"), bib.KLUCB()),
        (bib.Stationary([0.5, 0.4], noise="bernoulli"), bib.ThompsonSampling()),
        (bib.Stationary([0.5, 0.4], noise="bernoulli"), bib.Hold(bib.ThompsonSampling())),
        (bib.DecreasingBiases(bib.NormalPrior(3)), bib.SuccessiveElimination()),
        (bib.ImprovableArms([1, 0], profile=bib.TabulatedProfile([1, 9], [1, 0.5])), TIGHT),
        (
            bib.RewardTable([[0.5, 0.2]] * 20),
            bib.ConservativeUCB(0.1, confidence="simple", check_promise=False),
        ),
    ],
    ids=repr,
)
def test_every_part_is_traced(strict, environment, agent):
    assert jax.eval_shape(lambda: bib.rollout(environment, agent, TIMES, 20, KEY)).regret.shape == ()


def test_a_leap_of_bernoulli_rounds_is_traced(strict):
    environment = bib.Stationary([0.5, 0.4], noise="bernoulli")
    with jax.enable_x64(True):
        context = bib.Context.start(environment.problem(100))
        lookahead = bib.Lookahead(environment, environment.init(KEY), context)
        assert jax.eval_shape(lookahead.mean_of_rounds, 1, 10.0, KEY).observation.dtype == np.float64


@pytest.mark.crossing
@pytest.mark.parametrize("model", [bib.ImprovableArms, bib.DecreasingBiases])
@pytest.mark.parametrize(
    "regret",
    [
        lambda environment, times: bib.expected_regret(environment, LEADER, times, 100),
        lambda environment, times: bib.expected_regret(environment, TIGHT, times, 100),
        lambda environment, times: bib.smoothed_regret(environment, bib.UCB(), times, 100, key=KEY),
        lambda environment, times: bib.theory.bound_objective(environment.problem(100), times),
    ],
)
def test_every_gradient_is_traced(strict, model, regret):
    def loss(times, alpha):
        return regret(model([0.5, 0.4, 0.2], alpha=alpha, feedback="full"), times)

    assert jax.eval_shape(jax.grad(loss), jnp.array(TIMES), 0.5).shape == (2,)


def test_host_functions_run(strict):
    environment = bib.ImprovableArms([1, 0, 0], feedback="full")
    stepped = bib.simulate(environment, bib.UCB(), TIMES, horizon=50, runs=2, safety=True, reward=True)
    leapt = bib.simulate(environment, TIGHT, TIMES, horizon=50, runs=2, engine="leap")
    assert stepped.pulls.sum() == leapt.pulls.sum() == 100
    table = bib.compare(environment, LEADER, retrainings=2, horizon=1000)
    assert np.isfinite(table["regret"]).all()


class KeepsKeys(EpsilonGreedy):
    """Its state is every key that it can make from those of `init` and `retrain`."""

    def keys(self, key):
        made = [key, *jax.random.split(key, 3), jax.random.fold_in(key, 7)]
        return jax.random.key_data(jnp.stack(made))

    def init(self, problem, key):
        return self.keys(key), self.keys(key)

    def retrain(self, state, context, key):
        return state[0], self.keys(key)

    def act(self, state, context, key):
        return state, 0

    def update(self, state, context, feedback):
        return state


def test_restart_uses_no_key_twice():
    run = bib.rollout(bib.ImprovableArms([1, 0]), bib.Restart(KeepsKeys()), [2], 3, KEY)
    assert len(np.unique(np.concatenate(run.agent_state.inner), axis=0)) == 10
