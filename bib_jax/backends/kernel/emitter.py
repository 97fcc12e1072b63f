"""From a graph to the LLVM function that runs it for one group of runs."""

import collections
import functools
from typing import Any, NamedTuple

import numpy as np

from bib_jax.backends.kernel import dependence, graph
from bib_jax.backends.kernel.arrays import Array
from bib_jax.backends.kernel.expressions import FIRST_RUN, Expressions
from bib_jax.backends.kernel.graph import Node
from bib_jax.backends.kernel.instructions import Memory
from bib_jax.backends.kernel.passes import compiler_pass
from bib_jax.backends.kernel.regions import Carried, Loop


class Program(NamedTuple):
    """`outputs` for one run, from buffers that all runs share and from buffers that are its `own`."""

    shared: list[Node]
    own: list[Node]
    outputs: list[Array]

    @property
    def pointers(self) -> int:
        """How many its function takes: the inputs, the outputs and the scratch memory."""
        return len(self.shared) + len(self.own) + len(self.outputs) + 1

    def __str__(self) -> str:
        return graph.show(output.element for output in self.outputs)


class Function(NamedTuple):
    """The IR of `@group(pointers..., i64 first_run)`, and the bytes of scratch memory that it needs."""

    text: str
    scratch: int


def emit(program: Program, lanes: int, runs: int, side_by_side: bool, short: int) -> Function:
    """For groups of `lanes` out of `runs` runs. Groups that run `side_by_side` cannot share scratch."""
    roots = [output.element for output in program.outputs]
    emitter = _Emitter(roots, program.own, lanes, runs if side_by_side else lanes, short)
    builder = emitter.builder
    pointers = (f"%p{place}" for place in range(program.pointers))

    def for_each_run(dtype: np.dtype, size: int) -> Memory:
        return Memory(builder.moved(next(pointers), dtype, FIRST_RUN), dtype, size, lanes > 1, runs)

    for buffer in program.shared:
        emitter.bind(buffer, Memory(next(pointers), buffer.dtype, buffer.size, False, 1))
    for buffer in program.own:
        emitter.bind(buffer, for_each_run(buffer.dtype, buffer.size))
    for output in program.outputs:
        emitter.fill([(for_each_run(output.element.dtype, output.size), output.element)])
    parameters = "".join(f"ptr noalias %p{place}, " for place in range(program.pointers - 1))
    inlining = "alwaysinline" if lanes == 1 else "noinline"  # Inlining drops the barriers of `interleave`.
    header = f"define internal void @group({parameters}ptr noalias %scratch, i64 %first) {inlining} #0 {{"
    return Function(
        "\n".join([*builder.declarations, header, builder.body, "ret void", "}"]), emitter.scratch
    )


class _Body(NamedTuple):
    """The program, or a loop's iteration: its `scope`, the loop's `buffers`, and what is `needed`."""

    scope: Any
    buffers: frozenset[Node] | None
    needed: list[Node]


class _Emitter(Expressions):
    """It adds loops, where nearly all the time is spent."""

    def __init__(self, roots: list[Node], *arguments: Any) -> None:
        super().__init__(roots, *arguments)
        self._bodies = [_Body(self._known, None, roots)]

    def _loop(self, one: Node) -> list[Any]:
        (going, carried, _), builder = Loop.of(one), self.builder
        if not self._varies(going):  # No run ends before the others, so none needs its guard.
            carried = [each._replace(value=each.value_if(going)) for each in carried]
        branches = {each: dependence.skip_idle_stores(each, going) for each in carried}
        updates = [node for each in carried for node in (each.place, each.value)]
        inherited = self.reuse_spent_buffers(one, carried, [going, *updates]) or {}
        state = {
            each: inherited.get(each)
            or self._new_state(each.buffer, not each.is_dense or branches[each] is not None)
            for each in carried
        }
        self.fill([(held, each.first) for each, held in state.items()])
        stages = (builder.lanes > 1 and dependence.prepare_ahead(one, self._varying)) or []
        slots = {early: builder.slot(early.dtype, self._varies(early)) for stage in stages for early in stage}

        def current() -> dict[Node, Any]:
            return {each.buffer: self._read(held) for each, held in state.items()}

        def prepare(stage: dict[Node, Node]) -> None:
            with self._scope({}):
                self._assign([slots[early] for early in stage], list(map(self.value, stage.values())))

        with self._scope(current()):
            prepare({early: early for early in slots})
        start = builder.loop_start()
        prepared = {early: builder.get(slot) for early, slot in slots.items()}
        with self._scope(current() | prepared), builder.only_if(builder.any(self.value(going)), start):
            ahead = [functools.partial(prepare, stage) for stage in stages]
            kept = [each.buffer for each in carried if not each.is_dense]
            self._bodies.append(_Body(self._known, frozenset(each.buffer for each in state), updates + kept))
            builder.interleave(ahead, lambda: self._update(state, branches))
            self._bodies.pop()
        return list(current().values())

    @compiler_pass
    def reuse_spent_buffers(
        self, loop: Node, carried: list[Carried], reads: list[Node]
    ) -> dict[Carried, Memory] | None:
        """Where a loop starts from a long buffer that nothing needs afterwards, it works in that memory. So
        nested loops pass an array in and out without a copy."""
        body, memories = self._bodies[-1], {}
        if self._known is not body.scope:  # In a branch, a loop may be written again later.
            return None
        needed = set(
            graph.walk(
                [*body.needed, *reads], lambda one: () if one is loop or one in self._known else one.args
            )
        )
        for each in (each for each in carried if each.buffer.size > self._short):
            source = Array(each.first, (each.buffer.size,)).buffer()
            memory, is_fresh = self._known.get(source), body.buffers is None or body.buffers & source.free
            usable = memory in self._in_scratch and is_fresh and source not in needed
            if usable and memory.varying == (each.buffer in self._varying):
                memories[each] = memory
                needed.add(source)
        return memories or None

    def _update(self, state: dict[Carried, Any], branches: dict[Carried, Node | None]) -> None:
        """End an iteration. Everything that reads the old state comes before what overwrites it."""
        builder, dense, few = self.builder, [], []
        branched, points = collections.defaultdict(list), collections.defaultdict(list)
        for each, held in state.items():
            if (taken := branches[each]) is not None:
                for scalar in dependence.outside([each.value], each.value.free - {each.position}):
                    self.value(scalar)
                branched[self.value(taken)].append((held, each.value))
            elif each.is_dense or not isinstance(held, Memory):
                dense.append((held, each.new))
            elif each.place.size:
                few.append((held, self.value(each.place), self.value(each.value)))
            else:
                points[self.value(each.place), held.layout].append((held, self.value(each.value)))
        self.fill(dense)
        for flags, targets in branched.items():
            with builder.only_if(builder.any(flags)), self._scope({}):
                self.fill(targets)
        for (place, _), stores in points.items():
            blends = place.varying and stores[0][0].size <= self._short
            (builder.blend if blends else builder.scatter)(stores, place)
        for held, places, values in few:
            if isinstance(places, Memory):
                with builder.counting(places.size) as at:
                    builder.scatter([(held, builder.load(values, at))], builder.load(places, at))
            else:
                for place, value in zip(places, values, strict=True):
                    builder.scatter([(held, value)], place)
