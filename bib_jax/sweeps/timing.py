"""How long a sweep will take, from short trials of its chunks."""

import dataclasses

from bib_jax.simulation.request import checked_checkpoints
from bib_jax.sweeps.chunks import Chunk, Workers, run_chunk
from bib_jax.sweeps.queue import Queue
from bib_jax.sweeps.spans import count

_TRIAL_SECONDS = 0.25
_FIRST_ROUNDS, _GROWTH = 64, 4


def expected_seconds(queue: Queue, workers: Workers) -> float:
    """For all that is left in the queue. Each program is compiled and tried on the workers."""
    total = 0.0
    for chunk, work in queue.programs():
        compiling, pace = workers.ask(_trial, chunk)
        total += compiling + pace * work / max(workers.count(), 1)
    return total


def _trial(chunk: Chunk) -> tuple[float, float]:
    """The seconds to compile, and for a unit of work. A trial grows until it is long enough to time."""
    horizon, runs = chunk.points[0].experiment.horizon, count(chunk.spans)
    trial = _cut(chunk, min(max(_FIRST_ROUNDS, len(chunk.checkpoints)), horizon), min(chunk.width, runs))
    first, seconds = run_chunk(trial)[1], run_chunk(trial)[1]
    compiling = max(first - seconds, 0)
    while seconds < _TRIAL_SECONDS and trial.work < chunk.work:
        rounds, made = trial.points[0].experiment.horizon, count(trial.spans)
        if rounds < horizon:
            trial = _cut(chunk, min(rounds * _GROWTH, horizon), made)
        else:
            trial = _cut(chunk, horizon, min(made * _GROWTH, runs))
        seconds = run_chunk(trial)[1]
    return compiling, seconds / trial.work


def _cut(chunk: Chunk, rounds: int, runs: int) -> Chunk:
    """Fewer rounds and runs of the chunk's one point. It has as many checkpoints, so the same program."""
    point = chunk.points[0]
    point = dataclasses.replace(point, experiment=dataclasses.replace(point.experiment, horizon=rounds))
    checkpoints = checked_checkpoints(len(chunk.checkpoints), rounds)
    return dataclasses.replace(chunk.sample(point, runs), checkpoints=checkpoints)
