"""No command replaces its input, or writes anything before all is checked."""

import pytest

ARMS = "name,mean\na,0.5\nb,0.4\n"
STUDY = """horizon = 20
runs = 4
environment = { kind = "stationary", means = "arms.csv" }
agent = { kind = "ucb" }
sweep = { "agent.noise_scale" = [0.5, 1] }
"""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("report runs --csv arms.csv", "'arms.csv', which is an input"),
        ("report runs --csv link.csv", "'link.csv', which is an input"),
        ("report runs --csv new.csv --runs-csv ./new.csv", "given for --csv too"),
        ("report runs --csv new.csv --latex paper.tex --x nope", "x must be"),
        ("plan data.png --days 9 --per-day 1 --retrainings 1 --figure data.png", "an input"),
        ("replay data.png --retrainings 1 --figure data.png", "an input"),
        ("compare data.png --figure data.png", "an input"),
        ("run deep.toml --out new", "nests its tables more than 32 deep"),
    ],
)
def test_a_refusal_is_one_line_and_changes_no_file(arguments, cause, command, tmp_path):
    deep = "".join(f"[agent{'.inner' * depth}]\nkind = 'restart'\n" for depth in range(300))
    files = {"arms.csv": ARMS, "data.png": ARMS, "study.toml": STUDY, "paper.tex": "mine", "deep.toml": deep}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link.csv").symlink_to("arms.csv")
    assert command("run", "study.toml", "--out", "runs")[0] == 0

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    status, _, errors = command(*arguments.split())
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors
    assert contents() == before
