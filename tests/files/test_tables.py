import csv
import io
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bib_jax.files.tables import read_means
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
    rows=st.lists(st.tuples(st.integers(1, 10**8), st.integers(1, 9999)), min_size=1, max_size=8),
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
        ("n,error\n1,0.5\nn/a,n/a\n3,0.2", "row 3, column 'n': 'n/a' is not a number"),
        ("n,error\n1,0.5\n2,nan\n3,0.2", "row 3, column 'error': 'nan' is not a number"),
        ("n;error\n1;1,250\n2;1,125", "row 2, column 'error': '1,250' could be 1250 or 1.25"),
        ("n;error\n1;0,5\n2;0.25", "row 3, column 'error': '0.25' does not use the column's decimal mark"),
        ("n,error\n1,000,0.5", "row 2: 3 cells under 2 column names"),
        ("n,error\n-1,0.5", "row 2, column 'n': -1 is negative"),
        ("n,a,b\n1,2,3", "--x .* the numeric columns 'n', 'a', 'b'"),
        ("1,0.5\n2,0.4\nx,y\n3,0.3", "no header row"),
        ("", "no header row"),
        ("PK\x03\x04\0\0", "save it as CSV"),
        pytest.param("x" * (2**24 + 1), "larger than the limit of 16 MiB", id="large"),
    ],
)
def test_a_problem_is_named_with_its_place(path, text, message):
    with pytest.raises(ValueError, match=message):
        read(path, text)


def test_an_ambiguous_file_takes_an_option(path):
    assert read(path, "n;error\n1;1,250\n2;1,125", decimal=",").y.tolist() == [1.25, 1.125]


def test_rows_left_out_are_reported(path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert read(path, "n,error\n0,0.9\n1,\n2,0.5\n3,0").x.tolist() == [2]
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
