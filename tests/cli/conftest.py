import sys
import warnings

import pytest

from bib_jax import cli


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `bib-jax` in a scratch folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bib-jax", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:  # noqa: PT012
            warnings.simplefilter("default", UserWarning)
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run
