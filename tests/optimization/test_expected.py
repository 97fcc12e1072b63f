import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bib_jax as bib
from tests.helpers import CLOSED_FORM, FIVE, LEADER, TIGHT, EpsilonGreedy, z_score

KEY = jax.random.key(0)


def at_closed_form(environment, agent, horizon):
    return bib.expected_regret(environment, agent, np.ceil(CLOSED_FORM.times(environment, horizon)), horizon)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("environment", "regret"),
    [
        (bib.ImprovableArms(FIVE, feedback="full"), 8.4861),
        (bib.ImprovableArms(FIVE, increments=0.01, feedback="full"), 86.826),
        (bib.DecreasingBiases(FIVE, feedback="full"), 3338.2),
    ],
)
def test_the_leader_s_expectation_is_exact(environment, regret):
    assert at_closed_form(environment, LEADER, 10**5) == pytest.approx(regret, rel=2e-5)


def test_two_arms_have_a_sum_in_closed_form():
    information = np.cumsum([0] + [1] * 99 + [10] * 1900)
    total = np.sum(0.05 * stats.norm.cdf(-0.05 * np.sqrt(information / 2)))
    assert bib.expected_regret(
        bib.ImprovableArms([0.05, 0], feedback="full"), LEADER, [100], 2000
    ) == pytest.approx(total, rel=1e-5)


@pytest.mark.crossing("objectives")
@pytest.mark.parametrize(
    ("environment", "horizon", "regret"),
    [
        (bib.ImprovableArms(FIVE, increments=0.01), 10**5, 363.52),
        (bib.ImprovableArms(FIVE), 10**9, 3393.4),
        (bib.DecreasingBiases(FIVE, alpha=1), 10**5, 8006.1),
        (bib.DecreasingBiases(FIVE), 10**9, 7.1974e7),
    ],
)
def test_elimination_s_relaxation_is_within_two_percent(environment, horizon, regret):
    assert at_closed_form(environment, TIGHT, horizon) == pytest.approx(regret, rel=0.02)


@pytest.mark.crossing("objectives")
def test_one_arm_has_only_the_delay_that_a_simulation_has():
    def regret(agent, times):
        return bib.expected_regret(bib.ImprovableArms([0], increments=0.1, feedback="full"), agent, times, 10)

    both = jax.jit(jax.value_and_grad(regret, 1))
    assert both(LEADER, jnp.array([1.0, 1, 1]))[0] == 0
    # Elimination cannot retrain before its first loop ends.
    assert both(TIGHT, jnp.array([1.0, 1, 1]))[0] == pytest.approx(0.3)
    for agent in (LEADER, TIGHT):
        assert both(agent, jnp.array([3.0, 5, 20]))[1].tolist() == pytest.approx([0.1, 0.1, 0])


def regret_of(model, agent):
    def regret(numbers):
        numbers = dict(numbers)
        times, scale = numbers.pop("times"), numbers.pop("gap_scale")
        environment = model(numbers.pop("means", FIVE), feedback="full", **numbers)
        return bib.expected_regret(environment, agent, times, 10**5, gap_scale=scale, samples=256)

    return regret


@pytest.mark.crossing("objectives")
@pytest.mark.parametrize("agent", [LEADER, TIGHT])
@pytest.mark.parametrize(
    ("model", "own"),
    [(bib.ImprovableArms, {"increments": [0.01, 0.02, 0.03]}), (bib.DecreasingBiases, {"phi": 0.7})],
)
def test_every_offered_gradient_matches_finite_differences(model, own, agent):
    numbers = {"times": [40.3, 2000.6, 20_000.2], "gap_scale": 0.9, "alpha": 0.9, "sigma": 0.8, **own}
    with jax.enable_x64(True):
        numbers = {
            name: jnp.array(value)
            for name, value in (numbers | ({"means": FIVE} if agent is LEADER else {})).items()
        }
        flat, rebuild = jax.flatten_util.ravel_pytree(numbers)
        both = jax.jit(jax.value_and_grad(lambda flat: regret_of(model, agent)(rebuild(flat))))
        value, gradient = both(flat)
        steps = 1e-6 * np.diag(flat)
        differences = np.array([both(flat + step)[0] - both(flat - step)[0] for step in steps]) / 2e-6
        np.testing.assert_allclose(gradient * flat, differences, rtol=1e-3, atol=1e-5 * value)
        assert np.abs(gradient).min() > 0

        for edge in ({"alpha": 0.0}, {"alpha": 1.0}, {"times": [1.0, 50, 50]}, {"sigma": 0.0}):
            moved, _ = jax.flatten_util.ravel_pytree(numbers | {name: jnp.array(edge[name]) for name in edge})
            assert np.isfinite(both(moved)[1]).all()


@pytest.mark.crossing("objectives")
def test_the_gradient_sees_the_jumps_that_a_saturating_bias_makes():
    environment, horizon = bib.DecreasingBiases(FIVE), 10**12
    times = CLOSED_FORM.times(environment, horizon)

    def regret(factor):
        return bib.expected_regret(environment, TIGHT, times * factor, horizon, gap_scale=0.07, samples=4096)

    slope = jax.jit(jax.grad(regret))(1.0)
    scaled = bib.DecreasingBiases(0.07 * np.array(FIVE))
    low, high = (
        bib.simulate(scaled, TIGHT, times * factor, horizon=horizon, runs=10_000).mean
        for factor in (0.9, 1.1)
    )
    assert slope == pytest.approx((high - low) / 0.2, rel=0.15)


@pytest.mark.crossing
@pytest.mark.quick
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: bib.expected_regret(bib.ImprovableArms([x, 0]), TIGHT, [5], 100, samples=4),
            "no gradient in the means",
        ),
        (
            lambda x: bib.expected_regret(
                bib.ImprovableArms([1, 0]), bib.SuccessiveElimination(5 * x), [5], 100, samples=4
            ),
            "or the radius",
        ),
        (lambda x: bib.rollout(bib.ImprovableArms([1, 0]), TIGHT, [x], 10, KEY).regret, "no useful gradient"),
        (
            lambda x: bib.rollout(bib.ImprovableArms([1, 0], sigma=x), TIGHT, [2], 10, KEY).regret,
            "no useful gradient",
        ),
        (
            lambda x: bib.smoothed_regret(
                bib.RewardTable(x * np.ones((200, 2))), bib.UCB(), [2], 10, KEY, samples=2
            ),
            "a table of over 256",
        ),
    ],
)
def test_other_gradients_are_refused(function, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(jax.grad(function))(1.0)


def test_a_rollout_s_records_still_have_gradients():
    def total(increment):
        environment = bib.ImprovableArms([0.0], increments=increment)
        return bib.rollout(
            environment, bib.UCB(), [4], 10, KEY, record=lambda round: round.feedback.reward
        ).records.sum()

    assert jax.jit(jax.grad(total))(0.5) == 7


@pytest.mark.parametrize(
    ("environment", "agent", "reason"),
    [
        (bib.DecreasingBiases(FIVE), bib.SuccessiveElimination(), "radius='paper' depends on the schedule"),
        (bib.ImprovableArms(FIVE), bib.UCB(), "UCB does not declare Relaxing"),
        (bib.ImprovableArms(FIVE, noise="rademacher"), TIGHT, "noise='rademacher'"),
        (bib.ImprovableArms(FIVE, feedback="full"), bib.FollowTheLeader(sigma=2), "its own sigma"),
    ],
)
def test_what_has_no_clock_is_refused_by_name(environment, agent, reason):
    with pytest.raises(ValueError, match=reason):
        bib.expected_regret(environment, agent, [10], 100)


@pytest.mark.crossing("objectives")
def test_smoothing_estimates_the_gradient_of_the_smoothed_expectation():
    environment, times = (
        bib.ImprovableArms([0.1, 0], alpha=1, increments=0.01, feedback="full"),
        jnp.array([40.0, 300.0]),
    )
    estimate = jax.jit(
        jax.grad(
            lambda t, key: bib.smoothed_regret(environment, LEADER, t, 500, key, samples=512, bandwidth=0.3)
        )
    )
    estimates = np.array([estimate(times, key) for key in jax.random.split(KEY, 32)])
    exact = jax.vmap(
        jax.grad(
            lambda t, e: bib.expected_regret(environment, LEADER, jnp.sort(t * jnp.exp(0.3 * e)) + 0.5, 500)
        ),
        (None, 0),
    )
    truth = jax.jit(exact)(times, jax.random.normal(KEY, (4000, 2))).mean(axis=0)
    for column, slope in zip(estimates.T, truth, strict=True):
        assert z_score(column, slope, 0.01 * abs(slope)) < 4 < z_score(column, 1.5 * slope)


def test_smoothing_works_for_a_user_s_agent_under_vmap():
    environment = bib.ImprovableArms([0], increments=0.1)
    slope = jax.grad(
        lambda t: bib.smoothed_regret(environment, EpsilonGreedy(), t, 400, KEY, samples=2048, bandwidth=0.1)
    )
    np.testing.assert_allclose(jax.jit(jax.vmap(slope))(jnp.array([[100.0], [200.0]])), 0.1, rtol=0.1)


@pytest.mark.parametrize(("agent", "feedback"), [(TIGHT, "bandit"), (LEADER, "full")])
def test_a_traced_nan_in_any_parameter_gives_nan(agent, feedback):
    @jax.jit
    def regret(numbers):
        mean, sigma, alpha, gap_scale, *times = numbers
        environment = bib.ImprovableArms(jnp.array([mean, 0]), sigma, alpha, feedback=feedback)
        return bib.expected_regret(environment, agent, times, 1000, gap_scale=gap_scale, samples=4)

    numbers = np.array([0.1, 1, 0.5, 1, 30, 500])
    assert 0 < regret(numbers) < 100
    assert np.isnan([regret(np.where(spoilt, np.nan, numbers)) for spoilt in np.eye(6)]).all()


def test_a_traced_nan_among_the_times_of_sampled_runs_gives_nan():
    environment = bib.ImprovableArms([0], increments=0.1)

    @jax.jit
    def regret_and_slope(times):
        slope = jax.grad(lambda t: bib.smoothed_regret(environment, bib.UCB(), t, 20, KEY, samples=4))(times)
        return jnp.append(slope, bib.rollout(environment, bib.UCB(), times, 20, KEY).regret)

    assert np.isfinite(regret_and_slope(np.array([5.0]))).all()
    assert np.isnan(regret_and_slope(np.array([np.nan]))).all()


@pytest.mark.crossing("objectives")
@pytest.mark.parametrize(
    ("means", "radius", "cause"), [(FIVE, 2.0, "a radius under 4"), ([5, 4, 3, 2, 1], "tight", "a few pulls")]
)
def test_where_the_clock_does_not_hold_it_refuses_or_under_jit_gives_nan(means, radius, cause):
    environment, times = bib.ImprovableArms(means, alpha=1), jnp.array([5.0, 22.0, 105.0])
    with pytest.raises(ValueError, match=f"{cause}.*; use smoothed_regret"):
        bib.expected_regret(environment, bib.SuccessiveElimination(radius), times, 10**4)

    def regret(times, radius):
        return bib.expected_regret(environment, bib.SuccessiveElimination(radius), times, 10**4)

    value, gradient = jax.jit(jax.value_and_grad(regret))(times, 2.0 if radius == 2 else 5.0)
    assert np.isnan(value)
    assert np.isnan(gradient).all()
