"""A sweep's table: its one explicit schema, and rows from an engine's results."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bib_jax.simulation.result import SimulationResult
from bib_jax.sweeps import comparisons
from bib_jax.sweeps.contents import Point

_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "text": pa.string()}


def axis_type(values: Iterable[Any], *known: str) -> str:
    """The narrowest column type that holds these labels, and those of the `known` types."""
    names = {bool: "bool", int: "int", float: "float", str: "text"}
    kinds = {names.get(type(value), "text") for value in values if value is not None} | set(known)
    if len(kinds) == 1:
        return kinds.pop()
    return "float" if kinds <= {"int", "float"} else "text"


def schema_of(header: dict[str, Any]) -> pa.Schema:
    """The columns of a store with this header."""
    fields = {path: _TYPES[kind] for path, kind in header["axes"].items()}
    if comparisons.is_comparison(header):
        return pa.schema(fields | comparisons.COLUMNS)
    safety, reward = header["study"]["safety"], header["study"]["reward"]
    whole, real = pa.list_(pa.int64()), pa.list_(pa.float64())
    fields |= {
        "run": pa.int64(),
        "regret": pa.float64(),
        "choice_regret": pa.float64(),
        "delay_regret": pa.float64(),
    }
    fields |= {"failed": pa.bool_()}
    fields |= {"reward": pa.float64()} if reward else {}
    fields |= {"worst_loss": pa.float64(), "safety_budget": real} if safety else {}
    fields |= dict.fromkeys(header.get("metrics", []), pa.float64())
    fields |= {
        "pulls": whole,
        "retrain_times": whole,
        "checkpoints": whole,
        "regret_curve": real,
        "delay_curve": real,
    }
    fields |= {f"{name}_curve": real for name in header.get("metrics", [])}
    return pa.schema(fields | {"point": pa.string(), "engine": pa.string(), "device": pa.string()})


def axis_column(labels: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Labels as a column. Among text, 2 and 2.0 both read "2"."""
    if kind == pa.string():
        labels = [
            label if label is None or isinstance(label, str) else str(label).removesuffix(".0")
            for label in labels
        ]
    return pa.array(labels, kind)


def to_rows(
    result: SimulationResult,
    points: Sequence[Point],
    point: np.ndarray,
    run: np.ndarray,
    device: str,
    columns: pa.Schema,
) -> pa.Table:
    """A row for each run i, which is run number `run[i]` of `points[point[i]]`."""
    per_point = {path: [one.labels[path] for one in points] for path in points[0].labels}
    per_point |= {
        "point": [one.id for one in points],
        "engine": [result.engine] * len(points),
        "device": [device] * len(points),
    }
    made = {
        "run": run,
        "failed": np.isnan(result.regret),
        "checkpoints": np.broadcast_to(result.checkpoints, result.choice_curve.shape),
    }
    # Beside agents that stop, one that cannot plays every round, and recommends nothing.
    finals = {"stop_round": result.horizon, "recommended_arm": -1} | result.metrics
    curves: dict[str, Any] = {"stop_round": result.checkpoints, "recommended_arm": -1} | result.metric_curves
    made |= {name: np.broadcast_to(values, len(run)).astype(float) for name, values in finals.items()}
    made |= {f"{name}_curve": np.broadcast_to(one, result.choice_curve.shape) for name, one in curves.items()}

    def column(field: pa.Field) -> pa.Array:
        if field.name in per_point:
            return axis_column(per_point[field.name], field.type).take(point)
        values = made[field.name] if field.name in made else getattr(result, field.name)
        if values.ndim == 1:
            return pa.array(values, field.type)
        return pa.ListArray.from_arrays(np.arange(len(values) + 1) * values.shape[1], values.ravel()).cast(
            field.type
        )

    return pa.table([column(field) for field in columns], schema=columns)
