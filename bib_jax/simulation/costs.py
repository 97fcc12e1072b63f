"""The memory that a request needs, worked out from its sizes before anything is built.

The estimates count what grows with the request, and are good to a factor of about two.
"""

from typing import Any

from bib_jax.inputs.limits import allowed_bytes
from bib_jax.simulation.experiment import Experiment


def result_bytes(experiment: Experiment, checkpoints: int) -> int:
    """The results of one run."""
    curves = 3 + len(experiment.metrics.metrics)
    return 8 * (experiment.problem.arms + experiment.budget + curves * (checkpoints + 1) + 2)


def batch_bytes(experiment: Experiment, runs: int, checkpoints: int = 1, points: int = 1) -> int:
    """A batch of `runs` runs at each of `points` plans or gap scales."""
    plan = 8 * 4 * (experiment.budget + 2)
    return points * (plan + runs * result_bytes(experiment, checkpoints))


def relaxation_bytes(experiment: Experiment, samples: int, points: int = 1) -> int:
    """A relaxation over `samples` instances, and its gradient, at `points` schedules or gap scales."""
    arms, epochs = experiment.problem.arms, len(experiment.times) + 1
    return 8 * points * (samples * (16 * arms + 4 * epochs) + 512 * epochs)


def check_memory(what: str, size: float, advice: str) -> None:
    """Refuse a request that needs `size` bytes, if that is more than it may have."""
    if size > (allowed := allowed_bytes()):
        raise ValueError(
            f"{what} would need about {size / 2**30:,.1f} GiB, and must need at most {allowed / 2**30:,.1f} "
            f"to fit in memory; {advice}"
        )


def device_bytes(devices: list[Any]) -> float:
    """The memory that each of these devices may use."""
    if devices[0].platform == "cpu":
        return allowed_bytes() / len(devices)
    return min((one.memory_stats() or {}).get("bytes_limit", allowed_bytes()) for one in devices)
