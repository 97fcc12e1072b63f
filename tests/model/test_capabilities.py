"""A user's parts get leaps and gradients by declaring them, and never by accident."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtr

import bib_jax as bib
from tests.helpers import TIGHT, z_between, z_score


class CommitRegret(bib.Relaxation):
    gap: jax.Array
    pulls: jax.Array

    def __call__(self, problem, times, gap_scale):
        start, gap = times[0], gap_scale * self.gap
        wrong = ndtr(-gap * jnp.sqrt(self.pulls / (2 * problem.variances(start).noise)))
        exploring = jnp.minimum(start - 1 + 2 * self.pulls, problem.horizon)
        return gap * (exploring / 2 + wrong * (problem.horizon - exploring)), times


class WaitThenCommit(bib.Agent, bib.Leaping, bib.Relaxing):
    """On two arms: alternates until it has `pulls` of each since its retraining, then keeps to the better."""

    pulls: float = 20.0

    def init(self, problem, key):
        return jnp.zeros(2), jnp.zeros(2)

    def choice(self, state, context):
        counts, sums = state
        decided = counts.min() >= self.pulls
        return decided, jnp.where(decided, sums[1] > sums[0], context.round % 2).astype(int)

    def act(self, state, context, key):
        return state, self.choice(state, context)[1]

    def update(self, state, context, feedback):
        (counts, sums), counted = state, (context.retrainings > 0) & (state[0] < self.pulls) & feedback.seen
        return counts + counted, sums + jnp.where(counted, feedback.observation, 0)

    def leap(self, state, context, lookahead, key):
        decided, arm = self.choice(state, context)
        waiting = (context.retrainings == 0) & (arm == 0) & (lookahead.rounds > 1)
        state = self.update(state, context, lookahead.mean_of_rounds(arm, 1, key))
        loops = jnp.where(waiting, lookahead.rounds // 2, jnp.where(decided, lookahead.rounds, 1))
        return state, bib.Stretch(waiting | (jnp.arange(2) == arm), loops)

    def relaxation(self, problem, instances):
        return CommitRegret(instances.gaps.max(axis=1).mean(), self.pulls)


TWO = bib.ImprovableArms([0.0, 0.1], alpha=1)


@pytest.mark.crossing("contracts")
def test_a_user_s_leap_and_relaxation_keep_the_contract():
    bib.testing.check_agent(WaitThenCommit(), TWO, times=[1])


def test_a_user_s_agent_leaps_to_the_longest_horizon():
    result = bib.simulate(TWO, WaitThenCommit(), [50], horizon=10**12, runs=4000)
    assert result.engine == "leap"
    assert z_score(result.regret, float(bib.expected_regret(TWO, WaitThenCommit(), [50], 10**12))) < 4


def test_a_user_s_agent_is_optimised_by_its_relaxation():
    best = bib.optimize_schedule(TWO, WaitThenCommit(), retrainings=1, horizon=10**5, objective="instance")
    times = np.arange(1, 2000.0)
    regrets = jax.vmap(lambda time: bib.expected_regret(TWO, WaitThenCommit(), time[None], 10**5))(times)
    assert best.method == "clock"
    assert best.times[0] == pytest.approx(times[regrets.argmin()], rel=0.02)
    assert 20 < best.times[0] < 1000


class SkipsAhead(WaitThenCommit):
    def leap(self, state, context, lookahead, key):
        state, stretch = super().leap(state, context, lookahead, key)
        return state, bib.Stretch(stretch.arms, stretch.loops + 1)


class Optimist(WaitThenCommit):
    def relaxation(self, problem, instances):
        return CommitRegret(instances.gaps.max(), 4 * self.pulls)


@pytest.mark.crossing
@pytest.mark.parametrize(("kind", "clause"), [(SkipsAhead, "leaps must"), (Optimist, "relaxation must")])
@pytest.mark.usefixtures("back_ends_trusted")
def test_a_false_declaration_is_caught(kind, clause):
    with pytest.raises(AssertionError, match=clause):
        bib.testing.check_agent(kind(), TWO, times=[1])


def drifting_arms(module):
    class Drifting(bib.ImprovableArms):
        def step(self, state, context, arm, key):
            state, feedback = super().step(state, context, arm, key)
            lift = jnp.where((arm == 1) & (context.round < 5000), 1.0, 0.0)
            return state, bib.Feedback.bandit(arm, self.arms, feedback.observation + lift)

    Drifting.__module__ = module
    return Drifting([0.5, 0.0])


@pytest.mark.parametrize("module", ["bib_jax.environments.improving", "mine"])
def test_a_subclass_that_changes_the_round_steps_whatever_its_module_is_called(module):
    options = {"horizon": 10**4, "runs": 16}
    result = bib.simulate(drifting_arms(module), TIGHT, **options)
    assert result.engine == "step"
    assert result.mean > 4000 > 10 * bib.simulate(bib.ImprovableArms([0.5, 0.0]), TIGHT, **options).mean
    with pytest.raises(ValueError, match=r"Drifting overrides step.*list bib_jax\.InformationClock"):
        bib.simulate(drifting_arms(module), TIGHT, engine="leap", **options)
    with pytest.raises(ValueError, match="Drifting overrides step"):
        bib.expected_regret(drifting_arms(module), TIGHT, [], 10**4)


def test_a_subclass_keeps_a_capability_if_it_leaves_the_round_alone_or_declares_it_again():
    class Labelled(bib.ImprovableArms):
        label: str = eqx.field(static=True, default="mine")

    class Logged(bib.SuccessiveElimination, bib.Leaping):
        def act(self, state, context, key):
            return super().act(state, context, key)

    ours, built_in = (
        bib.simulate(environment([0.5, 0.0]), agent("tight"), horizon=10**9, runs=64)
        for environment, agent in [(Labelled, Logged), (bib.ImprovableArms, bib.SuccessiveElimination)]
    )
    assert ours.engine == "leap"
    assert z_between(ours.regret, built_in.regret) == 0
