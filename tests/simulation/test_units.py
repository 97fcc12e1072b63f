"""Choice regret depends on neither the origin nor the unit of rewards."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bib_jax as bib
from tests.helpers import LEADER, TIGHT, EpsilonGreedy, z_between

KEY, TIMES = jax.random.key(0), [10, 50, 200]
MEANS = {
    "fixed": lambda origin, unit: origin + unit * np.array([0, 1, 0.5]),
    "uniform": lambda origin, unit: bib.UniformPrior(3, low=origin, high=origin + unit),
    "normal": lambda origin, unit: bib.NormalPrior(3, mean=origin, deviation=unit),
}


@dataclasses.dataclass
class Bandit:
    """`offset` and `increment` are counted in units."""

    means: str
    offset: float = 0.0
    unit: float = 1.0
    increment: float = 0.0
    sigma: float = 0.5

    def environment(self, model=bib.ImprovableArms, **options):
        if model is bib.ImprovableArms:
            options["increments"] = self.increment * self.unit
        else:
            options["phi"] = self.sigma * self.unit
        means = MEANS[self.means](self.offset * self.unit, self.unit)
        return model(means, sigma=self.sigma * self.unit, **options)

    @property
    def standard(self):
        return Bandit(self.means, sigma=self.sigma)


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


def bandits(least_unit):
    offsets = st.just(0.0) | powers(0, 11) | powers(0, 11).map(np.negative)
    drawn = st.builds(
        Bandit,
        means=st.sampled_from(["fixed", "uniform"]),
        offset=offsets,
        unit=powers(-12, 11) | powers(least_unit, 0),
        increment=st.just(0.0) | powers(-2, 10),
        sigma=st.sampled_from([0.5, 0.5, 2.0, 0.0]),
    )
    return drawn.filter(lambda one: max(abs(one.offset) + 1, one.increment) * one.unit < 1e12)


SCHEDULES = st.lists(st.floats(1, 600), min_size=3, max_size=3).map(sorted)


def choice_regrets(bandit, agent, times, engine="step", **options):
    environment = bandit.environment(**options)
    result = bib.simulate(environment, agent, times, horizon=500, runs=256, engine=engine)
    return result.choice_regret / bandit.unit


def assert_same_law(ours, standard):
    """Runs share their noise, so most must be the very same. Rounding may turn a near tie."""
    assert np.isclose(ours, standard, rtol=1e-3, atol=0.02).mean() > 0.5
    assert z_between(ours, standard) < 2 or np.allclose(ours, standard, rtol=1e-3)


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize(("engine", "agent"), [("leap", TIGHT), ("step", bib.Restart(bib.UCB()))], ids=str)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(bandits(least_unit=-100), SCHEDULES)
def test_choice_regret_is_unchanged_in_law(engine, agent, bandit, times):
    ours, standard = (choice_regrets(one, agent, times, engine) for one in (bandit, bandit.standard))
    assert_same_law(ours, standard)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("model", "agent"), [(bib.ImprovableArms, TIGHT), (bib.DecreasingBiases, LEADER)], ids=str
)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(bandits(least_unit=-25), SCHEDULES)
@example(Bandit("fixed", unit=1e-10, sigma=1.0), TIMES)
def test_expected_regret_is_unchanged_in_float32(model, agent, bandit, times):
    def regret(bandit):
        environment = bandit.environment(model, feedback="full")
        return float(bib.expected_regret(environment, agent, times, 500, samples=8)) / bandit.unit

    # Increments add a delay, which would hide the choices.
    bandit = dataclasses.replace(bandit, increment=min(bandit.increment, 0.1))
    standard = dataclasses.replace(bandit.standard, increment=bandit.increment)
    assert regret(bandit) == pytest.approx(regret(standard), rel=2e-3)


@pytest.mark.parametrize("offset", [1e4, 1e5, 1e9])
def test_a_prior_far_from_zero(offset):
    near, far = (
        bib.simulate(Bandit("uniform", b, sigma=1).environment(), bib.UCB(), TIMES, horizon=1000, runs=256)
        for b in (0, offset)
    )
    assert far.mean == pytest.approx(37, abs=1)
    assert_same_law(far.regret, near.regret)


def test_a_normal_prior_far_from_zero_keeps_its_gaps():
    near, far = (Bandit("normal", b).environment().centered().init(KEY) for b in (0, 1e9))
    np.testing.assert_array_equal(far.gaps, near.gaps)
    assert far.best == pytest.approx(1e9)


@pytest.mark.parametrize("increment", [100, 1000])
def test_many_large_increments(increment):
    environment = bib.ImprovableArms([0, 1, 0], increments=increment)
    result = bib.simulate(environment, bib.Restart(bib.UCB()), range(2, 201, 2), horizon=2000, runs=256)
    assert result.choice_regret.mean() == pytest.approx(160.5, abs=2)


@pytest.mark.parametrize("unit", [1e-9, 1e-10, 1e-25, 1e11])
def test_extreme_units(unit):
    environment = bib.ImprovableArms([0, unit, 0], sigma=unit)
    for engine in ("step", "leap"):
        result = bib.simulate(environment, TIGHT, TIMES, horizon=1000, runs=256, engine=engine)
        assert result.mean / unit == pytest.approx(58, abs=2)


class Wary(EpsilonGreedy):
    """A user's agent that reads the variances, in the user's own unit."""

    def act(self, state, context, key):
        deviation = jnp.sqrt(context.problem.variances(context.last_retraining).noise)
        return state, bib.argmax(state.upper(3 * deviation), key)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("agent", "options", "unit"),
    [
        (lambda unit: Wary(), {}, 1e-12),
        (lambda unit: TIGHT, {}, 1e-25),
        (lambda unit: LEADER, {"feedback": "full"}, 1e-25),
        (lambda unit: bib.ConservativeGuard(bib.UCB(), 0.2), {}, 1e-25),
        (
            lambda unit: bib.SuccessiveElimination(observation_bound=unit / 50),
            {"model": bib.DecreasingBiases},
            1e-25,
        ),
    ],
)
def test_a_rollout_in_float32_is_right_in_tiny_units(agent, options, unit):
    @jax.jit
    @jax.vmap
    def pulls(unit):
        environment = Bandit("fixed", 1.0, unit).environment(**options)
        return jax.vmap(lambda key: bib.rollout(environment, agent(unit), TIMES, 500, key).pulls)(
            jax.random.split(KEY, 32)
        )

    ours, standard = pulls(jnp.array([unit, 1.0]))
    assert (ours == standard).all(axis=1).mean() > 0.9
    assert len(np.unique(standard, axis=0)) > 3


@pytest.mark.crossing("searches")
def test_the_worst_case_and_the_best_times_are_unchanged():
    results = []
    for bandit in (Bandit("fixed", increment=0.01), Bandit("fixed", 1e6, 1e-60, increment=0.01)):
        environment = bandit.environment(feedback="full")
        best = bib.optimize_schedule(environment, LEADER, retrainings=3, horizon=10**6, steps=30)
        problem = environment.problem(10**6)
        bounds = bib.theory.leader_upper_bound(problem, TIMES, [0, bandit.unit, bandit.unit]) / bandit.unit
        bound = bib.theory.bound_objective(problem, TIMES)
        results.append([*best.times, best.regret / bandit.unit, best.gap_scale, bounds, bound])
    np.testing.assert_allclose(*results, rtol=0.01)


def test_a_function_is_minimised_in_any_unit():
    def cost(times):
        return 1e-40 * jnp.sum(jnp.log(times / jnp.array([7.0, 5500.0])) ** 2)

    environment = Bandit("fixed").environment()
    best = bib.optimize_schedule(environment, TIGHT, retrainings=2, horizon=10**9, objective=cost, runs=0)
    assert best.times.tolist() == [7, 5500]


class FarPrior(bib.UniformPrior):
    """A user's own `sample`, which `low` and `high` say nothing about."""

    def sample(self, key):
        return 1e9 + super().sample(key)


def test_a_user_s_prior_gets_float64_or_a_refusal():
    far, near = (bib.ImprovableArms(prior(3)) for prior in (FarPrior, bib.UniformPrior))
    assert_same_law(*(bib.simulate(one, TIGHT, TIMES, horizon=500, runs=256).regret for one in (far, near)))
    with pytest.raises(ValueError, match="float32 cannot resolve the gaps"):
        jax.jit(lambda times: bib.expected_regret(far, TIGHT, times, 500))(jnp.array([5.0]))
    with pytest.raises(ValueError, match="float32 cannot resolve differences"):
        bib.rollout(far, TIGHT, TIMES, 500, KEY)


def test_a_table_far_from_zero():
    rewards = np.random.default_rng(0).normal([0, 1, 0], size=(200, 3))
    near, far = (
        bib.simulate(bib.RewardTable(rewards + b), bib.ThompsonSampling(), horizon=200, runs=64).regret
        for b in (0, 1e9)
    )
    assert_same_law(far, near)


def test_means_that_are_traced_and_too_large_give_nan():
    @jax.vmap
    def regret(level):
        return bib.rollout(bib.Stationary(level + jnp.array([0.5, 0.3])), bib.UCB(), None, 50, KEY).regret

    assert np.isnan(regret(jnp.array([0, 1e3, 1e4, 2.5e5]))).tolist() == [False, False, True, True]


def test_what_no_precision_at_hand_holds_is_refused():
    with pytest.raises(ValueError, match="float64 cannot resolve"):
        bib.simulate(bib.ImprovableArms([0, 1], 1e-3, increments=1e12), TIGHT, TIMES, horizon=500, runs=1)
    for level in (1e4, 2.5e5):
        with pytest.raises(ValueError, match=r"float32 cannot resolve.*use float64"):
            bib.rollout(bib.Stationary([level, level + 0.1]), bib.UCB(), None, 500, KEY)
    with pytest.raises(ValueError, match="float32 cannot resolve"):
        bib.rollout(bib.ImprovableArms([0, 1], increments=1000), TIGHT, range(2, 201, 2), 2000, KEY)
    with pytest.raises(ValueError, match="float32 cannot resolve"):
        bib.expected_regret(Bandit("fixed", unit=1e-50).environment(), TIGHT, TIMES, 500)


def test_in_exact_arithmetic_no_run_depends_on_the_origin_or_the_unit():
    def pulls(origin, unit):
        environment = bib.Stationary(origin + unit * np.arange(4) / 8, unit, noise="rademacher")
        return bib.simulate(environment, bib.ExploreThenCommit(8), horizon=100, runs=64).pulls

    for origin, unit in [(2.0**30, 1.0), (0.0, 2.0**-40)]:
        np.testing.assert_array_equal(pulls(origin, unit), pulls(0.0, 1.0))
    assert len(np.unique(pulls(0.0, 1.0), axis=0)) > 1
