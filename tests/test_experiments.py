"""The experiments take hours, so no test runs them. These tests notice when an edit to a page breaks one."""

import re

from tests.helpers import ROOT

MANUAL = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
SOURCE = "".join(path.read_text("utf-8") for path in (ROOT / "experiments").glob("*.py"))


def test_each_generated_table_has_one_place_and_one_experiment():
    places = re.findall(r"<!-- (?!end )(.+) -->", MANUAL)
    assert places
    assert sorted(places) == sorted(re.findall(r'pages\.insert\(\s*"(.+?)"', SOURCE))


def test_each_example_that_an_experiment_runs_is_in_the_manual_once():
    examples = re.findall(r'pages\.example\("(.+?)"', SOURCE)
    assert {MANUAL.count(words) for words in examples} == {1}
