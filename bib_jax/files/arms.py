"""Tables of arms: their means, or their rewards in each round."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bib_jax.files.cells import folded, words
from bib_jax.files.table import Table
from bib_jax.files.tables import read_table

_SUCCESSES = ("successes", "conversions", "clicks", "wins")
_TRIALS = ("trials", "impressions", "views", "visitors", "pulls")
_NAMES = ("arm", "variant", "variation", "treatment", "name")
_COUNTERS = {"round", "t", "step", "time", "timestamp", "date", "day", "index", "id", "trial", "episode"}
_LONG_COUNT = 5
"""Rewards that count up by one for this many rounds are a counter, whatever their name."""


def read_means(
    file: str | Path,
    decimal: str | None = None,
    *,
    mean: str | None = None,
    successes: str | None = None,
    trials: str | None = None,
    arm: str | None = None,
    sheet: str | None = None,
    where: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """An arm table's means, or its successes over its trials; shape (arms,). The options name columns.

    Rows with one name in the column `arm` are added up.
    """
    wanted = ["mean", *_SUCCESSES, *_TRIALS, *filter(None, [mean, successes, trials])]
    table = read_table(file, decimal, wanted, sheet, where)
    # A note under the table is no arm. Any other row is, so that no other arm takes the default's place.
    is_note = table.cells.matching(r"[#*].*|.*:.*|(\S+\s+){3}.*")[table.codes[:, 0]]
    table = table.without(is_note & ~table.cells.is_number[table.codes].any(axis=1), "it is a note")
    if mean or (table.find("mean") and not successes):
        means = table.numbers(table.column(mean or "mean"))
        tried = table.numbers(table.column(trials)) if trials else np.ones(len(means))
        arms = _arm_of_each_row(table, arm, can_add=trials is not None)
        return np.bincount(arms, means * tried) / np.bincount(arms, tried)
    columns = _one_of(table, successes, _SUCCESSES), _one_of(table, trials, _TRIALS)
    won, tried = map(table.numbers, columns)
    table.require((won >= 0) & (won <= tried), columns[0], f"is not from 0 to its {table.name(columns[1])!r}")
    arms = _arm_of_each_row(table, arm, can_add=True)
    table.require(np.bincount(arms, tried)[arms] > 0, columns[1], "is not a positive number of trials")
    return np.bincount(arms, won) / np.bincount(arms, tried)


def _one_of(table: Table, given: str | None, names: tuple[str, ...]) -> int:
    found = [table.column(given)] if given else table.find(names[0]) or table.find(*names)
    if len(found) != 1:
        raise ValueError(
            f"{table.path}: name the column of means with --mean, or the {names[0]} with --{names[0]}; "
            f"its columns are {table.listed()}"
        )
    return found[0]


def _arm_of_each_row(table: Table, arm: str | None, can_add: bool) -> np.ndarray:
    """Arms are numbered as they first appear. One arm's rows may differ in no text but a date."""
    dated = table.cells.matching(r"\d+[-/.]\d+[-/.]\d+.*|\d{4}-\d\d")[table.codes].all(axis=0)
    texts = [
        column
        for column in sorted(set(range(len(table.header))) - set(table.numeric_columns()))
        if len(table.distinct(column)) > 1
        and not (dated[column] or words(table.name(column)) & _COUNTERS - {"id"})
    ]
    named = (
        [table.column(arm)]
        if arm
        else [one for one in table.find(*_NAMES) if table.codes[:, one].any()] or texts
    )
    if not named or any(len(table.distinct(column)) == len(table.codes) for column in named):
        return np.arange(len(table.codes))
    table.require(table.codes[:, named[0]] > 0, named[0], "is no name, so it is unclear which rows to add up")
    arms, name = pd.factorize(table.codes[:, named[0]])[0], table.name(named[0])
    for other in texts:
        if len(np.unique(table.codes[:, [named[0], other]], axis=0)) > arms.max() + 1:
            raise ValueError(
                f"{table.path}: rows with the same {name!r} differ in {table.name(other)!r}; choose one "
                "value with --arms-where, or name the column of arms with --arm"
            )
    if not can_add:
        raise ValueError(f"{table.path}: {name!r} repeats an arm; to pool its means, name their --trials")
    return arms


def read_rewards(file: str | Path, *, sheet: str | None = None) -> np.ndarray:
    """A table with a row per round and a named column per arm, shape (rounds, arms)."""
    table = read_table(file, sheet=sheet)
    named = [column for column in range(len(table.header)) if table.is_named(column)]
    counters = [column for column in named if _is_counter(table, column)]
    if counters:
        warnings.warn(f"{file}: left out {table.listed(counters)}, which counts the rounds", stacklevel=2)
    arms = [column for column in named if column not in counters]
    table = table.filled(arms)
    return np.array([table.numbers(column) for column in arms]).T


def _is_counter(table: Table, column: int) -> bool:
    codes = table.codes[:, column]
    steps = np.diff(np.fmax(*table.cells.values[:, codes[codes > 0]]))
    if folded(table.header[column]) in _COUNTERS:
        return bool(np.isnan(steps).all() or ((steps >= 0).all() and steps.any()))
    return len(steps) + 1 >= _LONG_COUNT and bool((steps == 1).all())
