import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bib_jax as bib
from bib_jax.sweeps.descriptions import kind_of
from bib_jax.sweeps.design import design
from bib_jax.sweeps.study import read_study
from tests.built_ins import AGENTS

STUDY = """horizon = 1_000
runs = 10

[environment]
kind = "improvable_arms"  # café
means = [0.5, 0.4]
profile = { kind = "floored_power_law", alpha = 0.5, floor = 0.1 }

[[agent]]
kind = "conservative_guard"
allowed_loss = 0.1
inner = { kind = "tests.helpers:EpsilonGreedy", epsilon = 0.2 }

[[agent]]
kind = "ucb"

[schedule]
kind = "uniform"
retrainings = 3

[sweep]
agent.inner.epsilon = [0.1, 0.3]
"environment.sigma" = { log = [0.1, 10, 3] }

[sweep.zip]
horizon = [100, 200]
"schedule.retrainings" = [1, 2]
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("studies") / "study.toml"


def points(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return design(**read_study(path).sweep_arguments()).points


@pytest.mark.quick
def test_a_study_is_the_python_call(path):
    found = points(path, STUDY)
    assert len(found) == (2 + 1) * 3 * 2
    assert found[0].experiment.agent.inner.epsilon == 0.1
    assert found[0].experiment.environment.profile.floor == 0.1
    assert (
        found[-1].experiment.horizon,
        found[-1].experiment.environment.sigma,
        found[-1].experiment.setup.plan.due.tolist(),
    ) == (
        200,
        10,
        [68, 135, 201],
    )


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")])
def test_any_encoding_and_line_end_reads_alike(path, encoding, end):
    assert [p.id for p in points(path, STUDY.replace("\n", end), encoding)] == [
        p.id for p in points(path, STUDY)
    ]


@pytest.mark.parametrize("agent", AGENTS, ids=repr)
def test_every_agent_can_be_written_in_a_study(path, agent):
    def inline(value):
        if not isinstance(value, bib.Agent):
            return json.dumps(value, default=np.ndarray.tolist)
        given = {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
        fields = "".join(f", {name} = {inline(item)}" for name, item in given.items() if item is not None)
        return f'{{ kind = "{kind_of(type(value))}"{fields} }}'

    table = '{ kind = "stationary", means = [0.8, 0.4], sigma = 0.1, noise = "uniform", feedback = "full" }'
    (point,) = points(path, f"horizon = 9\nruns = 1\nenvironment = {table}\nagent = {inline(agent)}")
    assert repr(point.experiment.agent) == repr(agent)


def test_a_ready_table_and_a_file_s_options_can_be_written(path):
    path.with_name("arms.csv").write_text("variant,sessions,purchases\nA,20,10\nB,20,5")
    means = 'means = { file = "arms.csv", successes = "purchases", trials = "sessions" }'
    table = 'rewards = { name = "trap", horizon = 9, arms = 3 }'
    environments = f'[{{ kind = "stationary", {means} }}, {{ kind = "reward_table", {table} }}]'
    arms, trap = points(
        path, f'horizon = 9\nruns = 1\nagent = {{ kind = "ucb" }}\nenvironment = {environments}'
    )
    assert (arms.experiment.environment.means.tolist(), trap.experiment.problem.arms) == ([0.5, 0.25], 3)


def test_files_are_found_beside_the_study(path):
    path.with_name("arms.csv").write_text("Arm;Mean\na;0,25\nb;0,75\n")
    path.write_text(STUDY.replace("[0.5, 0.4]", '"arms.csv"'))
    np.testing.assert_array_equal(read_study(path).parts["environment"][0].means, [0.25, 0.75])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("runs", "rnus", "got 'rnus'; did you mean 'runs'"),
        ("runs = 10", "", "needs `runs`"),
        ("means", "mean", r"a key of \[environment\] must be .* did you mean 'means'"),
        ('"ucb"', '"ucbb"', "did you mean 'ucb'"),
        ("allowed_loss = 0.1", "", r"\[agent\] needs `allowed_loss`"),
        ("floor = 0.1", "floor = 2", r"\[profile\] floor must .* got 2"),
        ("tests.helpers", "nowhere", "cannot import"),
        ("tests.helpers:EpsilonGreedy", "os:getcwd", "a subclass of bib_jax.Agent"),
        ("[0.5, 0.4]", '"missing.csv"', "cannot read .*missing.csv"),
        ("[schedule]", "[schedule", "not valid TOML.* line 17"),
    ],
)
def test_a_mistake_is_named(path, old, new, message):
    with pytest.raises(ValueError, match=message):
        points(path, STUDY.replace(old, new))


VALUES = [
    "true",
    "-1",
    "0",
    "2.5",
    "nan",
    "inf",
    "1e300",
    '""',
    '"x"',
    '"a:b"',
    '":"',
    "[]",
    "[[]]",
    '[1, "a"]',
    "[{}]",
    "{}",
    "{ kind = 3 }",
    "{ linear = 1 }",
    "{ times = {} }",
    "2020-01-01",
    "[2020-01-01]",
    "[1, 2]",
    "9" * 400,
]
KEYS = [
    "seed",
    "checkpoints",
    "safety",
    "engine",
    "zip",
    "sweep",
    "schedule",
    "agent",
    "environment",
    "kind",
    "inner",
    "means",
    "budget",
    '"agent.inner"',
    '"horizon.x"',
]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(
        st.tuples(
            st.integers(0, STUDY.count("\n") - 1), st.none() | st.sampled_from(KEYS), st.sampled_from(VALUES)
        ),
        min_size=1,
        max_size=2,
    )
)
def test_any_edit_gives_points_or_a_clear_error(path, edits):
    lines = STUDY.splitlines()
    for line, key, value in edits:
        lines[line] = f"{key or lines[line].partition('=')[0]} = {value}"
    try:
        assert points(path, "\n".join(lines))
        read_study(path).compare_arguments()
    except ValueError as error:
        assert any(word in str(error) for word in ("must", "needs", "cannot", "TOML", "keep one")), error  # noqa: PT017
