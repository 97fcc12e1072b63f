"""What depends on what in a graph, which decides where a node is written, and whether as a vector."""

from collections.abc import Callable, Iterable, Sequence

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.graph import Node
from bib_jax.backends.kernel.passes import compiler_pass
from bib_jax.backends.kernel.regions import Branch, Carried, Loop

_WORTH_PREPARING = 10
"""The fewest operations in a value that is computed an iteration ahead."""


def outside(roots: Iterable[Node], free: frozenset[Node]) -> list[Node]:
    """The largest nodes under the roots that depend on these variables alone."""
    return [
        one for one in graph.walk(roots, lambda one: () if one.free <= free else one.args) if one.free <= free
    ]


def invariants(region: Node) -> list[Node]:
    """What a loop can compute before it starts."""
    return outside(region.args, region.free)


@compiler_pass
def prepare_ahead(loop: Node, varying: set[Node]) -> list[dict[Node, Node]] | None:
    """The costly values that each iteration needs, and that depend on nothing but the loop's shared counters.

    Each is given with its value in the next iteration, which the present one can compute. Noise is such a
    value. The second stage has the whole numbers that the first one needs, such as the noise's bits.
    """
    going, carried, _ = Loop.of(loop)
    steps = {
        each.old: each.value_if(going)
        for each in carried
        if each.buffer.size == 1
        and each.buffer not in varying
        and each.value_if(going).free <= loop.free | {each.buffer}
    }
    counters = {old["buffer"] for old in steps}
    known = loop.free | counters

    def stage(roots: Iterable[Node], is_ready: Callable[[Node], bool]) -> dict[Node, Node]:
        def needs(one: Node) -> Sequence[Node]:
            if is_ready(one) or one.op == "loop":
                return ()
            return [one["taken"]] if one.op == "when" else one.args

        def is_worth_it(one: Node) -> bool:
            work = graph.depending([one], counters)
            # An inner loop might never end in the iteration after the last.
            return len(work) >= _WORTH_PREPARING and all(part.op != "loop" for part in work)

        ready = [one for one in graph.walk(roots, needs) if is_ready(one) and not (one.size or one.binds)]
        early = list(filter(is_worth_it, ready))
        return dict(zip(early, graph.rewritten(early, steps, counters), strict=True))

    first = stage([each.value for each in carried], lambda one: one.free <= known)
    floating: set[Node] = set()
    for one in graph.depending(first.values(), counters):
        if one.dtype.kind == "f" or not floating.isdisjoint(one.args):
            floating.add(one)

    def is_word(one: Node) -> bool:
        # Not a piece of one, such as its shift: to carry the pieces would take more registers.
        sources = sum(not counters.isdisjoint(arg.free) for arg in one.args)
        return one.free <= known and one not in floating and sources > 1

    return [first, stage(filter(floating.__contains__, first.values()), is_word)] if first else None


@compiler_pass
def skip_idle_stores(each: Carried, going: Node) -> Node | None:
    """For an array that only one branch changes, whether that was taken. If not, nothing need be stored."""
    new = each.value_if(going)
    if (
        each.buffer.size == 1
        or not each.is_dense
        or new.op != "select"
        or each.place in new["condition"].free
    ):
        return None
    taken, chosen, otherwise = new.args
    for flag, made, kept in [(taken, chosen, otherwise), (~taken, otherwise, chosen)]:
        if kept is each.old and made.op == "load" and made["position"] is each.place:
            source = made["buffer"]
            return flag if source.op == "result" and source["region"].op == "when" else None
    return None


def varying_nodes(nodes: Sequence[Node], buffers: set[Node]) -> set[Node]:
    """Those of the nodes that may differ between runs, if these buffers do. Operands must come first."""
    varying = set(buffers)
    for one in nodes:
        sources = [one["region"].binds[one.detail]] if one.op == "result" else one.args
        if one.op not in ("least", "most") and not varying.isdisjoint(sources):
            varying.add(one)
    return varying


def varying_buffers(nodes: Sequence[Node], inputs: Iterable[Node]) -> set[Node]:
    """The inputs, and the buffers of loops and branches that they reach."""
    feeds: list[Sequence[Node]] = [each for one in nodes if one.op == "loop" for each in Loop.of(one).carried]
    for branch in (Branch.of(one) for one in nodes if one.op == "when"):
        feeds += zip(branch.buffers, branch.elements, strict=True)
    buffers = set(inputs)
    while True:
        varying = varying_nodes(nodes, buffers)
        reached = {buffer for buffer, *sources in feeds if not varying.isdisjoint(sources)}
        if reached <= buffers:
            return buffers
        buffers |= reached
