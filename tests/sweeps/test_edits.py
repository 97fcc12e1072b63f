"""A store never gives the old numbers for edited code."""

import sys
import types

import jax
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.sweeps import resuming
from bib_jax.sweeps.replay import SweepMaker
from tests.helpers import python

CELL = '''
import types
import jax, jax.numpy as jnp, numpy as np, optax, pandas as pd
import bib_jax as bib

EVERY, TABLE, CONFIG = 4, np.array([0, 1]), types.SimpleNamespace(shift=0)
LAST, SERIES = optax.constant_schedule(99), pd.Series({"first": 1})

@jax.jit
def due(round):
    return (round + CONFIG.shift) % EVERY == 0

@jax.vmap
def within(round):
    return (round >= int(SERIES["first"])) & (round <= LAST(round)) & (round != 77)

class Base(bib.Agent):
    def init(self, problem, key):
        return 0

    def update(self, state, context, feedback):
        return state

class Mine(Base):
    after: int = 0

    def act(self, state, context, key):
        """A docstring."""
        wanted = due(context.round + state) & (context.round > self.after) & within(context.round[None])[0]
        return state, jnp.asarray(TABLE)[wanted.astype(int)]
'''


def sweep_of(cell, folder, monkeypatch, arms=2):
    """As a notebook runs it: there is no file to read the code from."""
    module = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)
    exec(cell, vars(module))
    over = {"environment.arms": [arms]}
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
    "a base class": ("return 0", "return 3"),
    "a new method": ("class Mine(Base):", "class Mine(Base):\n    def init(self, problem, key): return 2"),
    "an optax schedule": ("schedule(99)", "schedule(9)"),
    "a pandas object": ('"first": 1', '"first": 9'),
    "a function under vmap, in a round that no stored run reaches": ("77", "78"),
}


@pytest.mark.crossing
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
        ("due", "is_due"),
        ("int = 0", "int = 0\n    new: int = 1"),
    ],
    ids=["docstring", "variable", "comment", "helper's name", "new field"],
)
def test_a_change_that_cannot_matter_resumes(change, folder, monkeypatch):
    assert sweep_of(CELL.replace(*change), folder, monkeypatch)["regret"].tolist() == [5, 5]


@pytest.mark.filterwarnings("ignore:.*is lost or damaged")
def test_an_edit_is_noticed_even_if_the_manifest_is_lost(tmp_path, monkeypatch):
    sweep_of(CELL, tmp_path, monkeypatch)
    (tmp_path / "_study.json").unlink()
    with pytest.raises(ValueError, match="has been edited"):
        sweep_of(CELL.replace(*EDITS["a method"]), tmp_path, monkeypatch)


def test_a_file_resumes_in_another_process_until_it_is_edited(tmp_path):
    def outcome(cell):
        (tmp_path / "mine.py").write_text(cell)
        code = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r}); sys.dont_write_bytecode = True
import bib_jax as bib, mine
bib.sweep(bib.Stationary([1, 0]), mine.Mine(), horizon=20, runs=2, over={{}}, out={str(tmp_path / "runs")!r})
"""
        return python(code).stderr

    assert "Error" not in outcome(CELL) + outcome(CELL)
    assert "has been edited" in outcome(CELL.replace("77", "78"))


def test_after_an_upgrade_stored_runs_are_made_again_once(tmp_path, monkeypatch):
    sweep_of(CELL, tmp_path, monkeypatch)
    monkeypatch.setattr(resuming, "_installed", lambda: ["a later JAX"])
    with pytest.raises(ValueError, match="has been edited"):
        sweep_of(CELL.replace(*EDITS["a constant"]), tmp_path, monkeypatch)
    sweep_of(CELL, tmp_path, monkeypatch)
    monkeypatch.delattr(SweepMaker, "differing")
    assert sweep_of(CELL, tmp_path, monkeypatch)["regret"].tolist() == [5, 5]


def test_edited_code_cannot_add_a_point_of_another_shape(tmp_path, monkeypatch):
    sweep_of(CELL, tmp_path, monkeypatch)
    with pytest.raises(ValueError, match="has been edited"):
        sweep_of(CELL.replace(*EDITS["a constant"]), tmp_path, monkeypatch, arms=3)
    sweep_of(CELL, tmp_path, monkeypatch, arms=3)
    assert len(bib.load(tmp_path)) == 4


def test_an_edit_to_a_schedule_is_refused(tmp_path):
    class Once(bib.Schedule):
        def times(self, environment, horizon):
            return [round]

    def stored():
        return bib.sweep(bib.Stationary([1, 0]), bib.UCB(), Once(), horizon=9, runs=2, over={}, out=tmp_path)

    round = 3
    assert stored()["retrain_times"][0] == [3]
    round = 4
    with pytest.raises(ValueError, match="Once, or something that it uses, has been edited"):
        stored()


@pytest.mark.filterwarnings("ignore:this sweep runs on XLA")
def test_an_edit_behind_a_callback_is_refused(tmp_path):
    class Asking(bib.UCB):
        def act(self, state, context, key):
            return state, jax.pure_callback(lambda: np.int32(arm), jax.ShapeDtypeStruct((), np.int32))

    def stored():
        return bib.sweep(bib.Stationary([1, 0]), Asking(), horizon=9, runs=2, over={}, out=tmp_path)

    arm = 1
    assert stored()["regret"].tolist() == stored()["regret"].tolist() == [9, 9]
    arm = 0
    with pytest.raises(ValueError, match="has been edited"):
        stored()


@pytest.mark.filterwarnings("ignore:.*not of the objective")
def test_an_edit_to_a_comparison_s_objective_is_refused(tmp_path):
    def objective(times):
        return ((times - best) ** 2).sum()

    def stored():
        parts = bib.ImprovableArms([1, 0], feedback="full"), bib.FollowTheLeader()
        return bib.compare(*parts, retrainings=1, horizon=99, objective=objective, steps=9, out=tmp_path)

    best = 20
    assert stored()["times"][0] == stored()["times"][0] == [20]
    best = 30
    with pytest.raises(ValueError, match="objective, or something that it uses, has been edited"):
        stored()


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
