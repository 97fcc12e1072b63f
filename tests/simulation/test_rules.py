"""Schedules that react to data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import FIVE, LEADER, TIGHT

KEY = jax.random.key(0)
MEASURING = bib.WeightedMOSS(measure_noise=True)


class EveryRewardOf(bib.ScheduleRule):
    """A rule as a user would write it: retrain each time that the rewards sum to `amount`."""

    amount: float = 10.0

    def init(self, problem, key):
        return jnp.zeros(())

    def update(self, state, context, feedback):
        return state + feedback.observation

    def retrain(self, state, context, key):
        return jnp.zeros(())

    def next_time(self, state, context):
        return jnp.where(state >= self.amount, context.round, jnp.inf)


class Planned(EveryRewardOf):
    def next_time(self, state, context):
        return self.amount * (context.retrainings + 1)


def test_a_rule_sees_every_round_and_stops_at_its_number():
    agent = bib.ConservativeGuard(bib.Restart(bib.UCB()), 0.1, 0.5)
    environment, rule = bib.ImprovableArms([0.5, 0.6], sigma=0.2, budget=4), EveryRewardOf(3)
    run = bib.rollout(
        environment, agent, rule, 100, bib.run_key(0, 0), record=lambda r: r.feedback.observation
    )
    expected, total = [], 0.0
    for round, observation in enumerate(np.asarray(run.records), 1):
        total += observation
        if total >= 10:
            expected, total = [*expected, round + 1], 0.0
    assert len(expected) > 3
    assert run.retrain_times.tolist() == [*expected[:3], 101]
    result = bib.simulate(environment, agent, rule, horizon=100, runs=8)
    assert result.retrain_times[0].tolist() == run.retrain_times.tolist()
    assert len(np.unique(result.retrain_times, axis=0)) > 1


def test_a_rule_that_names_fixed_times_is_that_schedule():
    """Elimination waits for the end of a loop, and would leap under the plain times."""
    environment, task = bib.ImprovableArms(FIVE, increments=0.1), {"horizon": 10**4, "runs": 16}
    ruled = bib.simulate(environment, TIGHT, Planned(2, 100.5), **task)
    plain = bib.simulate(environment, TIGHT, [100.5, 201], engine="step", **task)
    assert ruled.engine == "step"
    np.testing.assert_array_equal(ruled.retrain_times, plain.retrain_times)
    np.testing.assert_array_equal(ruled.regret, plain.regret)
    table = bib.sweep(
        environment, TIGHT, Planned(2), over={"schedule.amount": [10, 50]}, checkpoints=1, **task
    )
    assert table.groupby("schedule.amount")["delay_regret"].mean().tolist() == pytest.approx([2.9, 14.9])


@pytest.mark.filterwarnings("error")
def test_a_rule_s_nan_is_not_hidden():
    run = bib.rollout(bib.ImprovableArms(FIVE), bib.UCB(), Planned(2, np.nan), 10, KEY)
    assert np.isnan(run.regret)


def test_what_cannot_follow_a_rule_says_so():
    environment, rule = bib.ImprovableArms(FIVE, feedback="full"), Planned(2)
    with pytest.raises(ValueError, match="picks its times during a run"):
        bib.expected_regret(environment, LEADER, rule, 100)
    with pytest.raises(ValueError, match="which Planned needs"):
        bib.simulate(environment, TIGHT, rule, horizon=100, runs=1, engine="leap")
    with pytest.raises(ValueError, match="Planned does not declare AveragedFeedback"):
        bib.simulate(environment, bib.Hold(LEADER), rule, horizon=100, runs=1, engine="leap")
    with pytest.raises(ValueError, match="cannot learn α from a bias"):
        bib.simulate(bib.DecreasingBiases(FIVE), bib.UCB(), bib.LearnedSchedule(2), horizon=100, runs=1)
    with pytest.raises(ValueError, match="budget of 1"):
        bib.simulate(bib.ImprovableArms(FIVE, budget=1), bib.UCB(), rule, horizon=100, runs=1)


def learned_runs(alpha, horizon, runs=16, sigma=1.0):
    environment, rule = bib.ImprovableArms(FIVE, sigma, alpha), bib.LearnedSchedule(3)
    return bib.simulate(environment, bib.Hold(MEASURING), rule, horizon=horizon, runs=runs, engine="leap")


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize("alpha", [0.25, 0.5, 1.0])
def test_the_learned_times_are_those_of_the_true_alpha(alpha):
    rounds = 10**12 / 9
    times = [np.ceil(rounds**0.25)]
    for left in (2, 1):
        scale = (rounds / times[-1] ** (alpha ** (left + 1))) ** (1 / sum(alpha**p for p in range(left + 1)))
        times.append(scale * times[-1] ** alpha)
    np.testing.assert_allclose(np.median(learned_runs(alpha, 10**12).retrain_times, axis=0), times, rtol=0.03)


@pytest.mark.parametrize(("horizon", "sigma"), [(1, 1.0), (30, 1.0), (10**6, 0.0)])
def test_the_learned_schedule_takes_tiny_horizons_and_no_noise(horizon, sigma):
    assert np.isfinite(learned_runs(0.5, horizon, sigma=sigma).regret).all()


class Secretive(bib.ImprovableArms):
    """Tells agents and schedules a profile of NaN."""

    def problem(self, horizon):
        return bib.Problem(self.arms, horizon, "improvable_arms", profile=bib.PowerLaw(self.alpha * jnp.nan))


def test_neither_the_measuring_agent_nor_the_learned_schedule_reads_alpha():
    @jax.jit
    def runs(alpha):
        return [
            bib.rollout(kind(FIVE, alpha=alpha), agent, bib.LearnedSchedule(2), 500, KEY)
            for kind, agent in (
                (bib.ImprovableArms, MEASURING),
                (Secretive, MEASURING),
                (bib.ImprovableArms, bib.WeightedMOSS()),
                (Secretive, bib.WeightedMOSS()),
            )
        ]

    told, untold, knowing, control = runs(0.7)
    assert told.retrain_times[1] <= 500
    np.testing.assert_array_equal(untold.retrain_times, told.retrain_times)
    np.testing.assert_array_equal(untold.pulls, told.pulls)
    assert control.pulls.tolist() != knowing.pulls.tolist()


@pytest.mark.crossing
@pytest.mark.parametrize(("engine", "horizon"), [("step", 5000), ("leap", 10**9)])
def test_retraining_when_settled_is_never_worse(engine, horizon):
    environment = bib.ImprovableArms(bib.UniformPrior(3), sigma=0.5, increments=0.01)
    plain, settled = (
        bib.simulate(environment, agent, [50, 1000, 3000], horizon=horizon, runs=256, engine=engine)
        for agent in (TIGHT, bib.SuccessiveElimination("tight", retrain_when_settled=True))
    )
    np.testing.assert_array_equal(settled.pulls, plain.pulls)
    assert (settled.regret <= plain.regret).all()
    hurried = settled.retrain_times[:, 1] < 1000
    assert 0.2 < hurried.mean() < 1
    assert (np.diff(settled.retrain_times[hurried])[:, 1] == 1).all()


def test_a_guard_retrains_on_schedule_while_it_pauses_an_agent_that_may_settle():
    agent = bib.ConservativeGuard(bib.SuccessiveElimination("tight", retrain_when_settled=True), 0.01, 0.5)
    assert bib.rollout(bib.ImprovableArms(FIVE), agent, [10, 20], 50, KEY).retrain_times.tolist() == [10, 20]
