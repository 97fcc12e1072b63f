"""How many runs a device takes at a time, from their size, their number and its memory."""

import math
from typing import NamedTuple

from bib_jax.backends.kernel.call import group_size

COPIES = 4
"""A run is held this many times: as input, as output, and twice over among the results in float64."""
_CPU_LANES, _CPU_BYTES = 2**10, 2**22
"""The most in a CPU's tile. Within both, lanes that are not needed cost next to nothing."""
_CARD_LANES = 2**18
_FULL_CARD = 264 * 64
"""Two blocks for each of an H100's multiprocessors."""


class Footprint(NamedTuple):
    """In bytes: one `run`'s numbers, state and results, its `scratch`, and the tables that are `shared`."""

    run: int
    scratch: int = 0
    shared: int = 0

    @property
    def lane(self) -> int:
        """The most that a lane of a tile needs at one time. Its working memory is at least a copy."""
        return COPIES * self.run + max(self.scratch, self.run)


class Tiling(NamedTuple):
    """Each of some `threads` gives every device a tile of `width` lanes, of which `runs` are wanted."""

    width: int
    runs: int
    threads: int

    def halved(self, platform: str) -> "Tiling | None":
        """With half of the lanes, or None if that would be less than a group."""
        group = group_size(platform)
        width = self.width // 2 // group * group
        return Tiling(width, min(width, self.runs), self.threads) if width else None


def tiling(platform: str, footprint: Footprint, runs: int, memory: float, cores: int = 1) -> Tiling:
    """For `runs` runs of this size on one device, which has this `memory` and, if a CPU, these `cores`.

    Each width is compiled apart, so there are few. The runs are the same at any width.
    """
    tables = 0 if platform == "cpu" else footprint.shared  # A CPU's limit is for what grows with the runs.
    if tables >= memory:
        raise ValueError(
            f"the tables would take {tables / 2**30:,.1f} GiB on a device with {memory / 2**30:,.1f} GiB; "
            "use fewer rows or columns"
        )
    group, room = group_size(platform), int((memory - tables) / footprint.lane)
    if room < (1 if platform == "cpu" else group):
        size = (footprint.run + footprint.scratch) / 2**20
        raise ValueError(
            f"one run's state and results take {size:,.1f} MiB, which is too much for a device "
            f"with {memory / 2**30:,.1f} GiB; make the agent's or the environment's state smaller"
        )
    if platform == "cpu":
        return _on_a_cpu(group, room, footprint.run, runs, cores)
    return _on_a_card(group, room, runs)


def _on_a_cpu(group: int, room: int, run_bytes: int, runs: int, cores: int) -> Tiling:
    width = min(_CPU_LANES, 2 ** (_CPU_BYTES // run_bytes).bit_length() // 2)
    if width < group or room < width:  # The runs are large, so a few of them go one at a time.
        width = group = group if 4 * runs >= group and room >= group else 1
    threads = min(cores, room // width)
    # Tiles of one size, a whole number of them for each thread, so that all finish together.
    each = math.ceil(runs / threads)
    return Tiling(width, group * math.ceil(each / math.ceil(each / width) / group), threads)


def _on_a_card(group: int, room: int, runs: int) -> Tiling:
    threads = 2 if room >= 2 * _FULL_CARD else 1  # While one stores its results, the other's tile runs.
    most, width = min(_CARD_LANES, room // threads // group * group), group
    while width < min(runs, most):
        width = min(4 * width, most)
    return Tiling(width, min(width, runs), threads)
