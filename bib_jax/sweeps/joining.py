"""Tables that a user has joined: finding the columns that tell their rows apart."""

import re

import numpy as np
import pandas as pd

from bib_jax.files.labels import axes_in, tuned_in
from bib_jax.model.capabilities import baselines
from bib_jax.sweeps.comparisons import SCHEDULE_COLUMNS

_RESULTS = re.compile(
    r"runs?|(choice_|delay_)?regret|failed|reward|(max_)?worst_loss|safety_budget|pulls(_\d+)?|point|engine"
    r"|retrain_time(s|_\d+)|device|stop_round|recommended_arm|.*_curve|mean|low|high|q\d\d|median|rounds|saving"
    r"|curve_low|curve_high|p_value"
    rf"|{baselines.COLUMN}"
)
_PATHS = re.compile(r"(environment|agent|schedule)(\..+)?|horizon|retrainings")


def with_every_axis(table: pd.DataFrame) -> pd.DataFrame:
    """The table with every column that tells its settings apart among the axes, and a `point` for each.

    `assign` and `pd.concat` put a new column last, where it would be taken for a result.
    """
    if "run" not in table:
        return _moved_forward(table, _telling_columns(table))
    has_points = "point" in table
    if not has_points:  # As from `SimulationResult.to_frame`.
        table = table.assign(failed=table["regret"].isna(), point=_numbered(table, axes_in(table)))
    blocks = _blocks(table)
    is_first = ~blocks.duplicated().to_numpy()
    table = _with_budget(table, blocks, is_first)
    labels = [name for name in _others(table) if table[name].groupby(blocks.to_numpy()).nunique().max() <= 1]
    table = _moved_forward(table, _telling_columns(table.loc[is_first, [*axes_in(table), "run", *labels]]))

    axes, settings = axes_in(table), table[is_first]
    # Sweeps of one point can be pooled. Without points, nothing says that two tables are of one setting.
    distinct = settings.drop_duplicates([*axes, "point"]) if has_points else settings
    if (alike := _repeated(distinct, axes)).any():
        where = "".join(f", at {path} = {value}" for path, value in distinct[alike][axes].iloc[0].items())
        raise ValueError(
            f"this table joins settings that no column tells apart{where}; label each table before you join "
            "them, as in table.assign(agent='UCB')"
        )
    return table if settings["point"].is_unique else _renumbered(table)


def _blocks(runs: pd.DataFrame) -> pd.Series:
    """For each row, a number that it shares with the other runs of its point in one of the joined tables."""
    points = pd.factorize(runs["point"])[0]
    keys = pd.Series(points * (runs["run"].to_numpy().max(initial=0) + 1) + runs["run"].to_numpy())
    if (np.diff(keys) > 0).all():
        return pd.Series(points)
    return points + keys.groupby(keys).cumcount() * len(runs)


def _with_budget(runs: pd.DataFrame, blocks: pd.Series, is_first: np.ndarray) -> pd.DataFrame:
    """With the axis `budget`, if increments give the blocks different benchmarks and no axis says so."""
    firsts = runs[is_first]
    budgets = firsts.filter(regex=r"^retrain_time_\d+$").count(axis=1)
    if "retrain_times" in runs:
        budgets = firsts["retrain_times"].map(np.size)
    is_said = bool({"budget", "environment.budget"} & set(runs))
    if is_said or budgets.nunique() < 2 or not runs.get("delay_regret", pd.Series()).any():
        return runs
    by_block = dict(zip(blocks[is_first], budgets, strict=True))
    return _moved_forward(runs.assign(budget=blocks.map(by_block).to_numpy()), ["budget"])


def _renumbered(runs: pd.DataFrame) -> pd.DataFrame:
    """With a `point` for each setting, and a number of its own for each run of that."""
    runs = runs.reset_index(drop=True)
    runs["point"] = _numbered(runs, [*axes_in(runs), "point"])
    repeats = runs.groupby(["point", "run"]).cumcount()
    if repeats.any() and runs.duplicated(["point", "run", "regret"])[repeats > 0].all():
        raise ValueError("this table holds the same runs twice; to pool sweeps, give each its own seed")
    return runs.assign(run=runs["run"] + repeats * (runs["run"].max() + 1))


def _others(table: pd.DataFrame) -> list[str]:
    """The columns of single values that are neither axes nor results."""
    axes, results = axes_in(table), {*SCHEDULE_COLUMNS, *tuned_in(table)} - {"budget", "schedule"}

    def is_result(name: str) -> bool:
        return name in results or f"{name}_curve" in table or bool(_RESULTS.fullmatch(str(name)))

    names = [name for name in table if name not in axes and not is_result(name)]
    return [name for name in names if table[name].dropna().iloc[:1].map(pd.api.types.is_scalar).all()]


def _telling_columns(settings: pd.DataFrame) -> list[str]:
    """In a table with a row for each setting: the other columns that are named like axes, or that tell apart
    rows with equal axes. A column that was only worked out from the axes does not."""
    axes, telling = axes_in(settings), list[str]()
    for name in sorted(_others(settings), key=lambda name: not _PATHS.fullmatch(str(name))):
        before, after = (_repeated(settings, [*axes, *telling, *more]).sum() for more in ([], [name]))
        if after < before or (_PATHS.fullmatch(str(name)) and settings[name].nunique(dropna=False) > 1):
            telling.append(name)
    return telling


def _repeated(table: pd.DataFrame, columns: list[str]) -> np.ndarray:
    return pd.Series(_numbered(table, columns)).duplicated().to_numpy()


def _numbered(table: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """A number for each combination of these columns' values."""
    if not columns:
        return np.zeros(len(table), int)
    return table.groupby(columns, sort=False, dropna=False, observed=True).ngroup().to_numpy()


def _moved_forward(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return table[[*columns, *(name for name in table if name not in columns)]] if columns else table
