"""What depends on what in a graph, which decides where a node is written, and whether as a vector."""

from collections.abc import Iterable, Sequence

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.graph import Node
from bib_jax.backends.kernel.loops import carried_by

_WORTH_STARTING = 10
"""The fewest operations in a value that gets a head start."""


def outside(roots: Iterable[Node], free: frozenset[Node]) -> list[Node]:
    """The largest nodes under the roots that depend on these variables alone."""
    return [
        one for one in graph.walk(roots, lambda one: () if one.free <= free else one.args) if one.free <= free
    ]


def invariants(region: Node) -> list[Node]:
    """What a loop can compute before it starts."""
    return outside(region.args, region.free)


def head_starts(loop: Node, varying: set[Node]) -> list[Node]:
    """The costly values that every pass of a loop needs, and that wait for nothing but its counters.

    First come those that all runs share, such as log t, and then each run's own integers, such as its random
    bits. If a pass starts with them, a processor works on them while the last pass is still finishing. Each
    run's floats are left in place, which was faster with few arms.
    """
    carried = carried_by(loop)
    counters = {each.buffer for each in carried} - varying
    known, roots = loop.free | counters, [each.value for each in carried]
    own = varying_nodes(graph.walk(roots, lambda one: one.args), varying)

    def is_ready(one: Node) -> bool:
        return one.free <= known and not (one in own and one.dtype.kind == "f")

    def needs(one: Node) -> Sequence[Node]:
        if is_ready(one):
            return ()
        return one.args[:1] if one.op == "when" else () if one.binds else one.args

    ready = [one for one in graph.walk(roots, needs) if is_ready(one) and not (one.size or one.binds)]
    costly = [one for one in ready if len(graph.depending([one], counters)) >= _WORTH_STARTING]
    return sorted(costly, key=own.__contains__)


def varying_nodes(nodes: Sequence[Node], buffers: set[Node]) -> set[Node]:
    """Those of the nodes that may differ between runs, if these buffers do. Operands must come first."""
    varying = set(buffers)
    for one in nodes:
        sources = [one.args[0].binds[one.detail]] if one.op == "result" else one.args
        if one.op not in ("least", "most") and not varying.isdisjoint(sources):
            varying.add(one)
    return varying


def varying_buffers(nodes: Sequence[Node], inputs: Iterable[Node]) -> set[Node]:
    """The inputs, and the buffers of loops and branches that they reach."""
    feeds: list[Sequence[Node]] = [each for one in nodes if one.op == "loop" for each in carried_by(one)]
    for one in (one for one in nodes if one.op == "when"):
        feeds += [one.args[start : start + 2] for start in range(one.detail, len(one.args), 2)]
    buffers = set(inputs)
    while True:
        varying = varying_nodes(nodes, buffers)
        reached = {buffer for buffer, *sources in feeds if not varying.isdisjoint(sources)}
        if reached <= buffers:
            return buffers
        buffers |= reached
