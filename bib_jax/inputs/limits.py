"""The sizes beyond which input is refused at once."""

import contextlib
import math
import os
from pathlib import Path

MAX_ARMS = 10_000
MAX_HORIZON = 10**12
MAX_RETRAININGS = 1_000
MAX_RUNS = 10**9
MAX_SWEEP_RUNS = 10**11
MAX_CHECKPOINTS = 10_000
MAX_GRID_POINTS = 100_000
MAX_TABLE_CELLS = 10**8
MAX_FEATURES = 10_000
MAX_FEATURE_CELLS = 10**9
MAX_RESULT_BYTES = 8 * 2**30
MAX_FILE_BYTES = 256 * 2**20
MAX_MAGNITUDE = 1e12
"""Of a mean, a deviation or an increment: squares of these still fit in float32."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def allowed_bytes() -> float:
    """`MAX_RESULT_BYTES`, or less if the machine, its container or `ulimit` allows less."""
    sizes: list[float] = [MAX_RESULT_BYTES]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    if os.name == "posix":
        import resource

        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
            cap = resource.getrlimit(kind)[0]
            sizes.append(math.inf if cap == resource.RLIM_INFINITY else cap)
    return min(sizes)
