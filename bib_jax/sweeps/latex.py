"""A sweep's results as a table for a paper."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pylatexenc import latexencode

from bib_jax.files.escaping import printable
from bib_jax.files.labels import (
    PARTS,
    QUANTILE,
    Labels,
    baseline_of,
    checked_axes,
    gaps_up_to,
    guessing_in,
    metric_of,
    varied,
    with_defaults,
)
from bib_jax.inputs import plain_checks
from bib_jax.model.capabilities.baselines import FLOOR
from bib_jax.sweeps.differences import paired
from bib_jax.sweeps.summaries import UNLIKE, can_be_ranked, interval, summary_of

_MOST_COLUMNS, _MOST_SHORT_COLUMNS, _SHORT_NAME = 4, 6, 12
_COMMENT = "% Mean {} and half its 95% interval. Bold: {} each rival, by {} at 5%."
_QUANTILE_COMMENT = "% A quantile of {} and its 95% interval. Bold: that interval is wholly {} each rival's."
_MOST_DECIMALS = 6
_SIGNS = {"|": r"\textbar{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}", "[": "{[}", "*": "{*}"}
"""What the library leaves, though LaTeX would print it wrongly, or read it as part of a row's end."""
_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[
        latexencode.UnicodeToLatexConversionRule(
            latexencode.RULE_DICT, {ord(sign): text for sign, text in _SIGNS.items()}
        ),
        "defaults",
    ],
    unknown_char_warning=False,
)


def latex_table(
    table: Any,
    *,
    by: str | Sequence[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    metric: str | None = None,
    best: str | None = None,
    quantile: float | None = None,
) -> str:
    r"""Write a table's mean regrets, or those of a metric, as a LaTeX `tabular`, for the package booktabs.

    Each mean has the half-width of its 95% interval. Among rivals in the same setting, the lowest is bold if
    a paired t-test at the 5% level puts it below each of the others. Up to four rivals get a column each,
    or six with short names. A table of means has no runs to pair, so there the errors count as independent.
    In a table of `differences`, the baseline is one of the rivals.
    Regrets over different numbers of rounds, or under different budgets, are never ranked.

    Args:
        table: as in `summarize`.
        by: the path of the axis, or several, whose values are rivals; by default the agents and the
            schedules, or else their fields.
        labels: text to show in place of an axis's path, a value in the table, or a default label. It is
            escaped, like all other text, unless it is `Latex`.
        metric: as in `summarize`.
        best: `"lowest"` or `"highest"`, for the bold type. By default it is the highest only for
            the reward and the gain.
        quantile: as in `summarize`. Each is written with its interval, and is bold if that is clear of each
            rival's.

    Examples:
        >>> environment, agent = bib.Stationary([0.5, 0.4, 0.3]), bib.UCB()
        >>> over = {"agent": [agent, bib.ThompsonSampling()]}
        >>> table = bib.sweep(environment, agent, horizon=10_000, runs=100, over=over)
        >>> print(bib.latex_table(table, labels={"UCB": "UCB_1"}))
        % Mean regret...
        \begin{tabular}{lr}
        \toprule
        agent & regret \\
        \midrule
        UCB\_1 & $... \pm ...$ \\
        Thompson sampling & {\boldmath $... \pm ...$} \\
        \bottomrule
        \end{tabular}
    """
    summary = summary_of(table, metric, quantile)
    if not len(points := summary.points):
        raise ValueError("latex_table needs a table with at least one row")
    quantity, regrets = metric_of(points), {} if QUANTILE in points else summary.values
    best = best or ("highest" if quantity in ("reward", "gain") else "lowest")
    sign = 1 if plain_checks.choice("best", best, ("lowest", "highest")) == "lowest" else -1
    names, axes = Labels(points, labels, escaped), varied(points)
    rivals = checked_axes(points, "by", by) or [path for path in axes if path in PARTS]
    rivals = rivals or [path for path in axes if path.partition(".")[0] in PARTS]
    others = [path for path in axes if path not in rivals]

    def values(point: Mapping[str, Any], paths: list[str]) -> tuple[str, ...]:
        return tuple(names.value(path, point[path]) if pd.notna(point[path]) else "--" for path in paths)

    def heads(paths: list[str]) -> list[str]:
        return [names.axis(path) for path in paths]

    groups = _settings(points, others)
    settings = [
        (values(setting, others), _cells(with_defaults(group, points), regrets, sign))
        for setting, group in groups
    ]
    entries = points.drop_duplicates(rivals or "point").to_dict("records")
    titles = [names.point({path: one[path] for path in rivals}) for one in entries]
    most = _MOST_SHORT_COLUMNS if max(map(len, titles)) <= _SHORT_NAME else _MOST_COLUMNS
    if others and rivals and len(entries) <= most:
        head = heads(others) + titles
        found = [(keys, {values(one, rivals): cell for one, cell in cells}) for keys, cells in settings]
        rows: list[list[Any]] = [
            [*keys, *(cells.get(values(one, rivals)) for one in entries)] for keys, cells in found
        ]
        blocks, numbers = [rows], len(entries)
    else:
        head, numbers = [*heads(others + rivals), names.quantity(quantity)], 1
        blocks = [[[*keys, *values(one, rivals), cell] for one, cell in cells] for keys, cells in settings]
        blocks = blocks if rivals else [[row for block in blocks for row in block]]

    body = [row for block in blocks for row in block]
    for column in range(-numbers, 0):
        for row, text in zip(body, _column([row[column] for row in body]), strict=True):
            row[column] = text
    what = printable(quantity) + (
        f", at the worst of {gaps_up_to(points)}," if "largest_gap" in points else ""
    )
    if baseline := baseline_of(points):
        what += f" less that of {printable(names.point(baseline))},"
    comment, test = (
        _QUANTILE_COMMENT if QUANTILE in points else _COMMENT,
        "a paired t-test" if regrets else "a t-test",
    )
    lines = [comment.format(what, "below" if sign > 0 else "above", test)]
    lines += [rf"\begin{{tabular}}{{{'l' * (len(head) - numbers)}{'r' * numbers}}}", r"\toprule", _row(head)]
    for block in blocks:
        lines += [r"\midrule", *map(_row, block)]
    lines.append(r"\bottomrule")
    notes = [] if all(can_be_ranked(group) for _, group in groups) else [UNLIKE]
    if baseline and names.quantity(quantity) not in head:
        notes.append(f"Each cell is the {names.quantity(quantity)}.")
    if len(guessing := guessing_in(points).round().unique()):
        listed = ", ".join(f"{mistakes:,.0f}" for mistakes in guessing)
        notes.append(f"Mistakes of always guessing the commonest class: {listed}.")
    if failed := points["failed"].sum():
        notes.append(f"{failed:,} runs gave NaN, so their settings have no mean.")
    lines += [_row([rf"\multicolumn{{{len(head)}}}{{l}}{{{note}}}"]) for note in notes]
    return "\n".join([*lines, r"\end{tabular}"])


def escaped(text: str) -> str:
    """Text that LaTeX prints as it is written."""
    plain = _ENCODER.unicode_to_latex(printable(text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", plain)  # Doubled, these would join into another sign.


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _settings(points: pd.DataFrame, paths: list[str]) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """Each setting of these axes with its points. A part that lacks an axis meets every value of it."""
    if not paths:
        return [({}, points)]
    groups = [group for _, group in points.groupby(paths, sort=False, dropna=False)]
    known = [group[paths].iloc[0].dropna().to_dict() for group in groups]
    partial = [index for index, values in enumerate(known) if len(values) < len(paths)]
    joined = [[other for other in partial if known[other].items() < values.items()] for values in known]
    absorbed = {other for others in joined for other in others}
    return [
        (group[paths].to_dict("records")[0], pd.concat([group, *(groups[i] for i in others)]).sort_index())
        for index, (group, others) in enumerate(zip(groups, joined, strict=True))
        if index not in absorbed
    ]


class _Cell(NamedTuple):
    """A mean, which is NaN if a run failed; half its interval; and whether it beats each rival. A quantile
    also has the `ends` of its interval."""

    mean: float
    margin: float
    wins: bool
    ends: tuple[float, float] | None = None

    @property
    def is_exact(self) -> bool:
        return not self.margin > 1e-9 * abs(self.mean)

    @property
    def decimals(self) -> int:
        """Those that give the margin two digits, or an exact mean up to six."""
        if self.is_exact:
            return len(np.format_float_positional(self.mean, 6, fractional=False).partition(".")[2])
        return max(0, 1 - math.floor(math.log10(self.margin)))


def _cells(
    group: pd.DataFrame, regrets: Mapping[Any, pd.Series], sign: int
) -> list[tuple[dict[Any, Any], Any]]:
    points = group.to_dict("records")
    rivals = [one for one in points if one.get("schedule") != FLOOR] or points
    best = min(rivals, key=lambda one: math.inf if one["failed"] else sign * one["mean"])

    def loses(one: dict[Any, Any]) -> bool:
        if regrets:
            return interval(sign * paired(regrets[one["point"]], regrets[best["point"]]))["low"] > 0
        if QUANTILE in one:
            return one["low"] > best["high"] if sign > 0 else one["high"] < best["low"]
        margin = math.hypot(*(np.nan_to_num(point["high"] - point["mean"]) for point in (one, best)))
        return sign * (one["mean"] - best["mean"]) > margin

    wins = can_be_ranked(group) and all(loses(one) for one in rivals if one is not best)
    if baseline_of(group):  # The baseline is a rival too, and its difference is 0.
        wins &= best["high"] < 0 if sign > 0 else best["low"] > 0
    else:
        wins &= len(rivals) > 1

    def cell(one: dict[Any, Any]) -> _Cell:
        ends = (one["low"], one["high"]) if QUANTILE in one else None
        return _Cell(one["mean"], (one["high"] - one["low"]) / 2, wins and one is best, ends)

    return [(one, cell(one)) for one in points]


def _column(cells: list[Any]) -> list[str]:
    """All with the decimals that the most precise cell needs, as long as a margin keeps to three digits. A
    tiny exact mean gets an exponent instead."""
    numbers = [cell for cell in cells if cell and not math.isnan(cell.mean)]
    tiny = [cell for cell in numbers if cell.is_exact and cell.decimals > _MOST_DECIMALS]
    decimals = max((cell.decimals for cell in numbers if cell not in tiny), default=0)

    def text(cell: _Cell) -> str:
        places = decimals if cell.is_exact else min(decimals, cell.decimals + (cell.margin < 100))
        written = f"{cell.mean:,.{places}f}" + ("" if cell.is_exact else rf" \pm {cell.margin:,.{places}f}")
        if cell in tiny:
            written = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", f"{cell.mean:.6g}")
        if cell.ends:
            written = rf"{cell.mean:,.{places}f}\ [{cell.ends[0]:,.{places}f}; {cell.ends[1]:,.{places}f}]"
        written = f"${written.replace(',', '{,}').replace(';', ',')}$"
        return rf"{{\boldmath {written}}}" if cell.wins else written

    return ["--" if cell is None else "NaN" if math.isnan(cell.mean) else text(cell) for cell in cells]
