"""The guard on rare rewards and under a delay, and `SafePlay` round a model in service."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.agents import evidence, safe_play
from bib_jax.theory.sequential import least_rate

LOSS, DELTA, RUNS = 0.1, 0.05, 2000
GENERATOR = np.random.default_rng(0)
POINTS = GENERATOR.normal(size=(3000, 2))
LABELS = (POINTS.sum(axis=1) > 0).astype(int)
GUESSES = np.where(GENERATOR.random(3000) < 0.7, LABELS, 1 - LABELS)


def table(order="shuffled", **options):
    return bib.ClassificationArms(POINTS, LABELS, order, incumbent=GUESSES, **options)


TABLE = table()


class Contrary(bib.UCB):
    """It plays the arm that looks worst, on purpose."""

    def index(self, state, context, key):
        return jnp.where(state.counts > 0, -state.means, jnp.inf)


def coins(*means):
    return bib.Stationary(means, noise="bernoulli")


def guard(inner, mean):
    return bib.ConservativeGuard(inner, LOSS, mean, DELTA)


def safe(inner):
    return bib.SafePlay(inner, LOSS, TABLE.default_mean, DELTA)


THREATS = {
    "much worse": (coins(0.3, 0.05, 0.02, 0.1), guard(Contrary(), 0.3)),
    "just below": (coins(0.1, 0.085, 0.088, 0.08), guard(Contrary(), 0.1)),
    "on purpose": (coins(0.5, 0.6, 0.3), guard(Contrary(), 0.5)),
    "unknown default": (coins(0.9, 0.7, 0.8), guard(Contrary(), None)),
    "gaussian": (bib.Stationary([0.5, 0.4, 0.42], sigma=0.5), guard(Contrary(), 0.5)),
    "long delay": (coins(0.5, 0.4, 0.3), bib.Delayed(guard(Contrary(), 0.5), 700)),
    "to the last row": (TABLE, safe(Contrary())),
    "drawn rows": (table("random"), safe(Contrary())),
    "late rows": (TABLE, bib.Delayed(safe(Contrary()), 300)),
}


def broken_share(environment, agent):
    result = bib.simulate(environment, agent, horizon=3000, runs=RUNS, safety=True)
    assert result.pulls[:, 1:].sum(axis=1).mean() > 150, "it must also explore"
    return np.mean(result.worst_loss > LOSS)


@pytest.mark.crossing
@pytest.mark.parametrize("name", THREATS)
def test_the_promise_breaks_in_at_most_a_share_delta_of_runs(name):
    assert broken_share(*THREATS[name]) <= DELTA


@pytest.mark.crossing
@pytest.mark.parametrize("name", ["on purpose", "long delay", "to the last row"])
def test_without_the_radius_it_breaks_far_more_often(name, monkeypatch):
    monkeypatch.setattr(evidence, "least_rate", lambda rate, *_: rate)
    monkeypatch.setattr(safe_play, "bounded_radius", lambda *_: 0.0)

    class Unsure(bib.Wrapper):  # A new class, so that no program with the radius is used again.
        pass

    environment, agent = THREATS[name]
    assert broken_share(environment, Unsure(agent)) > 3 * DELTA


@pytest.mark.parametrize("rate", [0.03, 0.5, 0.97])
def test_the_bound_on_a_rate_holds_at_all_times_and_is_near_the_divergence_s(rate):
    rounds = np.arange(1, 2001)
    rates = np.cumsum(np.random.default_rng(1).random((2000, 2000)) < rate, axis=1) / rounds
    assert np.mean((least_rate(rates, rounds, 0.2, 2000) > rate).any(axis=1)) <= 0.2
    lower, level = float(least_rate(rate, 10**4, 1e-4, 10**4)), np.log(8 / 1e-4)
    divergence = rate * np.log(rate / lower) + (1 - rate) * np.log((1 - rate) / (1 - lower))
    assert level <= 10**4 * divergence <= 1.2 * level


@pytest.mark.crossing("long")
@pytest.mark.parametrize(("delay", "most"), [(0, 560), (40_000, 920)])
def test_at_rates_of_three_percent_it_still_finds_the_better_variant(delay, most):
    agent = bib.Delayed(bib.ConservativeGuard(bib.Batched(bib.ThompsonSampling()), 0.05, 0.03), delay)
    times = 1 + 20_000 * np.array([3, 7, 12, 19])
    result = bib.simulate(coins(0.030, 0.033, 0.031, 0.029, 0.027), agent, times, horizon=560_000, runs=64)
    assert result.mean < most + 2 * result.stderr < 1100


@pytest.mark.parametrize("delay", [0, 9])
def test_on_a_table_it_follows_its_formula_and_its_learner_sees_every_round(delay):
    def record(round):
        return round.agent_state.inner.free, round.feedback.observation

    run = bib.rollout(
        TABLE, bib.Delayed(safe(Contrary()), delay), None, 600, jax.random.key(0), record=record
    )
    free, paid = map(np.asarray, run.records)
    for now in range(600):
        arrived, rounds = slice(max(now - delay, 0)), free[:now].sum() + 1
        variance = rounds / 4 + 10
        most = min(rounds, rounds * TABLE.default_mean + np.sqrt(variance * np.log(variance / 10 / DELTA**2)))
        surplus = paid[arrived].sum() - (1 - LOSS) * (paid[arrived][~free[arrived]].sum() + most)
        assert free[now] == (surplus >= 0) or abs(surplus) < 1e-4
    assert 20 < free.sum() < 550
    assert run.agent_state.inner.inner.counts.sum() == 600 - delay


def test_a_guarded_network_replaces_the_incumbent_even_under_a_delay():
    agent = bib.Delayed(safe(bib.Refit(bib.Network(width=8, steps=60, batch=16))), 50)
    result = bib.simulate(TABLE, agent, [600, 1200], horizon=3000, runs=32, safety=True)
    assert result.worst_loss.max() <= LOSS
    assert result.mean < 0.85 * 3000 * (1 - TABLE.default_mean)


@pytest.mark.parametrize("feedback", ["bandit", "full"])
def test_arm_zero_gives_the_incumbent_s_guess_and_each_other_arm_a_class(feedback):
    class Always(bib.UCB):
        arm: int = 0

        def act(self, state, context, key):
            return state, self.arm

    frame = pd.DataFrame({"x": [1.0, 2, 4, 8], "y": list("abba"), "old": ["a", " b", "a", "a"]})
    arms = bib.ClassificationArms(frame, "y", "given", feedback, incumbent="old")
    assert (arms.default_mean, arms.features.shape) == (0.75, (4, 2))
    mistakes = [bib.simulate(arms, Always(arm), horizon=3, runs=1).mean for arm in range(3)]
    assert mistakes == [1, 2, 1]


@pytest.mark.quick
def test_a_study_names_the_incumbent_s_column(tmp_path):
    from bib_jax.sweeps.study import read_study

    (tmp_path / "rows.csv").write_text("x;y;old\n0,5;3;3.0\n1,5;5;3\n2,5;5;5\n")
    (tmp_path / "study.toml").write_text(
        '[environment]\nkind = "classification_arms"\nfeatures = "rows.csv"\nlabels = "y"\nincumbent = "old"'
    )
    (arms,) = read_study(tmp_path / "study.toml").parts["environment"]
    assert (arms.incumbent.ravel().tolist(), arms.features.shape) == ([0, 0, 1], (3, 2))


@pytest.mark.parametrize("allowed", [2 / 3, 0.29, 0.05])
def test_a_run_that_lands_exactly_on_its_allowed_loss_has_not_broken_it(allowed):
    arms, agent = bib.RewardTable([[1, 0]] * 300), bib.SafePlay(Contrary(), allowed, 1.0)
    result = bib.simulate(arms, agent, horizon=300, runs=1, safety=True, checkpoints=range(1, 301))
    assert result.worst_loss[0] == pytest.approx(allowed, abs=1e-6)
    assert max(result.worst_loss.max(), result.metric_curves["worst_loss"].max()) <= allowed
    assert result.safety_budget.min() == 0


def runs(environment, agent):
    return bib.simulate(environment, agent, horizon=20, runs=1)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: runs(TABLE, bib.SafePlay(bib.UCB(), 0.1, 0.6)),
            r"default_mean is 0.6, but arm 0's mean is 0.\d",
        ),
        (lambda: runs(table("given"), safe(bib.UCB())), "given order.*pass order='shuffled'"),
        (lambda: runs(table("given"), guard(bib.UCB(), None)), "given order.*'shuffled', and use SafePlay"),
        (lambda: runs(TABLE, guard(bib.UCB(), None)), "use SafePlay"),
        (lambda: runs(bib.RewardTable([[1, 0], [0, 0]] * 10), guard(bib.UCB(), None)), "foresee. To study"),
        (lambda: runs(bib.Stationary([0.5, 0.4]), safe(bib.UCB())), r"\[0, 1\].*use ConservativeGuard"),
        (lambda: bib.ClassificationArms(POINTS, LABELS, incumbent=GUESSES[1:]), "incumbent's guesses.*3,000"),
        (
            lambda: bib.ClassificationArms(POINTS, LABELS, incumbent=GUESSES * 2),
            "guess at row .* 0, 1, got 2",
        ),
        (lambda: bib.ClassificationArms(POINTS[:2], [0, 1], incumbent=[0, None]), "guess at row 1"),
        (
            lambda: bib.ClassificationArms(pd.DataFrame(POINTS), LABELS, incumbent="old"),
            "column of incumbent",
        ),
    ],
)
def test_a_refusal_names_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_the_advice_of_those_refusals_works():
    runs(TABLE, bib.SafePlay(bib.UCB(), 0.1, round(TABLE.default_mean, 3)))
    assert runs(bib.Stationary([0.5, 0.4]), guard(bib.UCB(), 0.5)).pulls[0, 0] >= 18


@pytest.mark.crossing("long")
def test_a_guarded_agent_s_times_can_be_compared():
    agent = bib.Delayed(safe(bib.Batched(bib.LinUCB(width=0))), 20)
    found = bib.compare(TABLE, agent, retrainings=1, horizon=1500, steps=10, starts=1, runs=64)
    regrets = found.set_index("schedule")["regret"]
    assert regrets["optimized"] < 0.8 * regrets["earliest"]


def test_advice_leads_to_something_that_runs():
    guarded, moving = bib.ConservativeGuard(bib.UCB(), 0.1), bib.LinearArms([1, 0], 3)
    with pytest.raises(ValueError, match=r"Use Delayed\(ConservativeGuard\(Hold\(UCB"):
        bib.Delayed(bib.Hold(guarded), 100)
    with pytest.raises(ValueError, match="no agent keeps a promise on unbounded rewards"):
        bib.simulate(moving, bib.SafePlay(bib.UCB(), 0.1, 0.5), horizon=10, runs=2)
    with pytest.raises(ValueError, match="pass check_promise=False"):
        bib.simulate(moving, guarded, horizon=10, runs=2)
    unchecked = bib.ConservativeGuard(bib.UCB(), 0.1, check_promise=False)
    assert bib.simulate(moving, unchecked, horizon=10, runs=2).mean > 0
