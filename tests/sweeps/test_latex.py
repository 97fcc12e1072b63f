import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import bib_jax as bib

pytestmark = pytest.mark.quick
SHARED = 100 * np.random.default_rng(0).normal(size=50)
OWN = np.resize([1.0, -1.0], 50)
AWKWARD = ["50%_a&b", "[1] *x", r"\input{x} $#^~", '<a|b> -- `"é" α ± ×\n\x1b', "Δ Ω Γ Θ Φ Λ Π ϵ ≤"]


def runs(regrets, axes=("agent", "environment.alpha")):
    points = (
        dict(zip(axes, key, strict=True)) | {"run": range(50), "regret": values, "point": str(key)}
        for key, values in regrets.items()
    )
    table = pd.concat(map(pd.DataFrame, points), ignore_index=True)
    return table.assign(failed=table["regret"].isna())


def cells(latex):
    return [line.removesuffix(r" \\").split(" & ") for line in latex.splitlines() if line.endswith(r"\\")]


def test_the_best_is_bold_only_where_a_paired_test_supports_it():
    # The intervals overlap in both rows, but in the first the difference is steady from run to run.
    gaps = {("a", 0.5): 0, ("b", 0.5): 1 + OWN, ("c", 0.5): 9, ("a", 1): 0, ("b", 1): 0.2 + OWN, ("c", 1): 9}
    head, clear, close = cells(bib.latex_table(runs({key: SHARED + gap for key, gap in gaps.items()})))
    assert head == [r"\ensuremath{\alpha}", "a", "b", "c"]
    margin = 2.0096 * SHARED.std(ddof=1) / np.sqrt(50)
    assert clear[:2] == ["0.5", rf"{{\boldmath ${SHARED.mean():.0f} \pm {margin:.0f}$}}"]
    assert "bold" not in "".join(clear[2:] + close)


def test_settings_of_the_environment_are_not_rivals():
    regrets = {(1,): SHARED, (2,): SHARED + 9}
    assert "boldmath" in bib.latex_table(runs(regrets, ["agent.bonus"]))
    assert "boldmath" not in bib.latex_table(runs(regrets, ["horizon"]))


def test_a_part_that_lacks_an_axis_meets_each_value_and_failures_are_told():
    lost = np.append(np.nan, np.full(49, 1234.5))
    table = runs({("a", None): lost, ("b", 1): 1e-9, ("b", 2): 2000.0}, ("agent", "agent.radius"))
    _, first, second, note = cells(bib.latex_table(table))
    assert first == ["1", "NaN", r"$1 \times 10^{-9}$"]
    assert second == ["2", "NaN", "$2{,}000$"]
    assert "1 runs gave NaN" in note[0]


def test_a_column_has_one_number_of_decimals_unless_a_margin_would_pass_three_digits():
    table = runs({(1,): 2000 + SHARED, (2,): 65 + OWN, (3,): 7.0}, ["horizon"])
    assert [row[1] for row in cells(bib.latex_table(table))[1:]] == [
        r"$2{,}012.9 \pm 26.2$",
        r"$65.00 \pm 0.29$",
        "$7.00$",
    ]


def awkward_table():
    return bib.latex_table(runs({(name,): SHARED + len(name) for name in AWKWARD}, ["agent"]))


def test_text_is_escaped():
    names = [row[0] for row in cells(awkward_table())[1:4]]
    assert awkward_table().isascii()
    assert names[:2] == [r"50\%\_a\&b", "{[}1] {*}x"]
    assert names[2] == r"{\textbackslash}input\{x\} \$\#{\textasciicircum}{\textasciitilde}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_it_compiles(tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{start}\n{awkward_table()}\n\\end{{document}}", "utf-8")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "a"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout
