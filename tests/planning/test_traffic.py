"""Traffic as analytics tools export it."""

import json

import numpy as np
import pandas as pd
import pytest

from bib_jax.planning.traffic import read_traffic
from tests.helpers import real_data
from tests.planning.test_decisions import X, command


@pytest.fixture
def read(tmp_path):
    def of_text(text, **options):
        (tmp_path / "days.csv").write_text(text)
        return read_traffic(tmp_path / "days.csv", **options).tolist()

    return of_text


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("when,orders\n2027-01-03,7\n2027-01-02,6\n2027-01-01,5\n", [5, 6, 7]),
        ("Datum;Besuche\n31.01.2027;1.200\n01.02.2027;950\n02.02.2027;1.010\n", [1200, 950, 1010]),
        ("date,orders\n20270101,5\n20270102,6\n", [5, 6]),
        ("start,orders\n2027-01-04,7\n2027-01-11,14\n", [1] * 7 + [2] * 7),
        ("week,orders\n2027-W01,7\n2027-W02,14\n", [1] * 7 + [2] * 7),
        ("month,orders\n2027-01,31\n2027-02,56\n", [1] * 31 + [2] * 28),
        ("x,orders\n2027-01-01,31\n2027-02-01,56\n2027-03-01,93\n", [1] * 31 + [2] * 28 + [3] * 31),
        ("time,orders\n2027-01-01 08:00,1\n2027-01-01 20:00,2\n2027-01-02 08:00,4\n", [3, 4]),
        ("orders\n5\n9\n6\n", [5, 9, 6]),
    ],
)
def test_dates_are_known_by_their_content_and_a_row_is_spread_over_its_days(read, text, days):
    assert read(text) == pytest.approx(days)


@pytest.mark.parametrize("text", ["day,orders\n1,5\n3,6\n", "day,orders\n1,5\n2,\n3,6\n"])
def test_a_day_without_a_count_has_none(read, text):
    with pytest.warns(UserWarning, match="no count for 1 of its 3 days"):
        assert read(text) == [5, 0, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,orders\n2027-01-01,#DIV/0!\n2027-01-02,5\n", "#DIV/0!"),
        ("day,orders,visits\n1,5,7\n2,6,9\n", "choose one with --traffic-column"),
        ("date,orders\n2027-01-01,4\n2027-01-01,5\n", "row 3.*comes twice"),
        ("date,orders\n01/01/2027,4\n02/01/2027,5\n03/01/2027,6\n", "the day or the month first"),
        ("month,orders\n1,40\n2,50\n3,70\n", "does not say how many days"),
    ],
)
def test_a_doubtful_file_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


EXPORTS = """weekly_rows monthly_rows month_starts other_date_name other_name_gaps newest_first missing_days
empty_day compact_dates nth_day unique_total other_row several_metrics several_tables dot_thousands
comma_thousands late_start"""


@pytest.mark.filterwarnings("error", "ignore:.*(has no count for|left out row)")
@pytest.mark.parametrize("name", EXPORTS.split())
def test_a_real_export_reads_like_its_clean_twin(name):
    found = read_traffic(real_data(f"traffic/{name}.csv"), column="visitors" if "metrics" in name else None)
    np.testing.assert_allclose(found, read_traffic(real_data(f"traffic/{name}.clean.csv")), rtol=1e-4)


def test_on_the_command_line_it_is_a_start_and_an_end_or_a_column_of_a_file(tmp_path):
    curve, days = tmp_path / "curve.csv", tmp_path / "days.csv"
    pd.DataFrame({"x": X.round(), "error": 0.03 + 2 * X.round() ** -0.6}).to_csv(curve, index=False)
    dates = pd.date_range("2027-01-01", periods=365).strftime("%d/%m/%Y")
    pd.DataFrame({"date": dates, "views": 9, "orders": np.linspace(2, 38, 365)}).to_csv(days, index=False)
    common = "plan", curve, "--retrainings", 3, "--figure", tmp_path / "plan.png", "--json", "--per-day"
    for traffic in (("2:38", "--days", 365), (days, "--traffic-column", "orders")):
        assert json.loads(command(*common, *traffic))["days"] == [61, 133, 233]
