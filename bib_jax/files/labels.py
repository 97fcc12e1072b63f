"""Short names for a table's axes and their values, in figures and in LaTeX."""

import ast
import dataclasses
import itertools
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from bib_jax.files.escaping import Latex
from bib_jax.inputs import plain_checks
from bib_jax.model.capabilities import baselines

PARTS = ("agent", "schedule")
"""The axes whose values are rivals, to be compared and not averaged."""
QUANTILE = "quantile"
"""The column of a summary whose figures are of that quantile, and not of the mean."""
_FIRST_RESULTS = {"run", "runs", "mean", "times", "regret", "checkpoints", "label", "point", baselines.COLUMN}
_SYMBOLS = {"alpha": "α", "sigma": "σ", "phi": "φ", "retrainings": "M", "horizon": "T"}
Defaults = Mapping[str, Mapping[str, str]]
"""For the name of a class, the text of each field's default."""


def axes_in(table: pd.DataFrame) -> list[str]:
    """The columns that say what was run, which come before the results."""
    return list(itertools.takewhile(lambda name: name not in _FIRST_RESULTS, table.columns))


def varied(table: pd.DataFrame) -> list[str]:
    """The axes that have more than one value, counting that of a baseline."""
    return [path for path in axes_in(table) if table[path].nunique() > 1 or path in baseline_of(table)]


def baseline_of(table: pd.DataFrame) -> dict[str, Any]:
    """For a table of differences, the axis that is compared, with the value that was subtracted."""
    return {path: value for path, value in table.attrs.get("baseline", {}).items() if path in table}


def checked_axes(table: pd.DataFrame, option: str, paths: str | Sequence[str] | None) -> list[str]:
    """None, one column's name or several, as a list."""
    listed = [] if paths is None else [paths] if isinstance(paths, str) else list(paths)
    for path in listed:
        if path not in table:
            known = ", ".join(map(repr, axes_in(table))) or "none"
            hint = plain_checks.suggestion(path, axes_in(table))
            plain_checks.refuse(option, path, f"one of the table's axes ({known})", hint)
    return listed


def gaps_up_to(table: pd.DataFrame) -> str:
    """The range of gaps that a table's worst cases are over."""
    ends = {f"{gap:.3g}" for gap in table["largest_gap"].dropna()}
    return f"gaps up to {ends.pop() if len(ends) == 1 else 'those given'}"


def with_defaults(table: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    """A table that was made from `source`, with its record of its metric, and of the defaults that its cells
    leave out."""
    table.attrs = dict(source.attrs)
    return table


def metric_of(table: pd.DataFrame) -> str:
    """What a summary's figures are of."""
    return table.attrs.get("metric", "regret")


def guessing_in(table: pd.DataFrame) -> pd.Series:
    """For each row that shows mistakes, those of always guessing the commonest class."""
    shows_mistakes = baselines.COLUMN in table and metric_of(table) == "regret"
    return table[baselines.COLUMN].dropna() if shows_mistakes else pd.Series(dtype=float)


def tuned_in(table: pd.DataFrame) -> list[str]:
    """The paths of the numbers that a comparison tuned for its optimised rows."""
    results = table.columns.difference(axes_in(table), sort=False) if "baseline" in table else []
    return [name for name in results if "." in name]


class Labels:
    """The names to show for one table.

    `own` replaces them. Its keys are axes' paths, values as the table holds them, or default labels. Each
    name is returned as `escape` leaves it, unless it is `Latex`.
    """

    def __init__(
        self, table: pd.DataFrame, own: Mapping[Any, str] | None = None, escape: Callable[[str], str] = str
    ) -> None:
        if own is not None and not isinstance(own, Mapping):
            plain_checks.refuse("labels", own, "a mapping from names to the text to show")
        self._table, self._own, self._escape = table, {**table.attrs.get("labels", {}), **(own or {})}, escape
        self._values: dict[str, dict[Any, str]] = {}

    def axis(self, path: str) -> str:
        """`α` for `environment.alpha`; the whole path if another axis ends alike."""
        field = str(path).rpartition(".")[2]
        alike = sum(str(other).rpartition(".")[2] == field for other in axes_in(self._table))
        is_ours = "." in str(path) or path in _SYMBOLS
        return self._chosen(path, _field(field) if is_ours and alike < 2 else str(path))

    def quantity(self, name: str) -> str:
        """`stop round` for the metric `stop_round`."""
        is_worst = name in ("regret", "regret_plus_cost") and "largest_gap" in self._table
        quantity = self._chosen(name, "worst-case " * is_worst + name.replace("_", " "))
        if baseline := baseline_of(self._table):
            return f"{quantity} less that of {self.point(baseline)}"
        if QUANTILE not in self._table:
            return quantity
        first, *others = self._table[QUANTILE].unique()
        which = "quantile" if others else "median" if first == 0.5 else f"{100 * first:g}% quantile"
        return f"{self._escape(which)} of {quantity}"

    def value(self, path: str, value: Any) -> str:
        """One value of an axis."""
        if path not in self._values:
            subtracted = [one for axis, one in baseline_of(self._table).items() if axis == path]
            values = dict.fromkeys([*subtracted, *self._table[path].dropna().unique()])
            self._values[path] = short_names(values, self._table.attrs.get("defaults"))
        name = self._values[path][value]
        if (path, name) == ("schedule", "optimized") and (tuned := tuned_in(self._table)):
            name += f", with tuned {' and '.join(_field(one.rpartition('.')[2]) for one in tuned)}"
        return self._chosen(value, name)

    def point(self, values: Mapping[str, Any]) -> str:
        """Values of several axes, such as `UCB, α = 0.5`. A part is known by its name alone."""
        known = {path: value for path, value in values.items() if pd.notna(value)}
        return ", ".join(
            ("" if _is_a_name(path, value) else f"{self.axis(path)} = ") + self.value(path, value)
            for path, value in known.items()
        )

    def _chosen(self, original: Any, default: str) -> str:
        name = self._own.get(original, self._own.get(default, default))
        return name if isinstance(name, Latex) else self._escape(str(name))


def short_names(values: Iterable[Any], defaults: Defaults | None = None) -> dict[Any, str]:
    """A different name for each value. A part, given as its repr, shows only the fields that set it apart."""
    values = list(values)
    parts = {value: part for value in values if (part := _ParsedPart.read(value, defaults))}
    names = {
        value: parts[value].name(parts.values()) if value in parts else _plain(value) for value in values
    }
    counts = pd.Series(list(names.values()), dtype=object).value_counts()
    return {value: name if counts[name] == 1 else str(value) for value, name in names.items()}


@dataclasses.dataclass(frozen=True)
class _ParsedPart:
    """`kind` names the class, with any agent that it wraps. `fields` has the rest, by their paths, and
    `defaults` what they would be if left out."""

    kind: str
    fields: dict[str, str]
    defaults: dict[str, str]

    @classmethod
    def read(cls, value: Any, defaults: Defaults | None = None) -> "_ParsedPart | None":
        if not (isinstance(value, str) and value[:1].isupper() and value.endswith(")")):
            return None
        try:
            return cls._of(_parsed(value), defaults or {})
        except (SyntaxError, ValueError, RecursionError):
            return None

    @classmethod
    def _of(cls, call: ast.expr, known: Defaults) -> "_ParsedPart | None":
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)) or call.args:
            return None
        kind, fields = _words(call.func.id), {}
        defaults = {name: _shown(_parsed(text)) for name, text in known.get(call.func.id, {}).items()}
        for field in call.keywords:
            if (inner := cls._of(field.value, known)) is None:
                fields[str(field.arg)] = _shown(field.value)
                continue
            if field.arg == "inner":
                kind += f"({inner.kind})"
            else:
                fields[str(field.arg)] = inner.kind
            fields |= {f"{field.arg}.{path}": text for path, text in inner.fields.items()}
            defaults |= {f"{field.arg}.{path}": text for path, text in inner.defaults.items()}
        return cls(kind, fields, defaults)

    def name(self, rivals: Iterable["_ParsedPart"]) -> str:
        def differs(path: str) -> bool:
            comparable = (one for one in rivals if one.kind == self.kind or path in one.fields)
            return any(one.fields.get(path) != self.fields.get(path) for one in comparable)

        # A default of None means that nothing is set, so there is nothing to show.
        left_out = {
            path: self.defaults.get(path, "default")
            for one in rivals
            if one.kind == self.kind
            for path in one.fields
        }
        values = {path: text for path, text in left_out.items() if text != "None"} | self.fields
        shown = (
            f"{_field(path.rpartition('.')[2])} = {text}" for path, text in values.items() if differs(path)
        )
        return ", ".join([self.kind, *shown])


def _parsed(text: str) -> ast.expr:
    """It is never run. A long array is written as <5×3 values, ...>."""
    return ast.parse(re.sub(r"<[^<>'\"]*>", r"'\g<0>'", text), mode="eval").body


def _shown(value: ast.expr) -> str:
    return _plain(value.value if isinstance(value, ast.Constant) else ast.unparse(value))


def _is_a_name(path: str, value: Any) -> bool:
    return isinstance(value, str) and ("." not in str(path) or _ParsedPart.read(value) is not None)


def _field(name: str) -> str:
    return _SYMBOLS.get(name, name.replace("_", " "))


def _words(name: str) -> str:
    """`ClosedFormSchedule` as `Closed form`, and `WeightedMOSS` as `Weighted MOSS`."""
    first, *rest = re.split(r"(?<=[a-z])(?=[A-Z])", name.removesuffix("Schedule") or name)
    return " ".join(
        [first, *(word if word.isupper() or word == "Thompson" else word.lower() for word in rest)]
    )


def _plain(value: Any) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        return f"{number:,.0f}" if number.is_integer() and abs(number) < 1e15 else f"{number:.4g}"
    if re.fullmatch(r"\[[\d\s.,e+-]*\]", str(value)):
        return re.sub(r"\.0\b", "", str(value))
    return value.replace("_", " ") if value in ("closed_form", baselines.FLOOR) else str(value)
