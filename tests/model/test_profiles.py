import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bib_jax as bib
from tests.helpers import FIVE, LEADER, TIGHT, z_between, z_score

TIMES = [30, 300, 3000]
KNOTS = np.logspace(0, 5, 6)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(0, 2), min_size=6, max_size=6))
def test_a_falling_table_gives_a_falling_profile_through_its_points(drops):
    scales = np.exp(-np.cumsum(drops))
    profile = bib.TabulatedProfile(KNOTS, scales)
    np.testing.assert_allclose(profile(KNOTS), scales)
    assert (np.diff(profile(np.logspace(-1, 6, 500))) <= 1e-12).all()


def test_a_table_has_a_continuous_slope():
    slope = jax.grad(bib.TabulatedProfile(KNOTS, [1, 0.9, 0.3, 0.25, 0.2, 0.2]))
    assert slope(99.99) == pytest.approx(float(slope(100.01)), rel=1e-2)


@pytest.mark.parametrize(
    "profile", [bib.FlooredPowerLaw(0.7, 0.0), bib.TabulatedProfile(KNOTS, KNOTS**-0.35), lambda t: t**-0.35]
)
def test_every_form_of_one_power_law_gives_its_results(profile):
    given, plain = (
        bib.ImprovableArms(FIVE, feedback="full", **how) for how in ({"profile": profile}, {"alpha": 0.7})
    )
    assert bib.expected_regret(given, LEADER, TIMES, 10**4) == pytest.approx(
        float(bib.expected_regret(plain, LEADER, TIMES, 10**4)), rel=1e-4
    )
    with pytest.warns(UserWarning, match="fitted exponent, capped at 1: alpha = 0.7"):
        times = bib.ClosedFormSchedule(3).times(given, 10**4)
    np.testing.assert_allclose(times, bib.ClosedFormSchedule(3).times(plain, 10**4), rtol=1e-4)


def test_the_closed_form_caps_the_exponent():
    with pytest.warns(UserWarning, match="alpha = 1$"):
        times = bib.ClosedFormSchedule(3).times(
            bib.DecreasingBiases(FIVE, profile=bib.FlooredPowerLaw(1.6, 0.1)), 10**5
        )
    assert times[1] == 10_000


@pytest.mark.crossing("agreements")
def test_both_engines_and_the_clock_agree_on_a_table():
    environment = bib.ImprovableArms(FIVE, profile=bib.TabulatedProfile(KNOTS, [1, 0.9, 0.3, 0.25, 0.2, 0.2]))
    step, leap = (
        bib.simulate(environment, TIGHT, TIMES, horizon=10**4, runs=1024, engine=e).regret
        for e in ("step", "leap")
    )
    assert z_between(step, leap) < 4
    assert bib.expected_regret(environment, TIGHT, TIMES, 10**4) == pytest.approx(step.mean(), rel=0.02)
    assert z_score(step, bib.expected_regret(bib.ImprovableArms(FIVE), TIGHT, TIMES, 10**4)) > 10
