"""Results of `simulate` as a table of runs, like that of a sweep."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bib_jax.files.escaping import Latex
from bib_jax.inputs import plain_checks
from bib_jax.simulation.result import SimulationResult


def as_table(results: Any, metric: str | None = None) -> Any:
    """One result, or a dict of them, whose names become the axis `agent`. Anything else is left as it is."""
    if isinstance(results, SimulationResult):
        return _runs(results)
    if not isinstance(results, Mapping):
        return results
    if not (results and all(isinstance(one, SimulationResult) for one in results.values())):
        plain_checks.refuse("a dict of results", results, "from names to results of `simulate`")
    frames = [_runs(result) for result in results.values()]
    lacking = [str(name) for name, frame in zip(results, frames, strict=True) if metric not in frame]
    if 0 < len(lacking) < len(frames):
        raise ValueError(f"{metric!r} was not measured for {', '.join(lacking)}; simulate all of them alike")
    for frame, name in zip(frames, results, strict=True):
        frame.insert(0, "agent", str(name))
    table = pd.concat(frames, ignore_index=True)
    table.attrs["labels"] = {str(name): name for name in results if isinstance(name, Latex)}
    return table


def _runs(result: SimulationResult) -> pd.DataFrame:
    frame = result.to_frame()
    if len(result.checkpoints) < 2:
        return frame
    curves = {"regret": result.regret_curve, "choice_regret": result.choice_curve}
    curves |= {"delay_regret": result.delay_curve} | result.metric_curves
    columns = {f"{name}_curve": list(values) for name, values in curves.items()}
    return frame.assign(checkpoints=[result.checkpoints] * len(frame), **columns)
