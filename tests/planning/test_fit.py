import warnings

import numpy as np
import pytest

import bib_jax as bib
from bib_jax.planning.curves import read_curve
from bib_jax.planning.fit import Law, _jacobian
from tests.helpers import real_data

X = np.geomspace(16, 40_000, 40)
CLEAN = 0.1 + 0.9 * X**-0.5


def quietly(x, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return bib.fit_profile(x, y)


@pytest.mark.quick
def test_a_clean_law_is_recovered_in_any_units_and_order():
    for x, y in (
        (X, CLEAN),
        (X * 1e9, CLEAN),
        (X[::-1] / 1e6, CLEAN[::-1]),
        (np.tile(X, 2), np.tile(CLEAN, 2)),
    ):
        fit = bib.fit_profile(x, y)
        assert (fit.alpha, fit.floor, fit.holdout_error) == pytest.approx((0.5, 0.1, 0), abs=1e-6)
        assert not fit.warnings
        np.testing.assert_allclose(fit.profile(X / 16) ** 2, CLEAN / CLEAN[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "alpha", "doubts"),
    [
        ("lcdb_adult_boosting", 0.479, []),
        ("lcdb_mnist_random_forest", 0.498, []),
        ("nmt_6enc_6dec", 0.495, []),
        ("lcdb_letter_knn", None, ["not a power law"]),
        ("lcdb_mnist_lda", None, ["not a power law", "rises"]),
    ],
)
def test_real_curves(name, alpha, doubts):
    curve = read_curve(
        real_data(f"curves/{name}.csv"),
        *(("seen examples", "loss") if "nmt" in name else ("anchor", "val_mean")),
    )
    fit = quietly(curve.x, curve.y)
    assert alpha is None or fit.alpha == pytest.approx(alpha, abs=0.003)
    assert all(part in doubt for part, doubt in zip(doubts, fit.warnings, strict=True))
    assert "forest" not in name or fit.holdout_error == pytest.approx(-0.48, abs=0.01)


@pytest.mark.crossing("coverage")
@pytest.mark.parametrize("correlation", [0, 0.9])
def test_the_interval_covers_about_as_often_as_it_claims(correlation):
    generator, lags = np.random.default_rng(0), np.abs(np.subtract.outer(range(40), range(40)))
    errors = generator.multivariate_normal(np.zeros(40), 0.02**2 * float(correlation) ** lags, 200)
    fits = [quietly(X, CLEAN * np.exp(error)) for error in errors]
    assert 0.92 <= np.mean([fit.alpha_interval[0] <= 0.5 <= fit.alpha_interval[1] for fit in fits]) <= 0.99

    jacobian = _jacobian(Law(0.1, 0.225, 0.5), np.log(X / 16))
    margins = [
        2.03 * np.log(fit.y / fit(X)).std(ddof=3) * np.linalg.inv(jacobian.T @ jacobian)[2, 2] ** 0.5
        for fit in fits
    ]
    textbook = np.mean([abs(fit.alpha - 0.5) <= margin for fit, margin in zip(fits, margins, strict=True)])
    assert textbook < 0.6 if correlation else textbook > 0.9


@pytest.mark.parametrize(
    ("y", "message"), [(X**-1.5, "above the 1"), (X**0.2, "rises"), (0 * X + 3, "hardly falls")]
)
def test_doubtful_curves_warn(y, message):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        bib.fit_profile(X, y)
    assert any(message in str(warning.message) for warning in caught)


def test_use_far_beyond_the_data_warns():
    with pytest.warns(UserWarning, match="far beyond its data"):
        profile = bib.fit_profile(X, CLEAN).profile_for(launch=100, per_round=5, horizon=10**6)
    assert profile(61) ** 2 == pytest.approx((0.1 + 0.9 / 20) / (0.1 + 0.9 / 10))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [(X[:4], CLEAN[:4], "at least 5"), (X, CLEAN[1:], "as long as x"), (X, -CLEAN, "y must")],
)
def test_bad_curves_are_refused(x, y, message):
    with pytest.raises(ValueError, match=message):
        bib.fit_profile(x, y)


def test_each_end_of_alpha_s_interval_is_a_curve_that_fits():
    x = np.geomspace(100, 2000, 10)
    fit = bib.fit_profile(x, [0.268, 0.263, 0.252, 0.242, 0.236, 0.225, 0.221, 0.212, 0.21, 0.206])
    plan = bib.plan_retraining(fit, days=365, per_day=20, launch=200, retrainings=3)
    assert 0.03 < fit.alpha_interval[0] < fit.alpha
    assert [len(end["days"]) for end in plan.alphas] == [3, 3]
    np.testing.assert_allclose(fit.with_alpha(fit.alpha_interval[0])(x), fit.y, rtol=0.03)


@pytest.mark.crossing("coverage")
@pytest.mark.filterwarnings("ignore:alpha is")
@pytest.mark.parametrize("points", [5, 6])
def test_on_a_short_curve_the_saving_s_interval_covers_as_often_as_it_claims(points):
    generator, x, covered = np.random.default_rng(0), np.geomspace(100, 10_000, points), []
    for _ in range(100):
        fit = bib.fit_profile(x, (0.03 + 2 * x**-0.6) * np.exp(0.03 * generator.normal(size=points)))
        plan = bib.plan_retraining(fit, days=365, per_day=20, launch=100, retrainings=3)
        losses = 0.03 + 2 * np.array([100, *plan.data]) ** -0.6
        true = 1 - losses @ np.diff([1, *plan.days, 366]) / (365 * losses[0])
        covered.append(plan.saving_interval[0] < true < plan.saving_interval[1])
    assert 92 <= sum(covered) < 100
