"""What the columns of a training log mean, and whether its rows belong together."""

import re

import numpy as np
import pandas as pd

from bib_jax.files.cells import words
from bib_jax.files.table import Table, listing
from bib_jax.planning.measures import measure_named

_SPLITS = {"train", "training", "val", "valid", "validation", "eval", "test", "dev"}
_METRIC_NAMES = {"key", "metric", "tag", "variable", "measure"}
_MODELS = {"model", "architecture", "arch", "method", "algorithm", "learner"}
_REPLICATES = {"seeds", "seed", "fold", "repeat", "rep", "replicate", "trial"}
_BOOKKEEPING = re.compile(r"wall[ _]time|.*__(MIN|MAX)|.* - _step", re.IGNORECASE)
"""The columns that TensorBoard and Weights & Biases add to an export."""


def measured_columns(table: Table) -> list[int]:
    """The named columns of numbers, less a tool's bookkeeping. Uncomputed formulas are refused."""
    for column in filter(table.is_named, range(len(table.header))):
        table.require_computed(column)
    named = filter(table.is_named, table.numeric_columns())
    return [column for column in named if not _BOOKKEEPING.fullmatch(table.header[column])]


def metric_name(table: Table, column: int) -> str:
    """What a column of values holds. In a long table, another column says so."""
    if not measure_named(table.name(column)):
        for other, codes in enumerate(table.codes.T):
            named = other != column and len(codes) and (codes == codes[0]).all()
            if named and measure_named(name := table.cells.text(codes[:1])[0]):
                return name
    return table.name(column)


def check_one_series(
    table: Table, keys: np.ndarray, used: list[int], residuals: np.ndarray | None = None
) -> bool:
    """Refuse rows of several metrics or models. Those with equal `keys` will be averaged, which is right only
    for seeds and folds. Returns whether there is a column of such repeats.

    `residuals` are from a smooth curve through all rows. They show groups that lie on different curves.
    """
    numeric, others = table.numeric_columns(), [one for one in range(len(table.header)) if one not in used]
    replicates = [column for column in others if words(table.name(column)) & _REPLICATES]
    same = pd.DataFrame(np.column_stack([keys, table.codes[:, replicates]]))
    for column in (column for column in others if column not in replicates):
        name, codes = table.name(column), table.codes[:, column]
        if not 2 <= np.count_nonzero(np.bincount(codes)[1:]) <= len(codes) / 2:
            continue
        values = table.distinct(column)
        advice = f"choose one with --where {name}={next(filter(None, values))}"
        shown = listing(list(map(repr, values)))
        if column not in numeric and (
            words(name) & _METRIC_NAMES
            or any(measure_named(one) or words(one) <= _SPLITS for one in values if one)
        ):
            raise ValueError(f"{table.path} mixes several measurements: {name!r} is {shown}; {advice}")
        splits_repeats = same.assign(other=codes).duplicated().sum() < same.duplicated().sum() / 2
        is_series = residuals is not None and (
            (column not in numeric and words(name) <= _MODELS | {"name", "type"} and words(name) & _MODELS)
            or (not measure_named(name) and _lie_apart(residuals, codes))
        )
        if (splits_repeats and not measure_named(name)) or is_series:
            raise ValueError(
                f"{table.path} mixes several models: {name!r} is {shown}; {advice}. "
                "If they are repeats of one model, name that column 'seed'"
            )
    return any(len(table.distinct(column)) > 1 for column in replicates)


def _lie_apart(residuals: np.ndarray, codes: np.ndarray) -> bool:
    """Whether most of the scatter lies between the groups, and is more than rounding."""
    between = pd.Series(residuals).groupby(codes).transform("mean").to_numpy()
    return len(codes) >= 4 * len(np.unique(codes)) and between.std() > max(
        2 * (residuals - between).std(), 0.01
    )
