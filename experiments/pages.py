"""Writing results into the docs."""

import contextlib
import re
from pathlib import Path

import matplotlib

from bib_jax.plots import style
from experiments.examples import BLOCK

ROOT = Path(__file__).parents[1]
FIGURES = ROOT / "docs" / "figures"


def insert(name, text):
    """Replace what stands between `<!-- name -->` and `<!-- end -->`, on whichever page has it."""
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    (page,) = (page for page in (ROOT / "docs").glob("*.md") if block.search(page.read_text("utf-8")))
    page.write_text(
        block.sub(lambda match: f"{match[1]}{text.strip()}\n{match[2]}", page.read_text("utf-8")), "utf-8"
    )
    print(text, flush=True)


def example(words):
    """The code of the one example in the manual that has these words."""
    blocks = (BLOCK.findall(page.read_text("utf-8")) for page in (ROOT / "docs").glob("*.md"))
    (code,) = (code for page in blocks for _, code, _ in page if words in code)
    return code


def table(rows):
    """Dictionaries as a Markdown table."""
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def with_error(row):
    """A row's regret and standard error."""
    decimals = 0 if row["regret"] > 1000 else 1
    return f"{row['regret']:,.{decimals}f}" + (f" ± {row['stderr']:,.{decimals}f}" if row["stderr"] else "")


def rounds(times):
    return ", ".join(f"{time:d}" for time in times)


@contextlib.contextmanager
def figure(name, columns):
    """Yields a row of axes, and saves them under docs/figures."""
    with matplotlib.rc_context(style.PAPER):
        axes = style.grid(1, columns, managed=False)[0]
        yield axes
        axes[0].figure.savefig(FIGURES / f"{name}.png")
