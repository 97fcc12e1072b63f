"""What depends on what in a graph, which decides where a node is written, and whether as a vector."""

from collections.abc import Iterable, Sequence

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.graph import Node
from bib_jax.backends.kernel.loops import carried_by

_WORTH_STARTING = 50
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

    Noise is one. If a pass starts with it, a processor works on it while the last pass is still finishing.
    """
    carried = carried_by(loop)
    counters = {each.buffer for each in carried} - varying
    known = loop.free | counters

    def needs(one: Node) -> Sequence[Node]:
        if one.free <= known:
            return ()
        return one.args[:1] if one.op == "when" else () if one.binds else one.args

    return [
        one
        for one in graph.walk([each.value for each in carried], needs)
        if one.free <= known
        and not (one.size or one.binds)
        and len(graph.depending([one], counters)) >= _WORTH_STARTING
    ]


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
