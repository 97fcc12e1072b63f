"""Linear arms, and tables as bandits: from arrays, frames and files."""

import gzip

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.model.descriptions import describe
from bib_jax.simulation.tiles import Layout
from bib_jax.sweeps.study import read_study
from tests.helpers import recorded, z_score

FRAME = pd.DataFrame(
    {"height": [1.5, 2.25, 3, 4], "größe": [0, 1, 0, 1], "kind": ["NA", "dog", "dog", "cat"]}
)


class Always(bib.Agent):
    arm: int = 0

    def init(self, problem, key):
        return ()

    def act(self, state, context, key):
        return state, jnp.int32(self.arm)

    def update(self, state, context, feedback):
        return state


def test_regret_is_the_number_of_mistakes():
    environment = bib.ClassificationArms(np.ones((4, 1)), [3, 5, 5, 3], order="given")
    result = bib.simulate(environment, Always(1), horizon=4, runs=1, checkpoints=[1, 3, 4])
    assert (environment.classes, result.regret_curve.tolist()) == ((3, 5), [[1, 1, 2]])


def test_rows_are_drawn_evenly_and_with_their_own_labels():
    environment = bib.ClassificationArms(np.arange(7.0)[:, None], np.arange(7) % 2)
    seen = recorded(
        environment, Always(1), None, 7000, lambda one: (one.context.features, one.feedback.reward), 1
    )
    rows, rewards = (one.ravel() for one in seen.records)
    np.testing.assert_array_equal(rows % 2, rewards)
    assert np.abs(np.bincount(rows.astype(int)) - 1000).max() < 120


def test_linear_arms_follow_their_definition():
    environment = bib.LinearArms([3, 0, 4], 5, sigma=0.5, drift=0.2)
    run = recorded(
        environment,
        Always(2),
        None,
        4000,
        lambda one: (one.context.features, one.environment_state_before.theta, one.feedback.reward),
        runs=1,
    )
    x, theta, rewards = (one[0].astype(float) for one in run.records)
    means = np.einsum("tad,td->ta", x, theta)
    assert run.regret[0] == pytest.approx((means.max(axis=1) - means[:, 2]).sum(), rel=1e-5)
    np.testing.assert_allclose(np.cov(x.reshape(4000, -1).T), np.eye(15) / 3, atol=0.03)
    assert z_score((rewards - means[:, 2]) ** 2, 0.25) < 4
    assert z_score((theta[1:] - np.sqrt(0.96) * theta[:-1]).ravel() ** 2, 0.04 * 25 / 3) < 4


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
@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (FRAME.assign(height=[1, None, 3, 4]), "kind", "column 'height' at row 1 is missing"),
        (
            FRAME.assign(height=pd.array([1, 2, None, 4], "Int64")),
            "kind",
            "column 'height' at row 2 is missing",
        ),
        ([[1, 2], [3, np.inf]], [0, 1], "column 1 at row 1 is infinite"),
        (FRAME, [0, 1, 0, 1], "column 'kind' at row 0 is 'NA', which is text"),
        (FRAME.assign(height=["1", "2", "?", "4"]), "kind", "column 'height' at row 2 is '\\?'"),
        (
            FRAME.assign(height=pd.date_range("2020", periods=4)),
            "kind",
            "column 'height' at row 0 is Timestamp",
        ),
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


@pytest.mark.quick
def test_a_horizon_past_the_end_of_an_ordered_table_is_refused():
    with pytest.raises(ValueError, match="at most the table's 4 rows"):
        bib.simulate(bib.ClassificationArms(FRAME, "kind", "given"), Always(), horizon=5, runs=1)


def from_a_study(folder, data, name="table.csv"):
    (folder / name).write_bytes(data)
    (folder / "study.toml").write_text(
        f'[environment]\nkind = "classification_arms"\nfeatures = "{name}"\nlabels = "kind"\n'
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
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_frame(tmp_path, way):
    assert describe(from_a_study(tmp_path, SAVED[way])) == describe(bib.ClassificationArms(FRAME, "kind"))


def test_a_compressed_file_s_numeric_labels_are_in_the_order_of_numbers(tmp_path):
    assert from_a_study(tmp_path, gzip.compress(b"x,kind\n1,10\n2,9\n"), "table.csv.gz").classes == (9, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,kind\n1,a\n,b\n", "column 'x' at row 3 is missing"),
        ("x,kind\n1,a\n2,\n", "label at row 3 is missing"),
        ("x,kind\n1,1\n2,NA\n", "label at row 3 is missing"),
        ("x,kind\n1,a\n2,b,3\n", "table.csv.*Expected 2 columns"),
        ("x,class\n1,a\n", "column of labels must be one of 'x', 'class'"),
        ("", "table.csv"),
    ],
)
def test_a_bad_file_is_told_what_is_wrong_and_where(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        from_a_study(tmp_path, text.encode())
