"""A backtest, from a file: the loss in each period of the model that was trained through each earlier one."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bib_jax.files.cells import folded, words
from bib_jax.files.table import Table, listing
from bib_jax.inputs import plain_checks
from bib_jax.planning import logs, measures
from bib_jax.planning.ageing import Ageing, Estimate
from bib_jax.planning.periods import ordered_periods

_SIZES = {"n", "num", "count", "size", "examples", "samples", "rows", "records", "instances", "observations"}
_SIZES |= {"weight", "weights", "support", "volume", "traffic", "users", "visitors", "sessions", "requests"}
_MOST_CELLS, _FEWEST_MODELS = 25 * 10**6, 4


@dataclasses.dataclass(frozen=True)
class Backtest:
    """A loss for each model and each period that it could have served.

    Attributes:
        models: the periods that the models were trained through, in order. The first is the one launched.
        periods: the periods that are served, in order.
        first_served: for each model, the index of its first period.
        losses: shape (models, periods), with NaN before a model's first period and where the file has none.
        measure: the file's own, from which the losses were made.
        sizes: the columns that could weigh the periods, by name, each with mean 1; shape (periods,).
    """

    models: list[Any]
    periods: list[Any]
    first_served: np.ndarray
    losses: np.ndarray
    measure: measures.Measure
    sizes: dict[str, np.ndarray]

    @property
    def meaning(self) -> str:
        """What the loss is, such as `100 − accuracy`."""
        return self.measure.meaning

    def place_of(self, name: str, period: Any) -> int:
        """The index of the model trained through this period. The last period has the next one."""
        known = {_spelling(one): place for place, one in enumerate([*self.models, self.periods[-1]])}
        if _spelling(period) not in known:
            plain_checks.refuse(
                name, period, f"a period from {self.models[0]} to {self.periods[-1]} that has a model"
            )
        return known[_spelling(period)]

    def within(self, others: list["Backtest"]) -> "Backtest":
        """Only the models and the periods that the others have too."""
        models = [row for row, one in enumerate(self.models) if all(one in other.models for other in others)]
        shared = np.array([all(one in other.periods for other in others) for one in self.periods])
        shared[: self.first_served[models[0]] if models else None] = False
        first_served = np.searchsorted(periods := np.flatnonzero(shared), self.first_served[models])
        if not len(periods):
            raise ValueError("the backtests to choose from have no model and later period in common")
        kept = np.array(models)[first_served < len(periods)]
        return Backtest(
            [self.models[row] for row in kept],
            [self.periods[place] for place in periods],
            first_served[: len(kept)],
            self.losses[np.ix_(kept, periods)],
            self.measure,
            {name: sizes[periods] / sizes[periods].mean() for name, sizes in self.sizes.items()},
        )

    @property
    def missing(self) -> list[tuple[Any, Any]]:
        """The pairs of a model and a later period that have no loss."""
        lacking = np.isnan(self.losses) & (np.arange(len(self.periods)) >= self.first_served[:, None])
        return [(self.models[model], self.periods[period]) for model, period in np.argwhere(lacking)]


def read_backtest(
    table: Table,
    y: str | None,
    measure: str | None,
    trained: str,
    evaluated: str,
    weight: str | None,
    launch: Any,
) -> Backtest:
    """The other arguments are those of `replay_retraining`."""
    told = None if measure is None else plain_checks.choice("measure", measure, ("loss", "accuracy", "score"))
    table = _as_pairs(table, trained, evaluated)
    ends = [table.column(trained, "--trained"), table.column(evaluated, "--evaluated")]
    weights = [table.column(weight)] if weight else []
    column = _loss_column(table, y, ends + weights)
    table = table.filled(ends)
    if not len(table.codes):
        raise ValueError(f"{table.path} has no rows")
    names, places = ordered_periods(table, ends)
    launched = _launched(table, names, places[:, 0], launch)
    served = np.unique(places[places[:, 1] > launched, 1])
    if not len(served):
        raise ValueError(f"{table.path} evaluates no period after {names[launched]}, whose model is launched")
    models = np.unique(places[(launched <= places[:, 0]) & (places[:, 0] < served[-1]), 0])
    if len(models) * len(served) > _MOST_CELLS:
        plain_checks.refuse("models × periods", len(models) * len(served), f"at most {_MOST_CELLS:,}")

    used = (launched <= places[:, 0]) & (places[:, 0] < places[:, 1])
    used &= ~table.cells.is_missing[table.codes[:, column]]
    table, periods = table.select(used), np.searchsorted(served, places[used, 1])
    cell = np.searchsorted(models, places[used, 0]) * len(served) + periods
    explained = logs.check_one_series(table, cell, [*ends, column])
    filled, first, repeat, counts = np.unique(
        cell, return_index=True, return_inverse=True, return_counts=True
    )
    if not explained and len(repeats := np.delete(table.lines, first)):
        warnings.warn(
            f"{table.path}: averaged repeats of a pair of periods: row {listing(repeats)}", stacklevel=3
        )

    name = logs.metric_name(table, column)
    measure = told or measures.measure_named(name)
    values, found = measures.as_losses(table, column, name, measure or "loss")
    losses = np.full((len(models), len(served)), np.nan)
    losses.flat[filled] = np.bincount(repeat, values) / counts
    if measure is None and _newer_models_are_higher(losses):
        raise measures.wrong_direction(table, found, "older models have lower values than newer ones")
    sizes = _sizes(table, periods, len(served), weights, [*ends, column])
    first_served = np.searchsorted(served, models, side="right")
    if told is None and _newer_models_surely_lose(losses, first_served, name):
        raise measures.wrong_direction(
            table, found, "by the column's name, older models do better than newer"
        )
    trained_through, periods_served = ([names[one] for one in places] for places in (models, served))
    return Backtest(trained_through, periods_served, first_served, losses, found, sizes)


def _spelling(period: Any) -> str:
    return folded(str(period).removesuffix(" 00:00:00"))


def _as_pairs(table: Table, trained: str, evaluated: str) -> Table:
    """A row for each cell of a matrix, whose columns are named by periods. Any other table stays as it is."""
    if table.find(evaluated) or not table.find(trained):
        return table
    rows = table.column(trained)
    others = [column for column in range(len(table.header)) if column != rows and table.is_named(column)]
    titles = pc.index_in(
        pa.array([table.header[one] for one in others], pa.string()), table.cells.texts
    ).to_numpy()
    if not np.isin(titles, table.codes[:, rows]).any():
        return table
    row, place = np.nonzero(table.codes[:, others])
    codes = np.column_stack([table.codes[row, rows], titles[place], table.codes[:, others][row, place]])
    return dataclasses.replace(
        table, header=[trained, evaluated, "value"], codes=codes, lines=table.lines[row]
    )


def _launched(table: Table, names: list[Any], trained: np.ndarray, launch: Any) -> int:
    """The place of the model that is launched: the one named, or else the earliest."""
    if launch is None:
        if trained[0] != trained.min():
            earliest = f"the earliest model, of {names[trained.min()]}, is launched"
            warnings.warn(f"{table.path}: {earliest}, not the first row's; --launch chooses", stacklevel=4)
        return int(trained.min())
    known = {_spelling(names[place]): place for place in np.unique(trained).tolist()}
    if (place := known.get(_spelling(launch))) is None:
        plain_checks.refuse("launch", launch, f"one of {listing([names[one] for one in known.values()])}")
    return place


def _loss_column(table: Table, y: str | None, taken: list[int]) -> int:
    if y is not None:
        if table.column(y) in taken:
            plain_checks.refuse("y", y, "another column than those of the periods and the weights")
        return table.column(y)
    numeric = [column for column in logs.measured_columns(table) if column not in taken]
    if not numeric:
        raise ValueError(f"{table.path} needs a column of losses; its columns are {table.listed()}")
    found = [column for column in numeric if measures.measure_named(table.name(column))] or numeric
    if len(found) > 1:
        raise ValueError(f"{table.path}: choose the loss with --y, from the columns {table.listed(numeric)}")
    return found[0]


def _newer_models_are_higher(losses: np.ndarray) -> bool:
    """By the covariance, within each period, of a model's place with its value."""
    values = np.ma.masked_invalid(losses)
    covariance = ((values - values.mean(axis=0)) * np.arange(len(losses))[:, None]).sum()
    return bool(covariance > 1e-9 * np.abs(values).sum())


def _newer_models_surely_lose(losses: np.ndarray, first_served: np.ndarray, name: str) -> bool:
    """A name such as `loss` is doubted only on overwhelming evidence, and a longer one on strong evidence."""
    if len(losses) < _FEWEST_MODELS:
        return False
    trend = Ageing(losses, first_served, np.ones(losses.shape[1])).trend
    bound = -Estimate(-trend.value, trend.influences).lower_bound(1e-5 if len(words(name)) == 1 else 1e-3)
    return bound < -1e-9 * np.abs(np.nan_to_num(losses)).max()


def _sizes(
    table: Table, periods: np.ndarray, count: int, chosen: list[int], used: list[int]
) -> dict[str, np.ndarray]:
    """The `chosen` column; or else each that is named like a size, and has one value for each period."""
    sizes = {}
    named = [one for one in table.numeric_columns() if one not in used and words(table.name(one)) & _SIZES]
    for column in chosen or [one for one in named if table.cells.is_number[table.codes[:, one]].all()]:
        values, each = table.numbers(column), np.zeros(count)
        each[periods[::-1]] = values[::-1]
        is_size = (values == each[periods]) & (values >= 0) & values.any()
        if chosen:
            table.require(
                is_size, column, "must be the period's weight: at least 0, and the same in all its rows"
            )
        if is_size.all():
            sizes[table.name(column)] = each / each.mean()
    return sizes
