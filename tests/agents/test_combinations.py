"""Every ordered pair of wrappers plays as a plain reference does, or is refused with advice that works."""

import functools
import itertools
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

import bib_jax as bib
from bib_jax.sweeps.study import _built_in
from tests.agents import wrapper_reference as plain
from tests.helpers import ROOT, TIGHT, EpsilonGreedy

WRAPPERS = {
    bib.Delayed: {"rounds": plain.DELAY},
    bib.Hold: {"growth": plain.GROWTH},
    bib.ConservativeGuard: {"allowed_loss": plain.ALLOWED_LOSS, "default_mean": plain.DEFAULT},
    bib.SafePlay: {"allowed_loss": plain.ALLOWED_LOSS, "default_mean": plain.DEFAULT, "check_promise": False},
    bib.Targeted: {},
    bib.Restart: {},
    bib.Exploring: {},
    bib.Batched: {},
    bib.SlidingWindow: {"window": plain.WINDOW},
    bib.Discounted: {"discount": plain.DISCOUNT},
}
ARMS = bib.Stationary([plain.DEFAULT, 0.65, 0.3], sigma=plain.SIGMA, noise="uniform")
TIMES, ROWS, KEY = [37, 81], 41, jax.random.key(0)


class Untied(bib.UCB):
    def index(self, state, context, key):
        turns = 100 + (jnp.floor(context.round) + jnp.arange(plain.ARMS)) % plain.ARMS
        return jnp.where(state.counts > 0, state.upper(jnp.sqrt(0.5 * jnp.log(context.round))), turns)


class AfterEnoughRows(bib.ScheduleRule):
    def init(self, problem, key):
        return 0

    def update(self, state, context, feedback):
        return state + 1

    def retrain(self, state, context, key):
        return 0

    def next_time(self, state, context):
        return jnp.where(state >= ROWS, context.round, jnp.inf)


def wrapped(*kinds):
    return functools.reduce(lambda agent, kind: kind(agent, **WRAPPERS[kind]), reversed(kinds), Untied())


def reference_for(agent):
    if not isinstance(agent, bib.Wrapper):
        return plain.UCB()
    return getattr(plain, type(agent).__name__)(lambda: reference_for(agent.inner))


def advised(error):
    """The agents that a refusal says to use."""
    advice = re.search(r" Use (.*)\.$", str(error))
    names = {name: getattr(bib, name) for name in bib.__all__ if name[0].isupper()} | globals()
    return [eval(expression, names) for expression in advice[1].split(" or ")]


def assert_plays_as_its_reference(agent):
    def record(round):
        return round.feedback.arm, round.feedback.observation

    @jax.jit
    def runs(key):
        schedules = TIMES, AfterEnoughRows(2)
        return [bib.rollout(ARMS, agent, one, plain.HORIZON, key, record=record) for one in schedules]

    for run, schedule in zip(runs(KEY), ({"times": TIMES}, {"rows_for_a_retraining": ROWS}), strict=True):
        arms, rewards = (column.tolist() for column in run.records)
        assert plain.replayed(reference_for(agent), rewards, **schedule) == (arms, run.retrain_times.tolist())
        assert plain.replayed(plain.UCB(), rewards, times=[1, 2]) != (arms, run.retrain_times.tolist())
        assert len(set(arms)) > 1


def test_the_table_lists_every_built_in_wrapper():
    assert set(WRAPPERS) == {kind for kind in _built_in(bib.Agent).values() if issubclass(kind, bib.Wrapper)}


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("outer", "inner"), list(itertools.product(WRAPPERS, repeat=2)), ids=lambda kind: kind.__name__
)
def test_a_pair_plays_as_its_reference_or_is_refused_with_advice_that_works(outer, inner):
    try:
        agents = [wrapped(outer, inner)]
    except ValueError as error:
        assert str(error).startswith(f"{outer.__name__} cannot wrap {inner.__name__}")  # noqa: PT017
        agents = advised(error)
    for agent in agents:
        assert_plays_as_its_reference(agent)


def is_accepted(outer, inner):
    try:
        wrapped(outer, inner)
    except ValueError:
        return False
    return True


def test_the_manual_s_table_says_which_pairs_are_accepted():
    page = (ROOT / "docs" / "wrappers.md").read_text("utf-8")
    for outer in WRAPPERS:
        cells = " | ".join("✓" if is_accepted(outer, inner) else "–" for inner in WRAPPERS)
        assert f"| `{outer.__name__}` | {cells} |" in page


@pytest.mark.quick
def test_advice_moves_a_wrapper_past_several_others():
    with pytest.raises(ValueError, match="SlidingWindow cannot wrap Targeted") as error:
        wrapped(bib.SlidingWindow, bib.Delayed, bib.Restart, bib.Targeted)
    (agent,) = advised(error.value)
    assert repr(agent) == repr(wrapped(bib.Delayed, bib.Restart, bib.Targeted, bib.SlidingWindow))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: bib.Hold(bib.Hold(bib.UCB())), r"^Hold cannot wrap Hold\. Use Hold\(UCB\(\)\)\.$"),
        (lambda: bib.Hold(TIGHT), "needs no Hold"),
        (lambda: bib.Delayed(bib.Exp3IX(), 5), "Exp3IX weighs each reward by the chance"),
        (lambda: bib.Batched(bib.TsallisINF()), "TsallisINF weighs"),
        (lambda: bib.Batched(TIGHT), "BatchedElimination"),
        (lambda: bib.Batched(bib.ConservativeUCB(0.1)), "keep its promise"),
        (lambda: bib.Batched(bib.Delayed(bib.SafePlay(bib.UCB(), 0.1, 0.5), 5)), "count each round"),
        (lambda: bib.Delayed(bib.SafePlay(bib.Exp3IX(), 0.1, 0.5), 5), "Exp3IX weighs"),
        (lambda: bib.Delayed(bib.Hold(bib.ConservativeGuard(bib.UCB(), 0.1)), 5), "a guard that is held"),
        (lambda: bib.Batched(EpsilonGreedy()), "list bib_jax.LateFeedback among its bases"),
        (lambda: bib.Restart(bib.BatchedElimination()), "just when a batched agent learns"),
        (lambda: bib.Restart(bib.Hold(bib.Batched(bib.UCB()))), "Restart cannot wrap Batched"),
        (lambda: bib.ConservativeGuard(bib.Batched(bib.Delayed(bib.UCB(), 5)), 0.1), "cannot wrap Delayed"),
        (lambda: bib.Discounted(bib.ConservativeUCB(0.1), 0.9), "needs all the agent's pulls"),
        (lambda: bib.Discounted(bib.FollowTheLeader(), 0.9), "when it retrains, as UCB does"),
    ],
)
def test_a_refusal_gives_its_reason(make, reason):
    with pytest.raises(ValueError, match=reason):
        make()


class Skipping(bib.Wrapper):
    @property
    def traits(self):
        return super().traits.changed(skips=True)


class Counting(bib.Wrapper):
    @property
    def traits(self):
        return super().traits.changed(refuses={"skips": "it must count every round"})


@pytest.mark.quick
def test_a_user_s_own_property_is_forwarded_and_checked():
    with pytest.raises(ValueError, match="Counting cannot wrap Skipping: it must count every round") as error:
        Counting(bib.Restart(Skipping(bib.UCB())))
    assert repr(advised(error.value)) == repr([bib.Restart(Skipping(Counting(bib.UCB())))])
    with pytest.raises(ValueError, match="'bached' is nearly 'batched'"):
        bib.UCB().traits.changed(refuses={"bached": "a slip"})


@pytest.mark.quick
@pytest.mark.parametrize(("base", "hook"), [(bib.UCB, "feedback_delay"), (bib.Stationary, "feature_size")])
def test_a_class_that_defines_a_removed_hook_gets_an_error(base, hook):
    with pytest.raises(TypeError, match=f"defines `{hook}`, which bib_jax no longer calls"):
        type(base)("Mine", (base,), {hook: 3})


@pytest.mark.quick
@pytest.mark.parametrize(
    "bases", list(itertools.permutations([bib.UCB, bib.LateFeedback, bib.AveragedFeedback]))
)
def test_capabilities_may_be_listed_in_any_order(bases):
    class Mine(*bases):
        def update(self, state, context, feedback):
            return state.update(feedback)

    assert bib.Hold(bib.Batched(Mine())).traits.batched


class CountsItsFits(bib.Agent, bib.LateFeedback):
    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms), 0

    def act(self, state, context, key):
        return state, 0

    def accumulate(self, state, context, feedback):
        return state[0].update(feedback), state[1]

    def fit(self, state, context):
        return state[0], state[1] + 1

    def update(self, state, context, feedback):
        return self.fit(self.accumulate(state, context, feedback), context)


class Passing(bib.Wrapper, bib.LateFeedback):
    pass


@pytest.mark.parametrize("kind", [Passing, *(kind for kind in WRAPPERS if is_accepted(bib.Batched, kind))])
def test_inside_batched_an_agent_is_fitted_only_at_retrainings(kind):
    agent = bib.Batched(kind(CountsItsFits(), **WRAPPERS.get(kind, {})))
    state = bib.rollout(ARMS, agent, [10, 20], 30, KEY).agent_state
    while agent.traits.wraps:
        agent, state = agent.inner, agent.inner_state(state)
    assert state[1] == 2


class Clocks(bib.Agent, bib.LateFeedback):
    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms), jnp.zeros(4)

    def act(self, state, context, key):
        return state, 0

    def update(self, state, context, feedback):
        since, until = context.round - context.last_retraining, context.next_due - context.round
        noise = context.problem.variances(context.last_retraining).noise
        return state[0], jnp.array([since, until, noise, context.problem.profile.alpha])


@pytest.mark.parametrize("kind", [bib.Restart, bib.SlidingWindow, bib.Discounted, bib.SafePlay])
def test_on_its_own_clock_an_agent_still_knows_how_far_the_retrainings_are_and_how_good(kind):
    agent = kind(Clocks(), **WRAPPERS[kind])
    environment = bib.ImprovableArms([0.5, 0.4], sigma=0.1, alpha=1, noise="uniform")
    state = eqx.filter_jit(bib.rollout)(environment, agent, [95], 100, KEY).agent_state
    assert agent.inner_state(state)[1].tolist() == pytest.approx([5, 1, 0.01 / 95, 1], rel=1e-4)
