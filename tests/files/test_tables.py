import csv
import datetime
import io
import json
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bib_jax.files.arms import read_means, read_rewards
from bib_jax.files.text import decoded
from bib_jax.planning.curves import read_curve
from tests.helpers import real_data

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "curve.csv"


def read(path, text, encoding="utf-8", **options):
    path.write_bytes(text.encode(encoding))
    return read_curve(path, **options)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    rows=st.lists(
        st.tuples(st.integers(1, 10**8), st.integers(1, 9999)),
        min_size=1,
        max_size=8,
        unique_by=lambda row: row[0],
    ),
    delimiter=st.sampled_from(",;\t"),
    marks=st.sampled_from([(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", "\u00a0")]),
    percent=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(
        [[], [["Learning curve, März"]], [["Run 7", ""], []], [["Exported", "2026"], ["", ""]]]
    ),
    header=st.sampled_from([["größe", "error"], [" Größe ", "ERROR"], ["'größe'", "Error "]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(
    path, rows, delimiter, marks, percent, encoding, end, title, header, quoting
):
    decimal, thousands = marks
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=quoting)
    writer.writerows([*title, header])
    for x, y in rows:
        written = f"{y / 100:.2f}%" if percent else f"{y / 10**4:.4f}"
        writer.writerows([[f"{x:,}".replace(",", thousands), written.replace(".", decimal)], []])
    curve = read(path, text.getvalue(), encoding, x="größe", y="error")
    assert list(zip(curve.x, curve.y, strict=True)) == [(x, y / 10**4) for x, y in rows]


@pytest.mark.filterwarnings("ignore:.*left out")
@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.binary(max_size=60)
    | st.text('019.,;-e%"\t\n xy', max_size=40).map(lambda text: f"x,y\n{text}".encode())
)
def test_any_bytes_give_a_curve_or_an_error_that_names_the_file(path, data):
    path.write_bytes(data)
    try:
        curve = read_curve(path)
    except ValueError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert len(curve.x) == len(curve.y)
        assert (curve.x > 0).all()
        assert np.isfinite(curve.y).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,error\n1,0.5\n\n2,oops\n3,0.2", "row 4, column 'error': 'oops' is not a number"),
        ("n,error\n1,0.5\nto,do\n3,0.2", "row 3, column 'n': 'to' is not a number"),
        ("n,error\n1,0.5\n2,1e999\n3,0.2", "row 3, column 'error': '1e999' is not a number"),
        ('n,error\n1,0.5\n2,"0.4', "unclosed quote"),
        pytest.param("," * 20_000 + "\n1,2", "the limits are 10,100 columns", id="wide"),
        pytest.param("," * 9_000 + "\n" * 9_000 + "1,2", "no header row", id="sparse"),
        ('{"n": 1, "error": 0.5}\n{"n": 2,\n{"n": 3}', "not valid JSON"),
        ('{"log_history": [3]}', "row 1: a record must be a JSON object"),
        ("n;error\n1;1,250\n2;1,125", "row 2, column 'error': '1,250' could be 1250 or 1.25"),
        ("n;error\n1;0,5\n2;0.25", "row 3, column 'error': '0.25' does not use the column's decimal mark"),
        ("n,error\n1,000,0.5", "row 2: 3 cells under 2 column names"),
        ("n,error\n-1,0.5", "row 2, column 'n': '-1' is negative"),
        ("n,a,b\n1,2,3", "--x .* the numeric columns 'n', 'a', 'b'"),
        ("1,0.5\n2,0.4\nx,y\n3,0.3", "no header row"),
        ("", "no header row"),
        ("PK\x03\x04\0\0", "save it as CSV"),
    ],
)
def test_a_problem_is_named_with_its_place(path, text, message):
    with pytest.raises(ValueError, match=message):
        read(path, text)


def test_a_file_over_the_limit_is_refused_unread(path):
    with path.open("wb") as file:
        file.truncate(256 * 2**20 + 1)
    with pytest.raises(ValueError, match="larger than the limit of 256 MiB"):
        read_curve(path)


@pytest.mark.parametrize("header", ["größe,fehler", "étape,perte", "step,µ", "días,error", "n,σ", "步,误差"])
def test_valid_utf_8_is_read_as_utf_8(header, path):
    for rows in (1, 2, 4, 8, 16, 20_000):
        numbers = "".join(f"{100 * row},{2 / row**0.5:.4f}\n" for row in range(1, rows + 1))
        for text in (f"{header}\n{numbers}", f"{numbers}{header}\n"):
            assert decoded(text.encode(), path) == text


def test_an_ambiguous_file_takes_an_option(path):
    assert read(path, "n;error\n1;1,250\n2;1,125", decimal=",").y.tolist() == [1.25, 1.125]


def test_rows_left_out_are_reported(path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert read(path, "n,error\n0,0.9\n10,\n20,0.5\n30,0").x.tolist() == [20]
    messages = "\n".join(str(warning.message) for warning in caught)
    assert all(
        part in messages for part in ("row 3: 'error' is empty", "row 2: 'n' is 0", "row 5: error is 0")
    )


def test_default_columns_skip_an_index_and_text_and_find_the_count(path):
    curve = read(path, ",loss,model,n\n0,0.5,a,10\n1,0.25,a,20")
    assert (curve.x_name, curve.y.tolist()) == ("n", [0.5, 0.25])


@pytest.mark.parametrize(
    ("measure", "cell", "y"),
    [
        ("deviation", "0.5", 0.25),
        ("accuracy", "0.75", 0.25),
        ("accuracy", "75", 0.25),
        ("accuracy", "75%", 0.25),
    ],
)
def test_what_y_measures(path, measure, cell, y):
    assert read(path, f"n,y\n1,{cell}", measure=measure).y.tolist() == [y]


def test_a_row_of_units_is_not_the_header(path):
    assert read(path, "n,error\n-,(%)\n1,0.5").y_name == "error"


def test_a_lone_column_with_decimal_commas(path):
    path.write_text("Mean\n0,5\n0,25\n")
    assert read_means(path).tolist() == [0.5, 0.25]


def test_real_arms():
    means = read_means(real_data("arms/newyorker_509_round2.csv"))
    assert len(means) == 27
    assert means.argmax() == 18


def test_missing_values_are_left_out_and_do_not_hide_their_column(path):
    text = "epoch,loss,val_loss\n1,3,NA\n2,2,nan\n3,1,0.5\n4,1,inf\n5,1,#N/A\n6,1,0.25"
    with pytest.raises(ValueError, match="'epoch', 'loss', 'val_loss'"):
        read(path, text)
    with pytest.warns(UserWarning, match="left out rows 2, 3, 5, 6: 'val_loss' is 'NA' or 'nan'"):
        assert read(path, text, x="epoch", y="val_loss").x.tolist() == [3, 6]


@pytest.mark.parametrize("later", ["n,loss\n3,0.3", "lr,loss,n\n9,0.3,3", "\nn,loss,lr\n3,0.3,9"])
def test_rows_under_a_later_header_are_matched_by_name(path, later):
    curve = read(path, f"n,loss\n1,0.5\n2,0.4\n{later}", x="n", y="loss")
    assert (curve.x.tolist(), curve.y.tolist()) == ([1, 2, 3], [0.5, 0.4, 0.3])


def test_numbers_above_another_table_are_not_dropped_in_silence(path):
    with pytest.warns(UserWarning, match="left out the numbers above the header in row 4"):
        read(path, "a,b\n1,2\n3,4\nn,loss,note\n1,0.5,x")


def test_a_workbook_json_and_a_frame_read_like_csv(tmp_path):
    records = [{"step": 1000, "eval": {"loss": 1.234}}, {"step": 2000, "eval": {"loss": 0.5}}]
    frame = pd.json_normalize(records)
    book = openpyxl.Workbook()
    book.active.append(["Notes", datetime.date(2027, 1, 1)])
    sheet = book.create_sheet("curve")
    for row in [["My run"], [], list(frame), *frame.to_numpy().tolist()]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    files = {
        "a.jsonl": "\n".join(map(json.dumps, records)),
        "a.json": json.dumps(records),
        "trainer_state.json": json.dumps({"epoch": 2, "log_history": records}, indent=2),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for source in [frame, *(tmp_path / name for name in ["a.xlsx", *files])]:
        curve = read_curve(source)
        assert (curve.x.tolist(), curve.y.tolist(), curve.y_name) == ([1000, 2000], [1.234, 0.5], "eval.loss")


@pytest.mark.parametrize(
    "text",
    [
        "arm,mean\na,0.5\nb,0.25\nSource: our logs,",
        "Page,Views,Conversions\n,30,10,Grand total\n/a,10,5\n/b,20,5",
        "arm,mean\na,0.5\nb,0.25\nGrand Total,0.75",
        "arm,mean\na,0.5\nb,0.25\nAverage,0.375",
        "arm,n,mean\na,10,0.5\nb,30,0.25\nGesamt,40,0.75",
        "arm,successes,trials\na,5,10\nb,5,20\ntotal,10,30",
    ],
)
def test_rows_that_are_not_arms_are_left_out_with_a_warning(path, text):
    path.write_text(text)
    with pytest.warns(UserWarning, match="left out row"):
        assert read_means(path).tolist() == [0.5, 0.25]


@pytest.mark.filterwarnings("error")
def test_an_arm_that_only_resembles_a_total_stays(path):
    path.write_text("arm,mean\nall,0.1\nb,0.2\nc,0.3")
    assert read_means(path).tolist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("cell", ["", "NA"])
def test_an_arm_without_a_mean_is_refused_so_that_no_other_becomes_the_default(path, cell):
    path.write_text(f"arm,mean\npilot,{cell}\na,0.5\nb,0.25")
    with pytest.raises(ValueError, match="row 2, column 'mean'"):
        read_means(path)


def test_rows_of_one_arm_are_added_up_unless_they_differ_in_kind(path):
    rows = "{0},old,1000,40\n{0},new,1000,55\n{1},old,500,20\n{1},new,1000,45"
    path.write_text("date,variant,visitors,conversions\n" + rows.format("2026-03-02", "2026-03-03"))
    assert read_means(path) == pytest.approx([0.04, 0.05])
    path.write_text("metric,variant,visitors,conversions\n" + rows.format("signup", "purchase"))
    with pytest.raises(ValueError, match="differ in 'metric'"):
        read_means(path)
    assert read_means(path, where={"metric": "signup"}) == pytest.approx([0.04, 0.055])


def test_rows_without_a_name_are_never_added_up(path):
    path.write_text("variant,visitors,conversions\n,100,4\n,200,12\n,400,11")
    assert read_means(path) == pytest.approx([0.04, 0.06, 0.0275])
    path.write_text("variant,visitors,conversions\nold,100,4\n,200,12\n,400,11")
    with pytest.raises(ValueError, match="row 3, column 'variant': '' is no name"):
        read_means(path)


def test_options_name_an_arm_table_s_columns(path):
    path.write_text("variant,sessions,purchases\nA,2000,100\nB,2500,150")
    with pytest.raises(ValueError, match="--successes"):
        read_means(path)
    assert read_means(path, successes="purchases", trials="sessions") == pytest.approx([0.05, 0.06])


def test_more_successes_than_trials_are_refused(path):
    path.write_text("arm,clicks,views\na,5,10\nb,30,20")
    with pytest.raises(ValueError, match="row 3, column 'clicks': '30' is not from 0 to its 'views'"):
        read_means(path)


@pytest.mark.parametrize(
    ("name", "cells"), [("Round", [10, 20, 30, 40, 50]), ("nr", range(5)), ("date", ["2027-01-01"] * 5)]
)
def test_a_counter_is_not_an_arm(path, name, cells):
    path.write_text(f"{name},a,b\n" + "".join(f"{cell},0,1\n" for cell in cells))
    with pytest.warns(UserWarning, match="counts the rounds"):
        assert read_rewards(path).tolist() == [[0, 1]] * 5


def test_real_tables_of_arms_with_rows_or_columns_that_are_not_arms():
    with pytest.warns(UserWarning, match="left out row"):
        assert len(read_means(real_data("logs/arms_with_total.csv"))) == 3
    with pytest.warns(UserWarning, match="it is a total"):
        assert read_means(real_data("logs/total_marker.csv")) == pytest.approx([0.04, 0.045, 0.06])
    assert read_means(real_data("logs/repeated_arms.csv")) == pytest.approx([0.04, 0.05])
    with pytest.warns(UserWarning, match="'round'"):
        assert read_rewards(real_data("logs/rewards_with_counter.csv")).shape == (6, 2)
