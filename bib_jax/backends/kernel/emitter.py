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
    parameters = ", ".join(f"ptr noalias %p{place}" for place in range(program.pointers - 1))
    inlining = "alwaysinline" if lanes == 1 else "noinline"  # Inlining drops the barriers of `interleave`.
    header = f"define internal void @group({parameters}, ptr noalias %scratch, i64 %first) {inlining} #0 {{"
    return Function(
        "\n".join([*builder.declarations, header, builder.body, "ret void", "}"]), emitter.scratch
    )


class _Emitter(Expressions):
    """It adds loops, where nearly all the time is spent."""

    def _loop(self, one: Node) -> list[Any]:
        (going, carried, _), builder = Loop.of(one), self.builder
        branches = {each: dependence.skip_idle_stores(each, going) for each in carried}
        state = {
            each: self._new_state(each.buffer, not each.is_dense or branches[each] is not None)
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
            builder.interleave(ahead, lambda: self._update(state, branches))
        return list(current().values())

    def _update(self, state: dict[Carried, Any], branches: dict[Carried, Node | None]) -> None:
        """End an iteration. Everything that reads the old state comes before what overwrites it."""
        builder, dense = self.builder, []
        branched, points = collections.defaultdict(list), collections.defaultdict(list)
        for each, held in state.items():
            if (taken := branches[each]) is not None:
                for scalar in dependence.outside([each.value], each.value.free - {each.position}):
                    self.value(scalar)
                branched[self.value(taken)].append((held, each.value))
            elif each.is_dense or not isinstance(held, Memory):
                dense.append((held, each.new))
            else:
                points[self.value(each.place), held.layout].append((held, self.value(each.value)))
        self.fill(dense)
        for flags, targets in branched.items():
            with builder.only_if(builder.any(flags)), self._scope({}):
                self.fill(targets)
        for (place, _), stores in points.items():
            blends = place.varying and stores[0][0].size <= self._short
            (builder.blend if blends else builder.scatter)(stores, place)
