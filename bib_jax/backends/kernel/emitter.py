"""From a graph to the LLVM function that runs it for one group of runs."""

import collections
import functools
from typing import Any, NamedTuple

import numpy as np

from bib_jax.backends.kernel import dependence, graph
from bib_jax.backends.kernel.arrays import Array
from bib_jax.backends.kernel.expressions import FIRST_RUN, Expressions
from bib_jax.backends.kernel.graph import Node, equal, select
from bib_jax.backends.kernel.instructions import Memory
from bib_jax.backends.kernel.loops import Carried, carried_by


class Program(NamedTuple):
    """`outputs` for one run, from buffers that all runs share and from buffers that are its `own`."""

    shared: list[Node]
    own: list[Node]
    outputs: list[Array]

    @property
    def pointers(self) -> int:
        """How many its function takes: the inputs, the outputs and the scratch memory."""
        return len(self.shared) + len(self.own) + len(self.outputs) + 1


class Function(NamedTuple):
    """The IR of `@group(pointers..., i64 first_run)`, and the bytes of scratch memory that it needs."""

    text: str
    scratch: int


def emit(program: Program, lanes: int, runs: int, side_by_side: bool, short: int) -> Function:
    """For groups of `lanes` out of `runs` runs. Groups that run `side_by_side` cannot share scratch."""
    roots = [output.element for output in program.outputs]
    emitter = _Emitter(roots, program.own, lanes, runs if side_by_side else lanes, short)
    writer = emitter.writer
    pointers = (f"%p{place}" for place in range(program.pointers))

    def for_each_run(dtype: np.dtype, size: int) -> Memory:
        return Memory(writer.moved(next(pointers), dtype, FIRST_RUN), dtype, size, lanes > 1, runs)

    for buffer in program.shared:
        emitter.bind(buffer, Memory(next(pointers), buffer.dtype, buffer.size, False, 1))
    for buffer in program.own:
        emitter.bind(buffer, for_each_run(buffer.dtype, buffer.size))
    for output in program.outputs:
        emitter.fill([(for_each_run(output.element.dtype, output.size), output.element)])
    parameters = ", ".join(f"ptr noalias %p{place}" for place in range(program.pointers - 1))
    inlining = "alwaysinline" if lanes == 1 else "noinline"  # Inlining drops the fences of `interleave`.
    header = f"define internal void @group({parameters}, ptr noalias %scratch, i64 %first) {inlining} #0 {{"
    return Function("\n".join([*writer.declarations, header, writer.body, "ret void", "}"]), emitter.scratch)


class _Emitter(Expressions):
    """It adds loops, where nearly all the time is spent."""

    def _loop(self, one: Node) -> list[Any]:
        going, carried, writer = one.args[0], carried_by(one), self.writer
        state = {
            each: self._new_state(each.buffer, not each.is_dense or each.branch(going) is not None)
            for each in carried
        }
        self.fill([(held, each.first) for each, held in state.items()])
        stages = dependence.stages_ahead(one, self._varying) if writer.lanes > 1 else []
        slots = {early: writer.slot(early.dtype, self._varies(early)) for stage in stages for early in stage}
        placed = dependence.placed_by_state(one, self._varying)
        tables = self._tables_read_at(placed.place) if placed else {}

        def current() -> dict[Node, Any]:
            return {each.buffer: self._read(held) for each, held in state.items()}

        def prepare(stage: dict[Node, Node]) -> None:
            with self._scope({}):
                self._assign([slots[early] for early in stage], list(map(self.value, stage.values())))

        def one_pass(known: dict[Node, Any]) -> None:
            with self._scope(known):
                ahead = [functools.partial(prepare, stage) for stage in stages]
                writer.interleave(ahead, lambda: self._update(going, state))

        with self._scope(current()):
            prepare({early: early for early in slots})
        start = writer.loop_start()
        prepared = {early: writer.get(slot) for early, slot in slots.items()}
        with self._scope(tables | current() | prepared), writer.only_if(writer.any(self.value(going)), start):
            if placed:  # While the runs agree on the place, a pass needs no masks.
                common, agree = writer.agreement(self.value(placed.place), placed.buffer.size)
                writer.either(agree, lambda: one_pass({placed.place: common}), lambda: one_pass({}))
            else:
                one_pass({})
        return list(current().values())

    def _tables_read_at(self, place: Node) -> dict[Node, Memory]:
        """Copies in memory, which can be indexed, of the short buffers that a loop only reads."""
        buffers = [reader.args[0] for reader in self._readers[place] if reader.op == "load"]
        tables = {
            buffer: self._new_buffer(buffer.dtype, buffer.size, self._varies(buffer))
            for buffer in buffers
            if isinstance(self._known.get(buffer), list)
        }
        self.fill([(memory, Array.of(buffer, (buffer.size,)).element) for buffer, memory in tables.items()])
        return tables

    def _update(self, going: Node, state: dict[Carried, Any]) -> None:
        """End a pass of a loop. Everything that reads the old state comes before what overwrites it."""
        writer, dense = self.writer, []
        branched, points = collections.defaultdict(list), collections.defaultdict(list)
        for each, held in state.items():
            position = graph.index(each.buffer.size)
            if (taken := each.branch(going)) is not None:
                for scalar in dependence.outside([each.value], each.value.free - {position}):
                    self.value(scalar)
                branched[self.value(taken)].append((held, each.value))
            elif each.is_dense:
                dense.append((held, each.value))
            elif isinstance(held, Memory):
                points[self.value(each.place), held.layout].append((held, self.value(each.value)))
            else:
                old = graph.load(each.buffer, position)
                dense.append((held, select(equal(position, each.place), each.value, old)))
        self.fill(dense)
        for flags, targets in branched.items():
            with writer.only_if(writer.any(flags)), self._scope({}):
                self.fill(targets)
        for (place, _), stores in points.items():
            blends = place.varying and stores[0][0].size <= self._short
            (writer.blend if blends else writer.scatter)(stores, place)
