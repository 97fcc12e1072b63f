"""How many runs a device takes at a time, from their size, their number and its memory."""

import math
from typing import NamedTuple

from bib_jax.backends.kernel.call import group_size

COPIES = 5
"""A run needs about this many times its size: as input, as output, and in the kernel's own memory."""
_CPU_LANES, _CPU_BYTES = 2**10, 2**22
"""The most in a CPU's tile. Within both, lanes that are not needed cost next to nothing."""
_CARD_LANES = 2**18
_FULL_CARD = 264 * 64
"""Two blocks for each of an H100's multiprocessors."""


class Tiling(NamedTuple):
    """Each of some `threads` gives every device a tile of `width` lanes, of which `runs` are wanted."""

    width: int
    runs: int
    threads: int


def tiling(platform: str, run_bytes: int, runs: int, memory: float, cores: int = 1) -> Tiling:
    """For `runs` runs of this size on one device, which has this `memory` and, if a CPU, these `cores`.

    Each width is compiled apart, so there are few. The runs are the same at any width.
    """
    group, room = group_size(platform), int(memory / (COPIES * run_bytes))
    if room < (1 if platform == "cpu" else group):
        raise ValueError(
            f"one run's state and results take {run_bytes / 2**20:,.1f} MiB, which is too much for a device "
            f"with {memory / 2**30:,.1f} GiB; make the agent's or the environment's state smaller"
        )
    return (_on_a_cpu if platform == "cpu" else _on_a_card)(group, room, run_bytes, runs, cores)


def _on_a_cpu(group: int, room: int, run_bytes: int, runs: int, cores: int) -> Tiling:
    width = min(_CPU_LANES, 2 ** (_CPU_BYTES // run_bytes).bit_length() // 2)
    if width < group or room < width:  # The runs are large, so a few of them go one at a time.
        width = group = group if 4 * runs >= group and room >= group else 1
    threads = min(cores, room // width)
    # Tiles of one size, a whole number of them for each thread, so that all finish together.
    each = math.ceil(runs / threads)
    return Tiling(width, group * math.ceil(each / math.ceil(each / width) / group), threads)


def _on_a_card(group: int, room: int, run_bytes: int, runs: int, cores: int) -> Tiling:
    threads = 2 if room >= 2 * _FULL_CARD else 1  # While one stores its results, the other's tile runs.
    most, width = min(_CARD_LANES, room // threads // group * group), group
    while width < min(runs, most):
        width = min(4 * width, most)
    return Tiling(width, min(width, runs), threads)
