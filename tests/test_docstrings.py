"""The examples in docstrings run, and print what they show."""

import doctest

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib

NAMES = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (bib, bib.theory, bib.plots, bib.testing)
    for name in module.__all__
}


@pytest.mark.crossing
@pytest.mark.parametrize("name", [name for name, value in NAMES.items() if ">>>" in value.__doc__])
def test_the_example_of(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"bib": bib, "jax": jax, "jnp": jnp, "np": np, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(NAMES[name].__doc__, given, name, None, None)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0
