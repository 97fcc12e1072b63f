"""Backtests that are easy to misread get the right answer, or a refusal that names the cause."""

import contextlib
import itertools

import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from tests.helpers import real_data

pytestmark = pytest.mark.quick


def drifting(names=range(6), **columns):
    """The world changes after period 2. The best single retraining is then, for a mean error of 0.1."""
    pairs = itertools.combinations(range(6), 2)
    rows = [(names[i], names[j], 0.3 if i < 2 < j else 0.1) for i, j in pairs]
    return pd.DataFrame(rows, columns=["trained", "evaluated", "error"]).assign(**columns)


def replayed(table, **options):
    replay = bib.replay_retraining(table, retrainings=1, **options)
    return *replay.trained, round(replay.mean, 4)


def test_a_backtest_s_direction_is_known_or_checked():
    def scores(name, ceiling):
        return drifting().assign(error=lambda table: ceiling - table["error"]).rename(columns={"error": name})

    assert replayed(scores("r2", 1)) == replayed(scores("value", 1), measure="score") == (2, 0.9)
    assert replayed(scores("neg_log_loss", 0)) == (2, -0.1)
    with pytest.raises(ValueError, match=r"older models have lower values.*--measure"):
        replayed(scores("value", 1))


def test_periods_are_ordered_by_time_or_refused():
    months = ["Jan 2025", "Feb 2025", "Mar 2025", "Apr 2025", "May 2025", "Jun 2025"]
    with pytest.warns(UserWarning, match="the earliest model, of Jan 2025, is launched"):
        assert replayed(drifting(months).sort_values(["trained", "evaluated"])) == ("Mar 2025", 0.1)
    with pytest.raises(ValueError, match=r"the order of the periods .* is unclear"):
        replayed(drifting(["one", "two", "three", "four", "five", "six"]).sort_values("trained"))
    assert replayed(drifting(), launch=2) == (0.1,)


def test_sizes_that_would_change_the_answer_must_be_chosen():
    table = drifting(n=lambda table: np.where(table["evaluated"] == 1, 9000, 10))
    assert replayed(table) == (2, 0.1)
    table.loc[(table["trained"] == 0) & (table["evaluated"] == 2), "error"] = 0.2
    table["n"] = np.where(table["evaluated"] == 2, 9000, 10)
    with pytest.raises(ValueError, match="by 'n' would change the answer; give --weight n"):
        replayed(table)
    assert (replayed(table, weight="n"), replayed(table, weight="none")) == ((1, 0.1007), (2, 0.12))


def test_a_matrix_is_a_backtest_and_options_name_the_columns(tmp_path):
    table = drifting(range(2019, 2025))
    table.pivot(index="trained", columns="evaluated", values="error").to_csv(tmp_path / "a.csv")
    assert replayed(tmp_path / "a.csv", measure="loss") == (2021, 0.1)
    table.columns = ["fit", "test", "error"]
    with pytest.raises(ValueError, match="name one with --trained"):
        replayed(table)
    assert replayed(table, trained="fit", evaluated="test") == (2021, 0.1)


@pytest.mark.parametrize(
    ("name", "options", "warning", "answer"),
    [
        ("score_direction", {}, None, (2021, 0.88)),
        ("negated_loss", {}, None, (4, -1.2)),
        ("text_sorted", {}, "the earliest model", ("Mar 2025", 0.118)),
        ("row_order", {}, "the earliest model", (2021, 0.122)),
        ("period_sizes", {"weight": "n"}, None, (1, 0.1029)),
        ("missing_pairs", {}, "the best schedule that needs none", ("2025-05", 0.1229)),
        ("period_columns", {"trained": "train_year", "evaluated": "test_year"}, None, (2018, 0.118)),
        ("wide_backtest", {"measure": "loss"}, None, (2022, 0.12)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_sample_backtests(name, options, warning, answer):
    path = real_data(f"logs/{name}.csv")
    with pytest.warns(UserWarning, match=warning) if warning else contextlib.nullcontext():
        assert replayed(path, **options) == answer


def test_a_sample_backtest_whose_sizes_matter_is_refused():
    with pytest.raises(ValueError, match="--weight n"):
        replayed(real_data("logs/period_sizes.csv"))
