"""No built-in's runs depend on the unit of reward, when it is left to take its scale from the problem."""

import functools

import equinox as eqx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bib_jax as bib
from bib_jax.inputs.parts import Part, rechecked
from tests import built_ins

HORIZON, TIMES, MEANS = 600, [30, 150], np.array([0.5, 0.7, 0.25])
DRAWS = np.random.default_rng(0).random((HORIZON, 3))


def clicks(unit):
    return bib.RewardTable(unit * (DRAWS < MEANS))


def amounts(unit):
    return bib.RewardTable(unit * (DRAWS + MEANS))


REWARDS = {"means", "sigma", "phi", "increments", "theta", "default_mean", "mean", "deviation", "low", "high"}
REWARDS |= {"theta_bound"}


def in_unit(part, unit):
    """The parts with every field that is a reward multiplied."""
    if isinstance(part, tuple):
        return tuple(in_unit(one, unit) for one in part)
    if not isinstance(part, Part):
        return part
    names = REWARDS | ({"drift"} if isinstance(part, bib.DriftingArms) else set())
    changes = {
        name: value * unit if name in names and eqx.is_array_like(value) else in_unit(value, unit)
        for name, value in vars(part).items()
    }
    return rechecked(part, **changes)


SETTINGS = (
    {
        "ucb on clicks": lambda unit: (clicks(unit), bib.UCB(), None),
        "kl-ucb on clicks": lambda unit: (clicks(unit), bib.KLUCB(), None),
        "thompson on clicks": lambda unit: (clicks(unit), bib.ThompsonSampling(), None),
        "imed on clicks": lambda unit: (clicks(unit), bib.IMED(), None),
        "exp3 on clicks": lambda unit: (clicks(unit), bib.Exp3IX(), None),
        "tsallis on clicks": lambda unit: (clicks(unit), bib.TsallisINF(), None),
        "detector on clicks": lambda unit: (clicks(unit), bib.Restart(bib.UCB()), bib.ChangeDetector(2, 1)),
        "moss on amounts": lambda unit: (amounts(unit), bib.Hold(bib.MOSS(), 0.1), None),
        "batches on amounts": lambda unit: (amounts(unit), bib.Batched(bib.WeightedThompson()), TIMES),
        "safe play": lambda unit: (  # It refuses rewards above 1.
            bib.RewardTable(min(unit, 1 / unit) * np.where([1, 0, 0], 0.5, DRAWS < MEANS)),
            bib.SafePlay(bib.Exp3IX(), 0.1, min(unit, 1 / unit) / 2),
            None,
        ),
    }
    | {
        name: functools.partial(in_unit, setting[:3])
        for name, setting in built_ins.SETTINGS.items()
        if setting[0].problem(1).noise != "bernoulli" and not setting[0].problem(1).fixed_rewards
    }
)


@pytest.mark.crossing
@pytest.mark.parametrize("name", SETTINGS)
@settings(derandomize=True, deadline=None, max_examples=8)
@given(power=st.integers(-14, 14))
def test_the_runs_are_the_same_in_any_unit(name, power):
    """A power of 2 scales every float exactly, so even ties fall as they did."""
    ours, standard = (
        bib.simulate(*SETTINGS[name](unit), horizon=HORIZON, runs=32, engine="step")
        for unit in (2.0**power, 1)
    )
    is_same = (ours.pulls == standard.pulls).all(axis=1)
    assert (is_same & (ours.retrain_times == standard.retrain_times).all(axis=1)).mean() > 0.8
    assert len(np.unique(standard.pulls, axis=0)) > 1


def test_kl_ucb_does_as_well_on_a_table_of_clicks_as_on_their_arms():
    rates = [0.05, 0.03, 0.01]
    paid = 0.25 * (np.random.default_rng(0).random((20_000, 3)) < rates)
    on_table, on_arms = (
        bib.simulate(arms, bib.KLUCB(), horizon=20_000, runs=32).mean
        for arms in (bib.RewardTable(paid), bib.Stationary(rates, noise="bernoulli"))
    )
    assert on_table / 0.25 == pytest.approx(on_arms, rel=0.4)


@pytest.mark.parametrize("draw", ["normal", "lognormal"])
def test_a_still_table_seldom_raises_an_alarm(draw):
    def alarms(seed):
        table = bib.RewardTable(
            10 * getattr(np.random.default_rng(seed), draw)(size=(2000, 3)) + [50, 45, 30]
        )
        result = bib.simulate(table, bib.Restart(bib.UCB()), bib.ChangeDetector(1), horizon=2000, runs=2)
        return result.retrain_times <= 2000

    assert np.mean([alarms(seed) for seed in range(40)]) < 0.1


@pytest.mark.parametrize("sigma", [0, 0.01, 10])
def test_budget_first_keeps_its_promise_at_any_noise(sigma):
    arms, agent = bib.Stationary([5, 0, 0, 0, 0], sigma), bib.BudgetFirst(0.1, 5)
    assert bib.simulate(arms, agent, horizon=3000, runs=200, safety=True).worst_loss.max() <= 0.1


def test_a_table_declares_its_noise():
    def declared(rewards, **options):
        problem = bib.RewardTable(rewards, **options).problem(2)
        return problem.noise, float(problem.sigma), problem.payoff

    assert declared([[0, 3, 1], [3, 3, 1]]) == ("bernoulli", 3, 3)
    assert declared([[0, 2], [4, 3]]) == ("adversarial", 2, None)
    assert declared([[1, 2], [1, 2]]) == ("adversarial", 0, None)
    assert declared([[0, 1], [1, 0]], sigma=0.5) == ("adversarial", 0.5, None)
    assert declared([[0, 0.5], [0.2, 0]], sigma=1, noise="bernoulli") == ("bernoulli", 1, 1)
    with pytest.raises(ValueError, match="from 0 to a positive payoff"):
        bib.RewardTable([[-1, 1]], noise="bernoulli")
