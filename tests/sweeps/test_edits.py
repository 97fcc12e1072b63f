"""A store never gives the old numbers for edited code."""

import json
import sys
import types

import pytest

import bib_jax as bib
from tests.helpers import python

CELL = '''
import types
import jax, jax.numpy as jnp, numpy as np
import bib_jax as bib

EVERY, TABLE, CONFIG = 4, np.array([0, 1]), types.SimpleNamespace(shift=0)

@jax.jit
def due(round):
    return (round + CONFIG.shift) % EVERY == 0

class Base(bib.Agent):
    def init(self, problem, key):
        return ()

    def update(self, state, context, feedback):
        return state

class Mine(Base):
    after: int = 0

    def act(self, state, context, key):
        """A docstring."""
        wanted = due(context.round) & (context.round > self.after)
        return state, jnp.asarray(TABLE)[wanted.astype(int)]
'''


def sweep_of(cell, folder, monkeypatch):
    """As a notebook runs it: there is no file to read the code from."""
    module = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)
    exec(cell, vars(module))
    over = {"environment.sigma": [1]}
    return bib.sweep(
        bib.Stationary([1, 0]), bib.Restart(module.Mine()), horizon=20, runs=2, over=over, out=folder
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        assert sweep_of(CELL, path, patch)["regret"].tolist() == [5, 5]
    return path


EDITS = {
    "a method": ("round > self", "round < self"),
    "a default": ("after: int = 0", "after: int = 8"),
    "a helper": ("== 0", "== 1"),
    "a constant": ("= 4,", "= 5,"),
    "an array": ("[0, 1]", "[1, 0]"),
    "a setting": ("shift=0", "shift=1"),
    "a base class": ("return ()", "return []"),
    "a new method": ("class Mine(Base):", "class Mine(Base):\n    def init(self, problem, key): return 0"),
}


@pytest.mark.quick
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_refused_by_the_name_of_the_class_and_loses_nothing(edit, folder, monkeypatch):
    with pytest.raises(ValueError, match="notebook:Mine, or something that it uses, has been edited"):
        sweep_of(CELL.replace(*EDITS[edit]), folder, monkeypatch)
    assert bib.load(folder)["regret"].tolist() == [5, 5]


@pytest.mark.quick
@pytest.mark.parametrize(
    "change",
    [
        ("A docstring", "Another"),
        ("wanted", "chosen"),
        ("@jax", "# A comment.\n@jax"),
        ("int = 0", "int = 0\n    new: int = 1"),
    ],
    ids=["docstring", "variable", "comment", "new field"],
)
def test_a_change_that_cannot_matter_resumes(change, folder, monkeypatch):
    assert sweep_of(CELL.replace(*change), folder, monkeypatch)["regret"].tolist() == [5, 5]


@pytest.mark.filterwarnings("ignore:.*is lost or damaged")
def test_the_parts_remember_the_code_if_the_manifest_is_lost(tmp_path, monkeypatch):
    sweep_of(CELL, tmp_path, monkeypatch)
    (tmp_path / "_study.json").unlink()
    with pytest.raises(ValueError, match="has been edited"):
        sweep_of(CELL.replace(*EDITS["a method"]), tmp_path, monkeypatch)


def test_a_file_resumes_in_another_process_and_python_until_it_is_edited(tmp_path):
    def outcome(cell):
        (tmp_path / "mine.py").write_text(cell)
        code = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r}); sys.dont_write_bytecode = True
import bib_jax as bib, mine
bib.sweep(bib.Stationary([1, 0]), mine.Mine(), horizon=20, runs=2, over={{}}, out={str(tmp_path / "runs")!r})
"""
        return python(code).stderr

    assert "Error" not in outcome(CELL) + outcome(CELL)
    path = tmp_path / "runs" / "_study.json"
    manifest = json.loads(path.read_text())
    manifest["code"]["mine:Mine"] |= {"python": "cpython-27", "bytecode": "other"}
    path.write_text(json.dumps(manifest | {"digest": None}))
    assert "has been edited" in outcome(CELL.replace(*EDITS["a helper"]))
    assert "Error" not in outcome(CELL)


def test_two_classes_of_one_name_are_not_taken_for_one():
    def always(arm):
        class Fixed(bib.UCB):
            def act(self, state, context, key):
                return state, arm

        return Fixed()

    with pytest.raises(ValueError, match=r"two different classes or functions are named .*Fixed"):
        bib.sweep(bib.Stationary([1, 0]), None, horizon=9, runs=1, over={"agent": [always(0), always(1)]})


class SWUCB(bib.UCB):
    window: int = 50


def test_a_label_gives_a_field_that_sets_it_apart_even_at_its_default(tmp_path):
    over = {"agent": [SWUCB(), SWUCB(window=1000)], "environment.sigma": [1, 2]}
    table = bib.sweep(bib.Stationary([1, 0]), None, horizon=9, runs=2, over=over, out=tmp_path)
    labels = ["SWUCB, window = 50", "SWUCB, window = 1,000"]
    for one in (table, bib.load(tmp_path)):
        assert " & ".join(labels) in bib.latex_table(one)
        assert [line.get_label() for line in bib.plots.overview(one).axes[0].lines] == labels
        assert [line.get_label() for line in bib.plots.response(one, "environment.sigma").lines] == labels
        assert [
            line.get_label() for line in bib.plots.regret_curves(one[one["environment.sigma"] == 1]).lines
        ] == labels
