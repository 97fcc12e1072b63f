"""Linear bandits as papers have them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import z_between

MEANS = [0.5, 0.7, 0.2]
FEATURES = np.array([[1, 0.5, 0], [1, 1, 0.2], [1, 0, 1], [1, -0.4, 0.3], [1, 0.8, -0.5]])
FIXED = bib.LinearArms([0.4, 0.3, -0.2], FEATURES, sigma=0.3)


@pytest.mark.parametrize("scale", [1, 0.3])
def test_with_the_identity_it_has_the_law_of_stationary_arms(scale):
    linear, plain = bib.LinearArms(MEANS, np.eye(3)).scaled(scale), bib.Stationary(MEANS).scaled(scale)
    ours, theirs = (
        bib.simulate(one, bib.UCB(), horizon=500, runs=4000, seed=seed, reward=True, safety=True)
        for seed, one in enumerate((linear, plain))
    )
    for name in ("regret", "reward", "worst_loss"):
        assert z_between(getattr(ours, name), getattr(theirs, name)) < 4


def test_its_worst_case_is_that_of_stationary_arms():
    ours, theirs = (
        bib.worst_case_regret(one, bib.MOSS(), horizon=500, runs=2000)
        for one in (bib.LinearArms(MEANS, np.eye(3)), bib.Stationary(MEANS))
    )
    assert ours.regret == pytest.approx(theirs.regret, abs=4 * np.hypot(ours.stderr, theirs.stderr))


@pytest.mark.crossing("contracts")
def test_fixed_arms_keep_the_contract():
    bib.testing.check_environment(FIXED)


def test_a_guarded_linear_agent_keeps_its_promise_where_one_alone_does_not():
    guard = bib.ConservativeGuard(bib.LinUCB(), 0.05, default_mean=0.55, delta=0.05)
    safe, free = (
        bib.simulate(FIXED, one, horizon=3000, runs=2000, safety=True) for one in (guard, guard.inner)
    )
    assert np.mean(safe.worst_loss > 0.05) <= 0.05 < 0.25 < np.mean(free.worst_loss > 0.05)
    assert safe.pulls[:, 0].mean() < 1500


def test_a_worst_case_that_would_move_a_known_default_is_refused():
    arms = bib.LinearArms([0.5, 0.6], [[1, 0], [0, 1], [0.2, 0.2]])
    assert FIXED.scaled(0.1).default_range() == pytest.approx((0.55, 0.55))
    with pytest.raises(ValueError, match="leave `default_mean` out"):
        bib.worst_case_regret(arms, bib.ConservativeGuard(bib.UCB(), 0.1, 0.5), horizon=50, runs=8)
    assert bib.worst_case_regret(arms, bib.ConservativeGuard(bib.UCB(), 0.1), horizon=50, runs=8).regret > 0


@pytest.mark.parametrize(("width", "covers"), [(None, True), (0.1, False)])
def test_the_radius_covers_theta_in_all_rounds(width, covers):
    arms, delta = bib.LinearArms([0.3, -0.2, 0.1], 4), 0.2
    agent = bib.LinUCB(width, ridge=0.5, delta=delta, theta_bound=0.4)

    def record(round):
        state = round.agent_state
        distance = jnp.linalg.norm(jnp.linalg.solve(state.model.root.T, state.model.theta - arms.theta))
        by_formula = -2 * jnp.linalg.slogdet(state.model.root)[1] - 3 * jnp.log(0.5)
        return distance > agent.radius(state, round.context.problem), by_formula - state.model.log_growth

    run = jax.jit(jax.vmap(lambda key: bib.rollout(arms, agent, None, 200, key, record=record).records))
    misses, errors = run(jax.random.split(jax.random.key(0), 500))
    assert (misses.any(axis=1).mean() <= delta) == covers
    assert abs(errors).max() < 1e-3


class OnTheSphere(bib.LinearArms):
    def draw_features(self, key):
        draws = super().draw_features(key)
        return draws / jnp.linalg.norm(draws, axis=1, keepdims=True)


def test_a_subclass_gives_its_own_law_of_features():
    run = bib.rollout(
        OnTheSphere([1, 0], 3), bib.LinUCB(), None, 9, jax.random.key(0), record=lambda r: r.context.features
    )
    np.testing.assert_allclose(np.linalg.norm(run.records, axis=-1), 1, rtol=1e-5)
    assert not OnTheSphere([1, 0], np.eye(2)).scalable
    assert not bib.LinearArms([1, 0], np.eye(2), drift=0.1).problem(9).fixed_gaps


def test_a_rate_can_be_measured_on_an_instance():
    blind = bib.measure_rate(
        bib.LinearArms([1, 0], 3), bib.Batched(bib.LinUCB()), horizons=[100, 300, 1000], runs=256
    )
    assert blind.exponent == pytest.approx(1, abs=0.03)
    assert np.isnan([blind.theory, *blind.table["lower_bound"]]).all()
    assert bib.plots.rates({"blind": blind}).get_ylabel() == "regret"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: bib.LinearArms([1, 0], FEATURES), r"shape of arms must be \(5, 2\)"),
        (lambda: bib.LinearArms([1, 0], [1, 2]), "arms must be a table"),
        (lambda: bib.LinUCB(delta=0.1), "needs both"),
        (lambda: bib.LinUCB(discount=0.9, delta=0.1, theta_bound=1), "does not hold"),
        (lambda: bib.ClosedFormSchedule(3).times(FIXED, 100), r"use MinimaxSchedule\(3\)"),
    ],
)
def test_bad_input_is_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.mark.quick
def test_the_closed_form_stays_where_it_is_the_paper_s_answer():
    times = bib.ClosedFormSchedule(3).times(bib.ImprovableArms(MEANS, alpha=0), 900)
    assert times.tolist() == [100] * 3
