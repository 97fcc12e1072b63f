"""Loops, branches and reductions as nodes.

The runs of a group share one instruction stream. So a loop goes on until the last of them is done, and a
branch is skipped only if none of them takes it. The others' results are discarded, as under `vmap`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.arrays import Array, coordinates_of, flat_position, within
from bib_jax.backends.kernel.graph import BOOL, INDEX, Node, constant, rewritten, select

_WORTH_CACHING = 6


class Carried(NamedTuple):
    """A buffer of a loop. It starts as `first`, and after each pass `value` is stored at `place`.

    That is either one position, which may be out of range, or `graph.index(size)` for all of them.
    """

    buffer: Node
    first: Node
    place: Node
    value: Node

    @property
    def is_dense(self) -> bool:
        return self.place is graph.index(self.buffer.size)

    def value_if(self, going: Node) -> Node:
        """`value`, for a run that passed the loop's test."""
        return self.value.args[1] if self.value.op == "select" and self.value.args[0] is going else self.value

    def branch(self, going: Node) -> Node | None:
        """Whether the branch was taken, for an array that nothing but one branch changes."""
        new = self.value_if(going)
        if self.buffer.size == 1 or not self.is_dense or new.op != "select" or self.place in new.args[0].free:
            return None
        (taken, *choices), old = new.args, graph.load(self.buffer, self.place)
        for flag, made, kept in [(taken, *choices), (~taken, *choices[::-1])]:
            if kept is old and made.op == "load" and made.args[1] is self.place:
                source = made.args[0]
                return flag if source.op == "result" and source.args[0].op == "when" else None
        return None


def carried_by(loop: Node) -> list[Carried]:
    """A loop's operands are its test, and then the fields of each buffer."""
    return [Carried(*loop.args[start : start + 4]) for start in range(1, len(loop.args), 4)]


def while_loop(
    test: Callable[[list[Array]], Node], body: Callable[[list[Array]], list[Array]], first: Sequence[Array]
) -> list[Array]:
    buffers = [graph.variable(one.element.dtype, max(one.size, 1)) for one in first]
    state = [Array.of(buffer, one.shape) for buffer, one in zip(buffers, first, strict=True)]
    going, carried, unchanged, results = test(state), [], {}, list(first)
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

    twins = _twin_counters(going, carried)
    going, carried = _with_caches(going, [one for one in carried if one.buffer not in twins])
    bound = [one.buffer for one in carried]
    fields = (field for one in carried for field in _safe_in_place(one, bound))
    positions = [graph.index(buffer.size) for buffer in bound]
    loop = graph.node("loop", BOOL, going, *fields, binds=bound + positions)
    for place, buffer in enumerate(buffers):
        if buffer in twins:
            twin, shape = twins[buffer], first[place].shape
            counted = Array.of(_result(loop, twin.buffer), shape).element - twin.first
            results[place] = Array(first[place].element + counted, shape)
        elif buffer not in unchanged:
            results[place] = Array.of(_result(loop, buffer), first[place].shape)
    return results


def _twin_counters(going: Node, carried: list[Carried]) -> dict[Node, Carried]:
    """The arrays of integers that a loop never reads, and that grow just as another does.

    Each is given with that other. The loop need not carry them.
    """

    def is_read(one: Carried) -> bool:
        return any(
            one.buffer in root.free
            for root in [going, *(other.value for other in carried if other is not one)]
        )

    kept: dict[tuple[Node, int], Carried] = {}
    twins: dict[Node, Carried] = {}
    for one in sorted(carried, key=is_read, reverse=True):
        new = one.value_if(going)
        grows = new.op == "add" and new.dtype.kind == "i" and new.args[0] is graph.load(one.buffer, one.place)
        if grows:
            twin = kept.setdefault((new.args[1], one.buffer.size), one)
            twins |= {one.buffer: twin} if twin is not one and not is_read(one) else {}
    return twins


def _result(region: Node, buffer: Node) -> Node:
    return graph.node("result", buffer.dtype, region, detail=region.binds.index(buffer), size=buffer.size)


def _only_change(new: Node, old: Node, position: Node) -> Node | None:
    """The one position at which two arrays may differ, if `new` shows it by a test `position == ...`."""
    for test in graph.depending([new], [position]):
        if test.op == "eq" and any(arg is position for arg in test.args):
            place = test.args[test.args[0] is position]
            if (
                position not in place.free
                and rewritten([new], {test: constant(False, BOOL)}, [position])[0] is old
            ):
                return place
    return None


def _at_one_place(one: Carried, old: Node) -> Carried:
    """The same update as a store of one element, if it is only that."""
    place = _only_change(one.value, old, one.place) if one.buffer.size > 1 else None
    return (
        one
        if place is None
        else one._replace(place=place, value=rewritten([one.value], {one.place: place})[0])
    )


def _with_caches(going: Node, carried: list[Carried]) -> tuple[Node, list[Carried]]:
    """Carry costly elementwise functions of the state too, where a pass changes one element of them.

    So a loop that reads 1/√counts, and adds to one count in each pass, takes one root a pass, not one for
    each element. The cached values are exactly those that the loop would compute.
    """
    bound = frozenset(one.buffer for one in carried)
    olds = [graph.load(one.buffer, one.place) for one in carried]
    sparse = [_at_one_place(one, old) for one, old in zip(carried, olds, strict=True)]
    sources = {old: one for old, one, new in zip(olds, carried, sparse, strict=True) if new is not one}

    caches: list[Carried] = []
    changes: dict[Node, Node] = {}
    for element, position in _elementwise_in([going, *(one.value for one in carried)], sources, bound):
        if bound.isdisjoint(element.free):
            changes[element] = Array(element, (position.detail,)).stored().element
            continue
        first, value = (
            rewritten([element], {old: getattr(one, field) for old, one in sources.items()}, [position])[0]
            for field in ("first", "value")
        )
        cache = _at_one_place(
            Carried(graph.variable(element.dtype, position.detail), first, position, value), element
        )
        if not cache.is_dense:
            caches.append(cache)
            changes[element] = graph.load(cache.buffer, position)

    carried = sparse + caches
    going, *fields = rewritten([going, *(field for one in carried for field in one[2:])], changes, bound)
    pairs = zip(carried, fields[::2], fields[1::2], strict=True)
    return going, [one._replace(place=place, value=value) for one, place, value in pairs]


def _elementwise_in(
    roots: list[Node], sources: dict[Node, Carried], bound: frozenset[Node]
) -> list[tuple[Node, Node]]:
    """The largest costly arrays whose elements depend on `sources` and on nothing else that a pass changes,
    each with its position variable."""
    outside = frozenset().union(*(root.free for root in roots)) - bound
    local: dict[Node, bool] = {}
    largest: dict[Node, None] = {}
    for one in graph.depending(roots, bound):
        steady = [arg for arg in one.args if all(free in outside or free.op == "index" for free in arg.free)]
        usable = [arg for arg in one.args if local.get(arg) or any(arg is other for other in steady)]
        plain = bool(one.args) and not (one.binds or one.size)
        local[one] = one in sources or (plain and len(usable) == len(one.args))
        if not local[one]:
            largest |= dict.fromkeys(usable)
    found = [(one, [free for free in one.free if free.op == "index"]) for one in largest]
    costly = {one: at[0] for one, at in found if len(at) == 1 and graph.cost(one, at[0]) >= _WORTH_CACHING}
    # A test of a cached element is cheaper to repeat than to carry.
    return [
        (one, position)
        for one, position in costly.items()
        if one.dtype != BOOL or costly.keys().isdisjoint(graph.depending(one.args, [position]))
    ]


def _safe_in_place(one: Carried, bound: Sequence[Node]) -> Carried:
    """Buffers of one size are overwritten together, an element at a time. So an update that reads any other
    element of the state has to be computed apart first."""
    for read in graph.depending([one.value], [one.place]) if one.is_dense else ():
        stale = read.op == "load" and any(read.args[0] is buffer for buffer in bound)
        if stale and (read.args[1] is not one.place or read.args[0].size != one.buffer.size):
            return one._replace(value=graph.load(Array(one.value, (one.buffer.size,)).copy(), one.place))
    return one


def guarded(taken: Node, operands: Sequence[Array], values: Sequence[Array]) -> list[Array]:
    """`values`, which are computed from `operands` only if `taken` holds in some run. Else they are junk."""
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


class Fold(NamedTuple):
    """The operands of a reduction of several arrays at once, with an entry for each. `combined` is in terms
    of the variables `firsts` and `seconds`."""

    terms: Sequence[Node]
    initial: Sequence[Node]
    firsts: Sequence[Node]
    seconds: Sequence[Node]
    combined: Sequence[Node]

    @classmethod
    def of(cls, region: Node) -> "Fold":
        """A fold's operands are its position, and then these fields."""
        count = len(region.args) // len(cls._fields)
        return cls(*(region.args[start : start + count] for start in range(1, len(region.args), count)))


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
        position = graph.variable(INDEX)
        inner, outer = (
            iter(coordinates_of(position, lengths)),
            iter(coordinates_of(graph.index(math.prod(shape)), shape)),
        )
        source = [next(inner if axis in axes else outer) for axis in range(len(whole))]
        terms = [x.at(flat_position(source, whole)) for x in xs]

    if neutral and (place := _only_change(terms[0], initial[0], position)) is not None:
        return [
            Array(select(within(place, count), rewritten(terms, {position: place})[0], initial[0]), shape)
        ]
    firsts, seconds = ([graph.variable(one.dtype) for one in initial] for _ in range(2))
    args = position, *terms, *initial, *firsts, *seconds, *combine(*firsts, *seconds)
    region = graph.node("fold", BOOL, *args, detail=count, binds=(position, *firsts, *seconds))
    return [
        Array(graph.node("total", one.dtype, region, detail=at), shape).stored()
        for at, one in enumerate(initial)
    ]
