"""Run the Python examples and parse the studies on the pages that are named.

The examples on a page share one namespace. A `text` block straight after one must be what it prints,
with numbers within 2%.
"""

import contextlib
import io
import math
import re
import sys
import tempfile
from pathlib import Path

from bib_jax.sweeps.design import design
from bib_jax.sweeps.study import read_study

BLOCK = re.compile(r"```(python|toml)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
NUMBER = re.compile(r"\d[\d,]*\.?\d*")


def agrees(printed, shown):
    numbers = (
        [float(number.replace(",", "")) for number in NUMBER.findall(text)] for text in (printed, shown)
    )
    same_words = NUMBER.sub("", printed).split() == NUMBER.sub("", shown).split()
    return same_words and all(
        math.isclose(a, b, rel_tol=0.02, abs_tol=0.15) for a, b in zip(*numbers, strict=True)
    )


def check(page):
    namespace = {"__name__": "__main__"}
    for language, code, shown in BLOCK.findall(page.read_text("utf-8")):
        if language == "toml":
            Path("study.toml").write_text(code, "utf-8")
            design(**read_study("study.toml").sweep_arguments())
            continue
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, str(page), "exec"), namespace)
        if shown and not agrees(printed.getvalue(), shown):
            raise SystemExit(f"{page.name} shows\n{shown}but its example prints\n{printed.getvalue()}")


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in pages:
            check(page)
