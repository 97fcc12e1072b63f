import ast
import doctest
import inspect
import re

import pytest

import bib_jax as bib
from bib_jax.sweeps.descriptions import snake_case
from tests.helpers import ROOT, python

pytestmark = pytest.mark.quick

PACKAGE = ROOT / "bib_jax"
LAYERS = [
    ["numerics"],
    ["inputs"],
    ["model"],
    ["memory"],
    ["theory", "files"],
    ["environments", "agents", "schedules"],
    ["backends"],
    ["simulation"],
    ["analysis"],
    ["optimization"],
    ["sweeps", "planning", "minimax"],
    ["comparisons"],
    ["plots", "testing"],
    ["cli"],
    ["__init__", "__main__"],
]
DEPTH = {name: index for index, names in enumerate(LAYERS) for name in names}


def packages_used(source, package):
    """The subpackages that a module of `package` imports, in whatever form."""
    paths = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            paths += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: len(package.split(".")) + 1 - node.level] if node.level else []
            paths += [".".join(filter(None, [*above, node.module, alias.name])) for alias in node.names]
    used = {f"{path}.".split(".")[1] for path in paths if path.split(".")[0] == "bib_jax"}
    return {name if name in DEPTH else "__init__" for name in used - {"__version__"}}


def sources(*packages):
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if own in packages or not packages:
            yield path, own, path.read_text("utf-8"), ".".join(path.parent.relative_to(ROOT).parts)


def test_a_module_imports_only_from_the_layers_before_its_own():
    # These two look parts up by their public names, as a user's program does.
    clients = {PACKAGE / "sweeps/study.py", *(PACKAGE / "cli").glob("*.py")}
    for path, own, source, package in sources():
        for used in packages_used(source, package) - {own} - ({"__init__"} if path in clients else set()):
            assert DEPTH[used] < DEPTH[own], f"{path} imports {used}"


@pytest.mark.parametrize(
    ("line", "used"),
    [
        ("import bib_jax.sweeps.run", "sweeps"),
        ("import os, bib_jax.sweeps as s", "sweeps"),
        ("from bib_jax import sweeps", "sweeps"),
        ("from ..sweeps.run import sweep", "sweeps"),
        ("def late():\n    from .. import sweeps", "sweeps"),
        ("import bib_jax as bib", "__init__"),
        ("from bib_jax import sweep", "__init__"),
    ],
)
def test_no_form_of_import_escapes_that_test(line, used):
    assert packages_used(line, "bib_jax.model") == {used}


def parts_named(source):
    """The built-in agents and environments that code names, outside its docs and the names of traits."""
    classes = [getattr(bib, name) for name in bib.__all__ if name[0].isupper()]
    parts = [one for one in classes if issubclass(one, bib.Agent | bib.Environment)]
    names = {one.__name__ for one in parts} - {"Agent", "Environment", "Wrapper"}
    tree = ast.parse(source)
    docs = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    words = set()
    for node in ast.walk(tree):
        is_a_trait = isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith(".traits")
        if not (is_a_trait or (isinstance(node, ast.Constant) and node in docs)):
            texts = (value for _, value in ast.iter_fields(node) if isinstance(value, str))
            words.update(re.findall(r"\w+", " ".join(texts)))
    return {name for name in names if {name, snake_case(name)} & words}


def test_the_general_layers_name_no_agent_and_no_environment():
    for path, _, source, package in sources(
        "backends", "simulation", "analysis", "optimization", "comparisons"
    ):
        assert not packages_used(source, package) & {"agents", "environments"}, path
        assert not parts_named(source), path
    planted = '"""UCB."""\nif type(a).__name__ == "Restart" or p.model == "stationary": b.KLUCB'
    assert parts_named(planted) == {"Restart", "Stationary", "KLUCB"}


def test_every_public_name_has_a_docstring_with_an_example():
    for module in (bib, bib.theory, bib.plots, bib.testing):
        for name in module.__all__:
            value = getattr(module, name)
            assert inspect.ismodule(value) or doctest.DocTestParser().get_examples(value.__doc__), name


def test_importing_is_lazy_and_changes_no_jax_setting():
    code = """
import sys, bib_jax
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
bib_jax.simulate, bib_jax.optimize_schedule
assert not {"pandas", "matplotlib", "pyarrow"} & set(sys.modules)
from bib_jax import *
print(all(jax.config.values[name] == value for name, value in before.items()))
"""
    assert python(code, check=True).stdout.strip() == "True"
