import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bib_jax as bib
from tests.helpers import CLOSED_FORM, FIVE, LEADER, TIGHT, z_score

SMALL = bib.SuccessiveElimination(1.5)
CAPPED = bib.SuccessiveElimination(observation_bound=0.15)
SETTINGS = {
    "increments": (bib.ImprovableArms(FIVE, increments=0.01), TIGHT, CLOSED_FORM),
    "queued times": (bib.ImprovableArms(FIVE, alpha=1), TIGHT, [1, 2, 9000.5]),
    "no noise": (bib.ImprovableArms([0.5, 0.5, 0.1, 0.2, 0.3], sigma=0), TIGHT, [7, 8, 20_000]),
    "small radius": (bib.ImprovableArms([0.5, 0.5, 0.48, 0.4, 0.1]), SMALL, [300, 2000, 5000]),
    "bias": (bib.DecreasingBiases(FIVE, alpha=1, phi=0.5), TIGHT, CLOSED_FORM),
    "bias alone": (bib.DecreasingBiases(FIVE, alpha=1, phi=0), TIGHT, CLOSED_FORM),
    "capped": (bib.DecreasingBiases(FIVE, sigma=0.5, alpha=1), CAPPED, [100, 1000, 3000]),
}


def smallest_p_value(*parts):
    """Over Kolmogorov-Smirnov tests of the regret curve, each arm's pulls and each retraining time."""
    step, leap = (
        bib.simulate(
            *parts,
            horizon=10**4 + 3,
            runs=4096,
            engine=engine,
            checkpoints=[3, 1002, 5001, 10**4 + 3],
        )
        for engine in ("step", "leap")
    )
    assert (step.engine, leap.engine) == ("step", "leap")
    assert (leap.pulls.sum(axis=1) == 10**4 + 3).all()
    columns = [np.hstack([one.regret_curve.round(2), one.pulls, one.retrain_times]).T for one in (step, leap)]
    return min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in zip(*columns, strict=True))


@pytest.mark.crossing
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.device, pytest.mark.quick] * (name == "bias"))
        for name in SETTINGS
    ],
)
def test_leaps_have_the_step_engine_s_law(name):
    assert smallest_p_value(*SETTINGS[name]) > 1e-4


def test_leaps_that_are_too_long_do_not():
    class Heedless(bib.Lookahead):
        def deviations(self, events):
            return 0.3

    class Reckless(bib.SuccessiveElimination):
        def leap(self, state, context, lookahead, key):
            return super().leap(state, context, Heedless(**vars(lookahead)), key)

    environment, _, times = SETTINGS["small radius"]
    assert smallest_p_value(environment, Reckless(1.5), times) < 1e-4


def test_the_leaps_chances_of_failure_sum_to_the_tolerance():
    z = np.asarray(bib.Lookahead(None, None, None, np.arange(10**6)).deviations(10 * 9), float)
    assert 0.9e-6 < np.sum(10 * 9 * np.exp(-(z**2) / 2)) <= 1e-6


@pytest.mark.parametrize(
    ("environment", "regret", "stderr"),
    [(bib.ImprovableArms(FIVE), 3393.4, 1.1), (bib.DecreasingBiases(FIVE), 7.1974e7, 4.3e4)],
)
def test_expected_regrets_at_a_billion_rounds(environment, regret, stderr):
    result = bib.simulate(environment, TIGHT, CLOSED_FORM, horizon=10**9, runs=10**4)
    assert result.engine == "leap"
    assert z_score(result.regret, regret, stderr) < 4


@pytest.mark.parametrize("x64", [False, True])
def test_counts_and_times_are_exact_at_the_longest_horizon(x64):
    with jax.enable_x64(x64):
        result = bib.simulate(
            bib.ImprovableArms([0.5] * 5, increments=1),
            TIGHT,
            [10**11 + 1, 10**12 - 6, 10**12],
            horizon=10**12,
            runs=3,
        )
    assert (result.pulls == 2 * 10**11).all()
    assert result.pulls.dtype == np.int64
    assert result.retrain_times.tolist() == [[10**11 + 1, 10**12 - 4, 10**12 + 1]] * 3
    assert (result.regret == 21 * 10**11 - 8).all()


def test_totals_do_not_wrap_and_runs_do_not_depend_on_the_batch():
    few, many = (
        bib.simulate(bib.ImprovableArms(FIVE, sigma=0.1), TIGHT, CLOSED_FORM, horizon=10**5, runs=runs)
        for runs in (8, 10**5)
    )
    assert many.pulls.sum() == 10**10
    np.testing.assert_array_equal(few.pulls, many.pulls[:8])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.booleans(), min_size=4, max_size=4).filter(any), st.integers(1, 8), st.data())
def test_a_stretch_cut_short_has_the_pulls_of_its_first_rounds(arms, loops, data):
    order = np.flatnonzero(arms).tolist() * loops
    kept = data.draw(st.integers(0, len(order)))
    pulls = bib.Stretch(np.array(arms), loops).pulls_without_last(len(order) - kept)
    assert pulls.tolist() == np.bincount(order[:kept], minlength=4).tolist()


class Tweaked(bib.SuccessiveElimination):
    def act(self, state, context, key):
        return state, 0


@pytest.mark.parametrize(
    ("environment", "agent", "options", "reason"),
    [
        (bib.ImprovableArms(FIVE, noise="uniform"), TIGHT, {}, "noise='uniform'"),
        (bib.ImprovableArms(FIVE), bib.SuccessiveElimination(alpha=0.3), {}, "its own alpha"),
        (bib.ImprovableArms(FIVE, feedback="full"), LEADER, {}, "FollowTheLeader does not declare Leaping"),
        (bib.ImprovableArms(FIVE), Tweaked(), {}, "Tweaked overrides act"),
        (bib.ImprovableArms(FIVE), TIGHT, {"safety": True}, "which Safety needs"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(environment, agent, options, reason):
    with pytest.raises(ValueError, match=f"engine='leap' cannot run this: .*{reason}"):
        bib.simulate(environment, agent, horizon=10**5, runs=1, engine="leap", **options)


def test_a_wrong_belief_is_stepped_and_matters():
    right, wrong = (
        bib.simulate(
            bib.ImprovableArms(FIVE),
            bib.SuccessiveElimination("tight", sigma=s),
            CLOSED_FORM,
            horizon=10**4,
            runs=64,
        )
        for s in (1, 2)
    )
    assert (right.engine, wrong.engine) == ("leap", "step")
    assert wrong.mean > 2 * right.mean
