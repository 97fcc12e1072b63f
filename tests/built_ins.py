"""The one list of built-in parts. The tests of contracts, units and back ends all draw on it.

Each setting is an environment, an agent, a schedule and options for `simulate`.
"""

import numpy as np

import bib_jax as bib
from tests.helpers import LEADER, TIGHT, EpsilonGreedy, Impatient

TEN, TIMES, HORIZON = np.linspace(0.8, 0.2, 10), [20, 90], 300
GAUSSIAN, COINS = bib.Stationary(TEN, sigma=0.2), bib.Stationary(TEN, noise="bernoulli")
IMPROVING = bib.ImprovableArms(TEN, sigma=0.5, increments=0.01)
BIASED = bib.DecreasingBiases(TEN, sigma=0.2, phi=0.3)
FULL = bib.ImprovableArms(TEN, sigma=3, increments=0.1, feedback="full")
TABLE = bib.RewardTable.adversary("drifting", horizon=HORIZON, arms=10)
ROWS = np.random.default_rng(0).normal(size=(2500, 4))
LABELLED, PIECES = (
    bib.ClassificationArms(ROWS, ROWS.argmax(1)),
    bib.PiecewiseArms([TEN, TEN[::-1]], [150], 0.2),
)
IN_SERVICE = bib.ClassificationArms(ROWS, ROWS.argmax(1), incumbent=ROWS[:, :3].argmax(1))
LEARNED, LEAP = bib.LearnedSchedule(2), {"engine": "leap", "horizon": 10**7}

SETTINGS = {
    "ucb": (GAUSSIAN, bib.UCB(), None, {"reward": True}),
    "many arms": (bib.ImprovableArms(bib.NormalPrior(40)), bib.Restart(bib.UCB()), TIMES, {}),
    "kl-ucb": (COINS, bib.KLUCB(), None, {}),
    "thompson": (COINS, bib.ThompsonSampling(), None, {}),
    "elimination": (BIASED, bib.SuccessiveElimination(1.0), TIMES, {}),
    "leader": (FULL, LEADER, TIMES, {}),
    "conservative": (GAUSSIAN, bib.ConservativeUCB(0.2), None, {"safety": True}),
    "budget first": (GAUSSIAN, bib.BudgetFirst(1.0, 0.8), None, {}),
    "unbalanced": (GAUSSIAN, bib.UnbalancedMOSS(0.3, 0.8), None, {}),
    "guard": (IMPROVING, bib.ConservativeGuard(bib.ThompsonSampling(), 0.5), TIMES, {"safety": True}),
    "safe play": (TABLE, bib.SafePlay(bib.Exp3IX(), 0.5, 0.1, check_promise=False), None, {"safety": True}),
    "late guard": (COINS, bib.Delayed(bib.ConservativeGuard(bib.KLUCB(), 0.3), 15), None, {}),
    "incumbent": (
        IN_SERVICE,
        bib.SafePlay(bib.LinUCB(), 0.3, IN_SERVICE.default_mean),
        None,
        {"safety": True},
    ),
    "weighted ucb": (BIASED, bib.WeightedUCB(), TIMES, {}),
    "epoch ucb": (IMPROVING, bib.EpochUCB(), TIMES, {}),
    "weighted thompson": (IMPROVING, bib.WeightedThompson(), TIMES, {}),
    "held moss": (GAUSSIAN, bib.Hold(bib.MOSS(), 0.1), None, {"engine": "step"}),
    "imed": (GAUSSIAN, bib.IMED(), None, {}),
    "explore then commit": (GAUSSIAN, bib.ExploreThenCommit(3), None, {}),
    "tsallis": (TABLE, bib.TsallisINF(), None, {}),
    "learned": (IMPROVING, bib.WeightedMOSS(measure_noise=True), LEARNED, {}),
    "a user's": (bib.Stationary(bib.UniformPrior(10), noise="uniform"), EpsilonGreedy(), None, {}),
    "self-timed": (IMPROVING, Impatient(), TIMES, {}),
    "late batches": (GAUSSIAN, bib.Batched(bib.Delayed(bib.UCB(), 15)), TIMES, {}),
    "leaping batches": (GAUSSIAN, bib.BatchedElimination(), TIMES, LEAP),
    "tempered": (COINS, bib.Batched(bib.TemperedThompson([2, 0.5])), TIMES, {}),
    "leaping allocator": (
        bib.Stationary(TEN[:3]),
        bib.Delayed(bib.Batched(bib.ThompsonSampling()), 15),
        TIMES,
        LEAP,
    ),
    "linear": (bib.LinearArms(TEN[:6], 5, drift=0.01), bib.LinearThompson(), None, {}),
    "fixed arms": (bib.LinearArms(TEN[:4], ROWS[:6]), bib.LinUCB(delta=0.1, theta_bound=2), None, {}),
    "classifier": (LABELLED, bib.Batched(bib.LinUCB(discount=0.99)), TIMES, {}),
    "network": (LABELLED, bib.Refit(bib.Network(width=8, steps=8, batch=16), 0.1, 50), TIMES, {}),
    "detector": (
        PIECES,
        bib.Restart(bib.Exploring(bib.SlidingWindow(bib.UCB(), 40))),
        bib.ChangeDetector(2),
        {},
    ),
    "discounted": (bib.DriftingArms(TEN, 0.01), bib.Discounted(bib.UCB(), 0.9), None, {}),
    "leaping pieces": (PIECES, bib.Hold(bib.UCB(), 0.1), None, LEAP),
    "separate": (bib.SeparateModels(TEN, increments=0.1), bib.Targeted(bib.WeightedUCB()), TIMES, {}),
    "leaping elimination": (IMPROVING, TIGHT, TIMES, LEAP),
    "leaping holds": (IMPROVING, bib.Hold(bib.WeightedMOSS(), 0.1), LEARNED, LEAP),
    "leaping coins": (COINS, bib.Hold(bib.ConservativeUCB(0.2), 0.1), None, LEAP | {"safety": True}),
}


def kinds_in(part):
    """The classes of a part and of the agents inside it."""
    inner = [one for one in getattr(part, "__dict__", {}).values() if isinstance(one, bib.Agent)]
    return {type(part)}.union(*map(kinds_in, inner))


ENVIRONMENTS = list({type(environment): environment for environment, *_ in SETTINGS.values()}.values())
"""One of each class."""

AGENTS = list(
    {
        repr(agent): agent
        for environment, agent, *_ in SETTINGS.values()
        if environment.problem_with_features(1).features is None
        and all(kind.__module__.startswith("bib_jax") for kind in kinds_in(agent))
    }.values()
)
"""The built-in agents that need no features."""
