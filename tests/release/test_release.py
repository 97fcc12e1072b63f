"""Programs written against a release keep working. `record.py` wrote each folder at that commit."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bib_jax as bib
from tests.helpers import ROOT
from tests.release import programs, programs_3b8e664, programs_d7e4ba5, surface

RELEASES = {"b83ee42": programs, "3b8e664": programs_3b8e664, "d7e4ba5": programs_d7e4ba5}
REMOVED = (
    *(
        "needs_double",
        "relaxation_is_sequential",
        "can_stop",
        "check_schedule",
        "feedback_delay",
        "is_holding",
    ),
    *("promised_loss", "retrains_when_due", "review_plan", "waits_for_plan", "feature_size", "is_resolved"),
    "why_no_clock",
)
"""Members that the changelog tells users how to do without."""
each_release = pytest.mark.parametrize("release", RELEASES)


def recorded(release, name):
    return Path(__file__).parent / release / name


def promised(release, section):
    return json.loads(recorded(release, "surface.json").read_text())[section]


def still_accepts(old, new):
    """Whether every call that fitted the old arguments fits the new ones, and means the same."""
    # What had to be given may gain a default.
    new = [one.partition("=")[0] if one.partition("=")[0] in old else one for one in new]
    # No objective now means the worst case wherever there is one. Elsewhere that was refused.
    old = [one.replace(" objective='worst_case'", " objective=None") for one in old]
    # No width now means the noise's scale, as the changelog says.
    old = [one.replace(" width=1.0", " width=None") for one in old]
    # No order of a table's rows now means each row once, as it says too.
    old = [one.replace(" order='random'", " order=None") for one in old]
    # A problem no longer promises fixed gaps by default. Its features had an argument that no page named.
    old = [
        one.replace(" model='stationary'", " model='unknown'").replace(" flat_features", " features")
        for one in old
    ]
    positional = [[one for one in both if one.startswith("positional")] for both in (old, new)]
    added_are_optional = all("=" in one or one.startswith("var_") for one in set(new) - set(old))
    return (
        set(old) <= set(new) and positional[1][: len(positional[0])] == positional[0] and added_are_optional
    )


def broken(old, present):
    def holds(name):
        if name.endswith(" abstract"):
            return set(present[name]) <= set(old[name])
        return still_accepts(old[name], present[name])

    return [name for name in old if name not in present or not holds(name)]


@each_release
def test_every_released_name_keeps_its_arguments_and_members(release):
    lost = broken(promised(release, "names"), surface.names(programs.returned_values()))
    unshown = tuple(f"elimination's state .{name}" for name in ("floor", "reference", "rho"))
    unshown += ("ConservativeGuard .record", "SafePlay .record")
    assert [name for name in lost if not name.endswith(REMOVED + unshown)] == []
    assert all(name in (ROOT / "CHANGELOG.md").read_text("utf-8") for name in REMOVED)


@each_release
def test_every_released_flag_keeps_its_default(release):
    assert broken(promised(release, "flags"), surface.flags()) == []


@pytest.mark.parametrize(
    "changed",
    [lambda b, a, *, c=1: 0, lambda a, b: 0, lambda a, b, *, c=2: 0, lambda a, b, *, d, c=1: 0],
    ids=["reordered", "removed", "new default", "newly required"],
)
def test_a_changed_signature_is_noticed(changed):
    old = surface.arguments(lambda a, b, *, c=1: 0)
    assert not still_accepts(old, surface.arguments(changed))
    assert still_accepts(old, surface.arguments(lambda a, b, e=0, *, c=1, d=0: 0))


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release, one in RELEASES.items() for name in one.SIMULATIONS]
)
def test_a_seed_gives_the_released_runs(release, name):
    expected = np.load(recorded(release, "results.npz"))[name]
    found = programs.simulated(*RELEASES[release].SIMULATIONS[name])
    if name == "thompson":  # As the changelog says, it keeps its law and not its runs.
        error = np.hypot(*(one.std(axis=0) / len(one) ** 0.5 for one in (found, expected)))
        assert (abs(found.mean(axis=0) - expected.mean(axis=0)) <= 3 * error).all()
        return
    # Another processor or compiler may round a near tie the other way.
    assert np.isclose(found, expected, rtol=1e-5, atol=1e-5).all(axis=1).mean() > 0.9
    assert name != "exact arithmetic" or np.array_equal(found, expected)
    assert len(np.unique(expected, axis=0)) > 30


@pytest.mark.crossing("objectives")
@each_release
def test_the_objectives_have_the_released_values_and_gradients(release):
    expected = np.load(recorded(release, "results.npz"))["expectations"]
    np.testing.assert_allclose(RELEASES[release].expectations(), expected, rtol=2e-3)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("release", "points"), [("b83ee42", {"agents": 6, "fixed": 2}), ("3b8e664", {"rules": 4})]
)
def test_released_stores_resume_with_nothing_to_do_and_can_grow(release, points, tmp_path):
    folder = shutil.copytree(recorded(release, "stores"), tmp_path / "stores")
    stored_sweeps = RELEASES[release].stored_sweeps

    def parts():
        return {path: path.read_bytes() for path in folder.glob("*/part-*")}

    before = parts()
    with pytest.warns(UserWarning, match=r"began on .* bib_jax 0\.1\.0"):
        assert [len(table) for table in stored_sweeps(folder)] == [4 * count for count in points.values()]
    assert parts() == before
    stored_sweeps(folder, runs=5)
    assert [len(bib.load(folder / name)) for name in points] == [5 * count for count in points.values()]
