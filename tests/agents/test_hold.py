"""`Hold`: its leaps against its rounds, its rounds against the inner agent's, and its promises."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bib_jax as bib
from bib_jax.agents import thinning
from bib_jax.simulation import progress
from bib_jax.testing import check_agent, laws
from tests.helpers import FIVE, LEADER, TIGHT, EpsilonGreedy, Impatient, z_score

SAFE_MEANS, TIMES = [0.5, 0.6, 0.4, 0.4, 0.4], [200, 3000]
PLAIN, SAFE = bib.Stationary(FIVE), bib.Stationary(SAFE_MEANS)
COINS = bib.Stationary([0.5, 0.45, 0.3], noise="bernoulli")
RISING = bib.ImprovableArms([0.5, 0.7, 0.4], alpha=0.3, increments=0.05)
CASES = {
    "ucb": (PLAIN, bib.UCB(), None),
    "kl-ucb": (COINS, bib.KLUCB(), None),
    "thompson": (PLAIN, bib.ThompsonSampling(), None),
    "leader": (bib.DecreasingBiases(bib.UniformPrior(3), alpha=1, feedback="full"), LEADER, TIMES),
    "conservative": (SAFE, bib.ConservativeUCB(0.1, 0.5), None),
    "budget first": (bib.Stationary([0.5, 0.6, 0.4]), bib.BudgetFirst(0.8, 0.5), None),
    "unbalanced": (bib.Stationary([0.5, 0.6, 0.4]), bib.UnbalancedMOSS(0.1, 0.5), None),
    "guard, restart": (RISING, bib.ConservativeGuard(bib.Restart(bib.UCB()), 0.05), TIMES),
    "learned": (
        bib.ImprovableArms([0.5, 0.45, 0.4]),
        bib.WeightedUCB(measure_noise=True),
        bib.LearnedSchedule(2),
    ),
}


def runs_of(case, engine, growth, horizon=10**4, runs=1024, seed=0, agent=None):
    """Every case has one shape of call, so that it compiles once for each engine."""
    environment, inner, schedule = CASES[case]
    agent = agent or inner if growth is None else bib.Hold(agent or inner, growth)
    task = {"horizon": horizon, "runs": runs, "seed": seed, "checkpoints": [333, 2500, 7777, horizon]}
    return bib.simulate(environment, agent, schedule, engine=engine, safety=True, reward=True, **task)


def rounded(values, decimals):
    """Without float32's errors. The offset keeps round numbers away from the edges."""
    return np.floor(values * 10**decimals + np.pi / 10)


def samples_of(result):
    arrays = {"pulls": result.pulls, "times": result.retrain_times, "regret": result.regret_curve}
    arrays |= {"shortfall": rounded(result.shortfall_curve, 1), "default": rounded(result.default_curve, 1)}
    named = {f"{name} {j}": column for name, array in arrays.items() for j, column in enumerate(array.T)}
    return named | {"reward": result.reward, "worst loss": rounded(result.worst_loss, 4)}


@functools.cache
def stepped(case):
    return samples_of(runs_of(case, "step", 0.1, seed=1))


@pytest.mark.crossing("statistics")
@pytest.mark.parametrize("case", CASES)
def test_leaps_have_the_law_of_rounds(case):
    laws.assert_same_law(stepped(case), samples_of(runs_of(case, "leap", 0.1)))


def test_thompson_sampling_without_its_correction_is_told_apart():
    class Uncorrected(bib.ThompsonSampling):
        def start_hold(self, state, context, lengths, key):
            return self.act(state, context, key)

    wrong = runs_of("thompson", "leap", 0.1, agent=Uncorrected())
    with pytest.raises(AssertionError, match="round by round"):
        laws.assert_same_law(stepped("thompson"), samples_of(wrong))


@pytest.mark.crossing
@pytest.mark.parametrize("case", CASES)
def test_with_no_growth_it_is_the_inner_agent(case):
    held, inner = (runs_of(case, "auto", growth, runs=32) for growth in (0.0, None))
    np.testing.assert_array_equal(held.pulls, inner.pulls)
    np.testing.assert_array_equal(held.retrain_times, inner.retrain_times)
    np.testing.assert_array_equal(held.reward, inner.reward)


@pytest.mark.parametrize(
    ("case", "values"),
    [
        ("ucb", [(226.5, 1.4), (758.8, 3.4), (1152.6, 4.0)]),
        ("thompson", [(153.9, 0.7), (491.4, 3.4), (861.3, 4.2)]),
        ("conservative", [(908.0, 2.2), (2032.5, 5.8), (2700.6, 6.5)]),
    ],
)
def test_regret_is_that_of_an_independent_simulator(case, values):
    for horizon, value in zip((10**4, 10**8, 10**12), values, strict=True):
        assert z_score(runs_of(case, "leap", 0.01, horizon, runs=512).regret, *value) < 4


@pytest.mark.parametrize("horizon", [10**4, 10**12])
@pytest.mark.parametrize(("case", "allowed"), [("conservative", 0.1), ("guard, restart", 0.05)])
def test_the_promise_is_kept(case, allowed, horizon):
    for growth in (0.01, 1.0):
        assert runs_of(case, "leap", growth, horizon, runs=256).worst_loss.max() <= allowed


def test_testing_only_a_hold_s_first_round_breaks_the_promise():
    class Hasty(bib.ConservativeUCB):
        def start_hold(self, state, context, lengths, key):
            return super().start_hold(state, context, None, key)

    def loss(kind):
        environment, agent = bib.Stationary([0.5, 0, 0, 0, 0], sigma=3), bib.Hold(kind(0.1, 0.5), 1)
        task = {"horizon": 10**6, "runs": 64, "checkpoints": 4, "safety": True, "reward": True}
        return bib.simulate(environment, agent, **task).worst_loss.max()

    assert loss(bib.ConservativeUCB) <= 0.1 < loss(Hasty)


def test_holds_have_their_lengths_and_end_at_a_retraining():
    class Logged(bib.Agent, bib.AveragedFeedback):
        def init(self, problem, key):
            return jnp.zeros(4)

        def act(self, state, context, key):
            return state, 0

        def update(self, state, context, feedback):
            return jnp.array([context.round, feedback.rounds, feedback.observation, feedback.spread])

    def record(round):
        return round.agent_state.inner, round.feedback.observation

    logs, seen = bib.rollout(
        RISING, bib.Hold(Logged(), 0.5), [16], 22, jax.random.key(0), record=record
    ).records
    ends, lengths, means, spreads = np.unique(logs, axis=0).T
    assert lengths.tolist() == [1, 1, 1, 1, 2, 3, 4, 2, 1, 1, 1, 1, 2, 1]
    holds = np.split(np.asarray(seen), ends[:-1].astype(int))
    np.testing.assert_allclose(means, [hold.mean() for hold in holds], atol=1e-5)
    np.testing.assert_allclose(spreads, [hold.std() for hold in holds], atol=1e-5)


def test_nothing_is_lost_or_mixed_when_others_cut_into_a_hold():
    class Meddler(bib.Wrapper):
        def wants_retraining(self, state, context):
            return context.round == 100

        def act(self, state, context, key):
            state, arm = super().act(state, context, key)
            return state, jnp.where(context.round % 10 == 0, 0, arm)

    environment = bib.ImprovableArms([0.25, 0.75], sigma=0, budget=1)
    run = bib.rollout(environment, Meddler(bib.Hold(bib.UCB(), 1)), None, 100, jax.random.key(0))
    assert run.agent_state.inner.counts.tolist() == run.pulls.tolist()
    assert run.agent_state.inner.means.tolist() == [0.25, 0.75]


def starts_by_quadrature(posteriors, lengths):
    x = np.unique(np.concatenate([np.linspace(*one.ppf([1e-16, 1 - 1e-16]), 40_001) for one in posteriors]))
    below = np.array([one.cdf(x) for one in posteriors])
    chances = [
        np.trapezoid(one.pdf(x) * np.delete(below, arm, axis=0).prod(axis=0), x)
        for arm, one in enumerate(posteriors)
    ]
    return chances / lengths / np.sum(chances / lengths)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("start", "law", "settings"),
    [
        (
            thinning.gaussian_start,
            stats.norm,
            [
                ([0.1, 0, -0.3], [0.2, 0.5, 0.3], [7, 1, 2]),
                ([0, 0, 0], [1, 2, 3], [1, 2, 3]),
                ([0, -0.6, -0.3], [1e-6, 0.1, 0.052], [1e10, 1, 4]),
            ],
        ),
        (
            thinning.beta_start,
            stats.beta,
            [
                ([9, 2, 1], [4, 2, 3], [7, 1, 2]),
                ([1000, 30, 200], [1, 2, 1], [1000, 1, 100]),
                ([5e11, 20, 300], [5e11, 80, 465], [1e10, 1, 7]),
            ],
        ),
    ],
)
def test_thompson_sampling_starts_holds_in_proportion_to_p_over_n(start, law, settings):
    draws = 4000
    with jax.enable_x64(True):
        sample = jax.jit(
            jax.vmap(lambda key, *setting: start(*setting, key, lambda: jnp.int32(9)), (0, *[None] * 3))
        )
        for setting in np.array(settings, float):
            counts = np.bincount(sample(jax.random.split(jax.random.key(0), draws), *setting), minlength=3)
            expected = starts_by_quadrature([law(*one) for one in setting[:2].T], setting[2])
            assert expected.min() > 0.01
            assert stats.chisquare(counts, draws * expected).pvalue > 1e-3


class Declared(EpsilonGreedy, bib.AveragedFeedback):
    pass


class Complete(Declared):
    def probabilities(self, state, context):
        best = state.means == state.means.max()
        return self.epsilon / len(best) + (1 - self.epsilon) * best / best.sum()


@pytest.mark.crossing("contracts")
@pytest.mark.usefixtures("back_ends_trusted")
def test_a_randomised_agent_needs_its_probabilities_and_then_explores_as_much():
    with pytest.raises(ValueError, match="must define probabilities"):
        bib.simulate(PLAIN, bib.Hold(Declared()), horizon=100, runs=1)
    check_agent(Complete(), horizon=6)
    result = bib.simulate(PLAIN, bib.Hold(Complete()), horizon=10**12, runs=256)
    np.testing.assert_allclose(result.pulls.mean(axis=0) / 10**12, [0.92, *[0.02] * 4], rtol=0.15)


class Discounting(bib.UCB, bib.AveragedFeedback):
    def update(self, state, context, feedback):
        return bib.SampleMeans(state.counts, state.centres, 0.9 * state.residuals).update(feedback)


class Boastful(Complete):
    def probabilities(self, state, context):
        return jnp.ones(context.problem.arms) / context.problem.arms


@pytest.mark.parametrize(
    ("agent", "clause"),
    [
        (Discounting(), "one update for n rounds"),
        (Boastful(), "those with which it acts"),
    ],
)
@pytest.mark.usefixtures("back_ends_trusted")
def test_a_false_declaration_is_caught(agent, clause):
    with pytest.raises(AssertionError, match=clause):
        check_agent(agent, horizon=6)


class Bolder(bib.ThompsonSampling):
    def index(self, state, context, key):
        return super().index(state, context, key) + state.upper(1.0)


@pytest.mark.parametrize(
    ("inner", "growth", "message"),
    [
        (EpsilonGreedy(), 0.01, "EpsilonGreedy does not declare AveragedFeedback"),
        (bib.Restart(bib.Exp3IX()), 0.01, "Exp3IX does not declare"),
        (TIGHT, 0.01, "at once by itself"),
        (Bolder(), 0.01, "must also override ThompsonSampling.start_hold"),
        (bib.UCB(), -0.1, "growth must be"),
        (bib.UCB, 0.01, r"add \(\)"),
    ],
)
def test_what_cannot_be_held_is_refused(inner, growth, message):
    with pytest.raises(ValueError, match=message):
        bib.Hold(inner, growth)


def test_what_cannot_leap_says_why():
    class SelfTimed(Impatient, Complete, bib.AveragedFeedback):
        pass

    for environment, inner, message in [
        (bib.Stationary(FIVE, noise="uniform"), bib.UCB(), "needs noise='gaussian' or 'bernoulli'"),
        (bib.ImprovableArms(FIVE, budget=1), SelfTimed(), "picks its own retraining times"),
    ]:
        with pytest.raises(ValueError, match=message):
            bib.simulate(environment, bib.Hold(inner), horizon=100, runs=1, engine="leap")


class Coin(bib.Environment, bib.ManyRounds):
    """An environment as a user would write it."""

    def problem(self, horizon):
        return bib.Problem(arms=2, horizon=horizon)

    def init(self, key):
        return ()

    def step(self, state, context, arm, key):
        return state, self.mean_of_rounds(state, context, arm, 1.0, key)

    def mean_of_rounds(self, state, context, arm, rounds, key):
        return bib.Feedback.bandit(arm, 2, 0.1 * arm + bib.normal(key) / jnp.sqrt(rounds))

    def regret(self, state, tally):
        return 0.1 * tally.pulls[0], 0.0


def test_a_user_s_environment_leaps_but_shows_no_noise_unless_it_says_so():
    table = bib.sweep(
        Coin(), bib.Hold(bib.UCB()), horizon=10**12, runs=64, over={"agent.growth": [0.01, 0.02]}
    )
    assert table["regret"].mean() == pytest.approx(2 * np.log(10**12) / 0.1, rel=0.15)
    with pytest.raises(ValueError, match="needs the environment's mean_of_rounds to give Feedback"):
        bib.simulate(Coin(), bib.Hold(bib.WeightedUCB(measure_noise=True)), horizon=10**12, runs=1)


@pytest.mark.filterwarnings("error:simulating will take")
def test_the_warning_about_a_long_run_names_hold(monkeypatch):
    monkeypatch.setattr(progress, "_EVIDENCE_SECONDS", 0.1)
    with pytest.raises(UserWarning, match=r"will take about .* Hold\(agent\)"):
        runs_of("ucb", "step", None, horizon=2**24, runs=10**5)


def test_a_long_stepped_hold_keeps_its_mean_in_float32():
    arms, metrics = (
        bib.Stationary([0.5], 0.1, "rademacher"),
        {"mean": lambda run: run.agent_state.inner.means[0]},
    )
    result = bib.simulate(arms, bib.Hold(bib.UCB(), 0.5), horizon=10**7, runs=8, metrics=metrics)
    assert np.abs(result.metrics["mean"] - 0.5).mean() < 6e-5
