import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.testing import check_agent
from bib_jax.testing.agents import _without_promises
from tests.built_ins import SETTINGS
from tests.helpers import LEADER, TIGHT, EpsilonGreedy, Impatient


@pytest.mark.crossing
@pytest.mark.parametrize(
    "name", [name for name in SETTINGS if name != "self-timed"]
)  # That one asks too often.
@pytest.mark.usefixtures("back_ends_trusted")
def test_built_in_agents_keep_the_contract(name):
    environment, agent, *_ = SETTINGS[name]
    check_agent(agent, environment if environment.problem_with_features(1).features else None)


@pytest.mark.crossing("contracts")
def test_the_back_ends_agree_in_both_precisions_on_stacked_wrappers():
    check_agent(bib.ConservativeGuard(bib.Batched(bib.Discounted(bib.ThompsonSampling(), 0.9)), 0.3))


def test_a_promise_that_is_void_on_the_default_arms_does_not_stop_the_check():
    agent = bib.Wrapper(bib.ConservativeUCB(0.3, 0.2))
    bib.simulate(BOUNDED, _without_promises(agent), [], horizon=5, runs=1)
    with pytest.raises(ValueError, match="cannot keep its promise"):
        check_agent(agent, BOUNDED)


class Drifting(EpsilonGreedy):
    def update(self, state, context, feedback):
        return jax.tree.map(lambda leaf: leaf * 1.0, state)


class OutOfRange(EpsilonGreedy):
    def act(self, state, context, key):
        return state, jnp.int32(context.problem.arms)


class Impure(EpsilonGreedy):
    def act(self, state, context, key):
        return state, jnp.int32(GENERATOR.integers(3))


class Branching(EpsilonGreedy):
    def act(self, state, context, key):
        return state, jnp.int32(0 if self.epsilon > 0.5 else 1)


class Static(EpsilonGreedy):
    epsilon: float = eqx.field(static=True, default=0.1)


class Hasty(Impatient):
    waits_for_plan = True

    def wants_retraining(self, state, context):
        return context.round == 2


class Windowed(EpsilonGreedy):
    """Runs under `jit` and `vmap`, but a batch of users' runs traces the window."""

    window: int = 4

    def init(self, problem, key):
        return bib.SampleMeans.empty(jnp.zeros((problem.arms, self.window)).shape[0])


GENERATOR = np.random.default_rng(0)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("kind", "clause"),
    [
        (Drifting, "types must be stable"),
        (OutOfRange, "arm that exists"),
        (Impure, "jit must equal eager"),
        (Branching, "run under jit"),
        (Static, "compile once"),
        (Windowed, "(?s)simulate must equal a loop.*static=True"),
        (Impatient, "keep to the budget"),
        (Hasty, "wait for the plan"),
    ],
)
@pytest.mark.usefixtures("back_ends_trusted")
def test_a_broken_agent_is_told_what_it_breaks(kind, clause):
    with pytest.raises(AssertionError, match=clause):
        check_agent(kind())


class SelfTimed(EpsilonGreedy):
    def wants_retraining(self, state, context):
        return context.round % 50 == 0


WRAPPERS = [
    bib.Wrapper,
    bib.Restart,
    bib.Targeted,
    lambda inner: bib.SafePlay(inner, 1.0, 0.5, check_promise=False),
    lambda inner: bib.ConservativeGuard(inner, 1.0, 0.5),
]
"""With an allowed loss of 1, a gate never has to step in."""
BOUNDED = bib.ImprovableArms([0.5, 0.6, 0.3], sigma=0.15, feedback="full", noise="uniform", budget=2)


@pytest.mark.crossing
@pytest.mark.parametrize(
    "agent",
    [
        TIGHT,
        bib.Exp3IX(),
        bib.Hold(bib.UCB(), 0.3),
        bib.WeightedMOSS(measure_noise=True),
        bib.BatchedElimination(0.1),
        bib.ConservativeGuard(bib.SuccessiveElimination(1.0), 0.3),
        SelfTimed(),
    ],
    ids=repr,
)
def test_every_wrapper_keeps_what_it_does_not_mean_to_change(agent):
    times = [] if isinstance(agent, SelfTimed) else [31, 61]
    wrappers = [wrap for wrap in WRAPPERS if not (wrap is bib.Restart and agent.traits.batched)]  # Refused.

    @jax.jit
    def runs(key):
        parts = [agent, *(wrap(agent) for wrap in wrappers)]
        played = [
            bib.rollout(BOUNDED, part, times, 120, key, record=lambda r: r.feedback.arm) for part in parts
        ]
        return [(run.retrain_times, run.records) for run in played]

    (retrain_times, arms), *wrapped = runs(jax.random.key(0))
    assert retrain_times[1] <= 120
    for wrap, (its_times, its_arms) in zip(wrappers, wrapped, strict=True):
        assert wrap(agent).traits.waits_for_plan == agent.traits.waits_for_plan
        # A restarted agent is meant to differ, and so is one whose loop a gate's retraining cuts short.
        parting = its_times if wrap is bib.Restart else its_times[its_times != retrain_times]
        kept = slice(min(parting, default=121) - 1)
        np.testing.assert_array_equal(its_arms[kept], arms[kept])
        assert its_times[0] == retrain_times[0]
        assert its_times[1] <= retrain_times[1] + 5


@pytest.mark.parametrize("gate", [bib.SafePlay, bib.ConservativeGuard])
def test_a_self_timing_agent_retrains_on_time_while_a_gate_pauses_it(gate):
    result = bib.simulate(BOUNDED, gate(SelfTimed(), 0.05, 0.5, check_promise=False), horizon=300, runs=16)
    assert result.retrain_times.tolist() == [[50, 100]] * 16


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_wrapper_passes_on_its_agent_s_refusal(wrap):
    with pytest.raises(ValueError, match="'full' for FollowTheLeader"):
        bib.simulate(bib.Stationary([0.5, 0.0], sigma=0), wrap(LEADER), horizon=1, runs=1)
