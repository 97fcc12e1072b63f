"""Writing a graph's nodes, all but its loops.

A node is written where it is first needed, and is known from there to the end of its loop or branch.
A short buffer is a list of values, and a long one is in scratch memory, which the caller provides.
"""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bib_jax.backends.kernel import dependence, graph
from bib_jax.backends.kernel.arrays import Array
from bib_jax.backends.kernel.graph import INDEX, Node, constant, equal, select
from bib_jax.backends.kernel.instructions import Builder, Memory, Value, literal
from bib_jax.backends.kernel.passes import compiler_pass
from bib_jax.backends.kernel.regions import Branch, Fold

FIRST_RUN = Value("%first", np.dtype(np.int64))
_WORTH_KEEPING = 4
"""A loop over a long array stores an element that costs this much, if another loop needs it too."""
_WORTH_UNROLLING = 24
"""A short row is written out if each element costs no more."""


class Expressions:
    """A node whose `op` is, say, "fold" is written by the method `_fold`, and any other by the `Builder`."""

    def __init__(self, roots: list[Node], own: list[Node], lanes: int, sharing: int, short: int) -> None:
        self._short = short
        self.builder, self.scratch, self._sharing = Builder(lanes), 0, sharing
        self._known: collections.ChainMap[Any, Any] = collections.ChainMap()
        self._in_scratch: set[Memory] = set()
        nodes = graph.walk(roots, lambda one: one.args)
        self._readers = collections.defaultdict(list)
        for one in nodes:
            for arg in one.args:
                self._readers[arg].append(one)
        self._varying = dependence.varying_buffers(nodes, own) if lanes > 1 else set()

    def bind(self, buffer: Node, memory: Memory) -> None:
        if memory.size <= self._short:
            self._known[buffer] = [self.builder.load(memory, literal(at, INDEX)) for at in range(memory.size)]
            return
        self._known[buffer] = memory
        if memory.varying:  # A copy has a group's elements next to each other, where the cache can hold them.
            self._known[buffer] = self._table(Array.of(buffer, (buffer.size,)).copy())

    def value(self, root: Node) -> Any:
        """A `Value`, a buffer, or the buffers that a loop or a branch leaves."""

        def needs(one: Node) -> Iterable[Node]:
            if one in self._known or ("kept", one) in self._known:
                return ()
            if one.op == "when":
                return Branch.of(one).needed
            return dependence.invariants(one) if one.binds else one.args

        for one in graph.walk([root], needs):
            if one not in self._known:
                self._known[one] = self._write(one)
        return self._known[root]

    def _write(self, one: Node) -> Any:
        if ("kept", one) in self._known:
            memory, position = self._known["kept", one]
            return self.builder.load(memory, self._known[position])
        if method := getattr(self, f"_{one.op}", None):
            return method(one)
        return self.builder.apply(one.op, *(self._known[arg] for arg in one.args), dtype=one.dtype)

    def _constant(self, one: Node) -> Any:
        if one.size > self._short:
            return self.builder.table(one.value)
        return (
            [literal(value, one.dtype) for value in one.value] if one.size else literal(one.value, one.dtype)
        )

    def _load(self, one: Node) -> Value:
        buffer, place, builder = one["buffer"], one["position"], self.builder
        held, position = self._known[buffer], self._known[place]
        if isinstance(held, Memory) and not position.varying:
            if not (place.limit and place.limit <= held.size):
                return builder.load(held, builder.capped(position, held.size - 1))
            if place.op == "add" and place["right"].op == "constant":  # A row's elements share an address.
                return builder.load(held.after(place["right"].value), self.value(place["left"]))
            return builder.load(held, position)
        if buffer.size > self._short:
            # One loop over the lanes also fetches what will be read at this place from other buffers.
            others = [each for each in self._readers[place] if each.op == "load" and each not in self._known]
            buffers = {each: self._known.get(each["buffer"]) for each in [one, *others]}
            loads = {
                each: memory
                for each, memory in buffers.items()
                if isinstance(memory, Memory) and memory.layout == held.layout
            }
            self._known.update(zip(loads, builder.gather(list(loads.values()), position), strict=True))
            return self._known[one]
        if place.op == "constant":
            return held[np.clip(place.value, 0, len(held) - 1)]
        # Halve the candidates by each bit of the position.
        choices, bit = [graph.load(buffer, constant(at, INDEX)) for at in range(buffer.size)], 1
        while len(choices) > 1:
            pairs = zip(choices[::2], [*choices[1::2], choices[-1]], strict=False)
            choices, bit = [select(equal(place & bit, 0), even, odd) for even, odd in pairs], 2 * bit
        return self.value(choices[0])

    def _table(self, one: Node) -> Any:
        if one.size <= self._short:
            return list(map(self.value, _elements(one["element"], one.size)))
        memory = self._new_buffer(one.dtype, one.size, self._varies(one))
        self.fill([(memory, one["element"])])
        return memory

    def _fold(self, one: Node) -> list[Value]:
        position, fold = one["position"], Fold.of(one)

        def combine(firsts: list[Value], seconds: list[Value]) -> list[Value]:
            with self._scope(dict(zip([*fold.firsts, *fold.seconds], firsts + seconds, strict=True))):
                return list(map(self.value, fold.combined))

        initial = list(map(self.value, fold.initial))
        if one.detail <= self._short:
            places = (constant(at, INDEX) for at in range(one.detail))
            terms = [
                list(map(self.value, graph.rewritten(fold.terms, {position: place}))) for place in places
            ]
            if all(
                term.dtype.kind != "f" for term in fold.terms
            ):  # Integers are quick, so they are combined in a chain.
                return functools.reduce(combine, terms, initial)
            while len(terms) > 1:  # Floats are slower, and a processor works on a tree's branches at once.
                terms = [*map(combine, terms[::2], terms[1::2]), *terms[len(terms) & ~1 :]]
            return combine(initial, terms[0])
        totals = [self.builder.slot(first.dtype, self._varies(one)) for first in initial]
        self._assign(totals, initial)
        # Integers can be combined in any order. From the end, they find in the cache what the last loop left.
        backwards = all(term.dtype.kind != "f" for term in fold.terms)
        with self._each_element(position, one.detail, fold.terms, backwards):
            self._assign(totals, combine(self._read(totals), list(map(self.value, fold.terms))))
        return self._read(totals)

    def _assign(self, slots: list[Value], values: list[Value]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.builder.set(slot, value)

    def _when(self, one: Node) -> list[Any]:
        branch = Branch.of(one)
        buffers = [self._new_state(buffer, seldom_written=buffer.size > 1) for buffer in branch.buffers]
        for slot in (slot for buffer in buffers if not isinstance(buffer, Memory) for slot in buffer):
            self.builder.set(slot, literal(0, slot.dtype))
        with self.builder.only_if(self.builder.any(self.value(one["taken"]))), self._scope({}):
            self.fill(list(zip(buffers, branch.elements, strict=True)))
        return list(map(self._read, buffers))

    def _result(self, one: Node) -> Any:
        return self._known[one["region"]][one.detail]

    _total = _result

    def fill(self, targets: Sequence[tuple[Any, Node]]) -> None:
        """Give each element of some buffers its value. At each position, all reads come before any write."""
        long = collections.defaultdict(list)
        for buffer, element in targets:
            size = buffer.size if isinstance(buffer, Memory) else len(buffer)
            if size > self._short:
                for invariant in dependence.outside([element], element.free - {graph.index(size)}):
                    self.value(invariant)
                if self._known.get(Array(element, (size,)).buffer()) != buffer:  # Or it is there already.
                    long[size].append((buffer, element))
                continue
            for at, value in enumerate([self.value(each) for each in _elements(element, size)]):
                if isinstance(buffer, Memory):
                    self.builder.store(buffer, literal(at, INDEX), value)
                else:
                    self.builder.set(buffer[at], value)
        for size, group in long.items():
            elements = [element for _, element in group]
            if width := self.write_by_rows(graph.index(size), elements):
                self._fill_rows(group, size // width, width)
                continue
            with self._each_element(graph.index(size), size, elements) as position:
                for memory, value in [(memory, self.value(element)) for memory, element in group]:
                    self.builder.store(memory, position, value)

    @compiler_pass
    def write_by_rows(self, position: Node, elements: Sequence[Node]) -> int | None:
        """The width of a matrix whose elements depend on their row or column. A loop over its rows then
        divides no position, and computes once what a row's elements share."""
        nodes = graph.depending(elements, [position])
        splits = (one["right"] for one in nodes if one.op in ("div", "rem") and one["left"] is position)
        width = min((int(one.value) for one in splits if one.op == "constant"), default=0)
        is_small = not any(one.binds and position in one.free and one.op != "fold" for one in nodes)
        is_new = not any(("kept", one) in self._known for one in nodes)
        return (
            width
            if 1 < width < position.detail and not position.detail % width and is_small and is_new
            else None
        )

    def _fill_rows(self, group: list[tuple[Memory, Node]], rows: int, width: int) -> None:
        row, column, position = graph.counter(rows), graph.counter(width), graph.index(rows * width)
        elements = graph.rewritten([element for _, element in group], {position: row * width + column})

        def store(place: Node, values: list[Node], offset: int = 0) -> None:
            for (memory, _), value in zip(group, list(map(self.value, values)), strict=True):
                self.builder.store(memory.after(offset), self.value(place), value)

        with self.builder.counting(rows) as at, self._scope({row: at}):
            if width <= self._short and sum(graph.cost(one, column) for one in elements) <= _WORTH_UNROLLING:
                for offset in range(width):
                    store(row * width, graph.rewritten(elements, {column: constant(offset, INDEX)}), offset)
                return
            for element in elements:
                for invariant in dependence.outside([element], element.free - {column}):
                    self.value(invariant)
            with self.builder.counting(width) as at, self._scope({column: at}):
                store(row * width + column, elements)

    @contextlib.contextmanager
    def _each_element(
        self, position: Node, count: int, roots: Sequence[Node], backwards: bool = False
    ) -> Iterator[Value]:
        """A loop over a long array."""
        costly = self.keep_costly_elements(position, roots) or []
        kept = {one: self._new_buffer(one.dtype, count, self._varies(one)) for one in costly}
        with self.builder.counting(count, -1 if backwards else 1) as at, self._scope({position: at}):
            for one, memory in kept.items():
                self.builder.store(memory, at, self.value(one))
            yield at
        self._known.update({("kept", one): (memory, position) for one, memory in kept.items()})

    @compiler_pass
    def keep_costly_elements(self, position: Node, roots: Sequence[Node]) -> list[Node] | None:
        """The costly elements that a loop over an array should store, since a later loop needs them too."""
        inner = graph.walk(
            roots, lambda one: one.args if position in one.free and ("kept", one) not in self._known else ()
        )
        here, bound = set(inner), {free for free in self._known if isinstance(free, Node)} | {position}
        return [
            one
            for one in inner
            if position in one.free
            and one.free <= bound
            and ("kept", one) not in self._known
            and any(reader not in here and not reader.binds for reader in self._readers[one])
            and graph.cost(one, position) >= _WORTH_KEEPING
        ] or None

    @contextlib.contextmanager
    def _scope(self, bindings: dict[Node, Any]) -> Iterator[None]:
        self._known = self._known.new_child(bindings)
        yield
        self._known = self._known.parents

    def _varies(self, one: Node) -> bool:
        return one in dependence.varying_nodes(graph.walk([one], lambda each: each.args), self._varying)

    def _new_buffer(self, dtype: np.dtype, size: int, varying: bool) -> Memory:
        start, alone = self.scratch, self._sharing == self.builder.lanes
        stride = self._sharing if varying or not alone else 1
        elements = (size + 1) * stride  # `scatter` needs a spare place.
        self.scratch += -(-elements * dtype.itemsize // 64) * 64
        pointer = "%scratch" if alone else self.builder.moved("%scratch", dtype, FIRST_RUN)
        self._in_scratch.add(memory := Memory(pointer, dtype, size, varying, stride, start))
        return memory

    def _new_state(self, buffer: Node, seldom_written: bool) -> Any:
        # Vectors that seldom change would only be moved to and fro between registers and the stack.
        if buffer.size > self._short or (seldom_written and buffer in self._varying):
            return self._new_buffer(buffer.dtype, buffer.size, buffer in self._varying)
        return [self.builder.slot(buffer.dtype, buffer in self._varying) for _ in range(buffer.size)]

    def _read(self, state: Any) -> Any:
        return state if isinstance(state, Memory) else list(map(self.builder.get, state))


def _elements(element: Node, size: int) -> list[Node]:
    return [Array(element, (size,)).at(constant(at, INDEX)) for at in range(size)]
