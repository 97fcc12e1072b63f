"""A store from an earlier release resumes, unless its runs would no longer come out the same."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import pandas as pd
import pytest

import bib_jax as bib
from tests.release import programs
from tests.release import programs_d7e4ba5 as released

pytestmark = pytest.mark.filterwarnings("ignore:this sweep began on")


def copy_of(release, store, folder):
    return shutil.copytree(Path(__file__).parent / release / "stores" / store, folder / store)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("part-*")}


@pytest.mark.parametrize("program", [released.widths, released.own])
def test_an_unchanged_program_resumes_and_grows(program, tmp_path):
    folder = copy_of("d7e4ba5", program.__name__, tmp_path)
    stored = bib.load(folder)
    grown = program(folder, runs=10)
    assert len(bib.load(folder)) == len(grown) == 20
    pd.testing.assert_frame_equal(grown[grown["run"] < 8].reset_index(drop=True), stored)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("program", "cause"),
    [(released.linear, r"sigma = 2: since 0\.3\.0, a linear"), (released.table, "own noise")],
)
def test_a_point_whose_law_has_changed_opens_and_refuses_to_grow(program, cause, tmp_path):
    folder = copy_of("d7e4ba5", program.__name__, tmp_path)
    stored, before = bib.load(folder), files_in(folder)
    for _ in range(2):  # Having been opened once must not make it pass for new.
        with pytest.warns(UserWarning, match=cause):
            pd.testing.assert_frame_equal(program(folder), stored)
        with pytest.raises(ValueError, match=f"{cause}.*need a new folder"):
            program(folder, runs=9)
    assert files_in(folder) == before


def test_beside_such_a_point_only_one_that_is_unchanged_may_grow(tmp_path):
    folder = copy_of("d7e4ba5", "linear", tmp_path)
    with pytest.warns(UserWarning, match="sigma = 2"):
        assert len(released.linear(folder, runs=9, sigmas=[1])) == 9
    with pytest.raises(ValueError, match="sigma = 2"):
        released.linear(folder, sigmas=[3])


def test_the_changelog_s_steps_let_those_stores_grow(tmp_path):
    folder = copy_of("d7e4ba5", "linear", tmp_path)
    released.linear(folder, runs=9, agent=bib.LinUCB(width=1))
    assert len(bib.load(folder)) == 18
    with pytest.raises(ValueError, match="need a new folder"):
        released.linear(folder, runs=10)
    released.table(folder := copy_of("d7e4ba5", "table", tmp_path), runs=9, sigma=1)
    assert len(bib.load(folder)) == 9


def test_a_store_never_mixes_two_orders_of_a_table_s_rows(tmp_path):
    folder = copy_of("d7e4ba5", "labelled", tmp_path)
    with pytest.raises(ValueError, match=r"environment\.order is its default, not shuffled"):
        released.labelled(folder, runs=9, prepare=False)
    released.labelled(folder, runs=9, order="random", prepare=False)
    assert len(bib.load(folder)) == 9


def test_a_store_of_the_first_release_notices_an_edit(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parent / "b83ee42" / "stores", tmp_path / "stores")
    before = files_in(folder / "agents")
    monkeypatch.setattr(programs.Greedy, "retrain", lambda self, state, context, key: state)
    with pytest.raises(ValueError, match="Greedy, or something that it uses, has been edited"):
        programs.stored_sweeps(folder)
    assert files_in(folder / "agents") == before


def test_a_stored_comparison_opens_notices_an_edit_and_grows(tmp_path, monkeypatch):
    folder = copy_of("d7e4ba5", "comparison", tmp_path)
    stored = bib.load(folder)
    assert stored.attrs["manifest"]["format"] == 2
    assert stored["schedule"].tolist() == ["optimized", "uniform", "geometric", "earliest", "minimax"] * 2
    with monkeypatch.context() as patch:
        patch.setattr(released.Optimist, "index", lambda self, state, *_: state.upper(jnp.zeros(())))
        with pytest.raises(ValueError, match="has been edited"):
            released.comparison(folder)
    pd.testing.assert_frame_equal(released.comparison(folder, sigmas=[1, 2, 3])[:10], stored)
