"""`smoothed_regret` has a gradient in the environment's numbers, for agents that have no relaxation."""

import jax
import numpy as np
import pytest

import bib_jax as bib

HORIZON, TIMES = 300, [30.0, 100.0]
NUMBERS = {
    "sigma": (lambda x: bib.ImprovableArms([0.5, 0.2, 0.0], sigma=x), 0.5, 0.05),
    "alpha": (lambda x: bib.ImprovableArms([0.5, 0.2, 0.0], alpha=x), 0.4, 0.04),
    "a mean of 0": (lambda x: bib.Stationary([0.5, 0.2, x], sigma=0.5), 0.0, 0.05),
    "the best mean": (lambda x: bib.Stationary([100 + x, 100.0, 99.8], sigma=0.3), 0.4, 0.04),
    "a chance": (lambda x: bib.Stationary([0.9, x, 0.3], noise="bernoulli"), 0.7, 0.03),
    "a piece's mean": (lambda x: bib.PiecewiseArms([[0.5, 0.2], [0.1, x]], [150], 0.3), 0.9, 0.05),
    "a chance near 1": (lambda x: bib.Stationary([x, 0.5], noise="bernoulli"), 0.98, 0.01),
    "theta, beside an intercept": (lambda x: bib.LinearArms([10, x], [[1, 0], [1, 1]], 0.3), 0.5, 0.05),
    "a feature": (lambda x: bib.LinearArms([3, 0.5], [[1, 1], [x, 0]], 0.3), 1.0, 0.015),
    "drift": (lambda x: bib.DriftingArms([0.5, 0.4], x, sigma=0.2), 0.02, 0.002),
}


@pytest.mark.crossing
@pytest.mark.parametrize(
    "agent", [bib.UCB(noise_scale=0.3), bib.WeightedMOSS(), bib.ThompsonSampling()], ids=repr
)
@pytest.mark.parametrize("name", NUMBERS)
def test_a_slope_agrees_with_differences_of_simulations(name, agent):
    make, value, step = NUMBERS[name]
    above, below = (
        bib.simulate(make(value + h), agent, TIMES, horizon=HORIZON, runs=40_000) for h in (step, -step)
    )
    differences = (above.regret - below.regret) / (2 * step)

    slope = jax.jit(
        jax.grad(lambda x, key: bib.smoothed_regret(make(x), agent, TIMES, HORIZON, key, samples=16_000))
    )
    slopes = np.array([slope(value, key) for key in jax.random.split(jax.random.key(0), 10)])
    error = np.hypot(slopes.std(ddof=1) / np.sqrt(10), differences.std() / 200)
    assert slopes.mean() == pytest.approx(differences.mean(), abs=4 * error + 0.02 * abs(differences.mean()))
    assert abs(differences.mean()) > 5 * error, "a slope of 0 must not pass"


@pytest.mark.parametrize("increment", [0.0, 1e-4])
def test_the_times_do_not_drown_the_slope_in_a_small_number(increment):
    def regret(increment):
        environment = bib.ImprovableArms([0.5], increments=increment)
        return bib.smoothed_regret(environment, bib.UCB(), [1.0, 50.0], 100, jax.random.key(0), samples=4096)

    # The second retraining comes about 50 rounds late, and each of those rounds loses the increment.
    assert jax.grad(regret)(increment) == pytest.approx(50, rel=0.1)


def test_the_rounds_of_changes_have_no_gradient():
    def regret(change):
        world = bib.PiecewiseArms([[0.5, 0.2], [0.1, 0.9]], [change])
        return bib.smoothed_regret(world, bib.UCB(), None, 20, jax.random.key(0), samples=8)

    assert jax.vmap(regret)(np.array([5.0, 10.0]))[1] == pytest.approx(regret(10))
    with pytest.raises(ValueError, match="changes are whole rounds"):
        jax.grad(regret)(10.0)
