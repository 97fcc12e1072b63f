"""A wide grid that is filled in from its corners is the grid that would have been built point by point."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import bib_jax as bib
from bib_jax.inputs.parts import Part
from bib_jax.sweeps import corners
from bib_jax.sweeps.design import design
from tests.built_ins import SETTINGS
from tests.helpers import CLOSED_FORM, FIVE, EpsilonGreedy

ARMS = bib.ImprovableArms(FIVE)
ALPHA_BY_SIGMA = {"environment.alpha": {"linear": [0, 1, 5]}, "environment.sigma": [2, 0.25, 1.0, 0.5]}


@pytest.fixture(autouse=True)
def small_grids_count_as_wide(monkeypatch):
    monkeypatch.setattr(corners, "_FEWEST_POINTS", 1)


def one_by_one(function, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corners, "_FEWEST_POINTS", np.inf)
        return function(*arguments, **options)


def assert_same_points(*parts, over, is_filled=True):
    options = {"horizon": 300, "runs": 1, "over": over}
    try:
        built = one_by_one(design, *parts, **options)
    except ValueError:
        with pytest.raises(ValueError, match=r"\(at "):
            design(*parts, **options)
        return
    filled = design(*parts, **options)
    assert is_filled in (None, any(point.own_leaves for point in filled.points))
    assert (filled.identity, filled.method(None)) == (built.identity, built.method(None))
    for ours, theirs in zip(filled.points, built.points, strict=True):
        assert (ours.id, ours.labels) == (theirs.id, theirs.labels)
        assert ours.experiment.needs_double == theirs.experiment.needs_double
        assert filled.id_by(ours, vars) == built.id_by(theirs, vars)
        for one, other in zip(*(jax.tree.leaves(point.setup) for point in (ours, theirs)), strict=True):
            assert one is other or np.allclose(one, other, rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("parts", "over"),
    [
        ((ARMS, bib.UCB(), CLOSED_FORM), ALPHA_BY_SIGMA | {"environment.increments": [0, 0.1, 0.01, 1]}),
        ((ARMS, EpsilonGreedy(), [9]), {"agent.epsilon": [0.3, 0.1, 0, 0.2, 1]}),
        (
            (bib.ImprovableArms(FIVE, increments=0.1), bib.UCB(), CLOSED_FORM),
            {
                "agent.inner.bonus": [1, 2.0, 3, 4],
                "agent": [bib.Hold(bib.WeightedMOSS()), bib.UCB()],
                "schedule.alpha": [0.1, 0.2, 0.2, 0.4],
                "schedule.retrainings": [1, 2],
            },
        ),
    ],
)
def test_the_points_are_those_that_are_built_one_by_one(parts, over):
    assert_same_points(*parts, over=over)


def real_fields(part, path):
    for spec in dataclasses.fields(part) if isinstance(part, Part) else ():
        value = getattr(part, spec.name)
        if isinstance(value, float):
            yield f"{path}.{spec.name}", value
        yield from real_fields(value, f"{path}.{spec.name}")


@pytest.mark.crossing
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SETTINGS)
def test_so_they_are_for_any_two_numbers_of_a_built_in_or_both_ways_refuse(name):
    environment, agent, schedule, _ = SETTINGS[name]
    fields, generator = (
        [*real_fields(environment, "environment"), *real_fields(agent, "agent")],
        np.random.default_rng(0),
    )
    for factors in ([1, 0.5, 0.7, 0.9], [0, 1e-9, 1e-3, 0.1, 1]):
        chosen = generator.permutation(len(fields))[:2]
        over = {fields[at][0]: [(fields[at][1] or 0.1) * factor for factor in factors] for at in chosen}
        assert_same_points(environment, agent, schedule, over=over, is_filled=None)


class Fussy(bib.UCB):
    def validate(self):
        if self.noise_scale == 0.5:
            raise ValueError("not a half")


def test_a_bad_point_is_refused_by_name():
    for agent, over, cause in [
        (bib.UCB(), {"environment.alpha": [0, 0.5, 1.5, 1]}, "environment.alpha = 1.5"),
        (bib.UCB(), {"environment.alpha": [0, 0.5, np.nan, 1]}, "environment.alpha = nan"),
        (
            bib.ConservativeUCB(0.1),
            ALPHA_BY_SIGMA | {"agent.noise_scale": [3, 1.5, 2, 4]},
            "sigma = 2, .* 1.5",
        ),
        (Fussy(), {"agent.noise_scale": [0.1, 0.5, 0.7, 0.9]}, "not a half"),
    ]:
        with pytest.raises(ValueError, match=cause):
            design(ARMS, agent, horizon=10, runs=1, over=over)


def test_points_of_two_precisions_are_built_one_by_one():
    over = {"environment.sigma": [0, 1e-3, 0.5, 1], "environment.alpha": [0, 0.3, 0.6, 1]}
    assert_same_points(ARMS, bib.UCB(), [100], over=over, is_filled=False)


def test_a_store_that_was_built_one_by_one_resumes_with_the_same_runs(tmp_path):
    parts = ARMS, bib.ConservativeGuard(EpsilonGreedy(), 0.1), CLOSED_FORM
    over = ALPHA_BY_SIGMA | {"agent.allowed_loss": [0.1, 0.2, 0.3, 0.4]}
    options = {"horizon": 100, "over": over, "safety": True, "checkpoints": 2}
    one_by_one(bib.sweep, *parts, runs=2, out=tmp_path, **options)
    grown = bib.sweep(*parts, runs=4, out=tmp_path, **options)
    pd.testing.assert_frame_equal(grown, one_by_one(bib.sweep, *parts, runs=4, **options))
    assert len(bib.load(tmp_path)) == 80 * 4
