"""A number stays within its field's range when it is perturbed, and gives NaN if it is traced outside."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import LEADER

KEY, ARMS = jax.random.key(0), bib.Stationary([0.5, 0.4])
JUMPING = bib.PiecewiseArms([[1, 0], [0, 1]] * 2, [250, 500, 750], sigma=0.5)
CASES = {
    "a chance": (lambda x: (bib.Stationary(jnp.array([x, 0.9]), noise="bernoulli"), bib.UCB(), []), 1, 1.3),
    "a later chance": (
        lambda x: (bib.PiecewiseArms(jnp.array([[0.5], [x]]), [99], noise="bernoulli"), bib.UCB(), []),
        0,
        -0.1,
    ),
    "a prior's chance": (
        lambda x: (bib.Stationary(bib.UniformPrior(2, high=x), noise="bernoulli"), bib.UCB(), []),
        1,
        1.3,
    ),
    "a prior's ends": (lambda x: (bib.Stationary(bib.UniformPrior(2, low=x)), bib.UCB(), []), 1, 2),
    "changes": (lambda x: (bib.PiecewiseArms([[1], [0], [1]], jnp.array([9, x])), bib.UCB(), []), 10, 5),
    "a bound": (lambda x: (bib.ImprovableArms([1], increments=1, increment_bound=x), bib.UCB(), [2]), 1, 0),
    "a deviation": (lambda x: (bib.Stationary([1, 0], sigma=x), bib.UCB(), []), 0, -1),
    "a wrapped agent's loss": (lambda x: (ARMS, bib.Restart(bib.ConservativeUCB(x)), []), 1, 0),
    "a rule's delta": (lambda x: (ARMS, bib.UCB(), bib.ChangeDetector(1, x)), 1, 2),
    "a time": (lambda x: (ARMS, bib.UCB(), x[None]), 1, 0.5),
}


@pytest.mark.crossing
@pytest.mark.parametrize("name", CASES)
def test_a_traced_number_gives_nan_where_a_plain_one_is_refused(name):
    parts, inside, outside = CASES[name]
    regrets = jax.jit(lambda x: bib.rollout(*parts(x), 20, KEY).regret)
    assert [bool(np.isnan(regrets(jnp.float32(x)))) for x in (inside, outside)] == [False, True]
    with pytest.raises(ValueError, match="must be"):
        bib.rollout(*parts(jnp.float32(outside)), 20, KEY)


@pytest.mark.parametrize(
    "regret",
    [
        lambda x: bib.expected_regret(bib.ImprovableArms([1, 0], alpha=x, feedback="full"), LEADER, [9], 99),
        lambda x: bib.smoothed_regret(ARMS, bib.Discounted(bib.UCB(), x), [], 20, KEY, samples=4),
    ],
    ids=["formula", "smoothing"],
)
def test_so_does_its_gradient(regret):
    function = jax.jit(jax.value_and_grad(regret))
    assert np.isfinite(function(1.0)).all()
    assert np.isnan(function(1.5)).all()


def test_a_traced_integer_horizon_is_refused_and_the_advice_works():
    def worst(horizon):
        return bib.expected_worst_case(bib.ImprovableArms([1, 0], feedback="full"), LEADER, [100.0], horizon)

    horizons = np.array([10**10])
    with pytest.raises(ValueError, match=r"32-bit integer.*astype\(float\)"):
        jax.vmap(worst)(horizons)
    assert jax.vmap(worst)(horizons.astype(float))[0] == pytest.approx(float(worst(10**10)), rel=1e-3)


@pytest.mark.crossing("objectives")
@pytest.mark.parametrize(
    ("environment", "agent", "at", "step"),
    [
        (JUMPING, lambda discount: bib.Discounted(bib.UCB(), discount), 0.97, 0.004),
        (
            bib.Stationary([1, 0], 0.2),
            lambda window: bib.SlidingWindow(bib.UCB(), window, capacity=60),
            45.0,
            3,
        ),
    ],
    ids=["discount", "window"],
)
def test_the_slope_near_the_end_of_a_range_is_the_true_one(environment, agent, at, step):
    slope = jax.grad(lambda x: bib.smoothed_regret(environment, agent(x), [], 1000, KEY, samples=4000))(at)
    less, more = (
        bib.simulate(environment, agent(at + move), horizon=1000, runs=4000).mean for move in (-step, step)
    )
    assert slope == pytest.approx((more - less) / (2 * step), rel=0.2)
