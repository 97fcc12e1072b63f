"""The worst case is the worst, to within its stated error, and says what range of gaps it covers."""

import numpy as np
import pytest

import bib_jax as bib
from bib_jax.analysis.worst_scale import BLOCK, find_worst_scale
from tests.helpers import LEADER, ONE_BEST, TIGHT

TWO = bib.Stationary([1.0, 0.0])


@pytest.mark.crossing("searches")
def test_thompson_sampling_s_broad_peak_is_found_with_an_honest_error():
    found = [
        bib.worst_case_regret(TWO, bib.ThompsonSampling(), horizon=5000, seed=seed) for seed in range(60)
    ]
    regrets, errors, _ = np.array([tuple(one) for one in found]).T
    assert (regrets < 58.8 - 3 * errors).sum() <= 1
    assert regrets.mean() == pytest.approx(58.8, rel=0.03)
    assert 0.7 < np.median(errors) / regrets.std() < 1.5


def cliff(at, centre):
    """As elimination's peaks are: it rises with the gap, and then falls steeply."""
    return np.exp(np.minimum(at - centre, 4 * (centre - at)))


def level_peaks(at, generator):
    """A broad peak and two sharp ones. In each run they lie a little elsewhere."""
    at = at + 0.04 * generator.normal(size=at.shape)
    return np.maximum.reduce(
        [0.97 * np.exp(-((at + 1) ** 2) / 3), 1.0587 * cliff(at, -5.23), 1.04 * cliff(at, -8)]
    )


def rare_disasters(at, generator):
    """The typical run peaks far below the scale at which the mean does. At most 1 in 30 is a disaster."""
    chance = np.exp(-((at + 3) ** 2) / 2) / (1000 * np.exp(at))
    return 0.3 * np.exp(-((at + 8) ** 2)) + 1000 * np.exp(at) * (generator.random(at.shape) < chance)


@pytest.mark.crossing("searches")
@pytest.mark.parametrize(
    ("regrets", "mean"),
    [
        (level_peaks, lambda at: level_peaks(np.full(10**5, at), np.random.default_rng(0)).mean()),
        (rare_disasters, lambda at: 0.3 * np.exp(-((at + 8) ** 2)) + np.exp(-((at + 3) ** 2) / 2)),
    ],
    ids=["level peaks", "heavy tail"],
)
def test_the_shortfall_from_a_known_peak_of_1_is_within_the_stated_error(regrets, mean):
    def shortfall_in_errors(generator):
        worst = find_worst_scale(lambda at, _: regrets(np.tile(at, (BLOCK, 1)).T, generator), -10, 512, 8)
        return (1 - mean(worst.log_scale)) / np.sqrt(worst.variance / 512 + worst.shortfall**2)

    shortfalls = np.array([shortfall_in_errors(np.random.default_rng(seed)) for seed in range(40)])
    assert (shortfalls > 3).sum() <= 1
    assert np.median(shortfalls) < 1


def test_a_worst_case_gives_its_range_of_gaps_and_says_when_it_peaks_at_the_end():
    environment, times = bib.ImprovableArms(ONE_BEST, alpha=1.0), [137, 2672, 51531]
    narrow, wide = (
        bib.worst_case_regret(one, TIGHT, times, horizon=10**6)
        for one in (environment, environment.scaled(10))
    )
    assert (narrow.largest_gap, narrow.peak_at_end, wide.largest_gap, wide.peak_at_end) == (
        1,
        True,
        10,
        False,
    )
    assert "over gaps up to 1; it peaks at that end" in repr(narrow)
    assert narrow.regret == pytest.approx(120, rel=0.02)
    assert wide.regret > 310


@pytest.mark.crossing("searches")
@pytest.mark.parametrize("agent", [TIGHT, LEADER], ids=["elimination", "leader"])
def test_a_rate_does_not_depend_on_the_size_of_the_means(agent):
    rates = [
        bib.measure_rate(
            bib.DecreasingBiases(size * np.array([0.5, 0.4, 0.3]), feedback="full"),
            agent,
            retrainings=3,
            runs=128,
        )
        for size in (0.01, 1, 1000)
    ]
    assert [rate.adjusted_exponent for rate in rates] == pytest.approx([rates[0].theory] * 3, abs=0.01)
    assert rates[0].table["regret"].tolist() == pytest.approx(rates[2].table["regret"].tolist(), rel=0.02)
    assert not rates[1].table["peak_at_end"].any()


def test_an_agent_that_explores_whatever_the_gaps_has_the_rate_of_that_exploration():
    agent, horizons = bib.Hold(bib.ExploreThenCommit(), 0.1), [10**6, 10**8, 10**10]
    rate = bib.measure_rate(bib.Stationary([0.01, 0]), agent, retrainings=0, horizons=horizons, runs=64)
    assert rate.exponent == pytest.approx(2 / 3, abs=0.02)
    assert rate.table["largest_gap"].tolist() == pytest.approx([1, 1, 1])


def test_a_subclass_that_plays_otherwise_loses_both_the_bound_and_its_logarithm():
    class Changed(bib.SuccessiveElimination):
        def act(self, state, context, key):
            return super().act(state, context, key)

    rate = bib.measure_rate(
        bib.ImprovableArms([1, 0]), Changed("tight"), retrainings=1, horizons=[50, 100, 200], runs=32
    )
    assert rate.table["upper_bound"].isna().all()
    assert rate.table["log_factor"].tolist() == [1, 1, 1]


def test_where_there_is_no_closed_form_the_gain_is_against_the_best_plain_schedule():
    effort = {"steps": 2, "starts": 1, "samples": 4, "runs": 64}
    table = bib.compare(
        TWO, bib.Restart(bib.UCB()), retrainings=2, horizon=300, objective="instance", **effort
    )
    plain = table.set_index("schedule").drop("optimized")
    assert list(plain.index) == ["uniform", "geometric", "earliest"]
    assert set(table["baseline"]) == {plain["regret"].idxmin()}
    assert table["gain"].tolist() == pytest.approx((1 - table["regret"] / plain["regret"].min()).tolist())
