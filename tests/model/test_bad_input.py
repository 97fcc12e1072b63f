import equinox as eqx
import jax
import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import FIVE, LEADER, TIGHT

pytestmark = pytest.mark.quick
ARMS = bib.ImprovableArms(FIVE)
TABLE = bib.RewardTable(np.full((10, 2), 0.5))
KEY = jax.random.key(0)


def simulate(environment=ARMS, agent=TIGHT, schedule=None, **options):
    return bib.simulate(environment, agent, schedule, **{"horizon": 100, "runs": 1} | options)


def optimize(environment=ARMS, **options):
    return bib.optimize_schedule(environment, TIGHT, **{"horizon": 100, "retrainings": 2} | options)


CASES = {
    r"means must be a list of 1 to 10,000 arms, got \[\]": lambda: bib.ImprovableArms([]),
    "10,001 arms": lambda: bib.Stationary(np.zeros(10_001)),
    "means must be .* got nan at index 1": lambda: bib.ImprovableArms([0.5, np.nan]),
    "means must be a list of numbers.* got '0.5'": lambda: bib.ImprovableArms("0.5"),
    r"sigma must be a number in \[0, .*got -1": lambda: bib.DecreasingBiases(FIVE, sigma=-1),
    r"alpha must be a number in \[0, 1\], got 1.5": lambda: bib.ImprovableArms(FIVE, alpha=1.5),
    "alpha must .* got 7": lambda: simulate(eqx.tree_at(lambda e: e.alpha, ARMS, 7.0)),
    "alpha must be left out when a profile": lambda: bib.ImprovableArms(
        FIVE, alpha=1, profile=lambda t: 1 / t
    ),
    "the profile's values": lambda: bib.ImprovableArms(FIVE, profile=lambda t: 5 - t),
    "did you mean 'gaussian'": lambda: bib.Stationary(FIVE, noise="gausian"),
    r"within \[0, 1\] for noise='bernoulli'": lambda: bib.Stationary([2], noise="bernoulli"),
    "increment_bound must be at least": lambda: bib.ImprovableArms(FIVE, increments=1, increment_bound=0.5),
    "radius must be .* did you mean 'tight'": lambda: bib.SuccessiveElimination("tigth"),
    r"times must be in increasing order, got \[5.0, 3.0\]": lambda: simulate(schedule=[5, 3]),
    "a schedule such as UniformSchedule.* got 3": lambda: simulate(schedule=3),
    "rows of one length": lambda: bib.PiecewiseArms([[0.8, 0.5], [0.2]], changes=[9]),
    "look like measurements": lambda: bib.ClassificationArms(np.ones((50, 1)), np.linspace(0, 1, 50)),
    "times must .* got 0": lambda: simulate(schedule=[0]),
    r"increments must be .* one per retraining \(3\)": lambda: simulate(
        bib.ImprovableArms(FIVE, increments=[1, 1]), schedule=[1, 2, 3]
    ),
    "budget of 1": lambda: simulate(bib.ImprovableArms(FIVE, budget=1), schedule=[1, 2]),
    "feedback must be 'full' for FollowTheLeader, got 'bandit'": lambda: simulate(agent=LEADER),
    r"add \(\) to make an instance": lambda: simulate(agent=bib.UCB),
    "horizon must be a whole number from 1 to 1,000,000,000,000": lambda: simulate(horizon=10**13),
    "horizon must .* got 10.5": lambda: simulate(horizon=10.5),
    "retrainings must be a whole number from 0 to 1,000": lambda: bib.ClosedFormSchedule(1001),
    "runs must .* got 0": lambda: simulate(runs=0),
    "to fit in memory": lambda: simulate(runs=10**9),
    "seed must .* got -1": lambda: simulate(seed=-1),
    "checkpoints must .* got 101": lambda: simulate(checkpoints=[10, 101]),
    "engine must .* did you mean 'leap'": lambda: simulate(engine="leep"),
    "objective must .* did you mean 'worst_case'": lambda: optimize(objective="worstcase"),
    r"objective returns must be one real number.*float64\[2\]": lambda: optimize(objective=lambda t: t),
    "objective returns must be .* got None": lambda: optimize(objective=lambda t: None),
    "objective returns must be .*bool": lambda: optimize(objective=lambda t: t[0] > 5),
    "objective must be a JAX function.*numpy": lambda: optimize(objective=lambda t: np.log(t).sum()),
    "objective must be a JAX function.*missing": lambda: optimize(objective=lambda t, other: t[0]),
    "optimizer must be an optax": lambda: optimize(optimizer="adam"),
    "needs fixed means": lambda: optimize(bib.ImprovableArms(bib.UniformPrior(3)), objective="worst_case"),
    "unless jax_enable_x64 is set": lambda: bib.rollout(ARMS, TIGHT, None, 10**10, KEY),
    "float32 cannot resolve": lambda: bib.rollout(bib.Stationary([1e6, 0], sigma=1e-3), TIGHT, None, 10, KEY),
    r"allowed_loss must be a number in \(0, 1\], got 0": lambda: bib.ConservativeUCB(0),
    "allowed_loss must .* got 1.1": lambda: bib.ConservativeGuard(bib.UCB(), 1.1),
    "default_mean must .* got 0": lambda: bib.BudgetFirst(0.1, 0),
    "lowest mean must be at least 0": lambda: simulate(
        bib.Stationary([0.5, -0.1]), bib.ConservativeGuard(bib.UCB(), 0.1)
    ),
    r"rewards must be within \[0, 1\] for Exp3IX": lambda: simulate(agent=bib.Restart(bib.Exp3IX())),
    r"within \[0, 1\] for SafePlay, got \[0.5, 2.0\]": lambda: simulate(
        bib.RewardTable([[0.5, 2]]), bib.SafePlay(bib.UCB(), 0.1, 0.5), horizon=1
    ),
    "horizon must be at most the reward table's 10 rows": lambda: simulate(TABLE),
    "arm 0's mean must be at least 0": lambda: simulate(bib.Stationary([-1, 0]), safety=True),
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input_is_named_before_anything_compiles(message, compilations):
    with pytest.raises(ValueError, match=message):
        CASES[message]()
    assert not {"jit(advance)", "jit(scan)", "jit(_build)", "jit(<lambda>)"} & set(compilations)


@pytest.mark.parametrize("wish", [2, np.ones(3, bool), 0.5, None])
@pytest.mark.parametrize("wrap", [lambda one: one, bib.Restart, lambda one: bib.ConservativeGuard(one, 0.1)])
def test_wants_retraining_must_give_one_boolean(wish, wrap):
    class Unclear(bib.UCB):
        def wants_retraining(self, state, context):
            return wish

    with pytest.raises(ValueError, match=r"Unclear\.wants_retraining must return one boolean"):
        bib.simulate(bib.ImprovableArms([0.5, 0.4, 0.3]), wrap(Unclear()), [3], horizon=10, runs=1)
