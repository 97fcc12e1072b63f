"""The manual's examples run and print what they show, and small versions of the notebooks run."""

import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = [pytest.mark.manual, pytest.mark.crossing]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def assert_runs(*arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(python|toml)", page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_the_examples_of(page):
    assert_runs("experiments.examples", page)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_the_notebook(path):
    assert_runs("experiments.notebooks", "--check", path)
