"""Retraining one arm at a time."""

import jax
import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import FIVE, LEADER, TIGHT, recorded, z_score

MEANS, TIMES, HORIZON = np.array([0.5, 0.8, 0.7]), [15, 40, 90], 150


@pytest.mark.crossing
@pytest.mark.parametrize(("increments", "reference"), [(0.0, (293.7, 1.6)), (0.1, (1900, 18))])
def test_the_known_regrets_by_steps_and_by_leaps(increments, reference):
    environment, agent = bib.SeparateModels(FIVE, increments=increments), bib.Targeted(bib.WeightedUCB())
    for one, engine in ((agent, "step"), (bib.Hold(agent), "leap")):
        result = bib.simulate(
            environment, one, [200, 2000, 8000], horizon=20_000, runs=1024, backend="kernel"
        )
        assert (result.engine, z_score(result.regret, *reference) < 4) == (engine, True)


def replayed(seen, increment, forgets=True):
    """Whether each arm had the largest index, and the choice regret and the whole regret."""
    means, variances, scores, information = MEANS.copy(), np.ones(3), np.zeros(3), np.zeros(3)
    agrees, choice, regret = True, 0, 0
    for t, (arm, observation) in enumerate(zip(seen.arm, seen.observation, strict=True), 1):
        if t in TIMES:
            target = TIMES.index(t) % 3
            means[target], variances[target] = means[target] + increment, t**-0.5
            if increment and forgets:
                scores[target] = information[target] = 0
        with np.errstate(all="ignore"):
            index = np.where(
                information > 0, scores / information + np.sqrt(2 * np.log(t) / information), np.inf
            )
        agrees &= index[arm] >= index.max() - 1e-4
        scores[arm], information[arm] = (
            scores[arm] + observation / variances[arm],
            information[arm] + 1 / variances[arm],
        )
        choice += means.max() - means[arm]
        regret += MEANS.max() + increment * min(t, 3) - means[arm]
    return agrees, choice, regret


@pytest.mark.parametrize("increment", [0.0, 0.2])
def test_every_decision_and_the_regret_are_a_numpy_loop_s(increment):
    environment, agent = (
        bib.SeparateModels(MEANS, increments=increment),
        bib.Targeted(bib.WeightedUCB(), "in_turn"),
    )
    runs = recorded(environment, agent, TIMES, HORIZON, lambda one: one.feedback, runs=3)
    for run in range(3):
        seen = jax.tree.map(lambda leaf, run=run: leaf[run], runs.records)
        assert replayed(seen, increment) == pytest.approx(
            (True, runs.choice_regret[run], runs.regret[run]), rel=1e-5
        )
        assert not replayed(seen, 0.2 - increment)[0]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("agent", "schedule", "message"),
    [
        (bib.WeightedUCB(), [5], "wrap the agent in Targeted"),
        (bib.UCB(), [5], "wrap the agent in Targeted"),
        (bib.Targeted(TIGHT), [5], "gives all arms one variance"),
        (bib.Targeted(LEADER), [5], "gives all arms one variance"),
        (bib.Targeted(bib.WeightedMOSS(measure_noise=True)), [5], "gives all arms one variance"),
        (bib.Targeted(bib.WeightedMOSS()), bib.LearnedSchedule(1), "gives all arms one variance"),
        (bib.ConservativeGuard(bib.Targeted(bib.UCB()), 0.1), [5], "cannot keep its promise"),
    ],
    ids=repr,
)
def test_an_agent_that_would_be_wrong_there_is_refused(agent, schedule, message):
    with pytest.raises(ValueError, match=message):
        bib.simulate(bib.SeparateModels(MEANS, feedback="full"), agent, schedule, horizon=10, runs=1)
