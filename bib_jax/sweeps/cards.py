"""Sharing out a machine's NVIDIA cards among its Dask workers.

Left alone, JAX in each worker would reserve three quarters of every card that it can see.
"""

import collections
import os
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

_VISIBLE, _SHARE = "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_JAX_SHARE = 0.75


class Process(NamedTuple):
    """A worker's process, and the cards that it can see."""

    host: str
    id: int
    cards: tuple[str, ...]

    @classmethod
    def here(cls) -> Self:
        """This one. Asking JAX for the cards would make it take them."""
        every_card = ",".join(map(str, range(len(list(Path("/dev").glob("nvidia[0-9]*"))))))
        cards = filter(None, os.environ.get(_VISIBLE, every_card).split(","))
        return cls(socket.gethostname(), os.getpid(), tuple(sorted(cards)))


def shared_out(processes: Iterable[Process]) -> dict[Process, dict[str, str]]:
    """The variables to set in each process that sees the same cards as another."""
    rivals = collections.defaultdict(list)
    for process in sorted(set(processes)):
        rivals[process.host, process.cards].append(process)
    variables = {}
    for (_, cards), group in rivals.items():
        if not cards or len(group) == 1:
            continue
        for place, process in enumerate(group):
            first = place % len(cards)
            variables[process] = {_VISIBLE: ",".join(cards[first :: len(group)])}
            if (on_its_card := len(group[first :: len(cards)])) > 1:
                variables[process][_SHARE] = f"{_JAX_SHARE / on_its_card:.3f}"
    return variables


def take_share(variables: dict[Process, dict[str, str]]) -> None:
    """Set this process's variables. A share of memory that the user has chosen stays."""
    own = dict(variables.get(Process.here(), {}))
    if os.environ.keys() & {_SHARE, "XLA_CLIENT_MEM_FRACTION"}:
        own.pop(_SHARE, None)
    os.environ.update(own)
