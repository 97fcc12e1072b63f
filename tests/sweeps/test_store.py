import json
import shutil
import sys
from pathlib import Path

import equinox as eqx
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bib_jax as bib
from bib_jax.sweeps.design import design
from bib_jax.sweeps.spans import Coverage, Span
from tests.helpers import TIGHT
from tests.sweeps.test_sweep import same, sweep

SIGMAS = {"environment.sigma": [1, 2]}
FORMAT_1 = Path(__file__).with_name("format_1")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def parts(folder):
    return sorted(folder.glob("part-*"))


@pytest.mark.quick
def test_pandas_opens_the_store_as_it_is(tmp_path):
    table = sweep(
        {"agent": [bib.UCB(), bib.ConservativeUCB(0.1)], "agent.allowed_loss": [0.2]},
        out=tmp_path,
        safety=True,
    )
    assert (
        len({pq.read_schema(path).remove_metadata() for path in parts(tmp_path)}) == 1 < len(parts(tmp_path))
    )
    opened = pd.read_parquet(tmp_path).sort_values(
        ["agent", "run"], ascending=[False, True], ignore_index=True
    )
    same(opened, table)
    same(bib.load(tmp_path), table)
    manifest = bib.load(tmp_path).attrs["manifest"]
    assert (manifest["format"], manifest["engine"], manifest["versions"]["bib_jax"]) == (
        1,
        "step",
        bib.__version__,
    )


def test_more_runs_and_more_values_compute_only_what_is_new(tmp_path):
    sweep(SIGMAS, out=tmp_path)
    before = {name: data for name, data in contents(tmp_path).items() if name.startswith("part")}
    wider = {"environment.sigma": [3, 2.0, 1]}
    assert sweep({"environment.sigma": [3, 2, 1]}, out=tmp_path, runs=15, collect=False) is None
    assert before.items() <= contents(tmp_path).items()
    assert len(pd.read_parquet(tmp_path)) == 45
    same(sweep(wider, out=tmp_path, runs=12), sweep(wider, runs=12))
    assert len(pd.read_parquet(tmp_path)) == 45


def test_an_axis_that_outgrows_its_type_is_widened_in_every_part(tmp_path):
    sweep({"agent.radius": [1, 2]}, TIGHT, out=tmp_path)
    sweep({"agent.radius": [1.5]}, TIGHT, out=tmp_path)
    assert set(pd.read_parquet(tmp_path)["agent.radius"]) == {1, 1.5, 2}
    sweep({"agent.radius": [2.0, "tight"]}, TIGHT, out=tmp_path)
    assert pd.read_parquet(tmp_path)["agent.radius"].value_counts().to_dict() == dict.fromkeys(
        ["1", "1.5", "2", "tight"], 10
    )


def test_a_sweep_resumes_on_the_engine_it_began_with(tmp_path):
    sweep({"horizon": [100]}, TIGHT, out=tmp_path)
    assert set(sweep({"horizon": [100, 10**4]}, TIGHT, out=tmp_path)["engine"]) == {"step"}
    with pytest.raises(ValueError, match="engine must be 'step'"):
        sweep({"horizon": [100]}, TIGHT, out=tmp_path, engine="leap")


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"horizon": 101},
        {"agent": TIGHT},
        {"checkpoints": 3},
        {"over": {"environment.alpha": [1]}},
    ],
)
def test_another_study_is_refused_and_the_folder_left_untouched(change, tmp_path):
    sweep(SIGMAS, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="holds another study"):
        sweep(**{"over": SIGMAS, "out": tmp_path} | change)
    assert contents(tmp_path) == before


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(ValueError, match="holds other files, such as thesis"):
        sweep(SIGMAS, out=tmp_path)
    assert contents(tmp_path) == {"thesis.tex": b"mine"}


@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_a_damaged_part_is_skipped_then_made_again(damage, tmp_path):
    whole = sweep(SIGMAS, out=tmp_path, runs=100, chunk_runs=50)
    path = parts(tmp_path)[0]
    data = bytearray(path.read_bytes())
    column = pq.read_metadata(path).row_group(0).column(2)
    data[column.dictionary_page_offset + column.total_compressed_size - 3] ^= 1
    path.write_bytes(data[: len(data) // 2] if damage == "truncate" else data)
    with pytest.warns(UserWarning, match="damaged"), pytest.warns(UserWarning, match="50 runs are missing"):
        assert len(bib.load(tmp_path)) == 150
    with pytest.warns(UserWarning, match="set aside"):
        same(sweep(SIGMAS, out=tmp_path, runs=100), whole)
    assert len(pd.read_parquet(tmp_path)) == 200


def test_a_truncated_manifest_loses_nothing(tmp_path):
    whole = sweep(SIGMAS, out=tmp_path)
    (tmp_path / "_study.json").write_text('{"form')
    with pytest.warns(UserWarning, match="lost or damaged"):  # noqa: PT031
        assert len(bib.load(tmp_path)) == 20
        with pytest.raises(ValueError, match="holds another study"):
            sweep(SIGMAS, out=tmp_path, seed=1)
        same(sweep(SIGMAS, out=tmp_path), whole)
    assert len(parts(tmp_path)) == 1


def test_a_copied_part_and_a_later_format_are_refused(tmp_path):
    sweep(SIGMAS, out=tmp_path)
    shutil.copy(parts(tmp_path)[0], tmp_path / "part-copy.parquet")
    with pytest.raises(ValueError, match="repeats runs"):
        bib.load(tmp_path)
    (tmp_path / "_study.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="store format 99"):
        bib.load(tmp_path)


@pytest.mark.quick
def test_a_store_of_format_1_opens_whole_without_importing_what_it_names():
    table = bib.load(FORMAT_1)
    assert "absent_module:Greedy" in table.attrs["manifest"]["source"]
    assert "absent_module" not in sys.modules
    assert len(table) == 16
    assert table["environment.alpha"].unique().tolist() == [0.25, 1.0]
    gaps = np.array([0.1, 0, 0.5])
    np.testing.assert_allclose(np.stack(table["pulls"]) @ gaps + table["delay_regret"], table["regret"])
    np.testing.assert_allclose(np.stack(table["regret_curve"])[:, -1], table["regret"])
    assert {"worst_loss", "safety_budget", "reward", "retrain_times", "checkpoints", "delay_curve"} <= set(
        table
    )


def test_a_store_of_the_fused_engine_resumes_on_the_step_engine(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "release/3b8e664/fused", tmp_path / "store")
    arguments = bib.Stationary([0.5, 0.4]), bib.UCB()
    options = {"horizon": 50, "runs": 5, "over": {"environment.sigma": [0.5, 1.0]}, "checkpoints": 2}
    with pytest.warns(UserWarning, match="began on"):
        table = bib.sweep(*arguments, out=folder, **options)
    assert table["engine"].tolist() == (["fused"] * 3 + ["step"] * 2) * 2
    assert table["regret"].tolist() == bib.sweep(*arguments, **options)["regret"].tolist()


def test_a_store_of_format_1_resumes(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "store")
    environment, over = (
        bib.ImprovableArms([0.5, 0.6, 0.1], increments=0.01),
        {"agent": [bib.UCB()], "environment.alpha": [0.25, 1]},
    )
    bib.sweep(
        environment,
        None,
        bib.ClosedFormSchedule(2),
        horizon=50,
        runs=5,
        over=over,
        out=folder,
        checkpoints=3,
        safety=True,
        reward=True,
    )
    assert len(bib.load(folder)) == 18


SPANS = st.lists(
    st.tuples(st.integers(0, 30), st.integers(1, 10)).map(lambda s: Span("p", s[0], sum(s))), max_size=8
)


@settings(derandomize=True, deadline=None)
@given(SPANS)
def test_coverage_is_set_difference(spans):
    coverage = Coverage()
    coverage.add(spans)
    left = [run for span in coverage.missing([Span("p", 5, 35)]) for run in range(span.start, span.stop)]
    assert left == sorted(set(range(5, 35)) - {run for span in spans for run in range(span.start, span.stop)})


def versions_of_an_agent(**added):
    """A user's class before and after it gains fields with these defaults."""

    def version(fields):
        namespace = {"__module__": "mine", "__annotations__": dict.fromkeys(fields, object)}
        return type(bib.UCB)("Mine", (bib.UCB,), namespace | fields)

    return version({}), version(added)


@pytest.mark.parametrize(
    "default",
    [
        0.5,
        None,
        (1.0, 2.0),
        eqx.field(default_factory=lambda: np.ones(2)),
        eqx.field(default=(1, 2), converter=np.asarray),
        eqx.field(default_factory=lambda: bib.PowerLaw(0.5)),
    ],
)
def test_a_field_added_at_its_default_leaves_a_point_the_same(default):
    before, after = versions_of_an_agent(added=default)

    def point(agent):
        return design(bib.Stationary([0, 1]), agent, horizon=9, runs=1, over=SIGMAS)

    old, new, changed = point(before()), point(after()), point(after(added=(7.0, 7.0)))
    assert (old.identity, old.points[0].id) == (new.identity, new.points[0].id)
    assert changed.points[0].id != new.points[0].id
