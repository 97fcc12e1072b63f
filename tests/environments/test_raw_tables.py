"""Tables as people have them, in arrays, frames and files."""

import gzip

import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.simulation.tiles import Layout
from bib_jax.sweeps.descriptions import describe
from bib_jax.sweeps.study import read_study
from tests.helpers import real_data

FRAME = pd.DataFrame(
    {"height": [1.5, 2.25, 3, 4], "größe": [0, 1, 0, 1], "kind": ["NA", "dog", "dog", "cat"]}
)
GENERATOR = np.random.default_rng(0)
LONG = pd.DataFrame({"x": GENERATOR.normal(size=200), "kind": GENERATOR.choice(["ash", "elm"], 200)})


@pytest.mark.quick
def test_a_frame_with_text_labels_is_shared_by_all_runs_and_known_by_its_content():
    named, apart = (
        bib.ClassificationArms(FRAME, "kind"),
        bib.ClassificationArms(FRAME.iloc[:, :2], FRAME["kind"]),
    )
    assert (named.classes, named.labels.ravel().tolist()) == (("NA", "cat", "dog"), [0, 2, 2, 1])
    assert describe(named) == describe(apart)
    assert not Layout.split(named)[1]
    large = np.zeros((2000, 2))
    before = bib.ClassificationArms(large, np.arange(2000) % 2)
    large[1500, 1] = 1
    assert describe(before) != describe(bib.ClassificationArms(large, np.arange(2000) % 2))


@pytest.mark.quick
def test_numbers_are_standardised_gaps_filled_categories_encoded_and_one_constant_kept():
    raw = pd.DataFrame(
        {
            "x": ["10", "?", "30", None],
            "soil": ["sand", "clay", "sand", None],
            "a": 7,
            "b": "same",
            "note": 1.5,
        }
    )
    prepared = bib.ClassificationArms(raw, [0, 1, 1, 0], drop="note").features
    root = np.sqrt(2)
    np.testing.assert_allclose(prepared, [[-root, 0, 1, 1], [0, 1, 0, 1], [root, 0, 1, 1], [0, 0, 0, 1]])
    ready = prepared[:, [0, 3]]
    np.testing.assert_array_equal(bib.ClassificationArms(ready, [0, 1, 1, 0]).features, ready)
    assert bib.ClassificationArms([[5], [9]], [0, 1], prepare=False).features.tolist() == [[5], [9]]


@pytest.mark.parametrize("numbers", [np.arange(200), 1000 - np.arange(200), GENERATOR.permutation(200)])
def test_a_column_that_numbers_the_rows_is_left_out(numbers):
    with pytest.warns(UserWarning, match="left out the column 'key'"):
        table = bib.ClassificationArms(LONG.assign(key=numbers), "kind")
    assert describe(table) == describe(bib.ClassificationArms(LONG, "kind"))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        ([[1, 2], [3, np.inf]], [0, 1], "column 1 at row 1 is infinite"),
        (FRAME.assign(height=["1", "2", "tall", "4"]), "kind", "column 'height' at row 2 is text among"),
        (LONG, LONG["kind"], "'kind' repeats the labels"),
        (LONG.assign(code=5 * (LONG["kind"] == "ash")), "kind", "'code' repeats the labels"),
        (
            LONG.assign(on=GENERATOR.permutation(pd.date_range("2020", periods=200))),
            "kind",
            "'on' holds dates.*drop",
        ),
        (LONG.assign(note=[f"tree {n}" for n in range(200)]), "kind", "'note' holds text.*drop"),
        (LONG, "x", "look like measurements.*check_labels=False"),
        (LONG[["x"]], GENERATOR.normal(45, 12, 200).astype(int), "look like measurements"),
        (FRAME.assign(kind=[["a"], ["a", "b"], ["b"], []]), "kind", "row 0 holds several values"),
        (FRAME.assign(kind=["a", "A", "b", "a"]), "kind", "'A' and 'a' look like two spellings"),
        (FRAME.assign(kind=["a", "?", "b", "a"]), "kind", "row 1 is missing, or marked as unknown"),
        (FRAME.assign(kind=["a", None, "b", "a"]), "kind", "the label at row 1 is missing"),
        (FRAME, "kinds", "did you mean 'kind'"),
        (FRAME[["height", "kind", "kind"]], "kind", "2 columns are named 'kind'"),
        (FRAME[["height"]], FRAME["kind"][::-1], "differ in their index"),
        ([[1], [2]], [0, 1, 1], "one for each of the 2 rows"),
        ([[1], [2, 3]], [0, 1], "a row for each case"),
        ([1, 2], [0, 1], "a row for each case"),
    ],
)
def test_a_bad_table_is_told_what_is_wrong_and_where(features, labels, message):
    with pytest.raises(ValueError, match=message):
        bib.ClassificationArms(features, labels)


@pytest.mark.parametrize(
    ("height", "message"),
    [
        ([1, None, 3, 4], "at row 1 is missing"),
        (pd.array([1, 2, None, 4], "Int64"), "at row 2 is missing"),
        (["1", "2", "?", "4"], "at row 2 is '\\?'"),
    ],
)
def test_a_table_that_is_not_to_be_prepared_must_be_all_numbers(height, message):
    with pytest.raises(ValueError, match=f"column 'height' {message}"):
        bib.ClassificationArms(FRAME.assign(height=height), "kind", prepare=False)


def test_two_spellings_of_a_category_are_pointed_out():
    with pytest.warns(UserWarning, match="'soil', 'Sand' and 'sand' look like two spellings"):
        bib.ClassificationArms(FRAME.assign(soil=["sand", "clay", "Sand", "clay"]), "kind")


def from_a_study(folder, data, name="table.csv", label="kind", more=""):
    (folder / name).write_bytes(data)
    (folder / "study.toml").write_text(
        f'[environment]\nkind = "classification_arms"\nfeatures = "{name}"\nlabels = "{label}"\n{more}\n'
        '[agent]\nkind = "lin_ucb"'
    )
    return read_study(folder / "study.toml").parts["environment"][0]


CLEAN = FRAME.to_csv(index=False)
SAVED = {
    "clean": CLEAN.encode(),
    "with a mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "German": FRAME.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "with pandas' index": FRAME.to_csv().encode(),
    "with blank rows": (CLEAN + ",,\n  \n").encode(),
    "in capitals": CLEAN.replace("kind", "KIND").encode(),
    "with spaces": CLEAN.replace(",", ", ").encode(),
    "under a title": f"Our pets\n\n{CLEAN}".encode(),
    "with trailing commas": CLEAN.replace("\n", ",\n").encode(),
    "with one after the header": CLEAN.replace("\n", ",\n", 1).encode(),
    "with thousands": CLEAN.replace("1.5", '"1,500.0"')
    .replace("2.25", "2250")
    .replace("3.0", "3e3")
    .replace("4.0", '"4,000"')
    .encode(),
}


@pytest.mark.filterwarnings("ignore:left out the column 'Unnamed")
@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_frame(tmp_path, way):
    read, given = from_a_study(tmp_path, SAVED[way]), bib.ClassificationArms(FRAME, "kind")
    np.testing.assert_allclose(read.features, given.features)
    assert (read.classes, read.labels.tolist()) == (given.classes, given.labels.tolist())
    assert way == "with thousands" or describe(read) == describe(given)


@pytest.mark.filterwarnings("ignore:left out the column")
@pytest.mark.parametrize(
    "name",
    ["id_column", "saved_index", "row_names", "label_spaces", "header_comma", "title_row", "thousands"],
)
def test_a_real_file_reads_like_its_clean_twin(tmp_path, name):
    raw, clean = (
        from_a_study(tmp_path, real_data(f"labelled/{name}{ending}").read_bytes(), label="label")
        for ending in (".csv", ".clean.csv")
    )
    assert describe(raw) == describe(clean)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("x,kind\n1,10\n2,9\n", (9, 10)),
        ("x,kind\n1,1.1\n2,1.10\n", ("1.1", "1.10")),
        ("x,kind\n1,01\n2,1\n", ("01", "1")),
        ('x,kind\n1,"a\nb"\n2,c\n', ("a\nb", "c")),
        ("x;kind\n1,5;St. Paul\n2,5;Bonn\n", ("Bonn", "St. Paul")),
        ("x,kind\n" + "1.5,tea\n2.5,tea\n" * 2**17 + "2.5,café\n", ("café", "tea")),
    ],
    ids=["numbers", "decimals", "zeros", "a line break", "a full stop", "a late accent"],
)
def test_labels_are_text_unless_they_are_plain_numbers(tmp_path, text, classes):
    table = from_a_study(tmp_path, gzip.compress(text.encode()), "table.csv.gz")
    assert (table.classes, table.features.shape[1]) == (classes, 2)


def test_a_study_drops_columns_and_may_leave_the_rest_as_they_are(tmp_path):
    more = 'drop = ["note"]\nprepare = false\ndecimal = ","'
    table = from_a_study(tmp_path, b"x;note;kind\n1,250;one;a\n2,500;two;b\n", more=more)
    assert table.features.tolist() == [[1.25], [2.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,kind\n1,a\n2,\n", "label at row 3 is missing"),
        ("x,kind\n1,1\n2,NA\n", "label at row 3 is missing"),
        ("x,kind\n1,a\n2,b,3\n", "table.csv, row 3: this row does not have one cell for each"),
        ("x,class\n1,a\n", "column of labels must be one of 'x', 'class'"),
        ("1.5,2,a\n2.5,3,b\n", "no header"),
        ("", "table.csv"),
    ],
)
def test_a_bad_file_is_told_what_is_wrong_and_where(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        from_a_study(tmp_path, text.encode())
