"""`robust_to`, `cost` and `tune`."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bib_jax as bib
from tests.helpers import CLOSED_FORM, LEADER, ONE_BEST, z_score

FULL = bib.ImprovableArms(ONE_BEST, feedback="full")
TWO = bib.ImprovableArms([1, 0], increments=0.01)
ALPHAS = {"environment.alpha": [0.25, 0.5, 0.75, 1]}


@pytest.mark.crossing("searches")
def test_the_robust_schedule_has_the_known_worst_ratio():
    best = bib.optimize_schedule(FULL, LEADER, retrainings=3, horizon=10**6, robust_to=ALPHAS)
    np.testing.assert_allclose(best.least, [192.2, 44.74, 11.49, 4.79], rtol=0.005)
    assert best.ratios.max() == pytest.approx(1.19, rel=0.005)
    assert best.environments[3] == {"environment.alpha": 1}
    steep = bib.ImprovableArms(ONE_BEST, alpha=1, feedback="full")
    regret = bib.worst_case_regret(steep, LEADER, best, horizon=10**6).regret
    assert best.ratios[3] == pytest.approx(regret / 4.79, rel=0.005)


@pytest.mark.crossing("searches")
def test_compare_gives_each_schedule_s_worst_ratio():
    over = {"environment.alpha": [0.25, 1]}
    table = bib.compare(FULL, LEADER, retrainings=3, horizon=10**6, robust_to=over, steps=30)
    worst = table.set_index("schedule")["worst_ratio"]
    assert worst.idxmin() == "optimized"
    assert worst["closed_form"] == pytest.approx(3.74, rel=0.01)


@pytest.mark.crossing("searches")
@pytest.mark.parametrize(("cost", "count", "regret"), [(3, 3, 44.74), (10, 2, 50.07), (1000, 0, 808.8)])
def test_a_cost_decides_how_many_retrainings(cost, count, regret):
    best = bib.optimize_schedule(FULL, LEADER, retrainings=4, horizon=10**6, cost=cost, steps=40, starts=2)
    assert (len(best.times), best.cost) == (count, cost * count)
    assert best.regret == pytest.approx(regret, rel=0.01)


class Dial(bib.Agent):
    """On `TWO`, it plays the worse arm with a chance that is least at `dial` = 0.3, and ten times smaller
    after a retraining in round 20 or later."""

    dial: float = 1.0

    def init(self, problem, key):
        return ()

    def act(self, state, context, key):
        chance = (0.2 + 0.1 * jnp.log(self.dial / 0.3) ** 2) * jnp.where(
            context.last_retraining >= 20, 0.1, 1
        )
        return state, (bib.uniform(key) < chance).astype(int)

    def update(self, state, context, feedback):
        return state


def regret_of(dial, time, horizon=100):
    chance = 0.2 + 0.1 * np.log(dial / 0.3) ** 2
    return chance * (time - 1 + (horizon + 1 - time) * (0.1 if time >= 20 else 1)) + 0.01 * (time - 1)


def tuned(agent, **options):
    task = {"retrainings": 1, "horizon": 100, "objective": "instance", "tune": {"agent.dial": (0.02, 2)}}
    return bib.optimize_schedule(TWO, agent, **task | options)


@pytest.mark.crossing("searches")
def test_a_number_and_a_time_are_found_together():
    best = tuned(Dial())
    assert best.method == "smoothing"
    assert best.tuned == {"agent.dial": best.agent.dial}
    assert regret_of(best.agent.dial, best.times[0]) < 1.08 * regret_of(0.3, 20)
    assert best.regret == pytest.approx(regret_of(best.agent.dial, best.times[0]), abs=4 * best.stderr)


@pytest.mark.crossing("searches")
def test_a_number_stays_within_its_bounds_under_given_times():
    best = tuned(Dial(), retrainings=0, schedule=[30], tune={"agent.dial": (0.7, 2)})
    assert (best.agent.dial, best.times.tolist()) == (pytest.approx(0.7, rel=0.03), [30])
    assert best.agent.dial >= 0.7


@pytest.mark.crossing("searches")
def test_a_cost_keeps_the_benchmark_of_the_whole_budget():
    table = bib.compare(
        TWO, Dial(), retrainings=1, horizon=100, objective="instance", cost=50, tune={"agent.dial": (0.02, 2)}
    ).set_index("schedule")
    best, closed_form = table.loc["optimized"], table.loc["closed_form"]
    assert (best["times"], best["cost"], closed_form["cost"], closed_form["agent.dial"]) == ([], 0, 50, 1)
    assert best["regret"] == pytest.approx(regret_of(0.3, 101), rel=0.04)
    assert best["gain"] == pytest.approx(1 - best["regret"] / (closed_form["regret"] + 50))


@pytest.mark.crossing("searches")
def test_a_schedule_s_number_is_tuned():
    best = bib.optimize_schedule(
        FULL, LEADER, retrainings=0, horizon=10**6, schedule=CLOSED_FORM, tune={"schedule.alpha": (0, 1)}
    )
    grid = [bib.ClosedFormSchedule(3, alpha=alpha) for alpha in np.linspace(0, 1, 21)]
    assert best.regret < 1.005 * min(
        bib.worst_case_regret(FULL, LEADER, one, horizon=10**6).regret for one in grid
    )
    assert best.times.tolist() == np.ceil(best.schedule.times(FULL, 10**6)).tolist()


class After(bib.ScheduleRule):
    wait: float = 60.0

    def init(self, problem, key):
        return ()

    def update(self, state, context, feedback):
        return state

    def next_time(self, state, context):
        return self.wait


@pytest.mark.crossing("searches")
@pytest.mark.parametrize(("cost", "times"), [(0, range(20, 23)), (50, [101])])
def test_a_rule_is_tuned_and_pays_for_the_retrainings_that_it_makes(cost, times):
    best = tuned(Dial(0.3), retrainings=0, schedule=After(1), tune={"schedule.wait": (2, 200)}, cost=cost)
    assert bib.simulate(TWO, best.agent, best, horizon=100, runs=1).retrain_times.item() in times
    assert (best.times.tolist(), best.cost) == ([], 0)


class OfDial(bib.Relaxation):
    dial: jax.Array

    def __call__(self, problem, times, gap_scale):
        return 1 + jnp.log(self.dial / 0.3) ** 2 + jnp.sum(
            jnp.log(times * self.dial / 12) ** 2
        ), 0 * times + 1


class RelaxedDial(Dial, bib.Relaxing):
    relaxation_is_tunable = True

    def relaxation(self, problem, instances):
        return OfDial(self.dial)


@pytest.mark.crossing("searches")
def test_a_relaxation_that_is_tunable_is_descended():
    best = tuned(RelaxedDial(), runs=0, optimizer=optax.lbfgs(), steps=20)
    assert (best.method, best.times.tolist(), best.agent.dial) == (
        "clock",
        [40],
        pytest.approx(0.3, rel=0.01),
    )


class Gambler(bib.Agent):
    """It tries the worse arm about `caution` times, but in one run of 400 · e^(3 · caution) stays there."""

    caution: float

    def init(self, problem, key):
        return bib.uniform(key) < jnp.exp(-3 * self.caution) / 400

    def act(self, lost, context, key):
        return lost, (lost | (bib.uniform(key) < self.caution / context.problem.horizon)).astype(int)

    def update(self, state, context, feedback):
        return state


@pytest.mark.crossing("searches")
def test_a_search_that_misses_rare_runs_is_overruled_or_warned_of():
    def gambled(agent, high):
        task = {"retrainings": 0, "horizon": 4000, "objective": "instance", "steps": 15, "samples": 1}
        return bib.optimize_schedule(TWO, agent, tune={"agent.caution": (0.05, high)}, **task)

    def mean_regret(caution):
        return caution + 10 * np.exp(-3 * caution)

    with warnings.catch_warnings(action="ignore"):
        best = gambled(Gambler(0.05), 8)
    assert np.median(best.trace[0]) < 1  # What the search believed.
    assert mean_regret(best.agent.caution) < mean_regret(0.05) / 3
    assert best.relaxed_regret == pytest.approx(best.regret, rel=0.3)
    with pytest.warns(UserWarning, match="a few runs carry much of the mean"):
        rash = gambled(Gambler(0.05), 0.2)
    assert rash.heavy_tail
    assert rash.regret == pytest.approx(mean_regret(rash.agent.caution), abs=4 * rash.stderr)


@pytest.mark.crossing("objectives")
@pytest.mark.parametrize("schedule", [jnp.atleast_1d, lambda time: After(1, time)], ids=["times", "rule"])
def test_smoothing_has_a_gradient_in_the_agent_s_numbers(schedule):
    def regret(dial, time, key):
        return bib.smoothed_regret(TWO, Dial(dial), schedule(time), 100, key, samples=1024, bandwidth=0.1)

    estimate = jax.jit(jax.value_and_grad(regret, (0, 1)))
    rows = [estimate(1.0, jnp.float32(50), key) for key in jax.random.split(jax.random.key(0), 32)]
    values, slopes = np.array([value for value, _ in rows]), np.array([slope for _, slope in rows])
    assert values.mean() == pytest.approx(regret_of(1, 50.5), rel=0.01)
    step = 1e-4
    exact = (regret_of(1 + step, 50.5) - regret_of(1, 50.5)) / step, regret_of(1, 51) - regret_of(1, 50)
    for column, slope in zip(slopes.T, exact, strict=True):
        assert z_score(column, slope, 0.01 * slope) < 4 < z_score(column, 1.2 * slope)


class Dials(Dial):
    """Its dial is best where `count` is 12 and the `efforts` are 0.3 and 3."""

    count: int = 2
    efforts: jax.Array = eqx.field(default_factory=lambda: np.ones(2))

    def act(self, state, context, key):
        assert jnp.issubdtype(self.count.dtype, jnp.integer)
        misses = jnp.log(jnp.append(self.efforts, self.count) / jnp.array([0.3, 3, 12]))
        return state, (bib.uniform(key) < 0.1 + 0.1 * (misses**2).sum()).astype(int)


@pytest.mark.crossing("searches")
def test_whole_numbers_and_elements_of_a_vector_are_tuned():
    best = tuned(Dials(), retrainings=0, tune={"agent.count": (1, 50), "agent.efforts": (0.1, 5)}, steps=25)
    assert type(best.agent.count) is int
    assert list(best.tuned) == ["agent.count", "agent.efforts[0]", "agent.efforts[1]"]
    np.testing.assert_allclose([*best.agent.efforts, best.agent.count], [0.3, 3, 12], rtol=0.2)
    one = tuned(Dials(), retrainings=0, tune={"agent.efforts[1]": (0.1, 5)}, steps=10, runs=0)
    assert one.agent.efforts.tolist() == [1, pytest.approx(3, rel=0.2)]


class Noisy(Dial):
    """Its runs have so much noise of their own that a few cannot show the slope."""

    def init(self, problem, key):
        return 2 * bib.uniform(jax.random.fold_in(key, self.dial.astype("float32").view("uint32")))

    def act(self, luck, context, key):
        return luck, (bib.uniform(key) < luck * (0.2 + 0.01 * jnp.log(self.dial / 0.3) ** 2)).astype(int)


@pytest.mark.crossing("searches")
def test_a_noisy_search_adds_samples_and_says_if_they_were_not_enough():
    def searched(samples):
        return tuned(Noisy(), retrainings=0, horizon=20, runs=0, steps=20, samples=samples)

    enough, too_few = searched(32), searched(1)
    assert (enough.converged, too_few.converged) == (True, False)
    assert 0.01 * np.log(enough.agent.dial / 0.3) ** 2 < 0.02 * 0.2


class Fixed(Dial):
    size: float = eqx.field(static=True, default=1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": ["agent.dial"]}, "tune must be a mapping"),
        ({"tune": {"dial": (0, 1)}}, "starts with 'agent.', 'schedule.' or 'environment.'"),
        ({"tune": {"agent.dail": (0, 1)}}, "did you mean 'agent.dial'"),
        ({"tune": {"agent.dial": (1, 0)}}, "the lower one first"),
        ({"tune": {"agent.dial": 1}}, "bounds of 'agent.dial' must be a list"),
        ({"tune": {"agent.dial": (0, np.inf)}}, "bounds of 'agent.dial'"),
        ({"tune": {"agent.size": (1, 2)}}, "static field"),
        ({"tune": {"schedule.alpha": (0, 1)}}, "pass the schedule"),
        ({"tune": {"schedule.alpha": (0, 2)}, "schedule": bib.ClosedFormSchedule(1)}, r"in \[0, 1\], got 2"),
        ({"tune": {"schedule.retrainings": (1, 3)}, "schedule": bib.ClosedFormSchedule(1)}, "static field"),
        ({"schedule": CLOSED_FORM}, "retrainings must be 0 or the schedule's own 3"),
        ({"tune": None, "schedule": [3]}, "nothing left to optimise"),
        ({"objective": "bound"}, "'worst_case' or 'instance' with tune"),
        ({"cost": -1}, "cost must be a number"),
        ({"robust_to": [0.5]}, "robust_to must be a mapping"),
        ({"robust_to": {"agent.dial": [1]}}, "in robust_to, the start of an axis's path"),
        ({"robust_to": {"environment.alpha": [2]}}, "in robust_to, alpha must be"),
        ({"robust_to": {"environment.alpha": {"linear": [0, 1, 10**4]}}}, "at most 256"),
        ({"runs": 10**8}, "ask for fewer runs"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        tuned(Fixed(), **options)
