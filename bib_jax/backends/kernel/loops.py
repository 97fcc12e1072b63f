"""Loops, branches and reductions as nodes.

The runs of a group share one instruction stream. So a loop goes on until the last of them is done, and a
branch is skipped only if none of them takes it. The others' results are discarded, as under `vmap`.
"""

import math
from collections.abc import Callable, Sequence

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.arrays import Array, coordinates_of, flat_position, within
from bib_jax.backends.kernel.graph import BOOL, Node, equal, rewritten, select
from bib_jax.backends.kernel.loop_passes import FEW, LOOP_PASSES, only_change
from bib_jax.backends.kernel.passes import compiler_pass
from bib_jax.backends.kernel.regions import Carried, Loop


def while_loop(
    test: Callable[[list[Array]], Node], body: Callable[[list[Array]], list[Array]], first: Sequence[Array]
) -> list[Array]:
    buffers = [graph.variable(one.element.dtype, max(one.size, 1)) for one in first]
    state = [Array.of(buffer, one.shape) for buffer, one in zip(buffers, first, strict=True)]
    going, carried, unchanged = test(state), [], {}
    for buffer, start, old, new in zip(buffers, first, state, body(state), strict=True):
        if new.element is old.element or not old.size:
            unchanged[old.element] = start.element if old.size <= 1 else start.stored().element
            unchanged[buffer] = start.buffer() if old.size else buffer
        else:
            carried.append(
                Carried(buffer, start.element, old.position, select(going, new.element, old.element))
            )
    going, *values = rewritten([going, *(one.value for one in carried)], unchanged, buffers)
    carried = [one._replace(value=value) for one, value in zip(carried, values, strict=True)]

    results = [
        (start if buffer in unchanged else old).element
        for buffer, start, old in zip(buffers, first, state, strict=True)
    ]
    loop = Loop(going, carried, results)
    for improve in LOOP_PASSES:
        loop = improve(loop) or loop

    bound = [one.buffer for one in loop.carried]
    fields = (field for one in loop.carried for field in _safe_in_place(one, bound))
    region = graph.node(
        "loop", BOOL, loop.going, *fields, binds=bound + [one.position for one in loop.carried]
    )
    results = rewritten(loop.results, {buffer: _result(region, buffer) for buffer in bound})
    return [Array(element, start.shape) for element, start in zip(results, first, strict=True)]


def _result(region: Node, buffer: Node) -> Node:
    return graph.node("result", buffer.dtype, region, detail=region.binds.index(buffer), size=buffer.size)


def _safe_in_place(one: Carried, bound: Sequence[Node]) -> Carried:
    """Buffers of one size are overwritten together, an element at a time. So an update that reads any other
    element of the state has to be computed apart first. An inner loop's results may share that memory."""

    def is_state(buffer: Node) -> bool:
        return buffer in bound or (buffer.op == "result" and buffer["region"].op == "loop")

    for read in graph.depending([one.value], [one.place]) if one.is_dense else ():
        stale = read.op == "load" and is_state(read["buffer"])
        if stale and (read["position"] is not one.place or read["buffer"].size != one.buffer.size):
            return one._replace(value=graph.load(Array(one.value, (one.buffer.size,)).copy(), one.place))
    return one


def guarded(taken: Node, operands: Sequence[Array], values: Sequence[Array]) -> list[Array]:
    """`values`, which are computed from `operands` only if `taken` holds in some run. Else they are junk."""
    for at, value in enumerate(values):
        if change := guard_only_the_change(value, operands):
            old, place, new = change
            *results, place, new = guarded(
                taken, operands, [*values[:at], old, *values[at + 1 :], place, new]
            )
            element = select(equal(old.position, place.element), new.element, old.element)
            return [*results[:at], Array(element, value.shape), *results[at + 1 :]]
    given = {one.element for one in operands}
    made = {
        place: graph.variable(one.element.dtype, one.size)
        for place, one in enumerate(values)
        if one.size and one.element.op != "constant" and one.element not in given
    }
    before = [taken]
    for one in operands:
        inner = graph.depending([one.element], [one.position])
        before += [arg for node in inner for arg in node.args if one.position not in arg.free]
        before += [] if inner else [one.element]
    fields = (field for place, buffer in made.items() for field in (buffer, values[place].element))
    binds = [*made.values(), *(values[place].position for place in made)]
    region = graph.node("when", BOOL, *before, *fields, detail=len(before), binds=binds)
    return [
        Array.of(_result(region, made[place]), one.shape) if place in made else one
        for place, one in enumerate(values)
    ]


@compiler_pass
def guard_only_the_change(value: Array, operands: Sequence[Array]) -> tuple[Array, Array, Array] | None:
    """For a long operand of which a branch changes one element: that operand, the place, and the element."""
    for old in operands if value.size > 2 * FEW else ():
        place = only_change(value.element, old.element, old.position) if old.shape == value.shape else None
        if place is not None:
            return old, Array(place), Array(value.at(place))
    return None


@compiler_pass
def read_only_term(term: Node, neutral: Node, position: Node, count: int) -> Node | None:
    """A reduction in which all terms but one are `neutral`, as in `value_at`, is just that term."""
    if (place := only_change(term, neutral, position)) is None:
        return None
    return select(within(place, count), rewritten([term], {position: place})[0], neutral)


def fold(
    xs: Sequence[Array],
    axes: Sequence[int],
    initial: Sequence[Node],
    combine: Callable[..., Sequence[Node]],
    neutral: bool = False,
) -> list[Array]:
    """Reduce some axes of arrays of one shape. `combine(*firsts, *seconds)` has a result for each array.

    `neutral` says that combining with the `initial` values changes nothing, as adding 0 does.
    """
    whole = xs[0].shape
    lengths, shape = (
        tuple(length for axis, length in enumerate(whole) if (axis in axes) == side) for side in (1, 0)
    )
    count = math.prod(lengths)
    if count <= 1:
        totals = combine(*initial, *(x.element for x in xs)) if count else initial
        return [Array(total, shape) for total in totals]
    if count == xs[0].size:
        position, terms = xs[0].position, [x.element for x in xs]
    else:
        position = graph.counter(count)
        inner = iter(coordinates_of(position, lengths))
        outer = iter(coordinates_of(graph.index(math.prod(shape)), shape))
        source = [next(inner if axis in axes else outer) for axis in range(len(whole))]
        terms = [x.at(flat_position(source, whole)) for x in xs]

    if neutral and (total := read_only_term(terms[0], initial[0], position, count)) is not None:
        return [Array(total, shape)]
    return [Array(total, shape).stored() for total in totals_over(position, terms, initial, combine)]


def totals_over(
    position: Node, terms: Sequence[Node], initial: Sequence[Node], combine: Callable[..., Sequence[Node]]
) -> list[Node]:
    """Each of the terms, combined over all the values of `position`, in one loop."""
    firsts, seconds = ([graph.variable(one.dtype) for one in initial] for _ in range(2))
    args = position, *terms, *initial, *firsts, *seconds, *combine(*firsts, *seconds)
    region = graph.node("fold", BOOL, *args, detail=position.limit, binds=(position, *firsts, *seconds))
    return [graph.node("total", one.dtype, region, detail=at) for at, one in enumerate(initial)]
