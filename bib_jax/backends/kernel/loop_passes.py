"""The passes that rewrite a `Loop`. Each returns a faster one with the same results, or None."""

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.arrays import Array, concatenate, within
from bib_jax.backends.kernel.graph import BOOL, Node, constant, rewritten
from bib_jax.backends.kernel.passes import compiler_pass
from bib_jax.backends.kernel.regions import Carried, Loop

_WORTH_CACHING = 6
FEW = 8
"""Elements are worth storing one by one if their array has this many times as many."""


@compiler_pass
def drop_twin_counters(loop: Loop) -> Loop | None:
    """Do not carry an array of integers that the loop never reads, and that grows just as another does."""

    def is_read(one: Carried) -> bool:
        others = (other.value for other in loop.carried if other is not one)
        return any(one.buffer in root.free for root in [loop.going, *others])

    kept: dict[tuple[Node, int], Carried] = {}
    twins: dict[Node, Node] = {}
    for one in sorted(loop.carried, key=is_read, reverse=True):
        new = one.value_if(loop.going)
        if new.op == "add" and new.dtype.kind == "i" and new["left"] is one.old:
            twin = kept.setdefault((new["right"], one.buffer.size), one)
            if twin is not one and not is_read(one):
                twins[one.old] = one.first + (twin.old - twin.first)
    carried = [one for one in loop.carried if one.old not in twins]
    return Loop(loop.going, carried, [twins.get(one, one) for one in loop.results]) if twins else None


@compiler_pass
def store_in_place(loop: Loop) -> Loop | None:
    """Where an iteration changes one element of an array, store only that element."""
    carried = [_at_one_place(one, one.old) for one in loop.carried]
    return loop._replace(carried=carried) if carried != loop.carried else None


@compiler_pass
def cache_costly_elements(loop: Loop) -> Loop | None:
    """Also carry costly elementwise functions of the arrays that are stored in place.

    So a loop that reads 1/√counts, and adds to one count in each iteration, takes one root each time and not
    one for each element. The cached values are exactly those that the loop would compute.
    """
    bound = frozenset(one.buffer for one in loop.carried)
    sources = {one.old: one for one in loop.carried if not one.is_dense}
    at_first = {old: one.first for old, one in sources.items()}
    afterwards = {old: one.new for old, one in sources.items()}
    carried, changes = list(loop.carried), dict[Node, Node]()
    for element, position in _elementwise_in([loop.going, *(one.value for one in carried)], sources, bound):
        if bound.isdisjoint(element.free):
            changes[element] = Array(element, (position.detail,)).stored().element
            continue
        first, value = (rewritten([element], values, [position])[0] for values in (at_first, afterwards))
        buffer = graph.variable(element.dtype, position.detail)
        if not (cache := _at_one_place(Carried(buffer, first, position, value), element)).is_dense:
            carried.append(cache)
            changes[element] = cache.old
    roots = [loop.going, *(one.place for one in carried), *(one.value for one in carried)]
    new = dict(zip(roots, rewritten(roots, changes, bound), strict=True))
    carried = [one._replace(place=new[one.place], value=new[one.value]) for one in carried]
    return Loop(new[loop.going], carried, loop.results) if changes else None


@compiler_pass
def store_few_in_place(loop: Loop) -> Loop | None:
    """Where an iteration changes a few elements of a long array, such as a row, store only those."""
    carried = [_at_few_places(one) if one.is_dense else one for one in loop.carried]
    return loop._replace(carried=carried) if carried != loop.carried else None


LOOP_PASSES = [drop_twin_counters, store_in_place, cache_costly_elements, store_few_in_place]
"""In the order in which they run."""


def only_change(new: Node, old: Node, position: Node) -> Node | None:
    """The one position at which two arrays may differ, if `new` shows it by a test `position == ...`."""
    for test, places in _tests_of(position, new).items():
        if places.size == 1 and rewritten([new], {test: constant(False, BOOL)}, [position]) == [old]:
            return places.element
    return None


def _tests_of(position: Node, element: Node) -> dict[Node, Array]:
    """The tests in an element that hold at one position or in one range, each with those positions."""
    tests = {}
    for test in graph.depending([element], [position]):
        if test.op == "eq" and position in test.args:
            start, count = test["right" if test["left"] is position else "left"], 1
        elif test.op == "lt" and test["right"].op == "constant" and test["left"].op == "bitcast":
            offset, count = test["left"]["value"], test["right"].value
            start = offset["right"] if offset.op == "sub" else position
            if start.dtype != position.dtype or test is not within(position - start, count):
                continue
        else:
            continue
        if position not in start.free:
            tests[test] = Array(start + graph.index(int(count)), (int(count),))
    return tests


def _at_few_places(one: Carried) -> Carried:
    tests = _tests_of(one.place, one.value)
    count, never = sum(places.size for places in tests.values()), dict.fromkeys(tests, constant(False, BOOL))
    if not 1 < count <= one.buffer.size // FEW or rewritten([one.value], never, [one.place]) != [one.old]:
        return one
    places = concatenate((count,), *tests.values(), dimension=0)
    values = Array(Array(one.value, (one.buffer.size,)).at(places.element), (count,))
    return one._replace(place=places.copy(), value=values.copy())


def _at_one_place(one: Carried, old: Node) -> Carried:
    """The same update as a store of one element, if it is only that."""
    if one.buffer.size == 1 or (place := only_change(one.value, old, one.place)) is None:
        return one
    return one._replace(place=place, value=rewritten([one.value], {one.place: place})[0])


def _elementwise_in(
    roots: list[Node], sources: dict[Node, Carried], bound: frozenset[Node]
) -> list[tuple[Node, Node]]:
    """The largest costly arrays whose elements depend on `sources` and on nothing else that the loop changes,
    each with its position variable."""
    outside = frozenset().union(*(root.free for root in roots)) - bound
    local: dict[Node, bool] = {}
    largest: dict[Node, None] = {}
    for one in graph.depending(roots, bound):
        steady = [arg for arg in one.args if all(free in outside or free.op == "index" for free in arg.free)]
        usable = [arg for arg in one.args if local.get(arg) or arg in steady]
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
