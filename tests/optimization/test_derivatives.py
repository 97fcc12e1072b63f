"""A derivative is right, or an error: at any order, and in any mode."""

import jax
import jax.numpy as jnp
import pytest

import bib_jax as bib
from tests.helpers import LEADER, TIGHT
from tests.release.programs_3b8e664 import Boltzmann

KEY, MEANS = jax.random.key(0), jnp.array([0.05, 0, 0])
FUNCTIONS = {
    "elimination": lambda x: bib.expected_regret(
        bib.ImprovableArms(MEANS), TIGHT, 100 * x[None], 10**5, samples=4
    ),
    "leader": lambda x: bib.expected_regret(
        bib.ImprovableArms(MEANS, feedback="full"), LEADER, 100 * x[None], 10**4
    ),
    "policy": lambda x: bib.expected_regret(bib.Stationary(MEANS), Boltzmann(x), None, 10, samples=8),
    "smoothed": lambda x: bib.smoothed_regret(
        bib.ImprovableArms(MEANS, increments=1), bib.UCB(), x[None], 10, KEY, samples=8
    ),
}
MODES = [jax.jacfwd, jax.jacrev]


def in_a_scan(function):
    return lambda x: jax.lax.scan(lambda total, _: (total + function(x), None), 0.0, length=1)[0]


@pytest.mark.crossing("objectives")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_both_modes_give_the_first_derivative_and_refuse_the_second(name):
    function, x = jax.jit(FUNCTIONS[name]), jnp.array(3.0)
    forward, reverse = (float(jax.jit(mode(function))(x)) for mode in MODES)
    assert forward == pytest.approx(reverse, rel=1e-3)
    assert forward != 0
    for second in [
        jax.hessian(function),
        jax.grad(jax.grad(in_a_scan(function))),
        jax.jacrev(jax.jacfwd(function)),
    ]:
        with pytest.raises(ValueError, match="no second derivative"):
            jax.jit(second).lower(x)


@pytest.mark.crossing("objectives")
def test_a_mixed_second_derivative_is_refused_too():
    def regret(sharpness, sigma):
        return bib.expected_regret(bib.Stationary(MEANS, sigma), Boltzmann(sharpness), None, 10, samples=8)

    with pytest.raises(ValueError, match=r"no second derivative|only in the agent's numbers"):
        jax.grad(jax.grad(regret), argnums=1)(3.0, 1.0)


@pytest.mark.crossing("objectives")
@pytest.mark.parametrize("mode", MODES)
def test_a_derivative_that_we_lack_is_refused_with_its_reason_and_spoils_no_other(mode):
    def run(sigma):
        return bib.rollout(bib.Stationary(MEANS, sigma), bib.UCB(), None, 3, KEY)

    with pytest.raises(ValueError, match="no useful gradient"):
        mode(lambda sigma: run(sigma).regret)(1.0)
    with pytest.raises(ValueError, match="no gradient in the means"):
        mode(lambda means: bib.expected_regret(bib.ImprovableArms(means), TIGHT, [9], 100, samples=4))(MEANS)
    noise = run(1.0).agent_state.means - MEANS
    assert jax.jit(mode(lambda sigma: run(sigma).agent_state.means))(1.0).tolist() == pytest.approx(
        noise.tolist(), abs=1e-6
    )


def test_a_closed_form_time_that_lands_on_a_whole_round_keeps_its_slope():
    def times(alpha):
        return bib.ClosedFormSchedule(3).times(bib.DecreasingBiases([1, 0], alpha=alpha), 10**9)

    assert jax.jacfwd(times)(0.5) == pytest.approx((times(0.5001) - times(0.4999)) / 0.0002, rel=1e-3)
