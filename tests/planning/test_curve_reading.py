"""Curves that are easy to misread get the right answer, or a refusal that names the cause."""

import itertools
import json
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.planning.measures import Measure
from tests.helpers import real_data

pytestmark = pytest.mark.quick
X, EPOCHS = np.geomspace(100, 1e4, 12).round().astype(int), np.arange(1, 31)
ERROR, YEAR = 0.03 + 2.5 * X**-0.7, {"days": 365, "per_day": 20, "launch": 100, "retrainings": 3}
OURS = pd.DataFrame({"examples": X, "error": ERROR})


def fitted(source, **options):
    with warnings.catch_warnings(action="ignore"):
        curve = bib.read_curve(source, **options)
        return bib.fit_profile(curve.x, curve.y)


def mistakes(source, **options):
    return round(bib.plan_retraining(fitted(source, **options), **YEAR).total_loss)


@pytest.mark.parametrize("name", ["mAP", "dice", "top1", "val/mIoU", "R2", "roc_auc"])
def test_a_score_is_known_by_its_name(name):
    assert mistakes(pd.DataFrame({"examples": X, name: 1 - ERROR})) == 351


def test_a_negated_loss_is_a_score():
    assert mistakes(pd.DataFrame({"examples": X, "neg_mean_squared_error": -ERROR})) == 351


def test_an_unknown_name_is_checked_against_the_curve():
    assert mistakes(pd.DataFrame({"examples": X, "quality": ERROR})) == 351
    rising = pd.DataFrame({"examples": X, "quality": 1 - ERROR})
    with pytest.raises(ValueError, match=r"rises throughout.*--measure score"):
        fitted(rising)
    assert mistakes(rising, measure="score") == 351


@pytest.mark.parametrize(
    ("name", "measure", "counts"),
    [("error", "loss", True), ("acc", "accuracy", True), ("pr_auc", "score", False), ("mse", "loss", False)],
)
def test_only_an_error_rate_or_an_accuracy_counts_mistakes(name, measure, counts):
    with warnings.catch_warnings(action="ignore"):
        curve = bib.read_curve(pd.DataFrame({"examples": X, name: ERROR if measure == "loss" else 1 - ERROR}))
    assert (curve.measure, Measure(name, curve.measure).counts_mistakes(curve.y)) == (measure, counts)


def test_epochs_from_0_need_no_option_and_a_counter_that_starts_again_is_refused():
    losses = 0.05 + 0.6 * EPOCHS**-0.5
    assert fitted(pd.DataFrame({"epoch": EPOCHS - 1, "loss": losses})).alpha == pytest.approx(0.5)
    untrained = pd.DataFrame({"epoch": [0, *EPOCHS], "loss": [2.3, *losses]})
    assert fitted(untrained).alpha == pytest.approx(0.5)
    with pytest.raises(ValueError, match="'epoch' starts again at row 16"):
        fitted(pd.DataFrame({"epoch": (EPOCHS - 1) % 15 + 1, "loss": losses}))


def test_a_curve_that_overfits_is_planned_on_as_measured_and_no_further():
    def loss(x):
        return 0.2 + 0.8 * x**-0.8 + 0.008 * x

    def total(days):
        return sum(loss(start) * (end - start) for start, end in itertools.pairwise([1, *days, 51]))

    fit = fitted(pd.DataFrame({"epoch": np.arange(1, 51), "loss": loss(np.arange(1, 51))}))
    plan = bib.plan_retraining(fit, days=50, per_day=1, launch=1, retrainings=3)
    least = min(map(total, itertools.combinations(range(2, 51), 3)))
    assert (total(plan.days), plan.total_loss) == pytest.approx((least, least), rel=1e-3)
    with pytest.raises(ValueError, match="nothing is known beyond the measured x"):
        bib.plan_retraining(fit, days=60, per_day=1, launch=1, retrainings=3)


@pytest.mark.crossing("coverage")
@pytest.mark.parametrize("points", [7, 30])
def test_flat_noisy_curves_get_no_retraining_and_falling_ones_do(points):
    x, generator = np.geomspace(100, 1e4, points), np.random.default_rng(0)

    def advised(y):
        noisy = y * (1 + 0.05 * generator.normal(size=points))
        return bool(bib.plan_retraining(fitted(pd.DataFrame({"n": x, "error": noisy})), **YEAR).days)

    assert sum(advised(0.2) for _ in range(100)) <= 10
    assert all(advised(0.1 + x**-0.5) for _ in range(10))


@pytest.mark.filterwarnings("error")
def test_a_long_noisy_curve_raises_no_false_alarm():
    x = np.arange(1, 200_001.0)
    fit = bib.fit_profile(x, (0.05 + 3 * x**-0.4) * np.random.default_rng(0).lognormal(0, 0.05, len(x)))
    assert fit.alpha == pytest.approx(0.4, abs=0.005)


@pytest.mark.parametrize(("stretch", "seeds"), [(1, 1), (1, 3), (1.2, 1)])
def test_several_models_in_a_log_are_refused_until_one_is_chosen(stretch, seeds):
    other = pd.DataFrame({"examples": (stretch * X).astype(int), "error": 0.25 + 0.5 * X**-0.3})
    both = pd.concat([OURS.assign(model="ours"), other.assign(model="baseline")])
    log = pd.concat(both.assign(seed=seed) for seed in range(seeds)).sort_values("examples")
    with pytest.raises(ValueError, match=r"mixes several models: 'model' .* --where model="):
        fitted(log, x="examples", y="error")
    assert mistakes(log, x="examples", y="error", where={"model": "ours"}) == 351


def test_a_workbook_s_sheet_is_chosen_and_not_guessed(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        OURS.assign(error=ERROR / 3).to_excel(book, sheet_name="train", index=False)
        OURS.to_excel(book, sheet_name="validation", index=False)
    with pytest.raises(ValueError, match=r"\['train', 'validation'\]; choose one with --sheet"):
        fitted(tmp_path / "a.xlsx")
    assert mistakes(tmp_path / "a.xlsx", sheet="validation") == 351


def workbook(path, rows, stray=None, value=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if stray:
        book.active[stray], book.active[stray].font = value, openpyxl.styles.Font(bold=True)
    book.save(path)
    return path


@pytest.mark.parametrize(("cell", "value"), [("XFD1048576", None), ("XFD1", None), ("E5", "a note")])
def test_a_stray_cell_is_passed_over(cell, value, tmp_path):
    assert mistakes(workbook(tmp_path / "a.xlsx", [list(OURS), *OURS.values.tolist()], cell, value)) == 351


def test_formulas_that_were_never_computed_are_refused(tmp_path):
    rows = [[size, size**0.2, f"=2/SQRT(A{row})"] for row, size in enumerate(X.tolist(), 2)]
    with pytest.raises(ValueError, match=r"column 'error'.* never computed"):
        fitted(workbook(tmp_path / "a.xlsx", [["examples", "seconds", "error"], *rows]))


def test_an_index_with_a_name_is_a_column():
    frame = OURS.assign(seconds=X**0.7).set_index("examples")
    with pytest.raises(ValueError, match="'examples', 'error', 'seconds'"):
        fitted(frame)
    assert mistakes(frame, x="examples", y="error") == mistakes(frame[["error"]]) == 351


def test_a_list_for_each_column_counts_from_1(tmp_path):
    lists = {"loss": (1 / EPOCHS).tolist(), "val_loss": (0.3 + EPOCHS**-0.6).tolist()}
    (tmp_path / "a.json").write_text(json.dumps(lists))
    assert fitted(tmp_path / "a.json", y="val_loss").alpha == pytest.approx(0.6)


@pytest.mark.parametrize(("name", "cut"), [("a.jsonl", 9), ("a.csv", 5)])
def test_a_last_line_that_was_cut_off_is_left_out(name, cut, tmp_path):
    log = OURS.assign(error=ERROR + 0.05).round(6)
    text = log.to_csv(index=False) if name == "a.csv" else log.to_json(orient="records", lines=True)
    (tmp_path / name).write_text(text[:-cut])
    with pytest.warns(UserWarning, match="cut off"):
        assert bib.read_curve(tmp_path / name).x.tolist() == X[:-1].tolist()


def test_sample_files_that_support_no_answer():
    assert not bib.plan_retraining(fitted(real_data("logs/flat_curve.csv")), **YEAR).days
    with pytest.raises(ValueError, match="starts again at row 10"):
        fitted(real_data("logs/restarted_counter.csv"))
