import json
import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest

from tests.helpers import ROOT, python
from tests.sweeps.test_failures import STUDY

PNG = b"\x89PNG"


@pytest.mark.crossing("searches")
def test_the_embedded_study_s_optimised_schedule_beats_the_closed_form(command, tmp_path):
    status, out, _ = command("compare", "--json")
    regrets = {row["schedule"]: row["regret"] for row in json.loads(out)["schedules"]}
    assert status == 0
    assert (tmp_path / "compare.png").read_bytes().startswith(PNG)
    assert (regrets["optimized"], regrets["closed_form"]) == pytest.approx((377, 526), rel=0.015)


@pytest.mark.crossing("searches")
def test_compare_optimises_a_study_s_grid(command, tmp_path):
    study = STUDY.replace('"ucb"', '"follow_the_leader"').replace("0.1] }", '0.1], feedback = "full" }')
    (tmp_path / "grid.toml").write_text(study.replace("[1, 2] }", '[1, 2], "environment.alpha" = [0.5, 1] }'))
    status, out, _ = command("compare", "grid.toml", "--figure", "gain.svg")
    assert status == 0
    assert out.count("  optimized") == 4
    assert "exact expectation" in out
    assert (tmp_path / "gain.svg").exists()


@pytest.mark.crossing("searches")
def test_compare_tunes_prices_and_hedges(command, tmp_path):
    study = """
        horizon = 200
        objective = "instance"
        steps = 5
        cost = 1e6
        tune.agent.noise_scale = [0.5, 4]
        environment = { kind = "improvable_arms", means = [1, 0] }
        agent = { kind = "ucb", noise_scale = 4 }
        schedule = { kind = "learned", retrainings = 1 }
    """
    (tmp_path / "study.toml").write_text(study)
    options = ["--cost", 100, "--samples", 2, "--robust-to", "environment.sigma=0.5,1"]
    best, closed_form, *_, rule = json.loads(command("compare", "study.toml", *options, "--json")[1])[
        "schedules"
    ]
    assert (best["times"], best["cost"], closed_form["cost"], rule["cost"]) == ([], 0, 100, 100)
    assert best["agent.noise_scale"] < 2 < closed_form["agent.noise_scale"]
    assert max(best["ratios"]) == best["worst_ratio"] < 1.5 < closed_form["worst_ratio"]
    assert "numbers between commas" in command("compare", "study.toml", "--tune", "agent.noise_scale")[2]
    assert "lower one first" in command("compare", "study.toml", "--tune", "agent.noise_scale=2,1")[2]


@pytest.mark.quick
def test_run_then_report_finished_or_not(command, tmp_path):
    (tmp_path / "study.toml").write_text(
        STUDY.replace(
            "schedule = { times = [5, 20] }", "schedule = [{ times = [5, 20] }, { times = [9, 99] }]"
        )
    )
    status, out, _ = command("run", "study.toml", "--out", "runs", "--dry-run")
    assert status == 0
    assert "4 points, 2,400 runs" in out
    assert "1 compilation;" in out
    assert "Time: about" in out
    assert not (tmp_path / "runs").exists()
    assert (
        json.loads(command("run", "study.toml", "--out", "runs", "--shard", "1/2", "--json")[1])["runs"]
        == 1200
    )
    assert "unfinished: 1,200 runs are missing" in command("report", "runs")[1]
    assert "1,200 are left" in command("run", "study.toml", "--out", "runs")[1]
    report = json.loads(
        command("report", "runs", "--json", "--csv", "summary.csv", "--runs-csv", "all.csv")[1]
    )
    assert report["finished"]
    assert len(report["summary"]) == 4
    assert len(report["differences"]["schedule"]) == 2
    assert len(pd.read_csv("all.csv")) == 2400
    assert pd.read_csv("summary.csv")["mean"][0] == pytest.approx(report["summary"][0]["mean"])
    assert (tmp_path / "report.png").read_bytes().startswith(PNG)
    command("report", "runs", "--latex", "a.tex", "--figure", "a.svg", "--label", "[5, 20]=50%_a&b")
    assert r"50\%\_a\&b" in (tmp_path / "a.tex").read_text()
    assert "50%_a&" in (tmp_path / "a.svg").read_text()
    assert "for a name among" in command("report", "runs", "--label", "typo=a")[2]


@pytest.mark.crossing("searches")
def test_rates(command, tmp_path):
    status, out, _ = command("rates", "--points", 3, "--runs", 32)
    assert status == 0
    assert out.count("0.267 ") >= 2
    assert out.count("0.753 ") >= 2
    assert (tmp_path / "rates.png").exists()


def test_plan(command, tmp_path):
    arguments = [
        "plan",
        ROOT / "examples/learning_curve.csv",
        "--horizon",
        "1e5",
        "--retrainings",
        2,
        "--feedback",
        "full",
        "--increments",
        0.001,
    ]
    status, out, errors = command(*arguments, "--json", "--per-round", 100)
    plan = json.loads(out)
    optimized, closed_form, uniform = (row["regret"] for row in plan["schedules"])
    assert status == 0
    assert len(plan["times"]) == 2
    assert optimized < min(closed_form, uniform)
    assert plan["counts"][0]["change"] > 0 > plan["counts"][1]["change"]
    assert len(plan["alphas"]) == 2
    assert optimized < 0.001 * 10**5 + uniform
    assert "far beyond its data" in errors
    assert "Assumptions" in command(*arguments)[1]
    assert (tmp_path / "plan.png").read_bytes().startswith(PNG)


def test_plan_in_days(command, tmp_path):
    rows = "".join(f"{x},{0.97 - 2 * x**-0.6}\n" for x in (100, 300, 1000, 3000, 10_000))
    (tmp_path / "curve.csv").write_text(f"examples,accuracy\n{rows}")
    arguments = ["plan", "curve.csv", "--days", 365, "--per-day", 20, "--cost", 20, "--start", "2027-01-01"]
    plan = json.loads(command(*arguments, "--json")[1])
    assert (plan["days"], plan["dates"][1]) == ([16, 58, 157], "2027-02-27")
    assert plan["total_loss"] == pytest.approx(423.8, abs=0.05)
    assert "took 'accuracy' for an accuracy" in plan["warnings"][0]
    out = command(*arguments)[1]
    assert all(part in out for part in ("Retrain 3 times", "2027-06-06", "Expected mistakes", "1,140"))
    assert "the curve rises" in command(*arguments, "--measure", "loss")[2]


def test_replay(command, tmp_path):
    rows = "".join(f"q{i},q{j},{1 if i < 2 < j else 0}\n" for i in range(4) for j in range(i + 1, 5))
    (tmp_path / "backtest.csv").write_text(f"trained,evaluated,loss\n{rows}")
    replay = json.loads(command("replay", "backtest.csv", "--retrainings", 3, "--json")[1])
    assert (replay["trained"], replay["mean_loss"]) == (["q2"], 0)
    assert "hindsight" in command("replay", "backtest.csv", "--cost", 0.1)[1]
    assert (tmp_path / "replay.png").read_bytes().startswith(PNG)


def test_planning_imports_no_jax():
    code = "import sys, bib_jax as b; b.plan_retraining, b.replay_retraining, b.read_curve, b.plots"
    assert python(f"{code}; print('jax' in sys.modules)", check=True).stdout == "False\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "typo.toml"], "did you mean 'horizon'?"),
        (["compare", "missing.toml"], "cannot read missing.toml"),
        (["compare", "--figure", "no/such.png"], "a folder that exists"),
        (["run", "typo.toml", "--out", "x", "--shard", "a"], "--shard must be I/N"),
        (["report", "."], "must be outside the store"),
        (["report", "nothing"], "holds no sweep"),
        (["plan", "x", "--retrainings", "1"], "give either --days"),
        (["plan", "x", "--days", "9"], "--days needs --per-day"),
        (
            ["plan", "x", "--days", "9", "--per-day", "1", "--sigma", "1"],
            "--sigma cannot be used with --days",
        ),
        (["replay", "x", "--retrainings", "1", "--where", "a"], "--where must be COLUMN=VALUE"),
        (["replay", "x"], "give the number of retrainings"),
        (["rates", "--alpha", "2"], "alpha must be"),
        (["plan", "typo.toml", "--horizon", "10", "--retrainings", "1"], "typo.toml has no header row"),
    ],
)
def test_bad_input_is_one_line(command, tmp_path, arguments, message):
    (tmp_path / "typo.toml").write_text(STUDY.replace("horizon", "horizn"))
    status, out, errors = command(*arguments)
    assert status == 2
    assert not out
    assert errors.startswith("error: ")
    assert message in errors
    assert errors.count("\n") == 1


@pytest.mark.quick
def test_help_imports_no_jax():
    code = "import sys, bib_jax.cli as c; c.app(['plan', '--help'], standalone_mode=False)"
    code += "; assert 'jax' not in sys.modules"
    assert "--horizon" in python(code, check=True).stdout


def test_a_progress_bar_shows_only_in_a_terminal():
    code = (
        "import time; from bib_jax.simulation.progress import progress\n"
        "with progress('Working') as report: time.sleep(1.1); report(0.5); time.sleep(0.3)"
    )
    assert python(code, check=True).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", code], stderr=theirs, cwd=ROOT, check=True, env=os.environ | {"TERM": "xterm"}
    )
    assert b"Working" in os.read(ours, 10_000)


@pytest.mark.crossing("failures")
def test_a_second_command_is_silent_and_replaces_a_truncated_cache_entry(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY.replace("4000", "50"))
    environment = os.environ | {
        "TF_CPP_MIN_LOG_LEVEL": "1",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
    }

    def errors(out):
        command = [sys.executable, "-m", "bib_jax", "run", tmp_path / "study.toml", "--out", tmp_path / out]
        return subprocess.run(command, capture_output=True, cwd=ROOT, env=environment, check=True).stderr

    assert errors("first") == b""
    *_, entry = sorted((tmp_path / "cache").iterdir(), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:100])
    assert errors("second") == b""
    assert not entry.exists() or entry.stat().st_size > 100


def test_control_characters_reach_neither_the_terminal_nor_an_svg(command, tmp_path):
    rows = "".join(f"{x},{x**-0.5}\n" for x in range(1, 9))
    (tmp_path / "curve.csv").write_text(f"n\x1b[2J,loss\x07\n{rows}9,\n")
    options = ["--days", 9, "--per-day", 1, "--retrainings", 2, "--figure", "plan.svg"]
    status, out, errors = command("plan", "curve.csv", *options)
    assert status == 0
    assert r"n\x1b[2J" in out
    assert (out + errors + command("plan", "\x1b", *options)[2]).replace("\n", "").isprintable()
    assert ElementTree.parse(tmp_path / "plan.svg").getroot().tag.endswith("svg")
